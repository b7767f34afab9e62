"""Users' formats for dates and times: Python's codes, which polars reads a little differently."""

import re

_CODE = re.compile(r"%[-_0]?([.:#]*[369]?.?)")
_DAY = ({"Y", "y"}, {"m", "b", "B", "h", "j"}, {"d", "e", "j"})
_KNOWN = {
    *"YCymbBhdeaAwuUWGgVjDxFvHkIlPpMSfRTXrzc+stn%",
    *(":z", "::z", ":::z", "#z", ".f", ".3f", ".6f", ".9f", "3f", "6f", "9f"),
}
_FRACTIONS = {"%%": "%%", ".%f": "%.f", "%f": "%6f"}


def verify_format(option: str, spelling: str) -> None:
    codes = set(_CODE.findall(spelling))
    if "Z" in codes:
        raise ValueError(
            f"{option} cannot have %Z, since a name such as CST stands for several zones. Use %z "
            "for an offset, or write the name out and declare the column's Zone"
        )
    if unknown := codes - _KNOWN:
        raise ValueError(f"{option} has %{min(unknown)}, which is not a strftime code")
    if not (codes & {"F", "D", "s", "+"} or all(codes & part for part in _DAY)):
        raise ValueError(
            f"{option} needs a year, a month and a day in strftime codes, as in '%d/%m/%Y'"
        )
    if bool(codes & {"I", "l"}) != bool(codes & {"p", "P"}):
        raise ValueError(f"{option} needs %I and %p (AM or PM) together, or else %H alone")
    has_hour, has_minute = bool(codes & {"H", "k", "I", "l"}), "M" in codes
    if has_hour != has_minute or ("S" in codes and not has_hour and "R" not in codes):
        raise ValueError(f"{option} needs both an hour and a minute, as in '%H:%M', or neither")


def for_polars(spelling: str | None) -> str | None:
    """To polars, %f is a count of nanoseconds and not the digits after the point."""
    return spelling and re.sub(r"%%|\.?%f", lambda code: _FRACTIONS[code[0]], spelling)

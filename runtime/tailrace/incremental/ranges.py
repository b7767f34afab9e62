"""The values of FIRST..LAST[..STEP], with both ends."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import count, takewhile
from typing import Any, NamedTuple

from tailrace.errors import ConfigurationError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"


class _Form(NamedTuple):
    pattern: str
    parse: Callable[[str], Any]
    step: str
    spelling: str = ""  # Of its values, if they are not written as Python writes them.


def _day(spelling: str) -> Callable[[str], date]:
    return lambda text: datetime.strptime(text, spelling).date()


def _hour(text: str) -> datetime:
    return datetime.strptime(text, "%Y%m%d%H")


_FORMS = (
    _Form(r"\d{4}-\d\d?-\d\d?", _day("%Y-%m-%d"), "1d"),
    _Form(r"\d{4}-\d\d-\d\d[T ].+", datetime.fromisoformat, "1h"),
    _Form(r"\d{4}-\d\d?", _day("%Y-%m"), "1mo", "%Y-%m"),
    _Form(r"-?\d+", int, "1"),
)
_WITHOUT_DASHES = (
    _Form(_MONTH, _day("%Y%m"), "1mo", "%Y%m"),
    _Form(rf"{_MONTH}[0-3]\d", _day("%Y%m%d"), "1d", "%Y%m%d"),
    _Form(rf"{_MONTH}[0-3]\d[0-2]\d", _hour, "1h", "%Y%m%d%H"),
)


def parse_range(text: str, declared: object = None) -> Iterator[Any] | None:
    """As a param of the declared type takes them. One value is a range too. None if it is none."""
    first, dots, rest = text.partition("..")
    last, _, step = rest.partition("..") if dots else (first, "", "")
    dated = (it for it in _WITHOUT_DASHES if re.fullmatch(it.pattern, last) and not step.isdigit())
    form = next((it for it in (*dated, *_FORMS) if re.fullmatch(it.pattern, first)), None)
    if form is None:
        return None
    try:
        start, end = form.parse(first), form.parse(last)
        if end < start:
            raise ValueError("it ends before it begins")
        nth = _stepping(start, step or form.step)
    except (ValueError, TypeError, OverflowError) as error:
        raise ConfigurationError(
            f"The range {text} cannot be used: {error}. Write FIRST..LAST or FIRST..LAST..STEP, "
            "as in 2026-01-01..2026-03-31, 2026-01-01..2026-12-01..1mo or 1..100..10."
        ) from None
    values = takewhile(lambda value: value <= end, _until_the_calendar_ends(map(nth, count())))
    spelling = f"0{len(first)}" if re.fullmatch(r"0\d+", first) else form.spelling
    if declared is type(start) or not (spelling or declared is str):
        return values
    texts = (format(value, spelling) for value in values)
    return map(int, texts) if form in _WITHOUT_DASHES and declared is not str else texts


def moment_in(text: str) -> date | None:
    """The date or the time that one end of a range would stand for."""
    for form in (*_WITHOUT_DASHES, *_FORMS):
        with suppress(ValueError):
            if re.fullmatch(form.pattern, text) and isinstance(moment := form.parse(text), date):
                return moment
    return None


def _stepping(start: Any, step: str) -> Callable[[int], Any]:
    units = {int: "()", date: "(d|w|mo)", datetime: "(s|m|h|d|w|mo)"}[type(start)]
    found = re.fullmatch(rf"([1-9]\d*){units}", step)
    if found is None:
        raise ValueError(f"{step!r} is not a step for it")
    size, unit = int(found[1]), found[2]
    if unit != "mo":
        stride = timedelta(**{_UNITS[unit]: size}) if unit else size
        return lambda n: start + n * stride
    if start.day > 28:
        raise ValueError(f"not every month has a day {start.day}")

    def month(n: int) -> Any:
        year, index = divmod(start.year * 12 + start.month - 1 + n * size, 12)
        return start.replace(year=year, month=index + 1)

    return month


def _until_the_calendar_ends(values: Iterator[Any]) -> Iterator[Any]:
    with suppress(ValueError, OverflowError):
        yield from values

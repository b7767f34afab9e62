"""Read numbers from text. Whatever has two meanings, or would lose digits, becomes null."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

import polars as pl

from tailrace.assets.base import Notation, Scan
from tailrace.rows.dtypes import dtype_of
from tailrace_contracts import Shape
from tailrace_contracts.values import FLOAT_KEEPS_CENTS

_GAPS = "' \u2019\u00a0\u202f\u2009"  # What separates thousands, besides the point and the comma.
_FULL_WIDTH = {chr(ord(char) + 0xFEE0): char for char in "0123456789+-.,"}
_ACCOUNTANTS_MINUS = r"^\s*(?:\(([0-9.,][^()]*)\)|([0-9.,][^-]*)-)\s*$"  # (7.25) and 7.25-
_NOT_FINITE = r"(?i)^[-+]?(?:nan|inf|infinity)$"
_HALF_A_CENT = Decimal("0.005")


def with_shared_commas(scans: Sequence[Scan]) -> list[Scan]:
    """If one table of an asset has decimal commas, 1.234 may be a thousand in the others too."""
    if not any(scan.notation and scan.notation.commas_seen for scan in scans):
        return list(scans)
    return [
        scan._replace(notation=scan.notation._replace(commas_seen=True))
        if scan.notation and not scan.notation.exact
        else scan
        for scan in scans
    ]


def shows_decimal_mark(text: pl.Expr, mark: Literal[".", ","]) -> pl.Expr:
    """Whether it is a number only if decimals are marked so. 2,5 and 1.234.567 show a comma."""
    text, other = _usual(text), "," if mark == "." else "."
    return text.str.contains(_spelling(mark)) & ~text.str.contains(_spelling(other))


def quickly(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    """The value if it is spelt as a program would spell it."""
    if shape.kind == "int":
        return text.cast(pl.Int64, strict=False)
    if notation.decimal == "," or notation.commas_seen:
        doubtful = r"\." if notation.decimal else r"[.,][0-9]{3}$"
        text = pl.when(~text.str.contains(doubtful)).then(text.str.replace(",", ".", literal=True))
    if shape.kind == "float":
        return text.cast(pl.Float64, strict=False)
    fits = rf"^-?[0-9]+(?:\.[0-9]{{0,{shape.digits.places}}})?$"
    return pl.when(text.str.contains(fits)).then(text.cast(dtype_of(shape), strict=False))


def is_modest(number: pl.Expr) -> pl.Expr:
    """Whether a float is finite, and too small to have lost a digit that counts."""
    return number.abs() < FLOAT_KEEPS_CENTS


def thoroughly(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    # As a field, the plain spelling is worked out once, however often it is named.
    both = pl.struct(text=text, plain=_plain(text, shape, notation))
    value = _value(pl.field("text"), pl.field("plain"), shape, notation)
    return both.struct.with_fields(value=value).struct["value"]


def _value(text: pl.Expr, plain: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    if shape.kind == "float":
        number = plain.cast(pl.Float64, strict=False)
        kept = pl.when(number.is_finite() & ~_overfills_a_float(plain, shape)).then(number)
        if not notation.exact:
            return kept
        return kept.when(text.str.contains(_NOT_FINITE)).then(text.cast(pl.Float64, strict=False))
    number = _fixed(plain, shape).cast(dtype_of(shape), strict=False)
    return pl.when(~is_abbreviated(text, shape, notation)).then(number)


def is_ambiguous(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    return _usual(text).str.contains(_ambiguous(shape, notation)) & (notation.decimal is None)


def is_too_precise(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    plain = _plain(text, shape, notation)
    if shape.kind == "float":
        return _overfills_a_float(plain, shape)
    return plain.str.contains(_excess(shape))


def is_abbreviated(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    """A spreadsheet saves a whole number of twelve digits or more as it shows it: 1.23457E+15."""
    if shape.kind != "int" or notation.exact:
        return pl.lit(False)
    parts = text.str.extract_groups(r"^\s*-?[1-9](?:[.,]([0-9]*))?[eE]\+(1[1-8])\s*$").struct
    places = parts[0].str.len_bytes().fill_null(0)
    return (places < parts[1].cast(pl.UInt32)).fill_null(False)


def _usual(text: pl.Expr) -> pl.Expr:
    """With ASCII digits, and the sign in front."""
    usual = text.str.replace_many(_FULL_WIDTH).str.replace(_ACCOUNTANTS_MINUS, "-${1}${2}")
    return pl.when(text.str.contains(r"^-?[0-9.,]+$")).then(text).otherwise(usual)


def _ambiguous(shape: Shape, notation: Notation) -> str:
    # Nobody writes a whole number as 1.000, unless they mean a thousand.
    points_too = notation.commas_seen or (shape.kind == "int" and not notation.exact)
    return rf"^\s*[-+\u2212]?[1-9][0-9]{{0,2}}[{'.,' if points_too else ','}][0-9]{{3}}\s*$"


def _spelling(decimal: str) -> str:
    group = "." if decimal == "," else ","
    whole = (
        rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_GAPS}][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"  # Lakhs and crores.
    )
    return (
        rf"^\s*[-+\u2212]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
        r"(?:[eE][-+]?[0-9]+)?\s*$"
    )


def _plain(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    """The number with a decimal point and no separators."""
    plain = pl.when(is_ambiguous(text, shape, notation)).then(None)
    text = _usual(text)
    for decimal in notation.decimal or ".,":
        swaps = {**dict.fromkeys(f".,{_GAPS}", ""), decimal: ".", "\u2212": "-"}
        plain = plain.when(text.str.contains(_spelling(decimal))).then(  # type: ignore[assignment]
            text.str.strip_chars().str.replace_many(swaps)
        )
    return plain


def _overfills_a_float(plain: pl.Expr, shape: Shape) -> pl.Expr:
    if shape.digits.rounding:
        return pl.lit(False)

    def judge(texts: pl.Series) -> pl.Series:
        return pl.Series([bool(it and _is_changed(it)) for it in texts.to_list()], dtype=pl.Boolean)

    # An exponent says that the number is approximate.
    is_long = plain.str.contains(r"^[-+]?[0-9]{14,}(?:\.[0-9]*)?$")
    is_small_and_whole = plain.str.contains(r"^[-+]?[0-8]?[0-9]{1,15}(?:\.0*)?$")
    suspects = pl.when(is_long & ~is_small_and_whole).then(plain)
    return suspects.map_batches(judge, pl.Boolean, is_elementwise=True).fill_null(False)


def _is_changed(plain: str) -> bool:
    """Whether the nearest float differs in units or cents, and is not merely printed short."""
    written, nearest = Decimal(plain), float(plain)
    if abs(written - Decimal(nearest)) < _HALF_A_CENT:
        return False
    if abs(written) < 2**64 and written == written.to_integral_value():
        return True  # It may be an id.
    return written not in (Decimal(repr(nearest)), Decimal(f"{nearest:.17g}"))


def _places(shape: Shape) -> int:
    return shape.digits.places if shape.kind == "decimal" else 0


def _excess(shape: Shape) -> str:
    return rf"\.[0-9]{{{_places(shape)},}}[1-9][0-9]*$"


def _fixed(plain: pl.Expr, shape: Shape) -> pl.Expr:
    """A cast to Decimal rounds half to even without a word, so the other cases are handled here."""
    places = _places(shape)
    if shape.digits.rounding == "half_up":
        # Only the first excess digit counts, and a 1 after it breaks the tie away from zero.
        plain = plain.str.replace(rf"(\.[0-9]{{{places + 1}}})[0-9]*$", "${1}1")
    if shape.digits.rounding:
        return plain.cast(pl.Decimal(38, places), strict=False)
    number = plain.str.replace(_excess(shape), "?").cast(pl.Decimal(38, places), strict=False)
    # An exponent hides the number of places from the pattern above.
    unchanged = number.cast(pl.String).cast(pl.Float64) == plain.cast(pl.Float64, strict=False)
    return pl.when(unchanged).then(number)

"""Read dates and times from text. A cell is judged alone, so no other row can change its value."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from tailrace.assets.base import Notation
from tailrace.rows.distinct import per_distinct
from tailrace_contracts import Shape

ISO = "%Y-%m-%dT%H:%M:%S%.f"

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    f" {spelling} ": f" {number} "
    for number, month in enumerate(_MONTHS.split(), 1)
    for spelling in (month, month[:3], month[:4])
}
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"  # Python has no year 0000.
_NUMBER, _PAST_TWELVE = "([0-9]{1,2})", "(1[3-9]|[23][0-9])"
_TWINS = "|".join(f"0?{number} 0?{number}" for number in range(1, 13))
# Each rewrites one spelling that has a single meaning as "year month day".
_REWRITES = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|([0-9])(?:st|nd|rd|th)", "${1}"),
    (r"[\s,./-]+", " "),
    (r"^ | $", ""),
    (r"^([12][0-9]{3})([0-9]{2})([0-9]{2})$", "$1 $2 $3"),
    (rf"^{_NUMBER} ?([a-z]+) ?{_YEAR}$", "$3 $2 $1"),
    (rf"^([a-z]+) {_NUMBER} {_YEAR}$", "$3 $1 $2"),
    (rf"^{_PAST_TWELVE} {_NUMBER} {_YEAR}$", "$3 $2 $1"),
    (rf"^{_NUMBER} {_PAST_TWELVE} {_YEAR}$", "$3 $1 $2"),
    (rf"^({_TWINS}) {_YEAR}$", "$2 $1"),
)
_MIDNIGHT = r"(?i)[T\s]+(?:0?0:00(?::00(?:\.0+)?)?Z?|12:00(?::00)?\s?AM)\s*$"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?:\s?[AaPp][Mm])?"
_OFFSET = r"[Zz]|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"
_SECONDS = r"[0-5][0-9](?:\.[0-9]{1,6}0*)?"
_TOO_FINE = r"([0-9]{2}[.,][0-9]{6})0*[1-9][0-9]*"
_FINE_CODES = ("%.f", "%.9f", "%9f", "%+")
_ISO = rf"^{_YEAR}-[0-9]{{2}}-[0-9]{{2}}[T ][0-9]{{2}}:[0-9]{{2}}:{_SECONDS}"
_COMPACT = r"^\s*([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})([0-9]{2})?"
_CALENDAR_DAYS = 90_000_000  # From 1970, either way.
_TICKS_A_DAY = {"d": 1, "ms": 86_400_000, "us": 86_400_000_000}
_NO_SECONDS = r"(T[0-9]{2}:[0-9]{2}):($|[^0-9])"


def date_quickly(text: pl.Expr, notation: Notation) -> pl.Expr:
    """This reads 31-12-26 as the year 31, so `is_plausible` must vouch for the result."""
    return text.str.to_date(notation.date_format or "%Y-%m-%d", strict=False, cache=False)


def is_plausible(day: pl.Expr) -> pl.Expr:
    return day.to_physical().is_between(-354_285, 2_932_896)  # The years 1000 to 9999, in days.


def is_plausible_datetime(moment: pl.Expr, shape: Shape) -> pl.Expr:
    return _is_in_range(moment, shape, since=datetime(1000, 1, 1))


def within_range(moment: pl.Expr, shape: Shape) -> pl.Expr:
    return pl.when(_is_in_range(moment, shape, since=datetime.min)).then(moment)


def _is_in_range(moment: pl.Expr, shape: Shape, since: datetime) -> pl.Expr:
    """Python must be able to hold it, both in UTC and in the column's zone."""
    zone, zero = ZoneInfo(shape.zone or "UTC"), timedelta()
    first = since + max(zero, -(zone.utcoffset(since) or zero))
    last = datetime.max - max(zero, zone.utcoffset(datetime.max) or zero)
    bounds = ((it - datetime(1970, 1, 1)) // timedelta.resolution for it in (first, last))
    return moment.to_physical().is_between(next(bounds), next(bounds))


def _has_whole_year(moment: pl.Expr, text: pl.Expr) -> pl.Expr:
    """A year before 1000 counts only if all its four digits were written."""
    year = moment.dt.year()
    is_written = text.str.contains(year.cast(pl.String).str.zfill(4), literal=True)
    return year.is_between(1, 9999) & ((year >= 1000) | is_written)


def date_thoroughly(text: pl.Expr, notation: Notation) -> pl.Expr:
    text = text.str.replace(_MIDNIGHT, "").str.strip_chars()
    if notation.date_format:
        declared = date_quickly(text, notation)
        iso = date_quickly(text.str.extract(rf"^{_YEAR}-{_NUMBER}-{_NUMBER}$", 0), Notation())
        return pl.when(_has_whole_year(declared, text)).then(declared).otherwise(iso)
    text = text.str.to_lowercase()
    for spelling, rewritten in _REWRITES:
        text = text.str.replace_all(spelling, rewritten)
    text = text.str.replace_many(_MONTH_NUMBERS).str.extract(rf"^{_YEAR} {_NUMBER} {_NUMBER}$", 0)
    return text.str.to_date("%Y %m %d", strict=False, cache=False)


def is_ambiguous(text: pl.Expr) -> pl.Expr:
    """Day and month could be swapped, or the year has two digits."""
    either = r"(?:0?[1-9]|1[0-2])[-./ ]"
    short_year = r"[0-9]{1,2}[-./ ][0-9A-Za-z]{1,9}[-./ ][0-9]{2}"
    return text.str.contains(rf"^\s*(?:{either}{either}[0-9]{{4}}|{short_year})(?:$|[T\s,])")


def in_calendar(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Null for a typed date or datetime on which polars would panic, such as a stored infinity."""
    if not isinstance(dtype, pl.Date | pl.Datetime) or has_nanoseconds(dtype):
        return cells
    most = _CALENDAR_DAYS * _TICKS_A_DAY[dtype.time_unit if isinstance(dtype, pl.Datetime) else "d"]
    return pl.when(cells.to_physical().is_between(-most, most)).then(cells)


def spelt(moment: pl.Expr, spelling: str) -> pl.Expr:
    """A zoned datetime. In UTC if its offset has seconds, as in 1900, since none can be written."""
    is_odd = moment.dt.base_utc_offset().dt.total_seconds() % 60 != 0
    in_utc = moment.dt.convert_time_zone("UTC").dt.to_string(spelling)
    return pl.when(is_odd).then(in_utc).otherwise(moment.dt.to_string(spelling))


def date_within_range(day: pl.Expr) -> pl.Expr:
    return pl.when(day.is_between(date.min, date.max)).then(day)


def has_nanoseconds(dtype: pl.DataType) -> bool:
    return dtype == pl.Time or (isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns")


def in_microseconds(moment: pl.Expr, dtype: pl.DataType, shape: Shape) -> pl.Expr:
    """A typed time or datetime. Null if it is finer than that, unless the column allows it."""
    if has_nanoseconds(dtype):
        ticks = moment.to_physical()
        whole = (ticks - ticks % 1000).cast(dtype)
        moment = whole if shape.digits.rounding else pl.when(ticks % 1000 == 0).then(moment)
    return moment if dtype == pl.Time else moment.dt.cast_time_unit("us")


def is_too_fine(text: pl.Expr, notation: Notation | None) -> pl.Expr:
    declared = notation and notation.datetime_format
    return text.str.contains(_TOO_FINE) | _is_too_fine_in(declared or "", text)


def _is_too_fine_in(spelling: str, text: pl.Expr) -> pl.Expr:
    if not any(code in spelling for code in _FINE_CODES):
        return pl.lit(False)
    clock = text.str.to_time(spelling, strict=False, cache=False)
    return (clock.to_physical() % 1000 != 0).fill_null(False)


def time_quickly(text: pl.Expr) -> pl.Expr:
    clock = text.str.extract(rf"^[0-9]{{1,2}}:[0-9]{{2}}:{_SECONDS}$", 0)
    return clock.str.to_time("%H:%M:%S%.f", strict=False, cache=False)


def time_thoroughly(text: pl.Expr, shape: Shape) -> pl.Expr:
    text = text.str.replace(_TOO_FINE, "$1" if shape.digits.rounding else "?")
    text = (
        text.str.strip_chars()
        .str.to_uppercase()
        .str.replace_many({",": ".", " ": "", "\u202f": ""})
    )
    text = text.str.replace(r"^([0-9]{1,2}:[0-9]{2})([AP]M)?$", "${1}:00${2}")
    return time_quickly(text).fill_null(text.str.to_time("%I:%M:%S%.f%p", strict=False))


def datetime_quickly(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    """`is_plausible_datetime` must vouch for the result."""
    if declared := notation.datetime_format:
        if not shape.digits.rounding:
            text = pl.when(~_is_too_fine_in(declared, text)).then(text)
        return _datetime(text, declared, shape)
    return _iso_datetime(text, shape)


def datetime_thoroughly(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    moment = _any_datetime(text, shape, notation)
    if notation.datetime_format:
        declared = datetime_quickly(text.str.strip_chars(), shape, notation)
        moment = pl.when(_has_whole_year(declared, text)).then(declared).otherwise(moment)
    return within_range(moment, shape)


def _any_datetime(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    text = text.str.replace(_COMPACT, "$1-$2-${3}T$4:$5:$6").str.replace(_NO_SECONDS, "$1$2")
    parts = rf"^(.+?)(?:[Tt,\s]+({_CLOCK})\s?({_OFFSET})?)?\s*$"
    day, clock, offset = (text.str.extract(parts, number) for number in (1, 2, 3))
    iso = pl.concat_str(
        per_distinct(day, pl.Date(), date_thoroughly, notation).cast(pl.String),
        time_thoroughly(clock.fill_null("0:00"), shape).dt.to_string("T%H:%M:%S%.f"),
        offset.fill_null("").str.replace("z|UTC|GMT", "Z"),
    )
    return _iso_datetime(iso, shape)


def _iso_datetime(text: pl.Expr, shape: Shape) -> pl.Expr:
    with_t = text.str.replace(" ", "T", literal=True)
    return (
        pl.when(text.str.contains(f"{_ISO}$"))
        .then(_datetime(with_t, ISO, shape))
        .when(text.str.contains(rf"{_ISO}(?:Z|[-+][0-9:]+)$"))
        .then(_datetime(with_t, f"{ISO}%#z", shape))
    )


def _datetime(text: pl.Expr, spelling: str, shape: Shape) -> pl.Expr:
    moment = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    return in_zone(moment, shape, has_zone=has_offset(spelling))


def has_offset(spelling: str) -> bool:
    return any(code in spelling for code in ("%z", "%:z", "%#z", "%+"))


def in_zone(moment: pl.Expr, shape: Shape, *, has_zone: bool) -> pl.Expr:
    """Null if the column wants a zone and has none or the reverse, or the clocks changed then."""
    if has_zone and shape.zone:
        return moment.dt.convert_time_zone(shape.zone)
    if has_zone or shape.needs_offset:
        return pl.lit(None, pl.Datetime("us", shape.zone))
    return moment.dt.replace_time_zone(shape.zone, ambiguous="null", non_existent="null")

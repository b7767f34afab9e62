"""Guesses a name and a type for each column of a sample. In doubt, text stays text."""

import json
import keyword
import re
import unicodedata
from collections import Counter
from itertools import product
from typing import NamedTuple

import polars as pl

from tailrace.assets.base import Notation
from tailrace.cli.starter.sampling import Sample
from tailrace.rows import moments, numbers
from tailrace.rows.headers import fold
from tailrace.rows.reading import NO_VALUE, is_text, read
from tailrace_contracts import Shape

# The share of a column's values that must be of a type. The rest will be rejected.
MOST = 0.75

_TEXT = pl.col("text")
_CODE = r"^\s*(?:\+[0-9 ]+|0[0-9]+|[0-9]{19,})\s*$"  # As a number, it would lose something.
_FRACTION = r"[.,](?:[0-9]{1,2}|[0-9]{4,})\s*$"
_CLOCK = r"[0-9]:[0-9]{2}"
_TRUTH = r"(?i)^\s*(?:true|false|yes|no)\s*$"
_CUT = 'Digits(6, rounding="down")'
_SHAPES = {kind: Shape(kind=kind) for kind in ("int", "float", "bool", "date", "time")}
_SHAPES["datetime"] = Shape(kind="datetime", zone="UTC")


class Field(NamedTuple):
    name: str
    alias: str | None  # Its name in the file, if the reader would not find it without.
    annotation: str | None  # None if it cannot be declared.
    nullable: bool
    note: str


def with_date_format(sample: Sample) -> Sample:
    """Declare which part of 01/02/2026 is the day, if one format alone reads all such columns."""
    cells = [
        column.drop_nulls().to_frame("text")
        for column in sample.columns
        if column.dtype == pl.String
    ]
    doubtful = [it for it in cells if it.select(moments.is_ambiguous(_TEXT).any()).item()]
    if not (doubtful and sample.notation):
        return sample
    dates, fitting = pl.concat(doubtful), []
    for mark, order in product("/.-", (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))):
        notation = sample.notation._replace(date_format=mark.join(order))
        if dates.select(_is_read("date", notation).all()).item():
            fitting.append(notation)
    if len(fitting) != 1:
        return sample
    options = {**sample.options, "date_format": str(fitting[0].date_format)}
    return sample._replace(options=options, notation=fitting[0])


def draft(sample: Sample) -> list[Field]:
    fields: list[Field] = []
    folded = Counter(fold(column.name) for column in sample.columns)
    headers, taken = {column.name for column in sample.columns}, set[str]()
    for column in sample.columns:
        name = _identifier(column.name)
        while name in taken or (name in headers and name != column.name):
            name += f"_{len(fields) + 1}"
        taken.add(name)
        annotation, note = _type_of(column, sample)
        is_alike = fold(name) == fold(column.name) and folded[fold(name)] == 1
        alias = None if is_alike or name == column.name else column.name
        nullable = column.has_nulls() or column.is_empty()
        fields.append(Field(name, alias, annotation, nullable, note))
    note = "It is left out, since it has no name. Give it one in the file if you need it."
    return [*fields, *(Field(place, None, None, False, note) for place in sample.unnamed)]


def _type_of(column: pl.Series, sample: Sample) -> tuple[str | None, str]:
    """Its annotation, and what the user should know about that."""
    misfits, values = sample.size - len(column), sample.size - column.null_count()
    if values - misfits < MOST * values:
        return None, "It is left out, since its values are of several types and a column has one."
    annotation: str | None
    if is_text(column.dtype) and sample.notation:
        annotation, note, unread = _type_of_text(column.cast(pl.String), sample.notation)
        misfits += unread
    elif annotation := _annotation(column):
        note = "Its nanoseconds are dropped." if _CUT in annotation else ""
    else:
        return None, "It is left out. Declare a type for it if you need it."
    if misfits:
        note = f"{note} {misfits:,} of {values:,} values in the sample will be rejected.".lstrip()
    if is_text(column.dtype) and sample.notation and not sample.notation.exact:
        note = f"{note} {_advice_on_nulls(column.cast(pl.String))}".strip()
    return annotation, note


def _advice_on_nulls(column: pl.Series) -> str:
    markers = sorted(column.filter(column.str.contains(NO_VALUE)).str.strip_chars().unique())
    if not markers:
        return ""
    return f'For nulls, give the asset "null_values": {json.dumps(markers)}, and allow None here.'


def _identifier(header: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", header)).casefold()
    kept = "".join(each if f"_{each}".isidentifier() else "_" for each in words)
    name = unicodedata.normalize("NFKC", re.sub("_+", "_", kept).strip("_"))
    if not name.isidentifier():
        return f"column_{name}".rstrip("_")
    return f"{name}_" if keyword.iskeyword(name) else name


def _annotation(column: pl.Series) -> str | None:
    match dtype := column.dtype:
        case pl.List() | pl.Array():
            items = column.explode(empty_as_null=False, keep_nulls=False)
            inner = _annotation(items)
            return inner and f"list[{inner}{' | None' * items.has_nulls()}]"
        case pl.Decimal():
            return f"Annotated[Decimal, Digits({dtype.scale})]"
        case pl.Boolean():
            return "bool"
        case pl.Date() | pl.Datetime() | pl.Time():
            name = type(dtype).__name__.lower()
            is_finer = moments.has_nanoseconds(dtype) and (column.to_physical() % 1000 != 0).any()
            return f"Annotated[{name}, {_CUT}]" if is_finer else name
    if dtype.is_numeric():
        return "int" if dtype.is_integer() else "float"
    return "str" if is_text(dtype) or dtype == pl.Null else None


def _type_of_text(column: pl.Series, notation: Notation) -> tuple[str, str, int]:
    """Its annotation, a note, and how many of its values that type rejects."""
    cells = column.to_frame("text").filter(_TEXT.str.strip_chars() != "")
    if cells.is_empty():
        return "str", "The sample has no values to tell its type by.", 0

    def count(condition: pl.Expr) -> int:
        return int(cells.select(condition.sum()).item())

    kinds = ["datetime", "time"] if 2 * count(_TEXT.str.contains(_CLOCK)) > len(cells) else ["date"]
    if not notation.exact:  # In JSON, what is in quotes was meant as text.
        if count(_TEXT.str.contains(_TRUTH)):
            kinds.insert(0, "bool")
        if not count(_TEXT.str.contains(_CODE)):
            kinds[:0] = ["float"] if count(_TEXT.str.contains(_FRACTION)) else ["int", "float"]
    fits = {kind: count(_is_read(kind, notation)) for kind in kinds}
    kind = max(fits, key=fits.__getitem__)
    doubts = {
        "date_format": moments.is_ambiguous(_TEXT),
        "decimal": numbers.is_ambiguous(_TEXT, _SHAPES["float"], notation) & ("float" in kinds),
    }
    for option, doubt in doubts.items():
        doubtful = count(doubt & ~_is_read(kind, notation))
        if doubtful and fits[kind] + doubtful >= MOST * len(cells):
            note = f"It can be read in two ways. Set the asset's {option} option, then its type."
            return "str", note, 0
    if fits[kind] < MOST * len(cells):
        return "str", "", 0
    return kind, "", len(cells) - fits[kind]


def _is_read(kind: str, notation: Notation) -> pl.Expr:
    return read(_TEXT, pl.String(), _SHAPES[kind], notation).value.is_not_null()

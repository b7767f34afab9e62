"""Tell whether the point of 1.234 may mark a thousand, by the other numbers in a file.

Only parsed cells settle that. But most files have nothing to show, as a search of the bytes can
tell at far less cost.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Literal

import polars as pl

from tailrace.assets.formats.csv_reader import CsvReader
from tailrace.assets.formats.text import TextFile, end_of_lines
from tailrace.rows.numbers import shows_decimal_mark

_SEARCHED_BYTES = 4 << 20  # For signs that are too rare to be worth a pass over a large file.
_TOP_BYTES = 1 << 17  # Enough where each column has shown that its points mark decimals.
_DECIMAL_COMMA = re.compile(rb",(?<=[0-9],)(?:[0-9]{1,2}(?![0-9])|[0-9]{4}|(?<=\.[0-9]{3},)[0-9])")
_QUOTED_COMMA = re.compile(rb'"[^"A-Za-z,]*[0-9],[0-9][^"A-Za-z,.]*"')
_DOTTED_MILLIONS = re.compile(rb"\.[0-9]{3}\.[0-9]{3}")
_THREE_PLACES = re.compile(rb"\.(?<=[0-9]\.)[0-9]{3}(?![0-9.])")
_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")
_POINT_OR_THOUSAND = r"^[\s(+\u2212-]*[1-9][0-9]{0,2}\.[0-9]{3}[\s)-]*$"


def points_are_in_doubt(file: TextFile, reader: CsvReader) -> bool:
    table, top = reader.table, reader.top
    if not table.fraction_names:
        return False
    has_points = [
        any(cell and _PLAIN_FRACTION.fullmatch(cell.strip()) for cell in top[name])
        for name in table.fraction_names
    ]
    # A column that the contract leaves out may hold anything, so it has a say only in default.
    unused = [] if all(has_points) else [it for it in top if it not in table.by_column.values()]
    numbers = pl.col(table.number_names)
    witnesses = [numbers, *(pl.when(pl.col(it).str.contains(",")).then(it) for it in unused)]
    suspects = _suspects(file, reader, trusts_points=all(has_points))
    if any(_shows(batch, witnesses, ",") for batch in suspects):
        return True
    # Semicolons are the custom where a comma marks decimals and a point thousands.
    is_open = reader.separator == ";" and not any(has_points)
    return is_open and _has_only_doubtful_points(file, reader)


def _suspects(file: TextFile, reader: CsvReader, *, trusts_points: bool) -> Iterator[pl.DataFrame]:
    """The batches in which a number may show that commas mark decimals."""
    with closing(file.blocks(_SEARCHED_BYTES)) as blocks:
        first = next(blocks, b"")
        near = first[: end_of_lines(first[:_TOP_BYTES])] if trusts_points else first
        if reader.separator != "," and any(
            b"," in block and _DECIMAL_COMMA.search(block) for block in chain([first], blocks)
        ):
            batches: Iterable[pl.DataFrame] = reader.batches()
        elif _DOTTED_MILLIONS.search(near) or (b'"' in first and _QUOTED_COMMA.search(first)):
            batches = islice(reader.batches(), 2)  # A last line without its end comes alone.
        else:
            return
    yield pl.DataFrame(reader.top, dict.fromkeys(reader.top, pl.String))
    yield from batches


def _shows(batch: pl.DataFrame, columns: Iterable[pl.Expr], mark: Literal[".", ","]) -> bool:
    return any(batch.select(shows_decimal_mark(it, mark).any() for it in columns).row(0))


def _has_only_doubtful_points(file: TextFile, reader: CsvReader) -> bool:
    """Whether some number is like 1.500, and none has a point that must mark decimals."""
    if not any(map(_THREE_PLACES.search, file.blocks())):
        return False
    fractions, is_doubtful = pl.col(reader.table.fraction_names), False
    for batch in reader.batches():
        if _shows(batch, [fractions], "."):
            return False
        is_doubtful |= any(batch.select(fractions.str.contains(_POINT_OR_THOUSAND).any()).row(0))
    return is_doubtful

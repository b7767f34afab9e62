"""Tell whether the point of 1.234 may mark a thousand, by the other numbers in a file."""

import re
from contextlib import closing
from itertools import chain

from tailrace.assets.formats.csv_reader import CsvReader
from tailrace.assets.formats.text import TextFile, end_of_lines

_SEARCHED_BYTES = 4 << 20
_TOP_BYTES = 1 << 17  # Enough where each column has shown that its points mark decimals.
_DECIMAL_COMMA = re.compile(rb",(?<=[0-9],)(?:[0-9]{1,2}(?![0-9])|[0-9]{4})")
_QUOTED_DECIMAL_COMMA = re.compile(rb'"-?[0-9.]+,(?:[0-9]{1,2}|[0-9]{4,})"')
_DOTTED_MILLIONS = re.compile(rb"\.(?<=[0-9]\.)(?<!\.[0-9]{3}\.)[0-9]{3}\.[0-9]{3}(?![0-9.])")
_THREE_PLACES = re.compile(rb"\.(?<=[0-9]\.)[0-9]{3}(?![0-9.])")
_POINT_OR_THOUSAND = r"^[\s(+\u2212-]*[1-9][0-9]{0,2}\.[0-9]{3}[\s)-]*$"
_DECIMAL_POINT = r"^[\s(+\u2212-]*[0-9,' ]*\.[0-9]+(?:[eE][-+]?[0-9]+)?[\s)-]*$"


def points_are_in_doubt(file: TextFile, reader: CsvReader) -> bool:
    columns = reader.first_fractions()
    if not columns:
        return False
    has_decimal_points = [any(map(_has_decimal_point, cells)) for cells in columns.values()]
    if _has_decimal_commas(file, reader.separator, trusts_points=all(has_decimal_points)):
        return True
    # Semicolons are the custom where a comma marks decimals and a point thousands.
    is_open = reader.separator == ";" and not any(has_decimal_points)
    return is_open and _has_only_doubtful_points(file, reader, [*columns])


def _has_decimal_point(cell: str) -> bool:
    return bool(re.match(_DECIMAL_POINT, cell)) and not re.match(_POINT_OR_THOUSAND, cell)


def _has_decimal_commas(file: TextFile, separator: str, *, trusts_points: bool) -> bool:
    with closing(file.blocks(_SEARCHED_BYTES)) as blocks:
        first = next(blocks, b"")
        # These two are too rare, and too slow to find, to be worth a pass over a large file.
        top = first[: end_of_lines(first[:_TOP_BYTES])] if trusts_points else first
        if _DOTTED_MILLIONS.search(top):
            return True
        if b'"' in first and _QUOTED_DECIMAL_COMMA.search(first):
            return True
        return separator != "," and any(
            b"," in block and _DECIMAL_COMMA.search(block) for block in chain([first], blocks)
        )


def _has_only_doubtful_points(file: TextFile, reader: CsvReader, names: list[str]) -> bool:
    """Whether some number is like 1.500, and none has a point that must mark decimals."""
    if not any(map(_THREE_PLACES.search, file.blocks())):  # Far cheaper than parsing.
        return False
    is_doubtful = False
    for batch in reader.batches():
        for cells in batch[names]:
            either = cells.str.contains(_POINT_OR_THOUSAND)
            if (cells.str.contains(_DECIMAL_POINT) & ~either).any():
                return False
            is_doubtful |= either.any()
    return is_doubtful

"""Finds the header of a table when there is no contract to say what its names are."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tailrace.errors import ConfigurationError
from tailrace.rows.reading import NO_VALUE

Grid = Sequence[Sequence[object]]
Rows = list[list[str]]

_YEAR = "(?:19|20)[0-9]{2}"
_PERIOD = re.compile(rf"{_YEAR}(?:[-/.][0-9]{{1,4}}){{0,2}}|(?:[0-9]{{1,2}}[-/.]){{1,2}}{_YEAR}")
_FIGURE = re.compile(r"[-+(]?[.,]?[0-9][0-9\s.,:/'TZ+-]*\)?")  # A number, a date or a time.


class Header(NamedTuple):
    grid: str  # The reading of the file that has it: a separator, or a sheet.
    names: list[str]
    unnamed: list[int]  # The columns that have values but no name. They count from 1.
    title_rows: int = 0  # Set if the row above it names groups of columns.
    has_units: bool = False  # The row below it says more about the columns, and is no data.


def header_of(grids: Iterable[tuple[str, Grid]], path: Path) -> Header:
    """That of the grid which is most like a table."""
    tables = ((*_table_in(grid), which, grid) for which, grid in grids)
    _, table, which, grid = max(tables, key=lambda it: it[0], default=(0, Rows(), "", ()))
    if not table:
        raise ConfigurationError(f"{path} is empty. Give a sample with a header and some rows.")
    title_rows, has_units = 0, _has_second_header(table)
    if has_units and not _names_all(table[0], table[1]):
        if not _names_all(table[1], table[0]):
            raise ConfigurationError(
                f"The names of the columns of {path} are spread over two rows. Join them in one "
                "row, with a different name for each column."
            )
        title_rows = [[*map(_text, row)] for row in grid].index(table[0]) + 1
        table, has_units = table[1:], False
    columns = [(name, [*filter(None, cells)]) for name, *cells in zip(*table, strict=True)]
    names = [name for name, _ in columns if name]
    if 2 * sum(_is_name(name, cells) for name, cells in columns if name) < len(names):
        raise ConfigurationError(
            f"{path} does not seem to start with a header. Add a row that names the columns."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigurationError(
            f"The header of {path} has {repeated[0]!r} more than once. Rename all but one."
        )
    unnamed = [at for at, (name, cells) in enumerate(columns, 1) if cells and not name]
    return Header(which, names, unnamed, title_rows, has_units)


def _has_second_header(table: Rows) -> bool:
    """Whether the second row has words, and never a figure, where the rows below have figures."""
    if len(table) < 3:
        return False
    over_figures = [
        cell
        for cell, *below in zip(*table[1:], strict=True)
        if 2 * sum(bool(_FIGURE.fullmatch(it)) for it in below) > _fullness(below)
        if cell and not re.match(NO_VALUE, cell)
    ]
    return bool(over_figures) and not any(map(_FIGURE.fullmatch, over_figures))


def _names_all(row: Sequence[str], other: Sequence[str]) -> bool:
    """Whether it has a name of its own for each column of which either row speaks."""
    names = [name for name, cell in zip(row, other, strict=True) if name or cell]
    return all(names) and len(set(names)) == len(names)


def _is_name(text: str, cells: Sequence[str]) -> bool:
    """A year or a date can name a column, unless it is just the first of a column of them."""
    if _PERIOD.fullmatch(text):
        return 2 * sum(bool(_PERIOD.fullmatch(cell)) for cell in cells) < len(cells)
    return any(map(str.isalpha, text))


def _table_in(grid: Grid) -> tuple[int, Rows]:
    """How much it looks like a table, and its rows from the first that could be a header."""
    rows = [cells for row in grid if any(cells := [*map(_text, row)])]
    if not rows:
        return 0, []
    # Rows of several cells outweigh a title, or lines that this separator does not split.
    weights = {width: n * min(width, 3) for width, n in Counter(map(len, rows)).items()}
    width = max(weights, key=lambda each: (weights[each], each))
    table = [row for row in rows if len(row) == width]
    fullest = [at for at, cell in enumerate(max(table, key=_fullness)) if cell]

    def could_be_header(row: list[str]) -> bool:
        lacks_only_the_corner = len(fullest) > 1 and all(row[at] for at in fullest[1:])
        return lacks_only_the_corner or 2 * _fullness(row) > len(fullest)

    return weights[width], table[[*map(could_be_header, table)].index(True) :]


def _fullness(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _text(cell: object) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer()  # A workbook has no other numbers.
    return str(cell).removesuffix(".0") if is_whole else str(cell).strip()

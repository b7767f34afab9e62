"""What CSV and Excel share: a grid of text, with a header somewhere near its top."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from tailrace.rows.headers import candidates, lacking, locate
from tailrace.rows.reserved import FAULT, RAW, ROW
from tailrace_contracts import Contract, ContractError

HEADER_ROWS = 100  # How far down a header may be.

Grid = TypeVar("Grid")


class Header(NamedTuple, Generic[Grid]):
    grid: Grid  # The reading of the file in which it was found: a separator, or a sheet.
    row: int  # Counts from 1.
    names: list[str]
    matches: int


def find_header(
    grid: Grid, rows: Iterable[Sequence[str | None]], contract: Contract
) -> Header[Grid]:
    """The first row that names the most of the contract's columns."""
    best = Header(grid, 0, [], 0)
    for number, cells in enumerate(rows, 1):
        names = [(cell or "").strip() for cell in cells]
        if (matches := len(candidates(names, contract.columns))) > best.matches:
            best = Header(grid, number, names, matches)
        if best.matches == len(contract.columns):
            break
    return best


class Table:
    """The columns under a header."""

    def __init__(self, header: Header[Grid], contract: Contract, where: str) -> None:
        if not header.matches:
            names = [column.name for column in contract.columns]
            raise ContractError(
                f"{lacking(names, [], contract, where)} None of its first {HEADER_ROWS} rows "
                "names any of them, so check that it has a header and is the right file."
            )
        located = locate(header.names, contract, where)
        self.names = _distinct(header.names)
        self.by_column: Mapping[str, str] = {it: self.names[n] for it, n in located.items()}
        self.text_names = [
            self.by_column[it.name]
            for it in contract.columns
            if it.shape.kind == "str" and it.name in located
        ]
        # Otherwise a row of nulls that was written would vanish when it is read back.
        self._null_rows_count = all(column.shape.nullable for column in contract.columns)

    def without_empty_rows(self, cells: pl.DataFrame) -> pl.DataFrame:
        def is_blank(name: str) -> pl.Expr:
            return pl.col(name).str.strip_chars().fill_null("") == ""

        blank = pl.all_horizontal(map(is_blank, self.names))
        if FAULT in cells.columns:
            # Cells beyond the header are in RAW alone.
            blank &= ~pl.col(RAW).str.contains(r'[^\[\]",\s]').fill_null(False)
        if self._null_rows_count:
            blank &= pl.col(FAULT).is_not_null() if FAULT in cells.columns else False
        return cells.filter(~blank)


def _distinct(names: Sequence[str]) -> list[str]:
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        # To polars, the last two would be patterns.
        while name in distinct or name in ("", "*") or name[0] + name[-1] == "^$":
            name = f"{name}#{position}"
        distinct[name] = None
    return list(distinct)


def trimmed(cells: pl.Series) -> pl.Series:
    """Without the spaces around them. Spaces alone are no value, but "" still is."""
    bare = cells.str.strip_chars()
    if bare.str.len_bytes().min() != 0:
        return bare
    return bare.set((bare == "") & (cells != ""), None)


def with_nulls(frame: pl.LazyFrame, markers: Sequence[str]) -> pl.LazyFrame:
    if not markers:
        return frame
    cells = pl.all().exclude(ROW, FAULT, RAW)
    return frame.with_columns(pl.when(~cells.str.strip_chars().is_in(markers)).then(cells))

"""What CSV and Excel share: a grid of text, with a header somewhere near its top."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from tailrace.assets.formats.titles import filled, heads_other_rows, looks_like_data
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
    is_complete: bool = False  # It has every required column.
    above: Sequence[Sequence[str]] = ()

    @property
    def rank(self) -> tuple[bool, bool, int, int]:
        """Among readings of one file. A single name may be a title, and shows no separator."""
        is_sure = self.is_complete and self.matches > 1
        return self.is_complete, is_sure, -self.row if is_sure else 0, self.matches


def find_header(
    grid: Grid, rows: Iterable[Sequence[str | None]], contract: Contract
) -> Header[Grid]:
    """The first row with every required column, or else the one that comes closest."""
    required = {column.name for column in contract.columns if column.required}
    best = Header(grid, 0, [], 0)
    above: list[list[str]] = []
    for number, cells in enumerate(rows, 1):
        names = [(cell or "").strip() for cell in cells]
        found = candidates(names, contract.columns)
        header = Header(grid, number, names, len(found), bool(found) and required <= found.keys())
        if best.is_complete and any(names):
            # A title may happen to name a column, but then it has no rows of its own.
            if header.matches > best.matches and filled(names) > filled(best.names):
                best = header if header.is_complete else best
            else:
                break
        elif (header.is_complete, header.matches) > (best.is_complete, best.matches):
            best = header
        if best.matches == len(contract.columns):
            break
        above.append(names)
    return best._replace(above=above[: max(best.row - 1, 0)])


class Table:
    """The columns under a header."""

    def __init__(
        self, header: Header[Grid], contract: Contract, where: str, title_rows: int
    ) -> None:
        if not header.matches:
            names = [column.name for column in contract.columns]
            raise ContractError(
                f"{lacking(names, [], contract, where)} None of its first {HEADER_ROWS} rows "
                "names any of them, so check that it has a header and is the right file."
            )
        located = locate(header.names, contract, where)
        for row, (cells, below) in enumerate(pairwise([*header.above, []]), 1):
            if row > title_rows and (
                looks_like_data(cells, header.names, located, contract)
                or heads_other_rows(cells, below, header.names, contract)
            ):
                raise ContractError(
                    f"{where} has the columns of {contract.name} in row {header.row}, but row "
                    f"{row} above it looks like data, which would be lost. Put the header first, "
                    "or if the rows above it are titles, set the asset's title_rows option to "
                    f"{header.row - 1}."
                )
        self._contract = contract
        self.names = _distinct(header.names)
        self.by_column: Mapping[str, str] = {it: self.names[n] for it, n in located.items()}
        self.text_names = self._names_of("str")
        self.fraction_names = self._names_of("float", "decimal")
        self.number_names = self._names_of("int", "float", "decimal")
        # Otherwise a row of nulls that was written would vanish when it is read back.
        self._null_rows_count = all(column.shape.nullable for column in contract.columns)
        self._text_is_enough = all(
            it.shape.nullable or it.shape.kind == "str" or not it.required
            for it in contract.columns
        )

    def _names_of(self, *kinds: str) -> list[str]:
        columns = (it.name for it in self._contract.columns if it.shape.kind in kinds)
        return [self.by_column[name] for name in columns if name in self.by_column]

    def without_empty_rows(
        self, cells: pl.DataFrame, *, has_empty_text: bool = False
    ) -> pl.DataFrame:
        """`has_empty_text` says that blank text was put there on purpose, or it would be null."""
        exact = self.text_names if has_empty_text and self._text_is_enough else ()

        def is_blank(name: str) -> pl.Expr:
            cell = pl.col(name)
            return cell.is_null() if name in exact else cell.str.strip_chars().fill_null("") == ""

        blank = pl.all_horizontal(map(is_blank, self.names))
        if FAULT in cells.columns:
            # Cells beyond the header are in RAW alone.
            blank &= ~pl.col(RAW).str.contains(r'[^\[\]",\s]').fill_null(False)
        if self._null_rows_count:
            blank &= pl.col(FAULT).is_not_null() if FAULT in cells.columns else False
        return cells.filter(~blank)

    def with_repeated_headers_marked(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Only where all is text. A column of another type rejects its own name."""
        names = self.text_names
        if len(names) < len(self.by_column) or not cells[names[0]].is_in(self._spellings).any():
            return cells
        is_header = pl.all_horizontal(pl.col(names).is_in(self._spellings)) & (
            pl.concat_list(names).list.n_unique() == len(names)
        )
        fault = pl.when(is_header).then(pl.lit("the row repeats the header"))
        return cells.with_columns(pl.col(FAULT).fill_null(fault))

    @cached_property
    def _spellings(self) -> list[str]:
        """A file that was joined to another may have kept its byte-order mark."""
        columns = [it for it in self._contract.columns if it.name in self.by_column]
        names = {*self.text_names, *(name for it in columns for name in (it.name, *it.aliases))}
        cased = {it for name in names for it in (name, name.lower(), name.upper(), name.title())}
        return [it for name in cased for it in (name, f"\ufeff{name}", f'\ufeff"{name}"')]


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

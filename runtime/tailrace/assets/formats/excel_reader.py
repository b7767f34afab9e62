"""Read the sheet of a workbook that has a contract's columns, as text."""

from collections.abc import Sequence
from datetime import date, time
from operator import attrgetter
from pathlib import Path
from typing import Any

import polars as pl

from tailrace.assets.formats.table import (
    HEADER_ROWS,
    Header,
    Table,
    find_header,
    trimmed,
    with_nulls,
)
from tailrace.errors import suggest
from tailrace.extras import require
from tailrace.rows.reserved import FAULT, ROW, misfit
from tailrace_contracts import Contract, ContractError

_FORMULA_ERROR = r"^#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)$"


def read_sheet(
    path: Path,
    where: str,
    contract: Contract,
    *,
    sheet: str | None,
    title_rows: int,
    trim: bool,
    null_values: Sequence[str],
    decimal: str,
) -> pl.LazyFrame:
    calamine = require("python_calamine", "excel")
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            header = _best_header(book, sheet, contract, where)
    except calamine.CalamineError as error:
        raise ContractError(
            f"{where} cannot be opened as a workbook ({error}). Save it again as .xlsx, without "
            "a password."
        ) from None
    table = Table(header, contract, f"Sheet {header.grid.name!r} of {where}", title_rows)
    rows = header.grid.to_python(skip_empty_area=False, preserve_errors=True)[header.row :]
    cells = pl.DataFrame(
        {
            name: _spelt(
                [row[n] for row in rows],
                None if name in table.text_names else decimal,
                is_amount=name in table.fraction_names,
            )
            for n, name in enumerate(table.names)
        },
        schema=dict.fromkeys(table.names, pl.String),
    )
    cells = cells.with_columns(
        *(trimmed(cells[name]) for name in table.text_names if trim),
        (pl.int_range(pl.len()) + header.row + 1).alias(ROW),
    )
    cells = table.without_empty_rows(cells).with_columns(pl.lit(None, pl.String).alias(FAULT))
    cells = table.with_repeated_headers_marked(cells)
    # A failed formula is no value, not even in a column of text.
    return with_nulls(cells.lazy(), null_values).with_columns(
        pl.col(name).str.contains(_FORMULA_ERROR).fill_null(False).alias(misfit(column))
        for column, name in table.by_column.items()
    )


def _best_header(book: Any, sheet: str | None, contract: Contract, where: str) -> Header[Any]:
    if sheet is not None and sheet not in book.sheet_names:
        raise ContractError(f"{where} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
    headers = []
    for name in [sheet] if sheet else book.sheet_names:
        grid = book.get_sheet_by_name(name, load_merged_cells=False)
        top = grid.to_python(skip_empty_area=False, nrows=HEADER_ROWS)
        headers.append(find_header(grid, (_spelt(row, None) for row in top), contract))
    fit = attrgetter("is_complete", "matches")
    best = max(headers, key=fit)
    equals = [header.grid.name for header in headers if fit(header) == fit(best)]
    if best.matches and len(equals) > 1:
        raise ContractError(
            f"{where} has the columns of {contract.name} on several sheets: "
            f"{', '.join(map(repr, equals))}. Choose one with the asset's sheet option."
        )
    return best


def _spelt(cells: list[Any], decimal: str | None, *, is_amount: bool = False) -> list[str | None]:
    """`decimal` is the mark with which a number will be read, or None if it is to stay text."""
    return [
        (cell or None) if type(cell) is str else _spell(cell, decimal, is_amount) for cell in cells
    ]


def _spell(cell: object, decimal: str | None, is_amount: bool) -> str:
    match cell:
        case float() if cell.is_integer() and abs(cell) <= 2**53:
            return str(int(cell))
        case float():
            if abs(cell) >= 1e13 and not cell.is_integer():
                text = format(cell, ".2f")  # Cents count, even where Excel does not show them.
            elif abs(cell) >= 1e13 and is_amount:
                text = repr(cell)  # Not for an id, which may have been rounded on its way in.
            else:
                text = format(cell, ".15g")  # All that Excel shows. The digits after it are noise.
            if decimal and text[-4:-3] == "." and "e" not in text:
                text += "0"  # Three places would look like a thousands separator.
            return text.replace(".", decimal or ".")
        case date() | time():
            return cell.isoformat()
        case bool():
            return str(cell).upper()
    return str(getattr(cell, "value", cell))  # An integer, a formula's error or a duration.

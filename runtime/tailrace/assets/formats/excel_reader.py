"""Read the sheet of a workbook that has a contract's columns, as text."""

from datetime import date, time
from pathlib import Path
from typing import Any

import polars as pl

from tailrace.assets.formats.table import HEADER_ROWS, Header, Table, find_header, trimmed
from tailrace.errors import suggest
from tailrace.extras import require
from tailrace.rows.reserved import ROW
from tailrace_contracts import Contract, ContractError


def read_sheet(
    path: Path, where: str, contract: Contract, *, sheet: str | None, trim: bool, decimal: str
) -> pl.DataFrame:
    calamine = require("python_calamine", "excel")
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            header = _best_header(book, sheet, contract, where)
    except calamine.CalamineError as error:
        raise ContractError(
            f"{where} cannot be opened as a workbook ({error}). Save it again as .xlsx, without "
            "a password."
        ) from None
    table = Table(header, contract, f"Sheet {header.grid.name!r} of {where}")
    rows = header.grid.to_python(skip_empty_area=False)[header.row :]
    cells = pl.DataFrame(
        {
            name: [_spell(row[n], None if name in table.text_names else decimal) for row in rows]
            for n, name in enumerate(table.names)
        },
        schema=dict.fromkeys(table.names, pl.String),
    )
    cells = cells.with_columns(
        *(trimmed(pl.col(name)) for name in table.text_names if trim),
        (pl.int_range(pl.len()) + header.row + 1).alias(ROW),
    )
    return table.without_empty_rows(cells)


def _best_header(book: Any, sheet: str | None, contract: Contract, where: str) -> Header[Any]:
    if sheet is not None and sheet not in book.sheet_names:
        raise ContractError(f"{where} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
    headers = []
    for grid in map(book.get_sheet_by_name, [sheet] if sheet else book.sheet_names):
        top = grid.to_python(skip_empty_area=False, nrows=HEADER_ROWS)
        headers.append(
            find_header(grid, ([_spell(cell, None) for cell in row] for row in top), contract)
        )
    best = max(headers, key=lambda header: header.matches)
    equals = [header.grid.name for header in headers if header.matches == best.matches]
    if best.matches and len(equals) > 1:
        raise ContractError(
            f"{where} has the columns of {contract.name} on several sheets: "
            f"{', '.join(map(repr, equals))}. Choose one with the asset's sheet option."
        )
    return best


def _spell(cell: object, decimal: str | None) -> str | None:
    """`decimal` is the mark with which a number will be read, or None if it is to stay text."""
    match cell:
        case bool():
            return str(cell).upper()
        case float():
            text = format(cell, ".15g")  # All that Excel shows. The digits after it are noise.
            if decimal and text[-4:-3] == "." and "e" not in text:
                text += "0"  # Three places would look like a thousands separator.
            return text.replace(".", decimal or ".")
        case date() | time():
            return cell.isoformat()
    return str(cell) or None

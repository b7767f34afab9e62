"""Excel workbooks, which can be read but not written."""

from __future__ import annotations

from pathlib import Path

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Untyped, unpacked
from tailrace_contracts import Contract


class Excel(Untyped, frozen=True, kw_only=True):
    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    writable = False

    sheet: str | None = None  # By default, the one that has the contract's columns.
    title_rows: int = 0
    trim: bool = True
    null_values: tuple[str, ...] = ()

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        from tailrace.assets.formats.excel_reader import read_sheet

        cells = read_sheet(
            unpacked(path, scratch),
            str(path),
            contract,
            sheet=self.sheet,
            title_rows=self.title_rows,
            trim=self.trim,
            null_values=self.null_values,
            decimal=self.decimal or ".",
        )
        # A number that is held as text was typed by someone, in a way of their own.
        notation = self._notation(commas_seen=self.decimal is None)
        return Scan(cells, notation=notation)

"""CSV and TSV."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Format

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract


class Csv(Format, frozen=True, kw_only=True):
    suffixes = (".csv",)

    separator: str = ","

    def open(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        import polars as pl

        return Scan(
            pl.scan_csv(path, separator=self.separator, infer_schema=False, glob=False), first_row=2
        )

    def write(self, frame: pl.LazyFrame, path: Path) -> None:
        frame.sink_csv(
            path,
            separator=self.separator,
            compression="gzip" if path.suffix == ".gz" else "uncompressed",
        )


class Tsv(Csv, frozen=True, kw_only=True):
    suffixes = (".tsv",)

    separator: str = "\t"

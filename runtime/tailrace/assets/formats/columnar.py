"""Parquet and Arrow IPC, which carry their own types."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Format

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract


class Parquet(Format, frozen=True, kw_only=True):
    suffixes = (".parquet", ".pq")

    def open(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        import polars as pl

        return Scan(pl.scan_parquet(path, glob=False, hive_partitioning=False))

    def write(self, frame: pl.LazyFrame, path: Path) -> None:
        frame.sink_parquet(path)


class Arrow(Format, frozen=True, kw_only=True):
    suffixes = (".arrow", ".feather", ".ipc")

    def open(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        import polars as pl

        return Scan(pl.scan_ipc(path, glob=False, hive_partitioning=False))

    def write(self, frame: pl.LazyFrame, path: Path) -> None:
        frame.sink_ipc(path)

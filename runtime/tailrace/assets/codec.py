"""Between rows and local files, in one format. Every store of files is built on this."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from tailrace.assets.base import Delivery, Scan
from tailrace.assets.formats import Format
from tailrace.assets.layout import partition_path, partition_values
from tailrace.assets.local.disk import link_or_copy
from tailrace.assets.writing import check_columns, check_schemas, combine, require_columns

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract


class Codec(msgspec.Struct, frozen=True):
    plugin: str
    format: Format

    @property
    def suffix(self) -> str:
        return self.format.suffixes[0]

    @property
    def checkpoint_suffix(self) -> Literal[".parquet", ".arrow"]:
        return ".parquet" if self.suffix == ".parquet" else ".arrow"

    def read(self, file: Path, origin: str, contract: Contract, scratch: Path) -> Scan:
        """Open a file, with the columns that `column=value` folders in its origin stand for."""
        import polars as pl

        from tailrace.rows.headers import fold

        scratch.mkdir(parents=True, exist_ok=True)
        in_path = {fold(name): value for name, value in partition_values(origin).items()}
        values = {
            column.name: in_path[fold(name)]
            for column in contract.columns
            for name in (column.name, *column.aliases)
            if fold(name) in in_path
        }
        if not values:
            return self.format.read(file, contract, scratch)._replace(file=origin)
        columns = [replace(c, required=False) if c.name in values else c for c in contract.columns]
        scan = self.format.read(file, replace(contract, columns=tuple(columns)), scratch)
        present = {fold(name) for name in scan.frame.collect_schema()}
        added = [
            pl.lit(values[column.name], pl.String).alias(column.name)
            for column in contract.columns
            if column.name in values
            and present.isdisjoint(fold(name) for name in (column.name, *column.aliases))
        ]
        return scan._replace(frame=scan.frame.with_columns(added), file=origin)

    def write(self, delivery: Delivery, file: Path) -> None:
        has_default_options = self.format == type(self.format)(lazy=self.format.lazy)
        if delivery.file and delivery.file.suffix == self.suffix and has_default_options:
            link_or_copy(delivery.file, file)
        else:
            self.format.write(delivery.frame, file)

    def write_partitions(
        self, delivery: Delivery, columns: Sequence[str], scratch: Path, location: str
    ) -> dict[str, Path]:
        """Write a file for each partition, and return them by their `column=value/` folders."""
        if not columns:
            self.write(delivery, scratch / "rows")
            return {"": scratch / "rows"}

        import polars as pl

        require_columns(delivery.frame, columns, "partition_by", location)
        pieces: dict[str, list[Path]] = {}
        numbers = count()

        def place(piece: pl.io.partition.FileProviderArgs) -> Path:
            folder = partition_path(piece.partition_keys.cast(pl.String).row(0, named=True))
            path = scratch / f"piece-{next(numbers)}"
            pieces.setdefault(folder, []).append(path)
            return path

        delivery.frame.sink_ipc(
            pl.PartitionBy(scratch, key=columns, include_key=False, file_path_provider=place)
        )
        rows = {folder: pl.scan_ipc(paths, glob=False) for folder, paths in sorted(pieces.items())}
        # With no rows at all, an empty part still tells readers what the columns are.
        rows = rows or {partition_path(dict.fromkeys(columns)): delivery.frame.drop(columns)}
        files = {folder: scratch / f"rows-{number}" for number, folder in enumerate(rows)}
        for folder, file in files.items():
            self.format.write(rows[folder], file)
        return files

    def add(self, held: Sequence[Path], new: Path, keys: Sequence[str], location: str) -> None:
        """Rewrite `new` to begin with the held rows, less those whose keys it has."""
        incoming = self._cells(new)
        kept = [self._cells(file) for file in held]
        for rows in kept:
            self._check_fit(rows, incoming, location)
        kept = [rows for rows in kept if rows.collect_schema()]
        rows = combine(kept, incoming, keys if incoming.collect_schema() else ())
        combined = new.with_name(f"combined-{new.name}")
        if self._is_delimited:  # Not through the format, which would escape the cells again.
            gzip = combined.suffix == ".gz"
            rows.sink_csv(
                combined, separator=self._separator, compression="gzip" if gzip else "uncompressed"
            )
        else:
            self.format.write(rows, combined)
        combined.replace(new)

    def check_fit(self, held: Path, new: Path, location: str) -> None:
        """Refuse rows that readers could not take together with those in `held`."""
        self._check_fit(self._cells(held), self._cells(new), location)

    def _check_fit(self, held: pl.LazyFrame, new: pl.LazyFrame, location: str) -> None:
        old, incoming = held.collect_schema(), new.collect_schema()
        if not old or not incoming:  # JSON with no rows has no columns either.
            return
        if self.plugin in ("parquet", "arrow"):
            check_schemas(old, incoming, location)
        else:
            check_columns(old.names(), incoming.names(), location)

    def _cells(self, file: Path) -> pl.LazyFrame:
        """A file's cells as they are stored, so that writing them back changes none."""
        import polars as pl

        if file.stat().st_size == 0:
            return pl.LazyFrame()
        if self._is_delimited:
            return pl.scan_csv(file, separator=self._separator, infer_schema=False, glob=False)
        match self.plugin:
            case "parquet":
                return pl.scan_parquet(file, glob=False, hive_partitioning=False)
            case "arrow":
                return pl.scan_ipc(file, glob=False, hive_partitioning=False)
            case "jsonl":
                return pl.scan_ndjson(glob.escape(str(file)), infer_schema_length=None)
            case _:
                return pl.read_json(file, infer_schema_length=None).lazy()

    @property
    def _is_delimited(self) -> bool:
        return self.plugin in ("csv", "tsv")

    @property
    def _separator(self) -> str:
        return getattr(self.format, "separator", None) or ","

"""Between rows and local files, in one format. Every store of files is built on this."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from tailrace.assets.base import Delivery, Scan
from tailrace.assets.formats import Format
from tailrace.assets.layout import partition_path, partition_values
from tailrace.assets.local.disk import adopt
from tailrace.assets.writing import without_older
from tailrace_contracts import ContractError

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract


class Codec(msgspec.Struct, frozen=True):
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
            return self._scan(file, origin, contract, scratch)
        # A format of records makes up every column of the contract, from its default if need be.
        columns = [
            replace(c, required=False, default=values[c.name], shape=replace(c.shape, strict=False))
            if c.name in values
            else c
            for c in contract.columns
        ]
        scan = self._scan(file, origin, replace(contract, columns=tuple(columns)), scratch)
        present = {fold(name) for name in scan.frame.collect_schema()}
        added = [
            pl.lit(values[column.name], pl.String).alias(column.name)
            for column in contract.columns
            if column.name in values
            and present.isdisjoint(fold(name) for name in (column.name, *column.aliases))
        ]
        return scan._replace(frame=scan.frame.with_columns(added))

    def _scan(self, file: Path, origin: str, contract: Contract, scratch: Path) -> Scan:
        try:
            return self.format.read(file, contract, scratch)._replace(file=origin)
        except ContractError as error:  # The file may be a copy, whose name tells nothing.
            error.args = (str(error).replace(str(file), origin),)
            raise

    def write(self, delivery: Delivery, file: Path) -> None:
        if delivery.file and delivery.file.suffix == self.suffix and file.suffix != ".gz":
            adopt(delivery.file, file)
        else:
            self.format.write(delivery.frame, file)

    def write_partitions(
        self, delivery: Delivery, columns: Sequence[str], scratch: Path
    ) -> dict[str, Path]:
        """Write a file for each partition, and return them by their `column=value/` folders."""
        import polars as pl

        from tailrace.assets.spellings import as_text

        pieces: dict[str, list[Path]] = {}
        numbers = count()

        def place(piece: pl.io.partition.FileProviderArgs) -> Path:
            keys = piece.partition_keys
            texts = keys.select(as_text(pl.nth(at), kind) for at, kind in enumerate(keys.dtypes))
            folder = partition_path(dict(zip(columns, texts.row(0), strict=True)))
            path = scratch / f"piece-{next(numbers)}"
            pieces.setdefault(folder, []).append(path)
            return path

        delivery.frame.sink_ipc(
            pl.PartitionBy(scratch, key=columns, include_key=False, file_path_provider=place)
        )
        rows = {folder: pl.scan_ipc(paths, glob=False) for folder, paths in sorted(pieces.items())}
        files = {folder: scratch / f"rows-{number}" for number, folder in enumerate(rows)}
        for folder, file in files.items():
            self.format.write(rows[folder], file)
        return files

    def align(
        self, delivery: Delivery, held: Path, omitted: Sequence[str], scratch: Path, location: str
    ) -> Delivery:
        """The rows in a held file's column order. They must fit it, but for `omitted` columns."""
        import polars as pl

        from tailrace.assets.joining import joiner

        stored = delivery.frame.drop(omitted)
        with joiner(self.format, scratch, location) as files:
            order = files.order(held, stored)
        if order is None:
            return delivery
        names = stored.collect_schema().names()
        ordered = pl.selectors.by_name(*(names[at] for at in order), *omitted)
        return delivery._replace(frame=delivery.frame.select(ordered), file=None)

    def write_joined(
        self,
        delivery: Delivery,
        held: Sequence[Path],
        keys: Sequence[str],
        file: Path,
        location: str,
    ) -> None:
        """Write the held rows that no delivered key replaces, and then the delivered rows."""
        from tailrace.assets.joining import Key, joiner

        scratch = file.parent
        delivery = self.align(delivery, held[0], (), scratch, location)
        schema = delivery.frame.collect_schema()
        located = [Key(name, schema.names().index(name), schema[name]) for name in keys]
        with joiner(self.format, scratch, location) as files:
            if order := delivery.order:
                stored = self._values([*filter(files.columns, held)], order.contract, scratch)
                rows = without_older(delivery.frame, stored, keys, order.column)
                delivery = delivery._replace(frame=rows, file=None)
            self.write(delivery, scratch / "new")
            files.join(held, scratch / "new", located, file)

    def _values(self, files: Sequence[Path], contract: Contract, scratch: Path) -> pl.LazyFrame:
        from tailrace.rows.verdicts import Verdicts

        scans = [self.read(it, it.name, contract, scratch / str(n)) for n, it in enumerate(files)]
        return Verdicts(scans, contract).values()

"""What every sink of files does, wherever they are stored: decide what to write, and encode it."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from tailrace.assets.base import Delivery, Notation, Sink
from tailrace.assets.codec import Codec
from tailrace.assets.layout import Folder, partition_path, partition_values
from tailrace.assets.local.disk import adopt
from tailrace.assets.writing import AssetOptions, check_keys, misfit, occupied, require_columns
from tailrace.errors import PermanentError

_LONGEST_NAME = 255  # In bytes, on every common file system.
_EXACT = Notation(exact=True)


class FileOptions(AssetOptions, frozen=True, kw_only=True):
    path: str
    partition_by: tuple[str, ...] = ()


class FileSink(Sink):
    idempotent = True

    def __init__(self, location: str, options: FileOptions, codec: Codec) -> None:
        self._location = location
        self.options = options
        self.codec = codec
        self.write_mode = options.write_mode

    @property
    def location(self) -> str:
        return self._location

    @property
    def sample_file(self) -> str:
        return self.location + self._sample_part

    @property
    def _sample_part(self) -> str:
        if not self.options.path.endswith(("/", os.sep)):
            return ""
        partition = partition_path(dict.fromkeys(self.options.partition_by))
        return partition + self.part_name(Folder(self.location, [], []), "0")

    @property
    def checkpoint_suffix(self) -> Literal[".parquet", ".arrow"]:
        return self.codec.checkpoint_suffix

    def encode_file(self, delivery: Delivery, held: Sequence[Path], scratch: Path) -> Path:
        """One file of the rows that are held and the rows delivered."""
        check_keys(delivery.frame, self.options.keys, self.location)
        # It has no data suffix, so that no reader's glob matches it.
        staged = scratch / ("rows.gz" if self.options.path.endswith(".gz") else "rows")
        if held:
            self.codec.write_joined(delivery, held, self.options.keys, staged, self.location)
        else:
            self.codec.write(delivery, staged)
        return staged

    def encode_parts(
        self, delivery: Delivery, folder: Folder, fetch: Callable[[str], Path], scratch: Path
    ) -> dict[str, Path]:
        """The parts to put in the folder, by their names there. `fetch` gets one that it holds."""
        self._admit(folder)
        name = self.part_name(folder, delivery.key)
        if self.write_mode == "merge":
            return {name: self.encode_file(delivery, list(map(fetch, folder.parts)), scratch)}
        columns = self.options.partition_by
        require_columns(delivery.frame, columns, "partition_by", self.location)
        if self.write_mode != "overwrite" and folder.parts:
            last = fetch(folder.parts[-1])
            aligned = self.codec.align(delivery, last, columns, scratch, self.location)
            delivery = delivery if aligned is delivery else aligned._replace(parts=())
        self._check_partitions(delivery)
        if parts := self._adopt_parts(delivery, folder, scratch):
            return parts
        if not columns:
            return {name: self.encode_file(delivery, (), scratch)}
        files = self.codec.write_partitions(delivery, columns, scratch)
        self._check_names(files)
        if not files and (self.write_mode == "overwrite" or not folder.parts):
            # With no rows at all, an empty part still tells readers what the columns are.
            empty = delivery._replace(frame=delivery.frame.drop(columns), file=None)
            files = {partition_path(dict.fromkeys(columns)): self.encode_file(empty, (), scratch)}
        return {partition + name: file for partition, file in files.items()}

    def part_name(self, folder: Folder, key: str) -> str:
        return next(folder.next_parts(key, self.codec.suffix))

    def displaced(self, delivery: Delivery, folder: Folder, parts: Iterable[str]) -> list[str]:
        """The folder's parts that these new ones take the place of."""
        if self.write_mode != "overwrite_partitions":
            return [] if self.options.needs_marker else folder.parts
        from tailrace.assets.spellings import respelt

        # An earlier contract may have spelt a value in another zone, or with other digits.
        schema = delivery.frame.collect_schema()
        kinds = [schema[name] for name in self.options.partition_by]
        held, new = (
            respelt([(*partition_values(it).values(),) for it in names], kinds, _EXACT)
            for names in (folder.parts, parts)
        )
        replaced = {*new}
        return [name for name, it in zip(folder.parts, held, strict=True) if it in replaced]

    def _adopt_parts(self, delivery: Delivery, folder: Folder, scratch: Path) -> dict[str, Path]:
        """Link the files that workers wrote. Empty if the rows must be encoded here."""
        files = delivery.parts
        if not (self.takes_parts and {file.suffix for file in files} == {self.codec.suffix}):
            return {}
        if not self.splits_parts:
            shares = [{"": file} for file in files]
        elif delivery.spread:
            shares = delivery.spread(partial(_split, self.codec, self.options.partition_by), files)
        else:
            return {}
        parts: dict[str, Path] = {}
        names = folder.next_parts(delivery.key, self.codec.suffix)
        for share, name in zip(shares, names, strict=False):
            self._check_names(share)
            for partition, file in share.items():
                adopt(file, staged := scratch / f"rows-{len(parts)}")
                parts[partition + name] = staged
        return parts

    def _check_partitions(self, delivery: Delivery) -> None:
        if not (columns := self.options.partition_by):
            return
        schema = delivery.frame.collect_schema()
        if nested := [name for name in columns if schema[name].is_nested()]:
            raise self._unpartitionable(f"{nested[0]!r} holds lists or records")
        if hidden := [name for name in columns if name.startswith(".")]:
            raise self._unpartitionable(f"readers would skip folders named for {hidden[0]!r}")
        if len(columns) == len(schema):
            raise self._unpartitionable("it leaves no column to store in the files")

    def _check_names(self, partitions: Iterable[str]) -> None:
        for partition in partitions:
            for column, step in zip(self.options.partition_by, partition.split("/"), strict=False):
                if len(step) > _LONGEST_NAME:
                    raise self._unpartitionable(f"a value of {column!r} is too long for a folder")

    def _unpartitionable(self, fault: str) -> PermanentError:
        return PermanentError(
            f"Cannot write {self.location} with this 'partition_by': {fault}. Choose other columns."
        )

    def _admit(self, folder: Folder) -> None:
        if self.write_mode == "error" and (folder.parts or folder.foreign):
            raise occupied(self.location)
        if not self.options.needs_marker:
            folder.refuse_foreign()
        if self.write_mode != "overwrite":
            for part in folder.parts:
                if not part.endswith(self.codec.suffix):
                    raise misfit(self.location, f"its parts are {Path(part).suffix} files")
                if (columns := tuple(partition_values(part))) != self.options.partition_by:
                    raise misfit(self.location, f"its 'partition_by' is {list(columns)}")


def _split(codec: Codec, columns: Sequence[str], part: Path, folder: Path) -> dict[str, Path]:
    from tailrace.rows import scan

    return codec.write_partitions(Delivery(scan(part), part, ""), columns, folder)

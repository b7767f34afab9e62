"""What every sink of files does, wherever they are stored: decide what to write, and encode it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from tailrace.assets.base import Delivery, Sink
from tailrace.assets.codec import Codec
from tailrace.assets.layout import Folder, partition_values
from tailrace.assets.writing import AssetOptions, check_keys, misfit, occupied, require_columns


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
        name = folder.next_part(delivery.key, self.codec.suffix)
        if self.write_mode == "merge":
            return {name: self.encode_file(delivery, list(map(fetch, folder.parts)), scratch)}
        columns = self.options.partition_by
        require_columns(delivery.frame, columns, "partition_by", self.location)
        if self.write_mode == "append" and folder.parts:
            last = fetch(folder.parts[-1])
            delivery = self.codec.align(delivery, last, columns, scratch, self.location)
        files = self.codec.write_partitions(delivery, columns, scratch)
        return {partition + name: file for partition, file in files.items()}

    def _admit(self, folder: Folder) -> None:
        if self.write_mode == "error" and (folder.parts or folder.foreign):
            raise occupied(self.location)
        if not self.options.needs_marker:
            folder.refuse_foreign(self.write_mode)
        if self.write_mode != "overwrite":
            for part in folder.parts:
                if not part.endswith(self.codec.suffix):
                    raise misfit(self.location, f"its parts are {Path(part).suffix} files")
                if (columns := tuple(partition_values(part))) != self.options.partition_by:
                    raise misfit(self.location, f"its 'partition_by' is {list(columns)}")

"""Reads again what a run has read once, and nothing that has arrived since.

Some step's work on the first reading is being kept. That step would never see a newer row, and
the cursor would pass it.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import FileInfo, Scan, Source
from tailrace.core.records import Rows
from tailrace.errors import PermanentError
from tailrace.incremental.by_column import ColumnReader, from_floor
from tailrace.incremental.by_file import FileReader
from tailrace.incremental.declarations import ColumnCursor, FileCursor
from tailrace.incremental.holds import FirstReading
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.incremental.snapshots import PLACE, is_at
from tailrace.plan.model import RowWork
from tailrace_contracts import Contract


def rereader(work: RowWork, source: Source, until: Mark) -> Reader:
    cursor, contract = work.cursor, work.outputs["result"]
    if isinstance(cursor, ColumnCursor):
        return _ColumnRereader(cursor, source, contract, until)
    assert isinstance(cursor, FileCursor)
    return _FileRereader(cursor, source, contract, until)


def refuse_other_rows(first: FirstReading, outputs: Mapping[str, Rows]) -> None:
    if _counts(first.outputs) != _counts(outputs):
        raise PermanentError(
            f"It gave {_counts(first.outputs)} rows before, and now gives {_counts(outputs)}, so "
            f"the work of {', '.join(first.kept)} cannot be kept. Put the source and the contract "
            f"back, or undo that work and resume with --rerun {' --rerun '.join(first.kept)}."
        )


def _counts(outputs: Mapping[str, Rows]) -> str:
    late = f"{outputs['late'].valid_count} late, " if "late" in outputs else ""
    result = outputs["result"]
    return f"{late}{result.valid_count} valid and {result.invalid_count} rejected"


class _ColumnRereader(ColumnReader):
    def __init__(
        self, cursor: ColumnCursor, source: Source, contract: Contract, until: Mark
    ) -> None:
        super().__init__(cursor, source, contract)
        self._until = until

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        until = self._until
        # What the first reading left open, this one must leave open too.
        lines = {
            file: it for file, it in mark.last_lines.items() if until.last_lines.get(file) != it
        }
        unread = {file: it for file, it in mark.unread.items() if file not in until.unread}
        identity = mark.identity or until.identity
        mark = replace(mark, identity=identity, last_lines=lines, unread=unread)
        return super().take(mark, size and size._replace(rows=0), scratch)

    def _loaded(self, mark: Mark, scans: list[Scan], window: pl.LazyFrame) -> pl.Series:
        top = from_floor(window, self._parse(self._until.floor))
        is_newer = ~is_at(super()._loaded(self._until, scans, top))
        newer = top.filter(is_newer).select(PLACE).collect().to_series()
        return pl.concat([super()._loaded(mark, scans, window), newer])


class _FileRereader(FileReader):
    def __init__(self, cursor: FileCursor, source: Source, contract: Contract, until: Mark) -> None:
        super().__init__(cursor, source, contract)
        self._until = until

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        return super().take(mark, None, scratch)

    def salvage(self, mark: Mark, size: Size, scratch: Path) -> Haul:
        return super().salvage(mark, size._replace(files=sys.maxsize), scratch)

    def _look(self, mark: Mark) -> tuple[Mark, dict[str, FileInfo], dict[str, FileInfo]]:
        mark, present, new = super()._look(mark)
        return mark, present, {name: it for name, it in new.items() if self._was_read(name, it)}

    def _cut_short(self, mark: Mark, present: dict[str, FileInfo]) -> list[str]:
        cut = super()._cut_short(mark, present)
        return [name for name in cut if self._until.unended.get(name) != mark.unended[name]]

    def _was_read(self, name: str, file: FileInfo) -> bool:
        if name not in self._until.files:
            return False
        stamp, digest = self._until.files[name]
        return file.stamp == stamp or self._source.partition(file.partition).digest() == digest

"""Checks the files of a stream's next batches while the later steps of this one are at work."""

from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tailrace.assets.base import FileInfo, Scan, Source
from tailrace.incremental.readers import Scratch
from tailrace.rows import Checked, Checker
from tailrace.rows.streams import begin
from tailrace_contracts import Contract

# A stream that is stopping waits for this much. Larger batches keep every core busy anyway.
MOST_BYTES = 64 << 20
BATCHES = 2

Batch = tuple[FileInfo, ...]


class Ready(NamedTuple):
    digests: dict[FileInfo, str]
    checked: Checked


class ReadAhead:
    """It only saves time. If a batch turns out otherwise, or is faulty, it is read again."""

    def __init__(self, source: Source, contract: Contract) -> None:
        self._source, self._contract = source, contract
        self._is_closed = False  # An attempt that was abandoned may go on after that.
        self._begun: dict[Batch, tuple[Future[Ready], ExitStack]] = {}

    def expect(self, batches: list[Batch], check: Checker, scratch: Scratch) -> None:
        for batch in self._begun.keys() - batches:
            self._drop(batch)
        for batch in batches:
            size = sum(MOST_BYTES if file.size is None else file.size for file in batch)
            if size < MOST_BYTES and batch not in self._begun and not self._is_closed:
                folder = (cleanup := ExitStack()).enter_context(scratch())
                self._begun[batch] = begin(self._read, batch, check, folder), cleanup

    def take(self, batch: Batch, folder: Path) -> Ready | None:
        """What was found in these very files, moved into `folder`."""
        if not (begun := self._begun.pop(batch, None)):
            return None
        reading, cleanup = begun
        with cleanup:
            if reading.exception():
                return None
            digests, checked = reading.result()
            valid, invalid = (
                it.rename(folder / it.name) for it in (checked.valid, checked.invalid)
            )
            return Ready(digests, checked._replace(valid=valid, invalid=invalid))

    def close(self) -> None:
        self._is_closed = True
        for batch in [*self._begun]:
            self._drop(batch)

    def _drop(self, batch: Batch) -> None:
        if begun := self._begun.pop(batch, None):
            reading, cleanup = begun
            with cleanup:
                wait([reading])

    def _read(self, batch: Batch, check: Checker, folder: Path) -> Ready:
        digests, scans = {}, list[Scan]()
        for position, file in enumerate(batch):
            source = self._source.partition(file.partition)
            digests[file] = source.digest()
            scans += source.read(self._contract, folder / str(position))
        return Ready(digests, check(scans, folder))

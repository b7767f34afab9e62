"""Checks the files of a stream's next batches while the later steps of this one are at work."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tailrace.assets.base import FileInfo, Scan, Source
from tailrace.incremental.readers import Scratch
from tailrace.rows import Checked, Checker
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
        self._threads = ThreadPoolExecutor(BATCHES, "tailrace-ahead")
        self._begun: dict[Batch, tuple[Future[Ready], ExitStack]] = {}

    def expect(self, batches: list[Batch], check: Checker, scratch: Scratch) -> None:
        for batch in self._begun.keys() - batches:
            self._drop(batch)
        for batch in batches:
            size = sum(MOST_BYTES if file.size is None else file.size for file in batch)
            if size < MOST_BYTES and batch not in self._begun:
                folder = (cleanup := ExitStack()).enter_context(scratch())
                reading = self._threads.submit(self._read, batch, check, folder)
                self._begun[batch] = reading, cleanup

    def take(self, batch: Batch, folder: Path) -> Ready | None:
        """What was found in these very files, moved into `folder`."""
        if batch not in self._begun:
            return None
        reading, cleanup = self._begun.pop(batch)
        with cleanup:
            if reading.exception():
                return None
            digests, (tally, valid, invalid) = reading.result()
            moved = (file.rename(folder / file.name) for file in (valid, invalid))
            return Ready(digests, Checked(tally, *moved))

    def close(self) -> None:
        for batch in [*self._begun]:
            self._drop(batch)
        self._threads.shutdown()

    def _drop(self, batch: Batch) -> None:
        reading, cleanup = self._begun.pop(batch)
        with cleanup:
            wait([reading])

    def _read(self, batch: Batch, check: Checker, folder: Path) -> Ready:
        digests, scans = {}, list[Scan]()
        for position, file in enumerate(batch):
            source = self._source.partition(file.partition)
            digests[file] = source.digest()
            scans += source.read(self._contract, folder / str(position))
        return Ready(digests, check(scans, folder))

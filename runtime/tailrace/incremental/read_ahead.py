"""Reads the next batch's files while a stream is still working on this one."""

from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import copy_context
from typing import NamedTuple

from tailrace.assets.base import FileInfo, Scan, Source
from tailrace.engine.threads import in_background
from tailrace.incremental.readers import Scratch
from tailrace_contracts import Contract

MOST_BYTES = 16 << 20  # Their cells wait in memory. Larger batches keep every core busy anyway.


class Opened(NamedTuple):
    digest: str
    scans: list[Scan]


class ReadAhead:
    """It only saves time. A file that has changed since, or could not be read, is read again."""

    def __init__(self, source: Source, contract: Contract) -> None:
        self._source, self._contract = source, contract
        self._reading: Future[dict[FileInfo, Opened]] | None = None

    def begin(self, files: Iterable[FileInfo], scratch: Scratch) -> None:
        chosen, room = [], MOST_BYTES
        for file in files:
            if file.size is None or (room := room - file.size) < 0:
                break
            chosen.append(file)
        if chosen and not self._reading:
            self._reading = in_background(copy_context(), self._read, chosen, scratch)

    def finish(self) -> dict[FileInfo, Opened]:
        reading, self._reading = self._reading, None
        return {} if reading is None or reading.exception() else reading.result()

    def _read(self, files: list[FileInfo], scratch: Scratch) -> dict[FileInfo, Opened]:
        opened = {}
        for file in files:
            source = self._source.partition(file.partition)
            with scratch() as folder:
                digest, scans = source.digest(), source.read(self._contract, folder)
                held = [scan._replace(frame=scan.frame.collect().lazy()) for scan in scans]
            opened[file] = Opened(digest, held)
        return opened

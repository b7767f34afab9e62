"""Reads the files of a folder that have not been loaded.

The mark names the loaded files that are still there, so it is no larger than the folder.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tailrace.assets.base import FileInfo, Notation, Scan, Source
from tailrace.errors import PermanentError
from tailrace.incremental.declarations import FileCursor
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.rows.records import Malformed, tabulate
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract, ContractError


class FileReader(Reader):
    def __init__(self, cursor: FileCursor, source: Source, contract: Contract) -> None:
        self._cursor, self._source, self._contract = cursor, source, contract
        self._touched: dict[str, str] = {}  # The stamps of files that proved to be unchanged.
        if re.match(r"\w{2,}://", source.location):
            self.poll_seconds = 1.0  # Each listing is a request.

    def fullness(self, mark: Mark, size: Size) -> float | None:
        new = self._new(mark, self._source.files())
        ready = sum(map(self._is_settled, new.values()))
        return ready / size.files if ready or not new else None

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        return self._haul(mark, size, scratch, lambda file, to: file.read(self._contract, to))

    def salvage(self, mark: Mark, size: Size, scratch: Path) -> Haul:
        return self._haul(mark, size, scratch, self._read_or_reject)

    def _read_or_reject(self, file: Source, scratch: Path) -> list[Scan]:
        try:
            scans = file.read(self._contract, scratch)
            for _ in Verdicts(scans, self._contract).values().collect_batches():
                pass  # A fault may lie anywhere in it.
        except ContractError as error:
            fault = Malformed(f"the whole file was passed over: {error}")
            rejected = tabulate([fault], [b"null"], self._contract)
            return [Scan(rejected.lazy(), file.location, notation=Notation(exact=True))]
        return scans

    def _haul(
        self,
        mark: Mark,
        size: Size | None,
        scratch: Path,
        read: Callable[[Source, Path], list[Scan]],
    ) -> Haul:
        present = self._source.files()
        new = self._new(mark, present)
        if size is None and not all(map(self._is_settled, new.values())):
            time.sleep(self._cursor.settle_seconds)
            present = self._source.files()
            new = self._new(mark, present)
        chosen = [name for name, file in new.items() if self._is_settled(file)]
        chosen = chosen[: size.files if size else None]

        # A listing with none of them may be of a share that is not mounted, so it proves nothing.
        files = dict(mark.files) if not present else {}
        for name in present.keys() & mark.files.keys():
            stamp, digest = mark.files[name]
            files[name] = self._touched.get(name, stamp), digest
        self._touched.clear()
        scans = []
        for position, name in enumerate(chosen):
            source = self._source.partition(new[name].partition)
            files[name] = new[name].stamp, source.digest()
            scans += read(source, scratch / str(position))
        return Haul(scans, lambda valid: replace(mark, files=files))

    def _new(self, mark: Mark, present: dict[str, FileInfo]) -> dict[str, FileInfo]:
        return {name: file for name, file in present.items() if self._is_new(mark, name, file)}

    def _is_new(self, mark: Mark, name: str, file: FileInfo) -> bool:
        if name not in mark.files:
            return True
        stamp, digest = mark.files[name]
        if self._cursor.changed == "ignore" or file.stamp in (stamp, self._touched.get(name)):
            return False
        if self._source.partition(file.partition).digest() == digest:
            self._touched[name] = file.stamp
            return False
        if self._cursor.changed == "fail":
            raise PermanentError(
                f"The file {name} in {self._source.location} has changed since it was loaded. "
                "Put its new rows in a file with a new name and remove this one, or give "
                "Cursor.files() changed='again' or changed='ignore'."
            )
        return True

    def _is_settled(self, file: FileInfo) -> bool:
        return file.written_at is None or (
            abs(time.time() - file.written_at) >= self._cursor.settle_seconds
        )

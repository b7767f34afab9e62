"""Reads the files of a folder that have not been loaded.

The mark names the loaded files that are still there, so it is no larger than the folder. A name
is vacated if its file gave no rows to load, or if the whole folder was found empty. That may be a
share that is not mounted, so the very same file is not read again, but any other is new.
"""

import logging
import re
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from tailrace.assets.base import FileInfo, Scan, Source, Tail
from tailrace.errors import PermanentError
from tailrace.incremental.declarations import FileCursor
from tailrace.incremental.last_lines import Writers, after_renames, checksum, has_run_on
from tailrace.incremental.marks import Ending, Mark
from tailrace.incremental.open_files import being_written
from tailrace.incremental.read_ahead import BATCHES, Batch, ReadAhead
from tailrace.incremental.readers import Haul, Reader, Scratch, Size
from tailrace.incremental.snapshots import notice, passed_over
from tailrace.rows import Checker
from tailrace.rows.damage import naming_damage
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract, ContractError

_OF_NO_BYTES = "0-0"  # The digest of an empty local file.
_UNLOADED = ""  # In place of the digest of a file that gave nothing.
_CUT_SHORT = (
    "the file was loaded before its last line was complete, so that row was cut short (remove it "
    "from the sinks, and raise the cursor's settle_seconds)"
)


class FileReader(Reader):
    def __init__(self, cursor: FileCursor, source: Source, contract: Contract) -> None:
        self._cursor, self._source, self._contract = cursor, source, contract
        self._touched: dict[str, str] = {}  # The stamps of files that proved to be unchanged.
        self._missed: set[str] = set()  # The names that a look found gone, since the last batch.
        self._digests: dict[FileInfo, str] = {}  # Of files that may have been moved.
        self._closed: set[FileInfo] = set()  # New files that were found to have no writer.
        self._open: set[str] = set()  # The names of those that had one.
        self._writers = Writers(cursor.settle_seconds)
        self._ahead = ReadAhead(source, contract)
        self._next: list[Batch] = []  # The batches after the last, as far as they are full.
        if re.match(r"\w{2,}://", source.location):
            self.poll_seconds = 1.0  # Each listing is a request.

    def fullness(self, mark: Mark, size: Size) -> float | None:
        if self._next:  # The last look saw it, and taking it looks again.
            return 1
        mark, present, new = self._look(mark)
        ready = self._complete(new) or self._cut_short(mark, present)
        return len(ready) / size.files if ready or new.keys() <= self._open else None

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        return self._haul(mark, size, scratch, salvaging=False)

    def salvage(self, mark: Mark, size: Size, scratch: Path) -> Haul:
        return self._haul(mark, size, scratch, salvaging=True)

    def read_ahead(self, check: Checker, scratch: Scratch) -> None:
        self._ahead.expect(self._next, check, scratch)

    def close(self) -> None:
        self._ahead.close()

    def _read_or_reject(self, file: Source, scratch: Path) -> tuple[list[Scan], bool]:
        """Its scans, and whether it could be read."""
        try:
            scans = file.read(self._contract, scratch)
            with naming_damage(scans):  # A fault may lie anywhere in it.
                Verdicts(scans, self._contract).values().sink_batches(lambda batch: None)
        except ContractError as error:
            return [passed_over(file, error, self._contract)], False
        return scans, True

    def _haul(self, mark: Mark, size: Size | None, scratch: Path, *, salvaging: bool) -> Haul:
        mark, present, new = self._look(mark)
        if size is None and self._writers.wait_out(self._recent_tails(new.values())):
            mark, present, new = self._look(mark)
        if size is None and not all(map(self._is_settled, new.values())):
            time.sleep(self._cursor.settle_seconds)
            mark, present, new = self._look(mark)
        chosen = self._complete(new)
        if size:
            ends = range(2 * size.files, len(chosen) + 1, size.files)[:BATCHES]
            self._next = [tuple(new[it] for it in chosen[end - size.files : end]) for end in ends]
            chosen = chosen[: size.files]

        files = dict(mark.files) if not present else {}
        for name in present.keys() & mark.files.keys():
            stamp, digest = mark.files[name]
            files[name] = self._touched.get(name, stamp), digest
        self._touched.clear()
        # A loaded file that is back as it was has its name again.
        vacated = {
            name
            for name in files.keys() & mark.vacated
            if name not in present or name in new or files[name][1] == _UNLOADED
        }
        cut = self._cut_short(mark, present)
        unended = {name: it for name, it in mark.unended.items() if name in files}
        for name in (*cut, *chosen):
            unended.pop(name, None)
        places = (self._source.partition(present[name].partition).location for name in cut)
        scans = [notice(place, _CUT_SHORT, self._contract) for place in places]
        batch = tuple(new[name] for name in chosen)
        ready = None if salvaging or cut else self._ahead.take(batch, scratch)
        for position, name in enumerate(chosen):
            file = new[name]
            source = self._source.partition(file.partition)
            files[name] = file.stamp, ready.digests[file] if ready else source.digest()
            folder, is_readable = scratch / str(position), True
            if salvaging:
                read, is_readable = self._read_or_reject(source, folder)
            else:
                read = [] if ready else source.read(self._contract, folder)
            scans += read
            vacated.discard(name)
            if not is_readable or files[name][1] == _OF_NO_BYTES:
                vacated.add(name)
                files[name] = file.stamp, _UNLOADED
            elif (tail := next(iter(source.tails().values()), None)) and tail.is_midline:
                unended[name] = Ending(tail.size, checksum(file.partition, tail.size), tail.inode)

        def mark_after(valid: object) -> Mark:
            self._missed.clear()
            self._digests.clear()
            return replace(mark, files=files, vacated=tuple(sorted(vacated)), unended=unended)

        return Haul(scans, mark_after, ready and ready.checked)

    def _look(self, mark: Mark) -> tuple[Mark, dict[str, FileInfo], dict[str, FileInfo]]:
        """The mark with what has moved or gone since, the files there are, and the new ones."""
        present = self._source.files()
        files = self._after_moves(mark, present)
        self._missed |= files.keys() - present.keys()
        vacated = {*mark.vacated, *self._missed}
        new = {
            name: file
            for name, file in present.items()
            if name not in files or self._is_new(name, file, *files[name], name in vacated)
        }
        unended = self._endings(mark, present)
        return replace(mark, files=files, vacated=tuple(vacated), unended=unended), present, new

    def _endings(self, mark: Mark, present: dict[str, FileInfo]) -> dict[str, Ending]:
        """Those in the mark, under the names that their files have now."""
        lost = {name: it for name, it in mark.unended.items() if name not in present}
        unknown = present.keys() - mark.files.keys() if lost else ()
        renamed = after_renames(lost, {name: present[name].partition for name in unknown})
        return {renamed.get(name, name): it for name, it in mark.unended.items()}

    def _after_moves(self, mark: Mark, present: dict[str, FileInfo]) -> dict[str, tuple[str, str]]:
        """A file has moved if one with its base name, time and content has taken its place."""
        files = dict(mark.files)
        gone = {(Path(name).name, files[name][0]): name for name in files.keys() - present.keys()}
        for name in sorted(present.keys() - files.keys()) if gone else ():
            file = present[name]
            # An object's stamp has no time in it, and a new object may well equal an old one.
            if file.written_at is None or not (old := gone.get((Path(name).name, file.stamp))):
                continue
            if file not in self._digests:
                self._digests[file] = self._source.partition(file.partition).digest()
            if files.get(old) == (file.stamp, self._digests[file]):
                files[name] = files.pop(old)
        return files

    def _is_new(self, name: str, file: FileInfo, stamp: str, digest: str, is_vacated: bool) -> bool:
        if file.stamp in (stamp, self._touched.get(name)):
            return False
        if is_vacated:
            return True
        if self._cursor.changed == "ignore":
            return False
        if self._source.partition(file.partition).digest() == digest:
            self._touched[name] = file.stamp
            return False
        if self._cursor.changed == "fail":
            raise PermanentError(
                f"The file {name} in {self._source.location} has changed since it was loaded. "
                "If it was still being written then, the sinks may hold part of it, with the last "
                "row cut short. Put its new rows in a file with a new name and remove this one, "
                "or give Cursor.files() changed='again' or changed='ignore'."
            )
        return True

    def _complete(self, new: dict[str, FileInfo]) -> list[str]:
        """Those that are still and have no writer. Asking that is slow, so an answer is kept."""
        settled = {name: file for name, file in new.items() if self._is_settled(file)}
        unsure = {n: it for n, it in settled.items() if it.written_at and it not in self._closed}
        written = being_written([file.partition for file in unsure.values()])
        still_open = {name for name, file in unsure.items() if file.partition in written}
        for name in sorted(still_open - self._open):
            logging.getLogger("tailrace").warning(
                "The file %s in %s is open for writing. It is left until it is closed.",
                *(name, self._source.location),
            )
        self._open = still_open
        doubted = {n for n, it in unsure.items() if self._writers.doubted(self._recent_tails([it]))}
        complete = [name for name in settled if name not in still_open and name not in doubted]
        self._closed = {settled[name] for name in complete}
        return complete

    def _recent_tails(self, files: Iterable[FileInfo]) -> dict[str, Tail]:
        recent = (it for it in files if it.written_at and self._writers.is_recent(it.written_at))
        sources = (self._source.partition(file.partition) for file in recent)
        return {name: tail for source in sources for name, tail in source.tails().items()}

    def _cut_short(self, mark: Mark, present: dict[str, FileInfo]) -> list[str]:
        """The loaded files whose last line has grown since. It takes a reject to tell of that."""
        return [
            name
            for name, ending in mark.unended.items()
            if (file := present.get(name))
            and (file.size or 0) > ending.size
            and has_run_on(file.partition, ending)
        ]

    def _is_settled(self, file: FileInfo) -> bool:
        return file.written_at is None or (
            abs(time.time() - file.written_at) >= self._cursor.settle_seconds
        )

"""A last line with no line end may be complete, or its writer may have paused.

It is held back while there is any sign of a writer. Without one it must be taken, or a file that
merely lacks its last line end would lose a row. Then the mark keeps a note of it, by which the next
reading tells whether the line has grown after all.
"""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from zlib import crc32

from tailrace.assets.base import Tail
from tailrace.assets.layout import unescaped
from tailrace.incremental.marks import Ending, LastLine
from tailrace.incremental.open_files import being_written, may_hide_writer

Note = TypeVar("Note", LastLine, Ending)

_PATIENCE = 60  # Times `settle_seconds`, for a line that is likely to be incomplete.
_BUFFER_BYTES = 4096  # A buffered writer leaves a multiple of this, wherever its lines end.
_CHECKED_BYTES = 1024


class Writers:
    """Watches files for signs that a line is still being written."""

    def __init__(self, settle_seconds: float) -> None:
        self._settle_seconds = settle_seconds
        self._seen_whole: set[tuple[str, int]] = set()

    def is_recent(self, written_at: float, patience: int = _PATIENCE) -> bool:
        return abs(time.time() - written_at) < self._settle_seconds * patience

    def is_settling(self, tail: Tail, patience: int = 1) -> bool:
        return tail.is_midline and self.is_recent(tail.written_at, patience)

    def unfinished(self, tails: Mapping[str, Tail]) -> set[str]:
        self._seen_whole = {
            (file, tail.inode)
            for file, tail in tails.items()
            if not tail.is_midline or (file, tail.inode) in self._seen_whole
        }
        midline = {file: tail for file, tail in tails.items() if tail.is_midline}
        recent = {
            file
            for file, tail in midline.items()
            if self.is_settling(tail, _PATIENCE if (file, tail.inode) in self._seen_whole else 1)
        }
        return being_written(midline) | recent | self.doubted(midline)

    def doubted(self, tails: Mapping[str, Tail]) -> set[str]:
        """The files that stop in the midst of a line, and may have a writer that cannot be seen."""
        return {
            file
            for file, tail in tails.items()
            if tail.size
            and self.is_settling(tail, _PATIENCE)
            and (tail.size % _BUFFER_BYTES == 0 or may_hide_writer(file))
        }

    def wait_out(self, tails: Mapping[str, Tail]) -> bool:
        """Until each doubted file has changed, or is doubted no more. False if there were none.

        A plain run has no next look, and must not leave out a file that was complete after all.
        """
        doubted = self.doubted(tails)
        files = sorted(doubted - being_written(doubted))
        for file in files:
            logging.getLogger("tailrace").warning(
                "The last line of %s has no line end, and its writer may only have paused. "
                "Waiting until it has been still for %g seconds. If such files are always "
                "complete, give the cursor settle_seconds=0.",
                *(file, self._settle_seconds * _PATIENCE),
            )
        for file in files:
            tail, path = tails[file], Path(unescaped(file))
            with suppress(OSError):
                while self.is_recent(tail.written_at) and path.stat().st_size == tail.size:
                    time.sleep(0.05)
        return bool(files)

    def grew(self, before: Tail | None, after: Tail) -> bool:
        """Whether a reading between the two may have stopped in the midst of a line."""
        if before is None or before.inode != after.inode:
            return self.is_settling(after)
        return before.size != after.size


def checksum(file: str, size: int) -> int | None:
    """Of the bytes before an offset. It stays if a file is added to, but not if it is replaced."""
    with suppress(OSError), Path(unescaped(file)).open("rb") as opened:
        opened.seek(max(size - _CHECKED_BYTES, 0))
        return crc32(opened.read(min(size, _CHECKED_BYTES)))
    return None


def is_of(note: LastLine | Ending, file: str) -> bool:
    return checksum(file, note.size) == note.checksum


def has_run_on(file: str, ending: Ending) -> bool:
    """Whether the line with which it ended is longer now."""
    with suppress(OSError), Path(unescaped(file)).open("rb") as opened:
        opened.seek(ending.size)
        following = opened.read(2).lstrip(b"\0")[:1]  # In UTF-16, a zero may come first.
        return following not in (b"", b"\r", b"\n") and is_of(ending, file)
    return False


def after_renames(lost: Mapping[str, Note], files: Mapping[str, str]) -> dict[str, str]:
    """The new names of notes whose files have gone. `files` are the candidates, by name."""
    by_inode, renamed = {note.inode: name for name, note in lost.items()}, {}
    for name, file in files.items() if lost else ():
        with suppress(OSError):
            old = by_inode.get(Path(unescaped(file)).stat().st_ino)
            if old and is_of(lost[old], file):  # An inode may have been used again.
                renamed[old] = name
    return renamed

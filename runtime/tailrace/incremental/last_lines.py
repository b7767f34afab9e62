"""A last line with no line end may be complete, or its writer may have paused.

It is held back while there is any sign of a writer. Without one it must be taken, or a file that
merely lacks its last line end would lose a row. Then the mark keeps a note of it, by which the next
reading tells whether the line has grown after all.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from tailrace.assets.base import Tail
from tailrace.assets.layout import unescaped
from tailrace.incremental.open_files import being_written

_PATIENCE = 60  # Times `settle_seconds`, for a file whose writer is known to end its lines.
_CHECKED_BYTES = 1024


class Writers:
    """Watches files for signs that a line is still being written."""

    def __init__(self, settle_seconds: float) -> None:
        self._settle_seconds = settle_seconds
        self._seen_whole: set[tuple[str, int]] = set()

    def is_settling(self, tail: Tail, patience: int = 1) -> bool:
        still_for = abs(time.time() - tail.written_at)
        return tail.is_midline and still_for < self._settle_seconds * patience

    def unfinished(self, tails: Mapping[str, Tail]) -> set[str]:
        self._seen_whole = {
            (file, tail.inode)
            for file, tail in tails.items()
            if not tail.is_midline or (file, tail.inode) in self._seen_whole
        }
        midline = {file: tail for file, tail in tails.items() if tail.is_midline}
        return being_written(midline) | {
            file
            for file, tail in midline.items()
            if self.is_settling(tail, _PATIENCE if (file, tail.inode) in self._seen_whole else 1)
        }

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

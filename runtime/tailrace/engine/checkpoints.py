"""The files of one run, in the state folder."""

import os
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from tailrace.core.records import Checkpoint
from tailrace.durability import flush
from tailrace.engine import frames
from tailrace.engine.values import CannotStore
from tailrace.secrets import holds_secret

_BLOCK_BYTES = 2**18


class Checkpoints:
    def __init__(self, state_folder: Path, run_key: str) -> None:
        self.state_folder = state_folder
        self._within = f"runs/{run_key}"
        self._unsynced: list[Path] = []
        self._sync_lock = threading.Lock()
        self.may_exist = False  # Most flows write no file, and so need not look for any.

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder in which to write files, of which only those that are adopted stay."""
        self.may_exist = True
        folder = self.state_folder / self._within / f"scratch-{os.urandom(6).hex()}"
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def adopt(self, file: Path, owner: str) -> Checkpoint:
        """Name a file by its content, so that no write, however late, changes what a name means."""
        size, checksum = _measure(file)
        path = f"{self._within}/{owner}-{size:x}-{checksum:08x}{file.suffix}"
        self._unsynced.append(file.replace(self.state_folder / path))
        return Checkpoint(path, size, checksum)

    def save_frame(self, frame: Any, owner: str, saved: list[Checkpoint]) -> str:
        with self.scratch() as folder:
            file = folder / "frame.arrow"
            frames.write(frame, file)
            if any(map(holds_secret, _blocks(file, overlap=4096))):
                raise CannotStore("a frame in it contains a secret. Drop that column.")
            saved.append(self.adopt(file, f"{owner}.{len(saved)}"))
        return saved[-1].path

    def is_intact(self, checkpoint: Checkpoint) -> bool:
        path = self.state_folder / checkpoint.path
        return path.is_file() and _measure(path) == (checkpoint.size, checkpoint.crc32)

    def trust(self, checkpoint: Checkpoint) -> None:
        """Take over a file that an earlier process may not have synced."""
        self._unsynced.append(self.state_folder / checkpoint.path)

    def sync(self) -> None:
        with self._sync_lock:
            files = self._unsynced[:]
            if files:
                for path in (*files, *files[0].parents[:3]):
                    flush(path)
                del self._unsynced[: len(files)]

    def sweep(self, keep: Collection[str] = ()) -> None:
        folder = self.state_folder / self._within
        kept = {self.state_folder / path for path in keep}
        self._unsynced[:] = kept.intersection(self._unsynced)
        with suppress(OSError):  # What stays is only clutter, which pruning clears.
            for path in set(folder.iterdir()) - kept:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            folder.rmdir()


def _measure(path: Path) -> tuple[int, int]:
    size = checksum = 0
    for block in _blocks(path):
        size, checksum = size + len(block), crc32(block, checksum)
    return size, checksum


def _blocks(path: Path, overlap: int = 0) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while len(block := file.read(_BLOCK_BYTES)) == _BLOCK_BYTES:
            yield block
            file.seek(-overlap, os.SEEK_CUR)
        yield block

"""The files of one run, in the state folder. With a bucket, that folder is only a cache of it."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace import partitions
from tailrace.core.graph import Port
from tailrace.core.records import Checkpoint
from tailrace.durability import Measure, flush, measure
from tailrace.engine import frames
from tailrace.engine.values import CannotStore
from tailrace.errors import LogError, PermanentError, TailraceError, TransientError
from tailrace.secrets import file_holds_secret
from tailrace.state_folder import create_state_folder

if TYPE_CHECKING:
    from tailrace.engine.mirror import Mirror

Bucket = Mapping[str, Any] | None  # A profile's `checkpoints`.

_BUCKET_FAULTS = (ConnectionError, PermanentError, TransientError)


class Checkpoints:
    def __init__(self, state_folder: Path, run_key: str, bucket: Bucket = None) -> None:
        self.state_folder = state_folder
        self.run_key, self.bucket = run_key, bucket
        self.suffixes: dict[Port, str] = {}  # The format of each output, once it has been chosen.
        self._within = f"runs/{run_key}"
        self._unsynced: list[Path] = []
        self._has_folder = False
        self._sync_lock = threading.Lock()
        self.may_exist = False  # Most flows write no file, and so need not look for any.

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder in which to write files, of which only those that are adopted stay."""
        self.make_folder()
        folder = self.state_folder / self._within / f"scratch-{os.urandom(6).hex()}"
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def adopt(self, file: Path, owner: str, measured: Measure | None = None) -> Checkpoint:
        """Name a file by its content, so that no write, however late, changes what a name means."""
        size, checksum = measured or measure(file)
        path = f"{self._within}/{owner}-{size:x}-{checksum:08x}{file.suffix}"
        if self._mirror:
            self._mirror.upload(path, file)
        self._unsynced.append(file.replace(self.state_folder / path))
        return Checkpoint(path, size, checksum)

    def join(self, parts: Sequence[Checkpoint], owner: str) -> Checkpoint:
        """One checkpoint of the rows of several, which stay where they are."""
        with self.scratch() as folder:
            partitions.write_list(file := folder / f"list{partitions.SUFFIX}", parts)
            return self.adopt(file, owner)

    def partitions_of(self, path: str) -> list[Checkpoint]:
        return partitions.read_list(self._cached(path)) if path.endswith(partitions.SUFFIX) else []

    def fetch(self, path: str) -> Path:
        """Where a checkpoint can be read on this machine."""
        for part in self.partitions_of(path) if self.bucket else ():
            self._cached(part.path)
        return self._cached(path)

    def save_frame(self, frame: Any, owner: str, saved: list[Checkpoint]) -> str:
        with self.scratch() as folder:
            file = folder / "frame.arrow"
            frames.write(frame, file)
            if file_holds_secret(lambda: file):
                raise CannotStore("a frame in it contains a secret. Drop that column.")
            saved.append(self.adopt(file, f"{owner}.{len(saved)}"))
        return saved[-1].path

    def is_intact(self, checkpoint: Checkpoint) -> bool:
        file, expected = self.state_folder / checkpoint.path, (checkpoint.size, checkpoint.crc32)
        whole = file.is_file() and measure(file) == expected
        if not whole and self._mirror:
            try:
                self.make_folder()
                self._mirror.download(checkpoint.path, file)
            except _BUCKET_FAULTS as error:
                raise LogError(f"{error} Then run the same id again.") from None
            whole = file.is_file() and measure(file) == expected
        return whole and all(map(self.is_intact, partitions.read_list(file)))

    def trust(self, checkpoint: Checkpoint) -> None:
        """Take over a file that another process wrote, and may not have synced."""
        self.may_exist = True
        if not self.bucket:
            file = self.state_folder / checkpoint.path
            self._unsynced += {file, *partitions.files_of(file)}

    def make_folder(self) -> None:
        if not self._has_folder:
            create_state_folder(self.state_folder)
            (self.state_folder / self._within).mkdir(parents=True, exist_ok=True)
            self.may_exist = self._has_folder = True

    def mark(self, name: str) -> bool:
        """Leave a mark that every process can see. False if it was there already."""
        if self._mirror:
            return self._mirror.create(f"{self._within}/{name}")
        try:
            (self.state_folder / self._within / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        except FileNotFoundError:
            raise TailraceError(
                f"This worker does not see the run's files in {self.state_folder}. Mount the state "
                "folder at that path on every machine, or set the profile's `checkpoints`."
            ) from None
        return True

    def is_marked(self, name: str) -> bool:
        path = f"{self._within}/{name}"
        return self._mirror.has(path) if self._mirror else (self.state_folder / path).exists()

    def sync(self) -> None:
        with self._sync_lock:
            files = self._unsynced[:]
            if files:
                for path in (*files, *files[0].parents[:3]):
                    flush(path)
                del self._unsynced[: len(files)]

    def sweep(self, keep: Collection[str] = ()) -> None:
        folder = self.state_folder / self._within
        # What stays is only clutter, which pruning clears.
        with suppress(OSError, *_BUCKET_FAULTS):
            files = [self.fetch(path) for path in keep if path.startswith(self._within)]
            kept = {*files, *(part for file in files for part in partitions.files_of(file))}
            self._unsynced[:] = kept.intersection(self._unsynced)
            if self._mirror:
                self._mirror.sweep(self._within, {f"{self._within}/{file.name}" for file in kept})
            for path in set(folder.iterdir()) - kept:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            folder.rmdir()

    @cached_property
    def _mirror(self) -> Mirror | None:
        if not self.bucket:
            return None
        from tailrace.engine.mirror import Mirror

        return Mirror(self.bucket)

    def _cached(self, path: str) -> Path:
        file = self.state_folder / path
        if self._mirror and not file.exists():
            self.make_folder()
            self._mirror.download(path, file)
        return file

"""What a stream hands to the run of one batch."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tailrace.engine.checkpoints import Checkpoints
from tailrace.incremental.readers import Reader, Size


class Supply:
    """The open readers of a stream, by step, and the most that a batch takes from each."""

    def __init__(self, readers: Mapping[str, Reader], size: Size, files: Checkpoints) -> None:
        self.readers, self.size = readers, size
        self.scratch = files.scratch
        """For work that outlasts the run of a batch."""
        self._files = files
        self._locks = {step_id: threading.Lock() for step_id in readers}

    @contextmanager
    def borrow(self, step_id: str) -> Iterator[Reader]:
        """One at a time, since an attempt that timed out may still be reading."""
        with self._locks[step_id]:
            yield self.readers[step_id]

    def close(self) -> None:
        for reader in self.readers.values():
            reader.close()
        self._files.sweep()

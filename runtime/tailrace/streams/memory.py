"""Keeps a long stream's memory from creeping up although nothing leaks.

glibc gives threads heaps of their own, and returns only the end of one to the system. What batches
have freed in the midst of a heap stays in memory, and over hours those gaps spread.
"""

import ctypes
import sys
from contextlib import suppress

BATCHES_BETWEEN_RELEASES = 100  # The next batch pays for the pages that it needs again.


def release_free_memory() -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # Other C libraries have no such call.
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))

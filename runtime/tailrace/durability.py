"""Flushes files to the disk itself."""

import os
import sys
from pathlib import Path


def flush_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # There, fsync stops at the drive's cache.
    elif sys.platform == "win32":
        os.fsync(descriptor)
    else:
        os.fdatasync(descriptor)


def flush(path: Path) -> None:
    """Flush a file's content, or the names in a folder."""
    if sys.platform == "win32" and path.is_dir():
        return  # It cannot be opened, and NTFS journals names itself.
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        flush_descriptor(descriptor)
    finally:
        os.close(descriptor)

"""Flushes files to the disk itself, and tells whether one is still as it was."""

import errno
import os
import sys
from pathlib import Path

Measure = tuple[int, int]  # A file's size and CRC-32.


def measure(path: Path) -> Measure:
    from zlib_ng.zlib_ng import crc32

    size = checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):
            size, checksum = size + len(block), crc32(block, checksum)
    return size, checksum


def flush_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # There, fsync stops at the drive's cache.
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(descriptor)  # A network file system offers nothing stronger.
    else:
        getattr(os, "fdatasync", os.fsync)(descriptor)


def flush(path: Path) -> None:
    """Flush a file's content, or the names in a folder."""
    if sys.platform == "win32" and path.is_dir():
        return  # It cannot be opened, and NTFS journals names itself.
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        flush_descriptor(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path) -> None:
    """Create a folder and its parents, and flush the name of each that is new."""
    if not folder.is_dir() and folder != folder.parent:  # A missing drive is its own parent.
        make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        flush(folder.parent)

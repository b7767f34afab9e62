"""Renames, links and exchanges: the steps by which local files are published."""

import ctypes
import errno
import os
import shutil
import sys
from pathlib import Path

from tailrace.durability import flush

CAN_EXCHANGE = sys.platform in ("linux", "darwin")


def replace(staged: Path, target: Path) -> None:
    """Rename over the target. It keeps its permissions, so private data stays private."""
    if target.exists():
        shutil.copymode(target, staged)
    staged.replace(target)
    flush(target.parent)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Another device, or a file system with no links.
        shutil.copy2(source, target)


def adopt(checkpoint: Path, staged: Path) -> None:
    """Take a checkpoint's bytes, by a link unless another output already has one."""
    link_or_copy(checkpoint, staged)
    if staged.stat().st_nlink > 2:  # Saving over either output would change the other.
        staged.unlink()
        shutil.copyfile(checkpoint, staged)


def exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. False if the system or the file system cannot."""
    if not CAN_EXCHANGE:
        return False
    libc = ctypes.CDLL(None, use_errno=True)
    swap, here = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and AT_FDCWD.
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(here, bytes(one), here, bytes(other), swap)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(one), bytes(other), swap)
    else:
        return False
    code = ctypes.get_errno()
    if failed and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(other))
    return not failed

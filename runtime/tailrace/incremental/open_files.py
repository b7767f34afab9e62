"""Which local files a process has open for writing, however long it has paused."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tailrace.assets.layout import unescaped

# File systems to which another machine, or the host of this one, may write.
_SHARED = ("nfs", "cifs", "smb", "fuse", "9p", "virtiofs", "ceph", "lustre", "gpfs", "beegfs")


def being_written(files: Collection[str]) -> set[str]:
    """Only Linux tells, and only of the processes that this one may look at."""
    targets = set()
    with suppress(OSError):
        for process in filter(str.isdigit, os.listdir("/proc") if files else ()):  # noqa: PTH208
            with suppress(OSError), os.scandir(f"/proc/{process}/fd") as links:
                for link in links:
                    with suppress(OSError):
                        if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                            targets.add(os.readlink(link))  # noqa: PTH115
    return {file for file in files if os.path.realpath(unescaped(file)) in targets}


def may_hide_writer(file: str) -> bool:
    """Whether it is another user's or on a share, where `being_written` is likely to be blind."""
    with suppress(OSError, AttributeError):  # Windows has no such ids, and only Linux lists mounts.
        found = Path(unescaped(file)).stat()
        if found.st_uid != os.geteuid():
            return True
        device = f"{os.major(found.st_dev)}:{os.minor(found.st_dev)}"
        for mount in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
            if mount.split(" ")[2] == device:
                return mount.partition(" - ")[2].startswith(_SHARED)
    return False

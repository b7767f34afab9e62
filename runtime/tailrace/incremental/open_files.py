"""Which local files a process has open for writing, however long it has paused."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress

from tailrace.assets.layout import unescaped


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

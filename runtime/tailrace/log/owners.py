"""Tells whether the process that owns a run is still alive.

An owner holds an exclusive lock on an empty SQLite file. The operating system drops the lock when
the process dies, a forked child does not inherit it, and SQLite makes it work on every platform.
"""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path


class Owner:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.name = os.urandom(8).hex()
        self._path = folder / self.name
        self._lock = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")

    def close(self) -> None:
        self._lock.close()
        self._path.unlink(missing_ok=True)


def is_alive(folder: Path, name: str) -> bool:
    try:
        probe = sqlite3.connect(f"{(folder / name).as_uri()}?mode=ro", uri=True, timeout=0)
    except sqlite3.OperationalError:
        return False
    try:
        probe.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    finally:
        probe.close()
    return False


def forget_the_dead(folder: Path) -> None:
    for path in folder.glob("*"):
        # A young file may belong to an owner that is about to lock it.
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - 60 and not is_alive(folder, path.name):
                path.unlink()

"""The file of the default log: its tables, how it is opened, and what can go wrong with it."""

import os
import sqlite3
import time
from errno import ENOSPC
from pathlib import Path

from tailrace.errors import LogError, RunRefused
from tailrace.log import codec
from tailrace.state_folder import create_state_folder

BUSY_SECONDS = 60

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    pipeline_id TEXT NOT NULL,
    started_at REAL NOT NULL,
    finished_at REAL,
    status TEXT,
    last_seq INTEGER,
    owner TEXT,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    remains TEXT
);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY,  -- The run's id in the high 32 bits, and `seq` in the low ones.
    body BLOB NOT NULL,
    crc32 INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS positions (
    pipeline_id TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (pipeline_id, name)
) WITHOUT ROWID;
PRAGMA user_version = {codec.FORMAT_VERSION};
COMMIT;
"""


def connect_to_write(path: Path) -> sqlite3.Connection:
    create_state_folder(path.parent)
    db, version = _connect(path, "mode=rwc")
    give_up = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When processes race to create the file, SQLite does not wait here by itself.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
    if version == 0:
        db.executescript(_SCHEMA)
    return db


def connect_to_read(path: Path) -> sqlite3.Connection:
    if not path.exists():
        raise RunRefused(
            f"There is no log in {path.parent}. Run a pipeline first, or name the state "
            "folder with --state or TAILRACE_STATE."
        )
    # Even a reader must create the WAL's files, which a read-only folder does not allow.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return _connect(path, "mode=ro&immutable=1" if frozen else "mode=ro")[0]


def _connect(path: Path, mode: str) -> tuple[sqlite3.Connection, int]:
    db = sqlite3.connect(
        f"{path.as_uri()}?{mode}",
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )
    ((version,),) = db.execute("PRAGMA user_version")
    if version > codec.FORMAT_VERSION:
        db.close()
        raise codec.newer_format(f"The log {path}", version)
    return db, version


def explain(error: sqlite3.Error | OSError, path: Path) -> LogError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    # The plain error is for a table or a column that is not there.
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return LogError(
            f"The log {path} is damaged ({error}). It has been left as it is. Restore "
            "it from a backup, salvage it with sqlite3's .recover, or use another state folder."
        )
    if code == sqlite3.SQLITE_BUSY:
        remedy = f"Another process has kept it locked for {BUSY_SECONDS} seconds. End that one"
    elif (
        code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or getattr(error, "errno", 0) == ENOSPC
    ):
        remedy = "The disk may be full. Free some space"
    else:
        remedy = "Make the folder writable, or choose another with `state` or TAILRACE_STATE"
    return LogError(
        f"The state folder {path.parent} cannot be used: {error}. {remedy}, then run the "
        "same id again. Nothing that was recorded is lost."
    )

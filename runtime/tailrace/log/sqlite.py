"""The default log: one SQLite file in WAL mode.

A commit writes to the WAL and does not wait for the disk, so it survives the process but not the
machine. `sync` then flushes the WAL, once for all the runs that ask at about the same time.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from errno import ENOSPC
from pathlib import Path
from typing import Any
from zlib import crc32

from tailrace.core.events import Event, RunFinished, RunResumed, RunStarted
from tailrace.core.replay import ReplayError
from tailrace.durability import flush, flush_descriptor
from tailrace.errors import LogError, RunRefused
from tailrace.log import codec
from tailrace.log.base import Log, RunRecord
from tailrace.log.owners import Owner, is_alive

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
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL,
    crc32 INTEGER NOT NULL,
    PRIMARY KEY (run, seq)
) WITHOUT ROWID;
PRAGMA user_version = {codec.FORMAT_VERSION};
COMMIT;
"""
_RECORD = "run_id, pipeline_id, started_at, finished_at, status, owner, cancel_requested, remains"


class SqliteLog(Log):
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self._folder = folder
        self._path = folder / "log.db"
        self._lock = threading.Lock()
        self._claimed: dict[str, int | None] = {}  # By run id, its row once it has one.
        self._sync_lock = threading.Lock()
        self._commits = self._synced = 0
        self._wal: int | None = None
        self._owner: Owner | None = None
        with self._explained():
            self._db = self._connect_to_read() if read_only else self._connect_to_write()

    def claim(self, run_id: str) -> RunRecord | None:
        with self._explained():
            if run_id in self._claimed:
                raise _taken(run_id)
            row_id = record = None
            if self._db.execute("SELECT 1 FROM runs WHERE run_id = ?", (run_id,)).fetchall():
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    (record,) = self._records("run_id = ?", run_id)
                    if record.status == "running":
                        raise _taken(run_id)
                    take = "UPDATE runs SET owner = ? WHERE run_id = ? RETURNING id"
                    ((row_id,),) = self._db.execute(take, (self._name(), run_id))
            self._claimed[run_id] = row_id
            return record

    def release(self, run_id: str) -> None:
        with suppress(LogError), self._explained():  # If it fails, the claim dies with the owner.
            if (row_id := self._claimed.pop(run_id, None)) is not None:
                free = "UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?"
                self._db.execute(free, (row_id, self._name()))

    def append(self, events: Sequence[Event]) -> None:
        first, last, db = events[0], events[-1], self._db
        bodies = [codec.encode(event) for event in events]
        with self._lock:
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    row_id = self._claimed[first.run_id]
                    if type(first) is RunStarted:
                        row_id = self._insert_run(first)
                    elif type(first) is RunResumed:
                        reopen = "status = NULL, finished_at = NULL, last_seq = NULL"
                        db.execute(f"UPDATE runs SET {reopen} WHERE id = ?", (row_id,))
                    rows = [
                        (row_id, event.seq, body, crc32(body))
                        for event, body in zip(events, bodies, strict=True)
                    ]
                    db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
                    if type(last) is RunFinished:
                        db.execute(
                            "UPDATE runs SET status = ?, finished_at = ?, last_seq = ?,"
                            " owner = NULL, cancel_requested = 0 WHERE id = ?",
                            (last.status, last.at.timestamp(), last.seq, row_id),
                        )
                        row_id = None
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from None
            self._claimed[first.run_id] = row_id
            self._commits += 1

    def sync(self) -> None:
        wanted = self._commits
        with self._sync_lock:
            if self._synced >= wanted and self._wal is not None:
                return
            covered = self._commits
            try:
                if self._wal is None:
                    # SQLite keeps its locks on other files, so this descriptor disturbs none.
                    self._wal = os.open(f"{self._path}-wal", os.O_RDWR)
                    flush(self._folder)
                flush_descriptor(self._wal)
            except OSError as error:
                raise self._explain(error) from None
            self._synced = covered

    def read(self, run_id: str, *, after: int = 0) -> list[Event]:
        with self._explained(), self._db:
            self._db.execute("BEGIN")
            run = "SELECT id, last_seq FROM runs WHERE run_id = ? AND remains IS NULL"
            row_id, last_seq = self._db.execute(run, (run_id,)).fetchone() or (None, None)
            rows = self._db.execute(
                "SELECT seq, CAST(body AS BLOB), crc32 FROM events WHERE run = ? AND seq > ?"
                " ORDER BY seq",
                (row_id, after),
            ).fetchall()
        reached = rows[-1][0] if rows else after
        if row_id is not None and reached < (last_seq or 1):
            raise ReplayError(run_id, reached + 1, "it and the events after it are missing.")
        return codec.decode(run_id, rows)

    def find(self, run_id: str) -> RunRecord | None:
        with self._explained():
            return next(iter(self._records("run_id = ?", run_id)), None)

    def runs(
        self,
        *,
        pipeline_id: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[RunRecord]:
        unfinished = status in ("running", "interrupted")  # Only their owners tell them apart.
        with self._explained():
            records = self._records(
                "(?1 IS NULL OR pipeline_id = ?1) AND (?2 IS NULL OR started_at >= ?2)"
                " AND (?3 OR status IS ?4) ORDER BY id DESC LIMIT ?5",
                pipeline_id,
                since and since.timestamp(),
                status is None,
                None if unfinished else status,
                -1 if limit is None or unfinished else limit,
            )
        return [record for record in records if status in (None, record.status)][:limit]

    def request_cancel(self, run_id: str) -> None:
        with self._explained():
            ask = "UPDATE runs SET cancel_requested = 1 WHERE run_id = ? AND status IS NULL"
            self._db.execute(ask, (run_id,))

    def cancel_requests(self) -> list[str]:
        with self._explained():
            ours = codec.encode([row_id for row_id in self._claimed.values() if row_id]).decode()
            asked = "cancel_requested AND id IN (SELECT value FROM json_each(?))"
            return [
                row[0]
                for row in self._db.execute(f"SELECT run_id FROM runs WHERE {asked}", (ours,))
            ]

    def prune(self, run_id: str, remains: str) -> None:
        with self._explained(), self._db:
            row_id = self._claimed[run_id]
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("DELETE FROM events WHERE run = ?", (row_id,))
            self._db.execute("UPDATE runs SET remains = ? WHERE id = ?", (remains, row_id))

    def compact(self) -> None:
        with self._explained():
            self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            owners = self._folder / "owners"
            for path in owners.glob("*"):
                # A young file may belong to an owner that is about to lock it.
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - 60 and not is_alive(owners, path.name):
                        path.unlink()

    def close(self) -> None:
        with self._lock, self._sync_lock:
            self._db.close()
            if self._wal is not None:
                os.close(self._wal)
                self._wal = None
            if self._owner:
                self._owner.close()

    def _connect_to_write(self) -> sqlite3.Connection:
        if not self._folder.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
            flush(self._folder.parent)
        db, version = self._connect("mode=rwc")
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
                break
            except sqlite3.OperationalError as error:
                # When processes race to create the file, SQLite does not wait here by itself.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)
        if version == 0:
            db.executescript(_SCHEMA)
        return db

    def _connect_to_read(self) -> sqlite3.Connection:
        if not self._path.exists():
            raise RunRefused(
                f"There is no log in {self._folder}. Run a pipeline first, or name the state "
                "folder with --state or TAILRACE_STATE."
            )
        # Even a reader must create the WAL's files, which a read-only folder does not allow.
        frozen = not os.access(self._folder, os.W_OK) and not Path(f"{self._path}-wal").exists()
        return self._connect("mode=ro&immutable=1" if frozen else "mode=ro")[0]

    def _connect(self, mode: str) -> tuple[sqlite3.Connection, int]:
        db = sqlite3.connect(
            f"{self._path.as_uri()}?{mode}",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        ((version,),) = db.execute("PRAGMA user_version")
        if version > codec.FORMAT_VERSION:
            db.close()
            raise codec.newer_format(f"The log {self._path}", version)
        return db, version

    def _name(self) -> str:
        self._owner = self._owner or Owner(self._folder / "owners")
        return self._owner.name

    def _insert_run(self, started: RunStarted) -> int | None:
        try:
            return self._db.execute(
                "INSERT INTO runs (run_id, pipeline_id, started_at, owner) VALUES (?, ?, ?, ?)",
                (started.run_id, started.graph.pipeline.id, started.at.timestamp(), self._name()),
            ).lastrowid
        except sqlite3.IntegrityError:
            raise _taken(started.run_id) from None

    def _records(self, where: str, *values: Any) -> list[RunRecord]:
        rows = self._db.execute(f"SELECT {_RECORD} FROM runs WHERE {where}", values).fetchall()
        return [self._record(*row) for row in rows]

    def _record(self, run_id: str, pipeline_id: str, *row: Any) -> RunRecord:
        started_at, finished_at, status, owner, cancel_requested, remains = row
        if self._owner and owner == self._owner.name:
            held = run_id in self._claimed
        else:
            held = owner is not None and is_alive(self._folder / "owners", owner)
        return RunRecord(
            run_id=run_id,
            pipeline_id=pipeline_id,
            status="running" if held and status != "succeeded" else status or "interrupted",
            started_at=datetime.fromtimestamp(started_at, UTC),
            finished_at=finished_at and datetime.fromtimestamp(finished_at, UTC),
            cancel_requested=bool(cancel_requested),
            remains=remains,
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Hold the connection, and turn what SQLite and the system raise into a LogError."""
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from None

    def _explain(self, error: sqlite3.Error | OSError) -> LogError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return LogError(
                f"The log {self._path} is damaged ({error}). It has been left as it is. Restore "
                "it from a backup, salvage it with sqlite3's .recover, or use another state folder."
            )
        if code == sqlite3.SQLITE_BUSY:
            remedy = f"Another process has kept it locked for {BUSY_SECONDS} seconds. End that one"
        elif (
            code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            or getattr(error, "errno", 0) == ENOSPC
        ):
            remedy = "The disk may be full. Free some space"
        else:
            remedy = "Make the folder writable, or choose another with `state` or TAILRACE_STATE"
        return LogError(
            f"The state folder {self._folder} cannot be used: {error}. {remedy}, then run the "
            "same id again. Nothing that was recorded is lost."
        )


def _taken(run_id: str) -> RunRefused:
    return RunRefused(
        f"Run {run_id!r} is already running, in this process or another. Wait for it to finish, "
        f"or stop it with `tailrace cancel {run_id}`."
    )

"""The default log: one SQLite file in WAL mode.

A commit writes to the WAL and does not wait for the disk, so it survives the process but not the
machine. `sync` then flushes the WAL, once for all the runs that ask at about the same time.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zlib import crc32

from tailrace.core.events import Event, RunFinished, RunResumed, RunStarted
from tailrace.durability import flush, flush_descriptor
from tailrace.errors import LogError
from tailrace.log import codec
from tailrace.log.base import Log, Move, Position, PositionMoved, RunRecord, RunTaken, listed_status
from tailrace.log.owners import Owner, forget_the_dead, is_alive
from tailrace.log.sqlite_file import connect_to_read, connect_to_write, explain

_INSERTS = [f"INSERT INTO events VALUES {','.join(['(?,?,?)'] * count)}" for count in range(33)]
_OPENINGS = (RunStarted, RunResumed)
_OF_RUN = "id > (?1 << 32) + ?2 AND id < (?1 + 1) << 32"  # Its events after a position.
_RECORD = "run_id, pipeline_id, started_at, finished_at, status, owner, cancel_requested, remains"


class SqliteLog(Log):
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self._path, self._owners = folder / "log.db", folder / "owners"
        self._lock = threading.Lock()
        self._claimed: dict[str, int | None] = {}  # By run id, its row once it has one.
        self._reader_lock = threading.Lock()
        self._reader: sqlite3.Connection | None = None
        self._sync_lock = threading.Lock()
        self._commits = self._synced = 0
        self._wal: int | None = None
        self._owner: Owner | None = None
        with self._explained():
            self._db = (connect_to_read if read_only else connect_to_write)(self._path)

    def claim(self, run_id: str) -> RunRecord | None:
        with self._explained():
            if run_id in self._claimed:
                raise RunTaken(run_id)
            row_id = record = None
            if self._db.execute("SELECT 1 FROM runs WHERE run_id = ?", (run_id,)).fetchall():
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    (record,) = self._records("run_id = ?", run_id)
                    if record.status == "running":
                        raise RunTaken(run_id)
                    take = "UPDATE runs SET owner = ? WHERE run_id = ? RETURNING id"
                    ((row_id,),) = self._db.execute(take, (self._owner_name(), run_id))
            self._claimed[run_id] = row_id
            return record

    def claim_new(self, run_id: str) -> None:
        if run_id in self._claimed:
            raise RunTaken(run_id)
        self._claimed[run_id] = None

    def release(self, run_id: str) -> None:
        if self._claimed.get(run_id) is None:  # No row names us, so it need not wait its turn.
            self._claimed.pop(run_id, None)
            return
        with suppress(LogError), self._explained():  # If it fails, the claim dies with the owner.
            free = "UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?"
            self._db.execute(free, (self._claimed.pop(run_id), self._owner_name()))

    def append(self, events: Sequence[Event], moves: Sequence[Move] = ()) -> None:
        is_plain = type(events[0]) not in _OPENINGS and type(events[-1]) is not RunFinished
        with self._lock:
            try:
                if is_plain and len(events) < len(_INSERTS) and not moves:
                    # Nearly every commit. One statement needs no transaction around it.
                    self._insert_events(self._claimed[events[0].run_id], events)
                else:
                    self._append_together(events, moves)
            except (sqlite3.Error, OSError) as error:
                raise explain(error, self._path) from None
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
                    flush(self._path.parent)
                flush_descriptor(self._wal)
            except OSError as error:
                raise explain(error, self._path) from None
            self._synced = covered

    def read(self, run_id: str, *, after: int = 0) -> list[Event]:
        with self._explained(self._reader_lock), self._connect_reader() as db:
            db.execute("BEGIN")
            run = "SELECT id, last_seq FROM runs WHERE run_id = ? AND remains IS NULL"
            row_id, last_seq = db.execute(run, (run_id,)).fetchone() or (None, None)
            if row_id is None:
                return []
            events = f"SELECT CAST(body AS BLOB), crc32 FROM events WHERE {_OF_RUN} ORDER BY id"
            with closing(db.execute(events, (row_id, after))) as rows:
                return codec.decode(run_id, rows, after, last_seq or 1)

    def find(self, run_id: str) -> RunRecord | None:
        with self._explained():
            return next(iter(self._records("run_id = ?", run_id)), None)

    def _newest(
        self,
        pipeline_id: str | None,
        since: datetime | None,
        status: str | None,
        unfinished: bool,
        limit: int | None,
    ) -> list[RunRecord]:
        with self._explained():
            return self._records(
                "(?1 IS NULL OR pipeline_id = ?1) AND (?2 IS NULL OR started_at >= ?2)"
                " AND (?3 OR status IS ?4) ORDER BY id DESC LIMIT ?5",
                pipeline_id,
                since and since.timestamp(),
                status is None and not unfinished,
                status,
                -1 if limit is None else limit,
            )

    def request_cancel(self, run_id: str) -> None:
        with self._explained():
            ask = "UPDATE runs SET cancel_requested = 1 WHERE run_id = ? AND status IS NULL"
            self._db.execute(ask, (run_id,))

    def cancel_requests(self) -> list[str]:
        with self._explained():
            ours = codec.encode([*self._claimed.values()]).decode()
            asked = "cancel_requested AND id IN (SELECT value FROM json_each(?))"
            return [
                row[0]
                for row in self._db.execute(f"SELECT run_id FROM runs WHERE {asked}", (ours,))
            ]

    def prune(self, run_id: str, remains: str) -> None:
        with self._explained(), self._db:
            row_id = self._claimed[run_id]
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute(f"DELETE FROM events WHERE {_OF_RUN}", (row_id, 0))
            self._db.execute("UPDATE runs SET remains = ? WHERE id = ?", (remains, row_id))

    def forget(self, run_id: str) -> None:
        with self._explained():
            self._db.execute("DELETE FROM runs WHERE run_id = ? AND remains IS NOT NULL", (run_id,))

    def positions(self, pipeline_id: str | None = None, name: str | None = None) -> list[Position]:
        given = {"pipeline_id": pipeline_id, "name": name}
        tests = [f"{column} = :{column}" for column, value in given.items() if value is not None]
        with self._explained():
            query = f"SELECT * FROM positions WHERE {' AND '.join(tests) or 1} ORDER BY 1, 2"
            return [Position(*row) for row in self._db.execute(query, given)]

    def move(self, *moves: Move) -> None:
        with self._explained():
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for move in moves:
                    self._move(move)
            self._commits += 1

    def delete_position(self, pipeline_id: str, name: str) -> None:
        with self._explained():
            delete = "DELETE FROM positions WHERE pipeline_id = ? AND name = ?"
            self._db.execute(delete, (pipeline_id, name))
            self._commits += 1

    def compact(self) -> None:
        with self._explained():
            self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            forget_the_dead(self._owners)

    def close(self) -> None:
        with self._reader_lock, self._lock, self._sync_lock:
            if self._reader:
                self._reader.close()  # First, since only the last to close clears the WAL away.
            self._db.close()
            if self._wal is not None:
                os.close(self._wal)
                self._wal = None
            if self._owner:
                self._owner.close()

    def _connect_reader(self) -> sqlite3.Connection:
        """Events are read on a second connection, so that a long run holds up no commit."""
        self._reader = self._reader or connect_to_read(self._path)
        return self._reader

    def _owner_name(self) -> str:
        self._owner = self._owner or Owner(self._owners)
        return self._owner.name

    def _append_together(self, events: Sequence[Event], moves: Sequence[Move]) -> None:
        first, last, db = events[0], events[-1], self._db
        row_id = self._claimed[first.run_id]
        with db:
            db.execute("BEGIN IMMEDIATE")
            if type(first) is RunStarted:
                row_id = self._insert_run(first)
            elif type(first) is RunResumed:
                reopen = "status = NULL, finished_at = NULL, last_seq = NULL"
                db.execute(f"UPDATE runs SET {reopen} WHERE id = ?", (row_id,))
            most = len(_INSERTS) - 1
            for start in range(0, len(events), most):
                self._insert_events(row_id, events[start : start + most])
            for move in moves:
                self._move(move)
            if type(last) is RunFinished:
                db.execute(
                    "UPDATE runs SET status = ?, finished_at = ?, last_seq = ?,"
                    " owner = NULL, cancel_requested = 0 WHERE id = ?",
                    (last.status, last.at.timestamp(), last.seq, row_id),
                )
                row_id = None
        self._claimed[first.run_id] = row_id

    def _insert_events(self, row_id: int | None, events: Sequence[Event]) -> None:
        assert row_id is not None
        values: list[int | bytes] = []
        for event in events:
            body = codec.encode(event)
            values += (row_id << 32 | event.seq, body, crc32(body))
        self._db.execute(_INSERTS[len(events)], values)

    def _insert_run(self, started: RunStarted) -> int | None:
        try:
            return self._db.execute(
                "INSERT INTO runs (run_id, pipeline_id, started_at, owner) VALUES (?, ?, ?, ?)",
                (
                    started.run_id,
                    started.graph.pipeline.id,
                    started.at.timestamp(),
                    self._owner_name(),
                ),
            ).lastrowid
        except sqlite3.IntegrityError:
            raise RunTaken(started.run_id) from None

    def _move(self, move: Move) -> None:
        key = (move.pipeline_id, move.name)
        read = "SELECT (SELECT value FROM positions WHERE pipeline_id = ? AND name = ?)"
        if self._db.execute(read, key).fetchall() != [(move.expected,)]:
            raise PositionMoved(*key)
        self._db.execute("REPLACE INTO positions VALUES (?, ?, ?)", (*key, move.value))

    def _records(self, where: str, *values: Any) -> list[RunRecord]:
        rows = self._db.execute(f"SELECT {_RECORD} FROM runs WHERE {where}", values).fetchall()
        return [self._record(*row) for row in rows]

    def _record(self, run_id: str, pipeline_id: str, *row: Any) -> RunRecord:
        started_at, finished_at, status, owner, cancel_requested, remains = row
        if self._owner and owner == self._owner.name:
            held = run_id in self._claimed
        else:
            held = owner is not None and is_alive(self._owners, owner)
        return RunRecord(
            run_id=run_id,
            pipeline_id=pipeline_id,
            status=listed_status(status, held),
            started_at=datetime.fromtimestamp(started_at, UTC),
            finished_at=finished_at and datetime.fromtimestamp(finished_at, UTC),
            cancel_requested=bool(cancel_requested),
            remains=remains,
        )

    @contextmanager
    def _explained(self, lock: threading.Lock | None = None) -> Iterator[None]:
        """Hold a connection, and turn what SQLite and the system raise into a LogError."""
        with lock or self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                raise explain(error, self._path) from None

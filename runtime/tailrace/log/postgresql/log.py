"""Runs and events in PostgreSQL.

Every change is one statement, so a client that stalls holds no row lock, and every statement can be
sent twice, so a dropped connection needs no guessing. A commit is durable when it returns.
"""

from __future__ import annotations

import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.resources import files
from zlib import crc32

from tailrace.core.events import Event, RunFinished, RunStarted
from tailrace.errors import LogError, RunRefused
from tailrace.log import codec
from tailrace.log.base import Log, Move, Position, RunRecord, RunTaken, listed_status
from tailrace.log.postgresql.sessions import Row, Sessions, random_key

_CREATE = """
SELECT pg_advisory_xact_lock(hashtext('tailrace schema'));
DO $create$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tailrace') THEN
        CREATE SCHEMA tailrace;
    END IF;
    IF NOT EXISTS ({exists}) THEN
        {schema}
        INSERT INTO tailrace.format VALUES ({version});
    END IF;
END $create$
"""
_EXISTS = "SELECT FROM pg_tables WHERE schemaname = 'tailrace' AND tablename = 'format'"

_RECORD = """run_id, pipeline_id, started_at, finished_at, status, cancel_requested, remains,
    owner, tailrace.is_alive(owner, claimed_at)"""

# The row is locked before the owner is looked for, so that an owner who is just reconnecting is
# either seen here, or waits and then sees this.
_CLAIM = f"""
WITH found AS MATERIALIZED (SELECT * FROM tailrace.runs WHERE run_id = %(run_id)s FOR UPDATE),
taken AS (
    UPDATE tailrace.runs SET owner = %(owner)s, ticket = %(ticket)s, claimed_at = now()
    FROM found WHERE runs.id = found.id AND (
        found.owner = %(owner)s
        OR found.status = 'succeeded'  -- Nobody can add to it, so any number may read it.
        OR tailrace.is_alive(found.owner, found.claimed_at) IS NOT TRUE
    ) RETURNING 1
)
SELECT EXISTS (SELECT FROM taken), {_RECORD} FROM found
"""

_IS_KNOWN = b"SELECT EXISTS (SELECT FROM tailrace.runs WHERE run_id = $1)"
_APPEND = b"SELECT tailrace.append($1, $2, $3, $4, $5, $6, $7, $8, $9)"
_APPEND_FORMATS = (0, 0, 0, 1, 0, 0, 0, 0, 0)  # The bodies are binary, and the rest is text.
_BYTEA = 17


class PostgresqlLog(Log):
    is_remote = True

    def __init__(self, url: str, timeout_seconds: float = 30, *, read_only: bool = False) -> None:
        self._sessions = Sessions(url, timeout_seconds, read_only=read_only)
        self._execute = self._sessions.execute
        self._tickets: dict[str, int] = {}  # Of the runs that are claimed through this object.
        self._marked: set[str] = set()  # Those whose rows may name this process.
        self._unreleased: dict[int, str] = {}  # Claims that the database has yet to hear are over.
        self._closed = threading.Event()
        try:
            self._prepare(read_only)
        except BaseException:
            self.close()
            raise
        if not read_only:
            pulse = min(1, timeout_seconds / 4)
            threading.Thread(
                target=self._stay_alive, args=(pulse,), name="tailrace-log", daemon=True
            ).start()

    def claim(self, run_id: str) -> RunRecord | None:
        self.claim_new(run_id)
        values = {"run_id": run_id, "owner": self._sessions.owner, "ticket": self._tickets[run_id]}
        try:
            is_known = self._sessions.ask(_IS_KNOWN, [run_id.encode()])
            found = self._execute(_CLAIM, values) if is_known else []
            for seconds in (0.01, 0.05, 0.25):  # A killed owner's session takes a moment to end.
                if found and not found[0][0]:
                    time.sleep(seconds)
                    found = self._execute(_CLAIM, values)
            if found and not found[0][0]:
                raise RunTaken(run_id)
        except BaseException:
            self._unreleased[self._tickets.pop(run_id)] = run_id
            raise
        if not found:
            return None
        self._marked.add(run_id)
        return _record(found[0][1:], held=False)

    def claim_new(self, run_id: str) -> None:
        ticket = random_key()
        if self._tickets.setdefault(run_id, ticket) != ticket:
            raise RunTaken(run_id)

    def release(self, run_id: str) -> None:
        marked = run_id in self._marked
        self._marked.discard(run_id)
        if (ticket := self._tickets.pop(run_id, None)) is not None and marked:
            self._unreleased[ticket] = run_id
            with suppress(LogError):  # It is tried again for as long as this process lives.
                self._let_go(ticket, run_id)

    def append(self, events: Sequence[Event], moves: Sequence[Move] = ()) -> None:
        run_id, values = events[0].run_id, self._append_values(events, moves)
        if not (self._sessions.ask(_APPEND, values, _APPEND_FORMATS) or self._has(events[-1])):
            raise RunTaken(run_id) if type(events[0]) is RunStarted else _taken_over(run_id)
        self._appended(events[-1])

    async def try_append(self, events: Sequence[Event], moves: Sequence[Move] = ()) -> bool:
        values = self._append_values(events, moves)
        if appended := await self._sessions.try_asking(_APPEND, values, _APPEND_FORMATS):
            self._appended(events[-1])
        return appended

    @contextmanager
    def fence(self, run_id: str) -> Iterator[None]:
        ours = "SELECT 1 FROM tailrace.runs WHERE run_id = %s AND ticket = %s FOR KEY SHARE"
        with self._sessions.pinned(ours, (run_id, self._tickets.get(run_id))) as found:
            if not found:
                raise _taken_over(run_id)
            yield

    def sync(self) -> None:
        """Each commit has waited for the server's disk already."""

    def read(self, run_id: str, *, after: int = 0) -> list[Event]:
        rows = self._execute(
            "SELECT last_seq, body, crc32 FROM tailrace.runs"
            " LEFT JOIN tailrace.events ON run = id AND seq > %s"
            " WHERE run_id = %s AND remains IS NULL ORDER BY seq",
            (after, run_id),
        )
        events = [row[1:] for row in rows if row[1] is not None]
        return codec.decode(run_id, events, after, rows[0][0]) if rows else []

    def find(self, run_id: str) -> RunRecord | None:
        return next(iter(self._records("run_id = %(run_id)s", run_id=run_id)), None)

    def _newest(
        self,
        pipeline_id: str | None,
        since: datetime | None,
        status: str | None,
        unfinished: bool,
        limit: int | None,
    ) -> list[RunRecord]:
        tests = {
            "pipeline_id = %(pipeline_id)s": pipeline_id is not None,
            "started_at >= %(since)s": since is not None,
            "status IS NULL": unfinished,
            "status = %(status)s": status is not None,
        }
        where = " AND ".join(test for test, applies in tests.items() if applies) or "true"
        return self._records(
            f"{where} ORDER BY id DESC LIMIT %(limit)s",
            pipeline_id=pipeline_id,
            status=status,
            since=since and since.astimezone(UTC),
            limit=limit,
        )

    def request_cancel(self, run_id: str) -> None:
        self._execute(
            "UPDATE tailrace.runs SET cancel_requested = true WHERE run_id = %s AND status IS NULL",
            (run_id,),
        )

    def cancel_requests(self) -> list[str]:
        asked = self._execute("SELECT run_id, ticket FROM tailrace.runs WHERE cancel_requested")
        return [run_id for run_id, ticket in asked if self._tickets.get(run_id, -1) == ticket]

    def prune(self, run_id: str, remains: str) -> None:
        self._execute(
            "WITH pruned AS (UPDATE tailrace.runs SET remains = %s"
            " WHERE run_id = %s AND (ticket = %s OR status = 'succeeded') RETURNING id"
            ") DELETE FROM tailrace.events USING pruned WHERE run = id",
            (remains, run_id, self._tickets[run_id]),
        )

    def forget(self, run_id: str) -> None:
        pruned = "DELETE FROM tailrace.runs WHERE run_id = %s AND remains IS NOT NULL"
        self._execute(pruned, (run_id,))

    def positions(self, pipeline_id: str | None = None, name: str | None = None) -> list[Position]:
        given = {"pipeline_id": pipeline_id, "name": name}
        tests = [f"{column} = %({column})s" for column, value in given.items() if value is not None]
        rows = self._execute(
            "SELECT pipeline_id, name, value FROM tailrace.positions"
            f" WHERE {' AND '.join(tests) or 'true'} ORDER BY 1, 2",
            given,
        )
        return [Position(*row) for row in rows]

    def move(self, *moves: Move) -> None:
        values = (codec.encode(moves).decode(), random_key())
        self._execute("SELECT tailrace.move(%s::json, %s)", values)

    def delete_position(self, pipeline_id: str, name: str) -> None:
        delete = "DELETE FROM tailrace.positions WHERE pipeline_id = %s AND name = %s"
        self._execute(delete, (pipeline_id, name))

    def compact(self) -> None:
        self._execute("VACUUM tailrace.events, tailrace.runs")

    def close(self) -> None:
        self._closed.set()
        self._sessions.close()

    def _prepare(self, read_only: bool) -> None:
        if not self._execute(_EXISTS):
            if read_only:
                raise RunRefused(
                    f"There is no log at {self._sessions.name}. Run a pipeline first, or name "
                    "another database."
                )
            schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
            version = codec.FORMAT_VERSION
            self._execute(_CREATE.format(exists=_EXISTS, schema=schema, version=version))
        ((version,),) = self._execute("SELECT coalesce(max(version), 0) FROM tailrace.format")
        if version > codec.FORMAT_VERSION:
            raise codec.newer_format(f"The log at {self._sessions.name}", version)

    def _stay_alive(self, pulse_seconds: float) -> None:
        while not self._closed.wait(pulse_seconds):
            with suppress(LogError):  # The runs will find out for themselves.
                if self._tickets:
                    self._execute("SELECT 1")
                for ticket, run_id in list(self._unreleased.items()):
                    self._let_go(ticket, run_id)

    def _let_go(self, ticket: int, run_id: str) -> None:
        self._execute(
            "UPDATE tailrace.runs SET owner = NULL, ticket = NULL"
            " WHERE run_id = %s AND ticket = %s",
            (run_id, ticket),
        )
        self._unreleased.pop(ticket, None)

    def _append_values(self, events: Sequence[Event], moves: Sequence[Move]) -> list[bytes | None]:
        first, last, bodies = events[0], events[-1], [*map(codec.encode, events)]
        opening = ending = None
        if type(first) is RunStarted:
            opening = codec.encode((first.graph.pipeline.id, first.at, self._sessions.owner))
            self._marked.add(first.run_id)
        if type(last) is RunFinished:
            ending = codec.encode((last.status, last.at))
        return [
            first.run_id.encode(),
            b"%d" % self._tickets[first.run_id],
            b"%d" % (first.seq - 1),
            _as_array(bodies),
            b"{%s}" % b",".join(b"%d" % crc32(body) for body in bodies),
            opening,
            ending,
            *((codec.encode(moves), b"%d" % random_key()) if moves else (None, None)),
        ]

    def _appended(self, last: Event) -> None:
        if type(last) is RunFinished:
            self._marked.discard(last.run_id)

    def _has(self, event: Event) -> bool:
        """Whether an append that changed nothing had been committed before its connection fell."""
        ticket = self._tickets[event.run_id]
        return bool(
            self._execute(
                "SELECT 1 FROM tailrace.runs JOIN tailrace.events ON run = id"
                " WHERE run_id = %s AND seq = %s AND body = %s AND (ticket = %s OR %s)",
                (event.run_id, event.seq, codec.encode(event), ticket, type(event) is RunFinished),
            )
        )

    def _records(self, where: str, **values: object) -> list[RunRecord]:
        rows = self._execute(f"SELECT {_RECORD} FROM tailrace.runs WHERE {where}", values)
        return [_record(row, self._is_held(row[0], *row[-2:])) for row in rows]

    def _is_held(self, run_id: str, owner: int | None, is_alive: bool | None) -> bool:
        return bool(is_alive) and (owner != self._sessions.owner or run_id in self._tickets)


def _as_array(items: list[bytes]) -> bytes:
    """PostgreSQL's binary form: dimensions, flags, type, length, first index, and each item."""
    header = struct.pack("!5i", 1, 0, _BYTEA, len(items), 1)
    return header + b"".join(len(item).to_bytes(4) + item for item in items)


def _record(row: Row, held: bool) -> RunRecord:
    run_id, pipeline_id, started_at, finished_at, status, cancel_requested, remains, *_ = row
    return RunRecord(
        run_id=run_id,
        pipeline_id=pipeline_id,
        status=listed_status(status, held),
        started_at=started_at.astimezone(UTC),
        finished_at=finished_at and finished_at.astimezone(UTC),
        cancel_requested=cancel_requested,
        remains=remains,
    )


def _taken_over(run_id: str) -> LogError:
    return LogError(
        f"Run {run_id!r} has been taken over by another process, while this one was paused or cut "
        f"off from the log. This one has stopped. See how it went with `tailrace show {run_id}`."
    )

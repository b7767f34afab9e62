"""Connections to the log's database, which also show other processes that this one is alive.

Each session of a writer holds one shared advisory lock, and the server ends a session that has
been silent for the timeout. So the lock is gone at once if the process dies, and after the timeout
if it is paused or cut off.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import errors, pq
from psycopg.conninfo import conninfo_to_dict

from tailrace.errors import ConfigurationError, LogError, TailraceError
from tailrace.log.base import PositionMoved
from tailrace.secrets import mask

MOST_STATEMENTS = 8  # At once. Each process then takes few of the server's connections.
OLDEST_SERVER = 14

T = TypeVar("T")
Row = tuple[Any, ...]
Connection = psycopg.Connection[Row]
Values = Sequence[object] | Mapping[str, object] | None


def random_key() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


class Sessions:
    def __init__(self, url: str, timeout_seconds: float, *, read_only: bool) -> None:
        self.owner = None if read_only else random_key()
        self._timeout_seconds = timeout_seconds
        self._options = _connection_options(url, timeout_seconds)
        self._idle: list[Connection] = []
        self._turns = threading.Semaphore(MOST_STATEMENTS)
        self._is_closed = False
        try:
            first = self._connect()
        except psycopg.Error as error:
            raise LogError(
                f"The PostgreSQL log cannot be opened: {_reason(error)}. Check the profile's `log` "
                "or TAILRACE_LOG, and that the server is up."
            ) from None
        self.name = f"{first.info.host}:{first.info.port}/{first.info.dbname}"
        self._idle.append(first)

    def execute(self, statement: str, values: Values = None) -> list[Row]:
        """It is sent again if the connection drops, so it must be harmless to repeat."""
        return self._take_turn(partial(_fetch, statement, values))

    def ask(
        self, query: bytes, values: Sequence[bytes | None], formats: Sequence[int] = ()
    ) -> bool:
        """Like `execute`, for one truth value. It is quicker, as it goes straight to libpq."""

        def send(connection: Connection) -> bool:
            result = connection.pgconn.exec_params(query, values, param_formats=formats or None)
            if result.status != pq.ExecStatus.TUPLES_OK:
                raise errors.error_from_result(result)
            return result.get_value(0, 0) == b"t"

        return self._take_turn(send)

    async def try_asking(
        self, query: bytes, values: Sequence[bytes | None], formats: Sequence[int]
    ) -> bool:
        """Like `ask`, from trio, on a session that is free now. Any trouble counts as False."""
        if not self._turns.acquire(blocking=False):
            return False
        try:
            if (connection := self._take_idle()) is None:
                return False
            try:
                connection.pgconn.send_query_params(query, values, param_formats=formats)
                (result,) = await _results(connection.pgconn)
            except BaseException as error:
                connection.close()
                if isinstance(error, Exception):
                    return False
                raise
            self._put_back(connection)
            return result.status == pq.ExecStatus.TUPLES_OK and result.get_value(0, 0) == b"t"
        finally:
            self._turns.release()

    @contextmanager
    def pinned(self, statement: str, values: Values) -> Iterator[list[Row]]:
        """Execute, then keep that session for the block, however long this process is silent."""

        def send(connection: Connection) -> list[Row]:
            rows = _fetch(statement, values, connection)
            connection.execute("BEGIN")
            return rows

        connection, rows = self._send(send)
        try:
            yield rows
        finally:
            with suppress(psycopg.Error):
                connection.rollback()
            self._put_back(connection)

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take_turn(self, send: Callable[[Connection], T]) -> T:
        with self._turns:
            connection, answer = self._send(send)
            self._put_back(connection)
            return answer

    def _send(self, send: Callable[[Connection], T]) -> tuple[Connection, T]:
        give_up = None
        while not self._is_closed:
            connection = reused = self._take_idle()
            try:
                connection = connection or self._connect()
                return connection, send(connection)
            except psycopg.Error as error:
                if connection and not (connection.closed or _is_about_the_connection(error)):
                    self._put_back(connection)
                    raise self._explain(error) from None
                if connection:
                    connection.close()
                if not reused:  # Or else it may only have been idle for too long.
                    give_up = give_up or time.monotonic() + self._timeout_seconds
                    if time.monotonic() > give_up:
                        raise self._explain(error) from None
                    time.sleep(0.1)
        raise LogError(f"The log at {self.name} has been closed.")

    def _take_idle(self) -> Connection | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def _put_back(self, connection: Connection) -> None:
        if not connection.closed:
            self._idle.append(connection)
        if self._is_closed:
            self.close()

    def _connect(self) -> Connection:
        connection = psycopg.connect(**self._options, autocommit=True, prepare_threshold=1)
        try:
            if connection.info.server_version < OLDEST_SERVER * 10_000:
                raise psycopg.NotSupportedError(f"it needs PostgreSQL {OLDEST_SERVER} or later")
            connection.execute(self._settings())
        except BaseException:
            connection.close()
            raise
        return connection

    def _settings(self) -> str:
        if self.owner is None:
            return "SET default_transaction_read_only = on"
        seconds = self._timeout_seconds
        return f"""
            SET default_transaction_isolation = 'read committed';
            SET plan_cache_mode = force_generic_plan;
            SET idle_session_timeout = {round(seconds * 1000)};
            SET idle_in_transaction_session_timeout = 0;
            SET tcp_keepalives_idle = {round(seconds)};
            SET tcp_keepalives_interval = 5;
            SET tcp_keepalives_count = 3;
            SELECT set_config('synchronous_commit', 'on', false)
            WHERE current_setting('synchronous_commit') = 'off';
            SELECT pg_advisory_lock_shared({self.owner})
        """

    def _explain(self, error: psycopg.Error) -> TailraceError:
        if error.sqlstate == "TR001":
            return PositionMoved(error.diag.message_detail or "", error.diag.message_hint or "")
        match error:
            case errors.DiskFull():
                remedy = "The server's disk is full. Free some space"
            case errors.InsufficientPrivilege() | errors.ReadOnlySqlTransaction():
                remedy = "Connect to the primary, as a role that may write in the schema tailrace"
            case psycopg.ProgrammingError() | errors.DataCorrupted() | errors.IndexCorrupted():
                remedy = "It is damaged. Restore the schema tailrace from a backup"
            case _:
                remedy = "Make sure that the server is up and can be reached"
        return LogError(
            f"The log at {self.name} cannot be used: {_reason(error)}. {remedy}, then run the "
            "same id again. Nothing that was recorded is lost."
        )


def _fetch(statement: str, values: Values, connection: Connection) -> list[Row]:
    cursor = connection.execute(statement, values, binary=values is not None)
    return [] if cursor.rownumber is None else cursor.fetchall()


async def _results(link: pq.abc.PGconn) -> list[pq.abc.PGresult]:
    import trio

    results = []
    with trio.CancelScope(shield=True):  # The caller must learn whether it was committed.
        while link.flush():
            await trio.lowlevel.wait_writable(link.socket)
        while True:
            while link.is_busy():
                await trio.lowlevel.wait_readable(link.socket)
                link.consume_input()
            if (result := link.get_result()) is None:
                break
            results.append(result)
    return results


def _connection_options(url: str, timeout_seconds: float) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        raise ConfigurationError(  # libpq's own message quotes the URL.
            "The log's URL is not well formed. Write it as postgresql://USER:PASSWORD@HOST/NAME, "
            "with special characters percent-encoded."
        ) from None
    return {
        "application_name": "tailrace",
        "connect_timeout": 10,
        "keepalives_idle": 5,
        "keepalives_interval": 5,
        "tcp_user_timeout": round(timeout_seconds * 1000),
        **given,
        "client_encoding": "utf8",
    }


def _is_about_the_connection(error: psycopg.Error) -> bool:
    """libpq can report that one is lost before it marks it as closed."""
    if error.sqlstate is None:
        return type(error) in (psycopg.DatabaseError, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P"))


def _reason(error: psycopg.Error) -> str:
    return mask(error.diag.message_primary or str(error).partition("\n")[0]).rstrip(".")

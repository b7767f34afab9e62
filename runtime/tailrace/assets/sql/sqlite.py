"""SQLite, through the standard library.

ADBC is not used: it brings a second copy of SQLite, and two copies in one process release each
other's file locks. It also fails on a column whose cells differ in type.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec
import polars as pl
import polars.selectors as cs

from tailrace.assets.sql.database import (
    Query,
    Table,
    Transaction,
    batch_rows,
    listed,
    nested_as_json,
    refuse_repeated,
)
from tailrace.durability import make_folders
from tailrace.errors import PermanentError, TransientError
from tailrace.rows.headers import candidates
from tailrace.rows.reserved import misfit
from tailrace_contracts import Contract

_BUSY_SECONDS = 60
_VALUES_PER_INSERT = 999  # The lowest limit that any build of SQLite has.
_PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_PROTOCOL")


@contextmanager
def begin(file: Path, location: str, *, write: bool) -> Iterator[Transaction]:
    if write:
        make_folders(file.parent)
    elif not file.exists():
        raise PermanentError(f"Cannot read {location}: there is no such file. Check 'url'.")
    try:
        connection = sqlite3.connect(
            file, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        with closing(connection):
            connection.execute("PRAGMA fullfsync = ON")  # Or macOS stops at the drive's cache.
            connection.execute("BEGIN IMMEDIATE" if write else "PRAGMA query_only = ON")
            yield SqliteTransaction(connection, location)
    except (sqlite3.Error, OverflowError) as error:
        is_passing = getattr(error, "sqlite_errorname", "").startswith(_PASSING_FAULTS)
        message = f"Cannot {'write' if write else 'read'} {location}: {error}."
        raise (TransientError if is_passing else PermanentError)(message) from None


class SqliteTransaction(Transaction):
    parameter = "?"

    def __init__(self, connection: sqlite3.Connection, location: str) -> None:
        self._connection = connection
        self._location = location

    def execute(self, statement: str, *values: object) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def commit(self) -> None:
        self.execute("COMMIT")

    def lock(self, table: Table) -> None:
        """A writer has held the whole database since it began."""

    def fold(self, name: str) -> str:
        return name.lower()

    def columns(self, table: Table) -> list[str]:
        rows = self.execute("SELECT name FROM pragma_table_info(?, ?)", *table)
        return [name for (name,) in rows]

    def column_type(self, kind: pl.DataType) -> str:
        if kind.is_integer() or kind == pl.Boolean:
            return "INTEGER"
        # Decimals are text too, since a numeric column would round them to floats.
        return "REAL" if kind.is_float() else "BLOB" if kind == pl.Binary else "TEXT"

    def losses(self, table: Table, schema: pl.Schema) -> dict[str, pl.Expr]:
        rows = self.execute("SELECT name, type FROM pragma_table_info(?, ?)", *table)
        numeric = {self.fold(name) for name, declared in rows if _is_numeric(declared.upper())}
        return {
            name: _exceeds_a_float(pl.col(name))
            for name, kind in schema.items()
            if kind.is_decimal() and self.fold(name) in numeric
        }

    def cascades(self, table: Table) -> list[str]:
        return []  # Foreign keys act only on a connection that turns them on.

    def copy_in(self, table: Table, rows: pl.LazyFrame) -> None:
        rows = nested_as_json(rows).with_columns(cs.decimal().cast(pl.String), *_moments_as_text())
        columns = rows.collect_schema().names()
        width, row = len(columns), f"({','.join('?' * len(columns))})"
        # A statement costs far more than a value does, so each carries as many rows as it can.
        step = max(_VALUES_PER_INSERT // width, 1) * width
        insert = f"INSERT INTO {table} ({listed(columns)}) VALUES "
        for batch in rows.collect_batches(chunk_size=batch_rows(width)):
            cells = list(chain.from_iterable(zip(*(c.to_list() for c in batch), strict=True)))
            for start in range(0, len(cells), step):
                values = cells[start : start + step]
                self._connection.execute(insert + ",".join([row] * (len(values) // width)), values)

    def copy_out(self, query: Query, contract: Contract, scratch: Path) -> pl.LazyFrame:
        try:
            return self._spool(query, contract, scratch)
        except sqlite3.OperationalError as error:
            if "decode" not in str(error):
                raise
        self._connection.text_factory = _text_or_bytes  # Too slow to use from the start.
        return self._spool(query, contract, scratch)

    def _spool(self, query: Query, contract: Contract, scratch: Path) -> pl.LazyFrame:
        values = {name: _bindable(value) for name, value in query.parameters.items()}
        cursor = self._connection.execute(query.text, values)
        names = [column[0] for column in cursor.description or ()]
        refuse_repeated(names, self._location)
        # Of a contract's types, only a UUID can be made from bytes.
        refusers = candidates(names, [c for c in contract.columns if c.shape.kind != "uuid"])
        flags = {positions[0]: misfit(name) for name, positions in refusers.items()}
        batches: list[pl.LazyFrame] = []
        # Flattened as they come, since a list of rows would keep the garbage collector busy.
        while cells := list(chain.from_iterable(islice(cursor, batch_rows(len(names))))):
            columns = (
                _columns(name, cells[at :: len(names)], flags.get(at))
                for at, name in enumerate(names)
            )
            file = scratch / f"batch-{len(batches)}.arrow"
            pl.DataFrame([*chain.from_iterable(columns)]).write_ipc(file)
            batches.append(pl.scan_ipc(file, glob=False))
        return _concat(batches) if batches else pl.LazyFrame(schema=dict.fromkeys(names, pl.Null))


def _is_numeric(declared: str) -> bool:
    """Whether a column of this type turns text into numbers, by SQLite's rules of affinity."""
    keeps_text = not declared or any(it in declared for it in ("CHAR", "CLOB", "TEXT", "BLOB"))
    return "INT" in declared or not keeps_text


def _exceeds_a_float(decimal: pl.Expr) -> pl.Expr:
    digits = decimal.cast(pl.String).str.replace(".", "", literal=True).str.strip_chars("-0")
    return digits.str.len_bytes() > sys.float_info.dig


def _moments_as_text() -> Iterator[pl.Expr]:
    """As `_bindable` spells them, and in one zone, because SQLite compares them as text."""
    zoned = cs.datetime(time_zone="*").dt.convert_time_zone("UTC")
    for text in (
        zoned.dt.to_string("%F %T%.6f%:z"),
        cs.datetime(time_zone=None).dt.to_string("%F %T%.6f"),
        cs.time().dt.to_string("%T%.6f"),
    ):
        yield text.str.replace(".000000", "", literal=True)
    yield (cs.date() | cs.duration()).dt.to_string("iso")


def _columns(name: str, cells: list[Any], flag: str | None) -> Iterator[pl.Series]:
    """The cells: typed if they agree, else as text. Then, named `flag`, which of them are bytes."""
    kinds = set(map(type, cells)) - {NoneType}
    if len(kinds) > 1 or bytes in kinds:
        texts = [c.hex() if type(c) is bytes else c if c is None else str(c) for c in cells]
        yield pl.Series(name, texts, pl.String)
    else:
        yield pl.Series(name, cells)
    if flag:
        is_bytes = [type(c) is bytes for c in cells] if bytes in kinds else None
        yield pl.Series(flag, is_bytes or pl.repeat(False, len(cells), eager=True))


def _text_or_bytes(cell: bytes) -> str | bytes:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell


def _bindable(value: object) -> object:
    """A parameter in the form in which `copy_in` stores such a value."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value) if hasattr(value, "isoformat") else msgspec.to_builtins(value)


def _concat(batches: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Join batches. A column whose type varies among them becomes text."""
    schemas = [batch.collect_schema() for batch in batches]
    kinds = {name: {schema[name] for schema in schemas} - {pl.Null()} for name in schemas[0]}
    agreed = {name: k.pop() if len(k) == 1 else pl.String() for name, k in kinds.items()}
    return pl.concat(batch.cast(pl.Schema(agreed)) for batch in batches)

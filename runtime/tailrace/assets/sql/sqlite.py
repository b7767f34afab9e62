"""SQLite, through the standard library.

ADBC is not used: it brings a second copy of SQLite, and two copies in one process release each
other's file locks. It also fails on a column whose cells differ in type.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import polars.selectors as cs

from tailrace.assets.cells import loose_column, nested_as_json
from tailrace.assets.local.disk import make_folders
from tailrace.assets.sql.database import Table, Transaction, batch_rows, listed, refuse_repeated
from tailrace.errors import PermanentError, TransientError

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
            connection.execute("BEGIN IMMEDIATE" if write else "PRAGMA query_only = ON")
            yield SqliteTransaction(connection, location)
    except (sqlite3.Error, OverflowError) as error:
        is_passing = getattr(error, "sqlite_errorname", "").startswith(_PASSING_FAULTS)
        fault = str(error).partition(" with text ")[0]  # What follows is the cell.
        message = f"Cannot {'write' if write else 'read'} {location}: {fault}."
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

    def copy_in(self, table: Table, rows: pl.LazyFrame) -> None:
        rows = nested_as_json(rows).with_columns(
            cs.decimal().cast(pl.String), cs.temporal().dt.to_string("iso")
        )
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

    def copy_out(self, query: str, parameters: Mapping[str, Any], scratch: Path) -> pl.LazyFrame:
        cursor = self._connection.execute(query, {k: _bindable(v) for k, v in parameters.items()})
        columns = [column[0] for column in cursor.description or ()]
        refuse_repeated(columns, self._location)
        batches: list[pl.LazyFrame] = []
        width = len(columns)
        while cells := list(chain.from_iterable(cursor.fetchmany(batch_rows(width) // 10 + 1))):
            file = scratch / f"batch-{len(batches)}.arrow"
            batch = [loose_column(name, cells[at::width]) for at, name in enumerate(columns)]
            pl.DataFrame(batch).write_ipc(file)
            batches.append(pl.scan_ipc(file, glob=False))
        return _concat(batches) if batches else pl.LazyFrame(schema=dict.fromkeys(columns, pl.Null))


def _bindable(value: object) -> object:
    """A parameter in the form in which `copy_in` stores such a value."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    return str(value) if hasattr(value, "isoformat") else msgspec.to_builtins(value)


def _concat(batches: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Join batches. A column whose type varies among them becomes text."""
    schemas = [batch.collect_schema() for batch in batches]
    kinds = {name: {schema[name] for schema in schemas} - {pl.Null()} for name in schemas[0]}
    agreed = {name: k.pop() if len(k) == 1 else pl.String() for name, k in kinds.items()}
    return pl.concat(batch.cast(pl.Schema(agreed)) for batch in batches)

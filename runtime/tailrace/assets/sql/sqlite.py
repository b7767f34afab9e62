"""SQLite, through the standard library.

ADBC is not used: it brings a second copy of SQLite, and two copies in one process release each
other's file locks. It also fails on a column whose cells differ in type.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any

import polars as pl
import polars.selectors as cs

from tailrace.assets.sql.database import (
    Query,
    Table,
    Transaction,
    batch_rows,
    dropped_rows,
    listed,
    nested_as_json,
    refuse_repeated,
)
from tailrace.assets.sql.sqlite_cells import bindable, is_changed, moments_as_text
from tailrace.assets.sql.sqlite_keys import adopt_spellings, spelling_of
from tailrace.durability import make_folders
from tailrace.errors import PermanentError, TransientError
from tailrace.rows.headers import candidates
from tailrace.rows.reserved import misfit
from tailrace_contracts import Contract

_BUSY_SECONDS = 60
_VALUES_PER_INSERT = 999  # The lowest limit that any build of SQLite has.
_PROBE = Table("tailrace_probe")
_FORGIVING = re.compile(r"\bCONFLICT\s+(IGNORE|REPLACE)\b", re.IGNORECASE)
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

    def run(self, query: Query) -> list[Any]:
        return self._cursor(query).fetchall()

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

    def lossy_column(self, table: Table, rows: pl.LazyFrame) -> str | None:
        affinities = self._affinities(table)
        for name, kind in rows.collect_schema().items():
            changed = is_changed(pl.col(name), kind, affinities[self.fold(name)])
            if changed is not None and len(
                rows.select(name).filter(changed).head(1).collect(engine="streaming")
            ):
                return name
        return None

    def change(self, verb: str, table: Table, rest: str) -> int:
        return self._connection.execute(f"{self._strictly(verb, table)} {rest}").rowcount

    def match_keys(self, table: Table, incoming: Table, keys: pl.Schema, *, unique: bool) -> None:
        affinities = self._affinities(table)
        spellings = {
            name: spelling_of(kind, affinities[self.fold(name)]) for name, kind in keys.items()
        }
        adopt_spellings(self._connection, table, incoming, spellings, self._location, unique=unique)

    def comparable(self, cell: str, kind: pl.DataType) -> str:
        if kind.is_numeric():
            return f"CAST({cell} AS NUMERIC)"
        if spelling := spelling_of(kind, "TEXT"):
            return spelling.applied(self._connection, "respell_order", cell)
        return f"CAST({cell} AS TEXT) COLLATE BINARY"

    def cascades(self, table: Table) -> list[str]:
        return []  # Foreign keys act only on a connection that turns them on.

    def copy_in(self, table: Table, rows: pl.LazyFrame) -> None:
        rows = nested_as_json(rows).with_columns(cs.decimal().cast(pl.String), *moments_as_text())
        columns = rows.collect_schema().names()
        width, row = len(columns), f"({','.join('?' * len(columns))})"
        # A statement costs far more than a value does, so each carries as many rows as it can.
        step = max(_VALUES_PER_INSERT // width, 1) * width
        insert = f"{self._strictly('INSERT INTO', table)} ({listed(columns)}) VALUES "
        # SQLite does not count what the triggers of a view write.
        is_counted = not self._definition(table).startswith("CREATE VIEW")
        for batch in rows.collect_batches(chunk_size=batch_rows(width)):
            cells = list(chain.from_iterable(zip(*(c.to_list() for c in batch), strict=True)))
            for start in range(0, len(cells), step):
                values = cells[start : start + step]
                count = len(values) // width
                cursor = self._connection.execute(insert + ",".join([row] * count), values)
                if cursor.rowcount < count and is_counted:
                    raise dropped_rows(self._location)

    def copy_out(self, query: Query, contract: Contract, scratch: Path) -> pl.LazyFrame:
        try:
            return self._spool(query, contract, scratch)
        except sqlite3.OperationalError as error:
            if "decode" not in str(error):
                raise
        self._connection.text_factory = _text_or_bytes  # Too slow to use from the start.
        return self._spool(query, contract, scratch)

    def _affinities(self, table: Table) -> dict[str, str]:
        """A copy of a table has those as its types, which saves applying SQLite's rules here."""
        self.execute(f"CREATE TEMPORARY TABLE {_PROBE} AS SELECT * FROM {table} LIMIT 0")
        rows = self.execute("SELECT name, type FROM pragma_table_info(?, 'temp')", _PROBE.name)
        self.execute(f"DROP TABLE temp.{_PROBE}")
        return {self.fold(name): affinity for name, affinity in rows}

    def _definition(self, table: Table) -> str:
        found = self.execute(
            f"SELECT sql FROM {Table('sqlite_master', table.schema)} "
            "WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view')",
            table.name,
        )
        return found[0][0] if found else ""

    def _strictly(self, verb: str, table: Table) -> str:
        """Overrules a table's ON CONFLICT. Not where it has none: that overrules triggers too."""
        if _FORGIVING.search(self._definition(table)):
            verb = re.sub(r"^\w+", r"\g<0> OR ABORT", verb)
        return f"{verb} {table}"

    def _cursor(self, query: Query) -> sqlite3.Cursor:
        values = {name: bindable(value) for name, value in query.parameters.items()}
        return self._connection.execute(query.text, values)

    def _spool(self, query: Query, contract: Contract, scratch: Path) -> pl.LazyFrame:
        cursor = self._cursor(query)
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


def _concat(batches: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Join batches. A column whose type varies among them becomes text."""
    schemas = [batch.collect_schema() for batch in batches]
    kinds = {name: {schema[name] for schema in schemas} - {pl.Null()} for name in schemas[0]}
    agreed = {name: k.pop() if len(k) == 1 else pl.String() for name, k in kinds.items()}
    return pl.concat(batch.cast(pl.Schema(agreed)) for batch in batches)

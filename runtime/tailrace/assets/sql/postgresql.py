"""PostgreSQL, by COPY.

Rows travel as CSV, which polars writes and reads. The server then converts each cell to whatever
type an existing column has, where the binary format would demand an exact match.
"""

import re
import selectors
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import msgspec
import polars as pl
import polars.selectors as cs
import psycopg
from psycopg import pq, sql
from psycopg.abc import Buffer
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import error_from_result

from tailrace.assets.sql.database import (
    Query,
    Table,
    Transaction,
    batch_rows,
    dropped_rows,
    listed,
    malformed_url,
    nested_as_json,
    quote,
    refuse_repeated,
)
from tailrace.assets.sql.postgresql_trials import BASE_TYPES, BaseType, as_sent, trial_of
from tailrace.assets.sql.source import TOKEN
from tailrace.errors import PermanentError, TransientError
from tailrace_contracts import Contract

_LONGEST_NAME = 63  # In bytes. The server cuts a longer one short without an error.
_SPOOL_BYTES = 2**20
_DEFAULTS = {"connect_timeout": 30, "application_name": "tailrace"}
_SESSION = (
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601; "
    "SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3"
)
_COLUMN_TYPES: dict[type[pl.DataType], str] = {
    pl.Boolean: "boolean",
    pl.Binary: "bytea",
    pl.Date: "date",
    pl.Time: "time",
    pl.Duration: "interval",
    pl.UInt64: "numeric",
    pl.Int128: "numeric",
}
_REFUSED_AT_THE_DOOR = re.compile("authentication failed|no password|does not exist|pg_hba")
_REMEDIES = {  # By an error's SQLSTATE, for a load.
    "42501": "A load also reads and inserts into the table tailrace_loads, and creates either "
    "table if it is missing. Grant its role those rights.",
    "42809": "Load the table that it is made from. A view that can be updated also takes "
    "write_mode 'merge'.",
    "428C9": "The table generates that column. Leave it out of the contract.",
}


@contextmanager
def begin(url: str, location: str, *, write: bool) -> Iterator[Transaction]:
    action = f"Cannot {'write' if write else 'read'} {location}"
    try:
        settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
    except psycopg.Error:
        raise malformed_url(action) from None
    try:
        with closing(psycopg.connect(**settings, cursor_factory=psycopg.RawCursor)) as connection:
            connection.read_only = not write
            # A load must see what was committed while it waited for its lock.
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            connection.execute(_SESSION)
            yield PostgresqlTransaction(connection, location)
    except psycopg.Error as error:
        raise _translate(error, action, write=write) from None


def _translate(error: psycopg.Error, action: str, *, write: bool) -> Exception:
    state = error.sqlstate or ""
    fault = error.diag.message_primary or str(error).partition("\n")[0]
    if state.startswith("22"):
        return _misfit(error, action, {})
    if write and state in _REMEDIES:
        return PermanentError(f"{action}: {fault}. {_REMEDIES[state]}")
    if not isinstance(error, psycopg.OperationalError) or _REFUSED_AT_THE_DOOR.search(fault):
        return PermanentError(f"{action}: {fault}.")
    is_network = not state or state.startswith(("08", "57P"))
    return (ConnectionError if is_network else TransientError)(f"{action}: {fault}.")


def _misfit(error: psycopg.Error, action: str, types: Mapping[str, str]) -> PermanentError:
    """The server's message quotes the cell, so this names only its place."""
    message = f"{action}: a value does not fit its type ({type(error).__name__})"
    if place := re.search(r"line \d+, column ([^:]+)", error.diag.context or ""):
        message += f" at {place[0]}"
        if place[1] in types:
            message += (
                f", which is {types[place[1]]}. Change the column's type, or have the contract "
                "reject such values"
            )
    return PermanentError(f"{message}.")


class PostgresqlTransaction(Transaction):
    parameter = "$"
    overriding = "OVERRIDING SYSTEM VALUE"  # As COPY does.

    def __init__(self, connection: psycopg.Connection[Any], location: str) -> None:
        self._connection = connection
        self._location = location

    def execute(self, statement: str, *values: object) -> list[Any]:
        cursor = self._connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []

    def run(self, query: Query) -> list[Any]:
        return self.execute(self._fill(query))

    def commit(self) -> None:
        self._connection.commit()

    def lock(self, table: Table) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtext('tailrace'), hashtext($1))", table.name)

    def columns(self, table: Table) -> list[str]:
        return list(self._types(table))

    def column_type(self, kind: pl.DataType) -> str:
        if isinstance(kind, pl.Datetime):
            return "timestamptz" if kind.time_zone else "timestamp"
        if isinstance(kind, pl.Decimal):
            return f"numeric({kind.precision}, {kind.scale})"
        if type(kind) in _COLUMN_TYPES:
            return _COLUMN_TYPES[type(kind)]
        if kind.is_numeric():
            return "bigint" if kind.is_integer() else "double precision"
        return "jsonb" if kind.is_nested() else "text"

    def lossy_column(self, table: Table, rows: pl.LazyFrame) -> str | None:
        schema = rows.collect_schema()
        for name, target in self._base_types(table).items():
            if name not in schema or target.name == self.column_type(schema[name]):
                continue
            if trial := trial_of(rows.select(pl.col(name).alias("value")), target):
                for batch in trial.values.collect_batches(chunk_size=batch_rows(10)):
                    values = msgspec.json.encode(batch.to_series().unique().to_list()).decode()
                    if self.execute(trial.query, values):
                        return name
        return None

    def change(self, verb: str, table: Table, rest: str) -> int:
        return self._connection.execute(f"{verb} {table} {rest}").rowcount

    def match_keys(self, table: Table, incoming: Table, keys: pl.Schema, *, unique: bool) -> None:
        """They have the table's own types, so they compare by their meaning."""

    def comparable(self, cell: str, kind: pl.DataType) -> str:
        name = self.column_type(kind)
        return f"CAST({cell} AS {name})" + ' COLLATE "C"' * (name == "text")

    def cascades(self, table: Table) -> list[str]:
        rows = self.execute(
            "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = to_regclass($1) "
            "AND conrelid <> confrelid AND conparentid = 0 AND confdeltype IN ('c', 'n', 'd')",
            str(table),
        )
        return [name for (name,) in rows]

    def copy_in(self, table: Table, rows: pl.LazyFrame) -> None:
        schema = rows.collect_schema()
        columns = schema.names()
        for name in (table.name, *columns):
            if len(name.encode()) > _LONGEST_NAME:
                raise PermanentError(
                    f"Cannot write {self._location}: the name {name!r} is longer than "
                    f"PostgreSQL's limit of {_LONGEST_NAME} bytes. Shorten it."
                )
        types, targets = self._types(table), self._base_types(table)
        rows = rows.with_columns(
            _cells(pl.nth(at), kind, targets[name]).alias(name)
            for at, (name, kind) in enumerate(schema.items())
        )
        rows = nested_as_json(rows).with_columns(
            ("\\x" + cs.binary().as_expr().bin.encode("hex")).name.keep(),
            cs.duration().dt.to_string("iso"),
        )
        statement = f"COPY {table} ({listed(columns)}) FROM STDIN (FORMAT csv)"
        cursor, sent = self._connection.cursor(), 0
        try:
            with cursor.copy(statement) as copy:
                for batch in rows.collect_batches(chunk_size=batch_rows(len(columns))):
                    sent += len(batch)
                    text = BytesIO()
                    # Unquoted, a line of just \. would end the data, and drop the rows after it.
                    batch.write_csv(text, include_header=False, quote_style="non_numeric")
                    copy.write(text.getbuffer())
        except psycopg.DataError as error:
            raise _misfit(error, f"Cannot write {self._location}", types) from None
        if cursor.rowcount < sent:
            raise dropped_rows(self._location)

    def copy_out(self, query: Query, contract: Contract, scratch: Path) -> pl.LazyFrame:
        source = f"(\n{self._fill(query)}\n) AS query"
        described = self._connection.execute(f"SELECT * FROM {source} LIMIT 0").description or []
        refuse_repeated([column.name for column in described], self._location)
        codes = [column.type_code for column in described]
        arrays = self.execute(
            "SELECT oid FROM pg_type WHERE oid = ANY($1::oid[]) AND typcategory = 'A'", codes
        )
        selected = ", ".join(self._selected(it, (it.type_code,) in arrays) for it in described)
        file = scratch / "rows.csv"
        statement = f"COPY (SELECT {selected} FROM {source}) TO STDOUT (FORMAT csv, HEADER)"
        with self._connection.cursor().copy(statement), file.open("wb", _SPOOL_BYTES) as spool:
            spool.writelines(_copied_rows(self._connection.pgconn))
        schema = {column.name: pl.String for column in described}
        rows = pl.scan_csv(
            file, has_header=False, skip_rows=1, schema=schema, glob=False, raise_if_empty=False
        )
        return rows.with_columns(map(_typed, described))

    def _types(self, table: Table) -> dict[str, str]:
        rows = self.execute(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
            str(table),
        )
        return dict(rows)

    def _base_types(self, table: Table) -> dict[str, BaseType]:
        return {name: BaseType(*rest) for name, *rest in self.execute(BASE_TYPES, str(table))}

    def _fill(self, query: Query) -> str:
        """COPY takes no parameters, so the driver quotes them, as it does for any COPY."""

        def value(token: re.Match[str]) -> str:
            if not token["name"]:
                return " " if token[0].startswith(("--", "/*")) else token[0]
            return f"({sql.Literal(query.parameters[token['name']]).as_string(self._connection)})"

        return TOKEN.sub(value, query.text).strip().rstrip(";")

    def _selected(self, column: psycopg.Column, is_array: bool) -> str:
        name = quote(column.name)
        kind = self._connection.adapters.types.get(column.type_code)
        if kind and kind.name == "money":  # Without its currency sign.
            name += "::numeric[]" if is_array else "::numeric"
        if is_array:
            return f"to_json({name})"
        if kind and kind.name == "bpchar":
            return f"{name}::text"  # Without the spaces that pad it.
        if kind and kind.name == "timestamptz":
            # In the server's zone, an old moment has seconds in its offset, which ISO 8601 lacks.
            return f"({name} AT TIME ZONE 'UTC') || '+00'"
        return name


def _copied_rows(connection: pq.abc.PGconn) -> Iterator[Buffer]:
    """As iterating over psycopg's `Copy` does, without setting up a wait for every row."""
    take = connection.get_copy_data
    with selectors.DefaultSelector() as selector:
        selector.register(connection.socket, selectors.EVENT_READ)
        while True:
            size, row = take(1)
            if size > 0:
                yield row
            elif size < 0:
                break
            else:
                selector.select()
                connection.consume_input()
    # A query can fail after it has sent rows, and only this says so.
    while result := connection.get_result():
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise error_from_result(result)


def _cells(column: pl.Expr, kind: pl.DataType, target: BaseType) -> pl.Expr:
    if not (target.is_array and isinstance(kind, pl.List)):
        return as_sent(column, kind, target)
    item = as_sent(pl.element(), cast(pl.DataType, kind.inner), target)
    escaped = item.cast(pl.String).str.replace_all(r'(["\\])', r"\$1")
    return "{" + column.list.eval(('"' + escaped + '"').fill_null("NULL")).list.join(",") + "}"


def _typed(column: psycopg.Column) -> pl.Expr:
    """Convert the types that always convert. The row check parses the rest, such as dates."""
    text = pl.col(column.name)
    match column.type_display:
        case "int2" | "int4" | "int8":
            return text.cast(pl.Int64)
        case "float4" | "float8":
            return text.cast(pl.Float64)
        case "bool":
            return text == "t"
        case "bytea":
            return text.str.slice(2).str.decode("hex")
    return text

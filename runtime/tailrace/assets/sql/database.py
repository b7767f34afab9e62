"""Where a database is, and what a source and a sink need from a connection to it."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from tailrace.errors import ConfigurationError, PermanentError
from tailrace.extras import require
from tailrace.secrets import MASK

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract

BATCH_CELLS = 500_000

_SQLITE = re.compile(r"sqlite(?:\+\w+)?:///(?P<path>(?!:memory:)[^?]+)", re.DOTALL)
_POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(?P<rest>.*)", re.DOTALL)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(columns: Sequence[str]) -> str:
    return ", ".join(map(quote, columns))


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 1), 1)


def malformed_url(where: str) -> ConfigurationError:
    return ConfigurationError(
        f"{where}: 'url' is malformed. Percent-encode any special character in its password."
    )


def dropped_rows(location: str) -> PermanentError:
    return PermanentError(
        f"Cannot write {location}: it did not take all the rows, as when a trigger or a rule skips "
        "or diverts some. Leave those out in a step, or load the table that they are meant for."
    )


def refuse_repeated(columns: Sequence[str], location: str) -> None:
    if repeated := {name for name in columns if columns.count(name) > 1}:
        raise PermanentError(
            f"Cannot read {location}: the query has more than one column named "
            f"{min(repeated)!r}. Rename them with AS."
        )


def nested_as_json(rows: pl.LazyFrame) -> pl.LazyFrame:
    import polars as pl

    from tailrace.rows.dtypes import in_utc, json_of

    return rows.with_columns(
        json_of(pl.col(name).cast(in_utc(kind))).alias(name)
        for name, kind in rows.collect_schema().items()
        if kind.is_nested()
    )


class Table(NamedTuple):
    name: str
    schema: str | None = None

    def __str__(self) -> str:
        return ".".join(quote(part) for part in (self.schema, self.name) if part)


class Query(NamedTuple):
    text: str
    parameters: Mapping[str, Any]


class Transaction(ABC):
    """It rolls back unless `commit` is called."""

    parameter: ClassVar[str]  # What a statement writes before a parameter's number.
    overriding: ClassVar[str] = ""  # What lets an INSERT give values that the table would generate.

    @abstractmethod
    def execute(self, statement: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def run(self, query: Query) -> list[Any]:
        """Like `execute`, with parameters by `:name`."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def lock(self, table: Table) -> None:
        """Wait for other loads of a table, which need not exist, and keep them out to the end."""

    @abstractmethod
    def columns(self, table: Table) -> list[str]:
        """A table's columns, or none if there is no such table."""

    @abstractmethod
    def column_type(self, kind: pl.DataType) -> str: ...

    @abstractmethod
    def lossy_column(self, table: Table, rows: pl.LazyFrame) -> str | None:
        """A column whose type would change some of the values, with no error."""

    @abstractmethod
    def change(self, verb: Literal["INSERT INTO", "UPDATE"], table: Table, rest: str) -> int:
        """Run a statement on a table, and count the rows that it wrote."""

    @abstractmethod
    def match_keys(self, table: Table, incoming: Table, keys: pl.Schema, *, unique: bool) -> None:
        """Make each key in `incoming` equal to the one in `table` that means the same.

        Unless `unique`, null is a value too, and `incoming` gains each spelling that `table` has.
        """

    @abstractmethod
    def comparable(self, cell: str, kind: pl.DataType) -> str:
        """SQL for a cell in a form that sorts as values of that kind do."""

    @abstractmethod
    def cascades(self, table: Table) -> list[str]:
        """The other tables that deleting a table's rows would change."""

    @abstractmethod
    def copy_in(self, table: Table, rows: pl.LazyFrame) -> None:
        """Add rows. It is an error if the table drops any."""

    @abstractmethod
    def copy_out(self, query: Query, contract: Contract, scratch: Path) -> pl.LazyFrame:
        """Spool a query's rows to `scratch`, so that memory does not grow with them."""

    def fold(self, name: str) -> str:
        """The form in which the database compares quoted names."""
        return name


class Database(NamedTuple):
    url: str
    start: Path  # Where a relative path begins.

    @property
    def location(self) -> str:
        if found := _SQLITE.fullmatch(self.url):
            return f"sqlite:///{self._file(found)}"
        if found := _POSTGRESQL.fullmatch(self.url):
            rest = re.sub(r"password=[^&]*", "", found["rest"]).rpartition("@")[2]
            place, _, query = rest.partition("?")
            kept = "&".join(p for p in query.split("&") if re.match("(host|port|dbname)=", p))
            return f"postgresql://{place}{'?' if kept else ''}{kept}"
        return MASK

    def check_url(self, where: str) -> None:
        if found := _POSTGRESQL.fullmatch(self.url):
            # The driver would take the rest of such a password for a host, and quote it.
            if "@" in re.sub(r"^[^@/]*@", "", found["rest"]).partition("?")[0]:
                raise malformed_url(where)
        elif self.url != MASK and not _SQLITE.fullmatch(self.url):
            raise ConfigurationError(
                f"{where}: 'url' must name a SQLite file or a PostgreSQL database. Write it as "
                "sqlite:///warehouse.db or postgresql://USER@HOST/DATABASE."
            )

    def locate(self, table: Table) -> str:
        return f"{self.location} table {table}"

    def begin(self, location: str, *, write: bool) -> AbstractContextManager[Transaction]:
        """Connect. The driver's errors leave the block as ours, and quote no rows."""
        if found := _SQLITE.fullmatch(self.url):
            from tailrace.assets.sql import sqlite

            return sqlite.begin(self._file(found), location, write=write)
        require("psycopg", "postgresql")
        from tailrace.assets.sql import postgresql

        url = f"postgresql://{self.url.partition('://')[2]}"
        return postgresql.begin(url, location, write=write)

    def _file(self, found: re.Match[str]) -> Path:
        return Path(os.path.normpath(self.start / Path(found["path"]).expanduser()))

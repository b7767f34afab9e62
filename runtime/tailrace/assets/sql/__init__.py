"""The `sql` plugin: tables and queries in SQLite and PostgreSQL."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailrace.assets.base import Sink, Source
from tailrace.assets.sql.database import Database, Query, Table
from tailrace.assets.sql.sink import SqlSink
from tailrace.assets.sql.source import SqlSource, check_parameters
from tailrace.assets.writing import AssetOptions
from tailrace.errors import ConfigurationError
from tailrace.options import parse_options
from tailrace.secrets import MASK


class SqlOptions(AssetOptions, frozen=True, kw_only=True):
    url: str
    table: str | None = None
    schema: str | None = None
    query: str | None = None
    where: str | None = None  # A condition. The asset is those rows of its table.
    parameters: dict[str, Any] | None = None
    partition_by: tuple[str, ...] = ()

    @property
    def part(self) -> Query | None:
        # On lines of its own, since it may end in a comment.
        return Query(f"(\n{self.where}\n)", self.parameters or {}) if self.where else None


def source(given: Mapping[str, object], where: str) -> Source:
    options, database = _parse(given, where)
    if options.table:
        table = Table(options.table, options.schema)
        text = f"SELECT * FROM {table}" + (f" WHERE {options.part.text}" if options.part else "")
        return SqlSource(database, Query(text, options.parameters or {}), database.locate(table))
    query = Query(options.query or "", options.parameters or {})
    if query.text != MASK:
        check_parameters(query, where)
    return SqlSource(database, query, database.location)


def sink(given: Mapping[str, object], where: str) -> Sink:
    options, database = _parse(given, where)
    ways = bool(options.where) + bool(options.partition_by)
    if ways != (options.write_mode == "overwrite_partitions"):
        raise ConfigurationError(
            f"{where}: to replace a part of a table, give write_mode 'overwrite_partitions' and "
            "either 'where' or 'partition_by'. No other mode takes those two."
        )
    options.check_mode(where, partitioned=bool(ways))
    if not options.table:
        raise ConfigurationError(f"{where}: a query can be read but not written. Give a 'table'.")
    table = Table(options.table, options.schema)
    return SqlSink(database, table, options, options.part, options.partition_by)


def _parse(given: Mapping[str, object], where: str) -> tuple[SqlOptions, Database]:
    options = parse_options(SqlOptions, given, where)
    if bool(options.table) == bool(options.query):
        raise ConfigurationError(f"{where}: give either 'table' or 'query'.")
    if options.table and options.parameters and not options.where:
        raise ConfigurationError(f"{where}: 'parameters' are for a 'query', or a table's 'where'.")
    if options.query and options.where:
        raise ConfigurationError(f"{where}: 'where' is for a 'table'. Put it in the query.")
    if options.part and options.where != MASK:
        check_parameters(options.part, where)
    if options.query and options.schema:
        raise ConfigurationError(f"{where}: 'schema' is for a 'table'. Name it in the query.")
    if options.table and "." in options.table and not options.schema:
        schema, _, table = options.table.rpartition(".")
        raise ConfigurationError(
            f"{where}: 'table' is a name alone. Give 'schema' as {schema!r} and 'table' as "
            f"{table!r}. If the dot is part of the name, give its 'schema' too: by default that "
            "is 'public' in PostgreSQL and 'main' in SQLite."
        )
    database = Database(options.url, Path.cwd())
    database.check_url(where)
    return options, database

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
    parameters: dict[str, Any] | None = None


def source(given: Mapping[str, object], where: str) -> Source:
    options, database = _parse(given, where)
    if options.table:
        table = Table(options.table, options.schema)
        return SqlSource(database, Query(f"SELECT * FROM {table}", {}), database.locate(table))
    query = Query(options.query or "", options.parameters or {})
    if query.text != MASK:
        check_parameters(query, where)
    return SqlSource(database, query, database.location)


def sink(given: Mapping[str, object], where: str) -> Sink:
    options, database = _parse(given, where)
    options.check_mode(where)
    if not options.table:
        raise ConfigurationError(f"{where}: a query can be read but not written. Give a 'table'.")
    return SqlSink(database, Table(options.table, options.schema), options)


def _parse(given: Mapping[str, object], where: str) -> tuple[SqlOptions, Database]:
    options = parse_options(SqlOptions, given, where)
    if bool(options.table) == bool(options.query):
        raise ConfigurationError(f"{where}: give either 'table' or 'query'.")
    if options.table and options.parameters:
        raise ConfigurationError(f"{where}: 'parameters' are for a 'query', not for a 'table'.")
    if options.query and options.schema:
        raise ConfigurationError(f"{where}: 'schema' is for a 'table'. Name it in the query.")
    database = Database(options.url, Path.cwd())
    database.check_url(where)
    return options, database

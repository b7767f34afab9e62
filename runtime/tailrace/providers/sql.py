"""A pool of connections to a SQL database, through SQLAlchemy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tailrace.errors import ConfigurationError
from tailrace.extras import require
from tailrace.providers.support import awaitable, capable_of, refuse_split_password

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

Parameters = Mapping[str, Any]


class SqlDatabase:
    """Statements name their values as `:name`. Each call is a transaction of its own."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def execute(
        self, statement: str, parameters: Parameters | Sequence[Parameters] | None = None
    ) -> int:
        """Run a statement, once for each mapping of values, and count the rows that it changed."""
        from sqlalchemy import text

        if isinstance(parameters, Sequence) and not parameters:
            return 0
        with self.engine.begin() as connection:
            return max(connection.execute(text(statement), parameters).rowcount, 0)

    def query(self, statement: str, parameters: Parameters | None = None) -> list[dict[str, Any]]:
        from sqlalchemy import text

        with self.engine.begin() as connection:
            return [dict(row) for row in connection.execute(text(statement), parameters).mappings()]

    aexecute = awaitable(execute)
    aquery = awaitable(query)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A connection that commits when the block ends, or rolls back if it raises."""
        with self.engine.begin() as connection:
            if self.engine.name == "sqlite":
                # Its driver would begin only at the first change of rows, after any read or DDL.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def check_health(self) -> None:
        self.query("SELECT 1")


@capable_of("async", "health", "pooling", "transactions")
def sql(*, url: str, pool_size: int = 10) -> Iterator[SqlDatabase]:
    if pool_size < 1:
        raise ConfigurationError("The option 'pool_size' must be at least 1.")
    require("sqlalchemy", "sql")
    import sqlalchemy

    try:
        address = sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ConfigurationError(
            "The option 'url' is not a database URL. Write it as sqlite:///warehouse.db or "
            "postgresql://USER@HOST/DATABASE."
        ) from None
    refuse_split_password(address.host, address.database if address.host else None)
    if address.drivername in ("postgres", "postgresql"):
        require("psycopg", "postgresql")
        address = address.set(drivername="postgresql+psycopg")
    is_sqlite = address.get_backend_name() == "sqlite"
    in_memory = is_sqlite and address.database in (None, "", ":memory:")
    engine = sqlalchemy.create_engine(
        address,
        poolclass=sqlalchemy.QueuePool,
        pool_size=1 if in_memory else pool_size,  # Each connection would be another database.
        max_overflow=0,
        pool_pre_ping=not is_sqlite,
        connect_args={"check_same_thread": False, "timeout": 30} if is_sqlite else {},
        hide_parameters=True,
    )
    try:
        yield SqlDatabase(engine)
    finally:
        engine.dispose()

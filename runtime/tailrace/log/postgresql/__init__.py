"""The log that several machines can share."""

from tailrace.log.postgresql.log import PostgresqlLog

__all__ = ["PostgresqlLog"]

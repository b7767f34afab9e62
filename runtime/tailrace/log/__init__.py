"""Where events are kept."""

from tailrace.log.base import Log, RunRecord
from tailrace.log.sqlite import SqliteLog

__all__ = ["Log", "RunRecord", "SqliteLog"]

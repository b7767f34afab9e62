"""Where events are kept."""

from tailrace.extras import require
from tailrace.log.base import Log, Move, Position, PositionMoved, RunRecord
from tailrace.log.sqlite import SqliteLog
from tailrace.profile import Profile, check_log_url
from tailrace.secrets import Secret, replace_secrets

__all__ = ["Log", "Move", "Position", "PositionMoved", "RunRecord", "SqliteLog", "open_log"]


def open_log(profile: Profile, *, read_only: bool = False) -> Log:
    if profile.log is None:
        return SqliteLog(profile.state, read_only=read_only)
    url = check_log_url(replace_secrets(profile.log, Secret.reveal), "The log")
    require("psycopg", "postgresql")
    from tailrace.log.postgresql import PostgresqlLog

    return PostgresqlLog(url, profile.execution.log_timeout_seconds, read_only=read_only)

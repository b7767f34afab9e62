"""Where events are kept."""

from tailrace.log.base import Log, RunRecord
from tailrace.log.sqlite import SqliteLog
from tailrace.profile import Profile

__all__ = ["Log", "RunRecord", "SqliteLog", "open_log"]


def open_log(profile: Profile, *, read_only: bool = False) -> Log:
    return SqliteLog(profile.state, read_only=read_only)

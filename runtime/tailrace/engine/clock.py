"""The time that events bear, and by which delays and run deadlines pass."""

from contextvars import ContextVar
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def seconds_until(self, moment: datetime, *, idle: bool) -> float:
        """How long to sleep. `idle` says that the run has nothing to do but wait."""
        return (moment - self.now()).total_seconds()


CLOCK = ContextVar("tailrace.clock", default=Clock())  # noqa: B039

"""What the engine asks of a log. Every method blocks, and may be called from any thread."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from tailrace.core.events import Event
from tailrace.core.records import Status


class RunRecord(Struct, frozen=True, kw_only=True):
    run_id: str
    pipeline_id: str
    status: Status | Literal["running", "interrupted"]
    started_at: datetime
    finished_at: datetime | None = None
    cancel_requested: bool = False
    remains: str | None = None  # What pruning kept in place of its events.


class Log(ABC):
    is_remote = False
    """Whether an append waits on a network, and so must be kept off the event loop."""

    @abstractmethod
    def claim(self, run_id: str) -> RunRecord | None:
        """Become the run's one owner until `release` or this process dies. None: it is new.

        Raises RunRefused if it has a live owner. For a new run, so may the first `append`.
        """

    @abstractmethod
    def release(self, run_id: str) -> None: ...

    @abstractmethod
    def append(self, events: Sequence[Event]) -> None:
        """Commit events of one claimed run, all or none. Killing the process cannot lose them."""

    @abstractmethod
    def sync(self) -> None:
        """Make all that is committed survive a loss of power."""

    @abstractmethod
    def read(self, run_id: str, *, after: int = 0) -> list[Event]: ...

    @abstractmethod
    def find(self, run_id: str) -> RunRecord | None: ...

    @abstractmethod
    def runs(
        self,
        *,
        pipeline_id: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[RunRecord]:
        """Newest first."""

    @abstractmethod
    def request_cancel(self, run_id: str) -> None: ...

    @abstractmethod
    def cancel_requests(self) -> list[str]:
        """The runs claimed through this object that someone has asked to cancel."""

    @abstractmethod
    def prune(self, run_id: str, remains: str) -> None:
        """Drop the events of a claimed run, and keep its record."""

    @abstractmethod
    def compact(self) -> None:
        """Give back the space that pruning freed."""

    @abstractmethod
    def close(self) -> None: ...

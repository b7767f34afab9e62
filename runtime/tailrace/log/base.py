"""What the engine asks of a log. Every method blocks, and may be called from any thread."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Literal

from msgspec import Struct

from tailrace.core.events import Event
from tailrace.core.records import Status
from tailrace.errors import LogError, RunRefused

Listed = Status | Literal["running", "interrupted"]


class RunRecord(Struct, frozen=True, kw_only=True):
    run_id: str
    pipeline_id: str
    status: Listed
    started_at: datetime
    finished_at: datetime | None = None
    cancel_requested: bool = False
    remains: str | None = None  # What pruning kept in place of its events.


def listed_status(recorded: Status | None, held: bool) -> Listed:
    """A run that failed is running again from the moment that it is claimed."""
    return "running" if held and recorded != "succeeded" else recorded or "interrupted"


class Position(Struct, frozen=True):
    """Text that outlasts runs and pruning, such as how far a source has been read."""

    pipeline_id: str
    name: str
    value: str


class Move(Struct, frozen=True):
    """Sets a position, provided that it still holds what was read."""

    pipeline_id: str
    name: str
    expected: str | None  # None: there is no such position yet.
    value: str


class PositionMoved(LogError):
    def __init__(self, pipeline_id: str, name: str) -> None:
        super().__init__(
            f"The position {name!r} of {pipeline_id} has been changed since it was read, so "
            "nothing was recorded. Let one run at a time use it, and run again."
        )


class RunTaken(RunRefused, LogError):
    """A refusal, which for a new run may only come from its first append."""

    def __init__(self, run_id: str) -> None:
        super().__init__(
            f"Run {run_id!r} is already running, in this process or another. Wait for it to "
            f"finish, or stop it with `tailrace cancel {run_id}`."
        )


class Log(ABC):
    is_remote = False
    """Whether it is on a server, rather than in the state folder."""

    @abstractmethod
    def claim(self, run_id: str) -> RunRecord | None:
        """Become the run's one owner until `release` or this process dies. None: it is new.

        Raises RunRefused if it has a live owner. For a new run, so may the first `append`.
        """

    @abstractmethod
    def claim_new(self, run_id: str) -> None:
        """Like `claim`, for an id that has just been made up, and so need not be looked for."""

    @abstractmethod
    def release(self, run_id: str) -> None: ...

    @abstractmethod
    def append(self, events: Sequence[Event], moves: Sequence[Move] = ()) -> None:
        """Commit events of one claimed run, all or none. Killing the process cannot lose them.

        The moves are part of the commit, and one that raises PositionMoved undoes all of it.
        """

    async def try_append(self, events: Sequence[Event], moves: Sequence[Move] = ()) -> bool:
        """Append from trio, and spare the hop to a thread. It must not block on a network.

        After False, the events may or may not be committed, and `append` must settle that.
        """
        self.append(events, moves)
        return True

    def fence(self, run_id: str) -> AbstractContextManager[object]:
        """Raise LogError if the run has been taken over, and allow no takeover within the block.

        Only a log that gives up on owners who are slow to answer has anything to do.
        """
        return nullcontext()

    @abstractmethod
    def sync(self) -> None:
        """Make all that is committed survive a loss of power."""

    @abstractmethod
    def read(self, run_id: str, *, after: int = 0) -> list[Event]: ...

    @abstractmethod
    def find(self, run_id: str) -> RunRecord | None: ...

    def require(self, run_id: str) -> RunRecord:
        record = self.find(run_id)
        if record is None:
            raise RunRefused(
                f"There is no run {run_id!r} in this log. List the runs with `tailrace runs`, or "
                "name another state folder."
            )
        return record

    def runs(
        self,
        *,
        pipeline_id: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[RunRecord]:
        """Newest first."""
        if status in ("running", "interrupted"):  # Only their owners tell them apart.
            records = self._newest(pipeline_id, since, status=None, unfinished=True, limit=None)
        else:
            records = self._newest(pipeline_id, since, status, unfinished=False, limit=limit)
        return [record for record in records if status in (None, record.status)][:limit]

    @abstractmethod
    def _newest(
        self,
        pipeline_id: str | None,
        since: datetime | None,
        status: str | None,
        unfinished: bool,
        limit: int | None,
    ) -> list[RunRecord]:
        """Those that match what is given. `status` is a recorded one, and `unfinished` is none."""

    @abstractmethod
    def request_cancel(self, run_id: str) -> None: ...

    @abstractmethod
    def cancel_requests(self) -> list[str]:
        """The runs claimed through this object that someone has asked to cancel."""

    @abstractmethod
    def prune(self, run_id: str, remains: str) -> None:
        """Drop the events of a claimed run, and keep its record."""

    @abstractmethod
    def forget(self, run_id: str) -> None:
        """Drop the record of a pruned run, which makes its id new again. Other runs are spared."""

    @abstractmethod
    def positions(self, pipeline_id: str | None = None, name: str | None = None) -> list[Position]:
        """By pipeline and name."""

    def position(self, pipeline_id: str, name: str) -> str | None:
        return next((found.value for found in self.positions(pipeline_id, name)), None)

    @abstractmethod
    def move(self, *moves: Move) -> None:
        """Make all of the moves, or raise PositionMoved and make none."""

    @abstractmethod
    def delete_position(self, pipeline_id: str, name: str) -> None: ...

    @abstractmethod
    def compact(self) -> None:
        """Give back the space that pruning freed."""

    @abstractmethod
    def close(self) -> None: ...

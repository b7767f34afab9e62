"""What a caller can say about a stream, and what it comes to."""

from collections.abc import Mapping
from typing import Any, TypedDict

from msgspec import Struct

from tailrace.engine.result import RunResult
from tailrace.profile import Count, Delay, Timeout


class StreamOptions(TypedDict, total=False):
    params: Mapping[str, Any] | None
    batch_rows: int
    batch_files: int
    batch_seconds: float  # How long rows wait for their batch to fill.
    poll_seconds: float | None
    until_idle: bool
    max_batches: int | None
    keep_batches: int
    raise_on_failure: bool


class Settings(Struct, frozen=True, kw_only=True):
    params: Any = None
    batch_rows: Count = 100_000
    batch_files: Count = 100
    batch_seconds: Delay = 0.0
    poll_seconds: Timeout | None = None  # None: as often as suits the source.
    until_idle: bool = False
    max_batches: Count | None = None
    keep_batches: Count = 100
    raise_on_failure: bool = True


class StreamResult(Struct, frozen=True, kw_only=True):
    query: RunResult[Any]  # The run of the stream itself, with the events of its hooks.
    batches: int  # Those that succeeded.
    last_batch: RunResult[Any] | None

    @property
    def success(self) -> bool:
        return self.query.success

    @property
    def cause(self) -> str | None:
        """Why it ended, if it did not fail."""
        return self.query.value if self.success else None

    def raise_for_failure(self) -> None:
        if self.last_batch and self.last_batch.status == "failed":
            self.last_batch.raise_for_failure()
        self.query.raise_for_failure()

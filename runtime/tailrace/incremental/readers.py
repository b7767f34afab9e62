"""A reader finds what lies beyond a mark. It moves nothing, so asking again finds the same."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tailrace.assets.base import Scan
from tailrace.incremental.marks import Mark

if TYPE_CHECKING:
    import polars as pl

    from tailrace.rows import Checked, Checker

Scratch = Callable[[], AbstractContextManager[Path]]  # Lends an empty folder.


class Size(NamedTuple):
    """The most that one batch takes. A file is never split."""

    rows: int
    files: int


class Haul(NamedTuple):
    scans: list[Scan]
    mark_after: Callable[[pl.LazyFrame], Mark]  # Is given those of the rows that proved valid.
    checked: Checked | None = None  # In place of the scans, if they were read ahead.


class Reader(ABC):
    """Every method blocks. One thread at a time uses a reader."""

    poll_seconds = 0.01
    """How often a stream asks it for news."""
    has_ended = False
    """Whether nothing more will ever arrive."""

    @abstractmethod
    def fullness(self, mark: Mark, size: Size) -> float | None:
        """What share of a batch is waiting. None if it is too soon to tell."""

    @abstractmethod
    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        """A batch or, without a size, all that is there."""

    def salvage(self, mark: Mark, size: Size, scratch: Path) -> Haul | None:
        """Like `take`, with one reject for each part that cannot be read at all."""
        return None

    def read_ahead(self, check: Checker, scratch: Scratch) -> None:  # noqa: B027
        """Begin to check what follows the last batch that was taken, and return at once."""

    def close(self) -> None:  # noqa: B027
        """Take in nothing more."""

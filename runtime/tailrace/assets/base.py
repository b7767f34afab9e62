"""What the engine asks of a source and of a sink.

Every method blocks, and is called in a worker thread. Building an asset does no I/O and imports
nothing heavy, because planning builds them all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    import polars as pl

    from tailrace.incremental.readers import Reader
    from tailrace.rows.brakes import Brake
    from tailrace_contracts import Column, Contract

WriteMode = Literal["error", "overwrite", "overwrite_partitions", "append", "merge"]


class Notation(NamedTuple):
    """How a source that has no types of its own spells its values."""

    exact: bool = False  # A program wrote them: NaN is a float, and a null never means "default".
    decimal: Literal[".", ","] | None = None
    commas_seen: bool = False  # Some numbers have a decimal comma, so 1.234 may be a thousand.
    date_format: str | None = None
    datetime_format: str | None = None


class Scan(NamedTuple):
    """Rows as a source holds them, before any is checked.

    The frame may also have the columns that `tailrace.rows.reserved` names.
    """

    frame: pl.LazyFrame
    file: str | None = None  # For the `source_file` of rejects.
    first_row: int = 1  # The `source_row` of the frame's first row.
    notation: Notation | None = None  # None if the frame's types are the source's own.
    verify: Callable[[], None] | None = None  # Reads it through, and raises if it is damaged.
    brake: Brake | None = None  # If the frame is read in Python, a batch at a time.


class FileInfo(NamedTuple):
    partition: str  # Its name among the source's partitions.
    stamp: str  # Changes if its content does.
    written_at: float | None = None  # When it last grew, if it may be growing still.
    size: int | None = None
    touched_ns: int | None = None  # Shows a change even if its writer has kept the stamp.


class Tail(NamedTuple):
    """The end of a file to which a writer may be adding lines."""

    inode: int
    size: int
    written_at: float
    is_midline: bool


class Source(ABC):
    @property
    @abstractmethod
    def location(self) -> str:
        """Where the data is: absolute, and free of credentials."""

    @abstractmethod
    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        """Open the data, one scan for each file. `scratch` lasts until the rows are checked."""

    def version(self) -> str | None:
        """A cheap token that changes when the data does, or None if there is no such thing."""
        return None

    def partitions(self) -> list[str]:
        """Names for the pieces that workers can read apart, in order. Empty if there are none."""
        return []

    def partition(self, name: str) -> Source:
        """The source of one of those pieces alone."""
        raise NotImplementedError

    def files(self) -> dict[str, FileInfo]:
        """For `Cursor.files()`: its files in order, by names that outlast a move of the folder."""
        raise NotImplementedError

    def would_read(self, file: str) -> bool:
        """Whether a file at this location would be among its own."""
        return False

    def share_of(self, location: str) -> Literal["all", "some", "none"]:
        """How much it would read of what a sink that has no files adds there."""
        return "all" if location == self.location else "none"

    def digest(self) -> str:
        """Of the content of a partition."""
        return self.version() or ""

    def tails(self) -> dict[str, Tail]:
        """For `Cursor.column()`: of the files that can grow by lines, under their `Scan.file`."""
        return {}

    def selection(self) -> str | None:
        """A digest of what, besides its location, decides which rows it has."""
        return None

    def from_value(
        self, contract: Contract, column: Column, low: object, limit: int | None, scratch: Path
    ) -> Source | None:
        """A shortcut for `Cursor.column()`, if there is one.

        It has every row whose value is unreadable or at least `low`, or else `limit` rows among
        which are the lowest of those.
        """
        return None


class Subscription(Source):
    """A source that has positions of its own, so that its extract needs no `cursor`."""

    replayable = True

    @abstractmethod
    def subscribe(self, contract: Contract) -> Reader: ...

    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        raise NotImplementedError


Spread = Callable[[Callable[[Path, Path], Any], Sequence[Path]], list[Any]]
"""Has workers call a function with each file and a new folder, which lasts until the publish."""


class Order(NamedTuple):
    """A merge keeps a stored row that is higher in this column than the new one. Null is lowest."""

    column: str
    contract: Contract  # By which stored text is read.


class Delivery(NamedTuple):
    """Rows on their way to a sink."""

    frame: pl.LazyFrame
    file: Path | None  # A Parquet or Arrow file of exactly these rows, to link instead of encoding.
    key: str  # The same for every attempt at this write, and for no other write. Hex digits.
    parts: Sequence[Path] = ()  # If workers wrote them: files of exactly these rows, in order.
    spread: Spread | None = None
    order: Order | None = None


class Staged(Protocol):
    def publish(self) -> None:
        """Make the rows visible, all at once and durably."""


class Sink(ABC):
    write_mode: WriteMode
    idempotent: bool = False
    """Whether `stage` keeps its promise about a repeated key. If not, no write is retried."""

    @property
    @abstractmethod
    def location(self) -> str:
        """Where the data goes: absolute, and free of credentials."""

    @property
    def sample_file(self) -> str | None:
        """The location of a file such as it writes, if it writes files."""
        return None

    @property
    def checkpoint_suffix(self) -> Literal[".parquet", ".arrow"]:
        """The format in which a step should store rows that this sink will take."""
        return ".arrow"

    @property
    def takes_parts(self) -> bool:
        """Whether it can publish a delivery's `parts` with no row decoded in this process."""
        return False

    @property
    def splits_parts(self) -> bool:
        """Whether it needs the delivery's `spread` for that."""
        return False

    @property
    def caveat(self) -> str | None:
        """What a reader may see during a publish, if it is not atomic."""
        return None

    @abstractmethod
    def stage(self, delivery: Delivery) -> AbstractContextManager[Staged]:
        """Write the rows where no reader sees them. Leaving the context drops what is unpublished.

        Staging and publishing one key again must leave each row there once, in every write mode,
        however far an earlier try got before its process died.
        """

"""`Cursor` and `Watermark`, as an extract declares them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Literal, get_args

from msgspec import Struct

from tailrace.errors import badly_defined, suggest

Distance = timedelta | int | float | Decimal
Changed = Literal["fail", "again", "ignore"]

_A_DAY = timedelta(days=1)  # More than any zone is ahead of UTC.


class Cursor(Struct, frozen=True):
    """How an extract tells new rows from those that it has loaded. Build one with a method."""

    @staticmethod
    def column(
        name: str,
        *,
        key: str | Sequence[str] = (),
        look_back: Distance | None = None,
        look_ahead: timedelta = _A_DAY,
        settle_seconds: float = 1.0,
    ) -> Cursor:
        """Rows whose value in a column has not been passed.

        `look_back` also finds rows that arrive up to that far behind. `key` tells those apart.
        A row dated more than `look_ahead` from now is rejected, since no other could follow it.
        A last line with no line end is read once its file has been still for `settle_seconds`.
        """
        keys = (key,) if isinstance(key, str) else tuple(key)
        if look_back is not None:
            size = look_back.total_seconds() if isinstance(look_back, timedelta) else look_back
            if not (isinstance(size, int | float | Decimal) and size >= 0):
                raise badly_defined(
                    f"`look_back` is a timedelta or a number, of zero or more, not {look_back!r}."
                )
            if not keys:
                raise badly_defined(
                    "`look_back` needs `key`, the columns that identify a row, to load it once."
                )
        if not (isinstance(look_ahead, timedelta) and look_ahead >= timedelta(0)):
            raise badly_defined(f"`look_ahead` is a timedelta of zero or more, not {look_ahead!r}.")
        return ColumnCursor(name, keys, look_back, _settling(settle_seconds), look_ahead)

    @staticmethod
    def files(*, settle_seconds: float = 1.0, changed: Changed = "fail") -> Cursor:
        """The files that have not been loaded.

        Each is read once it has been still for `settle_seconds`.
        `changed` says what to do about a file that changes after it was loaded.
        """
        if changed not in get_args(Changed):
            raise badly_defined(
                f"`changed` cannot be {changed!r}. {suggest(str(changed), get_args(Changed))}"
            )
        return FileCursor(_settling(settle_seconds), changed)

    @property
    def follows(self) -> str:
        """What its position is a position in."""
        return "offsets"


def _settling(seconds: float) -> float:
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise badly_defined(f"`settle_seconds` is zero or more, not {seconds!r}.")
    return seconds


class ColumnCursor(Cursor, frozen=True, repr_omit_defaults=True):  # Its repr is fingerprinted.
    name: str
    key: tuple[str, ...]
    look_back: Distance | None
    settle_seconds: float = 1.0
    look_ahead: timedelta = _A_DAY

    @property
    def follows(self) -> str:
        return f"column {self.name}"


class FileCursor(Cursor, frozen=True):
    settle_seconds: float
    changed: Changed

    @property
    def follows(self) -> str:
        return "files"


class Watermark(Struct, frozen=True):
    """The latest event time so far, less `allowed_lateness`. Rows behind it go to `.late`."""

    column: str
    allowed_lateness: timedelta = timedelta(0)

    def __post_init__(self) -> None:
        lateness = self.allowed_lateness
        if not isinstance(lateness, timedelta) or lateness < timedelta(0):
            raise badly_defined(
                f"`allowed_lateness` is a timedelta of zero or more, not {lateness!r}."
            )

"""Reads the rows that a column's values show to be new.

Below the mark's floor, every row counts as loaded. From there on, the mark has a digest of each
row that is. So rows that share the last value, or that come late, are told apart one by one. A
source may leave out what is below the floor, but the choice is made here, on the contract's types.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Scan, Source
from tailrace.errors import PermanentError
from tailrace.incremental.declarations import ColumnCursor
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.rows.reserved import PREFIX, ROW
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract

_PLACE, _VALUE = f"{PREFIX}place", f"{PREFIX}value"
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "str": str,
}


class ColumnReader(Reader):
    poll_seconds = 0.2

    def __init__(self, cursor: ColumnCursor, source: Source, contract: Contract) -> None:
        self._cursor, self._source, self._contract = cursor, source, contract
        self._column = next(it for it in contract.columns if it.name == cursor.name)
        self._spent: tuple[Mark, str] | None = None  # A mark and a version with nothing between.

    def fullness(self, mark: Mark, size: Size) -> float | None:
        version = self._source.version()
        if version and self._spent == (mark, version):
            return 0
        with TemporaryDirectory() as scratch:
            _, _, fresh = self._search(mark, size.rows, Path(scratch))
        self._spent = (mark, version) if version and fresh.is_empty() else None
        return len(fresh) / size.rows

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        scans, values, fresh = self._search(mark, size and size.rows, scratch)
        values = values.filter(pl.col(_PLACE).is_in(fresh.implode()))
        return Haul([*_picked(scans, fresh)], partial(self._mark_after, mark, values))

    def _search(
        self, mark: Mark, limit: int | None, scratch: Path
    ) -> tuple[list[Scan], pl.LazyFrame, pl.Series]:
        """What the source gave, the same in the contract's types, and the places of new rows."""
        floor, value = self._parse(mark.floor), pl.col(_VALUE)
        asked = limit and limit + sum(map(len, mark.seen.values()))
        while True:
            folder = scratch / str(asked)
            narrowed = self._source.from_value(self._contract, self._column, floor, asked, folder)
            scans = self._steady(narrowed or self._source, folder)
            values = self._typed(scans, self._identity(mark))
            if narrowed and asked:
                values = values.collect().lazy()
            window = values if floor is None else values.filter(value.is_null() | (value >= floor))
            fresh = window.select(_PLACE, _VALUE).collect()
            fresh = fresh.filter(~pl.col(_PLACE).is_in(self._loaded(mark, window).implode()))
            if len(fresh) or not (narrowed and asked) or _height(values) < asked:
                break
            asked *= 2  # Old rows that the source could not rule out have filled the answer.
        if limit and len(fresh) > limit:
            fresh = fresh.sort(_VALUE, maintain_order=True).head(limit)
        return scans, values, fresh[_PLACE].sort()

    def _steady(self, source: Source, scratch: Path) -> list[Scan]:
        """Scans that give the same rows each time, although a file may grow meanwhile."""
        scans = [it for it in source.read(self._contract, scratch) if it.frame.collect_schema()]
        if source.version() is None:
            return scans
        copies = [scratch / f"steady-{position}.arrow" for position in range(len(scans))]
        for scan, copy in zip(scans, copies, strict=True):
            scan.frame.sink_ipc(copy, mkdir=True)
        return [
            scan._replace(frame=pl.scan_ipc(copy, glob=False, hive_partitioning=False))
            for scan, copy in zip(scans, copies, strict=True)
        ]

    def _typed(self, scans: list[Scan], identity: tuple[str, ...]) -> pl.LazyFrame:
        values = Verdicts(scans, self._contract).values().with_row_index(_PLACE)
        return values.select(_PLACE, *map(pl.col, identity), self._comparable().alias(_VALUE))

    def _comparable(self) -> pl.Expr:
        value, shape = pl.col(self._column.name), self._column.shape
        if shape.kind == "float":
            return pl.when(value.is_finite()).then(value)
        return value.dt.convert_time_zone("UTC") if shape.zone else value

    def _loaded(self, mark: Mark, window: pl.LazyFrame) -> pl.Series:
        """The places of the rows that the mark has seen. Of equal rows, as many as it has."""
        places = []
        if mark.seen:
            unmatched = Counter(digest for digests in mark.seen.values() for digest in digests)
            suspect = pl.col(_VALUE).is_null()
            if values := [self._parse(text) for text in mark.seen if text]:
                suspect |= pl.col(_VALUE) <= max(values)
            elif self._column.shape.kind == "str":
                suspect |= pl.col(_VALUE) == ""
            for place, _, digest in _digests(window.filter(suspect)):
                if unmatched[digest]:
                    unmatched[digest] -= 1
                    places.append(place)
        return pl.Series(places, dtype=pl.get_index_type())

    def _mark_after(self, mark: Mark, taken: pl.LazyFrame, valid: pl.LazyFrame) -> Mark:
        # Only valid rows count: a reject with a wild value must not make later rows look old.
        highest = valid.select(self._comparable().max()).collect().item()
        high, floor = _latest(self._parse(mark.value), highest), self._parse(mark.floor)
        if high is not None:
            floor = _latest(floor, self._looking_back(high))
        if floor is not None:
            taken = taken.filter(pl.col(_VALUE).is_null() | (pl.col(_VALUE) >= floor))
        seen = {
            text: [*digests]
            for text, digests in mark.seen.items()
            if not text or floor is None or self._parse(text) >= floor
        }
        for _, value, digest in _digests(taken):
            seen.setdefault(_text(value) or "", []).append(digest)
        identity = self._identity(mark)
        return replace(mark, value=_text(high), floor=_text(floor), identity=identity, seen=seen)

    def _looking_back(self, high: Any) -> Any:
        try:
            return high - self._cursor.look_back if self._cursor.look_back else high
        except OverflowError:
            return None

    def _identity(self, mark: Mark) -> tuple[str, ...]:
        """A mark keeps to the columns that its digests are of, when the contract gains others."""
        names = [column.name for column in self._contract.columns]
        identity = mark.identity or self._cursor.key or tuple(names)
        if not {*identity} <= {*names} or self._cursor.key not in ((), identity):
            raise PermanentError(
                f"The cursor on {self._column.name!r} tells rows apart by {', '.join(identity)}, "
                "and the key or the contract has changed since. Change it back, or see "
                "`tailrace cursors --help` to reset the cursor."
            )
        return identity

    def _parse(self, text: str | None) -> Any:
        return None if text is None else _PARSERS[self._column.shape.kind](text)


def _picked(scans: list[Scan], places: pl.Series) -> Iterator[Scan]:
    """The rows at some places in the scans, each still with its row number."""
    start = 0
    for scan in scans:
        frame = scan.frame
        if ROW not in frame.collect_schema():
            frame = frame.with_row_index(ROW, scan.first_row)
        wanted = pl.col(_PLACE).is_in(places.implode())
        yield scan._replace(frame=frame.with_row_index(_PLACE, start).filter(wanted).drop(_PLACE))
        start += _height(frame) if len(scans) > 1 else 0


def _digests(values: pl.LazyFrame) -> Iterator[tuple[int, Any, str]]:
    """Each row's place, value and digest. polars' own hashes change with its version."""
    for place, *cells in values.collect().iter_rows():
        yield place, cells[-1], blake2b(msgspec.json.encode(cells), digest_size=8).hexdigest()


def _height(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def _latest(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def _text(value: object) -> str | None:
    return None if value is None else str(value)

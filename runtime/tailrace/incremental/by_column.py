"""Reads the rows that a column's values show to be new.

Below the mark's floor, every row counts as loaded. From there on, the mark has a digest of each
row that is. So rows that share the last value, or that come late, are told apart one by one. A
source may leave out what is below the floor, but the choice is made here, on the contract's types.

A reject's digest is of its raw cells, so that it is a new row once it has been corrected.
"""

import time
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

from tailrace.assets.base import Scan, Source, Tail
from tailrace.errors import PermanentError
from tailrace.incremental.declarations import ColumnCursor
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.rows.reserved import FAULT, PREFIX, ROW
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract

_REJECT = "!"  # Begins the digest of one.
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
        self._has_withheld = False  # Whether the last reading left out a line.

    def fullness(self, mark: Mark, size: Size) -> float | None:
        version = self._source.version()
        if version and self._spent == (mark, version):
            return 0
        with TemporaryDirectory() as scratch:
            _, _, fresh = self._search(mark, size.rows, Path(scratch))
        if self._has_withheld and fresh.is_empty():
            return None
        self._spent = (mark, version) if version and fresh.is_empty() else None
        return len(fresh) / size.rows

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        self._let_settle()
        scans, values, fresh = self._search(mark, size and size.rows, scratch)
        values = values.filter(pl.col(_PLACE).is_in(fresh.implode()))
        return Haul([*_picked(scans, fresh)], partial(self._mark_after, mark, scans, values))

    def _let_settle(self) -> None:
        """A finished file is taken whole, or its other rows might move the cursor past its last."""
        deadline = time.monotonic() + 2 * self._cursor.settle_seconds
        while any(map(self._is_unfinished, self._source.tails().values())):
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)

    def _search(
        self, mark: Mark, limit: int | None, scratch: Path
    ) -> tuple[list[Scan], pl.LazyFrame, pl.Series]:
        """What the source gave, the same in the contract's types, and the places of new rows."""
        self._refuse_other_query(mark)
        floor, value = self._parse(mark.floor), pl.col(_VALUE)
        asked = limit and limit + sum(map(len, mark.seen.values()))
        while True:
            folder = scratch / str(asked)
            narrowed = self._source.from_value(self._contract, self._column, floor, asked, folder)
            is_idle = limit is not None and _is_empty_folder(self._source)
            scans = [] if is_idle else self._steady(narrowed or self._source, folder)
            values = self._typed(scans, self._identity(mark))
            if narrowed and asked:
                values = values.collect().lazy()
            window = values if floor is None else values.filter(value.is_null() | (value >= floor))
            fresh = window.select(_PLACE, _VALUE).collect()
            loaded = self._loaded(mark, scans, window)
            fresh = fresh.filter(~pl.col(_PLACE).is_in(loaded.implode()))
            if len(fresh) or not (narrowed and asked) or _height(values) < asked:
                break
            asked *= 2  # Old rows that the source could not rule out have filled the answer.
        if limit and len(fresh) > limit:
            fresh = fresh.sort(_VALUE, maintain_order=True).head(limit)
        return scans, values, fresh[_PLACE].sort()

    def _refuse_other_query(self, mark: Mark) -> None:
        # `--follow` leaves a mark with no source.
        if mark.source and mark.selection not in (None, self._source.selection()):
            raise PermanentError(
                "Its query or the query's parameters have changed since its cursor last moved. "
                "See `tailrace cursors --help`: --follow goes on from there, and passes over any "
                "older rows that the query now gives, and --reset reads it all."
            )

    def _steady(self, source: Source, scratch: Path) -> list[Scan]:
        """Scans that give the same rows each time, although a file may grow meanwhile."""
        before = source.tails()
        torn = {file for file, tail in before.items() if self._is_unfinished(tail)}
        scans = [it for it in source.read(self._contract, scratch) if it.frame.collect_schema()]
        if source.version() is None:
            return scans
        copies = [scratch / f"steady-{position}.arrow" for position in range(len(scans))]
        for scan, copy in zip(scans, copies, strict=True):
            scan.frame.sink_ipc(copy, mkdir=True)
        torn |= {
            file for file, tail in source.tails().items() if self._grew(before.get(file), tail)
        }
        self._has_withheld = bool(torn)
        steady = []
        for scan, copy in zip(scans, copies, strict=True):
            frame = pl.scan_ipc(copy, glob=False, hive_partitioning=False)
            if scan.file in torn:
                frame = frame.head(max(_height(frame) - 1, 0))
            steady.append(scan._replace(frame=frame))
        return steady

    def _is_unfinished(self, tail: Tail) -> bool:
        return tail.is_midline and abs(time.time() - tail.written_at) < self._cursor.settle_seconds

    def _grew(self, before: Tail | None, after: Tail) -> bool:
        """Whether a reading between the two may have stopped in the midst of a line."""
        if before is None or before.inode != after.inode:
            return self._is_unfinished(after)
        return before.size != after.size

    def _typed(self, scans: list[Scan], identity: tuple[str, ...]) -> pl.LazyFrame:
        return self._identified(Verdicts(scans, self._contract).values(), identity)

    def _identified(self, rows: pl.LazyFrame, identity: tuple[str, ...]) -> pl.LazyFrame:
        value = self._comparable().alias(_VALUE)
        return rows.with_row_index(_PLACE).select(_PLACE, *map(pl.col, identity), value)

    def _comparable(self) -> pl.Expr:
        value, shape = pl.col(self._column.name), self._column.shape
        if shape.kind == "float":
            return pl.when(value.is_finite()).then(value)
        return value.dt.convert_time_zone("UTC") if shape.zone else value

    def _loaded(self, mark: Mark, scans: list[Scan], window: pl.LazyFrame) -> pl.Series:
        """The places of the rows that the mark has seen. Of equal rows, as many as it has."""
        places = []
        if mark.seen:
            unmatched = Counter(digest for digests in mark.seen.values() for digest in digests)
            suspect = pl.col(_VALUE).is_null()
            if values := [self._parse(text) for text in mark.seen if text]:
                suspect |= pl.col(_VALUE) <= max(values)
            elif self._column.shape.kind == "str":
                suspect |= pl.col(_VALUE) == ""
            suspects = [*_digests(window.filter(suspect))]
            has_rejects = any(digest.startswith(_REJECT) for digest in unmatched)
            raw = _raw_digests(scans, [place for place, _, _ in suspects if has_rejects])
            for place, _, typed in suspects:
                digest = raw[place] if has_rejects and unmatched[raw[place]] else typed
                if unmatched[digest]:
                    unmatched[digest] -= 1
                    places.append(place)
        return pl.Series(places, dtype=pl.get_index_type())

    def _mark_after(
        self, mark: Mark, scans: list[Scan], taken: pl.LazyFrame, valid: pl.LazyFrame
    ) -> Mark:
        # Only valid rows count: a reject with a wild value must not make later rows look old.
        highest = valid.select(self._comparable().max()).collect().item()
        high, floor = _latest(self._parse(mark.value), highest), self._parse(mark.floor)
        if high is not None:
            floor = _latest(floor, self._looking_back(high))
        identity = self._identity(mark)
        valid = self._identified(valid, identity)
        if floor is not None:
            in_window = pl.col(_VALUE).is_null() | (pl.col(_VALUE) >= floor)
            taken, valid = taken.filter(in_window), valid.filter(in_window)
        seen = {
            text: [*digests]
            for text, digests in mark.seen.items()
            if not text or floor is None or self._parse(text) >= floor
        }
        for _, value, digest in _digests_to_keep(scans, taken, valid):
            seen.setdefault(_text(value) or "", []).append(digest)
        mark = replace(mark, selection=self._source.selection())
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


def _is_empty_folder(source: Source) -> bool:
    return type(source).files is not Source.files and not source.files()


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
        yield place, cells[-1], _digest(cells)


def _digests_to_keep(
    scans: list[Scan], taken: pl.LazyFrame, valid: pl.LazyFrame
) -> Iterator[tuple[int, Any, str]]:
    """Like `_digests`, but those of the rows that did not prove valid are of their raw cells."""
    unmatched, rejects = Counter(digest for _, _, digest in _digests(valid)), {}
    for place, value, digest in _digests(taken):
        if unmatched[digest]:
            unmatched[digest] -= 1
            yield place, value, digest
        else:
            rejects[place] = value
    for place, digest in _raw_digests(scans, [*rejects]).items():
        yield place, rejects[place], digest


def _raw_digests(scans: list[Scan], places: list[int]) -> dict[int, str]:
    if not places:
        return {}
    picked = _picked(scans, pl.Series(places, dtype=pl.get_index_type()))
    frames = (scan.frame.drop(ROW, FAULT, strict=False).collect() for scan in picked)
    rows = (row for frame in frames for row in frame.iter_rows(named=True))
    cells = (sorted((k, str(cell)) for k, cell in row.items() if cell is not None) for row in rows)
    return {place: _REJECT + _digest(it) for place, it in zip(sorted(places), cells, strict=True)}


def _digest(cells: object) -> str:
    return blake2b(msgspec.json.encode(cells), digest_size=8).hexdigest()


def _height(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def _latest(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def _text(value: object) -> str | None:
    return None if value is None else str(value)

"""Reads the rows that a column's values show to be new.

Below the mark's floor, every row counts as loaded. From there on, the mark has a digest of each
row that is. So rows that share the last value, or that come late, are told apart one by one. A
source may leave out what is below the floor, but the choice is made here, on the contract's types.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Scan, Source
from tailrace.errors import PermanentError
from tailrace.incremental import cut_rows
from tailrace.incremental.declarations import ColumnCursor
from tailrace.incremental.digests import REJECT, VALUE, digests_to_keep, raw_digests, typed_digests
from tailrace.incremental.last_lines import Writers
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.incremental.snapshots import (
    PLACE,
    Snapshot,
    as_places,
    has_files,
    height,
    is_at,
    picked,
    snapshot,
)
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract

_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "str": str,
}


class _Found(NamedTuple):
    read: Snapshot
    values: pl.LazyFrame  # All its rows, in the contract's types.
    fresh: pl.Series  # The places of the new ones.
    grown: dict[str, int]  # Those among them that were taken before, cut short.


class ColumnReader(Reader):
    poll_seconds = 0.2

    def __init__(self, cursor: ColumnCursor, source: Source, contract: Contract) -> None:
        self._cursor, self._source, self._contract = cursor, source, contract
        self._column = next(it for it in contract.columns if it.name == cursor.name)
        self._writers = Writers(cursor.settle_seconds)
        # A mark and a version with nothing between them, but the last lines of some files.
        self._spent: tuple[Mark, str, set[str]] | None = None

    def fullness(self, mark: Mark, size: Size) -> float | None:
        version = self._source.version()
        if not (version and self._is_spent(mark, version)):
            with TemporaryDirectory() as scratch:
                followed = cut_rows.following_renames(mark, self._source)
                found = self._search(followed, size.rows, Path(scratch))
            if len(found.fresh) or not version:
                return len(found.fresh) / size.rows
            self._spent = mark, version, found.read.withheld
        if not (self._spent and self._spent[2]):
            return 0
        is_waiting = self._is_settling() or self._writers.doubted(self._source.tails())
        # The wait for a line may have ended since it was withheld, so that is asked last.
        return None if is_waiting or not self._is_spent(mark, version) else 0

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        # Wait a little, so that a file which has just been saved is taken whole.
        deadline = time.monotonic() + 2 * self._cursor.settle_seconds
        while self._is_settling() and time.monotonic() < deadline:
            time.sleep(0.05)
        if size is None:
            self._writers.wait_out(self._source.tails())
        mark = cut_rows.following_renames(mark, self._source)
        found = self._search(mark, size and size.rows, scratch, salvaging=size is not None)
        notices = cut_rows.retractions(mark, found.read, found.grown, self._contract)
        scans = [*picked(found.read.scans, found.fresh), *notices]
        return Haul(scans, partial(self._mark_after, mark, found))

    def _is_spent(self, mark: Mark, version: str) -> bool:
        if self._spent is None or self._spent[:2] != (mark, version):
            return False
        withheld = self._spent[2]
        return not withheld or withheld == self._writers.unfinished(self._source.tails())

    def _is_settling(self) -> bool:
        return any(map(self._writers.is_settling, self._source.tails().values()))

    def _search(
        self, mark: Mark, limit: int | None, scratch: Path, *, salvaging: bool = True
    ) -> _Found:
        self._refuse_other_query(mark)
        mark = self._identifying(mark)
        floor = self._parse(mark.floor)
        asked = limit and limit + sum(map(len, mark.seen.values()))
        while True:
            folder = scratch / str(asked)
            narrowed = self._source.from_value(self._contract, self._column, floor, asked, folder)
            source, read = narrowed or self._source, Snapshot([])
            if not has_files(source) or source.files():
                read = snapshot(source, self._contract, self._writers, folder, salvaging=salvaging)
            values = self._typed(read.scans, mark.identity)
            if narrowed and asked:
                values = values.collect().lazy()
            fresh = self._beyond(mark, read, values)
            if len(fresh) or not (narrowed and asked) or height(values) < asked:
                break
            asked *= 2  # Old rows that the source could not rule out have filled the answer.
        grown = cut_rows.grown(mark, read)
        if limit and len(fresh) > limit and not grown:  # Those might pass the rows left over.
            fresh = fresh.sort(VALUE, maintain_order=True).head(limit)
        places = [fresh[PLACE], as_places(grown.values()), *self._missed(mark, read, values)]
        return _Found(read, values, pl.concat(places).unique().sort(), grown)

    def _beyond(self, mark: Mark, read: Snapshot, values: pl.LazyFrame) -> pl.DataFrame:
        window = from_floor(values, self._parse(mark.floor))
        loaded = self._loaded(mark, read.scans, window)
        return window.select(PLACE, VALUE).filter(~is_at(loaded)).collect()

    def _missed(self, mark: Mark, read: Snapshot, values: pl.LazyFrame) -> Iterator[pl.Series]:
        """The rows that were new when their file could not be read, wherever the cursor is now."""
        for file, then in mark.unread.items():
            if mark.floor is not None and (places := read.places.get(file)):
                is_passed = pl.col(VALUE) < self._parse(mark.floor)
                own = values.filter(pl.col(PLACE).is_between(places[0], places[-1]), is_passed)
                yield self._beyond(replace(then, former=mark.former), read, own)[PLACE]

    def _refuse_other_query(self, mark: Mark) -> None:
        # `--follow` leaves a mark with no source.
        if mark.source and mark.selection not in (None, self._source.selection()):
            raise PermanentError(
                "Its query or the query's parameters have changed since its cursor last moved. "
                "See `tailrace cursors --help`: --follow goes on from there, and passes over any "
                "older rows that the query now gives, and --reset reads it all."
            )

    def _typed(self, scans: list[Scan], identity: tuple[str, ...]) -> pl.LazyFrame:
        return self._identified(Verdicts(scans, self._contract).values(), identity)

    def _identified(self, rows: pl.LazyFrame, identity: tuple[str, ...]) -> pl.LazyFrame:
        value = self._comparable().alias(VALUE)
        return rows.with_row_index(PLACE).select(PLACE, *map(pl.col, identity), value)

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
            suspect = pl.col(VALUE).is_null()
            if values := [self._parse(text) for text in mark.seen if text]:
                suspect |= pl.col(VALUE) <= max(values)
            elif self._column.shape.kind == "str":
                suspect |= pl.col(VALUE) == ""
            suspects = [*typed_digests(window.filter(suspect))]
            has_rejects = any(digest.startswith(REJECT) for digest in unmatched)
            raw = raw_digests(scans, [place for place, _, _ in suspects if has_rejects])
            for place, _, typed in suspects:
                digest = raw[place] if has_rejects and unmatched[raw[place]] else typed
                if unmatched[digest]:
                    unmatched[digest] -= 1
                    places.append(place)
            if former := self._identifying(mark).former:
                is_left = is_at({place for place, _, _ in suspects} - {*places})
                for place, _, digest in typed_digests(self._typed(scans, former).filter(is_left)):
                    if unmatched[digest]:
                        unmatched[digest] -= 1
                        places.append(place)
        return as_places(places)

    def _mark_after(self, mark: Mark, found: _Found, valid: pl.LazyFrame) -> Mark:
        mark = self._identifying(mark)
        read, identity = found.read, mark.identity
        taken, valid = found.values.filter(is_at(found.fresh)), self._identified(valid, identity)
        # Only valid rows count: a reject with a wild value must not make later rows look old.
        high = valid.select(pl.col(VALUE).max()).collect().item()
        if not found.grown:
            high = _latest(self._parse(mark.value), high)
        new_lines, doubted = cut_rows.new_notes(read, taken, valid)
        floor = self._floor_after(mark, found, valid, doubted)
        seen = {
            text: [*digests]
            for text, digests in mark.seen.items()
            if not text or floor is None or self._parse(text) >= floor
        }
        for cut_short in (mark.last_lines[file].digest for file in found.grown):
            next((it for it in seen.values() if cut_short in it), [cut_short]).remove(cut_short)
        kept = digests_to_keep(read.scans, from_floor(taken, floor), from_floor(valid, floor))
        for _, value, digest in kept:
            seen.setdefault(_text(value) or "", []).append(digest)
        then = Mark(floor=mark.floor, seen=mark.seen)
        unread = {file: mark.unread.get(file, then) for file in read.unread}
        if mark.former and not unread and _is_past(floor, self._parse(mark.former_until)):
            mark = replace(mark, former=(), former_until=None)
        return replace(
            mark,
            value=_text(high),
            floor=_text(floor),
            seen=seen,
            selection=self._source.selection(),
            last_lines=cut_rows.open_notes(mark, read, found.grown) | new_lines,
            unread=unread,
        )

    def _floor_after(
        self, mark: Mark, found: _Found, valid: pl.LazyFrame, doubted: list[Any]
    ) -> Any:
        """`doubted` are the values of lines that may be cut short, and so may be too high."""
        floor, read = self._parse(mark.floor), found.read
        top = valid.select(pl.col(VALUE).drop_nulls().top_k(len(doubted) + 1)).collect()
        sure = Counter(top.to_series()) - Counter(doubted)
        high = _latest(*sure)
        if doubted and mark.value is not None and not found.grown:  # Earlier doubts are over.
            high = _latest(high, min(self._parse(mark.value), max(doubted)))
        # The cursor must not pass a line that is held back, which follows the one before it.
        for file in read.withheld - read.unread:
            before = found.values.filter(is_at(read.places.get(file, ())[-1:]))
            bound = before.select(pl.col(VALUE).max()).collect().item()
            high = None if high is None or bound is None else min(high, bound)
        return floor if high is None else _latest(floor, self._looking_back(high))

    def _looking_back(self, high: Any) -> Any:
        try:
            return high - self._cursor.look_back if self._cursor.look_back else high
        except OverflowError:
            return None

    def _identifying(self, mark: Mark) -> Mark:
        """A mark keeps to the columns that its digests are of, until a key picks some of them."""
        names, key = [column.name for column in self._contract.columns], self._cursor.key
        mark = replace(mark, identity=mark.identity or key or tuple(names))
        if key and {*key} < {*mark.identity} and not mark.former:
            mark = replace(mark, identity=key, former=mark.identity, former_until=mark.value)
        needed = mark.former or mark.identity
        if not {*needed} <= {*names} or (key and {*key} != {*mark.identity}):
            raise PermanentError(
                f"The cursor on {self._column.name!r} has told rows apart by {', '.join(needed)}. "
                "With this key and contract it would not know which of the latest it has loaded. "
                "Change them back, or see `tailrace cursors --help` to reset the cursor."
            )
        return mark

    def _parse(self, text: str | None) -> Any:
        return None if text is None else _PARSERS[self._column.shape.kind](text)


def from_floor(values: pl.LazyFrame, floor: Any) -> pl.LazyFrame:
    value = pl.col(VALUE)
    return values if floor is None else values.filter(value.is_null() | (value >= floor))


def _is_past(floor: Any, value: Any) -> bool:
    return value is None or (floor is not None and floor > value)


def _latest(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def _text(value: object) -> str | None:
    return None if value is None else str(value)

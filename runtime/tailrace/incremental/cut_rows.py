"""A column cursor's notes of the rows that it took from lines with no line end."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Scan, Source
from tailrace.incremental.digests import REJECT, VALUE, digests_to_keep, raw_digests
from tailrace.incremental.last_lines import after_renames, checksum, is_of
from tailrace.incremental.marks import LastLine, Mark
from tailrace.incremental.snapshots import PLACE, Snapshot, is_at, notice, picked
from tailrace.rows.reserved import ROW
from tailrace_contracts import Contract

_CUT_SHORT = (
    "this row was loaded once before its line was complete, and is now loaded whole (remove the "
    "earlier one from the sinks, and raise the cursor's settle_seconds)"
)


def new_notes(
    read: Snapshot, taken: pl.LazyFrame, valid: pl.LazyFrame
) -> tuple[dict[str, LastLine], list[Any]]:
    """Of the lines that are taken now, and the values of the valid ones among them."""
    lines, values = {}, []
    files = {places[-1]: file for file in read.unended if (places := read.places.get(file))}
    if not files:
        return {}, []
    last = taken.filter(is_at(files)).collect()
    alike = valid.filter(pl.col(VALUE).is_in(last[VALUE].implode()))
    cells = raw_digests(read.scans, last[PLACE].to_list())
    for place, value, digest in digests_to_keep(read.scans, last.lazy(), alike):
        file = files[place]
        (inode, size, _, _), index = read.unended[file], len(read.places[file]) - 1
        lines[file] = LastLine(size, checksum(file, size), index, cells[place], digest, inode)
        values += [] if digest.startswith(REJECT) else [value]
    return lines, values


def following_renames(mark: Mark, source: Source) -> Mark:
    """A log may be rotated between the end of a line and the next look."""
    lost = {file: line for file, line in mark.last_lines.items() if not is_of(line, file)}
    if not lost:
        return mark
    renamed = after_renames(lost, {file: file for file in source.tails()})
    moved = {new: lost[old] for old, new in renamed.items()}
    return replace(mark, last_lines=_still_there(mark) | moved)


def open_notes(mark: Mark, read: Snapshot, grown: Mapping[str, int]) -> dict[str, LastLine]:
    """Of the lines that were taken earlier, and may yet grow."""
    return {
        file: line
        for file, line in _still_there(mark).items()
        if file not in grown and read.may_grow(file, line.index)
    }


def grown(mark: Mark, read: Snapshot) -> dict[str, int]:
    """By file, the place of a row that was taken before its line was complete."""
    places = {
        file: read.places[file][line.index]
        for file, line in _still_there(mark).items()
        if line.index < len(read.places.get(file, ()))
        and (file not in read.unended or read.unended[file].size != line.size)
    }
    cells = raw_digests(read.scans, [*places.values()])
    return {file: at for file, at in places.items() if cells[at] != mark.last_lines[file].cells}


def retractions(
    mark: Mark, read: Snapshot, grown: Mapping[str, int], contract: Contract
) -> Iterator[Scan]:
    """What has been published cannot be taken back, so a reject tells of it."""
    for file, place in grown.items():
        if not mark.last_lines[file].digest.startswith(REJECT):
            scans = picked(read.scans, [place])
            row = pl.concat(it.frame.select(pl.col(ROW).cast(pl.Int64)) for it in scans)
            yield notice(file, _CUT_SHORT, contract, row.collect().item())


def _still_there(mark: Mark) -> dict[str, LastLine]:
    lines = mark.last_lines.items()
    return {file: line for file, line in lines if is_of(line, file)}

"""One reading of a source, which gives the same rows each time although a file may grow."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from tailrace.assets.base import Notation, Scan, Source, Tail
from tailrace.assets.layout import escaped
from tailrace.incremental.last_lines import Writers
from tailrace.rows.damage import naming_damage
from tailrace.rows.records import Malformed, tabulate
from tailrace.rows.reserved import PREFIX, ROW
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract, ContractError

PLACE = f"{PREFIX}place"  # Of a row among all the scans, from 0.
Places = pl.Series | Collection[int]


@dataclass(frozen=True)
class Snapshot:
    scans: list[Scan]
    withheld: set[str] = field(default_factory=set)  # Files whose last row is left for later.
    unended: Mapping[str, Tail] = field(default_factory=dict)  # Theirs is here, with no line end.
    unread: set[str] = field(default_factory=set)  # Files of which no row could be read.

    @cached_property
    def places(self) -> dict[str | None, range]:
        """Those of the rows of each file that was read."""
        found, start = {}, 0
        for scan in self.scans:
            found[scan.file] = range(start, start := start + height(scan.frame))
        return {file: places for file, places in found.items() if file not in self.unread}

    def may_grow(self, file: str, index: int) -> bool:
        """Whether a file's row is not known to be complete."""
        rows = len(self.places.get(file, ()))
        if file in self.unended and file not in self.unread:
            return index == rows - 1
        return index >= rows and file in self.withheld | self.unread


def snapshot(
    source: Source, contract: Contract, writers: Writers, scratch: Path, *, salvaging: bool
) -> Snapshot:
    """With `salvaging`, a file that cannot be read becomes one reject."""
    if source.version() is None:
        return Snapshot(_with_columns(source.read(contract, scratch)))
    before = source.tails()
    torn, faults = writers.unfinished(before), dict[str, tuple[Source, ContractError]]()
    try:
        scans = _copied(source, contract, scratch)
    except ContractError:
        if not (has_files(source) and (salvaging or torn)):
            raise
        scans, faults = _file_by_file(source, contract, scratch / "again")
    after = source.tails()
    torn |= {file for file, tail in after.items() if writers.grew(before.get(file), tail)}
    scans = [
        it._replace(frame=it.frame.head(max(height(it.frame) - 1, 0))) if it.file in torn else it
        for it in scans
    ]
    for file, (part, fault) in faults.items():
        if file not in torn:  # Or its header, a quote or a character may just be incomplete.
            if not salvaging:
                raise fault
            scans.append(passed_over(part, fault, contract))
    unended = {file: tail for file, tail in after.items() if tail.is_midline and file not in torn}
    return Snapshot(scans, torn, unended, {*faults})


def passed_over(file: Source, error: ContractError, contract: Contract) -> Scan:
    scan = notice(file.location, f"the whole file was passed over: {error}", contract)
    # Rows are told apart by their cells, and so this one is new whenever its file changes.
    which = pl.lit(f"{file.location} {file.version()}").alias(f"{PREFIX}version")
    return scan._replace(frame=scan.frame.with_columns(which))


def notice(file: str, fault: str, contract: Contract, row: int = 1) -> Scan:
    """One reject that says what is wrong with a file."""
    rejected = tabulate([Malformed(escaped(fault))], [b"null"], contract)
    return Scan(rejected.lazy(), file, row, Notation(exact=True))


def has_files(source: Source) -> bool:
    return type(source).files is not Source.files


def as_places(places: Places) -> pl.Series:
    if isinstance(places, pl.Series):
        return places
    return pl.Series(PLACE, [*places], dtype=pl.get_index_type())


def is_at(places: Places) -> pl.Expr:
    return pl.col(PLACE).is_in(as_places(places).implode())


def picked(scans: Sequence[Scan], places: Places) -> Iterator[Scan]:
    """The rows at some places in the scans, each still with its row number."""
    start, wanted = 0, is_at(places)
    for scan in scans:
        frame = scan.frame
        if ROW not in frame.collect_schema():
            frame = frame.with_row_index(ROW, scan.first_row)
        yield scan._replace(frame=frame.with_row_index(PLACE, start).filter(wanted).drop(PLACE))
        start += height(frame) if len(scans) > 1 else 0


def height(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def _with_columns(scans: list[Scan]) -> list[Scan]:
    return [scan for scan in scans if scan.frame.collect_schema()]


def _copied(source: Source, contract: Contract, scratch: Path) -> list[Scan]:
    copies = []
    for position, scan in enumerate(_with_columns(source.read(contract, scratch))):
        copy = scratch / f"steady-{position}.arrow"
        with naming_damage([scan]):
            scan.frame.sink_ipc(copy, mkdir=True)
        copies.append(scan._replace(frame=pl.scan_ipc(copy, glob=False, hive_partitioning=False)))
    Verdicts(copies, contract)  # A typed file shows only here that it lacks a column.
    return copies


def _file_by_file(
    source: Source, contract: Contract, scratch: Path
) -> tuple[list[Scan], dict[str, tuple[Source, ContractError]]]:
    scans, faults = [], {}
    for position, name in enumerate(source.partitions()):
        file = source.partition(name)
        try:
            scans += _copied(file, contract, scratch / str(position))
        except ContractError as error:
            faults[file.location.replace(os.sep, "/")] = file, error
    return scans, faults

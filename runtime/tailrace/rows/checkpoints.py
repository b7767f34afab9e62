"""Check rows and store them, in one streaming pass."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from tailrace import partitions
from tailrace.assets.base import Scan
from tailrace.durability import Measure
from tailrace.rows.damage import naming_damage
from tailrace.rows.faults import with_condition
from tailrace.rows.forks import Branch, fork
from tailrace.rows.streams import chained
from tailrace.rows.trials import naming_rule
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract, Gate
from tailrace_contracts.gates import ExpressionGate

ZSTD_LEVEL = 1  # On tables it packs as tightly as the default, 3, in two thirds of the time.
# Writers and readers hold several batches at each stage, so their size decides the peak of memory.
# But every scan of an Arrow file maps a page or more of each batch, so they cannot be tiny either.
_ARROW_BATCH_CELLS = 400_000
_ROW_GROUP_CELLS = 600_000
SLICE_BYTES = 48 << 20
# Like KEEP_BRANCHES, and a filter stays in the engine, where it is faster than in a Python source.
_AS_WRITTEN = pl.QueryOptFlags(comm_subexpr_elim=False, predicate_pushdown=False)


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    valid_count: int
    invalid_count: int
    reasons: dict[str, int]  # Rejects by `reason_code`.
    failed_gates: dict[str, str]  # What each measured, against what it allows.
    examples: dict[str, str]  # For each `reason_code`, where it first occurs and why. No cells.


class Checked(NamedTuple):
    tally: Tally
    valid: Path
    invalid: Path
    measures: tuple[Measure, Measure]  # Of those two files.


Checker = Callable[[Sequence[Scan], Path], Checked]  # Writes in the folder that it is given.


def check(
    scans: Sequence[Scan],
    contract: Contract,
    gates: Sequence[Gate],
    *,
    valid_to: Path,
    invalid_to: Path,
) -> Tally:
    """Write each row to one of two files, in order. A file's suffix picks Parquet or Arrow."""
    for gate in gates:
        gate.verify(contract)
    verdicts = Verdicts(scans, contract)
    brakes = [scan.brake for scan in scans if scan.brake]
    valid = Branch(verdicts.valid_in, lambda rows: write({valid_to: rows}))
    invalid = Branch(verdicts.rejected_in, lambda it: write({invalid_to: verdicts.explained(it)}))
    with naming_damage(scans), naming_rule(scans, contract):
        valid_count, invalid_count = fork(verdicts.judged, valid, invalid, brakes=brakes)
    by_code = _by_code(invalid_to) if invalid_count else []
    return judge(valid_count, by_code, gates, partial(_try_condition, valid_to))


def write(frames: dict[Path, pl.LazyFrame]) -> None:
    sinks = [_sink(frame, path) for path, frame in frames.items()]
    pl.collect_all(sinks, engine="streaming", optimizations=_AS_WRITTEN)


def tally(valid: Path, invalid: Path, gates: Sequence[Gate]) -> Tally:
    return judge(_height(valid), _by_code(invalid), gates, partial(_try_condition, valid))


def _by_code(invalid: Path) -> list[tuple[Any, ...]]:
    firsts = pl.col("source_file", "source_row", "reason").first()
    by_code = scan(invalid).group_by("reason_code").agg(pl.len(), firsts).sort("reason_code")
    return by_code.collect(engine="streaming").rows()


def judge(
    valid_count: int,
    by_code: Iterable[Sequence[Any]],
    gates: Sequence[Gate],
    try_condition: Callable[[ExpressionGate], Sequence[int]],
) -> Tally:
    """A tally from any engine's counts.

    `by_code` has each code, its count, and the file, row and reason of its first reject.
    `try_condition` gives how many values a gate's condition has, and how many are false.
    """
    reasons, examples = {}, {}
    for code, count, file, row, reason in by_code:
        reasons[code] = count
        examples[code] = f"row {row}{f' of {file}' if file else ''}: {reason}"
    invalid_count = sum(reasons.values())

    failed: dict[str, str] = {}
    for gate in gates:
        why = gate.judge(valid_count, invalid_count)
        if isinstance(gate, ExpressionGate):
            why = why or _why_false(*try_condition(gate))
        if why:
            failed[gate.name] = f"{failed[gate.name]}; {why}" if gate.name in failed else why
    return Tally(
        valid_count=valid_count,
        invalid_count=invalid_count,
        reasons=reasons,
        failed_gates=failed,
        examples=examples,
    )


def scan(path: Path) -> pl.LazyFrame:
    """The rows of a checkpoint."""
    if path.suffix == partitions.SUFFIX:
        parts = [*map(scan, partitions.files_of(path))]
        return chained([part.cast(parts[0].collect_schema()) for part in parts])
    slices = path.stat().st_size // SLICE_BYTES
    if slices < 2:
        return _open(path)
    # polars reads ahead by up to a sixteenth of the machine's memory, but not past a slice's end.
    height = _height(path)
    step = height // slices + 1
    # Scans that were alike would be merged into one, and kept whole in memory.
    parts = [_open(path, start + step).slice(start) for start in range(0, height, step)]
    # For a query that needs no order, such as a sum, polars would read all the slices at once.
    # It cannot know that this function needs none.
    return pl.concat(parts).map_batches(
        _unchanged,
        streamable=True,
        predicate_pushdown=True,
        projection_pushdown=True,
        slice_pushdown=True,
        validate_output_schema=False,
    )


def _unchanged(batch: pl.DataFrame) -> pl.DataFrame:
    return batch


def _height(path: Path) -> int:
    if path.suffix == partitions.SUFFIX:
        return sum(map(_height, partitions.files_of(path)))
    return int(_open(path).select(pl.len()).collect().item())


def _open(path: Path, rows: int | None = None) -> pl.LazyFrame:
    scanner = pl.scan_parquet if path.suffix == ".parquet" else pl.scan_ipc
    return scanner(path, n_rows=rows, glob=False, hive_partitioning=False)


def _sink(frame: pl.LazyFrame, path: Path) -> pl.LazyFrame:
    width = len(frame.collect_schema())
    if path.suffix == ".parquet":
        rows = max(_ROW_GROUP_CELLS // width, 16_384)
        return frame.sink_parquet(
            path, compression_level=ZSTD_LEVEL, row_group_size=rows, lazy=True
        )
    rows = max(_ARROW_BATCH_CELLS // width, 4_096)
    # Plain strings are smaller than views, and every Arrow reader knows them.
    plain = pl.CompatLevel.oldest()
    return frame.sink_ipc(path, compat_level=plain, record_batch_size=rows, lazy=True)


def _try_condition(valid: Path, gate: ExpressionGate) -> Sequence[int]:
    held = with_condition(scan(valid), "holds", gate.condition, f"Gate {gate.name!r}", alone=True)
    return held.select(pl.len(), (~pl.col("holds")).sum()).collect(engine="streaming").row(0)


def _why_false(tried: int, broken: int) -> str | None:
    if not broken:
        return None
    if tried == 1:
        return "its condition is false, and must be true"
    return f"its condition is false for {broken:,} of {tried:,} valid rows, and must be for none"

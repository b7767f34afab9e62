"""Check rows and store them, in one streaming pass."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import polars as pl

from tailrace.assets.base import Scan
from tailrace.rows.faults import with_condition
from tailrace.rows.verdicts import KEEP_BRANCHES, Verdicts
from tailrace_contracts import Contract, Gate
from tailrace_contracts.gates import ExpressionGate

ZSTD_LEVEL = 1  # On tables it packs as tightly as the default, 3, in two thirds of the time.
# Writers and readers hold several batches at each stage, so their size decides the peak of memory.
_ARROW_BATCH_CELLS = 100_000
_ROW_GROUP_CELLS = 600_000
SLICE_BYTES = 48 << 20


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    valid_count: int
    invalid_count: int
    reasons: dict[str, int]  # Rejects by `reason_code`.
    failed_gates: dict[str, str]  # What each measured, against what it allows.
    examples: dict[str, str]  # For each `reason_code`, where it first occurs and why. No cells.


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
    valid, rejects = Verdicts(scans, contract).split()
    sinks = [_sink(valid, valid_to), _sink(rejects, invalid_to)]
    pl.collect_all(sinks, engine="streaming", optimizations=KEEP_BRANCHES)

    firsts = pl.col("source_file", "source_row", "reason").first()
    counted, by_code = pl.collect_all(
        [
            _open(valid_to).select(pl.len()),
            scan(invalid_to).group_by("reason_code").agg(pl.len(), firsts).sort("reason_code"),
        ],
        engine="streaming",
    )
    reasons, examples = {}, {}
    for code, count, file, row, reason in by_code.rows():
        reasons[code] = count
        examples[code] = f"row {row}{f' of {file}' if file else ''}: {reason}"
    valid_count, invalid_count = counted.item(), sum(reasons.values())

    failed: dict[str, str] = {}
    for gate in gates:
        if why := gate.judge(valid_count, invalid_count) or _evaluate(gate, valid_to):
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
    whole, slices = _open(path), path.stat().st_size // SLICE_BYTES
    if slices < 2:
        return whole
    # polars reads ahead by up to a sixteenth of the machine's memory, but not past a slice's end.
    height = whole.select(pl.len()).collect().item()
    step = height // slices + 1
    return pl.concat(whole.slice(start, step) for start in range(0, height, step))


def _open(path: Path) -> pl.LazyFrame:
    scanner = pl.scan_parquet if path.suffix == ".parquet" else pl.scan_ipc
    return scanner(path, glob=False, hive_partitioning=False)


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


def _evaluate(gate: Gate, valid: Path) -> str | None:
    if not isinstance(gate, ExpressionGate):
        return None
    held = with_condition(scan(valid), "holds", gate.condition, f"Gate {gate.name!r}", alone=True)
    tally = held.select(pl.len(), (~pl.col("holds")).sum())
    tried, broken = tally.collect(engine="streaming").row(0)
    if not broken:
        return None
    if tried == 1:
        return "its condition is false, and must be true"
    return f"its condition is false for {broken:,} of {tried:,} valid rows, and must be for none"

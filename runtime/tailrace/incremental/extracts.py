"""An attempt at an extract that has a cursor. It records where the cursor is to move."""

from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from tailrace import rows
from tailrace.assets.base import Source, Subscription
from tailrace.core.graph import Port
from tailrace.core.records import Progress, Rows
from tailrace.engine import row_steps
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.errors import PermanentError
from tailrace.incremental.by_column import ColumnReader
from tailrace.incremental.by_file import FileReader
from tailrace.incremental.declarations import ColumnCursor, FileCursor, Watermark
from tailrace.incremental.holds import sinks_after
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Reader
from tailrace.incremental.rereading import refuse_other_rows, rereader
from tailrace.plan.model import RowWork
from tailrace.rows.checkpoints import write
from tailrace_contracts import ContractError


def reader_for(work: RowWork, source: Source) -> Reader:
    cursor, contract = work.cursor, work.outputs["result"]
    if isinstance(cursor, ColumnCursor):
        return ColumnReader(cursor, source, contract)
    if isinstance(cursor, FileCursor):
        return FileReader(cursor, source, contract)
    assert isinstance(source, Subscription)
    return source.subscribe(contract)


def read(activity: Activity, work: RowWork) -> Fields:
    run, step = activity.run, activity.task.step
    assert run.holds is not None and work.cursor is not None
    before, first = run.holds.mark(step.id), run.holds.to_repeat.get(step.id)
    refuse_other_source(before, work.cursor.follows, step.location)
    _refuse_other_sinks(before, sinks_after(run.plan, run.state.graph, step.id))
    with ExitStack() as stack:
        scratch = stack.enter_context(run.checkpoints.scratch())
        supply, source = run.supply, run.assets.sources[step.asset or ""]
        if first:
            reader = stack.enter_context(closing(rereader(work, source, first.mark)))
        elif supply:
            reader = stack.enter_context(supply.borrow(step.id))
        else:
            reader = stack.enter_context(closing(reader_for(work, source)))
        check = row_steps.checker(activity, "result")
        try:
            haul = reader.take(before, supply.size if supply else None, scratch)
            if supply:
                reader.read_ahead(check, supply.scratch)
            found = haul.checked or check(haul.scans, scratch)
        except ContractError:
            # A stream must get past a bad file. Finding which it is takes a second reading.
            salvaged = reader.salvage(before, supply.size, scratch / "again") if supply else None
            if salvaged is None:
                raise
            haul, found = salvaged, check(salvaged.scans, scratch)
        checked = row_steps.adopt(activity, "result", found)
        valid = rows.scan(run.checkpoints.fetch(checked.valid.path))
        outputs, watermark = {"result": checked}, before.watermark
        if work.watermark:
            outputs = _set_late_aside(activity, checked, work.watermark, watermark, scratch)
            watermark = _advanced(watermark, work.watermark, valid)
        if first:
            refuse_other_rows(first, outputs)
        after = replace(
            first.mark if first else haul.mark_after(valid),
            follows=work.cursor.follows,
            source=step.location,
            run_id=run.state.run_id,
            watermark=watermark,
        )
        # In a file, since it can be large and holds values, neither of which suits an event.
        (file := scratch / "mark.json").write_text(after.encode(), encoding="utf-8")
        mark = run.checkpoints.adopt(file, f"{activity.task.key}.mark")
    run.holds.reached[mark.path] = after
    progress = Progress(mark, watermark, before.watermark)
    return {"outputs": outputs, "files": (mark,), "progress": progress}


def refuse_other_source(mark: Mark, follows: str, location: str | None) -> None:
    see = "See `tailrace cursors --help`"
    if mark.follows not in ("", follows):
        raise PermanentError(
            f"Its cursor has followed {mark.follows}, and cannot now follow {follows}. {see} to "
            "reset it."
        )
    if mark.source not in (None, location):
        raise PermanentError(
            f"Its cursor belongs to {mark.source}, and the asset is now {location}. {see}: "
            "--follow goes on if that is the same data, and --reset reads it all."
        )


def _refuse_other_sinks(mark: Mark, sinks: tuple[str, ...]) -> None:
    if mark.sinks is not None and (new := [it for it in sinks if it not in mark.sinks]):
        raise PermanentError(
            f"The rows that its cursor has passed were not loaded into {new[0]}, which would get "
            "only newer ones. See `tailrace cursors --help`: --follow goes on if that is what you "
            "want, and --reset reads it all, for every sink."
        )


def _advanced(current: datetime | None, rule: Watermark, valid: pl.LazyFrame) -> datetime | None:
    latest = valid.select(pl.col(rule.column).max() - rule.allowed_lateness).collect().item()
    if latest is None or (current is not None and latest <= current):
        return current
    return datetime.fromisoformat(latest.isoformat())  # With an offset, as the log gives it back.


def _set_late_aside(
    activity: Activity, checked: Rows, rule: Watermark, watermark: datetime | None, scratch: Path
) -> dict[str, Rows]:
    run, step_id = activity.run, activity.planned.id
    valid = rows.scan(run.checkpoints.fetch(checked.valid.path))
    is_late = pl.lit(False)
    if watermark is not None:
        column = pl.col(rule.column)
        is_late = column < pl.lit(watermark).cast(valid.collect_schema()[rule.column])
    count = valid.filter(is_late).select(pl.len()).collect().item() if watermark else 0
    frames = {
        Port(step_id, "late"): valid.filter(is_late),
        Port(step_id, "late", True): rows.scan(run.checkpoints.fetch(checked.invalid.path)).head(0),
    }
    if count:
        frames[Port(step_id, "result")] = valid.filter(~is_late)
    files = [scratch / f"split-{n}{row_steps.suffix_of(run, it)}" for n, it in enumerate(frames)]
    write(dict(zip(files, frames.values(), strict=True)))
    late, none, *rest = (
        run.checkpoints.adopt(it, f"{activity.task.key}.{it.stem}") for it in files
    )
    if rest:
        checked = replace(checked, valid=rest[0], valid_count=checked.valid_count - count)
    aside = Rows(
        contract=checked.contract, valid=late, invalid=none, valid_count=count, invalid_count=0
    )
    return {"result": checked, "late": aside}

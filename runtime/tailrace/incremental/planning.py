"""Checks cursors and watermarks against their contracts, their sources and the loads after them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from tailrace.assets.base import Source, Subscription
from tailrace.core.graph import Port
from tailrace.diagnostics import Code, Diagnostic
from tailrace.errors import suggest, with_article
from tailrace.incremental.declarations import ColumnCursor, Cursor, FileCursor, Watermark
from tailrace.plan.assets import placeholders
from tailrace.plan.model import PlannedStep, Work
from tailrace.plan.problems import Problem
from tailrace.plan.step_options import StepOptions
from tailrace_contracts import Column, Contract

_DISTANCES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (int, float),
    "decimal": (int, Decimal),
    "date": (timedelta,),
    "datetime": (timedelta,),
    "str": (),
}


def plan_cursor(options: StepOptions, contract: Contract, source: Source | None) -> Cursor | None:
    """The cursor of an extract. `source` is None if a function reads its rows."""
    cursor = Cursor.column(options.cursor) if isinstance(options.cursor, str) else options.cursor
    if isinstance(source, Subscription):
        if cursor is not None:
            raise _bad("This source keeps its own position.", "Remove `cursor`.")
        cursor = Cursor()
    elif cursor is not None:
        _check_cursor(cursor, contract, source)
    if cursor is not None and (options.reuse or options.partitioned):
        option = "reuse" if options.reuse else "partitioned"
        raise _bad(f"An extract that reads only what is new cannot have `{option}`.", "Remove it.")
    if options.watermark is not None:
        _check_watermark(options.watermark, contract, cursor)
    return cursor


def review(
    steps: Sequence[PlannedStep], works: Mapping[str, Work], assets: Mapping[str, Mapping[str, Any]]
) -> Iterator[Diagnostic]:
    """What would lose rows, given that some extracts read only what is new."""
    intakes = (intake for planned in steps if planned.rows for intake in planned.rows.intakes)
    taken = {feed.port for intake in intakes for feed in intake.feeds}
    fed_by: dict[str, str] = {}
    for planned in steps:
        rows, work = planned.rows, works[planned.id]
        if rows is None:
            continue
        feeds = (feed.port.step for intake in rows.intakes for feed in intake.feeds)
        origin = planned.id if rows.cursor else next((fed_by[s] for s in feeds if s in fed_by), "")
        if not origin:
            continue
        fed_by[planned.id] = origin
        found = []
        if rows.watermark and Port(planned.id, "late") not in taken:
            message = "Nothing takes its late rows, so they would be lost."
            found.append(Problem(Code.BAD_BINDING, message, f"Add a Load of {planned.id}.late."))
        if not rows.replayable:
            message = (
                "Its source cannot be replayed. If the process dies or the stream fails, the "
                "records that were taken from it and not yet checkpointed are lost."
            )
            remedy = "For exactly once, read a folder, a table or Kafka."
            found.append(Problem(Code.NOT_REPLAYABLE, message, remedy, severity="warning"))
        if planned.kind == "load" and work.location and work.call is None and not work.shares:
            found.append(_drops_earlier_rows(origin, work, assets[planned.step.asset or ""]))
        for problem in found:
            yield replace(problem.diagnostic, step_id=planned.id, source=planned.source)


def _drops_earlier_rows(origin: str, work: Work, options: Mapping[str, Any]) -> Problem:
    """It is only a warning where each run may well have a place of its own."""
    is_sure = options.get("write_mode") == "overwrite" and not placeholders(options)
    outcome = "each run would replace" if is_sure else "a run may fail, or replace"
    return Problem(
        Code.DROPS_EARLIER_ROWS,
        f"{origin!r} reads only what is new, and this load does not add to what {work.location} "
        f"holds, so {outcome} the rows of earlier ones.",
        "To keep them all, set the asset's write_mode to 'append' or 'merge'.",
        severity="error" if is_sure else "warning",
    )


def _check_cursor(cursor: object, contract: Contract, source: Source | None) -> None:
    if not isinstance(cursor, ColumnCursor | FileCursor):
        remedy = "Give a column's name, Cursor.column(...) or Cursor.files()."
        raise _bad(f"`cursor` cannot be {with_article(type(cursor))}.", remedy)
    if source is None:
        raise _bad("A function asset cannot have a cursor.", "Bind it to a table or to files.")
    if isinstance(cursor, FileCursor):
        if type(source).files is Source.files:
            raise _bad("Cursor.files() needs an asset of files.", "Use Cursor.column(...).")
        return
    for name in cursor.key:
        _column(contract, name, "The cursor's key")
    kind = _ordered_column(contract, cursor.name, "The cursor", [*_DISTANCES]).shape.kind
    if cursor.look_back is not None and not isinstance(cursor.look_back, _DISTANCES[kind]):
        wanted = " or ".join(each.__name__ for each in _DISTANCES[kind])
        raise _bad(
            f"`look_back` cannot be {with_article(type(cursor.look_back))}, since the column "
            f"{cursor.name!r} is a {kind}.",
            f"Give a {wanted}." if wanted else "Remove it.",
        )


def _check_watermark(watermark: object, contract: Contract, cursor: Cursor | None) -> None:
    if not isinstance(watermark, Watermark):
        remedy = "Write Watermark(COLUMN, allowed_lateness=timedelta(...))."
        raise _bad(f"`watermark` cannot be {with_article(type(watermark))}.", remedy)
    if cursor is None:
        raise _bad("A watermark is kept with a cursor, and this extract has none.", "Give it one.")
    _ordered_column(contract, watermark.column, "The watermark", ["datetime"])


def _ordered_column(contract: Contract, name: str, what: str, kinds: Sequence[str]) -> Column:
    column = _column(contract, name, what)
    if column.shape.kind not in kinds:
        message = f"{what} names {name!r}, which is a {column.shape}."
        raise _bad(message, f"Choose a column of {', '.join(kinds)}.")
    if column.shape.nullable or not column.required:
        message = f"{what} names {name!r}, which a row of {contract.name} may lack."
        raise _bad(message, "Declare it without None and without a default.")
    return column


def _column(contract: Contract, name: str, what: str) -> Column:
    columns = {column.name: column for column in contract.columns}
    if name not in columns:
        message = f"{what} names {name!r}, which is not a column of {contract.name}."
        raise _bad(message, suggest(str(name), columns))
    return columns[name]


def _bad(message: str, remedy: str) -> Problem:
    return Problem(Code.BAD_OPTION, message, remedy)

"""Runs a target once for each value in a range, under ids that make doing it again harmless."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import count, islice, product, takewhile
from typing import Any, Literal, TypedDict

import trio
from msgspec import Struct

from tailrace.engine.launcher import Launcher
from tailrace.engine.request import Control, PickedId
from tailrace.engine.result import RunFailed, RunResult
from tailrace.engine.threads import to_completion
from tailrace.errors import ConfigurationError
from tailrace.incremental.marks import spelt
from tailrace.options import refuse_unknown
from tailrace.plan.model import Plan

MOST_RUNS = 100_000
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PARSERS: dict[str, Callable[[str], Any]] = {
    r"-?\d+": int,
    r"\d{4}-\d\d-\d\d": date.fromisoformat,
    r"\d{4}-\d\d-\d\d[T ].+": datetime.fromisoformat,
}


class Partition(Struct, frozen=True):
    params: Mapping[str, Any]  # Those that vary.
    run_id: str
    # "done" if it had succeeded before, and "pending" if the backfill stopped before it.
    status: Literal["succeeded", "failed", "cancelled", "done", "pending"] = "pending"


class BackfillOptions(TypedDict, total=False):
    params: Mapping[str, Any] | None  # The same for every run.
    parallel: int
    keep_going: bool  # Past a run that fails.
    name: str | None  # Begins each run's id. A new one does the whole range anew.
    on_progress: Callable[[Partition, int, int], object]  # Also told how many have ended, of all.
    raise_on_failure: bool


class BackfillResult(Struct, frozen=True):
    partitions: tuple[Partition, ...]
    first_failure: RunResult[Any] | None = None

    @property
    def success(self) -> bool:
        return all(each.status in ("succeeded", "done") for each in self.partitions)

    def raise_for_failure(self) -> None:
        if self.first_failure:
            raise RunFailed(self.first_failure)


class Backfill:
    def __init__(
        self, plan: Plan, over: Mapping[str, Iterable[Any]], options: BackfillOptions
    ) -> None:
        refuse_unknown(options, BackfillOptions.__optional_keys__, "backfill()")
        self._plan, self._options = plan, options
        self._fixed = dict(options.get("params") or {})
        self._parallel = options.get("parallel", 1)
        if not (isinstance(self._parallel, int) and self._parallel >= 1):
            raise ConfigurationError(f"`parallel` is a count of runs, not {self._parallel!r}.")
        if not over or over.keys() & self._fixed.keys():
            raise ConfigurationError(
                "A backfill needs a range for one or more params, and a value for the others, as "
                "in day=2026-01-01..2026-03-31."
            )
        ranges = [[*islice(self._values(*pair), MOST_RUNS + 1)] for pair in over.items()]
        prefix = options.get("name") or f"{plan.id}.{plan.profile.name}"
        partitions = {}
        for values in product(*ranges):
            params = dict(zip(over, values, strict=True))
            run_id = ".".join([prefix, *spelt(self._fixed | params)])
            partitions[run_id] = Partition(params, run_id)
            if len(partitions) > MOST_RUNS:
                raise ConfigurationError(f"That is over {MOST_RUNS:,} runs. Split the range.")
        self._partitions = [*partitions.values()]
        self._running: set[Control] = set()
        self._ended = 0
        self._failure: RunResult[Any] | None = None
        self._error: Exception | None = None

    async def carry_out(self, launcher: Launcher, control: Control) -> BackfillResult:
        def pass_on() -> None:
            for running in [*self._running]:
                running.follow(control)

        control.notify = pass_on
        queue = iter(range(len(self._partitions)))
        async with trio.open_nursery() as nursery:
            for _ in self._partitions[: self._parallel]:
                nursery.start_soon(self._work, queue, launcher, control)
        if self._error:
            raise self._error
        return BackfillResult(tuple(self._partitions), self._failure)

    async def _work(self, queue: Iterator[int], launcher: Launcher, control: Control) -> None:
        for index in queue:
            halted = self._failure and not self._options.get("keep_going")
            if halted or self._error or control.cause or control.aborted:
                return
            own = Control()
            self._running.add(own)
            own.follow(control)
            try:
                await self._run(index, launcher, own)
            except Exception as error:  # The runs beside it are left to finish.
                self._error = self._error or error
            finally:
                self._running.remove(own)

    async def _run(self, index: int, launcher: Launcher, control: Control) -> None:
        partition = self._partitions[index]
        before = await to_completion(launcher.log.find, partition.run_id)
        params = self._fixed | dict(partition.params)
        result = await launcher.execute(
            self._plan, {"run_id": PickedId(partition.run_id), "params": params}, control
        )
        if result.status == "unfinished":
            return
        status = "done" if before and before.status == "succeeded" else result.status
        self._partitions[index] = partition = Partition(partition.params, partition.run_id, status)
        self._ended += 1
        if not result.success:
            self._failure = self._failure or result
        if tell := self._options.get("on_progress"):
            tell(partition, self._ended, len(self._partitions))

    def _values(self, name: str, given: Iterable[Any]) -> Iterable[Any]:
        if isinstance(given, str):
            values = parse_range(given)
            if values is None:
                raise ConfigurationError(
                    f"The param {name!r} needs a list, or a range of dates, times or whole "
                    f"numbers such as 2026-01-01..2026-03-31, not {given!r}."
                )
            declared = self._plan.params.get(name)
            return map(str, values) if declared and declared.type is str else values
        if not isinstance(given, Iterable):
            raise ConfigurationError(f"The param {name!r} needs a list or a range of values.")
        return given


def parse_range(text: str) -> Iterator[Any] | None:
    """The values of FIRST..LAST[..STEP], both ends included. None if the text is not one."""
    first, dots, rest = text.partition("..")
    last, _, step = rest.partition("..")
    parse = next((it for form, it in _PARSERS.items() if re.fullmatch(form, first)), None)
    if not (dots and parse):
        return None
    try:
        start, end = parse(first), parse(last)
        if end < start:
            raise ValueError("it ends before it begins")
        nth = _stepping(start, step or {int: "1", date: "1d", datetime: "1h"}[type(start)])
    except (ValueError, TypeError, OverflowError) as error:
        raise ConfigurationError(
            f"The range {text} cannot be used: {error}. Write FIRST..LAST or FIRST..LAST..STEP, "
            "as in 2026-01-01..2026-03-31, 2026-01-01..2026-12-01..1mo or 1..100..10."
        ) from None
    return takewhile(lambda value: value <= end, _until_the_calendar_ends(map(nth, count())))


def _stepping(start: Any, step: str) -> Callable[[int], Any]:
    units = {int: "()", date: "(d|w|mo)", datetime: "(s|m|h|d|w|mo)"}[type(start)]
    found = re.fullmatch(rf"([1-9]\d*){units}", step)
    if found is None:
        raise ValueError(f"{step!r} is not a step for it")
    size, unit = int(found[1]), found[2]
    if unit != "mo":
        stride = timedelta(**{_UNITS[unit]: size}) if unit else size
        return lambda n: start + n * stride
    if start.day > 28:
        raise ValueError(f"not every month has a day {start.day}")

    def month(n: int) -> Any:
        year, index = divmod(start.year * 12 + start.month - 1 + n * size, 12)
        return start.replace(year=year, month=index + 1)

    return month


def _until_the_calendar_ends(values: Iterator[Any]) -> Iterator[Any]:
    with suppress(ValueError, OverflowError):
        yield from values

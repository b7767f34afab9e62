"""Runs a target once for each value in a range, under ids that make doing it again harmless."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, product
from typing import Any, Literal, TypedDict

import trio
from msgspec import Struct

from tailrace.engine.arguments import refuse_unknown_params
from tailrace.engine.launcher import Launcher
from tailrace.engine.request import Control, PickedId
from tailrace.engine.result import RunFailed, RunResult
from tailrace.engine.threads import to_completion
from tailrace.errors import ConfigurationError
from tailrace.incremental.holds import cursor_name
from tailrace.incremental.marks import spelt
from tailrace.incremental.ranges import parse_range
from tailrace.options import refuse_unknown
from tailrace.plan.assets import placeholders, revealed
from tailrace.plan.model import Plan

MOST_RUNS = 100_000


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
        refuse_unknown_params(plan, [*over, *self._fixed])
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
        self._refuse_overwriting()
        self._refuse_shared_cursors()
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

    def _refuse_overwriting(self) -> None:
        for load in (it.step for it in self._plan.steps if it.kind == "load"):
            options = self._plan.profile.assets[load.asset or ""]
            if options.get("write_mode") != "overwrite" and not options.get("where"):
                continue
            if clash := self._two_alike(partial(self._place, load.asset or "")):
                first, second, name = clash
                raise ConfigurationError(
                    f"The load {load.id!r} overwrites the asset {load.asset!r}, so run "
                    f"{second} would replace the rows of {first}. Give each run its "
                    f"own place: put {{{name}}} in a 'path', or for a table :{name} in the 'where' "
                    "of write_mode 'overwrite_partitions'. Or use 'append' or 'merge'."
                )

    def _refuse_shared_cursors(self) -> None:
        for extract in self._plan.cursors:
            if clash := self._two_alike(partial(cursor_name, self._plan, extract)):
                first, second, name = clash
                raise ConfigurationError(
                    f"The extract {extract.id!r} reads only what is new, so run {first} would "
                    f"leave no rows for {second}. Give each run its own rows: put {{{name}}} in "
                    f"the asset's 'path', or :{name} in its query. Or backfill without the cursor."
                )

    def _two_alike(self, key: Callable[[Mapping[str, Any]], str]) -> tuple[str, str, str] | None:
        """The ids of the first two runs whose params have the same key, and one that differs."""
        firsts: dict[str, Partition] = {}
        for run in self._partitions:
            first = firsts.setdefault(key(self._fixed | dict(run.params)), run)
            if first is not run:
                name = max(run.params, key=lambda it: run.params[it] != first.params[it])
                return first.run_id, run.run_id, name
        return None

    def _place(self, asset: str, params: Mapping[str, Any]) -> str:
        options = self._plan.profile.assets[asset]
        try:
            filled = revealed(asset, options, params)
        except ConfigurationError:  # Only a run gives its params their types and defaults.
            return repr([params.get(name) for name in placeholders(options)])
        return repr((filled.get("path"), filled.get("parameters")))

    def _values(self, name: str, given: Iterable[Any]) -> Iterable[Any]:
        if isinstance(given, str):
            declared = self._plan.params.get(name)
            values = parse_range(given, declared and declared.type)
            if values is None:
                raise ConfigurationError(
                    f"The param {name!r} needs a list, or a range of dates, times or whole "
                    f"numbers such as 2026-01-01..2026-03-31, not {given!r}."
                )
            return values
        if not isinstance(given, Iterable):
            raise ConfigurationError(f"The param {name!r} needs a list or a range of values.")
        return given

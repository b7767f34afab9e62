"""One life of a stream: it waits for rows, runs a batch, and waits again.

There is one batch at a time, and a reader takes in no more than two ahead. So a slow sink slows
the source.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from math import inf
from typing import Any

import trio
from msgspec.structs import replace

from tailrace.core.records import ErrorInfo, Streamed
from tailrace.engine.admission import Admission
from tailrace.engine.failures import Failure
from tailrace.engine.launcher import Launcher
from tailrace.engine.loops import settled
from tailrace.engine.pruning import files_of_query
from tailrace.engine.request import Control, PickedId, RunOptions
from tailrace.engine.result import RunResult
from tailrace.engine.threads import Job, to_completion
from tailrace.errors import RunRefused
from tailrace.incremental.extracts import reader_for, refuse_other_source
from tailrace.incremental.holds import cursor_name, holds_a_cursor
from tailrace.incremental.marks import CURSOR, Mark, spelt
from tailrace.incremental.readers import Reader, Size
from tailrace.options import parse_options
from tailrace.plan.assets import bind
from tailrace.plan.model import Plan
from tailrace.streams import planning
from tailrace.streams.iterator import IteratorSource
from tailrace.streams.ledger import Ledger
from tailrace.streams.memory import BATCHES_BETWEEN_RELEASES, release_free_memory
from tailrace.streams.settings import Settings, StreamOptions, StreamResult
from tailrace.streams.supply import Supply


class _Forwarding(Control):
    """The query's own. Cancelling it asks the stream to stop, and leaves its step to do so."""

    def __init__(self, stream: Control) -> None:
        super().__init__()
        self._stream = stream

    def cancel(self, cause: str) -> None:
        self._stream.cancel(cause)


class Query:
    def __init__(self, plan: Plan, options: StreamOptions) -> None:
        self._settings = parse_options(Settings, dict(options), "stream()")
        planning.check(plan)
        self._plan = plan
        self._fleeting = [it.id for it in plan.cursors if it.rows and not it.rows.replayable]
        self._batches = 0
        self._last: RunResult[Any] | None = None
        self._marks: dict[str, Mark] = {}
        self._stopping = trio.Event()
        self._batch_control = Control()

    async def carry_out(self, launcher: Launcher, control: Control) -> StreamResult:
        self._launcher, self._control = launcher, control
        self._context = copy_context()  # Each batch has a trace of its own, not the query's.
        self._loop = launcher.host.engine_loop(launcher.caller)
        own = _Forwarding(control)

        def react() -> None:
            if control.aborted:
                self._batch_control.abort()
                own.abort()
            with suppress(trio.RunFinishedError):
                self._loop.call_soon(self._stopping.set)

        control.notify = react
        if control.cause or control.aborted:
            react()
        await to_completion(self._bind)
        ledger = await self._next_query()
        self._files = files_of_query(launcher.host.folder, ledger.run_id)
        query = await launcher.execute(
            planning.query_plan(self._plan, self._step), self._options(ledger, None), own
        )
        return StreamResult(query=query, batches=self._batches, last_batch=self._last)

    def _bind(self) -> None:
        plan, launcher = self._plan, self._launcher
        self._log = launcher.log  # A closing Runtime waits for the stream, but lends no log.
        options: RunOptions = {"params": self._settings.params}
        self._params = params = Admission(
            plan, self._log, launcher.host.folder, (), options
        ).params()
        self._assets = bind(plan, params)
        self._name = ".".join([plan.id, plan.profile.name, *spelt(params)])
        self._cursors = {it.id: CURSOR + cursor_name(plan, it, params) for it in plan.cursors}

    async def _next_query(self) -> Ledger:
        """First delivers the hooks of a query whose process died, and clears up after it."""
        ledger = await self._ledger("query")
        while record := await to_completion(ledger.current):
            if record.status == "running":
                raise RunRefused(
                    f"The stream {self._name} is running already. Stop it with "
                    f"`tailrace cancel {record.run_id}`."
                )
            if record.status == "interrupted":
                ended = planning.query_plan(self._plan, _never_began)
                await self._launcher.execute(ended, self._options(ledger, None), Control())
            await to_completion(files_of_query(self._launcher.host.folder, record.run_id).sweep)
            await to_completion(ledger.advance)
        return ledger

    async def _step(self) -> str:
        """The query's step, which may be on any loop. Gives the reason for ending."""
        pumping = self._context.run(self._loop.spawn, self._pump)
        await settled(pumping)
        return pumping.result()

    async def _pump(self) -> str:
        settings = self._settings
        ledger = await self._ledger("batch")
        size = Size(settings.batch_rows, settings.batch_files)
        supply = Supply(self._open_readers(), size, self._files)
        try:
            if left := await to_completion(ledger.current):  # By the last query.
                is_over = left.status == "succeeded" or left.remains
                # One that holds no cursor has been given up, by a reset or to a later run.
                if is_over or not await to_completion(
                    holds_a_cursor, self._log, self._plan.id, left.run_id
                ):
                    await to_completion(ledger.advance)
                else:
                    await self._run_batch(ledger, supply)
            await to_completion(self._read_marks)
            while self._batches != settings.max_batches:
                if cause := await self._wait_for_rows(supply):
                    break
                await self._run_batch(ledger, supply)
            else:
                cause = "it has run its batches"
            await self._flush(ledger, supply)
            return cause
        finally:
            await to_completion(supply.close)

    def _open_readers(self) -> dict[str, Reader]:
        readers = {}
        for planned in self._plan.cursors:
            source = self._assets.sources[planned.step.asset or ""]
            assert planned.rows is not None
            if isinstance(source, IteratorSource):
                library = self._plan.async_library or source.async_library
                loop = self._launcher.host.coroutine_loop(library, self._launcher.caller)
                contract, rows = planned.rows.outputs["result"], self._settings.batch_rows
                readers[planned.id] = source.start(contract, loop, rows)
            else:
                readers[planned.id] = reader_for(planned.rows, source)
        return readers

    async def _wait_for_rows(self, supply: Supply) -> str | None:
        """Returns when a batch is due, or else with the reason for ending."""
        settings, readers, due = self._settings, supply.readers.values(), inf
        while not self._stopping.is_set():
            has_ended, began = all(reader.has_ended for reader in readers), time.monotonic()
            found = await self._look(supply)
            if found is None:
                break
            cost = time.monotonic() - began
            if fullest := max(share or 0 for share in found):
                due = min(due, trio.current_time() + settings.batch_seconds)
                if fullest >= 1 or has_ended or trio.current_time() >= due:
                    return None
            elif has_ended:
                return "its source has ended"
            elif settings.until_idle and None not in found:
                return "nothing more is waiting"
            else:
                due = inf
            # However long looking takes, an idle stream spends most of its time asleep.
            pause = settings.poll_seconds or max(min(it.poll_seconds for it in readers), 2 * cost)
            with trio.move_on_at(min(due, trio.current_time() + pause)):
                await self._stopping.wait()
        return self._control.cause or "it was abandoned"

    async def _look(self, supply: Supply) -> list[float | None] | None:
        """How full each reader's next batch is. None if the stream is stopped first."""
        found = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._once_stopping, 0, nursery.cancel_scope.cancel)
            found = await Job(lambda: [self._fullness(supply, it) for it in supply.readers]).run()
            nursery.cancel_scope.cancel()
        return found

    def _fullness(self, supply: Supply, step_id: str) -> float | None:
        mark, work = self._marks[step_id], self._plan.by_id[step_id].rows
        assert work is not None and work.cursor is not None
        try:
            location = self._assets.graph.by_id[step_id].location
            refuse_other_source(mark, work.cursor.follows, location)
            with supply.borrow(step_id) as reader:
                return reader.fullness(mark, supply.size)
        except Exception:
            return 1  # The batch meets the same fault, where retries and hooks apply to it.

    async def _flush(self, ledger: Ledger, supply: Supply) -> None:
        """Publish what has been taken from sources that will not give it again."""
        for step_id in self._fleeting:
            await to_completion(supply.readers[step_id].close)
        while (
            (self._last is None or self._last.success)
            and not self._control.aborted
            and any(self._fullness(supply, step_id) for step_id in self._fleeting)
        ):
            await self._run_batch(ledger, supply)

    async def _run_batch(self, ledger: Ledger, supply: Supply, *, again: bool = False) -> None:
        control = self._batch_control = Control()
        if self._control.aborted:
            return
        # Giving up on a batch would lose what waits behind it, if that cannot be read again.
        grace = inf if self._fleeting else self._plan.profile.execution.grace_seconds
        error = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._once_stopping, grace, lambda: control.follow(self._control))
            try:
                options: RunOptions = {**self._options(ledger, ledger.number), "supply": supply}
                self._last = await self._launcher.execute(self._plan, options, control)
            except Exception as raised:  # Or the nursery would wrap it.
                error = raised
            nursery.cancel_scope.cancel()
        if error:
            raise error
        assert self._last is not None
        if self._last.success:
            self._batches += 1
            await to_completion(self._move_on, ledger)
        elif self._last.status == "failed":
            fault = _error_of(self._last)
            if fault.type != "KeyboardInterrupt" or again:
                raise Failure(fault)
            # Ctrl-C also ends whatever polars is computing, which is no fault of the batch.
            await self._run_batch(ledger, supply, again=True)
        else:  # It was cancelled, and the next start finishes it.
            self._control.cancel(f"run {self._last.run_id} was cancelled")
            self._stopping.set()

    async def _once_stopping(self, seconds: float, act: Callable[[], object]) -> None:
        await self._stopping.wait()
        await trio.sleep(seconds)
        act()

    def _move_on(self, ledger: Ledger) -> None:
        ledger.advance()
        self._read_marks()
        if self._batches % BATCHES_BETWEEN_RELEASES == 0:
            release_free_memory()

    def _read_marks(self) -> None:
        for step_id, name in self._cursors.items():
            self._marks[step_id] = Mark.decode(self._log.position(self._plan.id, name))

    async def _ledger(self, kind: str) -> Ledger:
        name, keep = f"{self._name}.{kind}", self._settings.keep_batches
        return await to_completion(Ledger, self._launcher, self._plan, name, keep)

    def _options(self, ledger: Ledger, batch: int | None) -> RunOptions:
        stream = Streamed(self._plan.id, self._name, batch)
        return {"run_id": PickedId(ledger.run_id), "params": self._params, "stream": stream}


async def _never_began() -> str:
    return "its process ended"


def _error_of(batch: RunResult[Any]) -> ErrorInfo:
    first = batch.errors[0]
    error = first.error or ErrorInfo(type="RunFailed", message=first.message, category="permanent")
    step = f", at step {first.step_id!r}" if first.step_id else ""
    return replace(error, message=f"In run {batch.run_id}{step}: {error.message}")

"""Calls the callbacks of a recorded run again. It records nothing, and heeds no action."""

from collections.abc import Sequence
from functools import partial

from tailrace.core import events as e
from tailrace.core.evolve import evolve
from tailrace.core.records import ErrorInfo
from tailrace.core.state import State
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.commands import Errand
from tailrace.engine.launcher import Launcher
from tailrace.engine.run import Run
from tailrace.errors import RunRefused, TailraceError
from tailrace.plan.assets import Bound
from tailrace.plan.model import Plan


def redeliver(launcher: Launcher, plan: Plan, final: State, events: Sequence[e.Event]) -> None:
    checkpoints = Checkpoints(launcher.host.folder, final.root.key)
    assets, state = Bound(final.graph, {}, {}), State.of(final.started)
    run = Run(plan, assets, launcher.log, checkpoints, state, [], None)
    launcher.equip(run)
    for command in events:
        if type(command) is e.CallbackStarted:
            _require_callback(run, command)
    launcher.host.engine_loop(None).spawn(partial(_call_again, run, events)).result()


async def _call_again(run: Run, events: Sequence[e.Event]) -> None:
    delivered: set[str] = set()
    failures: list[tuple[str, ErrorInfo]] = []
    try:
        for event in events:
            evolve(run.state, event)
            if type(event) is e.CallbackStarted and event.delivery_id not in delivered:
                delivered.add(event.delivery_id)
                _, fields = await Errand(run, event, ()).carry_out()
                if error := fields.get("error"):
                    failures.append((event.callback, error))
    finally:
        failures += (("A teardown", error) for error in await run.scopes.close_all())
    if failures:
        raise TailraceError("\n".join(f"{name} failed with {error}" for name, error in failures))


def _require_callback(run: Run, command: e.CallbackStarted) -> None:
    planned = run.plan.by_id.get(command.step_id)
    callbacks = planned.callbacks.get(command.hook or "", ()) if planned else ()
    position = int(command.delivery_id.partition(f"-{command.hook}.")[2].partition(".")[0])
    if position >= len(callbacks) or callbacks[position].call.name != command.callback:
        raise RunRefused(
            f"Run {command.run_id!r} called {command.callback}() for {command.hook}, and "
            f"{run.plan.id} no longer has it there. Put it back, or replay without delivering."
        )

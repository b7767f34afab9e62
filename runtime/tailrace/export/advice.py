"""What to type next."""

from collections.abc import Sequence
from shlex import quote
from typing import Any

from tailrace.core.policy import is_safe_to_start
from tailrace.core.state import State
from tailrace.engine.result import RunResult
from tailrace.export.standing import openings

Advice = tuple[str, str]  # When to type it, and the command.


def advise(result: RunResult[Any], status: str, options: Sequence[str]) -> list[Advice]:
    """`options` lead a command to the run's log."""

    def command(name: str, *more: str) -> str:
        run_id = quote(result.run_id)
        if result.run_id.startswith("-"):
            return " ".join(("tailrace", name, *more, *options, "--", run_id))
        return " ".join(("tailrace", name, run_id, *more, *options))

    if result.state is None:
        return [("To list the other runs", " ".join(("tailrace runs", *options)))]
    if status == "running":
        return [("To stop it", command("cancel")), ("To watch it", command("events", "--follow"))]
    if status == "succeeded":
        return [("For a page to share", command("report", "-o", "report.html"))]
    if result.state.started.part:
        return [("Its orchestrator retries it. For every event", command("events"))]

    origin = next((it.origin for it in reversed(openings(result.events)) if it.origin.target), None)
    if (stream := result.state.started.stream) and stream.batch is None:
        target = quote(origin.target) if origin and origin.target else "TARGET"
        when = "A stream is not resumed. Start it again, with the options that it had"
        return [(when, " ".join(("tailrace stream", target, *options)))]
    if origin is None:
        when = "Its code cannot be imported, so run the same id again from Python. For every event"
        return [(when, command("events"))]
    profile = ("--profile", "PROFILE") if origin.profile is None else ()
    if steps := _undecided(result.state):

        def deciding(done: Sequence[str]) -> str:
            flags = (f"--{'assume-done' if it in done else 'rerun'} {quote(it)}" for it in steps)
            return command("resume", *profile, *flags)

        keepable = [it for it in steps if result.state.graph.by_id[it].kind in ("node", "load")]
        if not keepable:
            return [(f"If it is safe to repeat {' and '.join(steps)}", deciding([]))]
        otherwise = "If it did not" if len(keepable) == 1 else "If none did (or mix the two)"
        took_effect = f"If {' and '.join(keepable)} took effect"
        return [(took_effect, deciding(keepable)), (otherwise, deciding([]))]
    when = "Once the cause is fixed" if status == "failed" else "To go on with it"
    return [(when, command("resume", *profile))]


def _undecided(state: State) -> list[str]:
    """The steps that a plain resume would not start again, since they may have had their effect."""
    open_tasks = (it for it in state.tasks.values() if it.result is None and it.phase != "assume")
    steps = (task.step.id for task in open_tasks if not is_safe_to_start(task))
    return [step for step in dict.fromkeys(steps) if step in state.graph.by_id]


def worded(advice: Sequence[Advice]) -> str:
    return "\n".join(f"{when}:\n  {command}" for when, command in advice)

"""What to type next."""

from collections.abc import Sequence
from shlex import quote
from typing import Any

from tailrace.diagnostics import Code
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
    if origin is None:
        when = "Its code cannot be imported, so run the same id again from Python. For every event"
        return [(when, command("events"))]
    profile = ("--profile", "PROFILE") if origin.profile is None else ()
    undecided = (Code.NEEDS_DECISION, Code.RETRY_UNSAFE)
    if step := next((each.step_id for each in result.errors if each.code in undecided), None):
        rerun = command("resume", *profile, "--rerun", quote(step))
        if result.state.graph.by_id[step].kind not in ("node", "load"):
            return [(f"If it is safe to repeat {step}", rerun)]
        done = command("resume", *profile, "--assume-done", quote(step))
        return [(f"If {step} took effect", done), ("If it did not", rerun)]
    when = "Once the cause is fixed" if status == "failed" else "To go on with it"
    return [(when, command("resume", *profile))]


def worded(advice: Sequence[Advice]) -> str:
    return "\n".join(f"{when}:\n  {command}" for when, command in advice)

"""Prints a run, for a person or a program."""

from collections.abc import Sequence
from typing import Any

from tailrace.cli.output import say, say_json
from tailrace.engine.result import RunResult
from tailrace.export.advice import advise, worded
from tailrace.export.summary import outline, summarize


def tell(
    result: RunResult[Any],
    status: str,
    options: Sequence[str],
    *,
    as_json: bool,
    in_full: bool = False,
) -> None:
    advice = advise(result, status, options)
    if as_json:
        say_json([{**outline(result, status), "next": [command for _, command in advice]}])
        return
    say(summarize(result, status, in_full=in_full))
    if in_full or status != "succeeded":
        say(f"\n{worded(advice)}")

"""Prints a run, for a person or a program."""

from typing import Any

from tailrace.cli.options import options_to_find_log
from tailrace.cli.output import say, say_json, with_options
from tailrace.engine.result import RunResult
from tailrace.export.advice import advise, worded
from tailrace.export.summary import outline, summarize


def tell(result: RunResult[Any], status: str, *, as_json: bool, in_full: bool = False) -> None:
    options = options_to_find_log()
    advice = advise(result, status, options)
    if as_json:
        say_json([{**outline(result, status), "next": [command for _, command in advice]}])
        return
    say(with_options(summarize(result, status, in_full=in_full), options))
    if in_full or status != "succeeded":
        say(f"\n{worded(advice)}")

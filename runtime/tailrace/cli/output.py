"""Writes to the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout

import click

from tailrace.printable import printable

_SUGGESTED = r"`tailrace (?:runs|(?:cancel|resume|show|events|cursors) [^`]+)(?=`)"


def say(text: str, *, error: bool = False) -> None:
    click.echo(printable(text), err=error)


def with_options(text: str, options: Sequence[str]) -> str:
    """Complete the commands that a message suggests. Its author cannot know what finds the log."""
    return re.sub(_SUGGESTED, lambda command: " ".join((command[0], *options)), text)


def say_json(objects: Iterable[object]) -> None:
    """One a line, in ASCII, so that no text in them can act on a terminal."""
    import msgspec

    lines = "".join(f"{json.dumps(msgspec.to_builtins(each))}\n" for each in objects)
    click.echo(lines, nl=False)


def users_output(as_json: bool) -> AbstractContextManager[object]:
    """Keeps what users' code prints out of the JSON."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()

"""Tells users' mistakes, which get a message, from our own bugs, which keep their traceback."""

import re
from collections.abc import Iterable
from io import StringIO
from traceback import format_exception_only
from types import TracebackType

import click

from tailrace.errors import TailraceError
from tailrace.packages import OURS, package_of
from tailrace.secrets import learn_secrets

# Wider than a URL allows, since a URL that is being quoted back may well be malformed.
_PASSWORD = re.compile(r":/+[^:/@]*:(.+)@|password=([^&\s]+)")


def learn_passwords(typed: Iterable[str]) -> None:
    """A message may quote any word of the command, such as a URL that has lost its `--log`."""
    found = (each for word in typed for either in _PASSWORD.findall(word) for each in either)
    learn_secrets({"passwords": [*found]})


def explain(error: BaseException) -> str | None:
    if isinstance(error, click.ClickException):
        error.show(shown := StringIO())
        return shown.getvalue().rstrip()
    importing = _from_users_module(error.__traceback__)
    if isinstance(error, SyntaxError) and error.filename:
        return "".join(format_exception_only(error)).rstrip()
    is_worded = isinstance(error, TailraceError) or package_of(type(error).__module__) in OURS
    if importing is None:
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename} cannot be used: {error.strerror}. Check the path."
        return str(error) if is_worded else None

    from tailrace.engine.failures import describe

    described = describe(error.with_traceback(importing), {})
    fault = described.message if is_worded else str(described)
    if isinstance(error, SystemExit):
        fault = 'Importing this module exits. Put that under `if __name__ == "__main__":`.'
    return f"{fault}\n{described.traceback}"


def _from_users_module(traceback: TracebackType | None) -> TracebackType | None:
    """The part of a traceback from where a module that is not ours was being imported."""
    while traceback:
        frame = traceback.tb_frame
        is_ours = package_of(frame.f_globals.get("__name__")) in OURS
        if frame.f_code.co_name == "<module>" and not is_ours:
            break
        traceback = traceback.tb_next
    return traceback

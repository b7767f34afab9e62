"""Tells users' mistakes, which get a message, from our own bugs, which keep their traceback."""

from traceback import format_exception_only
from types import TracebackType

from tailrace.errors import TailraceError
from tailrace.packages import OURS, package_of


def explain(error: BaseException) -> str | None:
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

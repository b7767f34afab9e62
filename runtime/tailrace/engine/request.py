"""What a caller can say about one run."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from tailrace.core.records import Part

NO_INPUT: Any = object()


class ResumeOptions(TypedDict, total=False):
    raise_on_failure: bool
    rerun: Iterable[str]  # Steps that may start again, although that is not known to be safe.
    assume_done: Iterable[str]  # Steps whose work the caller has found to be done.


class RunOptions(ResumeOptions, total=False):
    run_id: str | None
    params: Mapping[str, Any] | None
    part: Part  # For orchestrators, instead of `run_id`: do one share of a run, as a child run.


class Control:
    """Stops a run from outside. Safe in any thread and in a signal handler."""

    def __init__(self) -> None:
        self.cause: str | None = None
        self.aborted = False
        self.notify: Callable[[], None] = lambda: None

    def cancel(self, cause: str) -> None:
        """End it in good order: `on_cancel` is called and resources close."""
        self.cause = self.cause or cause
        self.notify()

    def abort(self) -> None:
        """Record nothing more, which leaves it as a crash would."""
        self.aborted = True
        self.notify()

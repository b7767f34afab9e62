"""Lets code inside a step or a callback ask where it is."""

from contextvars import ContextVar

import msgspec

from tailrace.errors import ConfigurationError, TailraceError


class Current(msgspec.Struct, frozen=True, gc=False):
    pipeline_id: str
    run_id: str
    step_id: str | None
    item: tuple[int, ...]
    attempt: int
    idempotency_key: str
    """The same for every attempt at a step with one input. In a callback, its event id."""


CURRENT: ContextVar[Current] = ContextVar("tailrace.current")


def current() -> Current:
    """The run, step and attempt that the calling code belongs to."""
    try:
        return CURRENT.get()
    except LookupError:
        raise TailraceError(
            "tailrace.current() works only inside a step or a callback. If that started this "
            "thread, run its work with contextvars.copy_context().run."
        ) from None


IMPORTING: ContextVar[str | None] = ContextVar("tailrace.importing", default=None)
"""The user's module that Tailrace is importing, to find a target in it."""


def refuse_while_importing() -> None:
    if module := IMPORTING.get():
        raise ConfigurationError(
            f'Importing {module} starts a run. Put that call under `if __name__ == "__main__":`.'
        )

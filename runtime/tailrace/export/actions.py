"""Which callbacks decide something, and which are only told."""

from collections.abc import Callable
from types import NoneType

from tailrace.callbacks.actions import Request
from tailrace.plan.signatures import signature_of


def returned_action(function: Callable[..., object], allowed: type[Request] | None) -> str | None:
    """The name of the action that its hook allows, unless it is declared to return None."""
    if allowed is None or signature_of(function).returns is NoneType:
        return None
    return allowed.__name__

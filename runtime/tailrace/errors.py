"""The exceptions that users raise and catch."""

from collections.abc import Iterable


class TailraceError(Exception):
    """A fault that Tailrace can explain: the message says what, where and what to do."""


class ConfigurationError(TailraceError, ValueError):
    """A profile, an option or an argument is wrong."""


class LogError(TailraceError):
    """The state folder cannot be read or written."""


class RunRefused(TailraceError):
    """A run cannot be started, resumed or found. Nothing ran and nothing was recorded."""


class TransientError(Exception):
    """Raise this from a step to say that another attempt may succeed."""


class PermanentError(Exception):
    """Raise this from a step to say that another attempt would fail in the same way."""


def badly_defined(message: str) -> Exception:
    """A DefinitionError, for modules that a flow loads, which need nothing else of its package."""
    from tailrace_contracts import DefinitionError

    return DefinitionError(message)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a name that is not known to those that are."""
    from difflib import get_close_matches

    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not choices:
        return "There are none to choose from."
    more = ", ..." if len(choices) > 20 else "."
    return f"Choose from: {', '.join(choices[:20])}{more}"

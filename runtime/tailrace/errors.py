"""The exceptions that users raise and catch."""

import re
from collections.abc import Iterable

# Our names, each with those that people bring for it from Airflow, Dagster and Prefect.
_ALSO_KNOWN_AS = {
    "maximum_attempts": ("retries", "max_retries", "retry", "retry_policy", "tries"),
    "retry_delay_seconds": ("retry_delay", "delay"),
    "timeout_seconds": ("timeout", "execution_timeout"),
    "run_timeout_seconds": ("dagrun_timeout",),
    "max_concurrency": ("concurrency", "max_active_tasks", "max_concurrent", "max_workers"),
    "after": ("deps", "depends_on", "wait_for", "upstream"),
    "reuse": ("cache", "cache_policy", "cache_key_fn"),
    "params": ("parameters", "conf", "run_config"),
    "before_step": ("on_execute_callback", "pre_execute", "on_running"),
    "after_step": ("post_execute",),
    "on_success": ("on_success_callback", "success_hook", "on_completion"),
    "on_failure": ("on_error", "on_failure_callback", "failure_hook", "on_crashed"),
    "on_retry": ("on_retry_callback",),
    "on_cancel": ("on_cancellation",),
}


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


def with_article(kind: type | str) -> str:
    """A type as a sentence names it: "an int", "a User", "None"."""
    name = kind if isinstance(kind, str) else kind.__name__
    if name in ("None", "NoneType"):
        return "None"
    return f"an {name}" if re.match(r"(?i)[aeio]|u[mnp](?!i)|nd|http", name) else f"a {name}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a name that is not known to those that are."""
    from difflib import get_close_matches

    choices = sorted(known)
    ours = [each for each in choices if name in _ALSO_KNOWN_AS.get(each, ())]
    if nearest := ours or get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not choices:
        return "There are none to choose from."
    more = ", ..." if len(choices) > 20 else "."
    return f"Choose from: {', '.join(choices[:20])}{more}"

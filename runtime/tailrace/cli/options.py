"""The options that several commands share, and what they open."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tailrace.log import Log
    from tailrace.plan.blueprint import Target
    from tailrace.profile import Profile

POLL_SECONDS = 0.1
TARGET_HELP = (
    "TARGET is FILE.py:NAME, MODULE:NAME or a YAML spec. NAME can be left out if there is only one."
)
_TO_FIND_LOG = "tailrace.to_find_log"


def _folder(text: str) -> str:
    """A URL would become the name of a new folder, with its password."""
    if "://" in text:
        raise click.BadParameter("It takes a folder. The URL of a log goes in --log.")
    return text


state_option = click.option(
    "--state",
    metavar="DIR",
    type=_folder,
    help="The state folder. [default: $TAILRACE_STATE, or .tailrace]",
)
log_option = click.option(
    "--log",
    metavar="URL",
    help="A PostgreSQL log. [default: $TAILRACE_LOG, or the log in the state folder]",
)
profile_option = click.option(
    "--profile",
    metavar="MODULE:NAME|FILE",
    help="A Profile, or a TOML, JSON or YAML file. [default: the one beside the target]",
)
recorded_profile_option = click.option(
    "--profile", metavar="MODULE:NAME|FILE", help="[default: the one that the run last used]"
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")


def _pairs(context: click.Context, option: object, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not of the form NAME=VALUE.")
        if pairs.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given twice. Give it one value.")
    return pairs


param_option = click.option(
    "--param",
    "params",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="A value for one of the target's params. Repeatable.",
)

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "": "days", "w": "weeks"}


def moment(text: str) -> datetime:
    """The type of an option that takes an age, or a time in ISO 8601 that is UTC by default."""
    if age := re.fullmatch(r"(\d{1,4}(?:\.\d+)?)([smhdw]?)", text):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither an age, such as 90m, 12h or 7d, nor a time, such as "
            "2026-01-31 or 2026-01-31T08:00."
        ) from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)


def load(
    target: str, profile: str | None, state: str | None = None, log: str | None = None
) -> tuple[Target, Profile]:
    from tailrace import loading

    loaded = loading.load_target(target)
    chosen = loading.load_profile(profile) if profile else loading.profile_beside(target)
    chosen = chosen.stored_in(state, log) if state or log else chosen
    _note_log(chosen)
    return loaded, chosen


def load_recorded(
    run_id: str, state: str | None, log: str | None = None, profile: str | None = None
) -> tuple[Target, Profile]:
    """Import a run's code, and move to the folder from which its relative paths count."""
    from tailrace import loading
    from tailrace.engine.recorded import origin_of

    with opened_log(state, log) as (opened, folder):
        origin = origin_of(opened, run_id)
    chosen = loading.load_profile(profile) if profile else None
    with suppress(OSError):  # The log may have come from another machine.
        os.chdir(origin.folder)
    target = loading.load_recorded_target(origin, run_id)
    chosen = chosen or loading.load_recorded_profile(origin, run_id)
    return target, chosen.stored_in(folder, log or os.environ.get("TAILRACE_LOG"))


@contextmanager
def opened_log(state: str | None, log: str | None = None) -> Iterator[tuple[Log, Path]]:
    """A log that exists already, for reading, and its state folder."""
    from tailrace.log import open_log
    from tailrace.profile import Profile

    _note_log(profile := Profile(state=state, log=log))
    with closing(open_log(profile, read_only=True)) as opened:
        yield opened, profile.state


def options_to_find_log() -> list[str]:
    """What a later command, typed where this one was, needs in order to find the same log."""
    return [*click.get_current_context().meta.get(_TO_FIND_LOG, ())]


def _note_log(profile: Profile) -> None:
    from tailrace.profile import state_folder

    words = [] if profile.state == state_folder() else ["--state", quote(str(profile.state))]
    if profile.log and profile.log != os.environ.get("TAILRACE_LOG"):
        # A URL may hold a password, in more places than masking knows of.
        words += ("--log", "URL")
    click.get_current_context().meta[_TO_FIND_LOG] = words

"""The options that several commands share, and what they open."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tailrace.log import Log
    from tailrace.plan.blueprint import Target
    from tailrace.profile import Profile

state_option = click.option(
    "--state", metavar="DIR", help="The state folder. [default: $TAILRACE_STATE, or .tailrace]"
)
profile_option = click.option(
    "--profile",
    metavar="MODULE:NAME|FILE",
    help="A Profile, or a TOML, JSON or YAML file. [default: the one beside the target]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")


def _pairs(context: click.Context, option: object, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not of the form NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in given)


param_option = click.option(
    "--param", "params", metavar="NAME=VALUE", multiple=True, callback=_pairs, help="Repeatable."
)


def load(target: str, profile: str | None, state: str | None = None) -> tuple[Target, Profile]:
    from tailrace import loading

    loaded = loading.load_target(target)
    chosen = loading.load_profile(profile) if profile else loading.profile_beside(target)
    return loaded, chosen.stored_in(state) if state else chosen


@contextmanager
def opened_log(state: str | None, *, writable: bool = False) -> Iterator[tuple[Log, Path]]:
    """A log that exists already, and its state folder."""
    from tailrace.log import open_log
    from tailrace.profile import Profile

    profile = Profile(state=state)
    if writable:
        open_log(profile, read_only=True).close()
    with closing(open_log(profile, read_only=not writable)) as log:
        yield log, profile.state

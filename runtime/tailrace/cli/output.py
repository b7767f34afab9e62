"""Writes to the terminal."""

import re

import click

from tailrace.secrets import mask

# Control characters but tab and newline, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(text: str, *, error: bool = False) -> None:
    """Users' text stays text: it can neither move the cursor nor show a secret."""
    click.echo(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], mask(text)), err=error)

"""Keeps users' text from acting on a terminal."""

import re

from tailrace.secrets import mask

# Control characters but tab and newline, the marks that reorder text, and halves of characters.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that can neither move the cursor nor show a secret."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], mask(text))

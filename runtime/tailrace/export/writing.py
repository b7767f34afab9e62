"""Puts a document on the disk."""

import os
from pathlib import Path

from tailrace.errors import ConfigurationError

Destination = str | os.PathLike[str]


def write_text(path: Destination, text: str) -> Path:
    """As UTF-8 with LF on every platform, so that the same text gives the same bytes."""
    file = Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise ConfigurationError(
            f"{file} cannot be written: {error.strerror}. Choose another path."
        ) from None
    return file

"""Puts a document on the disk, in place of nothing but an earlier one of its kind."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tailrace.errors import ConfigurationError

Destination = str | os.PathLike[str]


class Kind(NamedTuple):
    name: str
    opening: str  # A pattern for how each file of this kind starts, and none of a user's own.

    def check(self, path: Destination) -> bool:
        """Whether an earlier one is there. Anything else that a write would destroy is an error."""
        with _explained(file := Path(path)):
            if not (file.is_file() and file.stat().st_size):
                return False
            with file.open(encoding="utf-8-sig", errors="replace") as text:
                if re.match(self.opening, text.read(1024)):
                    return True
        raise ConfigurationError(
            f"{file} is there already, and Tailrace did not write it as {self.name}. Move it, or "
            "choose another path."
        )

    def write(self, path: Destination, text: str) -> Path:
        """As UTF-8 with LF on every platform, so that the same text gives the same bytes."""
        content = text.encode(errors="backslashreplace")
        with _explained(file := Path(path)):
            has_earlier = self.check(file)
            if file.exists() and not has_earlier:  # A pipe, a device or an empty file.
                file.write_bytes(content)
                return file
            file.parent.mkdir(parents=True, exist_ok=True)
            # All or nothing: the disk may fill, and Airflow may be reading the folder.
            real = Path(os.path.realpath(file))
            draft = real.with_name(f".{os.urandom(8).hex()}.tmp")
            try:
                draft.touch()
                if has_earlier:
                    shutil.copymode(real, draft)
                draft.write_bytes(content)
                draft.replace(real)
            finally:
                draft.unlink(missing_ok=True)
        return file


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigurationError(
            f"{file} cannot be written: {error.strerror}. Choose another path."
        ) from None

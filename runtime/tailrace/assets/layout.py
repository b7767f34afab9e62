"""How files are named in a folder, on any store.

A part's name says that Tailrace wrote it, when, and for which delivery. So a folder needs no
manifest, and holds nothing that would trip another reader.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from tailrace.assets.formats import FORMATS
from tailrace.errors import PermanentError

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_PART = re.compile(r"(?:[^/=]+=[^/]*/)*tailrace-(?P<number>\d{8})-(?P<key>[0-9a-f]+)\.[a-z]+")
_SKIPPED = re.compile(r"(?:^|/)(?:\.|~\$|_[^/=]*(?:/|\Z))")
_DATA_SUFFIXES = {suffix for kind in FORMATS.values() for suffix in kind.suffixes} | {
    *(".avro", ".orc", ".db", ".duckdb", ".sqlite", ".gz", ".bz2", ".xz", ".zip", ".zst")
}


class Folder(NamedTuple):
    """The data files in a folder, by their paths from it."""

    location: str
    parts: list[str]
    foreign: list[str]

    @classmethod
    def of(cls, location: str, names: Iterable[str]) -> Self:
        data = [name for name in sorted(names) if is_visible(name) and _is_data(name)]
        parts = [name for name in data if is_part(name)]
        return cls(location, parts, [name for name in data if not is_part(name)])

    @property
    def delivered(self) -> set[str]:
        """The keys of the deliveries that the parts came from."""
        return {found["key"] for found in map(_PART.fullmatch, self.parts) if found}

    def parts_of(self, key: str) -> list[str]:
        return [name for name in self.parts if PurePosixPath(name).stem.endswith(f"-{key}")]

    def next_parts(self, key: str, suffix: str) -> Iterator[str]:
        numbers = [int(found["number"]) for found in map(_PART.fullmatch, self.parts) if found]
        return (f"tailrace-{n:08}-{key}{suffix}" for n in count(max(numbers, default=0) + 1))

    def refuse_foreign(self) -> None:
        if self.foreign:
            raise PermanentError(
                f"Cannot replace rows in {self.location}: it holds data files that Tailrace did "
                f"not write there, such as {self.foreign[0]!r}. Move them, or use another folder."
            )


def is_part(name: str) -> bool:
    return _PART.fullmatch(name) is not None


def is_visible(name: str) -> bool:
    """False for what data tools agree to skip, and for the lock files of spreadsheets."""
    return not _SKIPPED.search(name)


def is_read_in_folder(name: str, suffixes: tuple[str, ...]) -> bool:
    return is_visible(name) and name.lower().removesuffix(".gz").endswith(suffixes)


def is_read_by(pattern: str, file: str, suffixes: tuple[str, ...]) -> bool:
    """Whether the pattern matches the file, or a folder in which the file is read."""
    steps, wanted = file.split("/"), pattern.rstrip("/").split("/")
    return _matches(steps, wanted) or any(
        _matches(steps[:depth], wanted) and is_read_in_folder("/".join(steps[depth:]), suffixes)
        for depth in range(1, len(steps))
    )


def _matches(steps: Sequence[str], pattern: Sequence[str]) -> bool:
    """As in a local glob: only `**` crosses folders, and no wildcard takes a hidden name."""
    if not steps or not pattern:
        return not steps and not pattern
    if not steps[0] or (steps[0].startswith(".") and not pattern[0].startswith(".")):
        return False
    if pattern[0] == "**":
        rest = pattern[1:] or ["*"]
        return _matches(steps, rest) or _matches(steps[1:], pattern)
    return fnmatchcase(steps[0], pattern[0]) and _matches(steps[1:], pattern[1:])


def escaped(path: str) -> str:
    """As it can be stored and shown, although the name of a local file need not be UTF-8."""
    return path if path.isascii() else path.encode(errors="backslashreplace").decode()


def unescaped(path: str) -> str:
    raw = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), path)
    return path if raw == path or os.path.lexists(path) else raw


def _is_data(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _DATA_SUFFIXES


def partition_path(values: Mapping[str, str | None]) -> str:
    return "".join(f"{quote(name, safe='')}={_escape(value)}/" for name, value in values.items())


def _escape(value: str | None) -> str:
    if value == NULL_PARTITION:
        return value.replace("_", "%5F", 1)
    return NULL_PARTITION if value is None else quote(value, safe="")


def partition_values(path: str) -> dict[str, str | None]:
    pairs = (step.partition("=") for step in path.split("/")[:-1])
    return {
        unquote(column): None if value == NULL_PARTITION else unquote(value)
        for column, equals, value in pairs
        if equals
    }

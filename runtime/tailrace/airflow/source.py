"""Writes Python that ruff and black would leave as it is. Any text becomes a literal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from keyword import iskeyword
from typing import Any, NamedTuple

WIDTH = 88
INDENT = "    "
HEADER = "# Written by `tailrace compile airflow`. Edits will be lost when it is compiled again."


class Name(NamedTuple):
    """Code of ours that stands in the file as it is."""

    code: str


class Call(NamedTuple):
    function: str
    keywords: Mapping[str, Any] = {}
    arguments: Sequence[Any] = ()


class DagFile(NamedTuple):
    name: str
    text: str


def statement(before: str, value: Any, after: str = "", depth: int = 0) -> list[str]:
    """A value on one line if it fits, or else with each of its parts on a line of its own."""
    margin = INDENT * depth
    line = f"{margin}{before}{_flat(value)}{after}"
    if len(line) <= WIDTH or not (bracketed := _bracketed(value)) or not bracketed[1]:
        return [line]
    opening, parts, closing = bracketed
    inner = (each for lead, part in parts for each in statement(lead, part, ",", depth + 1))
    return [f"{margin}{before}{opening}", *inner, f"{margin}{closing}{after}"]


def _flat(value: Any) -> str:
    if bracketed := _bracketed(value):
        opening, parts, closing = bracketed
        return opening + ", ".join(lead + _flat(part) for lead, part in parts) + closing
    if isinstance(value, Name):
        return value.code
    if isinstance(value, str):
        quote = "'" if value.count('"') > value.count("'") else '"'
        return (
            quote + "".join(repr(each)[1:-1] for each in value).replace(quote, f"\\{quote}") + quote
        )
    assert isinstance(value, int | float | None)
    return repr(value).replace("e+", "e")


def _bracketed(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    if isinstance(value, Call):
        keywords = [(f"{key}=", each) for key, each in value.keywords.items()]
        return f"{value.function}(", [("", each) for each in value.arguments] + keywords, ")"
    if isinstance(value, dict):
        return "{", [(f"{_flat(key)}: ", each) for key, each in value.items()], "}"
    if isinstance(value, list):
        return "[", [("", each) for each in value], "]"
    return None


def duration(seconds: float) -> Call:
    return Call("timedelta", {"seconds": seconds})


def import_lines(module: str, names: Iterable[str], depth: int = 0) -> list[str]:
    margin, names = INDENT * depth, list(names)
    line = f"{margin}from {module} import {', '.join(names)}"
    if len(line) <= WIDTH:
        return [line]
    inner = (f"{margin}{INDENT}{name}," for name in names)
    return [f"{margin}from {module} import (", *inner, f"{margin})"]


def link_lines(stages: Sequence[Sequence[str]], arrows: Sequence[str], depth: int) -> Iterator[str]:
    """A chain of dependencies, cut where it is too long or would put an arrow between two lists."""
    margin = INDENT * depth
    line = ""
    for left, arrow, right in zip(stages, arrows, stages[1:], strict=False):
        link = f" {arrow} {_stage(right)}"
        whole = min(len(left), len(right)) == 1
        if line and not (whole and len(line + link) <= WIDTH):
            yield line
            line = ""
        if line or (whole and len(margin + _stage(left) + link) <= WIDTH):
            line = (line or margin + _stage(left)) + link
            continue
        for name in left:
            if len(right) == 1:
                yield f"{margin}{name} {arrow} {right[0]}"
            else:
                yield from statement(f"{name} {arrow} ", [*map(Name, right)], "", depth)
    if line:
        yield line


def _stage(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"


def file_text(*blocks: Sequence[str]) -> str:
    return "\n\n".join("\n".join(block) for block in ([HEADER], *blocks) if block) + "\n"


class Names:
    """Hands out variables' names that are valid and do not clash."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def new(self, wanted: str) -> str:
        stem = re.sub("[^A-Za-z0-9]+", "_", wanted).strip("_")[:60] or "task"
        stem = f"task_{stem}" if stem[0].isdigit() or iskeyword(stem) else stem
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

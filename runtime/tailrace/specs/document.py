"""Reads YAML into a tree that remembers its lines. Nothing in a file can make this run code."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from tailrace.diagnostics import Code, Diagnostic, Severity
from tailrace.errors import ConfigurationError

MOST_VALUES = 500_000

_TAG = "tag:yaml.org,2002:"
# Narrower than PyYAML's own, which takes NO for false, 0412 for 266 and 12:30 for 750.
_SCALARS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "null": (r"~|null|Null|NULL|", lambda text: None),
    "bool": (r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    "int": (r"[-+]?(0|[1-9][0-9]{0,99})", int),
    "float": (r"[-+]?(0|[1-9][0-9]{0,99})?\.[0-9]+([eE][-+]?[0-9]{1,2})?", float),
    "merge": (r"<<", str),
    "str": (r"(?s:.*)", str),
}


class _Resolver(yaml.resolver.BaseResolver):
    pass


for _name, (_pattern, _) in _SCALARS.items():
    _Resolver.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


class _QuickLoader(_Resolver, yaml.composer.Composer):
    """Takes only its events from libyaml, whose own composer deep nesting would crash."""

    def __init__(self, content: bytes) -> None:
        _Resolver.__init__(self)
        yaml.composer.Composer.__init__(self)
        parser = yaml.CBaseLoader(content)
        for name in ("check_event", "peek_event", "get_event"):
            setattr(self, name, getattr(parser, name))


class _Loader(yaml.BaseLoader, _Resolver):
    """Many times slower, but it takes JSON's escapes, and says more about what is wrong."""

    def scan_flow_scalar(self, style: Any) -> Any:
        try:
            return super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            fault, mark = "an escape stands for no character", self.get_mark()
            raise yaml.MarkedYAMLError(problem=fault, problem_mark=mark) from None

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        """Joins the pairs of escapes in which JSON writes an emoji."""
        node = super().compose_scalar_node(anchor)
        try:
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            fault = "an escape stands for half of a character"
            raise yaml.MarkedYAMLError(problem=fault, problem_mark=node.start_mark) from None
        return node


class Node(Struct, frozen=True):
    value: dict[str, Node] | list[Node] | str | int | float | bool | None
    source: str  # FILE:LINE. For the value of a key, the key's line.
    text: str | None = None  # A scalar as it was written.
    is_faulty: bool = False  # Its mistake is noted, and whatever follows from that is no news.

    @property
    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain for node in self.value]
        return self.value


class Mistakes:
    """Each is kept once, although what an anchor holds is read for each of its aliases."""

    def __init__(self) -> None:
        self._found: dict[Diagnostic, None] = {}

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._found)

    def add(self, source: str, message: str, remedy: str, severity: Severity = "error") -> None:
        found = Diagnostic(
            code=Code.BAD_SPEC, message=message, remedy=remedy, source=source, severity=severity
        )
        self._found[found] = None

    def mapping(self, node: Node | None, what: str) -> dict[str, Node]:
        if node and not isinstance(node.value, dict | None):
            self.add(node.source, f"{what} must be a mapping.", "Write it as `key: value` lines.")
        return node.value if node and isinstance(node.value, dict) else {}

    def sequence(self, node: Node | None, what: str) -> list[Node]:
        if node and not isinstance(node.value, list | None):
            self.add(node.source, f"{what} must be a list.", "Start each entry with `- `.")
        return node.value if node and isinstance(node.value, list) else []


def misspelt(key: str, entries: Mapping[str, Node], known: Collection[str]) -> bool:
    """Whether a key that is missing is the one that an unknown key will be told it meant."""
    unknown = (each for each in entries if each not in known)
    return any(get_close_matches(each, known, n=1) == [key] for each in unknown)


def read_document(path: Path, mistakes: Mistakes) -> Node | None:
    """None if the file is too broken to say more about."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        root = _compose(content)
        return _Builder(path, mistakes).build(root, root) if root else Node(None, f"{path}:1")
    except yaml.MarkedYAMLError as error:
        # Not `str(error)`, which quotes the line, and that may hold a credential.
        fault = ", ".join(filter(None, (error.context, error.problem)))
        mistakes.add(
            f"{path}:{error.problem_mark.line + 1 if error.problem_mark else 1}",
            f"This is not well-formed YAML: {fault}.",
            "Indent with spaces, and quote text that has `: ` in it or starts with [, {, * or @.",
        )
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        remedy = "Save the file as UTF-8, without control characters."
        mistakes.add(f"{path}:{line}", f"This is not text: {error.reason}.", remedy)
    except (RecursionError, OverflowError):
        message = "It is nested too deeply, or its aliases make it too large."
        mistakes.add(f"{path}:1", message, "Look for an anchor that is used within itself.")
    return None


def _compose(content: bytes) -> yaml.Node | None:
    if yaml.__with_libyaml__:
        with suppress(yaml.YAMLError, UnicodeError):
            return _QuickLoader(content).get_single_node()
    return _Loader(content).get_single_node()


class _Builder:
    def __init__(self, path: Path, mistakes: Mistakes) -> None:
        self._path, self._mistakes = path, mistakes
        self._count = 0

    def build(self, node: yaml.Node, place: yaml.Node) -> Node:
        self._count += 1
        if self._count > MOST_VALUES:
            raise OverflowError
        source, tag = self._source(place), node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.MappingNode) and tag == "map":
            return Node(self._entries(node), source)
        if isinstance(node, yaml.SequenceNode) and tag == "seq":
            return Node([self.build(item, item) for item in node.value], source)
        if isinstance(node, yaml.ScalarNode) and tag in _SCALARS:
            pattern, parse = _SCALARS[tag]
            if re.fullmatch(pattern, node.value):
                return Node(parse(node.value), source, node.value)
        self._mistakes.add(source, f"The tag {tag!r} cannot be used here.", "Remove it.")
        return Node(None, source, is_faulty=True)

    def _entries(self, node: yaml.MappingNode) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            built = self.build(value, key)
            if not isinstance(key, yaml.ScalarNode):
                remedy = "If this is a template such as {{ ds }}, put it in quotes."
                self._mistakes.add(built.source, "A key must be text.", remedy)
            elif key.tag == f"{_TAG}merge":
                for each in built.value if isinstance(built.value, list) else [built]:
                    merged = self._mistakes.mapping(each, "What `<<` merges") | merged
            elif key.value in own:
                message = f"The key {key.value!r} is given twice, first at {own[key.value].source}."
                self._mistakes.add(built.source, message, "Remove one of them.")
            else:
                own[key.value] = built
        return merged | own

    def _source(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"

"""Checks the keys of one section, each by itself, so that every mistake is found at once."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from keyword import iskeyword
from typing import Any

import msgspec
from msgspec import inspect

from tailrace.errors import suggest
from tailrace.plan.step_options import listed
from tailrace.specs.document import Mistakes, Node, misspelt
from tailrace.specs.model import Settings
from tailrace.specs.sections import Section

_YES_OR_NO = {"yes": True, "on": True, "no": False, "off": False}
_IN_WORDS: dict[type[inspect.Type], str] = {
    inspect.StrType: "text",
    inspect.BoolType: "true or false",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.DictType: "a mapping",
    inspect.NoneType: "null",
}


def read_section(
    kind: type[Section],
    entries: Mapping[str, Node],
    what: str,
    source: str,
    mistakes: Mistakes,
    *,
    takes_any_key: bool = False,
) -> Settings:
    fields, values = _fields(kind), {}
    for key, node in entries.items():
        if key in fields and node.is_faulty:
            continue
        if key in fields:
            try:
                values[key] = _convert(node, fields[key].type)
            except msgspec.ValidationError:
                remedy = _expectation(fields[key].type, node)
                mistakes.add(node.source, f"{what} has a wrong value for {key!r}.", remedy)
        elif takes_any_key and is_python_name(key):
            values[key] = node.plain
        else:
            mistakes.add(node.source, f"{what} has no key {key!r}.", suggest(key, fields))
    for key in (key for key, field in fields.items() if field.required and key not in entries):
        if takes_any_key or not misspelt(key, entries, fields):
            mistakes.add(source, f"{what} needs the key {key!r}.", "Add it.")
    return Settings(values, {key: node.source for key, node in entries.items()})


def is_python_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name) and name != "__debug__"


@cache
def _fields(kind: type[Section]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def _convert(node: Node, kind: Any) -> Any:
    for reading in _readings(node):
        with suppress(msgspec.ValidationError):
            msgspec.convert(reading, kind)
            # To a pattern's `$`, a final newline is as good as none.
            if not (_ends_in_newline(reading) and _has_pattern(inspect.type_info(kind))):
                return reading
    raise msgspec.ValidationError


def _readings(node: Node) -> Iterator[Any]:
    """What a value could mean: `version: 2.10` is text, and `catchup: no` is false."""
    yield node.plain
    yield _as_text(node)
    if isinstance(node.value, str):
        yield _YES_OR_NO.get(node.value.lower(), node.value)
        if node.value.isascii() and node.value.isdigit() and len(node.value) < 20:
            yield int(node.value)


def _as_text(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _as_text(each) for key, each in node.value.items()}
    if isinstance(node.value, list):
        return [_as_text(each) for each in node.value]
    return None if node.value is None else node.text


def _ends_in_newline(value: Any) -> bool:
    return any(type(each) is str and each.endswith("\n") for each in listed(value))


def _has_pattern(info: inspect.Type) -> bool:
    inner = (getattr(info, "type", None), getattr(info, "item_type", None))
    parts = (*getattr(info, "types", ()), *filter(None, inner))
    return bool(getattr(info, "pattern", None)) or any(map(_has_pattern, parts))


def _expectation(kind: Any, node: Node) -> str:
    info = inspect.type_info(kind)
    if isinstance(info, inspect.LiteralType):
        return suggest(node.text or "", map(str, info.values))
    return f"It must be {_in_words(info)}."


def _in_words(info: inspect.Type) -> str:
    if isinstance(info, inspect.Metadata):
        return (info.extra_json_schema or {}).get("description") or _in_words(info.type)
    if isinstance(info, inspect.UnionType):
        first, *others = (each for each in info.types if not isinstance(each, inspect.NoneType))
        return _in_words(first) + (", or a list of those" if others else "")
    if isinstance(info, inspect.ListType):
        if isinstance(info.item_type, inspect.AnyType):
            return "a list"
        return f"a list, each entry {_in_words(info.item_type)}"
    if isinstance(info, inspect.LiteralType):
        return f"one of {', '.join(map(str, info.values))}"
    return _IN_WORDS[type(info)]

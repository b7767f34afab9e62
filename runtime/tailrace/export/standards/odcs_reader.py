"""Builds a `Data` class from an ODCS file.

No text of the file is evaluated or imported: annotations are put together as objects. No rule of
it is dropped in silence: one that cannot be enforced is an error until the caller names it.
"""

import math
import types
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import annotated_types
import msgspec
from msgspec import Meta, Struct

from tailrace.errors import ConfigurationError, suggest
from tailrace.export.standards import yaml_text
from tailrace.export.standards.catalogue import semantic
from tailrace.export.standards.odcs import UNVERSIONED
from tailrace.export.standards.odcs_syntax import Element, File, Quality, element_of
from tailrace.export.standards.odcs_types import Unenforced, base_type, marks_of
from tailrace.export.standards.yaml_text import Document
from tailrace_contracts import Alias, Data, DefinitionError, Rule, Unique
from tailrace_contracts.model import MAX_DEPTH


def load_contract(
    path: str | PathLike[str],
    *,
    table: str | None = None,
    rules: Sequence[Rule] = (),
    ignore: Collection[str] = (),
) -> type[Data]:
    """A `Data` class from an ODCS 3 file, which is never run as code.

    `table` picks one of several in the file. Each rule of the file that Tailrace cannot enforce
    must be restated in `rules`, under its name as the code, or be named in `ignore`.
    """
    built, unenforced = build(yaml_text.read(Path(path)), path, table=table, rules=rules)
    excused = {*([ignore] if isinstance(ignore, str) else ignore), *(it.code for it in rules)}
    if left := [name for name in unenforced if name not in excused]:
        raise ConfigurationError(
            f"{path} has rules that Tailrace cannot enforce from a file: {', '.join(left)}. "
            f"Restate each, as in rules=[Rule({left[0]!r}, ...)], or leave them unchecked with "
            f"ignore={left}."
        )
    return built


def build(
    document: Document, where: object, *, table: str | None = None, rules: Sequence[Rule] = ()
) -> tuple[type[Data], list[str]]:
    """The class, and the names of the rules that it lacks."""
    builder = _Builder(where)
    with builder.at("it is not an ODCS 3 contract"):
        file = msgspec.convert(document, File)
    with builder.at("schema"):
        tables = {element.name: element for element in map(element_of, file.schema)}
    if table is None and len(file.schema) > 1:
        raise ConfigurationError(
            f"{where} has the tables {', '.join(tables)}. Pick one with table=."
        )
    if table is not None and table not in tables:
        raise ConfigurationError(f"{where} has no table {table!r}. {suggest(table, tables)}")
    element = tables[table or next(iter(tables))]
    name = (file.name if len(tables) == 1 else None) or element.name
    version = semantic(file.version)
    with builder.at(f"table {element.name!r}"):
        built = builder.table(element, name, None if version == UNVERSIONED else version, rules)
    return built, [*dict.fromkeys(builder.unenforced)]


class _Builder:
    def __init__(self, where: object) -> None:
        self.where = where
        self.unenforced: list[str] = []

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except ConfigurationError:
            raise
        except (ValueError, ArithmeticError, msgspec.ValidationError, DefinitionError) as error:
            raise ConfigurationError(f"{self.where}, {place}: {str(error).rstrip('.')}.") from None

    def table(
        self, element: Element, name: str, version: str | None, rules: Sequence[Rule]
    ) -> type[Data]:
        columns = self._children(element, "")
        keyed = sorted(
            (it for it in columns if it.primary_key), key=lambda it: it.primary_key_position
        )
        shared = []
        for quality in element.quality:
            names = msgspec.convert(quality.arguments.get("properties", []), list[str])
            if quality.forbids("duplicateValues") and names:
                shared.append(Unique(*map(_identifier, names)))
            else:
                self._cannot_enforce(quality, element.name)
        self.unenforced += [f"{element.name}.relationships"] * bool(element.relationships)
        return self._record(
            name,
            columns,
            "",
            name=name,
            version=version,
            key=[_identifier(column.name) for column in keyed],
            rules=[*shared, *rules],
            forbid_unknown_fields=element.own.closed,
        )

    def _children(self, element: Element, path: str) -> list[Element]:
        if not element.properties:
            raise ValueError("it has no `properties`")
        children = []
        for number, given in enumerate(element.properties, 1):
            named = f"{path}{given['name']}" if given.get("name") else number
            with self.at(f"column {named!r}"):
                children.append(element_of(given))
                if not children[-1].name:
                    raise ValueError("it has no `name`")
        return children

    def _record(self, title: str, columns: list[Element], path: str, **keywords: Any) -> type[Data]:
        namespace: dict[str, Any] = {"__module__": __name__, "__annotations__": {}}
        for column in columns:
            field = _identifier(column.name)
            with self.at(f"column {path + column.name!r}"):
                if field in namespace["__annotations__"]:
                    raise ValueError(f"an earlier column is {field!r} too. Rename one")
                own = column.own
                hint = self._hint(column, path + column.name)
                others = dict.fromkeys((column.name, column.physical_name, *own.aliases))
                marks = [Alias(*(name for name in others if name and name != field))]
                namespace["__annotations__"][field] = Annotated[hint, *marks]
                if own.default is not msgspec.UNSET:
                    namespace[field] = _default(msgspec.convert(own.default, hint, strict=False))
        return types.new_class(
            _identifier(title), (Data,), keywords, lambda it: it.update(namespace)
        )

    def _hint(self, element: Element, path: str) -> Any:
        if path.count(".") + path.count("[]") > MAX_DEPTH:
            raise ValueError(f"lists and objects may nest {MAX_DEPTH} deep")
        hint, marks = base_type(element)
        base, own = hint, element.own
        required, unique = element.required or element.primary_key, element.unique
        choices = [[choice.get("value") for choice in element.enum]] if element.enum else []
        options = [element.logical_type_options, *own.further_options]
        for quality in element.quality:
            arguments = quality.arguments
            if quality.forbids("nullValues"):
                required = True
            elif quality.forbids("duplicateValues"):
                unique = True
            elif quality.forbids("invalidValues") and arguments.keys() == {"validValues"}:
                choices.append(arguments["validValues"])
            elif quality.forbids("invalidValues") and arguments.keys() == {"pattern"}:
                options.append(arguments)
            else:
                self._cannot_enforce(quality, path)
        self.unenforced += [f"{path}.relationships"] * bool(element.relationships)
        for mark in (mark for each in options for mark in marks_of(each, base)):
            if isinstance(mark, Unenforced):
                self.unenforced.append(f"{path}.{mark.option}")
            else:
                marks.append(mark)

        if base is list:
            if element.items is None:
                raise ValueError("an array needs `items`")
            hint = list.__class_getitem__(self._hint(element_of(element.items), f"{path}[]"))
        elif base is Data:
            fields = self._children(element, f"{path}.")
            needed = element.logical_type_options.get("required", ())
            for field in fields:
                field.required |= field.name in needed
            hint = self._record(path, fields, f"{path}.")
        elif choices and base in (str, int, bool):
            listed = list.__class_getitem__(base | None)
            first, *others = (msgspec.convert(it, listed, strict=False) for it in choices)
            common = [it for it in first if it is not None and all(it in rest for rest in others)]
            hint = Literal[*common]
        elif choices:
            self.unenforced.append(f"{path}.enum")
        marks += [Unique()] * unique + [annotated_types.Predicate(math.isfinite)] * own.finite
        hint = Annotated[hint, Meta(description=element.description), *marks]
        return hint if required else hint | None

    def _cannot_enforce(self, quality: Quality, path: str) -> None:
        if quality.type != "text":
            name = quality.name or quality.id or f"{path}.{quality.metric or quality.type}"
            self.unenforced.append(name)


def _default(value: object) -> object:
    if isinstance(value, list | Struct):
        return msgspec.field(default_factory=partial(deepcopy, value))
    return value


def _identifier(name: str) -> str:
    """A column that Python cannot name is renamed, and keeps its own name as an alias."""
    if name.isidentifier() and not name.startswith("__"):
        return name
    cleaned = "".join(it if f"_{it}".isidentifier() else "_" for it in name).strip("_")
    return cleaned if cleaned.isidentifier() else f"_{cleaned}"

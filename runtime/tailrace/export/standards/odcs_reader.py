"""Builds a `Data` class from an ODCS file.

No text of the file is evaluated or imported: annotations are put together as objects. No rule of
it is dropped in silence: one that cannot be enforced is an error until the caller names it.
"""

import math
import re
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import annotated_types
import msgspec
from msgspec import Meta, Struct

from tailrace.errors import ConfigurationError, suggest
from tailrace.export.standards import yaml_text
from tailrace.export.standards.catalogue import semantic
from tailrace.export.standards.odcs import OPTIONS, UNVERSIONED, VENDOR
from tailrace.export.standards.yaml_text import Document
from tailrace_contracts import Alias, Data, DefinitionError, Digits, Rule, Unique, Zone
from tailrace_contracts.model import MAX_DEPTH, Test

_TYPES: dict[str, Any] = {
    "integer": int,
    "number": float,
    "string": str,
    "boolean": bool,
    "date": date,
    "time": time,
    "timestamp": datetime,
    "array": list,
    "object": Data,
}
_MARKS: dict[Test, Callable[[Any], object]] = {
    "gt": annotated_types.Gt,
    "ge": annotated_types.Ge,
    "lt": annotated_types.Lt,
    "le": annotated_types.Le,
    "multiple_of": annotated_types.MultipleOf,
    "min_length": annotated_types.MinLen,
    "max_length": annotated_types.MaxLen,
    "pattern": lambda pattern: Meta(pattern=pattern),
}
# Keys that describe, and so demand nothing of a row.
_PROSE = {
    *("id", "businessName", "deprecated", "synonyms", "authoritativeDefinitions", "tags"),
    *("semanticType", "partitioned", "partitionKeyPosition", "classification", "encryptedName"),
    *("transformSourceObjects", "transformLogic", "transformDescription", "examples", "context"),
    *("criticalDataElement", "dataGranularityDescription"),
}
_DECIMAL = re.compile(r"(?:decimal|numeric|number)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", re.I)


class _Quality(Struct, rename="camel"):
    id: str | None = None
    name: str | None = None
    type: str = "library"
    metric: str | None = None
    must_be: Decimal | None = None
    arguments: Document = {}

    def forbids(self, metric: str) -> bool:
        return self.metric == metric and self.must_be == 0


class _Custom(Struct):
    property: str
    value: Any
    vendor: str | None = None


class _Own(Struct, rename="camel"):
    """What Tailrace keeps in `customProperties`, since the standard has no word for it."""

    closed: bool = False
    finite: bool = False
    aliases: list[str] = []
    default: Any = msgspec.UNSET
    rounding: Literal["half_even", "half_up"] | None = None
    further_options: list[Document] = []


class _Element(Struct, rename="camel"):
    """A table, a column or the items of a list."""

    name: str = ""
    description: str | None = None
    physical_name: str | None = None
    physical_type: str = ""
    logical_type: str = ""
    logical_type_options: Document = {}
    required: bool = False
    unique: bool = False
    primary_key: bool = False
    primary_key_position: int = -1
    enum: list[Document] = []
    items: Document | None = None
    properties: list[Document] = []
    quality: list[_Quality] = []
    relationships: list[Any] = []
    custom_properties: list[_Custom] = []

    @property
    def own(self) -> _Own:
        ours = {it.property: it.value for it in self.custom_properties if it.vendor == VENDOR}
        return msgspec.convert(ours, _Own, strict=False)


class _File(Struct, rename="camel"):
    api_version: Annotated[str, Meta(pattern=r"^v3\.")]
    kind: Literal["DataContract"]
    version: str
    schema: Annotated[list[Document], Meta(min_length=1)]
    name: str | None = None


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
        file = msgspec.convert(document, _File)
    with builder.at("schema"):
        tables = {element.name: element for element in map(_element, file.schema)}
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
        self, element: _Element, name: str, version: str | None, rules: Sequence[Rule]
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

    def _children(self, element: _Element, path: str) -> list[_Element]:
        if not element.properties:
            raise ValueError("it has no `properties`")
        children = []
        for number, given in enumerate(element.properties, 1):
            named = f"{path}{given['name']}" if given.get("name") else number
            with self.at(f"column {named!r}"):
                children.append(_element(given))
                if not children[-1].name:
                    raise ValueError("it has no `name`")
        return children

    def _record(
        self, title: str, columns: list[_Element], path: str, **keywords: Any
    ) -> type[Data]:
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

    def _hint(self, element: _Element, path: str) -> Any:
        if path.count(".") + path.count("[]") > MAX_DEPTH:
            raise ValueError(f"lists and objects may nest {MAX_DEPTH} deep")
        hint, marks = _base_type(element)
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
        for each in options:
            marks += self._marks(each, base, path)

        if base is list:
            if element.items is None:
                raise ValueError("an array needs `items`")
            hint = list.__class_getitem__(self._hint(_element(element.items), f"{path}[]"))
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

    def _marks(self, options: Document, base: Any, path: str) -> Iterator[object]:
        for name, given in options.items():
            if name in OPTIONS:
                yield _MARKS[OPTIONS[name]](_option_value(name, given, base, options))
            elif name == "format" and (size := re.fullmatch(r"([iu])(\d{1,3})", str(given))):
                signed, bits = size[1] == "i", int(size[2])
                if not signed or bits < 64:
                    yield annotated_types.Ge(-(2 ** (bits - 1)) * signed)
                if bits < 64:
                    yield annotated_types.Lt(2 ** (bits - signed))
            elif name == "format" and (base is not str or given == "password"):
                continue  # How a file spells the value, which is for its asset to say.
            elif name == "defaultTimezone":
                if given not in ("UTC", "Etc/UTC"):
                    yield Zone(str(given))
            elif name == "timezone":
                zoned = msgspec.convert(given, bool, strict=False)
                if zoned or "defaultTimezone" not in options:
                    yield Meta(tz=zoned)
            elif name in ("format", "uniqueItems", "minProperties", "maxProperties"):
                self.unenforced += [f"{path}.{name}"] * (given != "false")
            elif not (name == "required" and base is Data):
                raise ValueError(f"there is no option {name!r}. {suggest(str(name), OPTIONS)}")

    def _cannot_enforce(self, quality: _Quality, path: str) -> None:
        if quality.type != "text":
            name = quality.name or quality.id or f"{path}.{quality.metric or quality.type}"
            self.unenforced.append(name)


def _element(given: Document) -> _Element:
    known = {*_Element.__struct_encode_fields__, *_PROSE, "map"}
    if unknown := [str(key) for key in given if key not in known]:
        raise ValueError(f"ODCS has no key {unknown[0]!r}. {suggest(unknown[0], known)}")
    stated = {key: value for key, value in given.items() if value is not None}
    return msgspec.convert(stated, _Element, strict=False)


def _base_type(element: _Element) -> tuple[Any, list[object]]:
    logical, rounding = element.logical_type, element.own.rounding
    if logical not in _TYPES:
        fault = (
            f"its logicalType {logical!r} cannot be stored" if logical else "it has no logicalType"
        )
        raise ValueError(f"{fault}. {suggest(logical, _TYPES)}")
    if logical == "number" and (digits := _DECIMAL.fullmatch(element.physical_type.strip())):
        return Decimal, [Digits(int(digits[2] or 0), int(digits[1]), rounding)]
    if logical == "number" and element.physical_type.lower() in ("decimal", "numeric"):
        return Decimal, []
    if logical == "string" and element.logical_type_options.get("format") == "uuid":
        return UUID, []
    return _TYPES[logical], [Digits(0, rounding=rounding)] if rounding else []


def _option_value(name: str, given: object, base: Any, options: Document) -> Any:
    try:
        if name == "pattern":
            return re.compile(msgspec.convert(given, str)).pattern
        if OPTIONS[name].endswith("length"):
            return msgspec.convert(given, int, strict=False)
        if base in (int, float, Decimal):
            number = msgspec.convert(given, Decimal)
            return int(number) if number == int(number) else number
        if base not in (date, time, datetime):
            raise ValueError("it does not apply to this type")
        moment = base.fromisoformat(str(given))
    except (ValueError, ArithmeticError, msgspec.ValidationError, re.error) as error:
        raise ValueError(f"{name} cannot be {given!r}: {error}") from None
    if base is datetime and moment.tzinfo is None:  # It is read as the column's values are.
        if zone := options.get("defaultTimezone"):
            return moment.replace(tzinfo=ZoneInfo(Zone(str(zone)).name))
        if str(options.get("timezone")).lower() != "false":
            return moment.replace(tzinfo=UTC)
    return moment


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

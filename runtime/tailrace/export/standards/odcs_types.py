"""The Python type and the marks that an ODCS type and its options stand for."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import annotated_types
import msgspec
from msgspec import Meta

from tailrace.errors import suggest
from tailrace.export.standards.odcs import OPTIONS
from tailrace.export.standards.odcs_syntax import Element
from tailrace.export.standards.yaml_text import Document
from tailrace_contracts import Data, Digits, Zone
from tailrace_contracts.model import Test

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
_DECIMAL = re.compile(r"(?:decimal|numeric|number)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", re.I)


class Unenforced(NamedTuple):
    """In place of a mark, for an option that has none."""

    option: str


def base_type(element: Element) -> tuple[Any, list[object]]:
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
    places = {"number": Digits().places, "timestamp": 6, "time": 6}.get(logical, 0)
    return _TYPES[logical], [Digits(places, rounding=rounding)] if rounding else []


def marks_of(options: Document, base: Any) -> Iterator[object]:
    """What `logicalTypeOptions` demands, as marks for `Annotated`."""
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
            if given != "false":
                yield Unenforced(name)
        elif not (name == "required" and base is Data):
            raise ValueError(f"there is no option {name!r}. {suggest(str(name), OPTIONS)}")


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

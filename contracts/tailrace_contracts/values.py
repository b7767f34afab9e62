"""Single Python values: their stored form, and whether they keep their rules."""

import math
import operator
import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from tailrace_contracts.model import Kind, Shape, Test

STORED_TYPES: dict[Kind, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "decimal": (Decimal, int),
    "str": (str,),
    "bool": (bool,),
    "date": (date,),
    "time": (time,),
    "datetime": (datetime,),
    "uuid": (str,),
    "list": (list,),
    "struct": (dict,),
}
COMPARISONS: dict[Test, Callable[[Any, Any], Any]] = {
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
}
FLOAT_KEEPS_CENTS = 2**46  # Below this, the nearest float is less than half a cent away.
_TESTS: dict[Test, Callable[[Any, Any], Any]] = {
    **COMPARISONS,
    "multiple_of": lambda value, step: Decimal(str(value)) % Decimal(str(step)) == 0,
    "min_length": lambda value, length: len(value) >= length,
    "max_length": lambda value, length: len(value) <= length,
    "pattern": lambda value, pattern: re.search(pattern, value),
    "finite": lambda value, _: math.isfinite(value),
}


def stored(value: Any) -> Any:
    """A record's value as a frame holds it."""
    match value:
        case Enum():
            return value.value
        case UUID():
            return str(value)
        case list():
            return [stored(item) for item in value]
        case msgspec.Struct():
            return {name: stored(item) for name, item in msgspec.structs.asdict(value).items()}
    return value


def broken_by(value: Any, shape: Shape) -> str | None:
    """The first demand that a stored value fails, not counting those on the values inside it."""
    if value is None:
        return None if shape.nullable else "needs `| None` in the column's type"
    if type(value) not in STORED_TYPES[shape.kind]:
        return f"must be of type {shape}"
    if shape.choices is not None and value not in shape.choices:
        return "must be one of the choices"
    if isinstance(value, datetime) and (value.tzinfo is None) != (shape.zone is None):
        return "must have a time zone if, and only if, the column does"
    if isinstance(value, Decimal) and value.scaleb(shape.digits.places) % 1:
        return f"must have at most {shape.digits.places} decimal places"
    if shape.kind == "float" and type(value) is int and Decimal(value) != float(Decimal(value)):
        return "must be a number that a float holds exactly"
    broken = (check for check in shape.checks if not _TESTS[check.test](value, check.value))
    return next(map(str, broken), None)

"""Compile a Struct's annotations to columns and shapes, refusing what cannot be enforced."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

import msgspec
from msgspec.structs import replace

from tailrace_contracts.errors import DefinitionError
from tailrace_contracts.model import MAX_DEPTH, Check, Column, Kind, Shape
from tailrace_contracts.rules import Digits
from tailrace_contracts.spellings import Setting, settings_of
from tailrace_contracts.values import broken_by, stored

_KINDS: dict[object, Kind] = {
    int: "int",
    float: "float",
    Decimal: "decimal",
    str: "str",
    bool: "bool",
    date: "date",
    time: "time",
    datetime: "datetime",
    UUID: "uuid",
}
_NUMBERS = ("int", "float", "decimal")
_ORDERED = (*_NUMBERS, "date", "time", "datetime")
_APPLIES_TO = {
    **dict.fromkeys(("gt", "ge", "lt", "le"), _ORDERED),
    **dict.fromkeys(("min_length", "max_length"), ("str", "list")),
    **dict.fromkeys(("decimal_places", "max_digits", "rounding"), (*_NUMBERS, "time", "datetime")),
    **dict.fromkeys(("multiple_of", "allow_inf_nan"), _NUMBERS),
    "pattern": ("str",),
    "tz": ("datetime", "time"),
    "zone": ("datetime",),
    "strict": (*_KINDS.values(), "list", "struct"),
}
_ONLY_DIGITS = {
    "float": (Digits(rounding="half_even"), "Digits(rounding='half_even')"),
    **dict.fromkeys(
        ("time", "datetime"), (Digits(6, rounding="down"), "Digits(6, rounding='down')")
    ),
}
_OF_THE_COLUMN = ("unique", "alias", "default", "description")


def columns_of(cls: Any, depth: int = 0) -> Iterator[tuple[Column, bool]]:
    """Each field of a Struct as a column, and whether it is marked unique."""
    if hasattr(cls, "__post_init__"):
        raise DefinitionError(
            f"{cls.__name__}.__post_init__ cannot run on whole columns, so what it checks would go "
            "unchecked. State it as a Rule in the class's rules=[...]."
        )
    hints = _hints_of(cls)
    names = cls.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(cls.__struct_defaults__), strict=False))
    for name, renamed in zip(names, cls.__struct_encode_fields__, strict=True):
        try:
            hint, nullable, settings = _unwrap(hints[name])
            if assigned := getattr(cls, "__assigned_fields__", {}).get(name):
                settings += settings_of([assigned])
            if renamed != name:
                settings.append(("alias", renamed))
            shape = _shape(hint, nullable, settings, depth)
            column = _column(name, shape, settings, defaults.get(name, msgspec.NODEFAULT))
        except DefinitionError as error:
            raise DefinitionError(f"{cls.__name__}.{name}: {error}") from None
        yield column, ("unique", True) in settings


def _hints_of(cls: Any) -> dict[str, Any]:
    # Postponed annotations may name classes that are local to the function that defined this one.
    scope = getattr(cls, "__defining_scope__", None)
    return get_type_hints(cls, localns=scope, include_extras=True)


def _unwrap(hint: Any) -> tuple[Any, bool, list[Setting]]:
    """Peel `Annotated`, `| None` and type aliases, in whatever order they are nested."""
    nullable = False
    settings: list[Setting] = []
    while True:
        origin, arguments = get_origin(hint), get_args(hint)
        others = [argument for argument in arguments if argument not in (None, NoneType)]
        if origin is Annotated:
            hint = arguments[0]
            settings += settings_of(arguments[1:])
        elif origin in (Union, UnionType) and len(others) == 1:
            hint, nullable = others[0], True
        elif origin is Literal:
            return hint, nullable or None in arguments, settings
        elif hasattr(hint, "__supertype__"):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return hint, nullable, settings


def _column(name: str, shape: Shape, settings: list[Setting], default: Any) -> Column:
    given = dict(settings)
    if "unique" in given and shape.kind in ("list", "struct"):
        raise DefinitionError(f"a {shape.kind} cannot be Unique.")
    column = Column(
        name=name,
        shape=shape,
        aliases=tuple(value for setting, value in settings if setting == "alias"),
        description=given.get("description"),
    )
    if default is msgspec.NODEFAULT:
        if "default" in given:
            raise DefinitionError("give the default after an = sign, not inside Annotated.")
        return column
    if type(default).__name__ == "Factory":
        if shape.kind not in ("list", "struct"):
            raise DefinitionError(
                "a default_factory would give other rows on every run. Use a constant default, or "
                "compute the column in a transformation."
            )
        default = default.factory()
    if fault := broken_by(stored(default), shape):
        raise DefinitionError(f"the default {default!r} {fault}.")
    return replace(column, required=False, default=stored(default))


def _shape(hint: Any, nullable: bool, settings: Sequence[Setting], depth: int) -> Shape:
    shape = replace(_bare_shape(hint, depth), nullable=nullable)
    for name, _ in settings:
        if name in _OF_THE_COLUMN:
            continue
        if name not in _APPLIES_TO:
            raise DefinitionError(f"{name} cannot be enforced. Do it in a transformation.")
        if shape.kind not in _APPLIES_TO[name]:
            raise DefinitionError(f"{name} does not apply to a column of {shape}.")
    shape = _with_storage(shape, dict(settings))
    checks = (_check(name, value, shape) for name, value in settings)
    return replace(shape, checks=tuple(dict.fromkeys(filter(None, checks))))


def _bare_shape(hint: Any, depth: int) -> Shape:
    if depth > MAX_DEPTH:
        raise DefinitionError(f"lists and Structs may nest {MAX_DEPTH} deep, and not in a cycle.")
    if hint in _KINDS:
        return Shape(kind=_KINDS[hint], zone="UTC" if hint is datetime else None)
    if get_origin(hint) is Literal:
        return _choice_of([value for value in get_args(hint) if value is not None])
    if get_origin(hint) is list:
        item, nullable, settings = _unwrap(get_args(hint)[0])
        if dict(settings).keys() & {"unique", "alias", "default"}:
            raise DefinitionError("Unique, aliases and defaults apply to columns, not to items.")
        return Shape(kind="list", item=_shape(item, nullable, settings, depth + 1))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return replace(_choice_of([member.value for member in hint]), python_type=hint)
    if isinstance(hint, msgspec.StructMeta):
        return _nested(hint, depth + 1)
    name = hint.__name__ if isinstance(hint, type) else hint
    raise DefinitionError(
        f"{name} cannot be a column's type. Use int, float, Decimal, str, bool, date, time, "
        "datetime, UUID, an Enum, a Literal, list[...] or a Struct, each with or without `| None`."
    )


def _choice_of(values: list[object]) -> Shape:
    types = {type(value) for value in values}
    if types not in ({str}, {int}, {bool}):
        raise DefinitionError("the choices of an Enum or Literal must be all str or all int.")
    return Shape(kind=_KINDS[types.pop()], choices=tuple(sorted(values, key=str)))


def _nested(cls: Any, depth: int) -> Shape:
    fields = list(columns_of(cls, depth))
    if not fields:
        raise DefinitionError(f"{cls.__name__} has no fields.")
    if (
        getattr(cls, "__row_rules__", ())
        or getattr(cls, "__key__", ())
        or cls.__struct_config__.forbid_unknown_fields
        or any(unique for _, unique in fields)
    ):
        raise DefinitionError(
            f"{cls.__name__} has a key or rules about whole rows, which cannot be enforced where "
            "it is nested. Move them to the outer contract."
        )
    return Shape(kind="struct", python_type=cls, fields=tuple(field for field, _ in fields))


def _with_storage(shape: Shape, given: dict[str, Any]) -> Shape:
    shape = replace(shape, strict=given.get("strict", False))
    if shape.kind in _ONLY_DIGITS and given.keys() & {"decimal_places", "max_digits"}:
        digits, spelt = _ONLY_DIGITS[shape.kind]
        asked = tuple(map(given.get, ("decimal_places", "max_digits", "rounding")))
        if asked != msgspec.structs.astuple(digits):
            raise DefinitionError(f"a {shape.kind} takes no other digits than {spelt}.")
        shape = replace(shape, digits=digits)
    elif given.get("rounding") == "down":
        raise DefinitionError("a number's rounding is 'half_even' or 'half_up'.")
    if shape.kind == "int" and given.keys() & {"decimal_places", "max_digits"}:
        if given.get("decimal_places") or given.get("max_digits") != Digits().total:
            raise DefinitionError("an int takes only Digits(0, rounding=...). Use bounds for size.")
        return replace(shape, digits=Digits(0, rounding=given.get("rounding")))
    if shape.kind == "decimal":
        if "max_digits" in given and "decimal_places" not in given:
            raise DefinitionError("max_digits needs decimal_places, as a column has one scale.")
        places = given.get("decimal_places", Digits().places)
        total = given.get("max_digits", Digits().total)
        return replace(shape, digits=Digits(places, total, given.get("rounding")))
    if shape.kind == "time" and given.get("tz"):
        raise DefinitionError("a time of day cannot be stored with a zone. Use a datetime.")
    if shape.kind == "datetime":
        if given.get("tz") is False and "zone" in given:
            raise DefinitionError("a datetime cannot have both tz=False and a Zone.")
        zone = None if given.get("tz") is False else given.get("zone", "UTC")
        return replace(shape, zone=zone, needs_offset=given.get("tz", False))
    return shape


def _check(name: Any, value: Any, shape: Shape) -> Check | None:
    match name:
        case "gt" | "ge" | "lt" | "le":
            return Check(name, _bound(name, value, shape))
        case "multiple_of":
            if not _bound(name, value, shape) > 0 or (shape.kind == "int" and value % 1):
                raise DefinitionError("multiple_of must be positive, and whole for an int.")
            return Check(name, int(value) if shape.kind == "int" else _bound(name, value, shape))
        case "min_length" | "max_length":
            return Check(name, value)
        case "pattern":
            return Check(name, _pattern(value))
        case "allow_inf_nan" if shape.kind == "float" and not value:
            return Check("finite")
    return None


def _bound(name: str, value: Any, shape: Shape) -> Any:
    if shape.kind in _NUMBERS and type(value) in (int, float, Decimal):
        if shape.kind == "decimal":
            return Decimal(str(value))
        return value if shape.kind == "int" and type(value) is int else float(value)
    if _KINDS.get(type(value)) != shape.kind:
        raise DefinitionError(f"{name}={value!r} cannot be compared with a column of {shape}.")
    if isinstance(value, datetime) and (value.tzinfo is None) != (shape.zone is None):
        need = "a" if shape.zone else "no"
        raise DefinitionError(f"{name}={value} must have {need} time zone, like the column.")
    return value


def _pattern(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, re.Pattern):
        flags = "".join(letter for letter in "aimsx" if pattern.flags & getattr(re, letter.upper()))
        pattern = (f"(?{flags})" if flags else "") + pattern.pattern
    try:
        re.compile(pattern)
    except re.error as error:
        raise DefinitionError(f"the pattern {pattern!r} is not valid: {error}.") from None
    return pattern

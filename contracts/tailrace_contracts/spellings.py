"""Translate annotations from msgspec, annotated-types and pydantic into one vocabulary.

Foreign classes are known by name, so that none of their libraries is imported. Whatever comes
from one of them and is not understood is refused, because ignoring it would drop a rule.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from tailrace_contracts.errors import DefinitionError
from tailrace_contracts.rules import Alias, Digits, Rule, Unique, Zone

Setting = tuple[str, Any]

_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")
_RULE_LIBRARIES = {"annotated_types", "pydantic", "pydantic_core"}
_PLAIN_CLASSES = {
    *("Gt", "Ge", "Lt", "Le", "MultipleOf", "MinLen", "MaxLen"),
    *("Strict", "AllowInfNan", "_PydanticGeneralMetadata"),
}
_PROSE_CLASSES = {"Doc", "DocInfo", "Unit", "Examples", "WithJsonSchema"}
_USE_A_RULE = "State it as a bound, a length, a pattern or a Rule."


def settings_of(annotations: Iterable[Any]) -> Iterator[Setting]:
    for annotation in annotations:
        yield from ((name, value) for name, value in _settings(annotation) if value is not None)


def is_pydantic_field(value: object) -> bool:
    return type(value).__name__ == "FieldInfo" and _is_foreign_rule(value)


def _is_foreign_rule(value: object) -> bool:
    return any(base.__module__.partition(".")[0] in _RULE_LIBRARIES for base in type(value).__mro__)


def _settings(annotation: Any) -> Iterable[Setting]:
    match annotation:
        case msgspec.Meta():
            names = (*_BOUNDS, "pattern", "tz", "description")
            return [(name, getattr(annotation, name)) for name in names]
        case Unique(columns=()):
            return [("unique", True)]
        case Unique() | Rule():
            raise DefinitionError("a rule that names columns belongs in the class's rules=[...].")
        case Alias(names=aliases):
            return [("alias", name) for name in aliases]
        case Digits(places=places, total=total, rounding=rounding):
            return [("decimal_places", places), ("max_digits", total), ("rounding", rounding)]
        case Zone(name=name):
            return [("zone", name)]
        case type() if annotation in (Unique, Alias, Digits, Zone, msgspec.Meta):
            raise DefinitionError(f"call it, as in {annotation.__name__}(...).")
    if _is_foreign_rule(annotation):
        return _foreign_settings(annotation)
    if callable(annotation):
        raise DefinitionError(f"a function cannot check whole columns. {_USE_A_RULE}")
    return []  # Notes that are meant for other tools.


def _foreign_settings(annotation: Any) -> Iterable[Setting]:
    name = type(annotation).__name__
    if is_pydantic_field(annotation):
        return _field_settings(annotation)
    if getattr(annotation, "__is_annotated_types_grouped_metadata__", False):
        return settings_of(annotation)
    if name in _PLAIN_CLASSES:
        names = getattr(annotation, "__dataclass_fields__", None) or vars(annotation)
        return [(setting, getattr(annotation, setting)) for setting in names]
    if name == "Timezone" and annotation.tz in (None, ...):
        return [("tz", annotation.tz is not None)]
    if name == "Timezone":
        return [("tz", True), ("zone", Zone(str(annotation.tz)).name)]
    if name == "Predicate" and annotation.func is math.isfinite:
        return [("allow_inf_nan", False)]
    if name in _PROSE_CLASSES:
        return []
    raise DefinitionError(f"{name} cannot be enforced on whole columns. {_USE_A_RULE}")


def _field_settings(field: Any) -> Iterator[Setting]:
    yield from settings_of(field.metadata)
    yield "description", field.description
    for name in getattr(field.validation_alias, "choices", [field.validation_alias]):
        if not isinstance(name, str | None):
            raise DefinitionError("an alias is a column's name, and cannot be a path.")
        yield "alias", name
    if not field.is_required():
        yield "default", True

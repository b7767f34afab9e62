"""A contract in the Open Data Contract Standard."""

from datetime import date, time
from inspect import cleandoc
from typing import Any

import msgspec

from tailrace.export.standards.yaml_text import Document, present
from tailrace_contracts import Column, Contract, Rule, Shape
from tailrace_contracts.expressions import library_of, text_of
from tailrace_contracts.model import Kind, Test

UNVERSIONED = "0.0.0"  # The standards demand a version.
VENDOR = "tailrace"
LOGICAL_TYPES: dict[Kind, str] = {
    "int": "integer",
    "float": "number",
    "decimal": "number",
    "str": "string",
    "uuid": "string",
    "bool": "boolean",
    "date": "date",
    "time": "time",
    "datetime": "timestamp",
    "list": "array",
    "struct": "object",
}
OPTIONS: dict[str, Test] = {
    "exclusiveMinimum": "gt",
    "minimum": "ge",
    "exclusiveMaximum": "lt",
    "maximum": "le",
    "multipleOf": "multiple_of",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
    "maxItems": "max_length",
    "pattern": "pattern",
}
_FORMATS: dict[Kind, str] = {"int": "i64", "float": "f64", "uuid": "uuid"}


def document(contract: Contract, identifier: str) -> Document:
    shared = (names for names in contract.unique if len(names) > 1 and names != contract.key)
    table = present(
        name=contract.name,
        logicalType="object",
        physicalType="table",
        properties=[_column(column, contract) for column in contract.columns],
        quality=[*map(_unique, shared), *map(_rule, contract.rules)],
        customProperties=_custom(present(closed=contract.closed)),
    )
    return {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": identifier,
        "name": contract.name,
        "version": contract.version or UNVERSIONED,
        "status": "active",
        **present(description=present(purpose=cleandoc(contract.record_type.__doc__ or ""))),
        "schema": [table],
    }


def _column(column: Column, table: Contract | None = None) -> Document:
    key, unique = (table.key, table.unique) if table else ((), ())
    own = present(aliases=list(column.aliases))
    if not column.required:
        own["default"] = msgspec.to_builtins(column.default)
    return {
        **present(name=column.name, description=column.description),
        **present(
            primaryKey=column.name in key,
            primaryKeyPosition=column.name in key and key.index(column.name) + 1,
            unique=(column.name,) in unique and (column.name,) != key,
        ),
        **_shape(column.shape, own),
    }


def _shape(shape: Shape, own: Document) -> Document:
    options = present(format=_FORMATS.get(shape.kind))
    further = []  # An option holds one value, but a column can have two patterns.
    for check in shape.checks:
        names = [name for name, test in OPTIONS.items() if test == check.test]
        if names:
            name = names[-1 if shape.kind == "list" else 0]
            if options.setdefault(name, _value(check.value)) != _value(check.value):
                further.append({name: _value(check.value)})
    if shape.kind == "datetime":
        if shape.needs_offset or shape.zone is None:
            options["timezone"] = shape.needs_offset
        options |= present(defaultTimezone=shape.zone != "UTC" and shape.zone)
    finite = any(check.test == "finite" for check in shape.checks)
    own = own | present(finite=finite, rounding=shape.digits.rounding, furtherOptions=further)
    digits = shape.digits
    return present(
        logicalType=LOGICAL_TYPES[shape.kind],
        physicalType=shape.kind == "decimal" and f"decimal({digits.total},{digits.places})",
        required=not shape.nullable,
        logicalTypeOptions=options,
        enum=[{"value": choice} for choice in shape.choices or ()],
        items=shape.item and _shape(shape.item, {}),
        properties=[_column(field) for field in shape.fields],
        customProperties=_custom(own),
    )


def _value(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date | time) else value


def _unique(names: tuple[str, ...]) -> Document:
    arguments = {"properties": list(names)}
    return {"type": "library", "metric": "duplicateValues", "mustBe": 0, "arguments": arguments}


def _rule(rule: Rule) -> Document:
    return present(
        name=rule.code,
        description=rule.message,
        type="custom",
        engine=library_of(rule.expression),
        implementation=text_of(rule.expression),
    )


def _custom(entries: Document) -> list[Document]:
    return [{"vendor": VENDOR, "property": name, "value": it} for name, it in entries.items()]

"""The JSON Schema of a spec, for editors."""

from typing import Any

import msgspec

from tailrace.specs import sections
from tailrace.specs.model import OPERATORS
from tailrace.specs.reader import SECTIONS

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{VAR__\w+__VAR\}"}
_SCALAR = {"type": ["string", "number", "boolean"]}  # Where text is wanted, any is taken as that.
_BODY = {
    "tasks": {"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/member"}},
    "dependencies": {"type": "array", "items": {"type": "string", "pattern": ">>|<<"}},
}


def json_schema() -> Schema:
    registration = {"anyOf": [{"type": "string"}, _of(sections.Registration)]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Tailrace spec",
        "type": "object",
        "properties": {
            **{key: _of(kind) for key, kind in SECTIONS.items()},
            "variables": {"type": "object", "additionalProperties": _SCALAR},
            "operators": {"type": ["string", "object"], "additionalProperties": registration},
            **_BODY,
        },
        "patternProperties": {"^x-": {}},
        "required": ["dag", "tasks"],
        "additionalProperties": False,
        "definitions": {"member": _member(), "task": _task(), "variable": _VARIABLE},
    }


def _member() -> Schema:
    group = _of(sections.GroupHeading)
    group["properties"] |= {"task_id": group["properties"]["group_id"], **_BODY}
    group["required"] = ["tasks"]
    return {
        "if": {"anyOf": [{"required": ["group_id"]}, _has_operator("TaskGroup")]},
        "then": group,
        "else": {"$ref": "#/definitions/task"},
    }


def _task() -> Schema:
    task = _of(sections.AnyTask)
    del task["additionalProperties"]  # A registered operator has keys of its own.
    task["properties"]["operator"] = {"type": "string", "examples": list(OPERATORS)}
    common: Schema = {key: {} for key in task["properties"]}
    task["allOf"] = []
    for name, operator in OPERATORS.items():
        own = _of(operator.section)
        own["properties"] |= common
        task["allOf"].append({"if": _has_operator(name), "then": own})
    return task


def _has_operator(name: str) -> Schema:
    return {"properties": {"operator": {"const": name}}, "required": ["operator"]}


def _of(kind: type[sections.Section]) -> Schema:
    schema: Schema = msgspec.json.schema_components([kind])[1][kind.__name__]
    for key, value in schema["properties"].items():
        if value.get("additionalProperties") == {"type": "string"}:
            value["additionalProperties"] = _SCALAR
        variable = {"anyOf": [value, {"$ref": "#/definitions/variable"}]}
        schema["properties"][key] = _SCALAR if value == {"type": "string"} else variable
    return schema

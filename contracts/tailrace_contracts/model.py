"""The one form to which every contract compiles. It is plain data, and names no engine."""

from __future__ import annotations

import re
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

import msgspec

from tailrace_contracts.rules import Digits, Rule

Kind = Literal[
    "int", "float", "decimal", "str", "bool", "date", "time", "datetime", "uuid", "list", "struct"
]
Test = Literal[
    "gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "finite"
]

MAX_COLUMNS = 10_000
MAX_DEPTH = 16
MALFORMED_ROW = "MALFORMED_ROW"

_DEMANDS: dict[Test, str] = {
    "gt": "be greater than {}",
    "ge": "be at least {}",
    "lt": "be less than {}",
    "le": "be at most {}",
    "multiple_of": "be a multiple of {}",
    "min_length": "have a length of at least {}",
    "max_length": "have a length of at most {}",
    "pattern": "match the pattern {}",
    "finite": "be finite",
}


class Check(msgspec.Struct, frozen=True):
    """A rule about one value, however it was spelt."""

    test: Test
    value: Any = None

    def __str__(self) -> str:
        value = str(self.value).removesuffix(".0") if type(self.value) is float else self.value
        return "must " + _DEMANDS[self.test].format(value)


class Shape(msgspec.Struct, frozen=True, kw_only=True):
    """What a value may be. Fields after `strict` apply to one kind each."""

    kind: Kind
    nullable: bool = False
    checks: tuple[Check, ...] = ()
    choices: tuple[Any, ...] | None = None  # The values of a Literal or an Enum.
    python_type: Any = None  # The Enum or Struct that records hold.
    strict: bool = False  # A value of another type is refused even if it would convert.
    digits: Digits = Digits()
    zone: str | None = None  # None for a wall-clock datetime.
    needs_offset: bool = False
    item: Shape | None = None
    fields: tuple[Column, ...] = ()

    def __str__(self) -> str:
        if self.kind == "list":
            return f"list[{self.item}]"
        if self.kind == "datetime" and self.zone is None:
            return "datetime without a zone"
        return self.kind

    def outline(self) -> tuple[object, ...]:
        """All that bears on which values fit, in a form whose repr is the same in any process."""
        return (
            (self.kind, self.nullable, self.strict, self.choices, self.zone, self.needs_offset),
            msgspec.structs.astuple(self.digits),
            sorted(map(str, self.checks)),
            self.item and self.item.outline(),
            [field.outline() for field in self.fields],
        )


class Column(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    shape: Shape
    aliases: tuple[str, ...] = ()  # Other names under which a source may hold it.
    required: bool = True
    default: Any = None  # As it is stored: an Enum's value, a UUID's text, a Struct's dict.
    description: str | None = None

    @property
    def missing_code(self) -> str:
        return reason_code("MISSING", self.name)

    @property
    def invalid_code(self) -> str:
        return reason_code("INVALID", self.name)

    def outline(self) -> tuple[object, ...]:
        return (self.name, self.shape.outline(), self.aliases, self.required, self.default)


class Contract(msgspec.Struct, frozen=True, kw_only=True, dict=True, eq=False):
    name: str
    columns: tuple[Column, ...]
    record_type: type[Any]
    version: str | None = None
    key: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()  # The key comes first, if there is one.
    rules: tuple[Rule, ...] = ()
    closed: bool = False  # A column that is not declared fails the file.

    def __repr__(self) -> str:
        return f"<Contract {self.name}: {', '.join(column.name for column in self.columns)}>"

    @cached_property
    def fingerprint(self) -> str:
        outline = (
            (self.version, self.key, self.unique, self.closed),
            [column.outline() for column in self.columns],
            [rule.outline() for rule in self.rules],
        )
        return sha256(repr(outline).encode()).hexdigest()[:16]

    @property
    def reason_codes(self) -> tuple[str, ...]:
        """Every code with which a row can be rejected."""
        codes = [
            MALFORMED_ROW,
            *(column.missing_code for column in self.columns if not column.shape.nullable),
            *(column.invalid_code for column in self.columns),
            *(rule.code for rule in self.rules),
            *(duplicate_code(names) for names in self.unique),
        ]
        return tuple(dict.fromkeys(codes))


def reason_code(*words: str) -> str:
    return re.sub(r"\W", "_", "_".join(words)).upper()


def duplicate_code(columns: tuple[str, ...]) -> str:
    return reason_code("DUPLICATE", *columns)

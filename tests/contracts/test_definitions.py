import re
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType
from uuid import uuid4

import annotated_types as at
import msgspec
import narwhals as nw
import polars as pl
import pydantic
import pytest
from pydantic import Field

from tailrace_contracts import (
    Alias,
    Check,
    Data,
    DefinitionError,
    Digits,
    Gate,
    Meta,
    Rule,
    Unique,
    Zone,
    contract_of,
)


def define(hint, *default, **options):
    namespace = {"__annotations__": {"x": hint}, **dict(zip("x", default, strict=False))}
    return type(Data)("Sample", (Data,), namespace, **options)


def test_records_are_built_by_keyword_only():
    class Row(Data, version="1.2.0"):
        note: str = ""
        id: int

    assert Row(id=1).note == ""
    assert (contract_of(Row).name, contract_of(Row).version) == ("Row", "1.2.0")
    assert contract_of(Row) is contract_of(Row)
    with pytest.raises(TypeError):
        Row("a", 1)


@pytest.mark.parametrize(
    "cls",
    [
        define(Annotated[int, Meta(gt=0)] | None),
        define(Annotated[int | None, Meta(gt=0)]),
        define(Annotated[int | None, at.Gt(0), "a note for another tool"]),
        define(Annotated[int | None, Field(gt=0)]),
        define(int | None, Field(gt=0)),
        define(pydantic.PositiveInt | None),
        define(pydantic.conint(gt=0) | None),
        define(NewType("Id", Annotated[int, Meta(gt=0)]) | None),
    ],
)
def test_every_spelling_of_a_rule_compiles_to_one_form(cls):
    (column,) = contract_of(cls).columns
    assert (column.shape.checks, column.shape.nullable) == ((Check("gt", 0),), True)
    assert column.required


def test_pydantic_gives_digits_aliases_and_flags_too():
    money = define(Decimal, Field(max_digits=6, decimal_places=2, alias="Net"))
    (column,) = contract_of(money).columns
    assert (column.shape.digits, column.aliases) == (Digits(2, 6), ("Net",))
    (column,) = contract_of(define(str, Field(pattern=re.compile("a", re.I)))).columns
    assert column.shape.checks == (Check("pattern", "(?i)a"),)


class Keyed(Data, key="id"):
    id: int


UNENFORCEABLE = [
    (lambda: define(dict[str, int]), "Sample.x: dict.* cannot be a column's type"),
    (lambda: define(int | str), "cannot be a column's type"),
    (lambda: define(Any), "cannot be a column's type"),
    (lambda: define(Literal[1, "a"]), "all str or all int"),
    (lambda: define(Annotated[str, Meta(gt=0)]), "gt does not apply"),
    (lambda: define(Annotated[date, Meta(gt=0)]), "cannot be compared"),
    (lambda: define(Annotated[datetime, at.Gt(datetime(2026, 1, 1))]), "must have a time zone"),
    (lambda: define(Annotated[str, at.Predicate(str.isupper)]), "Predicate cannot be enforced"),
    (lambda: define(Annotated[int, pydantic.AfterValidator(abs)]), "AfterValidator cannot"),
    (lambda: define(pydantic.constr(to_lower=True)), "to_lower cannot be enforced"),
    (lambda: define(Annotated[int, lambda x: x > 0]), "a function cannot"),
    (lambda: define(Annotated[int, Unique]), r"as in Unique\("),
    (lambda: define(Annotated[str, Field(pattern="(")]), "pattern .* is not valid"),
    (lambda: define(Annotated[datetime, Zone("Paris")]), "not a time zone"),
    (lambda: define(Annotated[Decimal, Digits(40)]), "cannot be stored"),
    (lambda: define(list[Keyed]), "cannot be enforced where it is nested"),
    (lambda: define(int, None), r"needs `\| None`"),
    (lambda: define(Annotated[int, Meta(gt=0)], 0), "default 0 must be greater than 0"),
    (lambda: define(str, msgspec.field(default_factory=uuid4)), "other rows on every run"),
    (lambda: define(int, key="y"), "names 'y', which Sample lacks"),
    (lambda: define(int | None, key="x"), "in the key"),
    (lambda: define(int, rules=[Rule("R", nw.col("xx") > 0)]), "Did you mean 'x'"),
    (lambda: define(int, rules=[Rule("R", pl.col("xx") > 0)]), "Did you mean 'x'"),
    (lambda: define(int, rules=[Rule("R", "x > 0")]), "narwhals or polars expression"),
    (lambda: define(int, version="2"), "as in '1.2.0'"),
    (lambda: contract_of(dict), "Derive it from tailrace.Data"),
    (lambda: contract_of(define("Undefined")), "cannot be resolved"),
    (lambda: Gate.invalid_fraction(5), "5% is 0.05"),
    (lambda: Gate.rows(), "needs min=, max= or both"),
]


@pytest.mark.parametrize(("declare", "message"), UNENFORCEABLE)
def test_what_cannot_be_enforced_is_refused_at_definition(declare, message):
    with pytest.raises(DefinitionError, match=message):
        declare()


def test_a_check_in_post_init_is_refused():
    with pytest.raises(DefinitionError, match="State it as a Rule"):

        class Checked(Data):
            x: int

            def __post_init__(self):
                assert self.x


class Tree(Data):
    children: "list[Tree]"


def test_nesting_has_a_limit():
    with pytest.raises(DefinitionError, match="16 deep"):
        contract_of(Tree)


def test_subclasses_inherit_keys_and_rules_and_may_name_local_classes():
    class Inner(Data):
        x: int

    class Base(Keyed, rules=[Rule("POSITIVE", nw.col("id") > 0)]):
        size: int = Field(gt=0)

    class Child(Base):
        inner: "Inner"

    contract = contract_of(Child)
    assert (contract.key, [rule.code for rule in contract.rules]) == (("id",), ["POSITIVE"])
    assert contract.columns[1].shape.checks == (Check("gt", 0),)


def test_the_fingerprint_changes_with_any_type_or_rule():
    classes = [
        *map(define, [int, float, int | None, list[int], list[str], Literal[1], Literal[2]]),
        *(define(Annotated[int, rule]) for rule in [Meta(gt=0), Meta(gt=1), Unique(), Alias("y")]),
        *(define(int, default) for default in (1, 2)),
        *(define(int, rules=[Rule("R", it.col("x") > n)]) for n in (1, 2) for it in (nw, pl)),
        *(define(int, version="1.0.0"), define(int, key="x")),
    ]
    assert len({contract_of(cls).fingerprint for cls in classes}) == len(classes)
    assert (
        Gate.rows(min=1).fingerprint == Gate.rows(min=1).fingerprint != Gate.rows(max=1).fingerprint
    )


SCRIPT = """
import enum, sys, typing
from tailrace_contracts import *
class Row(Data):
    size: typing.Literal["s", "m", "l"]
    colour: enum.Enum("Colour", "RED BLUE")
    n: typing.Annotated[int, Meta(gt=0, lt=9)]
print(contract_of(Row).fingerprint, {"polars", "pyarrow", "narwhals", "pydantic"} & {*sys.modules})
"""


def test_another_process_gets_the_same_fingerprint_and_loads_no_engine():
    first, second = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env={"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert first.split()[1] == b"set()"

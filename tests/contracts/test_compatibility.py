from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import narwhals as nw
import pytest

from tailrace_contracts import Data, Digits, Meta, Rule, contract_of, mismatches, rejects_contract

FITS, MAY_NOT, CANNOT = [], [False], [True]


def contract(options=None, **hints):
    return contract_of(type(Data)("Row", (Data,), {"__annotations__": hints}, **(options or {})))


@pytest.mark.parametrize(
    ("produced", "wanted", "certainties"),
    [
        (int, int | None, FITS),
        (int, float, MAY_NOT),
        (Decimal, float, MAY_NOT),
        (Annotated[int, Meta(ge=0, lt=10**9)], float, FITS),
        (Annotated[Decimal, Digits(2, 12)], float, FITS),
        (int, Annotated[float, Digits(rounding="half_even")], FITS),
        (Literal["a"], str, FITS),
        (Annotated[int, Meta(gt=5)], Annotated[int, Meta(ge=5)], FITS),
        (Annotated[int, Meta(ge=5)], Annotated[int, Meta(gt=5)], MAY_NOT),
        (int | None, int, MAY_NOT),
        (float, int, MAY_NOT),
        (Decimal, Annotated[Decimal, Digits(2)], MAY_NOT),
        (Literal["a", "b"], Literal["a"], MAY_NOT),
        (list[int | None], list[int], MAY_NOT),
        (str, int, CANNOT),
        (list[str], list[int], CANNOT),
        (datetime, Annotated[datetime, Meta(tz=False)], CANNOT),
    ],
    ids=str,
)
def test_a_column_fits_may_not_fit_or_cannot(produced, wanted, certainties):
    found = mismatches(contract(x=produced, unused=str), contract(x=wanted))
    assert [(it.column, it.certain) for it in found] == [("x", it) for it in certainties]


def test_a_missing_column_suggests_the_nearest():
    (found,) = mismatches(contract(e_mail=str), contract(email=str))
    assert found.certain
    assert "'email' is not produced. Did you mean 'e_mail'?" in found.message


@pytest.mark.parametrize(
    ("produced", "wanted", "certainties"),
    [
        ({"version": "1.4.0"}, {"version": "1.0.0"}, FITS),
        ({"version": "2.0.0"}, {"version": "1.0.0"}, CANNOT),
        ({"version": "2.0.0", "name": "Unrelated"}, {"version": "1.0.0"}, FITS),
        ({"key": "x"}, {"key": ("x", "y")}, FITS),
        ({"key": ("x", "y")}, {"key": "x"}, MAY_NOT),
        ({}, {"rules": [Rule("R", nw.col("x") > 0)]}, MAY_NOT),
    ],
)
def test_versions_keys_and_rules_are_compared(produced, wanted, certainties):
    found = mismatches(contract(produced, x=int, y=int), contract(wanted, x=int, y=int))
    assert [it.certain for it in found] == certainties


def test_a_load_may_pick_from_the_rejects_and_is_warned_of_those_that_may_not_fit():
    rejects = rejects_contract(contract(id=int))
    assert mismatches(rejects, contract(id=int | None, reason=str, source_row=int)) == []
    found = mismatches(rejects, contract(id=int, reason_code=Literal["INVALID_ID"]))
    assert [(it.column, it.certain) for it in found] == [("id", False), ("reason_code", False)]
    assert "'MISSING_ID'" in found[1].message

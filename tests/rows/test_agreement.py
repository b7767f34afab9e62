"""The vectorised check and msgspec's check of one record agree."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import polars as pl
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tailrace.rows import to_engine
from tailrace_contracts import Data, Meta, contract_of


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Point(msgspec.Struct):
    x: Annotated[int, Meta(ge=0)]
    label: str | None = None


words = st.text("abé😀1 \n", max_size=5)
small = st.integers(-12, 12)
floats = st.floats() | st.sampled_from([0.0, 0.5, 1.0, 2.25])
COLUMNS = {
    "count": (Annotated[int, Meta(gt=-6, le=9, multiple_of=3)], small),
    "big": (int, st.integers(-(2**63), 2**63 - 1)),
    "share": (Annotated[float, Meta(ge=0, lt=1)], floats),
    "large": (Annotated[float, Meta(gt=0)], floats),
    "count_as_float": (float, small | st.integers(2**53 - 2, 2**53 + 4) | st.integers(0, 2**62)),
    "price": (Decimal, st.decimals(-(10**12), 10**12, places=9)),
    "name": (Annotated[str, Meta(min_length=1, max_length=3)], words),
    "code": (Annotated[str, Meta(pattern=r"^\w[a-b$]*\d?$")], words),
    "twice": (Annotated[str, Meta(pattern=r"(.)\1")], words),
    "flag": (bool, st.booleans()),
    "day": (date, st.dates()),
    "clock": (time, st.times()),
    "instant": (
        Annotated[datetime, Meta(tz=True)],
        st.datetimes(timezones=st.just(UTC)),
    ),
    "wall": (Annotated[datetime, Meta(tz=False)], st.datetimes()),
    "id": (UUID, st.uuids().map(str) | words.filter(str.strip)),
    "colour": (Colour, st.sampled_from(["red", "blue", "RED"])),
    "size": (Literal[1, 2], small),
    "scores": (
        Annotated[list[Annotated[int, Meta(gt=0)]], Meta(max_length=2)],
        st.lists(small | st.none(), max_size=3),
    ),
    "point": (Point, st.fixed_dictionaries({"x": small | st.none(), "label": words | st.none()})),
}


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=3, unique=True))
    hints = {n: COLUMNS[n][0] | None if draw(st.booleans()) else COLUMNS[n][0] for n in names}
    cells = {name: st.one_of(*[COLUMNS[name][1]] * 3, st.none()) for name in names}
    records = draw(st.lists(st.fixed_dictionaries(cells), min_size=8, max_size=20))
    return type(Data)("Sample", (Data,), {"__annotations__": hints}), records


def one_by_one(cls, records):
    for row, record in enumerate(records, 1):
        try:
            whole = record.get("count_as_float") or 0
            is_rounded = msgspec.convert(whole, float) != whole  # msgspec lets that pass.
            yield row, None if is_rounded else msgspec.convert(record, cls)
        except msgspec.ValidationError:
            yield row, None


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(table=tables())
def test_the_same_rows_pass_and_with_the_same_values(bench, table):
    cls, records = table
    expected = dict(one_by_one(cls, records))
    for data in (records, pl.DataFrame(records)):
        checked = bench.check(data, cls)
        rejected = checked.rejects["source_row"].to_list()
        assert rejected == [row for row, record in expected.items() if record is None]
        valid = to_engine(
            checked.valid.lazy(), contract_of(cls), "python", None, session={}, name=""
        )
        assert valid == [record for record in expected.values() if record is not None]

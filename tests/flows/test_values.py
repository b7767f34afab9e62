"""A value comes back from the log as it went in, or fails its step at once."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import run_script
from tailrace import Runtime, TailraceError, node
from tailrace.engine import values


class Level(IntEnum):
    HIGH = 2


class Point(NamedTuple):
    x: int
    y: float


class Order(msgspec.Struct, frozen=True):
    day: object
    tags: tuple


@dataclass
class Counted:
    n: int

    def __post_init__(self):
        self.n += 1


same = node(lambda value: value, name="same")

VALUES = [
    *(None, True, 2**80, -0.0, float("nan"), float("-inf"), 1j, "é\x00", b"\xff", Decimal("1.50")),
    *(UUID(int=7), Path("a/b"), timedelta(-1, 2, 3), time(1, 2, tzinfo=UTC), date(2026, 1, 2)),
    datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
    datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    {"day": date(2026, 1, 2), "pair": (1, [2])},
    {1: "a", (2, 3): frozenset({4})},
    {"$": "frame", "v": ["polars.DataFrame", "x"]},
    '{"$":"frame"',
    *(Level.HIGH, Point(1, 2.0), Order(date(2026, 1, 2), ("a",)), Counted(1)),
]


def test_values_come_back_live_and_from_the_log():
    with Runtime() as runtime:
        live = runtime.run(same >> same.each() >> same, VALUES)
        replayed = runtime.replay(live.run_id)
    assert repr(live.value) == repr(replayed.value) == repr(VALUES)


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | st.just("$") | st.datetimes(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from(["$", "v", "a", 1]), inner)
        ),
        max_leaves=8,
    )
)
def test_any_plain_data_round_trips(value):
    stored = values.store(value, None, "It")
    assert repr(values.load(stored, Path())) == repr(value)
    if isinstance(value, list | tuple):
        assert values.split(stored) == [values.store(item, None, "It") for item in value]


TABLE = pl.DataFrame(
    {"n": [1, None], "at": [datetime(2026, 1, 1, tzinfo=UTC)] * 2, "kind": ["a", "b"]},
    schema_overrides={"kind": pl.Enum(["b", "a"])},
)


@pytest.mark.parametrize(
    "frame",
    [TABLE, TABLE.lazy(), TABLE["kind"], pa.table({"s": ["a"]}), pa.record_batch({"s": ["a"]})],
    ids=lambda frame: type(frame).__name__,
)
def test_frames_come_back_as_the_same_type_and_only_the_last_is_kept(frame):
    got = (same >> same).run({"rows": frame}).value["rows"]
    assert type(got) is type(frame)
    if isinstance(frame, pl.LazyFrame):
        got, frame = got.collect(), frame.collect()
    assert got.equals(frame) and repr(got) == repr(frame)
    assert len(list(Path(".tailrace/runs").glob("*/*"))) == 1


def test_consumers_cannot_change_what_others_see():
    spoil = node(lambda items: items.append(0), name="spoil")
    read = node(lambda items: items, after=["spoil"])
    assert (same >> (spoil & read)).run([1]).value == (None, [1])


def looped():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (object, "is a value of type object"),
        (lambda: [defaultdict(int)], "holds a value of type collections.defaultdict"),
        (looped, "contains itself"),
        (lambda: "\ud800", "not Unicode"),
        (lambda: "x" * 2**26, "over 64 MB"),
    ],
)
def test_what_cannot_be_stored_fails_its_step_by_name(make, fault):
    result = node(lambda: make(), name="maker", maximum_attempts=3).run(raise_on_failure=False)
    (error,) = result.errors
    assert "step 'maker' cannot be stored" in error.message and fault in error.message
    assert error.attempt == 1


def test_an_input_that_cannot_be_stored_starts_no_run():
    with Runtime() as runtime:
        with pytest.raises(TailraceError, match="The run's input cannot be stored"):
            runtime.run(same, object())
        assert runtime.log.runs() == []


def test_a_class_of_a_script_is_found_by_the_next_process():
    script = """
from dataclasses import dataclass
from tailrace import node

@dataclass
class Order:
    n: int

print(node(lambda: print("ran") or Order(1)).run(run_id="once").value)
"""
    assert run_script(script) == (0, "ran\nOrder(n=1)\n")
    assert run_script(script) == (0, "Order(n=1)\n")

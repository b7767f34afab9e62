"""Promises that the parts keep one by one, held against a whole run."""

import asyncio
import random
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest

from support import events_of
from tailrace import (
    Data,
    Extract,
    Input,
    Load,
    Meta,
    Observer,
    Output,
    Pipeline,
    Profile,
    Resource,
    Runtime,
    Transformation,
    TransientError,
    current,
    node,
)


class Positive(Data):
    n: Annotated[int, Meta(gt=0)]


def copying(**options):
    class Copy(Pipeline):
        raw = Extract[Positive](asset="in")
        saved = Load(input=raw.valid, asset="out", **options)

    return Copy


def numbers(*values):
    return {"plugin": "memory", "frame": [{"n": n} for n in values]}


def in_table():
    with closing(sqlite3.connect("out.db")) as db:
        return pl.read_database("SELECT n FROM t", db)


SINKS = {
    "file": ({"plugin": "csv", "path": "out.csv"}, lambda: pl.read_csv("out.csv")),
    "folder": ({"plugin": "parquet", "path": "out/"}, lambda: pl.read_parquet("out/")),
    "table": ({"plugin": "sql", "url": "sqlite:///out.db", "table": "t"}, in_table),
}


class LosesTheFirstAnswer(Observer):
    """Fails a load's first attempt after it has published."""

    @contextmanager
    def around(self, state, command):
        yield
        if (command.step_id, command.attempt) == ("saved", 1):
            raise ConnectionResetError


@pytest.mark.parametrize("attempts", [2, 1], ids=["retry", "resume"])
@pytest.mark.parametrize(("sink", "read"), SINKS.values(), ids=SINKS)
def test_an_append_that_was_not_recorded_lands_once(sink, read, attempts):
    profile = Profile(assets={"in": numbers(1, 2), "out": {**sink, "write_mode": "append"}})
    pipeline = copying(maximum_attempts=attempts)
    with Runtime(profile, observers=[LosesTheFirstAnswer()]) as runtime:
        first = runtime.run(pipeline, run_id="r", raise_on_failure=False)
        assert len(events_of(first, "attempt_failed")) == 1 and read().height == 2
        runtime.run(pipeline, run_id="r")
    assert sorted(read()["n"]) == [1, 2]


@pytest.mark.parametrize(("sink", "read"), SINKS.values(), ids=SINKS)
def test_callbacks_find_this_runs_output_and_not_the_last(sink, read):
    found = []
    hooks = dict.fromkeys(("after_write", "on_success"), lambda _: found.append([*read()["n"]]))
    for rows in (numbers(1, 2, 3), numbers(4, 5)):
        out = {**sink, "write_mode": "overwrite"}
        copying(**hooks).run(Profile(assets={"in": rows, "out": out}))
    assert found == [[1, 2, 3]] * 2 + [[4, 5]] * 2


@pytest.mark.parametrize(("sink", "read"), SINKS.values(), ids=SINKS)
def test_rows_that_stop_partway_leave_the_whole_old_output(sink, read):
    def breaking():
        yield pl.DataFrame({"n": [7, 8]})
        raise ConnectionResetError

    profile = Profile(assets={"in": numbers(1, 2), "out": {**sink, "write_mode": "overwrite"}})
    copying().run(profile)
    broken = profile.replace(assets={"in": {"plugin": "function", "read": breaking}})
    (error,) = copying().run(broken, raise_on_failure=False).errors
    assert (error.error.type, [*read()["n"]]) == ("ConnectionResetError", [1, 2])


def test_a_million_rows_log_as_much_as_ten_and_their_rejects_go_by_reference():
    told = []

    def tell(context):
        told.append((context.invalid_count, context.invalid_data_reference.read().height))

    class Sorting(Pipeline):
        raw = Extract[Positive](asset="in", on_invalid_data=tell)
        saved = Load(input=raw.valid, asset="out")
        bad = Load(input=raw.invalid, asset="bad")

    def logged(count):
        pl.select(n=pl.int_range(count) % 100).write_csv("in.csv")
        sinks = {it: {"plugin": "parquet", "path": f"{it}{count}/"} for it in ("out", "bad")}
        return Sorting.run(Profile(assets={"in": {"plugin": "csv", "path": "in.csv"}, **sinks}))

    few, many = logged(10).events, logged(1_000_000).events
    assert len(many) == len(few) and len(repr(many)) < 1.05 * len(repr(few))
    assert told == [(1, 1), (10_000, 10_000)]
    heights = [pl.read_parquet(f"{name}1000000/").height for name in ("out", "bad")]
    assert heights == [990_000, 10_000]


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("frame", [pl.LazyFrame, pl.DataFrame])
def test_lazy_or_eager_a_run_rejects_the_same_rows(lazy, frame):
    class Lower(Transformation):
        rows: Input[Positive]
        result: Output[Positive]

    @Lower.implementation("polars")
    def lower(rows: frame):
        assert isinstance(rows, frame)
        return rows.select(pl.col("n") - 1)

    class Lowering(Pipeline):
        raw = Extract[Positive](asset="in")
        lowered = Lower.step(rows=raw.valid)
        bad = Load(input=[raw.invalid, lowered.invalid], asset="bad")

    Path("in.csv").write_text("n\n2\nx\n1\n0\n")
    assets = {"in": {"plugin": "csv", "path": "in.csv", "lazy": lazy}}
    result = Lowering.run(Profile(assets={**assets, "bad": {"plugin": "csv", "path": "bad.csv"}}))
    assert result.value["lowered.result"]["n"].to_list() == [1]
    assert pl.read_csv("bad.csv")["source_row"].to_list() == [3, 5, 2]


def test_however_branches_are_scheduled_ids_are_the_same_and_a_replay_calls_nothing():
    calls, chance = [], random.Random(0)

    @node(maximum_attempts=2, on_failure=calls.append, on_success=calls.append)
    async def work(x):
        calls.append(x)
        await asyncio.sleep(chance.random() / 500)
        if current().attempt == 1:
            raise TransientError
        return x

    orders = set()
    flow = work & work & (node(lambda n: [*range(n)]) >> work.each())
    for number in range(10):
        with Runtime(Profile(state=f"state{number}")) as runtime:
            live = runtime.run(flow, 3, run_id="same")
            calls.clear()
            replayed = runtime.replay("same")
        assert (replayed.value, replayed.events, calls) == ((3, 3, [0, 1, 2]), live.events, [])
        orders.add(tuple(event.event_id for event in live.events))
    assert len(orders) > 1 and len(set(map(frozenset, orders))) == 1


def test_long_delays_pass_at_once_with_a_resource_overridden(virtual_clock):
    def production():
        raise AssertionError("A test must not open this.")

    @node(maximum_attempts=3, retry_delay_seconds=300)
    def fetch(api: Resource[list]):
        return 1 / api.pop()

    with Runtime(Profile(resources={"api": {"provider": production}})) as runtime:
        runtime.override_resource("api", provider=lambda: [4, 0, 0])
        assert runtime.run(fetch).value == 0.25
    assert virtual_clock.elapsed_seconds == 600

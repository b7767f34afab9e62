"""Users' functions as sources, steps and sinks, and the errors that they see."""

from datetime import date, datetime
from typing import Annotated

import narwhals as nw
import polars as pl
import pytest

from tailrace import (
    Data,
    Extract,
    Gate,
    Input,
    Load,
    Output,
    Pipeline,
    Profile,
    Rule,
    RunFailed,
    Transformation,
    ValidationError,
    Zone,
    node,
    when,
)
from tailrace.assets import MemoryTable


class Number(Data):
    n: int


def copy(read, write=None, contract=Number, **options):
    class Copy(Pipeline):
        raw = Extract[contract](asset="in", **options)
        saved = Load(input=raw.valid, asset="out")

    table = MemoryTable()
    sink = {"plugin": "function", "write": write} if write else {"plugin": "memory", "frame": table}
    Copy.run(Profile(assets={"in": {"plugin": "function", "read": read}, "out": sink}))
    return table


def counting():
    row = {}
    for row["n"] in range(3):
        yield row


async def counting_async():
    for row in counting():
        yield row


def paging():
    page = []
    for numbers in [(), (0, 1), (), (2,)]:
        page[:] = [{"n": n} for n in numbers]
        yield page


async def paging_async():
    for page in paging():
        yield page


@pytest.mark.parametrize("read", [counting, counting_async, paging, paging_async])
def test_a_source_may_yield_one_row_or_page_again_and_again(read):
    assert copy(read).frame["n"].to_list() == [0, 1, 2]


@pytest.mark.parametrize("form", range(3))
def test_a_sink_that_is_lazy_is_run_to_its_end(form):
    sent = []

    def generator(rows):
        for n in rows["n"]:
            yield sent.append(n)

    async def giving_one(rows):
        return generator(rows)

    copy(counting, [generator, giving_one, lambda rows: map(sent.append, rows["n"])][form])
    assert sent == [0, 1, 2]


@pytest.mark.parametrize("function", [counting, counting_async])
def test_a_node_that_is_a_generator_gives_a_list(function):
    assert node(function).run().value == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_generator_cannot_be_the_test_of_a_branch():
    def is_due(value):
        yield False

    with pytest.raises(ValidationError, match="would always count as true"):
        when(is_due, node(lambda value: value)).run(1)


class Sale(Data):
    at: Annotated[datetime, Zone("America/New_York")]


class Day(Data):
    day: date


def days(query):
    class Dated(Transformation):
        rows: Input[Sale]
        out: Output[Day]

    Dated.implementation("sql")(lambda rows: query)

    class Daily(Pipeline):
        raw = Extract[Sale](asset="in")
        dated = Dated.step(rows=raw.valid)

    sales = {"plugin": "memory", "frame": [{"at": "2026-01-01 22:00"}]}
    return Daily.run(Profile(assets={"in": sales})).value["dated.out"]["day"].to_list()


def test_sql_finds_the_day_in_its_inputs_zone():
    assert days('select "at"::date as day from rows') == [date(2026, 1, 1)]


def test_a_typo_in_sql_shows_no_frames_of_duckdb():
    with pytest.raises(RunFailed, match="nope") as raised:
        days("select nope from rows")
    assert 'File "' not in str(raised.value)


@pytest.mark.parametrize("library", [nw, pl])
def test_a_condition_that_lacks_a_zone_is_refused_before_the_run(library):
    recent = library.col("at") > datetime(2025, 1, 1)

    class Recent(Sale, rules=[Rule("OLD", recent)]):
        pass

    with pytest.raises(ValidationError, match=r"(?s)has 1 error.*Rule 'OLD' of Recent.*tzinfo="):
        copy(counting, contract=Recent)
    with pytest.raises(ValidationError, match=r"(?s)Gate 'recent'.*tzinfo="):
        copy(counting, contract=Sale, gates=[Gate.expression("recent", recent)])


def test_planning_does_not_call_a_function_in_a_rule():
    calls = []
    holds = pl.col("n").map_batches(calls.append, return_dtype=pl.Boolean)

    class Tested(Number, rules=[Rule("FAILS", holds)]):
        pass

    class Read(Pipeline):
        raw = Extract[Tested](asset="in")

    Read.plan(Profile(assets={"in": {"plugin": "function", "read": counting}}))
    assert calls == []

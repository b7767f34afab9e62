from typing import Annotated

import pytest

from orders_feed import FILES, FOLDER, Feed, Order, drop
from tailrace import (
    Data,
    Extract,
    Gate,
    Input,
    Load,
    MemoryTable,
    Meta,
    Output,
    Pipeline,
    Profile,
    Transformation,
)

pytestmark = pytest.mark.heavy


def test_a_cursor_is_kept_when_dask_does_the_work(on_dask):
    feed = Feed(FOLDER, cursor=FILES, **on_dask)
    for number in (1, 2):
        drop(number, number)
        feed.drain()
    assert feed.ids == [1, 2]


def test_behind_a_cursor_a_steps_new_rows_may_all_be_bad(elsewhere):
    class Large(Data):
        id: Annotated[int, Meta(gt=100)]

    class Sift(Transformation):
        orders: Input[Order]
        result: Output[Large]

    for engine in ("polars", "pyspark"):
        Sift.implementation(engine)(lambda orders: orders.select("id"))

    class Sifting(Pipeline):
        raw: Extract[Order] = Extract(asset="in", cursor=FILES)
        sifted = Sift.step(orders=raw.valid, gates=[Gate.some_valid()])
        small = Load(input=sifted.result.invalid, asset="small")

    sink = {"plugin": "memory", "frame": (small := MemoryTable()), "write_mode": "append"}
    for number, settings in enumerate([{}, elsewhere], 1):
        drop(number, number)
        Sifting.run(Profile(assets={"in": FOLDER, "small": sink}, **settings))
    assert [row["id"] for row in small.records] == [1, 2]


def test_rows_that_several_dask_workers_wrote_are_reused(on_dask):
    feed = Feed(FOLDER, reuse=True, partitioned=True, **on_dask)
    drop("a", 1, -1)
    drop("b", 2)
    feed.run()
    assert feed.run().has_diagnostic("PMSTEP306")
    assert (feed.ids, len(feed.bad.records)) == ([1, 2, 1, 2], 2)

"""Anything callable can be a step, however it was defined."""

from __future__ import annotations

import asyncio
import gc
import multiprocessing
from collections import namedtuple
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated

import pytest

from support import run_script
from tailrace import Inject, Param, Profile, Resource, RunRefused, node

DB = Profile(resources={"db": {"value": 100}})


def test_local_names_in_annotations_are_understood():
    def build():
        from datetime import date as Day

        Warehouse = Annotated[int, Inject("db")]

        @node
        def step(warehouse: Warehouse, day: Param[Day]):
            return warehouse + day.day

        return step

    assert asyncio.run(build().arun(1, DB, params={"day": "2026-01-02"})).value == 102


def test_objects_methods_and_partials():
    @dataclass
    class Adder:
        amount: int

        def __call__(self, x):
            return x + self.amount

        @node
        def twice(self, x):
            return x + 2 * self.amount

    def add(x, db: Resource[int]):
        return x + db

    assert (node(Adder(1)) >> Adder(10).twice >> node(partial(add, db=5))).run(0, DB).value == 26


def test_an_input_may_follow_a_resource():
    def step(db: Resource[int], x: int = 0):
        return db + x

    def awkward(x, db: Resource[int], /): ...

    assert node(step).run(1, DB).value == 101
    assert node(awkward).validate(DB).has_diagnostic("PMPLAN105")


def test_a_def_around_a_coroutine_runs_in_a_thread():
    async def inner(x):
        return x + 1

    blocking = wraps(inner)(lambda x: asyncio.run(inner(x)))
    passing = wraps(inner)(lambda x: inner(x))
    assert (node(blocking) >> node(passing)).run(0).value == 2


def test_an_awaitable_that_a_callback_returns_is_awaited():
    sent = []

    class Request:
        def __await__(self):
            sent.append(True)
            return iter(())

    node(lambda: 1, on_success=lambda context: Request()).run()
    assert sent == [True]


def test_flows_of_the_same_steps_in_another_shape_are_other_pipelines():
    a, b = node(abs), node(str)
    (a >> b).run(1, run_id="r")
    with pytest.raises(RunRefused, match="belongs to the pipeline"):
        (a & b).run(1, run_id="r")


def test_a_version_may_be_a_number():
    flow = node(abs).named("versioned", version=2)
    assert flow.run(-1, run_id="r").value == flow.run(-1, run_id="r").value == 1


def test_classes_of_one_name_are_told_apart_or_refused():
    make = node(lambda: [namedtuple("Row", "a")(1), namedtuple("Row", "b c")(2, 3)])
    flow = make >> node(lambda rows: gc.collect() >= 0 and rows) >> node(repr)
    assert flow.run().value == "[Row(a=1), Row(b=2, c=3)]"

    twins = node(lambda: [namedtuple("Row", "a")(n) for n in (1, 2)])
    assert "two different classes" in twins.run(raise_on_failure=False).errors[0].message


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="It forks.")
def test_a_steps_child_processes_can_be_terminated():
    script = """
import multiprocessing, time
from tailrace import node

def idle(ready):
    ready.set()
    time.sleep(30)

@node
def supervise():
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=idle, args=(ready := fork.Event(),))
    child.start()
    ready.wait()
    child.terminate()
    child.join()
    return child.exitcode

print(supervise.run().value)
"""
    assert run_script(script)[1].endswith("-15\n")

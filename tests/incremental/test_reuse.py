import threading
from datetime import timedelta
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from orders_feed import Feed, order
from support import customers, diagnostic
from tailrace import Extract, Load, Param, Pipeline, Profile, Resource, Runtime, node

REUSED, RAN = "PMSTEP306", "PMSTEP307"


class Spy(list):
    """What it holds is no part of a step's data."""

    def __reduce_ex__(self, protocol):
        return Spy, ()


def scaling(calls, factor=2):
    @node(reuse=True)
    def scale(x, offset: Param[int] = 0):
        calls.append(x)
        return x * factor + offset

    return scale


def test_an_unchanged_step_is_skipped_and_says_why():
    calls = Spy()
    first = scaling(calls).run(3, run_id="first")
    second = scaling(calls).run(3)
    assert (calls, second.value) == ([3], 6)
    assert diagnostic(first, RAN).message == "It ran, because no earlier result is kept."
    assert "reused the result of run first" in diagnostic(second, REUSED).message


@pytest.mark.parametrize(
    ("factor", "value", "params", "what"),
    [(5, 3, {}, "code"), (2, 3, {"offset": 1}, "params"), (2, 3.0, {}, "input")],
)
def test_a_change_runs_it_again_and_is_named(factor, value, params, what):
    scaling([]).run(3)
    result = scaling([], factor).run(value, params=params)
    assert result.value == value * factor + params.get("offset", 0)
    assert diagnostic(result, RAN).message == f"It ran, because its {what} changed."
    assert scaling([]).run(3).has_diagnostic(REUSED)


def test_another_resource_runs_it_again():
    @node(reuse=True)
    def ask(server: Resource[str]):
        return server

    profiles = [Profile(resources={"server": {"value": name}}) for name in ("test", "live")]
    assert [ask.run(None, profile).value for profile in profiles] == ["test", "live"]


def test_equal_cells_under_other_names_or_types_are_another_input():
    double = node(lambda frame: frame * 2, name="double", reuse=True)
    frame = pl.DataFrame({"a": [1, 2]})
    double.run(frame)
    again = double.run(frame.clone())
    assert again.has_diagnostic(REUSED) and again.value.equals(frame * 2)
    assert double.run(frame.rename({"a": "b"})).has_diagnostic(RAN)
    assert double.run(frame.cast(pl.UInt64)).has_diagnostic(RAN)


def test_the_items_of_a_fan_out_are_reused_wherever_they_stand():
    calls = Spy()
    flow = scaling(calls).each(limit=1)
    flow.run(list(range(20)))
    assert flow.run([99, *range(20)]).value == [198, *range(0, 40, 2)]
    assert calls == [*range(20), 99]


def test_a_failure_is_not_kept():
    outcomes = Spy([1, 0])
    step = node(lambda: 1 / outcomes.pop(), reuse=True)
    assert not step.run(raise_on_failure=False).success
    assert step.run().value == step.run().value == 1


@pytest.fixture
def run_customers():
    Path("in.csv").write_text(customers.local.assets["customers"]["path"].read_text())

    class Reusing(Pipeline):
        raw = Extract[customers.RawCustomer](asset="customers", reuse=True)
        tidy = customers.Normalize.step(customers=raw.valid, reuse=True)
        curated = Load(input=tidy.result, asset="curated")
        quarantine = Load(input=raw.invalid, asset="quarantine")

    def run():
        Path("out/curated.parquet").unlink(missing_ok=True)
        source = {"customers": {"plugin": "csv", "path": "in.csv"}}
        result = Reusing.run(customers.local.replace(assets=source))
        reused = [it.step_id for it in result.diagnostics if it.code == REUSED]
        return reused, pl.read_parquet("out/curated.parquet").rows()

    return run


def test_rows_are_reused_by_their_content(run_customers):
    _, rows = run_customers()
    assert run_customers() == (["raw", "tidy"], rows)
    text = Path("in.csv").read_text()
    Path("in.csv").write_text(text + "-1,Only,Rejected,x@example.com,2026-01-01,1\n")
    assert run_customers() == (["tidy"], rows)
    Path("in.csv").write_text(text + "99,New,Row,x@example.com,2026-01-01,1\n")
    reused, more = run_customers()
    assert (reused, len(more)) == ([], len(rows) + 1)


def test_a_damaged_or_pruned_result_is_made_anew(run_customers):
    _, rows = run_customers()
    for file in Path(".tailrace/reuse").rglob("*.valid-*"):
        file.write_bytes(b"?" * file.stat().st_size)
    assert run_customers() == ([], rows)
    with Runtime() as runtime:
        runtime.prune(older_than=timedelta(days=1))
        assert run_customers() == (["raw", "tidy"], rows)
        runtime.prune()
    assert run_customers() == ([], rows)


def test_what_is_kept_for_a_step_is_bounded():
    with Runtime() as runtime:
        step = scaling([])
        for number in range(20):
            runtime.run(step, number)
    assert len(list(Path(".tailrace/reuse").glob("*/*/"))) == 16


def test_rows_that_failed_a_gate_are_not_kept():
    answers = Spy([[order(1)], [order(-1)]])
    feed = Feed({"plugin": "function", "read": lambda: answers.pop()}, reuse=True)
    assert not feed.run(raise_on_failure=False).success
    feed.run()
    assert feed.run().has_diagnostic(REUSED) and feed.ids == [1, 1]


RATES = {}


def test_a_change_in_the_data_of_a_global_runs_it_again(monkeypatch):
    convert = node(lambda x: x * RATES["euro"], name="convert", reuse=True)
    monkeypatch.setitem(RATES, "euro", 2)
    convert.run(1)
    assert convert.run(1).has_diagnostic(REUSED)
    monkeypatch.setitem(RATES, "euro", 30)
    result = convert.run(1)
    assert result.value == 30
    assert diagnostic(result, RAN).message == "It ran, because its data changed."


class Scale:
    def __init__(self, factor):
        self._factor, self._lock, self._itself = factor, threading.Lock(), self

    def __call__(self, x):
        return x * self._factor


def closing_over(held):
    return lambda x: x * held[0][0]


@pytest.mark.parametrize(
    "times",
    [
        Scale,
        lambda k: Scale(k).__call__,
        lambda k: partial(lambda factors, x: x * factors["k"], {"k": k}),
        lambda k: closing_over([[k]]),
        lambda k: closing_over(pl.DataFrame({"k": [k]}).get_columns()),
        lambda k: partial(lambda look_up, x: x * look_up("k"), {"k": k}.get),
    ],
    ids=["object", "method", "partial", "closure", "series", "built-in method"],
)
def test_the_state_that_a_function_carries_is_part_of_the_key(times):
    results = [node(times(k), name="scale", reuse=True).run(5) for k in (2, 3, 2)]
    assert [it.value for it in results] == [10, 15, 10]
    assert [it.has_diagnostic(REUSED) for it in results] == [False, False, True]

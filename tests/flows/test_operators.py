import operator
import sys
import threading
from functools import reduce

import pytest
import trio

from support import diagnostic, events_of, executing
from tailrace import DefinitionError, Param, Profile, Resource, current, node, tap, when


@node
def inc(x: int) -> int:
    return x + 1


@node
async def double(x: int) -> int:
    return 2 * x


@node
def show(x: int) -> str:
    return str(x)


def is_big(x: int) -> bool:
    return x > 10


@pytest.mark.parametrize(
    ("flow", "given", "expected"),
    [
        (inc >> double >> show, 1, "4"),
        (inc & double & show, 3, (4, 6, "3")),
        (inc & (double & show), 3, (4, 6, "3")),
        (inc & (double & show).named("pair"), 3, (4, (6, "3"))),
        (inc * show, (1, 2), (2, "2")),
        ((inc & double) >> (double * show), 3, (8, "6")),
        (tap(show) >> inc, 1, 2),
        (when(is_big, double).otherwise(show), 11, 22),
        (when(is_big, double).otherwise(show), 1, "1"),
        (when(is_big, double) >> inc, 1, 2),
        (when(double >> node(is_big), show), 6, "6"),
        ((inc >> double).each(limit=2), [3, 1, 2], [8, 4, 6]),
        (inc.each().each(), [[1], [], [2, 3]], [[2], [], [3, 4]]),
        (when(is_big, show).each(), (1, 11), [1, "11"]),
        (inc.each(), [], []),
    ],
)
def test_operators_pass_values_on(flow, given, expected):
    assert flow.run(given).value == expected


def test_step_ids_are_names_and_repeats_are_numbered():
    flow = inc >> inc >> node(inc, name="last") >> inc
    assert [step.id for step in flow.plan().steps] == ["inc", "inc_2", "last", "inc_3"]


def test_a_fan_runs_side_by_side():
    barrier = threading.Barrier(3, timeout=20)
    meet = node(lambda x: barrier.wait())
    assert sorted((meet & meet & meet).run(0).value) == [0, 1, 2]


def test_the_branch_taken_is_an_event_and_the_other_is_skipped():
    result = when(is_big, double >> inc).otherwise(show).run(1)
    assert [event.branch for event in events_of(result, "branch_taken")] == ["otherwise"]
    skipped = [(event.step_id, event.reason) for event in events_of(result, "step_skipped")]
    assert skipped == [("double", "branch_not_taken"), ("inc", "branch_not_taken")]
    assert result.success and not result.diagnostics


def test_each_keeps_its_limit_retries_items_singly_and_gathers_in_order():
    in_flight, peak, calls = set(), [], []

    @node(maximum_attempts=2)
    async def work(x):
        calls.append(x)
        in_flight.add(x)
        peak.append(len(in_flight))
        await trio.sleep(0.001 * (x % 3))
        in_flight.remove(x)
        if x == 4 and current().attempt == 1:
            raise ConnectionError
        return -x

    result = work.each(limit=3).run(list(range(20)))

    assert result.value == [-x for x in range(20)]
    assert max(peak) == 3
    assert sorted(calls) == sorted([*range(20), 4])
    assert [event.count for event in events_of(result, "items_listed")] == [20]


def test_each_refuses_what_is_not_a_list():
    (error,) = inc.each().run("abc", raise_on_failure=False).errors
    assert "takes a list" in error.message


def test_a_failure_skips_its_dependants_and_other_branches_finish():
    result = ((node(lambda x: 1 / x) >> inc) & show).run(0, raise_on_failure=False)
    assert (result.status, result.value) == ("failed", None)
    assert [event.step_id for event in events_of(result, "attempt_succeeded")] == ["show"]
    assert [event.step_id for event in events_of(result, "step_skipped")] == ["inc"]


def test_after_orders_steps_without_passing_data():
    order = []
    first = node(lambda x: order.append("first"), name="first")
    second = node(lambda x: order.append("second"), name="second", after=[first])
    ((inc >> first) & second).run(0)
    assert order == ["first", "second"]


@pytest.mark.parametrize("join", [operator.rshift, operator.and_])
def test_a_flow_can_be_far_longer_than_python_recurses(join):
    count = 3 * sys.getrecursionlimit()
    value = reduce(join, [inc] * count).run(0).value
    assert value == (count if join is operator.rshift else (1,) * count)


def test_a_long_run_of_untaken_branches_passes_its_value_on():
    assert reduce(operator.rshift, [when(is_big, inc)] * 1200).run(1).value == 1


def test_with_one_slot_the_whole_run_has_one_order():
    flow = (inc & double & inc.named("x")) >> inc.each()

    def ids(state):
        profile = executing(max_concurrency=1).replace(state=state)
        return [event.event_id for event in flow.run(1, profile, run_id="same").events]

    assert ids("a") == ids("b") == ids("c")


def test_event_ids_do_not_depend_on_scheduling():
    flow = reduce(operator.and_, [inc, double] * 10)
    runs = [flow.run(1, Profile(state=state), run_id="same").events for state in "abc"]
    assert len({frozenset(event.event_id for event in events) for events in runs}) == 1
    assert len({event.event_id for event in runs[0]}) == len(runs[0])


def test_validate_finds_mismatched_types():
    found = diagnostic((show >> inc).validate(), "PMPLAN104")
    assert found.message == "'inc' takes int, and 'show' gives str."
    assert not (inc >> inc.each()).validate().valid
    assert not (inc >> (inc * inc)).validate().valid


def test_a_plain_function_is_not_a_flow():
    with pytest.raises(DefinitionError, match="Put @node on"):
        inc >> is_big


def test_a_flow_can_be_inspected_before_it_runs():
    def helper():
        raise AssertionError

    @node
    def store(x: int, db: Resource[dict], day: Param[str]) -> int:
        return helper()

    flow = inc >> (store & show)
    plan = flow.plan(Profile(resources={"db": {"value": {}}, "unused": {"value": 1}}))

    assert [line.split()[0] for line in flow.tree().splitlines()] == ["inc", "&", "store", "show"]
    assert all("test_operators.py:" in step.source for step in plan.steps)
    assert (list(plan.resources), list(plan.params)) == (["db"], ["day"])
    assert plan.affected_by(helper) == plan.affected_by("db") == ("store",)
    assert plan.affected_by(inc) == plan.affected_by(__name__) == ("inc", "store", "show")

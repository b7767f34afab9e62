"""Nothing that may have had its effect gets another, unless the user says so."""

from pathlib import Path

import pytest

from support import customers
from tailrace import (
    Extract,
    InvalidDataAction,
    Load,
    PermanentError,
    Pipeline,
    Profile,
    Resource,
    RunFailed,
    RunRefused,
    Runtime,
    current,
    node,
    tap,
)


def charging(charged, *, broken, items=(1, 2, 3), name="charge"):
    def charge(x):
        assert x != broken
        charged.append(x)
        return -x

    each = node(charge, name=name, idempotent=False).each(limit=1)
    return (node(lambda: list(items), name="items") >> each).named("charging")


@pytest.mark.parametrize(
    ("decisions", "again", "value"),
    [
        (["rerun"], [1, 2, 3], [-1, -2, -3]),
        (["assume_done"], [], [-1, None, -3]),
        (["rerun", "assume_done"], [2], [-1, -2, -3]),
    ],
)
def test_after_a_fix_the_items_that_succeeded_can_be_kept(decisions, again, value):
    charging([], broken=2).run(run_id="r", raise_on_failure=False)
    charged = []
    fixed = charging(charged, broken=None)
    with pytest.raises(RunRefused, match="run the others, give both"):
        fixed.run(run_id="r")
    assert fixed.run(run_id="r", **dict.fromkeys(decisions, "charge")).value == value
    assert charged == again


def test_items_cannot_be_assumed_done_once_the_list_may_differ():
    charging([], broken=2).run(run_id="r", raise_on_failure=False)
    with pytest.raises(RunRefused, match="may no longer be the same"):
        charging([], broken=2, items=(0, 1, 2, 3)).run(run_id="r", assume_done="charge")


def test_renaming_an_unsafe_step_does_not_repeat_it():
    charging([], broken=2).run(run_id="r", raise_on_failure=False)
    with pytest.raises(RunRefused, match="'charge' had begun and is gone"):
        charging([], broken=2, name="bill").run(run_id="r")


def test_rejects_that_a_callback_appended_are_not_appended_again_unasked(faults):
    class Routing(Pipeline):
        raw = Extract[customers.RawCustomer](
            asset="in", on_invalid_data=lambda context: InvalidDataAction.quarantine("bad")
        )
        saved = Load(input=raw.valid, asset="out")

    text = customers.local.assets["customers"]["path"].read_bytes()
    Path("in.csv").write_bytes(text)
    assets = {name: {"plugin": "csv", "path": f"{name}.csv"} for name in ("in", "out", "bad")}
    assets["bad"]["write_mode"] = "append"
    faults.fail("saved", PermanentError())
    Routing.run(Profile(assets=assets), run_id="r", raise_on_failure=False)
    Path("in.csv").write_bytes(text + b"\n")
    with pytest.raises(RunRefused, match="'raw' is out of date"):
        Routing.run(Profile(assets=assets), run_id="r")


def test_a_key_changes_only_with_the_steps_input():
    keys = []

    @node
    def pay(amount):
        keys.append(current().idempotency_key)
        raise ConnectionError

    for price in (lambda: 10, lambda: int("10"), lambda: 11):
        (node(price, name="price") >> pay).run(run_id="r", raise_on_failure=False)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("scope", ["run", "region"])
def test_all_the_work_that_a_shared_connection_failed_to_commit_is_done_again(scope):
    commits = []

    def connection():
        yield (pending := [])
        commits.append(pending)
        assert len(commits) == 2

    def repository(connection: Resource[list]):
        return connection

    @node(region="transfer")
    def post(x, db: Resource[list]):
        db.append(current().step_id)

    providers = {"connection": connection, "db": repository}
    profile = Profile(resources={k: {"provider": v, "scope": scope} for k, v in providers.items()})
    (post >> post).run(None, profile, run_id="r", raise_on_failure=False)
    (post >> post).run(None, profile, run_id="r")
    assert commits[1] == ["post", "post_2"]


def test_the_order_of_a_dicts_keys_does_not_make_another_input():
    flow = node(len)
    assert (
        flow.run({"a": 1, "b": 2}, run_id="r").value == flow.run({"b": 2, "a": 1}, run_id="r").value
    )


def test_a_step_that_is_kept_still_holds_back_the_steps_after_it(faults):
    sent = []

    def flow(price):
        notify = node(lambda x: sent.append(x), name="notify", idempotent=False)
        return node(price, name="price") >> tap(notify) >> node(str)

    faults.fail("str")
    flow(lambda: 1).run(run_id="r", raise_on_failure=False)
    faults.fail("price")
    result = flow(lambda: 2).run(run_id="r", assume_done="notify", raise_on_failure=False)
    assert [each.step_id for each in result.errors] == ["price"]
    assert (flow(lambda: 2).run(run_id="r").value, sent) == ("2", [1])


def test_a_value_that_is_assumed_is_announced_then_blamed_and_can_be_withdrawn(faults):
    flow = node(lambda: 5, name="charge", idempotent=False) >> node(lambda x: x + 1, name="add")
    faults.fail("charge")
    flow.run(run_id="r", raise_on_failure=False)
    with pytest.raises(RunFailed, match="is then None, and step 'add' takes it"):
        flow.run(run_id="r")
    with pytest.raises(RunFailed, match="given None for step 'charge', which was assumed done"):
        flow.run(run_id="r", assume_done="charge")
    assert flow.run(run_id="r", rerun="charge").value == 6


def test_withdrawing_an_assumption_never_repeats_the_other_items():
    charged = []
    flow = (charging(charged, broken=2) >> node(sum)).named("bill")
    flow.run(run_id="r", raise_on_failure=False)
    with pytest.raises(RunFailed, match=r"given None for step 'charge\[1\]'"):
        flow.run(run_id="r", assume_done="charge")
    [warning] = flow.run(run_id="r", rerun="charge", raise_on_failure=False).warnings
    assert "cannot be run without the others" in warning.message
    assert charged == [1, 3]


def test_rerunning_an_item_that_is_in_doubt_leaves_an_earlier_assumption_alone():
    charged = []

    @node(idempotent=False)
    def charge(x):
        charged.append(x)
        if len(charged) == 1:
            runtime.cancel("r")
        assert len(charged) > 2

    with Runtime() as runtime:
        for decision in ({}, {"assume_done": "charge"}, {"rerun": "charge"}):
            runtime.run(
                charge.each(limit=1), [1, 2], run_id="r", raise_on_failure=False, **decision
            )
    assert charged == [1, 2, 2]


def test_a_decision_that_has_no_effect_is_a_warning(faults):
    charged = []
    flow = node(lambda: charged.append(1), name="charge", idempotent=False) >> node(str)

    def warned(**decisions):
        result = flow.run(run_id="r", raise_on_failure=False, **decisions)
        return [it.step_id for it in result.warnings if it.code == "PMSTEP308"]

    faults.fail("charge")
    assert warned() == []
    faults.fail("str")
    assert warned(rerun="charge", assume_done="str") == ["str"]
    faults.fail("str")
    assert warned(rerun="charge") == ["charge"]
    assert warned() == []
    assert warned(rerun="charge") == ["charge"]
    with Runtime() as runtime:
        runtime.prune()
    assert (warned(rerun="charge"), charged) == (["charge"], [1])

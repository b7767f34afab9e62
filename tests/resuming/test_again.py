"""Running an id again, after a success, a failure, or a change to the code or the data."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from support import customers, diagnostic, events_of, run_script
from tailrace import (
    PermanentError,
    Profile,
    Resource,
    RunRefused,
    Runtime,
    TailraceError,
    current,
    node,
)

Customers = customers.Customers


def counting(calls, name, **options):
    return node(lambda x: calls.append(name) or x + 1, name=name, **options)


def started(result):
    """The steps that ran since the run was last resumed."""
    since = events_of(result, "run_resumed")[-1].seq
    return sorted(it.step_id for it in events_of(result, "attempt_started") if it.seq > since)


def test_a_run_that_succeeded_gives_its_result_and_runs_nothing():
    calls = []
    flow = counting(calls, "a", on_success=calls.append)
    first, second = flow.run(1, run_id="r"), flow.run(1, run_id="r")
    assert (second.value, second.events, len(calls)) == (2, first.events, 2)


def test_a_failed_run_gets_a_fresh_allowance_and_attempt_numbers_go_on(faults):
    calls = []
    flow = counting(calls, "a") >> counting(calls, "b", maximum_attempts=2) >> counting(calls, "c")
    faults.fail("b", times=3)
    assert not flow.run(0, run_id="r", raise_on_failure=False).success

    result = flow.run(run_id="r")

    assert (result.value, calls, result.diagnostics) == (3, ["a", "b", "c"], ())
    attempts = [it.attempt for it in events_of(result, "attempt_started") if it.step_id == "b"]
    assert attempts == [1, 2, 3, 4]


def test_only_the_items_that_failed_run_again():
    calls = []

    @node
    def work(x):
        calls.append(x)
        assert x != 2 or current().attempt > 1
        return x

    flow = work.each(limit=1)
    flow.run([1, 2, 3], run_id="r", raise_on_failure=False)
    assert (flow.run(run_id="r").value, calls) == ([1, 2, 3], [1, 2, 3, 2])


def test_a_callback_that_failed_is_delivered_again_without_its_step(faults, callback_recorder):
    calls = []
    flow = counting(calls, "a", on_success=lambda context: None, idempotent=False)
    faults.fail("a", hook="on_success")
    flow.run(0, run_id="r", raise_on_failure=False)

    assert flow.run(0, run_id="r").value == 1
    first, second = callback_recorder.calls
    assert (calls, first.event_id) == (["a"], second.event_id)


def test_the_idempotency_key_is_the_same_for_every_attempt_of_one_step():
    keys = []

    @node(maximum_attempts=2)
    def work(x):
        keys.append(current().idempotency_key)
        raise ConnectionError

    for run_id in ("r", "r", "other"):
        work.run(0, run_id=run_id, raise_on_failure=False)
    assert [keys.count(key) for key in dict.fromkeys(keys)] == [4, 2]


@pytest.mark.parametrize(("decision", "expected"), [("rerun", ["a"]), ("assume_done", [])])
def test_an_unsafe_step_waits_for_a_decision(decision, expected, faults):
    calls = []
    flow = counting(calls, "a", idempotent=False, maximum_attempts=3)
    faults.fail("a")
    assert flow.run(0, run_id="r", raise_on_failure=False).has_diagnostic("PMCALLBACK_RETRY_UNSAFE")
    undecided = flow.run(0, run_id="r", raise_on_failure=False)
    assert "tailrace resume r --rerun a" in diagnostic(undecided, "PMSTEP304").remedy

    assert flow.run(0, run_id="r", **{decision: ["a"]}).success
    assert calls == expected


def test_the_same_id_with_other_work_is_refused():
    flow = counting([], "a")
    flow.run(1, run_id="r")
    with pytest.raises(RunRefused, match="different input"):
        flow.run(2, run_id="r")
    with pytest.raises(RunRefused, match="belongs to the pipeline 'a'"):
        counting([], "b").run(1, run_id="r")

    Customers.run(customers.local, run_id="c")
    elsewhere = {"curated": {"plugin": "parquet", "path": "elsewhere.parquet"}}
    with pytest.raises(RunRefused, match="different destination for step 'curated'"):
        Customers.run(customers.local.replace(assets=elsewhere), run_id="c")


def test_a_frame_as_input_is_compared_by_its_rows():
    height = node(lambda frame: frame.height)
    frame = pl.DataFrame({"s": ["a long enough string", "b"]})
    height.run(frame, run_id="r")
    assert height.run(pl.concat([frame[:1], frame[1:]]), run_id="r").value == 2
    with pytest.raises(RunRefused, match="different input"):
        height.run(frame.reverse(), run_id="r")


SCRIPT = """
from tailrace import node

STEP = {step}

def helper(x):
    {comment}
    return x + STEP

@node
def first(x):
    print("first")
    return helper(x)

@node
def second(x):
    return {second}

result = (first >> second).run(1, run_id="r", raise_on_failure=False)
print(result.value, *[each.message for each in result.warnings])
"""


@pytest.mark.parametrize(
    ("edit", "output"),
    [
        ({"comment": "# A comment changes nothing."}, "2\n"),
        (
            {"step": 5},
            "first\n6 What it had done was not reused, because its code, contracts or options have "
            "changed. What it had done was not reused, because it depends on 'first', whose "
            "code, contracts or options have changed.\n",
        ),
    ],
)
def test_a_finished_step_is_reused_only_if_its_code_is_the_same(edit, output):
    original = {"step": 1, "comment": "", "second": "x / 0"}
    assert run_script(SCRIPT.format(**original)) == (0, "first\nNone\n")
    assert run_script(SCRIPT.format(**original | {"second": "x"} | edit)) == (0, output)


@pytest.fixture
def failed(faults):
    """The profile of run "r", of which all but the last load has finished."""
    source = Path("in.csv")
    source.write_bytes(customers.local.assets["customers"]["path"].read_bytes())
    profile = customers.local.replace(
        assets={
            "customers": {"plugin": "csv", "path": source},
            "quarantine": {"plugin": "parquet", "path": "out/rejects/", "write_mode": "append"},
        }
    )
    faults.fail("curated", PermanentError())
    Customers.run(profile, run_id="r", raise_on_failure=False)
    return profile


def test_finished_steps_are_reused(failed):
    assert started(Customers.run(failed, run_id="r")) == ["curated"]
    assert pl.read_parquet("out/curated.parquet").height == 6


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_a_step_whose_checkpoint_is_lost_runs_again(failed, spoil):
    rows = Customers.replay("r").rows["normalized"]["result"]
    spoil(Path(".tailrace", rows.valid.path))
    result = Customers.run(failed, run_id="r")
    assert started(result) == ["curated", "normalized"]
    assert "checkpoint is missing or damaged" in result.warnings[0].message


def test_a_changed_source_is_read_again_but_an_append_needs_a_decision(failed):
    with Path("in.csv").open("a") as file:
        file.write("11,New,Row,new@example.com,2024-07-01,1\n")
    with pytest.raises(RunRefused, match=r"'quarantine' is out of date.* depends on 'raw'"):
        Customers.run(failed, run_id="r")

    result = Customers.run(failed, run_id="r", assume_done=["quarantine"])

    assert started(result) == ["curated", "normalized", "raw"]
    assert [pl.read_parquet(f"out/{it}").height for it in ("curated.parquet", "rejects/")] == [7, 4]


def test_work_that_a_resource_failed_to_commit_is_done_again():
    pending, committed, tries = [], [], []

    def session():
        yield pending
        tries.append([pending.pop()])
        assert len(tries) == 2
        committed.extend(tries[-1])

    @node
    def write(db: Resource[list]):
        db.append("row")

    profile = Profile(resources={"db": {"provider": session}})
    assert not write.run(None, profile, run_id="r", raise_on_failure=False).success
    write.run(None, profile, run_id="r")
    assert committed == ["row"]


def test_pruning_frees_files_keeps_outcomes_and_spares_what_can_resume(failed, virtual_clock):
    calls = []
    small, large = counting(calls, "a"), node(lambda: pl.DataFrame({"n": [1]}))
    with Runtime() as runtime:
        runtime.run(small, 1, run_id="small")
        runtime.run(large, run_id="large")
        assert runtime.prune(older_than=timedelta(days=1)) == []
        assert runtime.prune() == ["large", "small"]

        assert (runtime.run(small, 1, run_id="small").value, calls) == (2, ["a"])
        with pytest.raises(RunRefused, match="different input"):
            runtime.run(small, 2, run_id="small")
        with pytest.raises(TailraceError, match="has been pruned"):
            assert runtime.replay("large").value
        assert len(list(Path(".tailrace/runs").iterdir())) == 1

        assert runtime.prune(failed=True) == ["r"]
        assert not list(Path(".tailrace/runs").iterdir())
    with pytest.raises(RunRefused, match="failed and has been pruned"):
        Customers.run(failed, run_id="r")

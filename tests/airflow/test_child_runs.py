"""A run that is cut into child runs, as it is on Airflow, does what it does in one process."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from servers import s3_client
from tailrace import (
    PermanentError,
    Profile,
    RunRefused,
    Runtime,
    TransientError,
    current,
    loading,
    node,
    when,
)
from tailrace.core.records import Part
from tailrace.testing import CallbackRecorder, Faults

CUSTOMERS = str(Path(__file__).parents[2] / "examples/customers/pipeline.py")
HOOKS = ("before_pipeline", "on_start", "on_success", "on_failure", "after_pipeline")


def run_part(target, profile, part, *value):
    with Runtime(profile) as runtime:
        return runtime.run(target, *value, part=part, raise_on_failure=False)


def in_parts(target, profile, *value):
    """As Airflow would: a step starts only if all before it went well, and the last part always."""
    results = {"first": run_part(target, profile, Part("r", "first"), *value)}
    for step in target.plan(profile).graph.bodies[None]:
        if all(need in results and results[need].success for need in ("first", *step.needs)):
            results[step.id] = run_part(target, profile, Part("r", "step", step.id), *value)
    results["last"] = run_part(target, profile, Part("r", "last"), *value)
    return results


def in_one(target, profile, *value):
    with Runtime(profile.stored_in("whole")) as runtime:
        return runtime.run(target, *value, run_id="r", raise_on_failure=False)


def ids(*results):
    return sorted(
        event.event_id
        for result in results
        for event in result.events
        if event.step_id or event.hook
    )


@pytest.fixture
def profile():
    return Profile(execution={"max_concurrency": 1})


@pytest.fixture
def customers():
    execution = {"retry_delay_seconds": 0, "max_concurrency": 1}
    return loading.load_target(CUSTOMERS), loading.profile_beside(CUSTOMERS).replace(
        execution=execution
    )


def told(seen):
    def note(context):
        seen.append((context.hook, context.run_id, getattr(context, "failed_steps", None)))

    return dict.fromkeys(HOOKS, note)


@node
def numbers(count: int) -> list[int]:
    return list(range(count))


@node
def double(x: int) -> int:
    return 2 * x


@node
def negate(x: int) -> int:
    return -x


@node
def is_odd(x: int) -> bool:
    return x % 2 == 1


@node
def total(xs: list[int]) -> int:
    return sum(xs)


@pytest.mark.parametrize("count", [0, 2, 3])
@pytest.mark.parametrize(
    "flow",
    [
        numbers >> double.each(limit=2) >> total,
        (double & negate) >> (negate * double),
        when(is_odd, double >> negate).otherwise(negate) >> double,
        when(is_odd, when(is_odd, double)) >> (double & negate),
        numbers >> (numbers >> when(is_odd, negate).each() >> total).each() >> total >> double,
    ],
    ids=["each", "fan", "branch", "nested branch", "nested each"],
)
def test_flows_give_the_same_value_and_event_ids(flow, count, profile):
    parts, whole = in_parts(flow, profile, count), in_one(flow, profile, count)
    assert whole.success
    assert parts["last"].value == whole.value
    assert ids(*parts.values()) == ids(whole)


@pytest.mark.parametrize("failures", [0, 1, 3])
def test_customers_gets_the_same_callbacks_and_outputs(customers, failures):
    seen = []
    for run in (in_parts, in_one):
        with Faults() as faults, CallbackRecorder() as recorder:
            faults.fail("normalized", times=failures)
            run(*customers)
        files = sorted(Path("out").rglob("*.parquet"))
        seen.append((recorder.calls, [pl.read_parquet(file).to_dicts() for file in files]))
        for file in files:
            file.unlink()
    assert seen[0] == seen[1]
    assert seen[0][0][-1].hook == ("on_failure" if failures == 3 else "on_success")


def test_every_event_id_is_unique_and_every_part_replays(customers):
    parts = in_parts(*customers)
    every = [event.event_id for result in parts.values() for event in result.events]
    assert len(every) == len(set(every))
    with Runtime(customers[1]) as runtime:
        assert all(runtime.replay(result.run_id).success for result in parts.values())


def test_steps_and_callbacks_see_the_id_of_the_whole_run(profile):
    seen = []
    flow = node(lambda: current().run_id).named("whose", callbacks=told(seen))
    assert in_parts(flow, profile)["last"].value == "r"
    assert seen == [(hook, "r", None) for hook in HOOKS if hook != "on_failure"]


def test_a_failed_opening_hook_stops_the_steps_and_fires_on_failure(profile):
    def refuse(context):
        raise ValueError("not today")

    seen = []
    flow = double.named("closed", callbacks=told(seen) | {"on_start": refuse})
    parts = in_parts(flow, profile, 1)
    assert list(parts) == ["first", "last"]
    assert [hook for hook, *_ in seen] == ["before_pipeline", "on_failure", "after_pipeline"]
    assert ids(*parts.values()) == ids(in_one(flow, profile, 1))


def test_running_a_failed_part_again_lets_the_whole_succeed(profile):
    seen = []
    flow = (double >> negate >> double).named("mended", callbacks=told(seen))
    with Faults() as faults:
        faults.fail("negate", PermanentError("broken"))
        assert not in_parts(flow, profile, 1)["last"].success
    assert ("on_failure", "r", ("negate",)) in seen

    again = in_parts(flow, profile, 1)
    assert again["last"].value == -4
    assert [
        event.attempt for event in again["double"].events if event.type == "attempt_started"
    ] == [1]
    assert [hook for hook, *_ in seen[-2:]] == ["on_success", "after_pipeline"]


def test_the_last_part_never_runs_a_step_that_was_left_out(profile):
    seen = []
    flow = (double >> negate).named("dropped", callbacks=told(seen))
    run_part(flow, profile, Part("r", "first"), 1)
    last = run_part(flow, profile, Part("r", "last"), 1)
    assert not last.success
    assert "attempt_started" not in {event.type for event in last.events}
    assert ("on_failure", "r", ("double",)) in seen


def test_a_part_is_refused_without_the_result_that_it_needs(profile):
    with pytest.raises(RunRefused, match="'double', which has not finished"):
        run_part(double >> negate, profile, Part("r", "step", "negate"), 1)


def test_a_part_is_refused_if_the_step_before_it_has_changed(profile):
    before, after = (node(name="first")(f) for f in (lambda x: x + 1, lambda x: x + 2))
    run_part((before >> negate).named("edited"), profile, Part("r", "step", "first"), 1)
    with pytest.raises(RunRefused, match="has changed since it ran"):
        run_part((after >> negate).named("edited"), profile, Part("r", "step", "negate"), 1)


def test_a_part_is_refused_if_the_state_folder_lacks_its_rows(customers):
    run_part(*customers, Part("r", "step", "raw"))
    for file in Path(".tailrace/runs").rglob("*valid*"):
        file.unlink()
    with pytest.raises(RunRefused, match="share that folder"):
        run_part(*customers, Part("r", "step", "normalized"))


def test_a_child_run_resumes_by_its_own_id(profile):
    flow = double >> negate
    run_part(flow, profile, Part("r", "step", "double"), 4)
    with Faults() as faults:
        faults.fail("negate", TransientError())
        failed = run_part(flow, profile, Part("r", "step", "negate"), 4)
    with Runtime(profile) as runtime:
        resumed = runtime.resume(failed.run_id, flow)
    assert resumed.state.tasks["negate", ()].result.value == "-8"


def test_rows_outlast_pruning_until_the_last_part_clears_them(customers):
    run_part(*customers, Part("r", "first"))
    run_part(*customers, Part("r", "step", "raw"))
    with Runtime(customers[1]) as runtime:
        assert runtime.prune(older_than=timedelta(0)) == []
        assert in_parts(*customers)["last"].success
        assert not [file for file in Path(".tailrace/runs").rglob("*") if file.is_file()]
        assert len(runtime.prune()) == 6


@pytest.mark.servers
def test_workers_need_share_only_a_log_and_a_bucket(
    customers, postgresql_url, s3_options, s3_bucket
):
    target, profile = customers
    shared = profile.replace(
        log=postgresql_url, checkpoints={"path": f"s3://{s3_bucket}/runs", **s3_options}
    )
    steps = [Part("r", "step", step.id) for step in target.plan(shared).steps]
    for index, part in enumerate([Part("r", "first"), *steps, Part("r", "last")]):
        assert run_part(target, shared.stored_in(f"worker-{index}"), part).success
    assert pl.read_parquet("out/curated.parquet").height == 6
    assert not s3_client(s3_options).list_objects_v2(Bucket=s3_bucket).get("Contents")


def test_a_diagnostic_names_the_orchestrator_that_called_the_callback():
    step = node(abs, on_success=lambda context: 1 / 0)
    (error,) = in_parts(step, Profile(orchestrator="airflow"), -1)["abs"].errors
    assert (error.code, error.backend) == ("PMCALLBACK204", "airflow")

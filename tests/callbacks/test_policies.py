"""What happens when a callback fails, when time runs out, and when a run is stopped."""

import asyncio
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import (
    customers,
    diagnostic,
    events_of,
    eventually,
    executing,
    run_script,
    start_script,
    types,
)
from tailrace import Load, Profile, Resource, Runtime, callback, current, node
from tailrace.assets import MemoryTable
from tailrace.assets.memory import MemorySink


@pytest.fixture
def release():
    """Blocks threads until the test sets it, or ends."""
    event = threading.Event()
    yield event
    event.set()


def broken(context):
    raise RuntimeError("down")


async def forever():
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("policy", "success", "severities"),
    [
        ("fail-closed", False, ["error"]),
        ("fail-open", True, ["info"]),
        ("warn", True, ["warning"]),
        ("retry-callback", False, ["warning", "warning", "error"]),
    ],
)
@pytest.mark.parametrize("set_on", ["profile", "callback"])
def test_the_policy_decides_what_a_failed_callback_means(policy, success, severities, set_on):
    given = callback(broken, policy=policy) if set_on == "callback" else broken
    profile = executing(callback_failure_policy=policy if set_on == "profile" else "fail-open")
    result = node(lambda: 1, name="step", on_success=given).run(0, profile, raise_on_failure=False)

    assert result.success is success
    assert [(it.code, it.severity) for it in result.diagnostics] == [
        ("PMCALLBACK204", severity) for severity in severities
    ]
    last = result.diagnostics[-1]
    assert (last.pipeline_id, last.step_id, last.attempt) == ("step", "step", 1)
    assert (last.hook, last.callback, last.timed_out) == ("on_success", "broken", False)
    assert (last.failure_category, last.backend) == ("unknown", "local-python")
    assert "RuntimeError: down" in last.message and last.remedy


def test_retrying_a_callback_keeps_its_id_and_never_reruns_its_step():
    ran, ids = [], []

    def second_time(context):
        ids.append(context.event_id)
        assert len(ids) == 2

    step = node(lambda: ran.append(1), on_success=callback(second_time, policy="retry-callback"))
    result = step.run()
    assert (ran, len(ids), len(set(ids))) == ([1], 2, 1)
    assert types(result, "lambda")[2:-1] == [
        *("callback_scheduled", "callback_started", "callback_failed", "callback_retried"),
        *("callback_started", "callback_completed"),
    ]


def test_if_on_success_fails_closed_the_output_stays_and_on_failure_fires_once(callback_recorder):
    class Spoilt(customers.Customers):
        callbacks = {"on_success": broken, "on_failure": lambda context: None}

    assert Spoilt.run(customers.local, raise_on_failure=False).status == "failed"
    assert callback_recorder.events == ["on_invalid_data", "on_success", "on_failure"]
    assert Path("out/curated.parquet").exists()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_callback_past_its_timeout_is_reported_while_it_still_runs(is_async, release):
    async def waits(context):
        await forever()

    slow = waits if is_async else lambda context: release.wait()
    step = node(lambda: 1, on_success=callback(slow, timeout_seconds=0.02, policy="warn"))
    result = step.run()
    assert "callback_timed_out" in types(result, "lambda")
    assert diagnostic(result, "PMCALLBACK204").timed_out


def test_a_late_result_is_discarded_and_its_resources_close_when_it_returns(release):
    closed = []

    def connection():
        yield "connection"
        closed.append(release.is_set())

    @node(timeout_seconds=0.5, maximum_attempts=2)
    def slow(db: Resource[str]):
        return "late" if current().attempt == 1 and release.wait() else "in time"

    result = slow.run(None, Profile(resources={"db": {"provider": connection}}))
    assert (result.value, closed) == ("in time", [])
    assert [event.category for event in events_of(result, "failure_classified")] == ["timeout"]
    release.set()
    eventually(lambda: closed == [True])


def loading(asset, **options):
    class Slow(customers.Customers):
        curated = Load(input=customers.Customers.normalized, asset="curated", **options)

    profile = customers.local.replace(
        assets={"curated": asset}, execution={"retry_delay_seconds": 0, "grace_seconds": 0.05}
    )
    return Slow.run(profile, raise_on_failure=False)


def test_no_retry_of_a_sink_starts_beside_a_thread_that_still_writes(release):
    calls = []

    def write(rows):
        calls.append(current().attempt)
        release.wait()

    sink = {"plugin": "function", "write": write, "idempotent": True}
    result = loading(sink, timeout_seconds=0.5, maximum_attempts=2)
    assert calls == [1]
    assert "still writing" in diagnostic(result, "PMSTEP302").message


def test_a_load_past_its_timeout_never_publishes(release, monkeypatch):
    stage, left = MemorySink.stage, threading.Event()

    @contextmanager
    def slowly(self, delivery):
        try:
            with stage(self, delivery) as staged:
                release.wait()
                yield staged
        finally:
            left.set()

    monkeypatch.setattr(MemorySink, "stage", slowly)
    table = MemoryTable()
    result = loading({"plugin": "memory", "frame": table}, timeout_seconds=0.5, maximum_attempts=1)
    release.set()
    assert left.wait(20)
    assert (result.success, table.records) == (False, [])


def test_a_run_deadline_times_the_step_out_and_blocks_its_dependants():
    told = []
    flow = (node(forever) >> node(str)).named("f", callbacks={"on_failure": told.append})
    profile = executing(run_timeout_seconds=0.5, maximum_attempts=3)
    result = flow.run(None, profile, raise_on_failure=False)

    assert result.status == "failed"
    assert [event.category for event in events_of(result, "failure_classified")] == ["timeout"]
    (skipped,) = events_of(result, "step_skipped")
    assert (skipped.step_id, skipped.reason, skipped.cause) == ("str", "upstream_failed", "forever")
    assert [context.failed_steps for context in told] == [("forever",)]
    assert result.has_diagnostic("PMRUN602")


def test_a_run_deadline_ends_a_retry_delay(virtual_clock, faults):
    faults.fail("step")
    step = node(lambda: 1, name="step", maximum_attempts=2, retry_delay_seconds=600)
    result = step.run(None, executing(run_timeout_seconds=60), raise_on_failure=False)
    assert (result.status, virtual_clock.elapsed_seconds) == ("failed", 60)
    assert [each.code for each in result.errors] == ["PMRUN602", "PMSTEP301"]


def test_fail_fast_cuts_the_other_branches_short():
    flow = node(forever) & node(lambda: 1 / 0)
    result = flow.run(None, executing(fail_fast=True), raise_on_failure=False)
    assert result.status == "failed"
    assert types(result, "forever") == ["attempt_started", "attempt_cancelled", "step_finished"]


@pytest.mark.parametrize("hook", ["on_start", "before_step"])
def test_a_callback_that_hangs_cannot_hold_up_a_cancelled_run(hook):
    told = []
    with Runtime(executing(grace_seconds=0.3)) as runtime:

        async def hang(context):
            runtime.cancel(context.run_id)
            await forever()

        hooks = {hook: hang, "on_cancel": told.append, "on_failure": told.append}
        flow = node(lambda: 1).named("f", callbacks=hooks)
        result = runtime.run(flow, raise_on_failure=False)
    assert (result.status, [each.hook for each in told]) == ("cancelled", ["on_cancel"])
    assert diagnostic(result, "PMCALLBACK204").timed_out


SCRIPT = """
import asyncio, sys, time, trio
from pathlib import Path
from tailrace import Profile, Resource, Runtime, node

def connection():
    yield 1
    print("closed", flush=True)

@node
def work(db: Resource[int]):
    Path("started").touch()
    time.sleep(1000)

flow = work.named("f", callbacks={"on_cancel": lambda context: print(context.cause, flush=True)})
profile = Profile(resources={"db": {"provider": connection}}, execution={"grace_seconds": 1})
if sys.argv[1] == "plain":
    import polars  # It installs a signal handler of its own.
    flow.run(None, profile, run_id="r")
elif sys.argv[1] == "pooled":
    pooled = {"db": {"provider": connection, "scope": "runtime"}}
    with Runtime(profile.replace(resources=pooled)) as rt:
        rt.run(flow, run_id="r")
elif sys.argv[1] == "asyncio":
    asyncio.run(flow.arun(None, profile, run_id="r"))
else:
    trio.run(lambda: flow.arun(None, profile, run_id="r"))
"""


@pytest.mark.parametrize(
    ("caller", "number", "status", "cause"),
    [
        ("plain", signal.SIGTERM, 143, "SIGTERM"),
        ("pooled", signal.SIGTERM, 143, "SIGTERM"),
        ("asyncio", signal.SIGTERM, 143, "SIGTERM"),
        ("plain", signal.SIGINT, -signal.SIGINT, "Ctrl-C"),
        ("trio", signal.SIGINT, -signal.SIGINT, "Ctrl-C"),
    ],
)
def test_a_signal_cancels_the_run_and_closes_its_resources(caller, number, status, cause):
    process = start_script(SCRIPT, caller)
    eventually(Path("started").exists)
    process.send_signal(number)
    lines = process.communicate(timeout=60)[0].splitlines()

    assert process.returncode == status
    assert cause in lines[0] and lines[-1] == "closed"
    with Runtime() as runtime:
        result = runtime.replay("r")
    assert result.status == "cancelled"
    assert cause in diagnostic(result, "PMRUN601").message


def test_a_thread_that_never_returns_does_not_block_exit():
    script = """
import time
from tailrace import node
print(node(lambda: time.sleep(1000), timeout_seconds=0.01).run(raise_on_failure=False).status)
"""
    assert run_script(script) == (0, "failed\n")

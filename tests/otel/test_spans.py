import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio
from opentelemetry.trace import StatusCode

import tailrace_otel
from tailrace import (
    Data,
    Extract,
    FailureAction,
    InvalidDataAction,
    Load,
    Pipeline,
    Profile,
    Resource,
    Runtime,
    Secret,
    callback,
    current,
    node,
)

pytestmark = pytest.mark.filterwarnings("error")  # An observer that raises only warns.

ERROR = StatusCode.ERROR


def retry(context):
    return FailureAction.retry()


@node(maximum_attempts=2, on_failure=retry)
def flaky() -> str:
    if current().attempt == 1:
        raise ConnectionError("refused")
    return "a private value"


def outcomes(spans):
    return [
        (span.attributes["tailrace.status"], span.status.status_code == ERROR) for span in spans
    ]


@pytest.mark.parametrize("caller", ["plain", "asyncio", "trio"])
def test_attempts_and_callbacks_nest_under_the_callers_span(telemetry, caller):
    with telemetry.tracer.start_as_current_span("request"):
        {
            "plain": flaky.run,
            "asyncio": lambda: asyncio.run(flaky.arun()),
            "trio": lambda: trio.run(flaky.arun),
        }[caller]()

    step = "request > run flaky > step flaky"
    assert telemetry.paths() == [
        f"{step} > attempt flaky",
        f"{step} > callback retry",
        f"{step} > attempt flaky",
        step,
        "request > run flaky",
        "request",
    ]
    by_id = {span.context.span_id: span for span in telemetry.spans}
    for span in telemetry.spans[:-1]:
        parent = by_id[span.parent.span_id]
        assert parent.start_time - 1000 <= span.start_time <= span.end_time <= parent.end_time


def test_only_the_failed_attempt_of_a_retried_step_is_an_error(telemetry):
    result = flaky.run()

    first, called, *rest = telemetry.spans
    assert (first.status.status_code, first.status.description) == (
        ERROR,
        "ConnectionError: refused",
    )
    assert 'raise ConnectionError("refused")' in first.events[0].attributes["exception.stacktrace"]
    assert outcomes([called, *rest]) == [("succeeded", False)] * 4
    (scheduled,) = (event for event in result.events if event.type == "callback_scheduled")
    assert (
        dict(called.attributes).items()
        >= {
            "tailrace.hook": "on_failure",
            "tailrace.event_id": scheduled.event_id,
            "tailrace.action": "retry",
            "tailrace.policy": "fail-closed",
            "tailrace.run_id": result.run_id,
        }.items()
    )
    assert not any("private value" in span.to_json() for span in telemetry.spans)


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_spans_of_users_code_are_children_of_ours(telemetry, library):
    def mark(name):
        telemetry.tracer.start_span(name).end()

    def in_thread(context):
        mark("sync callback")

    async def on_loop(context):
        mark("async callback")

    @node(on_success=in_thread)
    def left() -> None:
        mark("sync step")

    @node(on_success=on_loop)
    async def right() -> None:
        mark("async step")

    (left & right).named("f").run(profile=Profile(execution={"async_library": library}))

    assert set(telemetry.paths()) >= {
        "run f > step left > attempt left > sync step",
        "run f > step left > callback in_thread > sync callback",
        "run f > step right > attempt right > async step",
        "run f > step right > callback on_loop > async callback",
    }


def test_items_nest_in_their_each_and_runs_at_once_stay_apart(telemetry):
    @node
    def double(n: int) -> int:
        return 2 * n

    flow = double.each().named("f")
    with Runtime() as runtime, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: runtime.run(flow, [1, 2]), range(8)))

    traces = {(it.context.trace_id, it.attributes["tailrace.run_id"]) for it in telemetry.spans}
    assert len(traces) == len(dict(traces)) == 8
    depths = Counter(it.count(">") for it in telemetry.paths() if it.endswith("attempt double"))
    assert depths == {3: 16}
    assert {it.attributes["tailrace.item"] for it in telemetry.named("step double")} == {(0,), (1,)}


def test_timeouts_set_the_status_up_to_the_run(telemetry):
    async def hang(context):
        await asyncio.Event().wait()

    @node(timeout_seconds=0.01, on_failure=callback(hang, timeout_seconds=0.01, policy="warn"))
    async def slow() -> None:
        await asyncio.Event().wait()

    (slow >> flaky).run(raise_on_failure=False)

    assert outcomes(telemetry.spans) == [
        ("timed_out", True),
        ("timed_out", True),
        ("failed", True),
        ("skipped", False),
        ("failed", True),
    ]
    assert "TimeoutError" in telemetry.spans[-1].status.description
    (failures,) = telemetry.points("tailrace.callback.failures")
    assert (failures.value, failures.attributes["tailrace.hook"]) == (1, "on_failure")


def test_cancellation_sets_the_status(telemetry):
    @node
    async def wait() -> None:
        runtime.cancel("jan")
        await asyncio.Event().wait()

    with Runtime() as runtime:
        runtime.run(wait, run_id="jan", raise_on_failure=False)

    assert outcomes(telemetry.spans) == [("cancelled", True)] * 3
    assert "asked to cancel" in telemetry.spans[-1].status.description


def test_a_resumed_run_links_to_its_trace_and_replays_as_one(telemetry):
    @node
    def once() -> None:
        assert current().attempt > 1

    once.run(run_id="jan", raise_on_failure=False)
    result = once.run(run_id="jan")

    first, second = telemetry.named("run once")
    assert [link.context.span_id for link in second.links] == [first.context.span_id]
    assert second.attributes["tailrace.resumed"]

    live = [(span.name, span.status.status_code, span.end_time) for span in telemetry.spans]
    telemetry.exporter.clear()
    with Runtime() as runtime:
        replayed = runtime.replay("jan")
    assert not telemetry.spans

    tailrace_otel.replay(replayed, telemetry.provider)
    assert [(span.name, span.status.status_code, span.end_time) for span in telemetry.spans] == live
    assert len({span.context.trace_id for span in telemetry.spans}) == 1
    started = telemetry.named("run once")[0].start_time
    assert started // 1000 == round(result.events[0].at.timestamp() * 1e6)
    assert sum(point.value for point in telemetry.points("tailrace.attempts")) == 2


def test_no_secret_reaches_a_span(telemetry, monkeypatch):
    monkeypatch.setenv("KEY", "m4rk3r")

    def connect(key: str) -> str:
        raise ConnectionError(f"refused {key}") from ValueError(key)

    @node
    def query(api: Resource[str]) -> None: ...

    resources = {"api": {"provider": connect, "key": Secret.env("KEY")}}
    query.run(profile=Profile(resources=resources), raise_on_failure=False)

    assert "refused ***" in telemetry.spans[-1].status.description
    assert not any("m4rk3r" in span.to_json() for span in telemetry.spans)


class Row(Data):
    n: int


class Numbers(Pipeline):
    raw: Extract[Row] = Extract(
        asset="source", on_invalid_data=lambda _: InvalidDataAction.quarantine(binding="bad")
    )
    stored = Load(input=raw.valid, asset="good")


def test_rows_rejects_and_durations_are_measured(telemetry):
    Path("source.csv").write_text("n\n1\n2\nprivate\n")
    assets = {name: {"plugin": "csv", "path": f"{name}.csv"} for name in ("source", "good", "bad")}
    Numbers.run(Profile(assets=assets))

    def values(name, label):
        return {it.attributes[f"tailrace.{label}"]: it.value for it in telemetry.points(name)}

    assert values("tailrace.rows", "rows.kind") == {"valid": 2, "written": 2}
    assert values("tailrace.rejects", "reason_code") == {"INVALID_N": 1}
    assert values("tailrace.attempts", "step_id") == {"raw": 1, "stored": 1}
    for kind, count in {"run": 1, "step": 2, "attempt": 2, "callback": 1}.items():
        points = telemetry.points(f"tailrace.{kind}.duration")
        assert sum(point.count for point in points) == count
        assert not any("tailrace.run_id" in point.attributes for point in points)
    assert "run Numbers > step raw > quarantine bad" in telemetry.paths()
    assert not any("private" in span.to_json() for span in telemetry.spans)


def test_instrumenting_twice_traces_once_and_can_be_undone(telemetry):
    tailrace_otel.instrument(telemetry.provider)
    flaky.run()
    tailrace_otel.uninstrument()
    flaky.run()

    assert len(telemetry.named("run flaky")) == 1


def test_without_an_sdk_a_run_records_no_trace(telemetry):
    tailrace_otel.instrument()

    assert flaky.run().events[0].metadata == {}

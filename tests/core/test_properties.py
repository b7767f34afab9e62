"""The pure core alone, under random graphs, failures and orders of completion."""

from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from simulation.order import check_order
from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.decide import decide
from tailrace.core.evolve import evolve
from tailrace.core.graph import Callback, Graph, Retry, Step
from tailrace.core.records import ErrorInfo
from tailrace.core.replay import replay
from tailrace.core.state import State

NOW = datetime(2026, 1, 1, tzinfo=UTC)
POLICIES = ["fail-closed", "fail-open", "warn", "retry-callback"]


def hooks(*names):
    callback = st.builds(Callback, name=st.just("f"), policy=st.sampled_from(POLICIES))
    return st.dictionaries(st.sampled_from(names), st.tuples(callback), max_size=3)


@st.composite
def graphs(draw):
    steps = []
    for number in range(draw(st.integers(1, 6))):
        retry = Retry(maximum_attempts=draw(st.integers(1, 3)), delay_seconds=number % 2)
        step = Step(
            id=f"s{number}",
            needs=tuple(step.id for step in steps if draw(st.booleans())),
            hooks=draw(hooks("before_step", "on_success", "on_failure", "on_retry", "after_step")),
            retry=retry,
            idempotent=draw(st.booleans()),
        )
        steps.append(step)
    own = draw(hooks("on_start", "on_success", "on_failure", "after_pipeline"))
    return Graph(
        pipeline=Step(id="p", kind="pipeline", hooks=own),
        steps=tuple(steps),
        max_concurrency=draw(st.integers(1, 4)),
        fail_fast=draw(st.booleans()),
    )


def answer(state, command, random):
    kind = random.choice(e.ANSWERS[type(command)][:2])
    error = ErrorInfo(type="E", message="", category=random.choice(["transient", "bug"]))
    if kind in (e.AttemptFailed, e.CallbackFailed):
        return stamps.answer(state, command, kind, NOW, error=error)
    if kind is e.CallbackCompleted and command.hook == "on_failure" and command.step_id:
        action = random.choice([None, "retry", "fail"])
        return stamps.answer(state, command, kind, NOW, action=action)
    return stamps.answer(state, command, kind, NOW)


@settings(max_examples=200)
@given(graphs(), st.randoms(use_true_random=True))
def test_each_steps_events_have_one_order(graph, random):
    event = stamps.run_started("r", NOW, graph)
    state, log, outstanding = State.of(event), [], []
    while True:
        evolve(state, event)
        log.append(event)
        if type(event) in e.ANSWERS:
            outstanding.append(event)
            assert len(outstanding) <= graph.max_concurrency
        if state.status:
            break
        event = decide(state, event) or answer(
            state, outstanding.pop(random.randrange(len(outstanding))), random
        )

    check_order(log)
    assert not outstanding
    assert replay(log).status == state.status
    succeeded = set()
    for event in log:
        if event.type == "attempt_started":
            step = graph.by_id[event.step_id]
            assert succeeded >= set(step.needs)
            assert event.attempt <= (step.retry.maximum_attempts if step.idempotent else 1)
        elif event.type == "step_finished" and event.status == "succeeded":
            succeeded.add(event.step_id)
    assert state.status == "failed" or len(succeeded) == len(graph.steps)

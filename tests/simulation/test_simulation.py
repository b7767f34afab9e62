import pytest

from simulation.schedules import crash_everywhere, simulate
from tailrace.core import phases, policy, resume, stamps
from tailrace.engine.run import Run


@pytest.mark.parametrize("first", [0, 200])
def test_seeded_schedules_keep_every_promise(first):
    counts = simulate(range(first, first + 200))
    troubles = ("crashes", "power cuts", "failed", "cancelled", "dead runs cancelled")
    assert all(counts[each] for each in troubles)


@pytest.mark.parametrize("program", [0, 1, 2, 3])
def test_a_crash_at_any_event_changes_nothing(program):
    assert crash_everywhere(program) > 0


def owe_again(state, task, *args, owe=phases.owe):
    state.deliveries.clear()
    owe(state, task, *args)


def retry_once_more(state, task, *, requested, obstacle=policy.retry_obstacle):
    found = obstacle(state, task, requested=requested)
    return None if found == "exhausted" and task.failures == 1 else found


def redo_successes(task, start_over=resume._start_over):
    task.result = None
    start_over(task)


def discard_on_cancel(state, at, *, run_resumed=stamps.run_resumed, **fields):
    if fields.get("cancel"):
        fields["stale"] = {it.step_id: "" for it in state.tasks.values() if it.result}
    return run_resumed(state, at, **fields)


BREAKS = {
    "cancelling a dead run discards its work": (stamps, "run_resumed", discard_on_cancel),
    "an unsafe step is repeated": (policy, "is_safe_to_start", lambda task: True),
    "the attempt limit is off by one": (policy, "retry_obstacle", retry_once_more),
    "completed callbacks are forgotten": (phases, "owe", owe_again),
    "a success is redone for its callback": (resume, "_start_over", redo_successes),
    "nothing is synced before a callback": (Run, "sync", lambda run: None),
    "a failed step's dependants run": (policy, "reason_to_skip", lambda state, task: None),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_the_simulator_catches_a_broken_kernel(fault, monkeypatch):
    monkeypatch.setattr(*BREAKS[fault])
    with pytest.raises(AssertionError) as caught:
        simulate(range(80, 1000))
    assert "python -m simulation --seed" in caught.value.__notes__[0]

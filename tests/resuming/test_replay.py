from pathlib import Path

import pytest
from msgspec.structs import replace

from support import customers
from tailrace import FailureAction, LogError, ReplayError, Runtime, current, node
from tailrace.log.codec import to_lines


@node(maximum_attempts=2, retry_delay_seconds=5)
def flaky(x):
    assert isinstance(x, int)
    if current().attempt == 1:
        raise ConnectionError
    return x + 1


@pytest.fixture
def events(virtual_clock):
    return list(flaky.run(1, run_id="r").events)


def replay_file(events):
    Path("r.jsonl").write_bytes(b"".join(to_lines(events)))
    with Runtime() as runtime:
        return runtime.replay(Path("r.jsonl"))


def test_an_exported_log_replays(events):
    assert replay_file(events).value == 2


def test_a_missing_event_is_found_wherever_it_was(events):
    for index in range(len(events) - 1):
        with pytest.raises(ReplayError) as raised:
            replay_file(events[:index] + events[index + 1 :])
        assert raised.value.seq == index + 1


def test_events_out_of_order_are_found(events):
    events[2:4] = replace(events[3], seq=3), replace(events[2], seq=4)
    with pytest.raises(ReplayError, match="at event 3: nothing before it calls for failure_class"):
        replay_file(events)


def test_a_decision_that_the_rules_would_not_make_is_found(events):
    events[4] = replace(events[4], delay_seconds=1.0)
    with pytest.raises(ReplayError, match=r"at event 5: the rules give .* with delay_seconds 5.0"):
        replay_file(events)


def test_an_edited_fact_is_found(events):
    replay_file(events)
    Path("r.jsonl").write_text(Path("r.jsonl").read_text().replace('"value":"2"', '"value":"3"'))
    with Runtime() as runtime, pytest.raises(LogError, match="at event 9: it has been edited"):
        runtime.replay(Path("r.jsonl"))


def test_until_shows_the_state_at_that_point(events):
    with Runtime() as runtime:
        result = runtime.replay("r", until=6)
    assert (result.status, result.events[-1].type) == ("unfinished", "wait_started")


def test_deliver_calls_the_callbacks_again_and_appends_nothing(faults):
    told = []

    def note(context):
        told.append(context)
        return FailureAction.retry() if context.hook == "on_read_failure" else None

    class Noted(customers.Pipeline):
        raw = customers.Extract[customers.RawCustomer](
            asset="customers", on_read_failure=note, on_invalid_data=note, retry_delay_seconds=0
        )
        quarantine = customers.Load(input=raw.invalid, asset="quarantine")
        callbacks = {"on_success": note}

    faults.fail("raw")
    with Runtime(customers.local) as runtime:
        live = runtime.run(Noted)
        runtime.replay(live.run_id, deliver=Noted)
        assert runtime.replay(live.run_id).events == live.events

    assert [each.hook for each in told[:3]] == ["on_read_failure", "on_invalid_data", "on_success"]
    assert told[3:] == told[:3]
    assert told[4].invalid_data_reference.expired

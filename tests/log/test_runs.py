"""What every log promises about runs and their owners."""

import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from log.helpers import (
    effects,
    failing,
    opened,
    output,
    padded,
    quick,
    run_slow,
    slow,
    wait_for,
    wait_until,
)
from tailrace import Observer, RunRefused, Runtime
from tailrace.log import codec

pytestmark = pytest.mark.usefixtures("store")


def ids(records):
    return [record.run_id for record in records]


def test_events_come_back_as_they_were_written():
    run_id = 'it\'s "100%" \\ {ü} 🌊 $1; --'
    result = padded.each(limit=50).run(list(range(50)), run_id=run_id)
    with opened(read_only=True) as log:
        assert tuple(log.read(run_id)) == result.events
        assert tuple(log.read(run_id, after=3)) == result.events[3:]
        assert log.read(run_id, after=len(result.events)) == log.read("other") == []
        record = log.find(run_id)
        assert log.find("other") is None
    assert record.status == "succeeded"
    assert (record.started_at, record.finished_at) == (result.events[0].at, result.events[-1].at)


def test_runs_are_listed_newest_first_and_can_be_filtered():
    with Runtime() as runtime:
        runtime.run(quick, 1, run_id="a")
        middle = runtime.run(failing, 1, run_id="b", raise_on_failure=False).events[0].at
        runtime.run(quick, 1, run_id="c")
        log = runtime.log
        assert ids(log.runs()) == ["c", "b", "a"]
        assert ids(log.runs(limit=2)) == ids(log.runs(since=middle)) == ["c", "b"]
        assert ids(log.runs(pipeline_id="quick")) == ["c", "a"]
        assert ids(log.runs(status="failed", limit=1)) == ["b"]
        assert log.runs(status="running") == []
        assert log.runs(since=datetime.now(UTC) + timedelta(days=1)) == []


def test_a_failed_run_can_be_resumed_by_another_runtime():
    for _ in range(2):
        result = failing.run(1, run_id="r", raise_on_failure=False)
    assert [event.type for event in result.events].count("run_finished") == 2
    assert effects() == ["first"]


def test_reading_creates_no_log():
    for _ in range(2):
        with pytest.raises(RunRefused, match="There is no log"):
            opened(read_only=True)


def test_a_second_process_is_refused_and_takes_over_once_the_first_is_dead(spawn):
    owner = spawn("run_slow()")
    wait_for("held")
    with Runtime() as runtime:
        assert ids(runtime.log.runs(status="running")) == ["r"]
        with pytest.raises(RunRefused, match="already running"):
            run_slow()
        assert runtime.recover(slow) == []
        owner.kill()
        wait_until(lambda: runtime.log.runs(status="interrupted"))
        assert [result.value for result in runtime.recover(slow)] == [22]
    assert effects() == ["first", "last"]


def test_of_two_that_start_a_new_id_together_one_is_refused():
    class Rival(Observer):
        def metadata(self):  # After the claim, and before the first append.
            thread = threading.Thread(target=lambda: quick.run(1, run_id="r"))
            thread.start()
            thread.join()
            return {}

    with Runtime(observers=[Rival()]) as runtime, pytest.raises(RunRefused, match="already"):
        runtime.run(quick, 1, run_id="r")
    assert effects() == ["first", "last"]


def test_one_log_object_gives_a_run_one_owner():
    with opened() as log:
        assert log.claim("r") is None
        with pytest.raises(RunRefused, match="already running"):
            log.claim("r")
        log.release("r")
        assert log.claim("r") is None


def test_a_new_run_cannot_take_the_id_of_another():
    events = quick.run(1, run_id="r").events
    with opened() as log:
        log.claim_new("r")
        with pytest.raises(RunRefused):
            log.append(events[:1])
        log.release("r")
        assert tuple(log.read("r")) == events


def test_runs_go_on_while_another_is_being_read(monkeypatch):
    decode, meanwhile = codec.decode, []

    def decode_slowly(*arguments):
        meanwhile.append(runtime.run(quick, 2).value)
        return decode(*arguments)

    with Runtime() as runtime:
        runtime.run(quick, 1, run_id="r")
        monkeypatch.setattr(codec, "decode", decode_slowly)
        assert (runtime.replay("r").value, meanwhile) == (4, [5])


def test_any_number_may_ask_for_the_result_of_a_run_that_succeeded():
    quick.run(1, run_id="r")
    with opened() as log:
        log.claim("r")
        assert quick.run(1, run_id="r").value == 4


def test_many_processes_create_and_share_one_log(spawn):
    processes = [spawn(f"run_many({number}, 20)") for number in range(4)]
    assert list(map(output, processes)) == ["60"] * 4
    with opened() as log:
        assert len(log.runs(status="succeeded")) == 80


def test_a_request_to_cancel_reaches_the_owner(spawn):
    owner = spawn("run_slow()")
    wait_for("held")
    with Runtime() as runtime:
        runtime.cancel("r")
        assert "was cancelled" in output(owner)
        assert not runtime.log.find("r").cancel_requested
    Path("go").touch()
    assert run_slow() == 22


def test_pruning_keeps_the_outcome_until_the_run_is_forgotten(store):
    with Runtime() as runtime:
        runtime.run(quick, 1, run_id="old")
        assert runtime.prune() == ["old"]
        assert store.execute("SELECT count(*) FROM events") == [(0,)]
        assert runtime.run(quick, 1, run_id="old").value == 4
        runtime.run(quick, 1, run_id="whole")
        runtime.log.forget("old")
        runtime.log.forget("whole")
        assert ids(runtime.log.runs()) == ["whole"]
        assert runtime.run(quick, 2, run_id="old").value == 5

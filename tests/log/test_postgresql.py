"""What only a log on a server must survive: paused owners, lost connections and restarts."""

import signal
from contextlib import closing
from pathlib import Path
from select import select

import psycopg
import pytest

from log.helpers import (
    IMPATIENT,
    effects,
    opened,
    output,
    quick,
    run_slow,
    slow,
    wait_for,
    wait_until,
)
from log.outages import Relay, restartable_postgresql
from tailrace import LogError, Profile, RunRefused, Runtime, node
from tailrace.log import Move, open_log

pytestmark = pytest.mark.servers


def pause_until_given_up(owner):
    owner.send_signal(signal.SIGSTOP)
    with opened() as log:
        wait_until(lambda: log.runs(status="interrupted"))


def wake(owner):
    Path("go").touch()
    owner.send_signal(signal.SIGCONT)
    return output(owner)


def test_a_paused_owner_that_was_replaced_cannot_append(postgres, spawn):
    owner = spawn("run_slow(IMPATIENT)")
    wait_for("held")
    pause_until_given_up(owner)
    events = slow.run(1, run_id="r").events
    assert "has been taken over" in wake(owner)
    with opened() as log:
        assert tuple(log.read("r")) == events
    assert effects() == ["first", "last"]


def test_a_paused_owner_that_was_not_replaced_carries_on(postgres, spawn):
    owner = spawn("run_slow(IMPATIENT)")
    wait_for("held")
    pause_until_given_up(owner)
    assert wake(owner) == "22"


def test_an_owner_that_was_paused_after_staging_cannot_publish(postgres, spawn):
    owner = spawn("run_copy(stop='staged')")
    wait_for("staged")
    pause_until_given_up(owner)
    assert output(spawn("run_copy(stop='staged')")) == "succeeded"
    assert "has been taken over" in wake(owner)
    assert effects() == ["published"]


def outlast_the_timeout():
    """Returns once the server has given up on a session that fell silent just now."""
    with psycopg.connect(Profile().log, autocommit=True) as db:
        db.execute("SET idle_session_timeout = 1500")
        select([db.fileno()], [], [])


def test_an_owner_that_is_paused_while_it_publishes_is_not_replaced(postgres, spawn):
    owner = spawn("run_copy(stop='publishing')")
    wait_for("publishing")
    owner.send_signal(signal.SIGSTOP)
    outlast_the_timeout()
    assert "already running" in output(spawn("run_copy(stop='publishing')"))
    assert wake(owner) == "succeeded"
    assert effects() == ["published"]


def test_an_owner_with_a_long_step_keeps_its_run(postgres, spawn):
    spawn("run_slow(IMPATIENT)")
    wait_for("held")
    outlast_the_timeout()
    with pytest.raises(RunRefused, match="already running"):
        run_slow()


@pytest.mark.parametrize("loses", ["request", "connection", "reply"])
@pytest.mark.parametrize("period", [2, 3])
def test_a_connection_that_drops_in_mid_commit_loses_and_repeats_nothing(postgres, period, loses):
    with closing(Relay(postgres.url, period=period, loses=loses)) as relay:
        result = quick.run(1, run_id="r", profile=Profile(log=relay.url))
    assert relay.cuts
    assert effects() == ["first", "last"]
    with Runtime() as runtime:
        assert runtime.replay("r").events == result.events


def test_a_move_whose_reply_is_lost_is_recognised(postgres):
    name = "event_id"  # What the relay looks for.
    with (
        closing(Relay(postgres.url, period=2, loses="reply")) as relay,
        closing(open_log(Profile(log=relay.url))) as log,
    ):
        log.move(Move("p", name, None, "1"))
        log.move(Move("p", name, "1", "2"))
        assert (relay.cuts, log.position("p", name)) == (2, "2")


def test_an_outage_that_outlasts_the_timeout_leaves_the_run_for_others(postgres):
    @node
    def cut(x: int) -> int:
        relay.is_down = not Path("go").exists()
        return x

    flow = quick >> cut
    with (
        closing(Relay(postgres.url, period=1, loses="")) as relay,
        Runtime(IMPATIENT.replace(log=relay.url)) as runtime,
    ):
        with pytest.raises(LogError, match="server is up"):
            runtime.run(flow, 1, run_id="r")
        relay.is_down = False
        Path("go").touch()
        assert runtime.run(quick, 1).success  # So this process is seen to be alive again.
        wait_until(lambda: postgres.execute("SELECT 1 FROM runs HAVING count(owner) = 0"))
        assert flow.run(1, run_id="r").value == 4
    assert effects() == ["first", "last"] * 2


def test_a_crash_of_the_server_loses_and_repeats_nothing(spawn, monkeypatch):
    with restartable_postgresql() as (url, restart):
        monkeypatch.setenv("TAILRACE_LOG", url)
        waiting = spawn("run_slow()")
        wait_for("held")
        waiting.send_signal(signal.SIGSTOP)  # So that it cannot be the first to connect again.
        busy = spawn("len(bulky.run(list(range(600))).value)")
        wait_until(lambda: len(effects()) > 20)
        restart()
        with pytest.raises(RunRefused, match="already running"):
            run_slow()
        assert output(busy) == "600"
        assert wake(waiting) == "22"
        assert effects() == ["first", *map(str, range(600)), "last"]
        with Runtime() as runtime:
            assert all(runtime.replay(record.run_id).success for record in runtime.log.runs())

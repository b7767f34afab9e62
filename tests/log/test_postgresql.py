"""What only a log on a server must survive: paused owners, lost connections and restarts."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from select import select

import psycopg
import pytest
from click.testing import CliRunner

from log.helpers import (
    IMPATIENT,
    effects,
    failing,
    opened,
    output,
    quick,
    run_slow,
    slow,
    wait_for,
    wait_until,
)
from log.outages import Relay, restartable_postgresql
from servers import PASSWORD
from tailrace import LogError, Profile, RunRefused, Runtime, node
from tailrace.cli import main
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


def test_every_command_that_reads_a_log_works_on_it(postgres, monkeypatch):
    monkeypatch.delenv("TAILRACE_LOG")

    def tailrace(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--log", postgres.url])
        assert PASSWORD not in result.output
        return result.exit_code, result.stdout

    with Runtime(Profile(log=postgres.url)) as runtime:
        runtime.run(failing, 1, run_id="bad", raise_on_failure=False)
        runtime.run(quick, 1, run_id="good")
    listed = tailrace("runs", "--json")[1].splitlines()
    assert [json.loads(line)["status"] for line in listed] == ["succeeded", "failed"]
    assert "ValueError" in tailrace("show", "bad")[1]
    assert "run_finished" in tailrace("events", "good", "--follow")[1]
    assert tailrace("replay", "good")[0] == tailrace("report", "bad", "-o", "bad.html")[0] == 0
    assert "ValueError" in Path("bad.html").read_text()
    assert tailrace("resume", "bad")[0] == 1
    assert "run_resumed" in tailrace("events", "bad")[1]
    assert tailrace("cancel", "good")[0] == 2
    assert tailrace("prune")[0] == 0
    assert postgres.execute("SELECT run_id FROM runs WHERE remains IS NOT NULL") == [("good",)]
    assert not Path(".tailrace/log.db").exists()


def test_random_kills_leave_the_outputs_of_an_undisturbed_run(postgres, monkeypatch):
    monkeypatch.setenv("CRASH_LOG", postgres.url)
    command = [sys.executable, "-m", "crashes", "-n", "25"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    assert postgres.execute("SELECT DISTINCT status FROM runs") == [("succeeded",)]

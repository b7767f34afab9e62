import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from log.helpers import Postgresql
from support import ROOT, events_of, eventually, run_script, start_script
from tailrace import Runtime

pytestmark = pytest.mark.usefixtures("store")

KILLED = -signal.SIGKILL
PRELUDE = """
import os, signal, sys
from pathlib import Path
from tailrace import *

def die_once(name):
    if not Path(name).exists():
        Path(name).touch()
        os.kill(os.getpid(), signal.SIGKILL)

def tell(context):
    print(context.hook, context.attempt, context.failure_category, flush=True)
"""


def replayed(run_id="r"):
    with Runtime() as runtime:
        return runtime.replay(run_id)


@pytest.mark.parametrize(
    ("kills", "options"), [(12, []), (4, ["--streams"])], ids=["run", "stream"]
)
def test_random_kills_leave_the_outputs_of_an_undisturbed_run(store, kills, options):
    on_server = isinstance(store, Postgresql)
    kills *= 3 if on_server else 1  # Those are not in the quick suite.
    command = [sys.executable, "-m", "crashes", f"-n{kills}", *options]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "kills" in done.stdout
    if on_server:
        statuses = {status for (status,) in store.execute("SELECT status FROM runs")}
        assert statuses == ({"succeeded", "failed"} if options else {"succeeded"})


def test_a_crashed_attempt_is_told_of_and_run_again_whatever_its_hooks_say():
    script = f"""{PRELUDE}
@node(on_failure=[tell, lambda context: FailureAction.fail()], on_retry=tell, on_success=tell)
def work():
    die_once("work")
work.run(run_id="r")
"""
    assert run_script(script) == (KILLED, "")
    assert run_script(None) == (0, "on_failure 1 crashed\non_retry 1 crashed\non_success 2 None\n")
    assert [it.reason for it in events_of(replayed(), "action_rejected")] == ["crashed"]


def test_an_owed_callback_keeps_its_id_and_a_finished_one_is_not_repeated():
    script = f"""{PRELUDE}
def second(context):
    print(context.event_id, flush=True)
    die_once("second")
node(lambda: print("step"), on_success=[tell, second]).run(run_id="r")
"""
    status, output = run_script(script)
    *before, event_id = output.splitlines()
    assert (status, before) == (KILLED, ["step", "on_success 1 None"])
    assert run_script(None) == (0, f"{event_id}\n")


def test_a_step_that_keeps_killing_its_process_is_given_up_on():
    script = f"""{PRELUDE}
step = node(lambda: os.kill(os.getpid(), signal.SIGKILL))
step.run(None, Profile(execution={{"maximum_crashes": 1}}), run_id="r")
"""
    assert [run_script(script)[0] for _ in range(3)] == [KILLED, KILLED, 1]
    assert [(it.code, it.attempt) for it in replayed().errors] == [("PMSTEP303", 2)]


def test_an_unsafe_step_that_was_cut_off_is_not_repeated_unasked():
    script = f"""{PRELUDE}
@node(idempotent=False)
def charge():
    print("charged", flush=True)
    die_once("charge")
charge.run(run_id="r", assume_done=sys.argv[1:])
"""
    assert run_script(script) == (KILLED, "charged\n")
    status, output = run_script(None)
    assert status == 1 and "charged" not in output
    assert "tailrace resume r --assume-done charge" in output
    assert run_script(None, "charge") == (0, "")


def test_a_kill_during_a_fan_out_loses_no_item():
    script = f"""{PRELUDE}
@node
def work(x):
    if x == 5:
        die_once("item")
    print(x, end=" ", flush=True)
    return x
print(work.each(limit=1).run(list(range(8)), run_id="r").value)
"""
    assert run_script(script) == (KILLED, "0 1 2 3 4 ")
    assert run_script(None) == (0, "5 6 7 [0, 1, 2, 3, 4, 5, 6, 7]\n")


def test_items_that_finished_out_of_order_before_a_kill_are_kept_and_gathered_in_order():
    script = f"""{PRELUDE}
import time
@node
def work(x):
    if x == 0 and current().attempt == 1:
        time.sleep(60)
    if x == 3:
        die_once("item")
    return x, current().attempt
print(work.each(limit=2).run(list(range(5)), run_id="r").value)
"""
    assert run_script(script) == (KILLED, "")
    assert run_script(None) == (0, "[(0, 2), (1, 1), (2, 1), (3, 2), (4, 1)]\n")


def test_a_pending_delay_and_the_attempt_count_survive(virtual_clock):
    script = f"""{PRELUDE}
@node(maximum_attempts=2, retry_delay_seconds=3600)
def work():
    raise TransientError
if __name__ == "__main__":
    work.run(run_id="r")
"""
    process = start_script(script)
    with Runtime() as runtime:
        eventually(lambda: any(it.type == "wait_started" for it in runtime.log.read("r")))
        process.kill()
        process.communicate()
        work = runpy.run_path("script.py")["work"]
        (result,) = runtime.recover(work)
        assert runtime.recover(work) == []

    (wait,) = events_of(result, "wait_started")
    _, second = events_of(result, "attempt_started")
    assert (result.status, second.attempt, second.at) == ("failed", 2, wait.until)


@pytest.mark.parametrize("existing", [False, True], ids=["new", "resumed"])
def test_of_two_owners_one_works_and_the_other_is_refused(existing):
    script = f"""{PRELUDE}
import time
@node
def work():
    die_once("first")
    Path(f"working-{{os.getpid()}}").touch()
    while not Path("refused").exists():
        time.sleep(0.01)
try:
    work.run(run_id="r")
except RunRefused as refusal:
    Path("refused").write_text(str(refusal))
"""
    Path("script.py").write_text(script)
    run_script(None) if existing else Path("first").touch()
    rivals = [start_script(None), start_script(None)]
    assert [process.communicate(timeout=60)[0] for process in rivals] == ["", ""]
    assert len(list(Path().glob("working-*"))) == 1
    assert "already running" in Path("refused").read_text()

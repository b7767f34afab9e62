import json
import os
import pty
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import pytest


def last_command(output):
    program, *arguments = shlex.split(output.splitlines()[-1])
    assert program == "tailrace"
    return arguments


def test_the_summary_goes_to_stdout_and_plain_progress_to_stderr(tailrace, customers):
    result = tailrace("run", "pipeline.py", "--run-id", "jan")

    assert result.stdout.startswith("Customers: run jan succeeded")
    for fact in ("6 valid, 4 rejected", "2 INVALID_CUSTOMER_ID", "out/curated.parquet"):
        assert fact in result.stdout
    progress = [line.partition(" ")[2] for line in result.stderr.splitlines()]
    assert (progress[0], progress[-1]) == ("run jan: started", "run jan: succeeded")
    assert "curated: wrote 6 rows" in progress
    assert "\x1b" not in result.output


def test_params_and_input_reach_the_steps(tailrace, calls):
    result = tailrace("run", "jobs:billing", "--param", "day=a=b", "--input", "5", "--quiet")

    assert calls() == ["fetch", "parse", "charge a=b"]
    assert result.stderr == ""


def test_json_is_alone_on_stdout_whatever_steps_print(tailrace):
    result = tailrace("run", "jobs.py", "--json")

    assert [step["status"] for step in json.loads(result.stdout)["steps"]] == ["succeeded"] * 3
    assert "fetching" in result.stderr


def test_an_id_that_succeeded_does_not_run_again(tailrace, calls):
    tailrace("run", "jobs.py", "--run-id", "jan")

    assert "nothing ran" in tailrace("run", "jobs.py", "--run-id", "jan").stderr
    assert calls().count("fetch") == 1


@pytest.mark.parametrize("run_id", ["jan", "it's $HOME", "-x"])
def test_a_failed_run_ends_with_a_command_that_resumes_it(tailrace, calls, run_id):
    Path("broken").touch()
    failed = tailrace("run", "jobs.py", f"--run-id={run_id}", "--state", "my state", status=1)
    Path("broken").unlink()

    assert "succeeded" in tailrace(*last_command(failed.stdout)).stdout
    assert (calls().count("fetch"), calls().count("parse")) == (1, 3)
    assert not Path(".tailrace").exists()


def test_resume_works_from_another_folder(tailrace, calls, monkeypatch, tmp_path):
    Path("broken").touch()
    tailrace("run", "jobs.py", "--run-id", "jan", "--param", "day=mon", status=1)
    Path("broken").unlink()

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TAILRACE_STATE", os.path.relpath(".tailrace", tmp_path))
        elsewhere.chdir(tmp_path)
        tailrace("resume", "jan")

    assert calls()[-1] == "charge mon"


@pytest.mark.parametrize(("decision", "charges"), [("--rerun", 2), ("--assume-done", 1)])
def test_an_unsafe_step_waits_for_a_decision(tailrace, calls, decision, charges):
    Path("declined").touch()
    tailrace("run", "jobs.py", "--run-id", "jan", status=1)
    Path("declined").unlink()

    (undecided,) = tailrace.json("resume", "jan", status=1)
    assert f"tailrace resume jan {decision} charge" in undecided["next"]
    assert calls().count("charge today") == 1

    tailrace("resume", "jan", decision, "charge")
    assert calls().count("charge today") == charges


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_in_good_order(tailrace, calls, sent):
    process = tailrace.start_held("jan")
    process.send_signal(sent)
    out, err = process.communicate()

    assert process.returncode == 128 + sent
    assert "run jan cancelled" in out and sent.name in out and "Traceback" not in err
    assert last_command(out) == ["resume", "jan"]
    assert calls().count("on_cancel") == 1


def test_cancel_stops_a_live_run(tailrace, calls):
    process = tailrace.start_held("jan")
    shown = tailrace("show", "jan").stdout
    assert "run jan running" in shown and last_command(shown) == ["events", "jan", "--follow"]
    assert "already running" in tailrace("resume", "jan", status=2).stderr

    assert tailrace("cancel", "jan").stdout == "Run jan is cancelled.\n"
    assert process.wait() == 1
    assert calls().count("on_cancel") == 1
    assert "nothing to cancel" in tailrace("cancel", "jan", status=2).stderr


def test_a_killed_run_is_listed_and_can_be_cancelled(tailrace, calls):
    process = tailrace.start_held("jan")
    process.kill()
    process.wait()

    assert [run["run_id"] for run in tailrace.json("runs", "--status", "interrupted")] == ["jan"]
    (shown,) = tailrace.json("show")
    assert [step["status"] for step in shown["steps"]] == ["succeeded", "interrupted", "pending"]
    assert shown["next"] == ["tailrace resume jan"]
    assert "cut off" in tailrace("events", "jan", "--follow").stderr
    assert tailrace("prune", "--failed").stdout == "Pruned 0 runs.\n"

    assert tailrace("cancel", "jan").stdout == "Run jan is cancelled.\n"
    assert calls() == ["fetch", "parse", "on_cancel"]


@pytest.mark.parametrize(("hooks", "status"), [("{}", 0), ("hooks", 2)])
def test_a_killed_run_whose_code_is_broken_is_cancelled_unless_it_owes_a_callback(
    tailrace, hooks, status
):
    jobs = Path("jobs.py")
    jobs.write_text(jobs.read_text().replace("callbacks=hooks", f"callbacks={hooks}"))
    process = tailrace.start_held("jan")
    process.kill()
    process.wait()
    jobs.write_text("def (")

    said = tailrace("cancel", "jan", status=status).output

    assert ("has to call the on_cancel" if status else "is cancelled, without its code") in said
    assert tailrace.json("runs")[0]["status"] == ("interrupted" if status else "cancelled")


def test_follow_lists_each_event_once_and_ends_with_the_run(tailrace):
    tailrace.start_held("jan")
    follower = tailrace.start("events", "jan", "--follow", "--json")
    first = follower.stdout.readline()
    Path("hold").unlink()

    followed = [json.loads(line) for line in (first, *follower.stdout)]
    assert follower.wait() == 0
    assert followed == tailrace.json("events", "jan")
    assert followed[-1]["type"] == "run_finished"


def test_a_terminal_shows_what_is_in_flight(tailrace):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    process = tailrace.start_held("[b]jan", stderr=terminal, env=environment)
    os.close(terminal)
    seen = b""
    while b"parse: attempt 1" not in seen:
        seen += os.read(screen, 1024)
    Path("hold").unlink()
    with suppress(OSError):
        while os.read(screen, 1024):
            pass
    os.close(screen)

    assert b"billing: run [b]jan, 1 of 3 steps done" in seen
    assert process.communicate()[0].startswith("fetching\nbilling: run [b]jan succeeded")


def test_a_run_outlives_the_reader_of_its_progress(tailrace):
    process = tailrace.start_held("jan")
    process.stderr.close()
    Path("hold").unlink()

    assert "run jan succeeded" in process.stdout.read()
    assert process.wait() == 0


def test_prune_keeps_outcomes_and_spares_what_can_resume(tailrace, calls):
    tailrace("run", "jobs.py", "--run-id", "good")
    Path("broken").touch()
    tailrace("run", "jobs.py", "--run-id", "bad", status=1)

    assert tailrace("prune", "--older-than", "1h").stdout == "Pruned 0 runs.\n"
    assert tailrace("prune").stdout == "Pruned 1 run.\n"
    assert [run["pruned"] for run in tailrace.json("runs")] == [False, True]
    assert "has been pruned" in tailrace("show", "good").stdout
    assert "has been pruned" in tailrace("events", "good", status=2).stderr
    tailrace("run", "jobs.py", "--run-id", "good")
    assert calls().count("fetch") == 2

    assert tailrace("prune", "--failed").stdout == "Pruned 1 run.\n"
    assert "pruned" in tailrace("resume", "bad", status=2).stderr


@pytest.mark.parametrize("ending", ["interrupted", "cancelled", "failed"])
@pytest.mark.parametrize(("choice", "parses"), [(0, 1), (1, 2)], ids=["assume-done", "rerun"])
def test_both_choices_that_show_gives_finish_the_run(tailrace, calls, ending, choice, parses):
    jobs = Path("jobs.py")
    source = jobs.read_text().replace("maximum_attempts=2", "idempotent=False")
    source = source.replace("ConnectionError", "ValueError")
    jobs.write_text(source.replace('Path("held").touch()', "os._exit(9)"))
    (trouble := Path("broken" if ending == "failed" else "hold")).touch()
    tailrace.start("run", "jobs.py", "--run-id", "jan").communicate()
    trouble.unlink()
    if ending == "cancelled":
        tailrace("cancel", "jan")

    (shown,) = tailrace.json("show")
    assert shown["status"] == ending
    assert shown["next"] == [f"tailrace resume jan --{it} parse" for it in ("assume-done", "rerun")]
    assert "succeeded" in tailrace(*last_command(shown["next"][choice])).stdout
    assert calls().count("parse") == parses


def test_cancel_says_when_it_has_finished_a_run(tailrace):
    with Path("jobs.py").open("a") as jobs:
        jobs.write(
            "def die(context):\n"
            "    if not Path('died').exists(): Path('died').touch(); os._exit(9)\n"
            "done = fetch.named('done', callbacks={'on_success': die})\n"
        )
    assert tailrace.start("run", "jobs.py:done", "--run-id", "jan").wait() == 9

    assert "this command finished it. It succeeded." in tailrace("cancel", "jan").stdout

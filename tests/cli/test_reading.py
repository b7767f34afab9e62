import re
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace import Profile, Runtime, events_frame, node


@pytest.fixture
def failed(tailrace):
    Path("broken").touch()
    tailrace("run", "jobs.py", "--run-id", "jan", "--param", "day=private", status=1)


@node
def nothing() -> None:
    pass


def test_show_says_what_failed_why_and_which_callbacks_ran(tailrace, failed):
    Path("jobs.py").unlink()

    shown = tailrace("show", "jan").stdout

    for fact in (
        "attempt 1 failed: ConnectionError: the API is down",
        "attempt 2 failed",
        "on_failure callback paged() ran",
        "upstream failed (parse)",
        'raise ConnectionError("the API is down")',
    ):
        assert fact in shown
    assert shown.endswith("\n  tailrace resume jan\n")


def test_show_says_which_rows_were_rejected_and_which_callback_broke(tailrace, customers):
    customers('await context.metrics.publish("pipeline.completed"', 'await int("x"')
    tailrace("run", "pipeline.py", status=1)

    shown, (outline,) = tailrace("show").stdout, tailrace.json("show")

    assert "1 MISSING_EMAIL, first in row 4 of" in shown
    assert f"The rejects are in {Path.cwd()}/out/quarantine/" in shown
    assert "count_success() failed: TypeError" in shown and "PMCALLBACK204" in shown
    assert "C-17" not in shown
    assert outline["steps"][0]["outputs"]["result"]["rejected"] == 4
    errors = {it["callback"]: it["error"] and it["error"]["type"] for it in outline["callbacks"]}
    assert errors == {"route_rejects": None, "count_success": "TypeError", "page": None}


def test_show_finds_the_one_failure_among_many_items(tailrace):
    @node
    def check(n: int) -> int:
        return 1 // (n - 150)

    check.each().run(list(range(200)), raise_on_failure=False)

    shown = tailrace("show").stdout
    assert "check[150]  failed" in shown and len(shown.splitlines()) < 40
    assert "run the same id again from Python" in shown


def test_values_stay_out_of_listings(tailrace, failed):
    for command in (["show"], ["events"], ["runs"], ["replay", "jan"]):
        for flags in ([], ["--json"]):
            output = tailrace(*command, *flags, status=int("replay" in command)).output
            assert not re.search(r"\b31337\b", output)
            assert "private" not in output.replace(str(Path.cwd()), "")
    assert not any("value" in event for event in tailrace.json("events"))


def test_users_text_cannot_act_on_the_terminal(tailrace):
    jobs = Path("jobs.py")
    jobs.write_text(jobs.read_text().replace("the API is down", r"\x1b[2J\x9b\u202e"))
    Path("broken").touch()

    outputs = [
        tailrace("run", "jobs.py", status=1).output,
        *(tailrace(name, *flag).output for name in ("show", "events") for flag in ([], ["--json"])),
    ]

    for output in outputs:
        assert "[2J" in output
        assert not set("\x1b\x9b\u202e") & set(output)


def test_runs_are_filtered_and_a_cut_list_says_so(tailrace, failed):
    with Runtime() as runtime:
        for number in range(21):
            runtime.run(nothing, run_id=f"r{number}")

    def ids(*filters):
        return [run["run_id"] for run in tailrace.json("runs", *filters)]

    assert len(ids()) == len(ids("--since", "1h")) == 22
    assert ids("-n", "2") == ["r20", "r19"]
    assert ids("--status", "failed") == ids("--pipeline", "billing") == ["jan"]
    assert ids("--since", "2999-01-01") == []
    table = tailrace("runs")
    assert len(table.stdout.splitlines()) == 1 + 20 and "--limit" in table.stderr


def test_events_can_be_those_of_one_step(tailrace, failed):
    assert {event["step_id"] for event in tailrace.json("events", "--step", "parse")} == {"parse"}
    assert "Did you mean 'parse'?" in tailrace("events", "--step", "prase", status=2).stderr


def test_an_export_replays_without_the_log_or_the_code(tailrace, failed):
    tailrace("events", "jan", "--export", "jan.jsonl")
    from_log = tailrace("replay", "jan", status=1).stdout
    Path("jobs.py").unlink()

    assert tailrace("replay", "jan.jsonl", "--state", "none", status=1).stdout == from_log
    assert not Path("none").exists()

    exported = Path("jan.jsonl")
    exported.write_text(exported.read_text().replace("is down", "is fine"))
    assert "edited or damaged" in tailrace("replay", "jan.jsonl", status=2).stderr


def test_an_export_that_fails_leaves_the_file_as_it_was(tailrace, failed):
    Path("kept.jsonl").write_text("kept")

    tailrace("events", "feb", "--export", "kept.jsonl", status=2)

    assert Path("kept.jsonl").read_text() == "kept"


def test_a_run_that_is_named_after_a_file_replays_as_a_run(tailrace):
    tailrace("run", "jobs.py", "--run-id", "jobs.py")

    assert "succeeded" in tailrace("replay", "jobs.py").stdout


def test_replay_stops_at_an_event(tailrace, failed):
    (retry,) = (it for it in tailrace.json("events") if it["type"] == "retry_validated")

    (then,) = tailrace.json("replay", "jan", "--until", retry["seq"])

    assert then["status"] == "unfinished"
    assert [step["attempts"] for step in then["steps"]] == [1, 1, 0]
    assert "no event 999" in tailrace("replay", "jan", "--until", 999, status=2).stderr


def test_replay_calls_nothing_unless_told_to_deliver(tailrace, failed, calls):
    before = calls()
    tailrace("replay", "jan", status=1)
    assert calls() == before

    tailrace("replay", "jan", "--deliver", status=1)
    assert calls() == [*before, before[-1]]


def test_the_log_is_a_frame_with_fixed_columns(tailrace, failed):
    result = nothing.run()
    frame = events_frame("jan")

    failures = frame.filter(type="attempt_failed")
    assert failures.select("step_id", "attempt", "error_type").rows() == [
        ("parse", 1, "ConnectionError"),
        ("parse", 2, "ConnectionError"),
    ]
    assert failures["seconds"].null_count() == 0
    assert events_frame(profile=Profile()).equals(frame.vstack(events_frame(result)))


def test_reading_a_log_imports_nothing_heavy(tailrace, failed):
    script = """if True:
        import sys
        from tailrace.cli import main
        for command in ("--help", "runs", "show", "events"):
            main([command], standalone_mode=False)
        heavy = {"trio", "polars", "pyarrow", "opentelemetry", "structlog", "rich", "jinja2"}
        sys.exit(", ".join(heavy & sys.modules.keys()) or None)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

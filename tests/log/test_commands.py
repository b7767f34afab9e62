"""The command line on a PostgreSQL log, which only `--log` names."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from log.helpers import failing, quick
from servers import PASSWORD
from support import eventually
from tailrace import Profile, Runtime
from tailrace.cli import main

pytestmark = pytest.mark.servers

NIGHTLY = """
from pathlib import Path
from tailrace import Param, node

@node
def night(n: Param[int]):
    with open("nights", "a") as nights:
        print(n, file=nights)
    assert n != 2 or Path("fixed").exists()
"""
FEED = """
from log.helpers import Number, stop_at
from tailrace import Cursor, Extract, Load, Pipeline, Profile

class Feed(Pipeline, id="feed"):
    raw = Extract[Number](asset="in", cursor=Cursor.files(settle_seconds=0))
    out = Load(input=raw.valid, asset="out", after_write=lambda context: stop_at("written"))
    bad = Load(input=raw.invalid, asset="bad")

profile = Profile(assets={
    "in": {"plugin": "csv", "path": "in/"},
    "out": {"plugin": "csv", "path": "out.csv", "write_mode": "append"},
    "bad": {"plugin": "csv", "path": "bad.csv", "write_mode": "append"},
})
"""


@pytest.fixture
def tailrace(postgres, monkeypatch):
    monkeypatch.delenv("TAILRACE_LOG")
    monkeypatch.setattr(sys, "path", [*sys.path])

    def call(words, status=0):
        result = CliRunner().invoke(main, [*words.split(), "--log", postgres.url])
        assert PASSWORD not in result.output
        assert result.exit_code == status, result.output
        return result.stderr if status == 2 else result.stdout

    return call


def listed(lines, field):
    return [json.loads(line)[field] for line in lines.splitlines()]


def test_runs_are_listed_shown_replayed_resumed_and_pruned(tailrace, postgres):
    with Runtime(Profile(log=postgres.url)) as runtime:
        runtime.run(failing, 1, run_id="bad", raise_on_failure=False)
        runtime.run(quick, 1, run_id="good")
    assert listed(tailrace("runs --json"), "status") == ["succeeded", "failed"]
    assert "ValueError" in tailrace("show bad")
    assert "run_finished" in tailrace("events good --follow")
    tailrace("replay good")
    tailrace("report bad -o bad.html")
    assert "ValueError" in Path("bad.html").read_text()
    tailrace("resume bad", status=1)
    assert "run_resumed" in tailrace("events bad")
    tailrace("cancel good", status=2)
    tailrace("prune")
    assert postgres.execute("SELECT run_id FROM runs WHERE remains IS NOT NULL") == [("good",)]


def test_a_run_is_exported_and_replayed_from_the_file(tailrace):
    Path("nightly_once.py").write_text(NIGHTLY)
    tailrace("run nightly_once.py --param n=1 --run-id r")
    tailrace("events r --export r.jsonl")
    assert tailrace("replay r.jsonl") == tailrace("replay r") == tailrace("replay r --deliver")


def test_a_backfill_does_only_what_is_missing(tailrace):
    Path("nightly_range.py").write_text(NIGHTLY)
    command = "backfill nightly_range.py --param n=1..3"
    assert "--log URL" in tailrace(command, status=1)
    Path("fixed").touch()
    assert listed(tailrace(f"{command} --json"), "status") == ["done", "succeeded", "succeeded"]
    assert Path("nights").read_text().split() == ["1", "2", "2", "3"]


def test_a_killed_stream_goes_on_and_its_cursor_is_listed_and_reset(tailrace, postgres):
    Path("feed.py").write_text(f"import sys; sys.path += {sys.path}\n{FEED}")
    Path("in").mkdir()
    Path("in/a.csv").write_text("n\n1\n")
    command = [sys.executable, "-m", "tailrace", "stream", "feed.py", "--log", postgres.url]
    with subprocess.Popen(command) as process:
        try:
            eventually(Path("written").exists)
            refusal = tailrace("stream feed.py --until-idle", status=2)
            assert "running already" in refusal
            assert "--log URL`" in refusal
        finally:
            process.kill()

    def loaded():
        tailrace("stream feed.py --until-idle")
        return Path("out.csv").read_text().split()[1:]

    assert loaded() == ["1"]
    Path("in/b.csv").write_text("n\n2\n")
    assert loaded() == loaded() == ["1", "2"]
    assert listed(tailrace("cursors --json"), "pipeline_id") == ["feed"]
    assert "goes on" in tailrace("cursors feed --follow raw")
    assert loaded() == ["1", "2"]
    assert "reads everything" in tailrace("cursors feed --reset raw")
    assert loaded() == ["1", "2", "1", "2"]

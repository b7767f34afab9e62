import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from support import eventually
from tailrace.cli import main

SCRIPT = """
import time
from pathlib import Path
from tailrace import *

class Row(Data):
    n: int

def tell(context):
    print(context.hook, getattr(context, "error", None) and context.error.category, flush=True)

def linger(context):
    Path("writing").touch()
    while Path("hold").exists():
        time.sleep(0.01)

class Rows(Pipeline):
    raw = Extract[Row](asset="in", cursor=Cursor.files(settle_seconds=0))
    out = Load(input=raw.valid, asset="out", before_write=linger)
    bad = Load(input=raw.invalid, asset="bad")
    callbacks = dict.fromkeys(["on_query_started", "on_query_failed", "on_query_terminated"], tell)

append = {"plugin": "csv", "write_mode": "append"}
profile = Profile(execution={"grace_seconds": 60}, assets={
    "in": {"plugin": "csv", "path": "in/"},
    "out": {"path": "out.csv", **append},
    "bad": {"path": "bad.csv", **append},
})
"""


def start(*options):
    command = [sys.executable, "-m", "tailrace", "stream", "rows.py", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def mid_batch():
    Path("rows.py").write_text(SCRIPT)
    Path("in").mkdir()
    Path("in/a.csv").write_text("n\n1\nx\n")
    Path("hold").touch()
    with start("--json") as process:
        try:
            eventually(Path("writing").exists)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda it: it.name)
def test_a_signal_lets_the_batch_finish(mid_batch, number):
    mid_batch.send_signal(number)
    Path("hold").unlink()
    out, progress = mid_batch.communicate(timeout=60)
    assert (mid_batch.returncode, Path("out.csv").read_text()) == (128 + number, "n\n1\n")
    assert json.loads(out)["written"] == {"out": 1, "bad": 1}
    assert "batch 1: 1 valid, 1 rejected" in progress
    assert number.name in progress and "on_query_terminated None" in progress


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C twice"])
def test_after_a_crash_the_next_start_tells_of_it_and_finishes_the_batch(mid_batch, number):
    while mid_batch.poll() is None:
        mid_batch.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            mid_batch.wait(0.3)
    Path("hold").unlink()
    shown = CliRunner().invoke(main, ["show", "Rows.default.query-1"]).stdout
    assert shown.endswith("  tailrace stream rows:Rows\n")
    again = start("--until-idle")
    out, progress = again.communicate(timeout=60)
    assert "s since it was resumed)" in progress
    assert out.splitlines() == [
        "on_query_failed crashed",
        "on_query_terminated crashed",
        "on_query_started None",
        "on_query_terminated None",
    ]
    assert (again.returncode, Path("out.csv").read_text()) == (0, "n\n1\n")

"""What several folders of tests share."""

import runpy
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from tailrace import Profile

ROOT = Path(__file__).parent.parent
customers = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/customers/pipeline.py")))


def executing(**execution):
    return Profile(execution=execution)


def types(result, step=None):
    """The types of a step's events, or with no step of the run's own."""
    return [event.type for event in result.events if event.step_id == step]


def events_of(result, kind):
    return [event for event in result.events if event.type == kind]


def diagnostic(findings, code):
    (found,) = [each for each in findings.diagnostics if each.code == code]
    return found


def eventually(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "It never came to pass."
        time.sleep(0.005)


def start_script(source, *args):
    if source is not None:
        Path("script.py").write_text(source)
    return subprocess.Popen(
        [sys.executable, "script.py", *args],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_script(source, *args):
    """Its exit status and output. With no source, the last script runs again."""
    process = start_script(source, *args)
    output, _ = process.communicate(timeout=60)
    return process.returncode, output

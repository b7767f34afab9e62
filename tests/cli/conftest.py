import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailrace.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "customers"

# What each step does is set by files, so that a test can change it from outside.
JOBS = """\
import os, time
from pathlib import Path
from tailrace import Param, node

def note(what):
    with open("calls", "a") as calls:
        print(what, file=calls)

def stopped(context): note("on_cancel")
def paged(context): note(f"on_failure {context.event_id}")

@node
def fetch(n: int | None) -> int:
    note("fetch")
    print("fetching")
    return (n or 0) + 31337

@node(maximum_attempts=2)
def parse(n: int) -> int:
    note("parse")
    while Path("hold").exists():
        Path("held").touch()
        time.sleep(0.01)
    if Path("broken").exists():
        raise ConnectionError("the API is down")
    return n

@node(idempotent=False)
def charge(n: int, day: Param[str] = "today") -> None:
    note(f"charge {day}")
    if Path("declined").exists():
        raise ConnectionError("no answer")

hooks = {"on_cancel": stopped, "on_failure": paged}
billing = (fetch >> parse >> charge).named("billing", callbacks=hooks)
"""


def forget_modules():
    for name in ("jobs", "pipeline"):
        sys.modules.pop(name, None)


class Tailrace:
    """The command. Called, it runs in this process, but imports users' modules afresh."""

    def __init__(self):
        self.processes = []

    def __call__(self, *arguments, status=0, env=None):
        folder, path = Path.cwd(), sys.path[:]
        try:
            result = CliRunner().invoke(main, [*map(str, arguments)], env=env)
        finally:
            os.chdir(folder)
            sys.path[:] = path
            sys.path_importer_cache.pop(str(folder), None)
            forget_modules()
        assert result.exception is None or type(result.exception) is SystemExit, result.exc_info
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        return [*map(json.loads, self(*arguments, "--json", status=status).stdout.splitlines())]

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        process = subprocess.Popen([sys.executable, "-m", "tailrace", *arguments], **options)
        self.processes.append(process)
        return process

    def start_held(self, run_id, *arguments, **options):
        """Run the jobs until `parse` is under way. It goes on when the file "hold" is removed."""
        Path("hold").touch()
        process = self.start("run", "jobs.py", "--run-id", run_id, *arguments, **options)
        while not Path("held").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        return process


@pytest.fixture
def tailrace(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Files are edited within a second.
    Path("jobs.py").write_text(JOBS)
    forget_modules()  # A test in another folder may have imported one of the same name.
    command = Tailrace()
    yield command
    for process in command.processes:
        process.kill()
        process.wait()


@pytest.fixture
def calls():
    return lambda: Path("calls").read_text().splitlines()


@pytest.fixture
def customers():
    """The example, copied here. The function replaces a piece of its source."""
    for name in ("pipeline.py", "customers.csv"):
        shutil.copy(EXAMPLE / name, name)

    def edit(old, new):
        source = Path("pipeline.py").read_text()
        assert old in source
        Path("pipeline.py").write_text(source.replace(old, new))

    return edit

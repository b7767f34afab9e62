import os
import subprocess
import sys
from pathlib import Path

import pytest

from log.helpers import Postgresql, Sqlite
from servers import *  # noqa: F403


@pytest.fixture
def sqlite(monkeypatch):
    monkeypatch.delenv("TAILRACE_LOG", raising=False)
    return Sqlite()


@pytest.fixture
def postgres(postgresql_url, monkeypatch):
    monkeypatch.setenv("TAILRACE_LOG", postgresql_url)
    return Postgresql(postgresql_url)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def store(request):
    """Each kind of log in turn, as the default of this process and of those that it starts."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def spawn():
    """Starts a function of `log.helpers` in another process. What it returns is printed."""
    started = []

    def start(call, *, prefix=()):
        code = f"from log.helpers import *; report(lambda: {call})"
        process = subprocess.Popen(
            [*prefix, sys.executable, "-c", code],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()

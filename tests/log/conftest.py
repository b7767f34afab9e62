import os
import subprocess
import sys
from pathlib import Path

import pytest

from log.stores import *  # noqa: F403
from servers import *  # noqa: F403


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

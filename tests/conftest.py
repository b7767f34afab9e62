import compileall
import os

import pytest
from hypothesis import settings

SETTINGS = ("TAILRACE_STATE", "TAILRACE_LOG", "TAILRACE_CHECKPOINTS", "OTEL_", "TRACEPARENT")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Many tests start a process, and each would compile the source anew where bytecode is not kept.
    for folder in ("contracts", "runtime", "otel"):
        compileall.compile_dir(config.rootpath / folder, quiet=1)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test has a working folder of its own, and so an empty state folder."""
    folder = tmp_path.with_name(f"{tmp_path.name}-work")
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        monkeypatch.delenv(name)

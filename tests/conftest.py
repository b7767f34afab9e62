import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test has a working folder of its own, and so an empty state folder."""
    folder = tmp_path.with_name(f"{tmp_path.name}-work")
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in [name for name in os.environ if name.startswith(("TAILRACE_STATE", "TAILRACE_LOG", "OTEL_"))]:
        monkeypatch.delenv(name)

"""Fixtures that choose the log. Import them into a conftest.py, beside those of `servers`."""

from pathlib import Path

import pytest

from log.helpers import Postgresql, Sqlite

__all__ = ["postgres", "sqlite", "store"]


@pytest.fixture
def sqlite():
    return Sqlite()


@pytest.fixture
def postgres(postgresql_url, monkeypatch):
    monkeypatch.setenv("TAILRACE_LOG", postgresql_url)
    stray = Path.cwd() / Sqlite.path
    yield Postgresql(postgresql_url)
    assert not stray.exists(), "Something used the SQLite log instead."


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def store(request):
    """Each kind of log in turn, as the default of this process and of those that it starts."""
    return request.getfixturevalue(request.param)

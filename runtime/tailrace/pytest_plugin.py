"""Fixtures, which pytest finds wherever Tailrace is installed. They load nothing until used."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tailrace import testing


@pytest.fixture
def tailrace_state(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty state folder, for every profile that names none."""
    monkeypatch.setenv("TAILRACE_STATE", str(tmp_path / ".tailrace"))
    return tmp_path / ".tailrace"


@pytest.fixture
def callback_recorder() -> Iterator[testing.CallbackRecorder]:
    """The callbacks that the test's runs call, in order."""
    from tailrace.testing import CallbackRecorder

    with CallbackRecorder() as recorder:
        yield recorder


@pytest.fixture
def async_callback_recorder(
    callback_recorder: testing.CallbackRecorder,
) -> testing.CallbackRecorder:
    """The same recorder, which sees `async def` callbacks too."""
    return callback_recorder


@pytest.fixture
def faults() -> Iterator[testing.Faults]:
    """Injects failures into the test's runs."""
    from tailrace.testing import Faults

    with Faults() as injected:
        yield injected


@pytest.fixture
def virtual_clock() -> Iterator[testing.VirtualClock]:
    """Makes retry delays pass at once."""
    from tailrace.testing import VirtualClock

    with VirtualClock().installed() as clock:
        yield clock


@pytest.fixture
def memory_assets() -> testing.MemoryAssets:
    """Sources and sinks that touch no file."""
    from tailrace.testing import MemoryAssets

    return MemoryAssets()

from collections import Counter

import pytest

from simulation.streams import crash_a_stream_everywhere, simulate_stream
from tailrace import RunFailed
from tailrace.engine.run import Run
from tailrace.incremental.holds import Holds


def test_each_record_is_published_once_through_crashes_and_power_cuts():
    counts = sum(map(simulate_stream, range(4)), Counter())
    assert counts["crashes"] and counts["power cuts"]


def test_a_crash_at_any_commit_of_a_stream_loses_and_repeats_nothing():
    assert crash_a_stream_everywhere(0) > 10


def forget_the_mark(holds, state, moves=Holds.moves):
    """The cursor stays where it was if the run has been resumed."""
    return [it for it in moves(holds, state) if not (state.resumes and "cursor/" in it.name)]


BREAKS = {
    "a resumed batch leaves its cursor": (Holds, "moves", forget_the_mark),
    "nothing is synced before a publish": (Run, "sync", lambda run: None),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_the_simulator_catches_a_broken_stream(fault, monkeypatch):
    monkeypatch.setattr(*BREAKS[fault])
    with pytest.raises((AssertionError, RunFailed), match=r"published twice|out of date"):
        for seed in range(100):
            simulate_stream(seed)

"""How fast a log replays, and whether resuming takes time linear in it.

Usage: uv run python tests/benchmarks/replay.py
"""

import operator
import tempfile
import time
from functools import reduce

from tailrace import Profile, Runtime, current, node


@node
async def inc(x: int) -> int:
    return x + 1


@node
def fails_at_first(x: object) -> None:
    assert current().attempt > 1


def seconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


for steps in (10_000, 100_000):
    shapes = {
        "chain": (reduce(operator.rshift, [inc] * steps), 0),
        "each": (inc.each(), list(range(steps))),
    }
    for name, (flow, value) in shapes.items():
        with tempfile.TemporaryDirectory() as state, Runtime(Profile(state=state)) as runtime:
            target = flow >> fails_at_first
            count = len(runtime.run(target, value, run_id="r", raise_on_failure=False).events)
            replay = min(seconds(runtime.replay, "r") for _ in range(3))
            resume = seconds(runtime.run, target, run_id="r")
        print(
            f"{name} of {steps:,}: replay {count / replay:,.0f} events a second, "
            f"resume {resume / count * 1e6:.1f} µs an event"
        )

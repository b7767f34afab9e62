"""What Tailrace adds to bare Dask, and what a second worker gains.

    uv run --with distributed python tests/benchmarks/dask_workers.py

Both sides use the same warm cluster and take turns; medians are compared. Bare Dask submits every
task at once and gathers them together. It logs nothing, and may run a task twice.
"""

import operator
import tempfile
import time
from contextlib import contextmanager
from functools import reduce
from statistics import median

from distributed import Client

from tailrace import Profile, Runtime, node
from tailrace.dask.local import local_cluster

ROUNDS = 7


def inc(x: int) -> int:
    return x + 1


def burn(x: int) -> int:
    return x + 1 + sum(n * 0 for n in range(4_000_000))


@contextmanager
def connected(workers):
    with local_cluster(workers) as address, tempfile.TemporaryDirectory() as state:
        profile = Profile(state=state, execution={"executor": "dask", "scheduler": address})
        with Runtime(profile) as runtime, Client(address) as client:
            yield runtime, client


def compare(*contenders):
    """The median seconds of each, after one turn to warm up. All must give the same answer."""
    answers = [run() for run in contenders]
    assert answers[0] == answers[1]
    samples = [[timed(run) for run in contenders] for _ in range(ROUNDS)]
    return [median(column) for column in zip(*samples, strict=True)]


def timed(run):
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def fan(runtime, client, function, size):
    flow, items = node(function).each(limit=size), list(range(size))
    return (
        lambda: runtime.run(flow, items).value,
        lambda: client.gather([client.submit(function, x, pure=False) for x in items]),
    )


def chain(runtime, client, size):
    """Each result is awaited, as it must be to record it before the next step starts."""
    flow = reduce(operator.rshift, [node(inc)] * size)
    return (
        lambda: runtime.run(flow, 0).value,
        lambda: reduce(lambda x, _: client.submit(inc, x, pure=False).result(), range(size), 0),
    )


def main():
    with connected(workers=2) as two:
        print(f"{'seconds':<26}{'Tailrace':>9}{'Dask':>9}{'ratio':>8}  target")
        for name, contenders in {
            "500 empty tasks": fan(*two, inc, 500),
            "a chain of 100": chain(*two, 100),
            "16 CPU-bound tasks": fan(*two, burn, 16),
        }.items():
            ours, bare = compare(*contenders)
            print(f"{name:<26}{ours:>9.2f}{bare:>9.2f}{ours / bare:>8.2f}  at most 1.3", flush=True)
        with connected(workers=1) as one:
            slow, quick = compare(fan(*one, burn, 16)[0], fan(*two, burn, 16)[0])
        print(f"Two workers are {slow / quick:.2f} times as fast as one (at least 1.7).")


if __name__ == "__main__":
    main()

# ruff: noqa: E402
"""One workload on Tailrace, with default settings, timed as the peers' scripts time theirs.

`seconds` leaves out imports, building the graph and one warm-up run, except for `cold`.
"""

import argparse
import json
import operator
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

STARTED = time.perf_counter()

from tailrace import Profile, Runtime, node

attempts = Counter()


@node
def inc(x: int) -> int:
    return x + 1


@node
async def inc_async(x: int) -> int:
    return x + 1


@node
def total(xs: tuple[int, ...]) -> int:
    return sum(xs)


@node(maximum_attempts=3)
def flaky(x: int) -> int:
    attempts[x] += 1
    if attempts[x] < 3:
        raise RuntimeError("planned failure")
    return x + 1


def planned(runtime, flow):
    runtime.plan(flow)
    return flow


def chain(runtime, n):
    flow = planned(runtime, reduce(operator.rshift, [inc] * n))
    return lambda: runtime.run(flow, 0).value, n


def async_chain(runtime, n):
    import trio

    flow = planned(runtime, reduce(operator.rshift, [inc_async] * n))
    return lambda: trio.run(runtime.arun, flow, 0).value, n


def fan(runtime, n):
    flow = planned(runtime, reduce(operator.and_, [inc] * n) >> total)
    return lambda: runtime.run(flow, 1).value, 2 * n


def runs(runtime, n):
    flow = planned(runtime, inc >> inc >> inc)

    def run():
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda i: runtime.run(flow, i).value, range(n)))

    return run, [i + 3 for i in range(n)]


def retry(runtime, n):
    flow = planned(runtime, flaky)

    def run():
        return [runtime.run(flow, i).value for i in range(n)], attempts.total()

    return run, ([i + 1 for i in range(n)], 3 * n)


def main():
    workloads = {each.__name__: each for each in (chain, async_chain, fan, runs, retry)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=[*workloads, "cold"])
    parser.add_argument("n", type=int, nargs="?", default=3)
    args = parser.parse_args()
    cold = args.workload == "cold"

    with tempfile.TemporaryDirectory() as state, Runtime(Profile(state=state)) as runtime:
        if not cold:
            chain(runtime, 3)[0]()
        before_build = time.perf_counter()
        run, expected = workloads.get(args.workload, chain)(runtime, args.n)
        before_run, cpu = time.perf_counter(), time.process_time()
        result = run()
        finished, cpu = time.perf_counter(), time.process_time() - cpu
    if result != expected:
        raise SystemExit(f"wrong result: {result!r}, expected {expected!r}")
    print(json.dumps({"peer": "tailrace", "seconds": finished - (STARTED if cold else before_run)}))
    detail = {"build_seconds": before_run - before_build, "cpu_seconds": cpu}
    print(json.dumps(detail), file=sys.stderr)


if __name__ == "__main__":
    main()

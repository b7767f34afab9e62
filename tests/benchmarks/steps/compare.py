"""The cost of a durable step, beside DBOS and LangGraph.

Usage: uv run python tests/benchmarks/steps/compare.py [--rounds N]

Each round runs every contender once, in a fresh process. The medians are compared.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from shutil import which
from statistics import median

HERE = Path(__file__).parent
UV = [which("uv")] if which("uv") else [sys.executable, "-m", "uv"]
PEERS = {
    "DBOS": [*UV, "run", "-q", HERE / "dbos_peer.py", "--mode", "wal-normal"],
    "LangGraph": [*UV, "run", "-q", HERE / "langgraph_peer.py"],
}
OURS = [sys.executable, HERE / "ours.py"]
# Our workload, the peers', its size, and how many times faster we must be.
ROWS = [
    ("chain", "chain", 1000, 3),
    ("async_chain", "chain", 1000, 8),
    ("fan", "fan", 1000, 3),
    ("runs", "runs", 300, 3),
    ("retry", "retry", 200, 2),
    ("cold", "cold", 1, 3),
]


def microseconds_each(command, workload, n):
    size = [] if workload == "cold" else [str(n)]
    done = subprocess.run([*command, workload, *size], capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["seconds"] / n * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = range(parser.parse_args().rounds)

    print(f"{'µs each':<14}{'Tailrace':>11}{'DBOS':>11}{'LangGraph':>11}{'ratio':>8}{'target':>8}")
    for ours, theirs, n, target in ROWS:
        contenders = [(OURS, ours), *((peer, theirs) for peer in PEERS.values())]
        samples = [[microseconds_each(*each, n) for each in contenders] for _ in rounds]
        costs = [median(column) for column in zip(*samples, strict=True)]
        cells = "".join(f"{cost:>11,.0f}" for cost in costs)
        print(f"{ours:<14}{cells}{min(costs[1:]) / costs[0]:>7.1f}x{target:>7}x", flush=True)
    for workload in ("chain", "fan"):
        small = median(microseconds_each(OURS, workload, 1000) for _ in rounds)
        large = microseconds_each(OURS, workload, 100_000)
        print(f"{workload} of 100,000: {large / small:.2f} times the cost a step (at most 1.5)")


if __name__ == "__main__":
    main()

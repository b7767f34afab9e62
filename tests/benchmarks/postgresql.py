"""The cost of a durable step on PostgreSQL, beside DBOS on the same server, with fsync on.

    PYTHONPATH=tests uv run --with dbos==3.9.0 python tests/benchmarks/postgresql.py

The workloads are those of steps/. Each round runs both in fresh processes; medians are compared.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from log.outages import restartable_postgresql

ROUNDS = 5
WORKLOADS = {"chain": (1000, 1000), "runs": (300, [n + 3 for n in range(300)])}
OURS = Path(__file__).with_name("steps") / "ours.py"


def time_dbos(workload):
    from dbos import DBOS
    from steps import dbos_peer

    size, expected = WORKLOADS[workload]
    url = os.environ["TAILRACE_LOG"]
    config = {"name": "bench", "system_database_url": url, "enable_otlp": False}
    DBOS(config={**config, "log_level": "ERROR"})
    DBOS.launch()
    try:
        dbos_peer.chain(None, 3)()
        run = getattr(dbos_peer, workload)(SimpleNamespace(workers=8), size)
        started = time.perf_counter()
        dbos_peer.check(run(), expected)
        print(json.dumps({"seconds": time.perf_counter() - started}))
    finally:
        DBOS.destroy()


def seconds(script, *arguments):
    command = [sys.executable, script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["seconds"]


def main():
    with restartable_postgresql() as (url, restart_with_fsync):
        restart_with_fsync()
        os.environ["TAILRACE_LOG"] = url
        print(f"{'µs each':<10}{'Tailrace':>10}{'DBOS':>10}{'ratio':>8}{'target':>8}")
        for workload, (size, _) in WORKLOADS.items():
            samples = [
                (seconds(OURS, workload, size), seconds(__file__, workload)) for _ in range(ROUNDS)
            ]
            ours, theirs = (median(column) / size * 1e6 for column in zip(*samples, strict=True))
            print(f"{workload:<10}{ours:>10,.0f}{theirs:>10,.0f}{theirs / ours:>7.1f}x{2:>7}x")


if __name__ == "__main__":
    time_dbos(sys.argv[1]) if sys.argv[1:] else main()

"""What the command line costs as its inputs grow, in CPU time, beside a floor from the same run.

Usage: uv run python tests/benchmarks/interfaces.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir, closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tailrace import Profile, node
from tailrace.log import open_log

RUNS = 100_000
SIZES = (1, 1000, 10_000)

CHAIN = """
from functools import reduce
from operator import rshift

from tailrace import node

def inc(x):
    return x + 1

flow = reduce(rshift, [node(inc)] * {steps})
"""
# One job in three ways: add up the amounts in a file, and write the total to another.
JOBS = {
    "as_flow.py": """
import csv
from pathlib import Path

from tailrace import node

def read():
    with open("orders.csv") as file:
        return [int(row["amount"]) for row in csv.DictReader(file)]

def total(amounts):
    return sum(amounts)

def write(amount):
    Path("total.csv").write_text(f"amount\\n{amount}\\n")

flow = node(read) >> node(total) >> node(write)
""",
    "as_spec.yaml": """
dag: {dag_id: job}
tasks:
  - {task_id: read, operator: PythonOperator, python_callable: tasks.read}
  - {task_id: total, operator: PythonOperator, python_callable: tasks.total}
  - {task_id: write, operator: PythonOperator, python_callable: tasks.write}
dependencies: [read >> total >> write]
""",
    "as_class.py": """
import polars as pl

from tailrace import Data, Extract, Input, Load, Output, Pipeline, Profile, Transformation

class Order(Data):
    amount: int

class Total(Transformation):
    orders: Input[Order]
    result: Output[Order]

@Total.implementation("polars")
def add_up(orders: pl.LazyFrame) -> pl.LazyFrame:
    return orders.sum()

class Job(Pipeline):
    read: Extract[Order] = Extract(asset="orders")
    total = Total.step(orders=read.valid)
    write = Load(input=total.result, asset="total")

local = Profile(assets={
    "orders": {"plugin": "csv", "path": "orders.csv"},
    "total": {"plugin": "csv", "path": "total.csv", "write_mode": "overwrite"},
})
""",
}
TASKS = """
import as_flow

read = as_flow.read

def total(ti):
    return as_flow.total(ti.xcom_pull("read"))

def write(ti):
    as_flow.write(ti.xcom_pull("total"))

def nothing():
    pass
"""


def python(*arguments, says="", times=3, **variables):
    """The least CPU time of a process, which must succeed and print what it `says`."""

    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def once():
        start, command = used(), [sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
        assert done.returncode == 0 and says in done.stdout, (command, done.stdout, done.stderr)
        return used() - start

    return min(once() for _ in range(times))


def tailrace(command, **options):
    return python("-m", "tailrace", *command.split(), **options)


def tell(name, cost, floor, unit="ms"):
    scale = {"ms": 1e3, "µs a step": 1e6}[unit]
    print(f"  {name:<34}{cost * scale:>7,.0f} {unit}{cost / floor:>7.1f}x", flush=True)


def fill(state, runs):
    """Copies of one run's events, under a real run, since `show` checks what it reads."""
    flow, profile = node(abs), Profile(state=state)
    events = flow.run(-1, profile=profile).events
    with closing(open_log(profile)) as log:
        for run_id in map(str, range(runs - 2)):
            log.claim(run_id)
            log.append([replace(event, run_id=run_id) for event in events])
            log.release(run_id)
        flow.run(-1, profile=profile, run_id="newest")
        assert len(log.runs()) == runs


def folders():
    open_log(Profile(state="empty")).close()
    node(abs).run(-1, profile=Profile(state="one"), run_id="newest")
    fill("big", RUNS)
    print("Against `python -c pass`")
    floor = python("-c", "pass", times=9)
    tell("--help", tailrace("--help", says="Commands:"), floor)
    tell("runs, in an empty folder", tailrace("runs --state empty"), floor)
    tell(f"runs, among {RUNS:,}", tailrace("runs --state big", says="newest"), floor)
    for name, state in (("of the only run", "one"), (f"among {RUNS:,}", "big")):
        tell(f"show, {name}", tailrace(f"show --state {state}", says="newest succeeded"), floor)
    print("Against the same in an empty folder")
    Path("one.py").write_text(CHAIN.format(steps=1))
    empty, big = (tailrace(f"run one.py --input 0 --state {it}") for it in ("empty", "big"))
    tell(f"run, among {RUNS:,}", big, empty)


def write_chain(kind, steps):
    """Returns what `run` takes."""
    if kind == "flow":
        Path(f"flow{steps}.py").write_text(CHAIN.format(steps=steps))
        return f"flow{steps}.py --input 0"
    task = "  - {{task_id: t{}, operator: PythonOperator, python_callable: tasks.nothing}}\n"
    tasks = "".join(map(task.format, range(steps)))
    order = "".join(f"  - t{n} >> t{n + 1}\n" for n in range(steps - 1))
    Path(f"spec{steps}.yaml").write_text(
        f"dag: {{dag_id: d}}\ntasks:\n{tasks}dependencies:\n{order}"
    )
    return f"spec{steps}.yaml"


def commands(kind, steps):
    """The cost of each, on a chain of that many steps."""
    run, times = write_chain(kind, steps), 1 if steps == SIZES[-1] else 2
    target, state = run.split()[0], f"--state {kind}{steps}"
    outcome = f"{steps:,} steps: {steps:,} succeeded" if steps > 1 else "succeeded"
    last = f"t{steps - 1}" if kind == "spec" else f"inc_{steps}" if steps > 1 else "inc"
    costs = {
        "validate": tailrace(f"validate {target}", says="is valid", times=times),
        "plan": tailrace(f"plan {target}", says=last, times=times),
        "run": tailrace(f"run {run} {state}", says=outcome, times=times),
        "show": tailrace(f"show {state}", says=outcome, times=times),
    }
    with closing(open_log(Profile(state=f"{kind}{steps}"), read_only=True)) as log:
        run_id = log.runs(limit=1)[0].run_id
    return costs | {"report": tailrace(f"report {run_id} {state}", says="Wrote", times=times)}


def sizes():
    _, few, many = SIZES
    print(f"{many:,} steps against {few:,}, both less the cost of one step")
    for kind in ("flow", "spec"):
        one, small, large = (commands(kind, steps) for steps in SIZES)
        for name, start in one.items():
            cost, floor = (large[name] - start) / many, (small[name] - start) / few
            tell(f"{name} a {kind}", cost, floor, "µs a step")


def front_ends():
    print("One small job, against the flow")
    Path("orders.csv").write_text("amount\n" + "".join(f"{n}\n" for n in range(100)))
    floor = None
    for name in JOBS:
        cost = tailrace(f"run {name}")
        assert Path("total.csv").read_text().split() == ["amount", "4950"]
        Path("total.csv").unlink()
        floor = floor or cost
        tell(name, cost, floor)


class Collector(BaseHTTPRequestHandler):
    spans = 0

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                Collector.spans += sum(len(scope.spans) for scope in sent.scope_spans)
        self.send_response_only(200)
        self.end_headers()


def tracing():
    print("Spans and metrics sent by OTLP, against none")
    server = HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    on = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
    for steps in (3, 1000):
        run, Collector.spans = f"run {write_chain('flow', steps)}", 0
        tell(f"{steps:,} steps", tailrace(run, times=3, **on), tailrace(run))
        assert Collector.spans == 3 * (2 * steps + 1)
    server.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in [it for it in os.environ if it.startswith(("OTEL_", "TAILRACE_", "PYTHON"))]:
            del os.environ[name]
        os.environ["PYTHONPYCACHEPREFIX"] = f"{folder}/compiled"  # As after an installation.
        for name, text in {**JOBS, "tasks.py": TASKS}.items():
            Path(name).write_text(text)
        folders()
        sizes()
        front_ends()
        tracing()

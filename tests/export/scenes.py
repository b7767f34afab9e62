"""Runs that are worth a picture. Each function makes one in the working folder."""

import operator
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

from click.testing import CliRunner

from tailrace import PermanentError, Profile, TransientError, node, when
from tailrace.cli import main
from tailrace.loading import load_profile, load_target
from tailrace.testing import Faults

EXAMPLE = Path(__file__).parents[2] / "examples" / "customers"
HOSTILE = (
    """</title></style><script>window.hacked = 1</script><img src=x onerror="hacked=1">'{{7*7}}"""
)


def tailrace(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def customers():
    """The example's pipeline and profile, copied here, and with short waits."""
    shutil.copy2(EXAMPLE / "customers.csv", "customers.csv")  # A newer file would be read again.
    code = (EXAMPLE / "pipeline.py").read_text(encoding="utf-8")
    code = code.replace('"retry_delay_seconds": 2', '"retry_delay_seconds": 0.05')
    file = Path("customers.py")
    file.write_text(code, encoding="utf-8")
    sys.modules.pop(file.stem, None)  # An earlier test's, from its own folder.
    sys.path.insert(0, str(Path.cwd()))
    return load_target(file.name), load_profile(file.name)


def run_customers(run_id, *faults):
    pipeline, profile = customers()
    with Faults() as injected:
        for step, error, times in faults:
            injected.fail(step, error, times=times)
        return pipeline.run(profile, run_id=run_id, raise_on_failure=False)


def failed(run_id="nightly"):
    outage = ConnectionError("the warehouse refused the connection")
    return run_customers(run_id, ("curated", outage, 3))


def retried():
    return run_customers("retried", ("normalized", TransientError("the lookup is busy"), 2))


def resumed():
    failed("resumed")
    return run_customers("resumed")


def long_chain(steps=1000):
    def add(value: int) -> int:
        if value == steps * 6 // 10:
            raise ValueError("one too many")
        return value + 1

    flow = reduce(operator.rshift, [node(add)] * steps).named("chain")
    return flow.run(0, run_id="chain", raise_on_failure=False)


def wide_fan(steps=1000):
    @node
    def split(value: int) -> int:
        return value

    @node
    def shard(value: int) -> int:
        return value

    @node
    def broken(value: int) -> int:
        raise PermanentError("this shard is gone")

    @node
    def gather(values: tuple) -> int:
        return len(values)

    fan = reduce(operator.and_, [shard] * (steps - 3) + [broken])
    return (split >> fan >> gather).named("fan").run(0, run_id="fan", raise_on_failure=False)


def branching_flow():
    @node
    def order_ids() -> list[int]:
        return [1, 2, 3, 4]

    @node
    def fetch(order: int) -> int:
        if order == 3:
            raise KeyError("no such order")
        return order

    def is_big(order: int) -> bool:
        return order > 1

    @node
    def review(order: int) -> int:
        return order

    @node
    def total(orders: list[int]) -> int:
        return sum(orders)

    return (order_ids >> (fetch >> when(is_big, review)).each() >> total).named("orders")


def hostile_flow():
    def alert(context):
        raise RuntimeError(HOSTILE)

    def fail():
        raise RuntimeError(f"{HOSTILE}\x1b[2J\u202e")

    alert.__name__ = HOSTILE
    return node(fail, name=HOSTILE, on_failure=alert).named(HOSTILE)


def hostile():
    return hostile_flow().run(None, Profile(name=HOSTILE), run_id=HOSTILE, raise_on_failure=False)


GATED = """
import pathlib, time
from tailrace import node

@node
def prepare() -> int:
    return 1

@node(idempotent={idempotent})
def charge(value: int) -> int:
    pathlib.Path("began").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return value

billing = (prepare >> charge).named("billing")
"""


@contextmanager
def process(*arguments):
    command = [sys.executable, "-m", "tailrace", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as started:
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def live_run(*, idempotent=True):
    """A run in another process. It waits in its second step until a file named `go` appears."""
    Path("billing.py").write_text(GATED.format(idempotent=idempotent))
    with process("run", "billing.py", "--run-id", "live") as running:
        while not Path("began").exists():
            assert running.poll() is None
            time.sleep(0.01)
        yield running


@contextmanager
def ui():
    with process("ui", "--port", "0") as serving:
        yield serving.stdout.readline().split()[1]

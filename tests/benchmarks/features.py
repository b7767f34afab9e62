"""What each feature and each interface costs, beside a bare chain of `def` steps in the same run.

Usage: uv run python tests/benchmarks/features.py
"""

import asyncio
import gc
import operator
import os
import resource
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import trio
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider

import tailrace_otel
from tailrace import Profile, Resource, Runtime, load_spec, node

STEPS = 1000


def inc(x):
    return x + 1


async def inc_async(x):
    return x + 1


def with_resource(x, db: Resource[int]):
    return x + db


def provider():
    yield 1


def nothing(context=None):
    pass


async def nothing_async(context):
    pass


def chain(function, steps=STEPS, **options):
    return reduce(operator.rshift, [node(function, **options)] * steps)


def spec():
    tasks = "".join(
        f"  - {{task_id: t{n}, operator: PythonOperator, python_callable: features.nothing}}\n"
        for n in range(STEPS)
    )
    order = " >> ".join(f"t{n}" for n in range(STEPS))
    Path("spec.yaml").write_text(f"dag: {{dag_id: d}}\ntasks:\n{tasks}dependencies:\n  - {order}\n")
    return load_spec("spec.yaml")


@contextmanager
def fresh(**settings):
    with tempfile.TemporaryDirectory() as state, Runtime(Profile(state=state, **settings)) as it:
        yield it


def each_step(target, *value, call=Runtime.run, steps=STEPS, **settings):
    with fresh(**settings) as runtime:
        runtime.plan(target)
        return min(seconds(call, runtime, target, *value) for _ in range(3)) / steps


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def costs():
    def from_trio(runtime, *args):
        trio.run(runtime.arun, *args)

    def from_asyncio(runtime, *args):
        asyncio.run(runtime.arun(*args))

    yield "def steps", each_step(chain(inc), 0)
    yield "  10,000 of them", each_step(chain(inc, 10_000), 0, steps=10_000)
    yield "  planning those", seconds(chain(inc, 10_000).plan) / 10_000
    yield "  from trio", each_step(chain(inc), 0, call=from_trio)
    yield "  from asyncio", each_step(chain(inc), 0, call=from_asyncio)
    yield "async steps", each_step(chain(inc_async), 0)
    yield "  from trio", each_step(chain(inc_async), 0, call=from_trio)
    yield "  from asyncio", each_step(chain(inc_async), 0, call=from_asyncio)
    yield "items of an each", each_step(node(inc).each(), list(range(STEPS)))
    yield "tasks of a YAML spec", each_step(spec())
    yield "a 10 KB dict as value", each_step(chain(dict), {str(n): [n, "abc"] for n in range(600)})
    yield "a timeout", each_step(chain(inc, timeout_seconds=60), 0)
    yield "idempotent=False", each_step(chain(inc, idempotent=False), 0)
    yield "a def callback", each_step(chain(inc, on_success=nothing), 0)
    yield "an async callback", each_step(chain(inc, on_success=nothing_async), 0)
    for scope in ("runtime", "run", "region", "step", "attempt"):
        resources = {"db": {"provider": provider, "scope": scope}}
        flow = chain(with_resource, region="a" if scope == "region" else None)
        yield f"a resource of scope {scope}", each_step(flow, 0, resources=resources)
    tailrace_otel.instrument(TracerProvider(), MeterProvider())
    yield "tracing and metrics", each_step(chain(inc), 0)
    tailrace_otel.uninstrument()


def leaks():
    def held():
        gc.collect()
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        files = len(list(Path("/dev/fd").iterdir()))
        objects, threads = len(gc.get_objects()), threading.active_count()
        return f"{objects:,} objects, {threads} threads, {files} files, {memory} MB"

    flow = node(with_resource, on_success=nothing_async) >> node(inc_async)
    with fresh(resources={"db": {"provider": provider}}) as runtime:
        for count in range(1, 10_001):
            runtime.run(flow, 0)
            if count in (1000, 10_000):
                print(f"After {count:,} runs on one Runtime: {held()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        leaks()
        bare = None
        for name, cost in costs():
            bare = bare or cost
            print(f"{name:<30}{cost * 1e6:>8,.0f} µs a step{cost / bare:>7.1f}x", flush=True)

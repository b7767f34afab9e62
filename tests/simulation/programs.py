"""Random pipelines, each with a plain Python statement of what it must come to."""

from random import Random
from typing import Annotated

from tailrace import (
    Data,
    Extract,
    Input,
    Load,
    MemoryTable,
    Meta,
    Output,
    Pipeline,
    Profile,
    Resource,
    Transformation,
    callback,
    node,
    tap,
    when,
)

STEP_HOOKS = ("before_step", "on_success", "on_failure", "on_retry", "after_step")
PIPELINE_HOOKS = ("on_start", "on_success", "on_failure", "on_cancel", "after_pipeline")
POLICIES = ("fail-closed", "fail-open", "warn", "retry-callback")


class Program:
    def __init__(self, seed, world):
        self.random, self.world = Random(f"program {seed}"), world
        choice = self.random.choice
        self.execution = {
            "max_concurrency": choice((1, 2, 8)),
            "fail_fast": choice((False, False, True)),
            "run_timeout_seconds": choice((None, None, 150)),
            "retry_backoff": choice((1, 2)),
            "retry_jitter": choice((0, 0.5)),
            "callback_retry_delay_seconds": choice((0, 3)),
            "maximum_crashes": choice((1, 5)),
            "async_library": "trio",
        }
        self.resources = {
            "db": {"provider": world.provide, "scope": choice(("run", "region", "step", "attempt"))}
        }

    def hooks(self, names):
        world, choice = self.world, self.random.choice

        async def slow(context):
            await world.slowly()
            return world.callback(context)

        def one():
            policy, timeout = choice(POLICIES), choice((None, 5))
            return callback(choice((world.callback, slow)), policy=policy, timeout_seconds=timeout)

        chosen = [name for name in names if self.random.random() < 0.25]
        return {name: [one() for _ in range(choice((1, 1, 2)))] for name in chosen}

    def options(self):
        choice = self.random.choice
        return {
            "maximum_attempts": choice((1, 2, 3)),
            "retry_delay_seconds": choice((0, 0, 20)),
            "timeout_seconds": choice((None, 10)),
            "region": choice((None, None, "a")),
            **self.hooks(STEP_HOOKS),
        }


class RandomFlow(Program):
    arguments = (1,)

    def __init__(self, seed, world):
        super().__init__(seed, world)
        self.effects = {}
        self.count = 0
        flow, self.meaning = self.part(self.random.choice((1, 2, 2, 3)))
        self.target = flow.named("flow", callbacks=self.hooks(PIPELINE_HOOKS))
        self.profile = Profile(execution=self.execution, resources=self.resources)

    def reset(self):
        self.effects.clear()
        self.value = self.meaning(1, ())

    def look_into(self, step_id, tasks):
        """Whether they took effect. A decision is for all of a step's items, so even them out."""
        missing = [task for task in tasks if task not in self.world.effects]
        if len(missing) < len(tasks):
            self.world.effects.update(missing)
        return len(missing) < len(tasks)

    def check(self, result):
        assert result.value == self.value
        assert set(self.world.effects) == set(self.effects), "every effect happens"

    def step(self, function, *, idempotent=True):
        world = self.world
        self.count += 1

        def plain(x):
            return world.step(function(x), idempotent=idempotent)

        async def slow(x):
            await world.slowly()
            return plain(x)

        def connected(x, db: Resource[object]):
            return world.step(function(x), idempotent=idempotent, resource=db)

        # Work through a resource that fails to close is done again, which an effect cannot be.
        body = self.random.choice((plain, slow, slow, connected if idempotent else plain))
        return node(body, name=f"s{self.count}", idempotent=idempotent, **self.options())

    def part(self, depth):
        """A flow from a number to a number, and the function that it should amount to."""
        kind = self.random.choice(
            ("chain", "chain", "fan", "when", "each", "tap") if depth else "ss"
        )
        if kind == "s":
            return self.step(lambda x: x + 1), lambda x, item: x + 1
        first, f = self.part(depth - 1)
        if kind == "each":
            flow = self.step(lambda x: [x, x + 1][: x % 3]) >> first.each(limit=2) >> self.step(sum)
            return flow, lambda x, item: sum(f(x + n, (*item, n)) for n in range(x % 3))
        if kind == "tap":
            effect = self.step(lambda x: None, idempotent=False)
            return first >> tap(effect), lambda x, item: self.expect(effect, item) or f(x, item)
        second, g = self.part(self.random.randrange(depth))
        if kind == "chain":
            return first >> second, lambda x, item: g(f(x, item), item)
        if kind == "fan":
            return (first & second) >> self.step(sum), lambda x, item: f(x, item) + g(x, item)
        flow = when(self.step(lambda x: x % 2 == 1), first).otherwise(second)
        return flow, lambda x, item: (f if x % 2 else g)(x, item)

    def expect(self, effect, item):
        self.effects[effect.__name__, item] = None


class Positive(Data):
    n: Annotated[int, Meta(gt=0)]


class RandomPipeline(Program):
    """Rows through real checks and checkpoints, into two assets that are appended to."""

    arguments = ()

    def __init__(self, seed, world):
        super().__init__(seed, world)
        self.tables = {"out": MemoryTable(), "rejects": MemoryTable()}

        class Copy(Transformation):
            rows: Input[Positive]
            result: Output[Positive]

        Copy.implementation("polars")(lambda rows: world.step(rows, idempotent=True))
        row_hooks = {"on_invalid_data": world.callback, **self.hooks(["on_quarantine"])}
        raw = Extract[Positive](asset="in", **row_hooks, **self.options())
        copied = Copy.step(rows=raw.valid, **self.options())
        steps = {"raw": raw, "copied": copied}
        steps["out"] = Load(input=copied.result, asset="out", **self.options())
        if self.random.random() < 0.5:
            steps["rejects"] = Load(input=raw.invalid, asset="rejects", **self.options())
        self.target = type("Rows", (Pipeline,), {**steps, "callbacks": self.hooks(PIPELINE_HOOKS)})
        assets = {
            name: {"plugin": "memory", "frame": table, "write_mode": "append"}
            for name, table in self.tables.items()
        }
        assets["in"] = {"plugin": "memory", "frame": [{"n": 1}, {"n": -1}, {"n": 2}]}
        self.profile = Profile(execution=self.execution, assets=assets)

    def reset(self):
        for table in self.tables.values():
            table.__init__()

    def look_into(self, step_id, tasks):
        return bool(self.tables[step_id].records)

    def check(self, result):
        published = {name: [row["n"] for row in it.records] for name, it in self.tables.items()}
        assert published == {"out": [1, 2], "rejects": [-1]}, published

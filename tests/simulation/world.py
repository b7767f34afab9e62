"""Users' code, as the simulator plays it: it fails on cue, and checks what it sees as it runs."""

from collections import Counter
from random import Random

import trio

from tailrace import PermanentError, TransientError, current
from tailrace.callbacks import FailureAction, FailureContext, InvalidDataAction


class World:
    def __init__(self, disk):
        self.disk = disk

    def begin(self, seed):
        self.random = Random(f"world {seed}")
        self.trouble = 0.0  # The chance that a piece of code misbehaves.
        self.effects = Counter()  # Of steps that are not idempotent.
        self.open = set()
        self.running = 0
        self.most_running = 0
        self.violations = []  # Not raised, since the engine would take that for a step's failure.

    def require(self, condition, promise):
        if not condition and not self.disk.is_dead:
            self.violations.append(promise)

    def misbehaves(self):
        return self.random.random() < self.trouble

    def step(self, value, *, idempotent, resource=None):
        here = current()
        task = (here.step_id, here.item)
        self.require(resource is None or resource in self.open, "a resource is open while in use")
        kept = self.disk.events[: None if idempotent else self.disk.synced]
        announced = any(
            (it.type, it.step_id, it.item, it.attempt) == ("attempt_started", *task, here.attempt)
            for it in reversed(kept)
        )
        self.require(announced, f"{task} starts only after that is recorded")
        failure = self.misbehaves() and self.random.choice((TransientError, PermanentError))
        took_effect = not failure or self.random.random() < 0.5
        if took_effect and not idempotent and not self.disk.is_dead:
            self.effects[task] += 1
        if failure:
            raise failure
        return value

    async def slowly(self):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await trio.sleep(100 if self.misbehaves() else self.random.choice((0, 0.01, 1)))
        finally:
            self.running -= 1

    def callback(self, context):
        mine = [it for it in self.disk.events if getattr(it, "delivery_id", 0) == context.event_id]
        self.require(mine and mine[-1].type == "callback_started", "a callback is announced")
        self.require(mine and mine[-1].seq <= self.disk.synced, "a callback follows a sync")
        self.require(
            all(it.type != "callback_completed" for it in mine),
            "a completed callback is not repeated",
        )
        if self.misbehaves():
            raise RuntimeError
        if context.hook == "on_invalid_data":
            refuse = self.misbehaves()
            return InvalidDataAction.fail() if refuse else InvalidDataAction.quarantine("rejects")
        if context.hook == "on_failure" and isinstance(context, FailureContext):
            return self.random.choice((None, FailureAction.retry(), FailureAction.fail()))
        return None

    def provide(self):
        if self.misbehaves():
            raise ConnectionError
        resource = object()
        self.open.add(resource)
        try:
            yield resource
        finally:
            self.open.discard(resource)
        if self.misbehaves():
            raise OSError

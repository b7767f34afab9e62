"""What the events so far add up to.

A task is one step for one item; the pipeline is a task too. A task moves through phases, and
before it takes the move of its phase it clears, in this order, a pause, the callbacks that it
owes, and the actions that they asked for. It does one thing at a time, which is why each step's
events have one possible order.
"""

from __future__ import annotations

from collections import deque
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import blake2b
from typing import Literal

from msgspec import Struct, field, json

from tailrace.core.events import AttemptSucceeded, Event, RunStarted, SkipReason, StopReason
from tailrace.core.graph import Callback, Graph, Step
from tailrace.core.records import Action, ErrorInfo, Status

Phase = Literal[
    # The way of a step that succeeds.
    "begin",  # Owe the `before` hooks, or find a reason to skip.
    "start",  # Start an attempt.
    "running",
    "review",  # Owe the hooks for rejects and failed gates.
    "verdict",  # See whether they let the output stand.
    "quarantine",  # Write the rejects that callbacks redirected.
    "praise",  # Owe the `success` hooks.
    "close",  # Owe the `after` hooks.
    "teardown",
    "finish",
    "done",
    # The ways of a failure.
    "crashed",
    "refuse",
    "classify",
    "judge",  # Grant or refuse another attempt.
    "delay",
    # Branches, and tasks with a body.
    "branch",
    "list",
    "open",
    "spread",  # Wait for the body, holding no slot.
    "join",
    # Instead of an attempt.
    "skip",
    "assume",
]
Item = tuple[int, ...]
_BLANK_KEY = blake2b(digest_size=10)


class Delivery(Struct, kw_only=True, gc=False):
    """One callback, owed for one occasion."""

    id: str
    hook: str
    position: int
    callback: Callback
    attempt: int
    port: str | None = None
    detail: str | None = None  # The gate that failed, or the asset that took the rejects.
    next: Literal["schedule", "start", "retry", "done"] = "schedule"
    starts: int = 0
    failures: int = 0
    action: Action | None = None
    binding: str | None = None


class Body(Struct, kw_only=True, gc=False):
    """How far a task has got with the steps within it."""

    size: int  # In items. A pipeline has one.
    opened: int = 0
    unsettled: dict[Item, int] = {}  # For each item in flight, how many of its tasks are not done.
    failed: bool = False
    incomplete: bool = False


class _Steering(Struct):
    skip: list[str] = []


@lru_cache(maxsize=16)  # Each of its dependants asks.
def _ruled_out(value: str) -> frozenset[str]:
    steering = json.decode(value, type=_Steering | None)
    return frozenset(steering.skip if steering else ())


class Task(Struct, eq=False, gc=False):
    step: Step
    step_id: str | None
    item: Item
    key: str  # Starts the id of each of its events.
    parent: Task | None = None
    rank: tuple[int, ...] = ()  # Tasks get slots in this order.
    waiting_for: int = 0
    phase: Phase = "begin"
    command: Event | None = None  # Announced, and not yet answered.
    status: Status | Literal["skipped"] | None = None
    skip: tuple[SkipReason, str | None] | None = None

    attempt: int = 0
    failures: int = 0  # In this round. A crash does not count.
    crashes: int = 0
    round: int = 0  # How often it has been started over.
    generation: int = 0  # How often its work has gone stale.
    permitted: bool = False  # The user allows one more attempt, though that is not safe.
    started_at: datetime | None = None
    ran_as: Step | None = None  # The step as it was at the last attempt.
    result: AttemptSucceeded | None = None
    error: ErrorInfo | None = None
    doomed: bool = False  # A callback failed closed while a failure was being handled.

    delay: float = 0.0  # Granted with a retry. It becomes the pause once `on_retry` is done.
    pause: float = 0.0
    owed: tuple[Delivery, ...] = ()
    requests: tuple[Delivery, ...] = ()
    granted: tuple[Delivery, ...] = ()
    quarantined: tuple[tuple[str, str], ...] = ()  # Outputs, with the assets that took the rejects.
    body: Body | None = None

    @property
    def fine(self) -> bool:
        """Whether it is done in a way that lets its dependants run."""
        return self.status == "succeeded" or (
            self.status == "skipped"
            and self.skip is not None
            and self.skip[0] == "branch_not_taken"
        )

    @property
    def answer(self) -> bool | None:
        """What a branch chose."""
        return None if self.result is None else self.result.value == "true"

    @property
    def passed_over(self) -> frozenset[str]:
        """The steps that one which steers has ruled out."""
        return _ruled_out(self.result.value) if self.step.steers and self.result else frozenset()

    @property
    def idempotency_key(self) -> str:
        return f"{self.key}-{self.generation}"


class State(Struct, kw_only=True, eq=False):
    run_id: str
    whole_id: str  # The same, but in a child run, where it is the parent's. Users' code sees this.
    started: RunStarted
    graph: Graph
    root: Task
    seq: int = 0
    resumes: int = 0
    status: Status | None = None
    stop: tuple[StopReason, str] | None = None
    stop_recorded: bool = False
    outdated: bool = False  # Then it cannot succeed, even if every step does.

    tasks: dict[tuple[str | None, Item], Task] = {}
    ready: list[tuple[tuple[int, ...], Task]] = []  # A heap of those that wait for a slot.
    active: dict[Task, None] = {}  # Those that hold one, in the order they got it.
    agenda: deque[Task] = field(default_factory=deque)  # Those with a decision due.
    deliveries: dict[str, Delivery] = {}
    claims: dict[str, tuple[str, str | None]] = {}  # The task and output that took each quarantine.

    @property
    def watermarks(self) -> tuple[datetime | None, datetime | None]:
        """Before this run and after it. Of several extracts', the one that is furthest behind."""
        results = (task.result for task in self.tasks.values() if task.result)
        moved = [it.progress for it in results if it.progress and "late" in it.outputs]
        return (
            _earliest([it.previous_watermark for it in moved]),
            _earliest([it.watermark for it in moved]),
        )

    @classmethod
    def of(cls, started: RunStarted) -> State:
        """The state that `evolve` folds `started` itself into."""
        pipeline = started.graph.pipeline
        root = Task(pipeline, None, (), key_of(pipeline.id, started.run_id))
        return cls(
            run_id=started.run_id,
            whole_id=started.part.parent if started.part else started.run_id,
            started=started,
            graph=started.graph,
            root=root,
            tasks={(None, ()): root},
        )


def _earliest(moments: list[datetime | None]) -> datetime | None:
    known = [moment for moment in moments if moment]
    if not known or len(known) < len(moments):
        return None
    return min(known, key=lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def key_of(pipeline_id: str, run_id: str, step_id: str = "", item: Item = ()) -> str:
    key = _BLANK_KEY.copy()  # Quicker than making one.
    key.update(f"{pipeline_id}\0{run_id}\0{step_id}\0{item or '()'}".encode())
    return key.hexdigest()

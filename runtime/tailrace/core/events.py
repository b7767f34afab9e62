"""The events. They are a file format: a field's name and meaning never change."""

from datetime import datetime
from typing import ClassVar, Literal

from msgspec import Struct

from tailrace.core.graph import Graph, Policy
from tailrace.core.records import (
    Action,
    Category,
    Checkpoint,
    ErrorInfo,
    Origin,
    Part,
    Progress,
    Reuse,
    Rows,
    Status,
    Streamed,
)

RULES_VERSION = 1  # Goes up whenever `decide` would answer an old log differently.

StopReason = Literal["cancelled", "deadline", "fail_fast"]
SkipReason = Literal["branch_not_taken", "upstream_failed", "run_stopped", "needs_decision"]
RetryObstacle = Literal[
    "unsafe", "exhausted", "not_retryable", "vetoed", "callback_failed", "run_stopped", "crashes"
]
ActionObstacle = RetryObstacle | Literal["crashed", "no_attempt", "unusable_asset", "asset_taken"]


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    type: ClassVar[str]

    event_id: str
    run_id: str
    seq: int  # Counts from 1.
    at: datetime
    step_id: str | None = None  # None for events of the run itself.
    item: tuple[int, ...] = ()  # The index in each `each` around the step, outermost first.
    attempt: int | None = None
    hook: str | None = None


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    graph: Graph
    rules: int
    profile: str = ""
    origin: Origin = Origin()
    value: str = "null"  # The input, stored like any value.
    files: tuple[Checkpoint, ...] = ()
    params: dict[str, str] = {}
    metadata: dict[str, str] = {}
    part: Part | None = None  # Set, with `inherited`, for a child run.
    inherited: tuple["Outcome", ...] = ()
    stream: Streamed | None = None


class RunResumed(Event, frozen=True, kw_only=True, tag="run_resumed"):
    graph: Graph | None = None  # Only if it has changed.
    origin: Origin = Origin()
    stale: dict[str, str] = {}  # Steps whose work so far cannot be used, and why.
    rerun: tuple[str, ...] = ()  # The user's decisions about steps that are unsafe to repeat.
    assume_done: tuple[str, ...] = ()
    cancel: str | None = None  # Set, to the cause, if it is resumed only to be cancelled.
    outdated: bool = False  # With `cancel`: some work is stale, which a later resume must judge.
    metadata: dict[str, str] = {}
    inherited: tuple["Outcome", ...] = ()


class RunStopping(Event, frozen=True, kw_only=True, tag="run_stopping"):
    """No more attempts start, and those in flight are cut short."""

    reason: StopReason
    cause: str


class RunFinished(Event, frozen=True, kw_only=True, tag="run_finished"):
    status: Status


class AttemptStarted(Event, frozen=True, tag="attempt_started"):
    pass


class AttemptSucceeded(Event, frozen=True, kw_only=True, tag="attempt_succeeded"):
    value: str = "null"
    files: tuple[Checkpoint, ...] = ()  # The frames in `value`.
    outputs: dict[str, Rows] = {}
    written: int | None = None  # The rows that a load published.
    source_version: str | None = None
    progress: Progress | None = None
    reuse: Reuse | None = None


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a task ended in another child run."""

    step_id: str | None
    item: tuple[int, ...] = ()
    status: Status | Literal["skipped"]
    skip: tuple[SkipReason, str | None] | None = None
    attempt: int = 0
    started_at: datetime | None = None
    result: AttemptSucceeded | None = None
    error: ErrorInfo | None = None
    quarantined: tuple[tuple[str, str], ...] = ()


class AttemptFailed(Event, frozen=True, kw_only=True, tag="attempt_failed"):
    error: ErrorInfo


class AttemptCancelled(Event, frozen=True, tag="attempt_cancelled"):
    pass


class StepAssumedDone(AttemptSucceeded, frozen=True, tag="step_assumed_done"):
    """The user vouched that an attempt with no recorded success did its work."""


class OutputRefused(AttemptFailed, frozen=True, tag="output_refused"):
    """An attempt ran to its end, but left rejects that nothing takes or failed a gate."""


class FailureClassified(Event, frozen=True, kw_only=True, tag="failure_classified"):
    category: Category
    retryable: bool


class RetryValidated(Event, frozen=True, kw_only=True, tag="retry_validated"):
    delay_seconds: float  # Back-off and jitter included.


class RetryRefused(Event, frozen=True, kw_only=True, tag="retry_refused"):
    reason: RetryObstacle


class WaitStarted(Event, frozen=True, kw_only=True, tag="wait_started"):
    until: datetime


class WaitEnded(Event, frozen=True, tag="wait_ended"):
    pass


class BranchTaken(Event, frozen=True, kw_only=True, tag="branch_taken"):
    branch: Literal["then", "otherwise"]


class ItemsListed(Event, frozen=True, kw_only=True, tag="items_listed"):
    count: int


class QuarantineEvent(Event, frozen=True, kw_only=True):
    """About rejects that a callback sent to an asset which no load fills."""

    port: str
    binding: str


class QuarantineStarted(QuarantineEvent, frozen=True, tag="quarantine_started"):
    pass


class QuarantinePublished(QuarantineEvent, frozen=True, tag="quarantine_published"):
    pass


class QuarantineFailed(QuarantineEvent, frozen=True, kw_only=True, tag="quarantine_failed"):
    error: ErrorInfo


class TeardownStarted(Event, frozen=True, tag="teardown_started"):
    pass


class TeardownFinished(Event, frozen=True, kw_only=True, tag="teardown_finished"):
    errors: tuple[ErrorInfo, ...] = ()


class StepSkipped(Event, frozen=True, kw_only=True, tag="step_skipped"):
    reason: SkipReason
    cause: str | None = None  # The step that it comes down to.


class StepFinished(Event, frozen=True, kw_only=True, tag="step_finished"):
    status: Status


class CallbackEvent(Event, frozen=True, kw_only=True):
    callback: str
    delivery_id: str  # The id of its `callback_scheduled`, which is its context's `event_id`.


class CallbackScheduled(CallbackEvent, frozen=True, tag="callback_scheduled"):
    pass


class CallbackStarted(CallbackEvent, frozen=True, kw_only=True, tag="callback_started"):
    policy: Policy
    timeout_seconds: float | None = None


class CallbackCompleted(CallbackEvent, frozen=True, kw_only=True, tag="callback_completed"):
    action: Action | None = None
    binding: str | None = None


class CallbackFailed(CallbackEvent, frozen=True, kw_only=True, tag="callback_failed"):
    error: ErrorInfo


class CallbackTimedOut(CallbackFailed, frozen=True, tag="callback_timed_out"):
    pass


class CallbackRetried(CallbackEvent, frozen=True, kw_only=True, tag="callback_retried"):
    delay_seconds: float


class ActionAccepted(CallbackEvent, frozen=True, kw_only=True, tag="action_accepted"):
    action: Action
    binding: str | None = None


class ActionRejected(CallbackEvent, frozen=True, kw_only=True, tag="action_rejected"):
    action: Action
    binding: str | None = None
    reason: ActionObstacle


def _concrete(base: type[Event]) -> list[type[Event]]:
    kinds = [kind for child in base.__subclasses__() for kind in _concrete(child)]
    return kinds if base in (Event, CallbackEvent, QuarantineEvent) else [base, *kinds]


EVENT_TYPES = tuple(_concrete(Event))
for _kind in EVENT_TYPES:
    _kind.type = str(_kind.__struct_config__.tag)

# Each command, with the facts that can answer it.
ANSWERS: dict[type[Event], tuple[type[Event], ...]] = {
    AttemptStarted: (AttemptSucceeded, AttemptFailed, AttemptCancelled),
    CallbackStarted: (CallbackCompleted, CallbackFailed, CallbackTimedOut),
    WaitStarted: (WaitEnded,),
    QuarantineStarted: (QuarantinePublished, QuarantineFailed),
    TeardownStarted: (TeardownFinished,),
}

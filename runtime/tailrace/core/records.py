"""The records that events carry, and the one that stands for them. They are a file format."""

from datetime import datetime
from typing import Literal, Self

from msgspec import Struct, json

Status = Literal["succeeded", "failed", "cancelled"]
Action = Literal["retry", "fail", "continue", "quarantine"]
Category = Literal[
    "transient-network",
    "transient",
    "timeout",
    "crashed",
    "unknown",
    "contract",
    "bug",
    "permanent",
]
RETRYABLE: frozenset[Category] = frozenset(
    {"transient-network", "transient", "timeout", "crashed", "unknown"}
)


class Cause(Struct, frozen=True, gc=False):
    type: str
    message: str


class ErrorInfo(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An exception as text, with secrets and cells of data masked."""

    type: str
    message: str
    category: Category
    causes: tuple[Cause, ...] = ()
    traceback: str = ""  # The user's frames only. Empty when the message says it all.
    resource: str | None = None  # Set, with `provider`, if it was raised by one.
    provider: str | None = None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Checkpoint(Struct, frozen=True, gc=False):
    """A file of rows, named relative to the state folder."""

    path: str
    size: int
    crc32: int


class Rows(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One output of a step, checked against its contract."""

    contract: str
    valid: Checkpoint
    invalid: Checkpoint
    valid_count: int
    invalid_count: int
    reasons: dict[str, int] = {}
    examples: dict[str, str] = {}  # For each reason, where it first occurs and why. No cells.
    failed_gates: dict[str, str] = {}


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Where another process can find a run's code."""

    folder: str = ""  # The working directory.
    paths: tuple[str, ...] = ()  # What must be on `sys.path`.
    target: str | None = None  # As MODULE:NAME. None if no module's variable holds it.
    profile: str | None = None  # Likewise, or a file, or empty for the default profile.


class Part(Struct, frozen=True, omit_defaults=True, gc=False):
    """Which share of a run a child run does."""

    parent: str  # The id of the whole run, which has no events of its own.
    role: Literal["first", "step", "last"]
    step: str | None = None

    @property
    def run_id(self) -> str:
        return f"{self.parent}/{self.role}" + (f"/{self.step}" if self.step else "")


class Streamed(Struct, frozen=True, gc=False):
    """The place of a run in a stream."""

    pipeline_id: str
    name: str
    batch: int | None  # None for the query, which is the run that starts the batches.


class Progress(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where an extract's cursor goes if the run succeeds."""

    mark: Checkpoint
    watermark: datetime | None = None
    previous_watermark: datetime | None = None


class Reuse(Struct, frozen=True, omit_defaults=True, gc=False):
    """Why a `reuse=True` step was run, or was not."""

    reason: str
    run_id: str | None = None  # The run whose result it took. None if it ran.

    def __str__(self) -> str:
        what = f"reused the result of run {self.run_id}" if self.run_id else "ran"
        return f"{what}, because {self.reason}"


class Remains(Struct, frozen=True, kw_only=True):
    """What is left of a pruned run."""

    status: Status
    identity: dict[str, str]
    params: dict[str, str]
    value: str | None  # None unless it is small.

    @classmethod
    def decode(cls, text: str) -> Self:
        return json.decode(text, type=cls)

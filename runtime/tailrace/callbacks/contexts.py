"""The frozen records that callbacks receive, and which hook gets which."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tailrace.callbacks.actions import FailureAction, InvalidDataAction, QualityGateAction, Request
from tailrace.core.graph import StepKind
from tailrace.core.records import Category, ErrorInfo, Status
from tailrace.errors import TailraceError

if TYPE_CHECKING:
    import polars as pl


class RowsReference(Struct, frozen=True):
    """Points to rows in a checkpoint, however many they are."""

    path: str
    count: int

    @property
    def expired(self) -> bool:
        """Whether the checkpoint has been deleted, as most are when their run succeeds."""
        return not Path(self.path).exists()

    def scan(self) -> pl.LazyFrame:
        from tailrace import rows

        if self.expired:
            raise TailraceError(
                f"The checkpoint {self.path} has expired: its run succeeded or was pruned. "
                "Read the rows from the asset that they were loaded into."
            )
        return rows.scan(Path(self.path))

    def read(self) -> pl.DataFrame:
        return self.scan().collect()


class CallbackContext(Struct, frozen=True, kw_only=True, dict=True):
    """What every callback is told. The profile's resources are attributes too."""

    event_id: str  # The same each time that this callback is delivered for this occasion.
    hook: str
    run_id: str
    pipeline_id: str
    pipeline_version: str | None
    profile_name: str
    timestamp: datetime
    attempt: int
    params: Mapping[str, Any]
    metadata: Mapping[str, str]
    backend: str
    step_id: str | None = None
    item: tuple[int, ...] = ()
    diagnostic_code: str | None = None
    failure_category: Category | None = None

    def __getattr__(self, name: str) -> Any:
        open_resource = None if name.startswith("_") else self.__dict__.get("open_resource")
        if open_resource is None:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return open_resource(name)


class PipelineContext(CallbackContext, frozen=True, kw_only=True):
    """For `before_pipeline` and `on_start`."""


class PipelineOutcomeContext(PipelineContext, frozen=True, kw_only=True):
    """For `after_pipeline`."""

    status: Status
    duration_seconds: float


class PipelineSuccessContext(PipelineOutcomeContext, frozen=True, kw_only=True):
    pass


class PipelineFailureContext(PipelineOutcomeContext, frozen=True, kw_only=True):
    failed_steps: tuple[str, ...]
    error: ErrorInfo  # Of the first of them, or else of what failed the run.
    retryable: bool


class PipelineCancelContext(PipelineOutcomeContext, frozen=True, kw_only=True):
    cause: str


class StreamContext(CallbackContext, frozen=True, kw_only=True):
    """For `on_query_started`. `run_id` is the query's or, in the hooks of a batch, the batch's."""

    stream_name: str


class QueryFailedContext(StreamContext, frozen=True, kw_only=True):
    error: ErrorInfo


class QueryTerminatedContext(StreamContext, frozen=True, kw_only=True):
    status: Status  # A stream that is stopped in good order has succeeded.
    duration_seconds: float
    cause: str | None = None  # Why it ended, unless it failed.
    error: ErrorInfo | None = None


class BatchContext(StreamContext, frozen=True, kw_only=True):
    """For `on_batch_completed`. The counts are of the extracts that have a cursor."""

    batch_id: int
    valid_count: int
    invalid_count: int
    late_count: int
    written: Mapping[str, int]  # Rows by load.
    watermark: datetime | None
    duration_seconds: float


class WatermarkContext(BatchContext, frozen=True, kw_only=True):
    watermark: datetime
    previous_watermark: datetime | None


class StepContext(CallbackContext, frozen=True, kw_only=True):
    """For `before_step`. The counts are None until an attempt has produced them."""

    step_id: str
    name: str  # Of the step's function, transformation or asset.
    maximum_attempts: int
    asset: str | None = None
    location: str | None = None
    valid_count: int | None = None  # For a load, the rows that it published.
    invalid_count: int | None = None


class StepOutcomeContext(StepContext, frozen=True, kw_only=True):
    """For `after_step`."""

    status: Status
    duration_seconds: float  # Since the last attempt started.
    error: ErrorInfo | None = None


class StepSuccessContext(StepOutcomeContext, frozen=True, kw_only=True):
    pass


class ReadContext(StepContext, frozen=True, kw_only=True):
    """For `before_read` and `after_read`."""

    source_id: str


class TransformContext(StepContext, frozen=True, kw_only=True):
    """For `before_transform` and `after_transform`."""

    transformation_id: str


class WriteContext(StepContext, frozen=True, kw_only=True):
    """For `before_write` and `after_write`."""

    sink_id: str


class FailureContext(StepContext, frozen=True, kw_only=True):
    """For a step's `on_failure`. A data step gets the subclass of its kind."""

    error: ErrorInfo
    failure_category: Category
    retryable: bool
    attempts_remaining: int


class ReadFailureContext(FailureContext, frozen=True, kw_only=True):
    source_id: str


class TransformationFailureContext(FailureContext, frozen=True, kw_only=True):
    transformation_id: str


class WriteFailureContext(FailureContext, frozen=True, kw_only=True):
    sink_id: str


class ValidationFailureContext(FailureContext, frozen=True, kw_only=True):
    pass


class RetryContext(FailureContext, frozen=True, kw_only=True):
    next_attempt: int
    delay_seconds: float


class InvalidDataContext(StepContext, frozen=True, kw_only=True):
    output: str
    valid_count: int
    invalid_count: int
    reasons: Mapping[str, int]  # Rejects by `reason_code`.
    invalid_data_reference: RowsReference


class QuarantineContext(InvalidDataContext, frozen=True, kw_only=True):
    binding: str  # The asset that now holds the rejects.


class QualityGateContext(InvalidDataContext, frozen=True, kw_only=True):
    gate: str
    message: str


_BY_HOOK: dict[str, type[CallbackContext]] = {
    "before_pipeline": PipelineContext,
    "on_start": PipelineContext,
    "on_cancel": PipelineCancelContext,
    "after_pipeline": PipelineOutcomeContext,
    "on_query_started": StreamContext,
    "on_batch_completed": BatchContext,
    "on_watermark_advanced": WatermarkContext,
    "on_query_failed": QueryFailedContext,
    "on_query_terminated": QueryTerminatedContext,
    "before_step": StepContext,
    "after_step": StepOutcomeContext,
    "on_success": StepSuccessContext,
    "on_failure": FailureContext,
    "on_retry": RetryContext,
    "on_validation_failure": ValidationFailureContext,
    "before_read": ReadContext,
    "after_read": ReadContext,
    "on_read_failure": ReadFailureContext,
    "before_transform": TransformContext,
    "after_transform": TransformContext,
    "on_transformation_failure": TransformationFailureContext,
    "before_write": WriteContext,
    "after_write": WriteContext,
    "on_write_failure": WriteFailureContext,
    "on_invalid_data": InvalidDataContext,
    "on_quarantine": QuarantineContext,
    "on_quality_gate_failure": QualityGateContext,
}
_BY_KIND: dict[tuple[StepKind, str], type[CallbackContext]] = {
    ("pipeline", "on_success"): PipelineSuccessContext,
    ("pipeline", "on_failure"): PipelineFailureContext,
    ("extract", "on_failure"): ReadFailureContext,
    ("transformation", "on_failure"): TransformationFailureContext,
    ("load", "on_failure"): WriteFailureContext,
}


def context_type(kind: StepKind, hook: str) -> type[CallbackContext]:
    return _BY_KIND.get((kind, hook)) or _BY_HOOK[hook]


def action_type(kind: StepKind, hook: str) -> type[Request] | None:
    context = context_type(kind, hook)
    if issubclass(context, FailureContext) and context is not RetryContext:
        return FailureAction
    if context is InvalidDataContext:
        return InvalidDataAction
    return QualityGateAction if context is QualityGateContext else None

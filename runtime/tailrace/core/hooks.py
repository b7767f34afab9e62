"""Which hooks there are, and at which moment of which kind of step each is called."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from tailrace.core.graph import StepKind


class Hooks(Struct, frozen=True):
    """Each field lists hooks in the order in which they are called."""

    before: tuple[str, ...] = ()
    success: tuple[str, ...] = ()
    failure: tuple[str, ...] = ()  # Called ahead of `on_failure`, for a failed attempt.
    cancel: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    other: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for moment in astuple(self) for name in moment)


# Of a pipeline's hooks, those that only the runs of a stream call.
QUERY_HOOKS = ("on_query_started", "on_query_failed", "on_query_terminated")
BATCH_HOOKS = ("on_watermark_advanced", "on_batch_completed")

_ANY_STEP = Hooks(
    before=("before_step",),
    success=("on_success",),
    after=("after_step",),
    other=("on_failure", "on_retry", "on_validation_failure"),
)
_ROWS = ("on_invalid_data", "on_quarantine", "on_quality_gate_failure")


def _data_step(before: str, after: str, failure: str, other: tuple[str, ...] = ()) -> Hooks:
    return replace(
        _ANY_STEP,
        before=(*_ANY_STEP.before, before),
        success=(after, *_ANY_STEP.success),
        failure=(failure,),
        other=(*_ANY_STEP.other, *other),
    )


HOOKS: dict[StepKind, Hooks] = {
    "pipeline": Hooks(
        before=("before_pipeline", "on_start", "on_query_started"),
        success=("on_success", *BATCH_HOOKS),
        failure=("on_query_failed",),
        cancel=("on_cancel",),
        after=("after_pipeline", "on_query_terminated"),
        other=("on_failure",),
    ),
    "extract": _data_step("before_read", "after_read", "on_read_failure", _ROWS),
    "transformation": _data_step(
        "before_transform", "after_transform", "on_transformation_failure", _ROWS
    ),
    "load": _data_step("before_write", "after_write", "on_write_failure"),
    "node": _ANY_STEP,
    "branch": _ANY_STEP,
    "each": Hooks(),
}

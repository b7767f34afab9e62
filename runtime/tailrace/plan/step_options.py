"""The keywords that steps take."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from tailrace.core.graph import ONCE, Retry, StepKind
from tailrace.core.hooks import HOOKS
from tailrace.options import parse_options, refuse_unknown
from tailrace.profile import Count, Delay, Execution, Timeout

_ONLY_FOR: dict[str, tuple[StepKind, ...]] = {
    **dict.fromkeys(
        ("max_invalid_fraction", "gates", "partitioned"), ("extract", "transformation")
    ),
    **dict.fromkeys(("cursor", "watermark"), ("extract",)),
    "reuse": ("extract", "transformation", "node", "branch"),
}


class StepOptions(Struct, frozen=True, kw_only=True):
    after: Any = ()
    idempotent: bool | None = None
    maximum_attempts: Count | None = None
    retry_delay_seconds: Delay | None = None
    timeout_seconds: Timeout | UnsetType | None = UNSET
    region: str | None = None
    max_invalid_fraction: Annotated[float, Meta(ge=0, le=1)] | None = None
    gates: Any = ()
    partitioned: bool = False
    cursor: Any = None
    watermark: Any = None
    reuse: bool = False

    def retry(self, execution: Execution) -> Retry:
        delay = self.retry_delay_seconds
        retry = Retry(
            maximum_attempts=self.maximum_attempts or execution.maximum_attempts,
            delay_seconds=execution.retry_delay_seconds if delay is None else delay,
            backoff=execution.retry_backoff,
            max_delay_seconds=execution.retry_max_delay_seconds,
            jitter=execution.retry_jitter,
        )
        return ONCE if retry == ONCE else retry

    def timeout(self, execution: Execution) -> float | None:
        return execution.timeout_seconds if self.timeout_seconds is UNSET else self.timeout_seconds


ALL_HOOKS = frozenset(name for hooks in HOOKS.values() for name in hooks.names)
KEYWORDS = ALL_HOOKS.union(StepOptions.__struct_fields__)


def keywords_of(kind: StepKind) -> list[str]:
    fields = (name for name in StepOptions.__struct_fields__ if kind in _ONLY_FOR.get(name, [kind]))
    return [*HOOKS[kind].names, *fields]


def parse_step_options(given: Mapping[str, Any], kind: StepKind, where: str) -> StepOptions:
    refuse_unknown(given, keywords_of(kind), where)
    settings = {key: value for key, value in given.items() if key not in ALL_HOOKS}
    return parse_options(StepOptions, settings, where)


def listed(given: Any) -> list[Any]:
    """One thing, a list of them or None, as a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]

"""Coded findings about a plan or a run."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from tailrace.core.records import Action, Category, ErrorInfo
from tailrace.errors import TailraceError

Severity = Literal["error", "warning", "info"]


class Code(StrEnum):
    BAD_DEFINITION = "PMPLAN101"
    BAD_OPTION = "PMPLAN102"
    BAD_BINDING = "PMPLAN103"
    MISMATCH = "PMPLAN104"
    BAD_SIGNATURE = "PMPLAN105"
    BAD_ASSET = "PMPLAN106"
    MIXED_ASYNC = "PMPLAN107"
    WEAK_PUBLISH = "PMPLAN108"
    NOT_REPLAYABLE = "PMPLAN109"
    DROPS_EARLIER_ROWS = "PMPLAN110"
    NOT_STREAMABLE = "PMPLAN111"
    BAD_SPEC = "PMPLAN120"
    BAD_IMPORT = "PMPLAN121"
    UNSUPPORTED = "PMPLAN122"

    BAD_CALLBACK = "PMCALLBACK201"
    ACTION_REJECTED = "PMCALLBACK203"
    CALLBACK_FAILED = "PMCALLBACK204"
    NOT_PORTABLE = "PMCALLBACK205"
    RETRY_UNSAFE = "PMCALLBACK_RETRY_UNSAFE"

    STEP_FAILED = "PMSTEP301"
    STEP_TIMED_OUT = "PMSTEP302"
    STEP_CRASHED = "PMSTEP303"
    NEEDS_DECISION = "PMSTEP304"
    STEP_STALE = "PMSTEP305"
    REUSED = "PMSTEP306"
    NOT_REUSED = "PMSTEP307"
    NO_EFFECT = "PMSTEP308"

    BROKEN_CONTRACT = "PMDATA401"
    INVALID_DATA = "PMDATA402"
    GATE_FAILED = "PMDATA403"
    QUARANTINE_FAILED = "PMDATA404"

    BAD_RESOURCE = "PMRESOURCE501"
    RESOURCE_FAILED = "PMRESOURCE502"
    TEARDOWN_FAILED = "PMRESOURCE503"

    RUN_CANCELLED = "PMRUN601"
    RUN_TIMED_OUT = "PMRUN602"


class Diagnostic(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """What happened, where, and what to do about it."""

    code: Code
    message: str
    remedy: str = ""
    severity: Severity = "error"
    pipeline_id: str | None = None
    step_id: str | None = None
    item: tuple[int, ...] = ()
    source: str | None = None  # FILE:LINE of the code at fault.
    attempt: int | None = None
    hook: str | None = None
    callback: str | None = None
    action: Action | None = None
    timed_out: bool = False
    failure_category: Category | None = None
    error: ErrorInfo | None = None
    resource: str | None = None
    provider: str | None = None
    backend: str = "local-python"

    def __str__(self) -> str:
        places = [f"step {label(self.step_id, self.item)!r}"] if self.step_id else []
        places += filter(None, (self.hook, self.source))
        where = f" ({', '.join(places)})" if places else ""
        lines = f"{self.message}\n{self.remedy}".strip().splitlines()
        return "\n  ".join([f"{self.severity} {self.code}{where}", *lines])


def label(step_id: str, item: tuple[int, ...]) -> str:
    return step_id + "".join(f"[{index}]" for index in item)


class Findings:
    """The questions that can be put to anything that has diagnostics."""

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        raise NotImplementedError

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(each for each in self.diagnostics if each.severity == "error")

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return tuple(each for each in self.diagnostics if each.severity == "warning")

    def has_diagnostic(self, code: str) -> bool:
        return any(each.code == code for each in self.diagnostics)

    def has_warning(self, code: str) -> bool:
        return any(each.code == code for each in self.warnings)


class ValidationReport(Findings):
    def __init__(self, pipeline_id: str, diagnostics: Sequence[Diagnostic]) -> None:
        self.pipeline_id = pipeline_id
        self._diagnostics = tuple(diagnostics)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._diagnostics

    @property
    def valid(self) -> bool:
        return not self.errors

    def raise_for_errors(self) -> None:
        if not self.valid:
            raise ValidationError(self)

    def __str__(self) -> str:
        count = len(self.errors)
        verdict = f"has {count} error{'s' * (count > 1)}" if count else "is valid"
        return "\n\n".join([f"{self.pipeline_id} {verdict}.", *map(str, self.diagnostics)])

    __repr__ = __str__


class ValidationError(TailraceError):
    """A pipeline cannot run as it is written. `report` has every problem."""

    def __init__(self, report: ValidationReport) -> None:
        super().__init__(report)
        self.report = report

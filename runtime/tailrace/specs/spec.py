"""`Spec`: a YAML file as something that can be checked, planned and run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tailrace.diagnostics import Diagnostic, ValidationReport
from tailrace.plan import planner
from tailrace.plan.blueprint import Blueprint
from tailrace.plan.problems import Problems
from tailrace.profile import Profile
from tailrace.specs.callables import forbidden, import_callables
from tailrace.specs.dependencies import line_of
from tailrace.specs.document import Mistakes
from tailrace.specs.model import Model
from tailrace.specs.reader import read_model

if TYPE_CHECKING:
    from tailrace.engine.request import RunOptions
    from tailrace.engine.result import RunResult
    from tailrace.plan.model import Plan


def load_spec(path: str | os.PathLike[str]) -> Spec:
    """Read a spec. This runs none of its code, and its mistakes are left for `validate`."""
    return Spec(Path(path))


class Spec:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._mistakes = Mistakes()
        self._model = read_model(path, self._mistakes)
        self.id: str = self._model.dag.get("dag_id", path.name) if self._model else path.name

    def validate(
        self, profile: Profile | None = None, *, imports: bool = False
    ) -> ValidationReport:
        """Every mistake at once. Only with `imports` are the callables' modules run."""
        problems = Problems(self.id)
        refused = list(forbidden(self._model, profile)) if self._model else []
        for mistake in (*self._mistakes, *refused):
            problems.add(mistake)
        if imports and self._model and not refused:
            import_callables(self._model, problems)
        return ValidationReport(self.id, _by_line(problems))

    def checked(self, profile: Profile | None = None) -> Model:
        self.validate(profile).raise_for_errors()
        assert self._model is not None
        return self._model

    def blueprint(self) -> Blueprint:
        """It has no steps yet, since only a profile can say what may be imported."""
        return Blueprint(id=self.id, drafts=[], resolve=self._resolve, validate=self.validate)

    def plan(self, profile: Profile | None = None) -> Plan:
        """The plan for running it here. This imports the callables."""
        return planner.make_plan(self, profile or Profile())

    def run(self, profile: Profile | None = None, **options: Unpack[RunOptions]) -> RunResult[Any]:
        """Run it, or resume it if `run_id` has been used before."""
        from tailrace.engine.runtime import Runtime

        with Runtime(profile) as runtime:
            return runtime.run(self, **options)  # type: ignore[call-overload, no-any-return]

    def _resolve(self, profile: Profile) -> Blueprint:
        from tailrace.specs.local.wiring import wire_spec

        return wire_spec(self.checked(profile), profile)

    def __repr__(self) -> str:
        return f"<Spec {self.id} in {self.path}>"


def _by_line(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda each: (line_of(each.source), each.message))

"""`Pipeline`: steps as the attributes of a class."""

from __future__ import annotations

# polars needs this, and it cannot be imported later by a thread that has outlived the main one.
import concurrent.futures.thread  # noqa: F401
import sys
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import tailrace
from tailrace.authoring.declarations import annotations_of
from tailrace.authoring.ports import DeclaredStep
from tailrace.authoring.transformation import refuse_reserved
from tailrace.diagnostics import ValidationReport
from tailrace.engine.request import RunOptions
from tailrace.engine.result import RunResult
from tailrace.engine.runtime import Runtime
from tailrace.plan import planner
from tailrace.plan.blueprint import Blueprint
from tailrace.plan.model import Plan
from tailrace.plan.step_options import ALL_HOOKS
from tailrace.profile import Profile
from tailrace_contracts.errors import DefinitionError

if TYPE_CHECKING:
    from tailrace.incremental.backfill import BackfillOptions, BackfillResult
    from tailrace.streams.settings import StreamOptions, StreamResult


class Pipeline:
    """Subclass this. A step's id is its attribute's name, and the pipeline's is the class's.

    `class Customers(Pipeline, id="customers", version="1.2")` sets the id and a version.
    """

    callbacks: ClassVar[Mapping[str, Any]] = {}
    _id: ClassVar[str] = ""
    _version: ClassVar[str | None] = None
    _annotations: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, id: str | None = None, version: str | None = None) -> None:
        cls._id, cls._version = str(id or cls.__name__), str(version) if version else cls._version
        cls._annotations = cls._annotations | annotations_of(cls)
        for name, value in vars(cls).items():
            where = f"{cls.__name__}.{name}"
            if isinstance(value, DeclaredStep):
                refuse_reserved(name, where, "callbacks")
            elif name in ALL_HOOKS:
                raise DefinitionError(
                    f'{where} would never be called. Write callbacks = {{"{name}": ...}}.'
                )
        if not isinstance(cls.callbacks, Mapping):
            raise DefinitionError(
                f"{cls.__name__}.callbacks must be a dict of hooks and functions."
            )

    @classmethod
    def blueprint(cls) -> Blueprint:
        from tailrace.authoring.wiring import wire_pipeline

        module = sys.modules.get(cls.__module__)
        blueprint = Blueprint(
            id=cls._id,
            drafts=[],
            version=cls._version,
            callbacks=cls.callbacks,
            home=vars(module) if module else {},
        )
        wire_pipeline(blueprint, cls, cls._annotations)
        return blueprint

    @classmethod
    def validate(cls, profile: Profile | None = None) -> ValidationReport:
        """Every problem at once. With a profile, its assets and resources are checked too."""
        return planner.validate(cls, profile)

    @classmethod
    def plan(cls, profile: Profile | None = None) -> Plan:
        return planner.make_plan(cls, profile or Profile())

    @classmethod
    def write_contracts(cls, folder: str | PathLike[str]) -> list[Path]:
        """Write its ODCS, DTCS and DPCS files. No profile has a part in them."""
        return tailrace._standards.write_contracts(cls, folder)

    @classmethod
    def run(cls, profile: Profile | None = None, **options: Unpack[RunOptions]) -> RunResult[Any]:
        """Run it, or resume it if `run_id` has been used before."""
        with Runtime.for_one_run(profile) as runtime:
            return runtime.run(cls, **options)

    @classmethod
    async def arun(
        cls, profile: Profile | None = None, **options: Unpack[RunOptions]
    ) -> RunResult[Any]:
        async with Runtime.for_one_run(profile) as runtime:
            return await runtime.arun(cls, **options)

    @classmethod
    def backfill(
        cls,
        over: Mapping[str, Iterable[Any]],
        profile: Profile | None = None,
        **options: Unpack[BackfillOptions],
    ) -> BackfillResult:
        """Run it for each value of some params, but for those that have succeeded before."""
        with Runtime(profile) as runtime:
            return runtime.backfill(cls, over, **options)

    @classmethod
    def stream(
        cls, profile: Profile | None = None, **options: Unpack[StreamOptions]
    ) -> StreamResult:
        """Run it for each batch of new rows, as they arrive."""
        with Runtime(profile) as runtime:
            return runtime.stream(cls, **options)

    @classmethod
    async def astream(
        cls, profile: Profile | None = None, **options: Unpack[StreamOptions]
    ) -> StreamResult:
        async with Runtime(profile) as runtime:
            return await runtime.astream(cls, **options)

    @classmethod
    def replay(cls, run_id: str, profile: Profile | None = None) -> RunResult[Any]:
        """The result of an earlier run, from its log alone."""
        with Runtime(profile) as runtime:
            return runtime.replay(run_id)

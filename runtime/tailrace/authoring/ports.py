"""The steps of a class pipeline, and the ports by which they are wired."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tailrace.errors import suggest

if TYPE_CHECKING:
    from tailrace.authoring.transformation import Transformation

T = TypeVar("T")


class Input(Generic[T]):
    """Rows that a transformation takes: `Input[T]`, `Input[T | None]`, `Input[list[T]]`."""


class Output(Generic[T]):
    """Rows that a transformation gives."""


class OutputPort(Generic[T]):
    """The rows of one output of a step."""

    def __init__(self, step: DeclaredStep, name: str, *, rejects: bool = False) -> None:
        self.step, self.name, self.rejects = step, name, rejects

    @property
    def valid(self) -> OutputPort[T]:
        return OutputPort(self.step, self.name)

    @property
    def invalid(self) -> OutputPort[Any]:
        """The rows that broke the contract, with their reasons."""
        return OutputPort(self.step, self.name, rejects=True)


class DeclaredStep:
    """Private names leave the public ones free for a transformation's outputs."""

    def __init__(self, options: Mapping[str, Any], frames_up: int) -> None:
        caller = sys._getframe(frames_up + 1)
        while caller.f_globals.get("__name__") == "typing" and caller.f_back:  # Extract[T](...)
            caller = caller.f_back
        self._source = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        self._options = options
        self._id: str | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self._id = self._id or name


class Extract(DeclaredStep, Generic[T]):
    """Reads an asset, and checks each row against the contract `T`."""

    def __init__(self, *, asset: str, **options: Any) -> None:
        super().__init__(options, 1)
        self.asset = asset
        self.result = self.valid = OutputPort[T](self, "result")
        self.invalid = self.result.invalid
        self.late = OutputPort[T](self, "late")
        """The valid rows that came behind its `watermark`."""


class Load(DeclaredStep, Generic[T]):
    """Publishes rows to an asset. With a contract `T`, it writes that contract's columns."""

    def __init__(self, *, input: object, asset: str, **options: Any) -> None:
        super().__init__(options, 1)
        self.input = input
        self.asset = asset


class TransformationStep(DeclaredStep):
    """One use of a transformation. Its outputs are attributes."""

    def __init__(self, transformation: type[Transformation], keywords: Mapping[str, Any]) -> None:
        super().__init__(keywords, 2)
        self._transformation = transformation

    def __getattr__(self, name: str) -> OutputPort[Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        outputs = self._transformation._ports.outputs
        if name in outputs:
            return OutputPort(self, name)
        if name in ("valid", "invalid") and len(outputs) == 1:
            return OutputPort(self, next(iter(outputs)), rejects=name == "invalid")
        owner = self._transformation.__name__
        raise AttributeError(f"{owner} has no output {name!r}. {suggest(name, outputs)}")

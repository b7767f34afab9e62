"""Collects what is wrong with a pipeline, so that one pass reports everything."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from tailrace.diagnostics import Code, Diagnostic
from tailrace.errors import TailraceError
from tailrace.secrets import mask


class Problem(Exception):
    """Abandons the planning of one part. The rest goes on."""

    def __init__(self, code: Code, message: str, remedy: str = "", **fields: Any) -> None:
        self.diagnostic = Diagnostic(code=code, message=mask(message), remedy=remedy, **fields)


class Problems:
    def __init__(self, pipeline_id: str) -> None:
        self._pipeline_id = pipeline_id
        self._found: dict[object, Diagnostic] = {}

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._found.values())

    def add(self, diagnostic: Diagnostic, **place: str | None) -> None:
        unset = {key: value for key, value in place.items() if getattr(diagnostic, key) is None}
        placed = replace(diagnostic, pipeline_id=self._pipeline_id, **unset)
        # One function in a thousand steps is one problem.
        key: object = (placed.message, placed.source, placed.hook)
        if diagnostic.code == Code.BAD_RESOURCE and diagnostic.source is None:
            key = placed.message  # So is a wrong binding, however many steps ask for it.
        self._found.setdefault(key, placed)

    def extend(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            self.add(diagnostic)

    @contextmanager
    def noted(self, code: Code = Code.BAD_OPTION, **place: str | None) -> Iterator[None]:
        """Note a problem raised inside, and carry on after the block."""
        try:
            yield
        except Problem as problem:
            self.add(problem.diagnostic, **place)
        except TailraceError as error:
            self.add(Problem(code, str(error)).diagnostic, **place)

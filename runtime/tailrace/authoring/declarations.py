"""Reads the annotations of a class as it is being defined."""

import inspect
import sys
from typing import TYPE_CHECKING, Any

from tailrace.plan.signatures import describe, resolve
from tailrace_contracts.errors import DefinitionError

if TYPE_CHECKING:
    from tailrace_contracts import Contract


def annotations_of(cls: type) -> dict[str, Any]:
    """Call this from `__init_subclass__`, while the names around the class can still be seen."""
    frame = sys._getframe(1)
    while frame.f_code.co_name == "__init_subclass__" and frame.f_back:
        frame = frame.f_back
    return {
        name: resolve(annotation, frame.f_locals, frame.f_globals)
        for name, annotation in inspect.get_annotations(cls).items()
    }


def contract_named(annotation: Any, where: str) -> "Contract":
    from tailrace_contracts import Data, contract_of

    if not (isinstance(annotation, type) and issubclass(annotation, Data)):
        found = "a name that is not defined yet" if annotation is Any else describe(annotation)
        message = f"{where} must name a subclass of Data, and it names {found}."
        if found in ("DataFrame", "LazyFrame", "Table"):
            message += " The kind of frame goes on the implementation's parameter."
        raise DefinitionError(message)
    return contract_of(annotation)

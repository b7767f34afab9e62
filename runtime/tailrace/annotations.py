"""The annotations by which code asks for resources and params."""

from collections.abc import Iterable
from typing import Annotated, TypeAlias, TypeVar

T = TypeVar("T")


class Inject:
    """In `Annotated[T, Inject("warehouse")]`, asks for a resource by name.

    `requires` lists capabilities that its provider must have, which planning checks.
    """

    __slots__ = ("name", "requires")

    def __init__(self, name: str | None = None, *, requires: Iterable[str] = ()) -> None:
        self.name = name
        self.requires = frozenset([requires] if isinstance(requires, str) else requires)

    def __repr__(self) -> str:
        return f"Inject({self.name!r})"


class FromParams:
    """Marks a parameter that is filled from the run's `params`."""


Resource: TypeAlias = Annotated[T, Inject()]
"""Asks for the resource named like the parameter, or else the only one of type `T`."""

Param: TypeAlias = Annotated[T, FromParams]
"""Asks for the run's param of the parameter's name, converted to `T`."""

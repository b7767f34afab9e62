"""Sorts a function's parameters into data, resources and params. Done once, at planning."""

from __future__ import annotations

import builtins
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin

from msgspec import Struct

from tailrace.annotations import FromParams, Inject
from tailrace.plan.code import innermost
from tailrace.plan.sites import local_names

EMPTY: Any = inspect.Parameter.empty


class Parameter(Struct, frozen=True, kw_only=True):
    name: str
    type: Any = Any
    default: Any = EMPTY
    positional: bool = True
    inject: Inject | None = None
    is_param: bool = False
    check: Callable[[Any], object] | None = None  # Raises ConfigurationError for an unfit value.

    @property
    def required(self) -> bool:
        return self.default is EMPTY

    @property
    def is_plain(self) -> bool:
        return self.inject is None and not self.is_param


class Signature(Struct, frozen=True):
    parameters: tuple[Parameter, ...]
    returns: Any = Any
    takes_any_positional: bool = False
    takes_any_keyword: bool = False
    positional_only: frozenset[str] = frozenset()

    @property
    def plain(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.is_plain]


def signature_of(function: Callable[..., Any]) -> Signature:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some functions written in C do not say.
        returns = function if isinstance(function, type) else Any
        return Signature((), returns, takes_any_positional=True, takes_any_keyword=True)
    inner = innermost(function)
    module = sys.modules.get(getattr(inner, "__module__", None) or "builtins", builtins)
    scopes = (local_names(function), getattr(inner, "__globals__", vars(module)))
    bound = function.keywords if isinstance(function, partial) else {}
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    parameters = tuple(
        parameter_of(
            each.name,
            Any if each.name in bound else resolve(each.annotation, *scopes),
            each.default,
            positional=each.kind is not each.KEYWORD_ONLY,
        )
        for each in signature.parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    )
    return Signature(
        parameters,
        function if isinstance(function, type) else resolve(signature.return_annotation, *scopes),
        takes_any_positional=inspect.Parameter.VAR_POSITIONAL in kinds,
        takes_any_keyword=inspect.Parameter.VAR_KEYWORD in kinds,
        positional_only=frozenset(
            each.name for each in signature.parameters.values() if each.kind is each.POSITIONAL_ONLY
        ),
    )


def parameter_of(
    name: str, annotation: Any, default: Any = EMPTY, *, positional: bool = True
) -> Parameter:
    marked = next((each for each in options_of(annotation) if get_origin(each) is Annotated), None)
    inner, *marks = get_args(marked) or (annotation,)
    injects = [mark for mark in marks if isinstance(mark, Inject)]
    is_param = FromParams in marks
    if is_param and (constraints := [mark for mark in marks if mark is not FromParams]):
        inner = Annotated[inner, *constraints]
    return Parameter(
        name=name,
        type=inner if injects or is_param else annotation,
        default=default,
        positional=positional,
        inject=injects[-1] if injects else None,
        is_param=is_param,
    )


def options_of(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the annotation alone."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


class _Unknown(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return Any


def resolve(annotation: Any, *namespaces: Mapping[str, Any]) -> Any:
    """An annotation as an object. A name that only type checkers can see counts as `Any`."""
    scope = ChainMap[str, Any](*namespaces, vars(builtins), _Unknown())  # type: ignore[arg-type]
    while isinstance(annotation, str | ForwardRef):
        try:
            text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
            annotation = eval(text, {}, scope)
        except (AttributeError, TypeError, SyntaxError):
            return Any
    return Any if annotation is EMPTY else NoneType if annotation is None else annotation


def describe(annotation: Any) -> str:
    if annotation is NoneType:
        return "None"
    if len(options := options_of(annotation)) > 1:
        return " | ".join(map(describe, options))
    if isinstance(origin := get_origin(annotation), type):
        arguments = [describe(each) for each in get_args(annotation)]
        return f"{origin.__name__}[{', '.join(arguments[:8])}{', ...' * (len(arguments) > 8)}]"
    if annotation is Ellipsis:
        return "..."
    return annotation.__name__ if isinstance(annotation, type) else repr(annotation)

"""Says what a callable is, without calling it."""

import inspect
from collections.abc import Mapping
from functools import partial
from hashlib import blake2b
from types import MethodType
from typing import Any


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=8).hexdigest()


def frozen(option: Any) -> object:
    """Options as tuples, into which `Reach` looks."""
    if isinstance(option, Mapping):
        return tuple((key, frozen(option[key])) for key in sorted(option, key=str))
    return tuple(map(frozen, option)) if isinstance(option, list) else option


def innermost(function: Any) -> Any:
    """The plain function behind decorators, partials, methods and callable objects."""
    while True:
        function = inspect.unwrap(function)
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif not isinstance(function, type) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            return function


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def source_of(function: Any) -> str | None:
    code = getattr(innermost(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else None


def is_async(function: Any) -> bool:
    inner = innermost(function)
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, inner)
    )


def is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def starts_async(function: Any) -> bool:
    """Whether a call runs none of its code yet, which is not so for a `def` around a coroutine."""
    while isinstance(function, partial):
        function = function.func
    outermost = (function, type(function).__call__)
    return any(
        inspect.iscoroutinefunction(it) or inspect.isasyncgenfunction(it) for it in outermost
    )

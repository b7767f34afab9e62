"""Flows: steps wired by operators. An operator runs nothing; it adds a case to a description."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from types import FrameType, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Protocol,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from tailrace.diagnostics import ValidationReport
from tailrace.engine.request import NO_INPUT, RunOptions
from tailrace.engine.result import RunResult
from tailrace.engine.runtime import Runtime
from tailrace.errors import badly_defined, with_article
from tailrace.plan import planner
from tailrace.plan.blueprint import Blueprint
from tailrace.plan.code import name_of
from tailrace.plan.model import Plan
from tailrace.plan.sites import Site, site_of
from tailrace.profile import Profile

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
Ts = TypeVarTuple("Ts")


class Flow(Generic[In, Out]):
    """Takes one value and gives one."""

    def __init__(self, *parts: Flow[Any, Any]) -> None:
        for part in parts:
            if not isinstance(part, Flow):
                remedy = "Put @node on a function to make it one."
                if isinstance(part, list | tuple | set):
                    remedy = "To run steps side by side, join them with &, as in a >> (b & c)."
                raise badly_defined(
                    "A flow is built of nodes and other flows, and this is "
                    f"{with_article(type(part))}. {remedy}"
                )
        self._parts = parts
        self._home = _caller().f_globals

    def __rshift__(self, other: Flow[Out, C]) -> Flow[In, C]:
        """Feed this flow's value to the other."""
        return Chain(self, other)

    @overload
    def __and__(self: Flow[A, B], other: Fan[A, *Ts]) -> Fan[A, B, *Ts]: ...
    @overload
    def __and__(self: Flow[A, B], other: Flow[A, C]) -> Fan[A, B, C]: ...
    def __and__(self, other: Any) -> Any:
        """Give both the same input, run them side by side, and yield one flat tuple."""
        return Fan(self, other)

    def __mul__(self, other: Flow[C, D]) -> Flow[tuple[In, C], tuple[Out, D]]:
        """Give each its half of a pair, and yield a pair."""
        return Pair(self, other)

    if not TYPE_CHECKING:  # These only explain the mistake, which type checkers must still see.

        def __rrshift__(self, other: object) -> object:
            return Flow(other, self)

        __rand__ = __rmul__ = __rrshift__

    def each(self, *, limit: int = 8) -> Flow[Sequence[In], list[Out]]:
        """Run once for each item of a list, `limit` at a time, and yield a list in item order."""
        return Each(self, limit)

    def named(
        self, name: str, *, version: str | None = None, callbacks: Mapping[str, Any] | None = None
    ) -> Flow[In, Out]:
        """Set the pipeline's id and hooks. Inside `&`, a named fan stays one part."""
        return Named(self, name, version, callbacks or {})

    def tree(self) -> str:
        """An outline of the flow, with the id and source of each step."""
        from tailrace.authoring.flow_wiring import outline

        return outline(self)

    def blueprint(self) -> Blueprint:
        from tailrace.authoring.flow_wiring import wire_flow

        return wire_flow(self)

    def validate(self, profile: Profile | None = None) -> ValidationReport:
        """Every problem at once. With a profile, its resources are checked too."""
        return planner.validate(self, profile)

    def plan(self, profile: Profile | None = None) -> Plan:
        return planner.make_plan(self, profile or Profile())

    def run(
        self, value: In = NO_INPUT, /, profile: Profile | None = None, **options: Unpack[RunOptions]
    ) -> RunResult[Out]:
        """Run it, or resume it if `run_id` has been used before."""
        with Runtime.for_one_run(profile) as runtime:
            return runtime.run(self, value, **options)

    async def arun(
        self, value: In = NO_INPUT, /, profile: Profile | None = None, **options: Unpack[RunOptions]
    ) -> RunResult[Out]:
        async with Runtime.for_one_run(profile) as runtime:
            return await runtime.arun(self, value, **options)

    def _result(self, value: In) -> Out:
        """Never called. It shows type checkers what `Runtime.run` takes and gives."""
        raise NotImplementedError


class Node(Flow[In, Out]):
    """One step. Calling it calls its function, with no log, retries or hooks."""

    def __init__(self, function: Callable[..., Any], name: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.__wrapped__, self.__name__, self.__doc__ = function, name, function.__doc__
        self._options = options
        self._site = site_of(function) or Site(function, _caller())

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """As a method, it is bound like one."""
        if instance is None:
            return self
        return type(self)(MethodType(self.__wrapped__, instance), self.__name__, self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<node {self.__name__}>"


class Chain(Flow[Any, Any]):
    pass


class Pair(Flow[Any, Any]):
    pass


class Tap(Flow[Any, Any]):
    pass


class Fan(Flow[In, tuple[*Ts]]):
    @overload  # type: ignore[override]
    def __and__(self: Fan[A, *Ts], other: Fan[A, *tuple[Any, ...]]) -> Fan[A, *tuple[Any, ...]]: ...
    @overload
    def __and__(self: Fan[A, *Ts], other: Flow[A, C]) -> Fan[A, *Ts, C]: ...
    def __and__(self, other: Any) -> Any:
        return Fan(self, other)


class Each(Flow[Any, Any]):
    def __init__(self, body: Flow[Any, Any], limit: int) -> None:
        if type(limit) is not int or limit < 1:
            raise badly_defined(f"The limit of .each() is a count of at least 1, not {limit!r}.")
        super().__init__(body)
        self._limit = limit


class Named(Flow[Any, Any]):
    def __init__(
        self, flow: Flow[Any, Any], name: str, version: str | None, callbacks: Mapping[str, Any]
    ) -> None:
        if not isinstance(callbacks, Mapping):
            raise badly_defined("`callbacks` must be a dict of hooks and functions.")
        super().__init__(flow)
        self._name, self._callbacks = _checked(name), callbacks
        self._version = None if version is None else str(version)


class When(Flow[A, A | B], Generic[A, B]):
    """Its parts are the test, the flow for yes, and perhaps the flow for no."""

    def otherwise(self, flow: Flow[A, C]) -> Flow[A, B | C]:
        if len(self._parts) > 2:
            raise badly_defined("This when() has its otherwise() already. Nest another when().")
        return When[Any, Any](*self._parts, flow)


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[A, ...], Coroutine[Any, Any, B]], /
    ) -> Node[A, B]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[A, ...], B], /) -> Node[A, B]: ...
    @overload
    def __call__(self, function: Callable[[], Coroutine[Any, Any, B]], /) -> Node[Any, B]: ...
    @overload
    def __call__(self, function: Callable[[], B], /) -> Node[Any, B]: ...


@overload
def node(
    function: Callable[Concatenate[A, ...], Coroutine[Any, Any, B]], /, **options: Any
) -> Node[A, B]: ...
@overload
def node(function: Callable[Concatenate[A, ...], B], /, **options: Any) -> Node[A, B]: ...
@overload
def node(function: Callable[[], Coroutine[Any, Any, B]], /, **options: Any) -> Node[Any, B]: ...
@overload
def node(function: Callable[[], B], /, **options: Any) -> Node[Any, B]: ...
@overload
def node(**options: Any) -> _Decorator: ...
def node(function: Any = None, /, **options: Any) -> Any:
    """Make a `def` or `async def` function a step. Keywords are its `name`, hooks and options."""
    if function is None:
        return partial(node, **options)
    if isinstance(function, Node):
        options = {"name": function.__name__, **function._options, **options}
        function = function.__wrapped__
    if not callable(function):
        raise badly_defined(
            f"@node takes a function, and keywords such as name=, not {function!r}."
        )
    name = options.pop("name", None) or name_of(function).strip("<>")
    return Node(function, _checked(name), options)


def tap(flow: Flow[A, Any]) -> Flow[A, A]:
    """Run a flow for its effect, then pass on the value that it was given."""
    return Tap(flow)


def when(test: Flow[A, bool] | Callable[[A], bool], flow: Flow[A, B]) -> When[A, B]:
    """Run `flow` if `test` holds for the value. With no `otherwise`, any other value passes on."""
    return When(test if isinstance(test, Flow) else node(test), flow)


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return frame


def _checked(name: str) -> str:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise badly_defined(f"A name is one line of text, which {name!r} is not.")
    return name

"""What all the functions of a plan must agree on: the types of params, and one event loop."""

from collections.abc import Iterable

from tailrace.diagnostics import Code, Diagnostic
from tailrace.plan.model import Call
from tailrace.plan.problems import Problem, Problems
from tailrace.plan.signatures import Parameter, describe
from tailrace.profile import AsyncLibrary

_ASYNC_LIBRARY_OF: dict[str, AsyncLibrary] = {
    **dict.fromkeys(("asyncio", "aiohttp", "aiosqlite", "asyncpg", "aiokafka"), "asyncio"),
    "trio": "trio",
}


def agreed_params(
    declared: Iterable[Parameter], calls: Iterable[Call], problems: Problems
) -> dict[str, Parameter]:
    """By name. One is required if any function requires it."""
    params = {param.name: param for param in declared}
    for call in calls:
        for param in call.params:
            first = params.setdefault(param.name, param)
            if first.type != param.type:
                message = (
                    f"The param {param.name!r} is declared both as {describe(first.type)} and, "
                    f"in {call.name}(), as {describe(param.type)}."
                )
                problem = Problem(Code.MISMATCH, message, "Give it one type.")
                problems.add(problem.diagnostic, source=call.source)
            elif param.required:
                params[param.name] = param
    return params


def agreed_async_library(calls: Iterable[Call], problems: Problems) -> AsyncLibrary | None:
    """The one that their coroutines refer to, if they refer to any."""
    evidence: dict[AsyncLibrary, Call] = {}
    for call in calls:
        if call.is_async:
            for package in call.reach.packages & _ASYNC_LIBRARY_OF.keys():
                evidence.setdefault(_ASYNC_LIBRARY_OF[package], call)
    if len(evidence) < 2:
        return next(iter(evidence), None)
    problems.add(
        Diagnostic(
            code=Code.MIXED_ASYNC,
            message=f"{evidence['asyncio'].name}() refers to asyncio and "
            f"{evidence['trio'].name}() to trio, but a run's coroutines share one event loop.",
            remedy="Write them for one library or for anyio. If one of them only mentions "
            'the other library, set execution={"async_library": ...} in the profile.',
            source=evidence["trio"].source,
        )
    )
    return None

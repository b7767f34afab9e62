"""Gets the resource out of whatever a provider returned: a value, a generator or a manager.

A generator that only writes `yield client; client.close()` must close after a failure too. So an
error is raised at its `yield` only if that is inside a `try` or a `with`, ready to see it.
"""

import dis
import inspect
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

_NO_ERROR = (None, None, None)


def needs_loop(made: object) -> bool:
    only_async = hasattr(made, "__aenter__") and not hasattr(made, "__enter__")
    return only_async or inspect.iscoroutine(made) or inspect.isasyncgen(made)


def enter(stack: ExitStack | AsyncExitStack, made: Any) -> Any:
    if not inspect.isgenerator(made):
        return stack.enter_context(made) if hasattr(made, "__enter__") else made
    manager = contextmanager(lambda: made)()
    value = manager.__enter__()
    ready = made.gi_yieldfrom is not None or _is_guarded(made.gi_frame)
    stack.push(lambda *error: manager.__exit__(*(error if ready else _NO_ERROR)))
    return value


async def enter_on_loop(stack: AsyncExitStack, made: Any) -> Any:
    if inspect.iscoroutine(made):
        made = await made
    if hasattr(made, "__aenter__"):
        return await stack.enter_async_context(made)
    if not inspect.isasyncgen(made):
        return enter(stack, made)
    manager = asynccontextmanager(lambda: made)()
    value = await manager.__aenter__()
    ready = _is_guarded(made.ag_frame)
    stack.push_async_exit(lambda *error: manager.__aexit__(*(error if ready else _NO_ERROR)))
    return value


def _is_guarded(frame: Any) -> bool:
    code = frame.f_code
    return any(
        entry.start <= frame.f_lasti < entry.end
        and dis.opname[code.co_code[entry.target]] == "PUSH_EXC_INFO"
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    )

"""What providers share, above all serving plain functions, asyncio and trio alike."""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar, cast

import sniffio

from tailrace.errors import ConfigurationError

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")


def capable_of(*capabilities: str) -> Callable[[T], T]:
    def declare(provider: T) -> T:
        vars(provider)["capabilities"] = frozenset(capabilities)
        return provider

    return declare


def refuse_split_password(*parts: str | None) -> None:
    """An `@` in these parts of a URL means that they, and so errors, hold part of a password."""
    if any("@" in part for part in parts if part):
        raise ConfigurationError(
            "The option 'url' is malformed. Percent-encode any special character in its password."
        )


def in_coroutine() -> bool:
    try:
        sniffio.current_async_library()
    except sniffio.AsyncLibraryNotFoundError:
        return False
    return True


async def in_thread(work: Callable[[], T]) -> T:
    """Run blocking work off the loop. Cancelling abandons it, so that timeouts are on time."""
    if sniffio.current_async_library() == "trio":
        import trio

        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    import asyncio

    return await asyncio.to_thread(work)


def awaitable(
    method: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]]:
    """The async twin of a blocking method."""

    async def twin(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(partial(method, self, *args, **kwargs))

    return twin


def done() -> Awaitable[None]:
    """The result of a call that has had its effect, and that its caller may or may not await."""
    # A plain function gets None, which it may return as a callback's result.
    return _Done() if in_coroutine() else cast(Awaitable[None], None)


class _Done(Coroutine[Any, Any, None]):
    """A finished coroutine. Unlike a native one, it does not warn if it is never awaited."""

    def __await__(self) -> Generator[Any, Any, None]:
        yield from ()

    def send(self, value: object) -> NoReturn:
        raise StopIteration

    def throw(self, error: Any, *details: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        return None

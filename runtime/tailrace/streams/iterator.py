"""The `iterator` plugin: records from an async iterator, which cannot be asked for them again."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import AsyncIterable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from tailrace.assets.base import Source, Subscription
from tailrace.copies import as_it_is_now
from tailrace.errors import ConfigurationError, PermanentError, with_article
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.options import parse_options
from tailrace.plan.reach import Reach
from tailrace.profile import AsyncLibrary

if TYPE_CHECKING:
    from tailrace.engine.loops import Loop
    from tailrace_contracts import Contract

CLOSING_SECONDS = 5


class IteratorOptions(Struct, frozen=True):
    plugin: str
    records: Any


def source(given: Mapping[str, object], where: str) -> Source:
    records = parse_options(IteratorOptions, given, where).records
    if not (isinstance(records, AsyncIterable) or callable(records)):
        raise ConfigurationError(
            f"{where}: 'records' must be an async iterator, or a function that gives one. This "
            f"is {with_article(type(records))}."
        )
    return IteratorSource(records, where)


class IteratorSource(Subscription):
    replayable = False

    def __init__(self, records: Any, where: str) -> None:
        self._records, self._where = records, where

    @property
    def location(self) -> str:
        return f"{self._where}, an iterator"

    @property
    def async_library(self) -> AsyncLibrary | None:
        """The one that its code refers to."""
        packages = Reach(self._records).packages
        return "asyncio" if "asyncio" in packages else "trio" if "trio" in packages else None

    def subscribe(self, contract: Contract) -> Reader:
        raise ConfigurationError(
            f"{self._where} is an iterator, which only a stream can read. Use stream() or "
            "`tailrace stream`."
        )

    def start(self, contract: Contract, loop: Loop, capacity: int) -> Reader:
        return _IteratorReader(self._records, contract, loop, capacity)


class _IteratorReader(Reader):
    """A task on the users' loop fills a buffer. Records leave it when a mark has passed them."""

    poll_seconds = 0.005

    def __init__(self, records: Any, contract: Contract, loop: Loop, capacity: int) -> None:
        self._contract, self._loop, self._capacity = contract, loop, capacity
        self._name = os.urandom(4).hex()  # The marks of other lives say nothing about this one.
        self._buffer: list[object] = []
        self._passed = 0
        self._lock = threading.Lock()
        self._room: Future[None] | None = None
        self._error: Exception | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._is_closing = False
        self._filling = loop.spawn(lambda: self._fill(records))

    @property
    def has_ended(self) -> bool:  # type: ignore[override]
        return self._filling.done()

    def fullness(self, mark: Mark, size: Size) -> float | None:
        waiting = len(self._beyond(mark, size.rows))
        # With an iterator, only its end shows that nothing more is waiting.
        return waiting / size.rows if waiting or self.has_ended else None

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        from tailrace.rows.records import from_records

        records = self._beyond(mark, size.rows if size else None)
        after = replace(mark, offsets={self._name: self._passed + len(records)})
        return Haul([from_records(records, self._contract)], lambda valid: after)

    def close(self) -> None:
        self._is_closing = True
        with suppress(RuntimeError, TimeoutError):  # Its loop has ended, or it will not stop.
            self._loop.call_soon(lambda: self._interrupt())
            self._filling.exception(CLOSING_SECONDS)

    def _beyond(self, mark: Mark, limit: int | None) -> list[object]:
        error = self._error  # First: once it is set, the buffer is complete.
        with self._lock:
            if (spent := mark.offsets.get(self._name, 0) - self._passed) > 0:
                del self._buffer[:spent]
                self._passed += spent
                room, self._room = self._room, None
                if room:
                    room.set_result(None)
            records = self._buffer[:limit]
        if error and not records:
            raise error
        return records

    async def _fill(self, records: Any) -> None:
        try:
            if self._loop.library == "trio":
                import trio

                with trio.CancelScope() as scope:
                    self._interrupt = scope.cancel
                    await self._pull(records)
            else:
                import asyncio

                task = asyncio.current_task()
                assert task is not None
                self._interrupt = task.cancel
                await self._pull(records)
        except Exception as error:
            self._error = error
        finally:
            self._interrupt = lambda: None

    async def _pull(self, given: Any) -> None:
        from tailrace.engine.loops import settled

        records = given if isinstance(given, AsyncIterable) else given()
        iterable = await records if inspect.isawaitable(records) else records
        if not isinstance(iterable, AsyncIterable):
            raise PermanentError(
                f"The asset's 'records' gave {with_article(type(iterable))}, and must give an "
                "async iterator. Write it as an `async def` that yields each record."
            )
        iterator = aiter(iterable)
        try:
            while not self._is_closing:
                record = await anext(iterator, self)
                if record is self:
                    return
                with self._lock:
                    self._buffer.append(as_it_is_now(record))
                    is_full = len(self._buffer) >= 2 * self._capacity
                    room = self._room = Future() if is_full else None
                if room:
                    await settled(room)
        finally:
            if records is not given and inspect.isasyncgen(iterator):  # The other is the caller's.
                await iterator.aclose()

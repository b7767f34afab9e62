"""Hands committed events to readers, none of whom can hold up a run."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Self
from weakref import WeakSet

from tailrace.core.events import Event
from tailrace.core.state import State
from tailrace.engine.loops import settled
from tailrace.engine.observers import Observer
from tailrace.errors import ConfigurationError


class LiveEvents:
    """Iterate under trio or asyncio. It ends when its Runtime closes."""

    def __init__(self, buffer: int) -> None:
        if not isinstance(buffer, int) or buffer < 1:
            raise ConfigurationError(f"`buffer` is a number of events, 1 or more, not {buffer!r}.")
        self.missed = 0
        """How many events were dropped, oldest first, for want of room. The log has them all."""
        self._events: deque[Event] = deque(maxlen=buffer)
        self._lock = threading.Lock()
        self._news: Future[None] | None = None
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while True:
            with self._lock:
                if self._events:
                    return self._events.popleft()
                if self._ended:
                    raise StopAsyncIteration
                news = self._news = self._news or Future()
            await settled(news)

    def offer(self, events: Sequence[Event], *, last: bool = False) -> None:
        with self._lock:
            expected = len(self._events) + len(events)
            self._events += events
            self.missed += expected - len(self._events)
            self._ended |= last
            news, self._news = self._news, None
        if news:
            news.set_result(None)


class Feed(Observer):
    def __init__(self) -> None:
        self._readers: WeakSet[LiveEvents] = WeakSet()
        self._lock = threading.Lock()
        self._closed = False

    def subscribe(self, reader: LiveEvents) -> None:
        with self._lock:
            self._readers = self._readers | {reader}  # A new set: a run may be going through it.
        reader.offer((), last=self._closed)

    def as_observers(self) -> list[Observer]:
        return [self] if self._readers else []

    def committed(self, state: State, events: Sequence[Event]) -> None:
        for reader in self._readers:
            reader.offer(events)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for reader in self._readers:
            reader.offer((), last=True)

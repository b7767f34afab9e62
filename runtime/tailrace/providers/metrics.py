"""Numbers that steps and callbacks publish."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping

import msgspec

from tailrace.providers.support import capable_of, done


class Metrics(ABC):
    @abstractmethod
    def publish(
        self, name: str, value: float = 1, *, tags: Mapping[str, object] | None = None
    ) -> Awaitable[None]:
        """Record a value. Await it in a coroutine; in a plain function, just call it."""


class Measurement(msgspec.Struct, frozen=True):
    name: str
    value: float
    tags: dict[str, object]


class InMemoryMetrics(Metrics):
    """Keeps what it is given. To read it after a run, bind your own as `{"value": metrics}`."""

    def __init__(self) -> None:
        self.published: list[Measurement] = []

    def publish(
        self, name: str, value: float = 1, *, tags: Mapping[str, object] | None = None
    ) -> Awaitable[None]:
        self.published.append(Measurement(name, value, dict(tags or {})))
        return done()

    def total(self, name: str) -> float:
        return sum(each.value for each in self.published if each.name == name)


@capable_of("async")
def in_memory_metrics() -> InMemoryMetrics:
    return InMemoryMetrics()

"""While a query's consumer is held up, polars reads a dozen batches on for each core."""

from collections.abc import Iterable, Iterator
from threading import Event
from typing import TypeVar

T = TypeVar("T")


class Brake:
    """Lets that consumer stop the source at once."""

    def __init__(self) -> None:
        self._flowing: Event | None = None

    def connect(self, flowing: Event) -> None:
        self._flowing = flowing

    def on(self, batches: Iterable[T]) -> Iterator[T]:
        for batch in batches:
            if self._flowing:
                self._flowing.wait()
            yield batch

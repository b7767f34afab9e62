"""While a query's consumer is held up, polars reads a dozen batches on for each core."""

from collections.abc import Iterable, Iterator
from threading import Event
from typing import TypeVar

T = TypeVar("T")


class Brake:
    """Lets that consumer stop the source at once."""

    flowing: Event | None = None  # The consumer's, once there is one.

    def on(self, batches: Iterable[T]) -> Iterator[T]:
        for batch in batches:
            if self.flowing:
                self.flowing.wait()
            yield batch

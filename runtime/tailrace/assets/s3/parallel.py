"""Requests side by side. A pool would refuse them once the main thread has ended."""

from collections.abc import Callable, Sequence
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The results in order, or the first error. After that, no more items are begun."""
    waiting = iter(range(len(items)))
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def take_turns() -> None:
        try:
            while not errors and (at := next(waiting, None)) is not None:
                results[at] = work(items[at])
        except BaseException as error:
            errors.append(error)

    helpers = [Thread(target=take_turns, name="tailrace-s3", daemon=True) for _ in items[1:THREADS]]
    for helper in helpers:
        helper.start()
    take_turns()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[at] for at in range(len(items))]

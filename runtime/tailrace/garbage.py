import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_afterwards() -> Iterator[None]:
    """For making many objects that all stay. The collector would search them again and again."""
    if not gc.isenabled():  # Whoever turned it off may turn it on at any moment, in another thread.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()

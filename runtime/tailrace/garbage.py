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


def promote_all() -> None:
    """Call every object old. The collector would search them all twice before it did so."""
    if not gc.get_freeze_count():  # What the program has frozen must stay so.
        gc.freeze()
        gc.unfreeze()

"""Whose code a module is."""

import os
from functools import lru_cache
from pathlib import PurePath

OURS = ("tailrace", "tailrace_contracts", "tailrace_otel")
STANDARD_LIBRARY = str(PurePath(os.__file__).parent)


@lru_cache(maxsize=1024)
def package_of(module: str | None) -> str:
    """The top of a module's name. A part written in C, such as `_asyncio`, counts as its owner."""
    return (module or "builtins").partition(".")[0].removeprefix("_")

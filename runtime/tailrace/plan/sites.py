"""Where a function was made a step, which knows two things that the function itself does not.

One is the local names in its annotations, if those are still text. The other is the expression that
built it, if it is a partial, a method or a closure.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from tailrace.plan.code import innermost

_sites: WeakValueDictionary[int, Site] = WeakValueDictionary()


class Site:
    """Whoever makes one must keep it, for as long as `site_of` is to find it."""

    def __init__(self, function: object, frame: FrameType) -> None:
        self.function = function
        self.namespace = frame.f_globals
        self.code, self.offset = frame.f_code, frame.f_lasti
        self.local_names = local_names(function)
        _sites[id(function)] = self


def site_of(function: object) -> Site | None:
    return _sites.get(id(function))


def local_names(function: object) -> Mapping[str, Any]:
    """What the annotations of a nested function mean by the names of the functions around it."""
    inner = innermost(function)
    if not inspect.isfunction(inner) or "<locals>" not in inner.__qualname__:
        return {}
    texts = [each for each in inner.__annotations__.values() if isinstance(each, str)]
    wanted = set(re.findall(r"\w+", " ".join(texts)))
    found = dict(site.local_names) if (site := site_of(function)) else {}
    frame: FrameType | None = sys._getframe(1)
    while frame and wanted:
        encloses = inner.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if encloses and frame.f_globals is inner.__globals__:
            found = {name: frame.f_locals[name] for name in wanted & {*frame.f_locals}} | found
        frame = frame.f_back
    return found

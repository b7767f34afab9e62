"""Keeps JSON that is nested without end from a parser.

From Python 3.13, the parser may recurse further than the stacks of polars' threads allow, and so
would crash the process before it raised a RecursionError.
"""

import re
from itertools import accumulate

DEEPEST = 200

_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^\[\]{}"]++')


def shallow(text: str) -> str:
    """The text itself, unless it is too deep."""
    if len(text) > DEEPEST and text.count("[") + text.count("{") > DEEPEST:
        steps = (1 if bracket in "[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub("", text))
        if any(depth > DEEPEST for depth in accumulate(steps)):
            raise RecursionError
    return text

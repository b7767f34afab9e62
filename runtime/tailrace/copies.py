"""A generator may change what it has yielded and yield it again, so what is kept is a copy."""

from copy import copy, deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

_UNCHANGING = {NoneType, bool, int, float, str, bytes, Decimal, date, datetime, time}


def as_it_is_now(value: Any) -> Any:
    """What `deepcopy` gives, several times sooner for rows. What it refuses is given back."""
    try:
        return _copied(value)
    except Exception:  # It holds itself, or something like a connection.
        return value


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: it if type(it) in _UNCHANGING else _copied(it) for key, it in value.items()}
    if kind is list:
        return [it if type(it) in _UNCHANGING else _copied(it) for it in value]
    if not isinstance(value, Struct):
        return deepcopy(value)
    record = copy(value)
    for name in value.__struct_fields__:
        if type(field := getattr(value, name)) not in _UNCHANGING:
            force_setattr(record, name, _copied(field))
    return record

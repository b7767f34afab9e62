"""Stores a value as JSON from which the same value, of the same type, comes back.

What JSON has no word for is written as {"$": KIND, "v": PAYLOAD}. This is a file format. Loading
imports nothing, and builds only the kinds named here.
"""

from __future__ import annotations

import sys
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from math import isfinite
from pathlib import Path
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

import msgspec

from tailrace.engine import frames
from tailrace.errors import TailraceError
from tailrace.plan.origin import module_name
from tailrace.secrets import holds_secret

LARGEST_BYTES = 64 * 2**20
DEEPEST = 100
HOLDS_SECRET = "it contains a secret. Ask for that as a resource where it is used."

_PLAIN = frozenset({type(None), bool, int, str})
_TEXT = frozenset({str})
_AS_TEXT: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    float: ("float", repr, float),
    complex: ("complex", repr, complex),
    Decimal: ("decimal", str, Decimal),
    UUID: ("uuid", str, UUID),
    date: ("date", date.isoformat, date.fromisoformat),
    type(Path()): ("path", str, Path),
    bytes: ("bytes", lambda data: b64encode(data).decode(), b64decode),
}
_FROM_TEXT = {kind: parse for kind, _, parse in _AS_TEXT.values()}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
# By name and fields, which tell apart the classes that a factory such as `namedtuple` makes.
_shaped: WeakValueDictionary[tuple[str, ...], type] = WeakValueDictionary()
_recent: deque[type] = deque(maxlen=1000)  # A class that a step defines must outlive that step.
_met: ContextVar[dict[tuple[str, ...], type]] = ContextVar("tailrace.classes")  # In this value.

SaveFrame = Callable[[Any], str]  # Gives the file's path within the state folder.


class CannotStore(TailraceError):
    """A value would not come back from the log as it went in."""


def store(value: Any, save_frame: SaveFrame, what: str) -> str:
    """`what` names the value, to begin an error message with."""
    try:
        if type(value) not in _PLAIN:
            _met.set({})
            value = _pack(value, save_frame, DEEPEST)
        encoded = _encode(value)
        if len(encoded) > LARGEST_BYTES:
            raise CannotStore(f"it is over {LARGEST_BYTES >> 20} MB. Use a frame for rows.")
        if holds_secret(encoded):
            raise CannotStore(HOLDS_SECRET)
    except (CannotStore, UnicodeEncodeError) as error:
        fault = error if isinstance(error, CannotStore) else "it has text that is not Unicode."
        raise CannotStore(f"{what} cannot be stored: {fault}") from None
    return encoded.decode()


def load(text: str, folder: Path) -> Any:
    tree = _decode(text)
    return _unpack(tree, folder) if '"$"' in text else tree


def has_frames(text: str) -> bool:
    return '{"$":"frame"' in text


def frames_in(text: str) -> Iterator[str]:
    pending = [_decode(text)] if has_frames(text) else []
    while pending:
        tree = pending.pop()
        if type(tree) is dict and tree.get("$") == "frame":
            yield tree["v"][1]
        elif type(tree) in (dict, list):
            pending += tree.values() if type(tree) is dict else tree


# Stored values are joined and split as text, so that passing one on never builds it.


def of_rows(path: str) -> str:
    return _encode(_tagged("frame", ["polars.DataFrame", path])).decode()


def as_list(items: Iterable[str]) -> str:
    return f"[{','.join(items)}]"


def as_tuple(items: Iterable[str]) -> str:
    return f'{{"$":"tuple","v":{as_list(items)}}}'


def as_dict(names: Iterable[str], items: Iterable[str]) -> str:
    return _encode(dict(zip(names, map(msgspec.Raw, items), strict=True))).decode()


def split(text: str) -> list[str] | None:
    """The items of a list or a tuple. None for any other value."""
    items = text[len('{"$":"tuple","v":') : -1] if text.startswith('{"$":"tuple"') else text
    if not items.startswith("["):
        return None
    return [str(item, "utf-8") for item in msgspec.json.decode(items, type=list[msgspec.Raw])]


def _tagged(kind: str, payload: object) -> dict[str, object]:
    return {"$": kind, "v": payload}


def _pack(value: Any, save_frame: SaveFrame, room: int) -> object:
    kind = type(value)
    if kind in _PLAIN or (kind is float and isfinite(value)):
        return value
    if not room:
        raise CannotStore(f"it contains itself, or is nested more than {DEEPEST} deep.")

    is_object = kind is dict and "$" not in value and _TEXT.issuperset(map(type, value))
    items = value.values() if is_object else value
    if (kind is list or is_object) and _PLAIN.issuperset(map(type, items)):
        return value  # Most containers are like this, and need no call for each item.
    return _pack_parts(value, save_frame, room, is_object)


def _pack_parts(value: Any, save_frame: SaveFrame, room: int, is_object: bool) -> object:
    def pack(part: Any) -> object:
        return part if type(part) in _PLAIN else _pack(part, save_frame, room - 1)

    kind = type(value)
    if kind is list:
        return [*map(pack, value)]
    if is_object:
        return dict(zip(value, map(pack, value.values()), strict=True))
    if kind is dict:
        return _tagged("dict", [[pack(key), pack(item)] for key, item in value.items()])
    if kind is tuple:
        return _tagged("tuple", [*map(pack, value)])
    if kind in (set, frozenset):  # Sorted, so that equal inputs are equal text in every process.
        return _tagged(kind.__name__, sorted(map(pack, value), key=_encode))
    if kind in _AS_TEXT:
        name, to_text, _ = _AS_TEXT[kind]
        return _tagged(name, to_text(value))
    if kind in (datetime, time):
        naive = value.replace(tzinfo=None).isoformat()
        return _tagged(kind.__name__, [naive, value.fold, pack(_zone_of(value))])
    if kind is timedelta:
        return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if (fields := _fields_of(value)) is not None:
        return _tagged("object", [_remember(kind, fields), pack(fields)])
    if frame_kind := frames.kind_of(value):
        return _tagged("frame", [frame_kind, save_frame(value)])
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise CannotStore(
        f"it {'is' if room == DEEPEST else 'holds'} a value of type {name}. Use plain data, "
        "Structs, dataclasses, or polars or Arrow frames."
    )


def _zone_of(moment: datetime | time) -> str | timedelta | None:
    zone = moment.tzinfo
    if zone is None or isinstance(zone, timezone):
        return moment.utcoffset()
    from zoneinfo import ZoneInfo

    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    raise CannotStore(f"it has a time zone of type {type(zone).__name__}. Use zoneinfo.ZoneInfo.")


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if _is_dataclass(type(value)):
        import dataclasses

        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return fields | getattr(value, "__dict__", {})
    return None


def _is_dataclass(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__")


def _unpack(tree: Any, folder: Path) -> Any:
    if type(tree) is list:
        return [_unpack(item, folder) for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: _unpack(item, folder) for key, item in tree.items()}
    kind, payload = tree["$"], _unpack(tree["v"], folder)
    match kind:
        case "datetime" | "time":
            from zoneinfo import ZoneInfo

            text, fold, zone = payload
            naive = (datetime if kind == "datetime" else time).fromisoformat(text)
            tzinfo = None if zone is None else (ZoneInfo if type(zone) is str else timezone)(zone)
            return naive.replace(fold=fold, tzinfo=tzinfo)
        case "timedelta":
            return timedelta(*payload)
        case "object":
            name, fields = payload
            return _build(_shaped.get((name, *fields)) or class_named(name), fields)
        case "frame":
            return frames.read(payload[0], folder / payload[1])
    return (_COLLECTIONS.get(kind) or _FROM_TEXT[kind])(payload)


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, Enum):
        return kind(fields["value"])
    if issubclass(kind, tuple):
        return kind(**fields)
    assign: Callable[[Any, str, Any], None] = object.__setattr__
    if issubclass(kind, msgspec.Struct):
        built, assign = kind(**fields), msgspec.structs.force_setattr
    else:
        built = object.__new__(kind)
    for name, value in fields.items():  # As stored, whatever a `__post_init__` makes of them.
        assign(built, name, value)
    return built


def _remember(kind: type, fields: Iterable[str]) -> str:
    shape = (name_of(kind), *fields)
    if _met.get().setdefault(shape, kind) is not kind:
        raise CannotStore(f"it has two different classes named {shape[0]}. Rename one.")
    if _shaped.get(shape) is not kind:
        _shaped[shape] = kind
        _recent.append(kind)
    return shape[0]


def name_of(kind: type) -> str:
    module = sys.modules.get(kind.__module__)
    name = f"{module_name(vars(module)) if module else kind.__module__}:{kind.__qualname__}"
    if _classes.get(name) is not kind:
        _classes[name] = kind
    return name


def class_named(name: str) -> type:
    if name not in _classes:
        pending: list[type] = [object]
        for kind in pending:
            children: list[type] = type.__subclasses__(kind)
            pending += (child for child in children if child.__base__ is kind)
            buildable = issubclass(kind, Enum | msgspec.Struct) or _is_dataclass(kind)
            named_tuple = issubclass(kind, tuple) and hasattr(kind, "_asdict")
            if (buildable or named_tuple) and name.endswith(f":{kind.__qualname__}"):
                name_of(kind)
    if (found := _classes.get(name)) is None:
        raise TailraceError(
            f"A stored value is a {name}, and this process has no such class. Import its module."
        )
    return found

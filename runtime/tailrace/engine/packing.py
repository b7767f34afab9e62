"""Sends code to workers with cloudpickle, as Dask and Spark do. None of it is ever stored.

What a worker could import travels as its name, and the rest whole. cloudpickle needs help with
functions that hide behind a node, and with Structs, whose fields cannot be added after the fact.
"""

from __future__ import annotations

import io
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, lru_cache, partial, reduce
from importlib import import_module
from pathlib import Path
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any, get_type_hints
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
import msgspec

from tailrace.errors import ConfigurationError
from tailrace.plan.origin import module_name
from tailrace.plan.reach import Reach

_OPTIONS = ("frozen", "eq", "order", "array_like", "omit_defaults", "forbid_unknown_fields", "dict")

_registry_lock = threading.Lock()  # cloudpickle's list of modules to send whole is the process's.
# A class that arrives twice must come to one class, or `isinstance` would fail.
_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_arrived: WeakValueDictionary[str, type] = WeakValueDictionary()


def pack(thing: object) -> bytes:
    file = io.BytesIO()
    with _registry_lock, ExitStack() as undo:
        packer = _Packer(file, undo)
        packer.dump(thing)
        packer.dump(packer.script_classes[:])
    script = module_name(vars(sys.modules["__main__"]))
    return pickle.dumps((sorted(packer.folders), script, file.getvalue()))


@lru_cache(maxsize=256)
def unpack(packed: bytes, worker: str) -> Any:
    """`worker` is what the engine calls this process."""
    try:
        return _unpack(packed)
    except (ImportError, AttributeError) as error:
        raise ConfigurationError(
            f"This {worker} cannot load the step's code: {error}. Install the same code and "
            "packages on every machine, and restart the workers."
        ) from None


def _unpack(packed: bytes) -> Any:
    folders, script, payload = pickle.loads(packed)
    sys.path += [folder for folder in folders if folder not in sys.path and Path(folder).is_dir()]
    unpacker = pickle.Unpickler(io.BytesIO(payload))
    thing = unpacker.load()
    for kind in unpacker.load():  # Stored values name a class by its module, which is not our main.
        kind.__module__ = f"__main__:{script}"
        sys.modules.setdefault(kind.__module__, ModuleType(script))
    return thing


def travels_by_name(thing: Any) -> bool:
    found = _find(thing)
    return found is thing or (_is_node(found) and found.__wrapped__ is thing)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, undo: ExitStack) -> None:
        super().__init__(file)
        self.folders: set[str] = set()  # From which modules were imported here.
        self.script_classes: list[type] = []
        self._undo = undo

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            self._meet(thing.__name__)
        elif isinstance(thing, type | FunctionType):
            self._meet(thing.__module__)
            if isinstance(thing, type) and thing.__module__ == "__main__":
                self.script_classes.append(thing)
            if isinstance(thing, msgspec.StructMeta) and not travels_by_name(thing):
                return _reduce_struct(thing)
            if _find(thing) is not thing and travels_by_name(thing):
                return _function_of_node, (thing.__module__, thing.__qualname__)
        elif _is_node(thing):
            return _same, (thing.__wrapped__,)
        elif isinstance(thing, msgspec.Meta):
            return partial(msgspec.Meta, **dict(thing.__rich_repr__())), ()
        elif isinstance(thing, Reach):
            return _same, (None,)  # Only planning reads it, and it refers to much else.
        elif isinstance(thing, MappingProxyType):
            return dict, (dict(thing),)
        return super().reducer_override(thing)

    def _meet(self, name: str | None) -> None:
        package = sys.modules.get(str(name).partition(".")[0])
        if package is None or name not in sys.modules or name == "__main__":
            return
        if not _is_importable(package.__name__):
            if name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self._undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        elif place := next(iter(getattr(package, "__path__", ())), vars(package).get("__file__")):
            self.folders.add(str(Path(place).parent))


@cache
def _is_importable(package: str) -> bool:
    return package != "__main__" and any(
        finder.find_spec(package, None) for finder in sys.meta_path
    )


def _find(thing: Any) -> Any:
    """What a worker would get by importing the name of a function or a class."""
    name = str(getattr(thing, "__module__", None))
    if name in sys.modules and _is_importable(name.partition(".")[0]):
        with suppress(AttributeError):
            return reduce(getattr, thing.__qualname__.split("."), sys.modules[name])
    return None


def _is_node(thing: object) -> bool:
    return type(thing).__module__ == "tailrace.authoring.flow" and hasattr(thing, "__wrapped__")


def _function_of_node(module: str, name: str) -> Any:
    found: Any = reduce(getattr, name.split("."), import_module(module))
    return found.__wrapped__


def _same(thing: object) -> object:
    return thing


def _reduce_struct(kind: Any) -> tuple[object, ...]:
    names = kind.__struct_fields__
    annotations = dict(kind.__annotations__)
    with suppress(NameError):  # The names in postponed annotations mean nothing on a worker.
        scope = getattr(kind, "__defining_scope__", None)
        hints = get_type_hints(kind, localns=scope, include_extras=True)
        annotations = {name: hints[name] for name in annotations}
    defaults = dict(zip(reversed(names), reversed(kind.__struct_defaults__), strict=False))
    fields = {
        name: {"name": encoded, **_default_of(defaults.get(name, msgspec.NODEFAULT))}
        for name, encoded in zip(names, kind.__struct_encode_fields__, strict=True)
        if name in annotations
    }
    config = kind.__struct_config__
    options = {name: getattr(config, name) for name in (*_OPTIONS, "weakref", "tag", "tag_field")}
    options["kw_only"] = not fields.keys() <= set(kind.__match_args__)
    members = {
        name: member
        for name, member in vars(kind).items()
        if (isinstance(member, FunctionType) or not _is_generated(name, member))
    }
    members |= {"__annotations__": annotations, "__qualname__": kind.__qualname__}
    token = _tokens.setdefault(kind, uuid4().hex)
    outline = (token, type(kind), kind.__name__, kind.__bases__, fields, options)
    return _outline_struct, (*outline, "__post_init__" in members), members, None, None, _fill


def _default_of(default: Any) -> dict[str, Any]:
    if type(default).__name__ == "Factory":
        return {"default_factory": default.factory}
    return {} if default is msgspec.NODEFAULT else {"default": default}


def _is_generated(name: str, member: object) -> bool:
    made = ("__slots__", "__match_args__", "__dict__", "__weakref__", "__defining_scope__")
    is_slot = isinstance(member, MemberDescriptorType)
    return is_slot or name in made or name.startswith(("__struct_", "__msgspec_"))


def _outline_struct(
    token: str,
    metaclass: type,
    name: str,
    bases: tuple[type, ...],
    fields: dict[str, dict[str, Any]],
    options: dict[str, Any],
    has_post_init: bool,
) -> type:
    namespace: dict[str, Any] = {field: msgspec.field(**how) for field, how in fields.items()}
    namespace["__annotations__"] = dict.fromkeys(fields, Any)
    if has_post_init:  # msgspec looks for it only now, so this stands in and calls the real one.
        namespace["__post_init__"] = lambda self: kind.__post_init__(self)
    make: Callable[..., Any] = msgspec.StructMeta.__new__
    kind: Any = _arrived.setdefault(token, make(metaclass, name, bases, namespace, **options))
    return kind  # type: ignore[no-any-return]


def _fill(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)

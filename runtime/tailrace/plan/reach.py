"""Finds all of the user's own code that a function leads to, and takes its fingerprint."""

from __future__ import annotations

import ast
import dis
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache, partial
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from itertools import islice
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from msgspec import Struct

from tailrace.packages import OURS, STANDARD_LIBRARY, package_of
from tailrace.plan.code import digest, innermost
from tailrace.plan.sites import Site
from tailrace.plan.statements import Definition, first_argument, source_in
from tailrace.secrets import Secret

_CONSTANTS = (str, bytes, int, float, complex, type(None), Decimal, date, time, timedelta, Enum)
_DATA = (*_CONSTANTS, PurePath, dict, list, tuple, set, frozenset)
_METHODS = (FunctionType, staticmethod, classmethod, property, cached_property)
_BUILT_IN = set(map(package_of, sys.builtin_module_names))
_CHECKS = {"hasattr", "isinstance", "AttributeError"}
_BY_NAME = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR")
_LARGEST_REGISTRY = 1000

Namespace = Mapping[str, Any]


class Reach:
    """Other installed packages are not entered."""

    def __init__(self, root: object, *more: object, site: Site | None = None) -> None:
        self._package = package_of(getattr(innermost(root), "__module__", None))
        self.attributes: set[str] = set()  # Those that the code takes from its arguments.
        self.packages: set[str] = set()  # The libraries that it refers to.
        self.functions: set[object] = set()
        self.modules: set[str] = set()
        self._variables: list[tuple[Namespace, str]] = []  # The globals that it refers to.
        self._objects: list[object] = []  # Those whose state the fingerprint leaves out.
        self._handed_on: set[str] = set()  # Any part of a module by such a name may be used.
        self._parts: list[object] = []
        self._seen: dict[object, object] = {}
        pending = [root, *more]
        if site and (not isinstance(root, FunctionType) or root.__closure__):
            pending += self._built_at(site)
        while pending:
            pending.extend(self._visit(pending.pop()))
        self.fingerprint = digest(*self._parts)
        """Changes with the code, but not with comments, docstrings, layout or mutable state."""
        del self._parts, self._seen, self._handed_on

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_variables": [], "_objects": []}  # Or they would travel to a worker.

    def data(self) -> Iterator[object]:
        """Its globals that are plain data, and the objects that it is bound to or closes over."""
        values = (namespace.get(name) for namespace, name in self._variables)
        yield from (value for value in values if isinstance(value, _DATA))
        yield from self._objects

    def _visit(self, value: object) -> Iterator[object]:
        if isinstance(value, (*_CONSTANTS, PurePath, Secret)):
            self._parts.append(repr(value))
        elif isinstance(value, tuple):
            yield from value
        elif isinstance(value, frozenset):
            self._parts.append(sorted(map(repr, value)))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield from self._visit_object(value)

    def _visit_object(self, value: object) -> Iterator[object]:
        if isinstance(value, partial):
            yield value.func, value.args, tuple(value.keywords.items())
        elif isinstance(value, MethodType):
            yield value.__func__, value.__self__
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property | cached_property):
            yield value.fget if isinstance(value, property) else value.func
        elif isinstance(value, ModuleType):
            yield from self._visit_module(value)
        elif type(value) in (dict, list):
            self._objects.append(value)
            yield from _registered(value)
        elif isinstance(value, FunctionType) and self._is_users(value.__globals__):
            yield from self._visit_function(value)
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):
            yield wrapped, *_registered(inspect.getattr_static(value, "registry", ()))
        elif isinstance(value, type):
            yield from self._visit_class(value)
        elif not inspect.isroutine(value):
            self._objects.append(value)
            yield type(value)
        elif (module := getattr(value, "__module__", None) or "builtins") != "builtins":
            self.packages.add(package_of(module))
            self._parts.append(getattr(value, "__qualname__", ""))
        else:  # Such as the `get` of a dict.
            self._objects.append(getattr(value, "__self__", None))

    def _visit_module(self, module: ModuleType) -> Iterator[object]:
        """All of it counts, since there is no telling what is taken from a module as a value."""
        self.packages.add(package_of(module.__name__))
        if self._is_users(namespace := vars(module)):
            self.modules.add(module.__name__)
            variables = source_in(namespace.get("__file__")).variables
            names = sorted(name for name, it in [*namespace.items()] if callable(it))
            self._handed_on.update(variables)
            yield from self._globals(namespace, [*names, *variables], ())

    def _visit_class(self, kind: type) -> Iterator[object]:
        self.packages.add(package_of(kind.__module__))
        namespace = vars(sys.modules.get(kind.__module__, sys))
        if self._is_users(namespace):
            self.modules.add(kind.__module__)
            body = source_in(namespace.get("__file__")).classes.get(kind.__name__, Definition())
            yield tuple(inspect.get_annotations(kind)), kind.__bases__
            yield from (each for each in vars(kind).values() if isinstance(each, _METHODS))
            yield from self._defined(namespace, body, body.mentions)

    def _visit_function(self, function: FunctionType) -> Iterator[object]:
        self.functions.add(function)
        self.modules.add(function.__module__)
        reading = _read(function.__code__)
        self._parts.append(reading.fingerprint)
        self._handed_on |= reading.handed_on
        self.attributes.update(name for _, name in reading.attributes)
        yield function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if name not in reading.assigned and cell != CellType():
                yield cell.cell_contents
        for module in reading.imports:
            self._import(_absolute(module, function.__globals__))
        yield from self._globals(function.__globals__, reading.names, reading.names)

    def _globals(
        self, namespace: Namespace, names: Iterable[str], attributes: Iterable[str]
    ) -> Iterator[object]:
        """Follow names in a module, and `attributes` in any of the user's modules among them."""
        variables = source_in(namespace.get("__file__")).variables
        for name in names:
            if name not in namespace:
                continue
            value = namespace[name]
            if isinstance(value, ModuleType) and self._is_users(vars(value)):
                self.modules.add(value.__name__)
                others = [each for each in attributes if each != name]
                yield from self._globals(vars(value), others, others)
                if name in self._handed_on:
                    yield value
            if (id(namespace), name) in self._seen:
                continue
            self._seen[id(namespace), name] = None
            self._variables.append((namespace, name))
            definition = variables.get(name, Definition())
            yield from self._defined(namespace, definition, attributes)
            for module, original in (*definition.imported_from, *_starred(variables, name)):
                home = sys.modules.get(_absolute(module, namespace))
                if home and self._is_users(vars(home)):
                    self.modules.add(home.__name__)
                    yield from self._globals(vars(home), [original], attributes)
            if isinstance(value, ModuleType):
                self.packages.add(package_of(value.__name__))
            elif callable(value) or isinstance(value, dict | list):
                yield value
            elif self._is_users(vars(sys.modules.get(type(value).__module__, sys))):
                yield type(value)

    def _defined(
        self, namespace: Namespace, definition: Definition, attributes: Iterable[str]
    ) -> Iterator[object]:
        self._parts.append(definition.text)
        self._handed_on.update(definition.handed_on)
        return self._globals(namespace, definition.mentions, [*attributes, *definition.attributes])

    def _built_at(self, site: Site) -> Iterator[object]:
        expression = first_argument(site.code, site.offset)
        return self._defined(site.namespace, expression, expression.mentions)

    def _import(self, module: str) -> None:
        """A module that a function imports may not be loaded yet, so all its source counts."""
        self.packages.add(package_of(module))
        path = None
        for part in module.split("."):
            spec = PathFinder.find_spec(part, path)
            if spec is None or not self._is_users({"__name__": module, "__file__": spec.origin}):
                return
            self._parts.append(ast.dump(source_in(spec.origin).tree))
            path = list(spec.submodule_search_locations or ())

    def _is_users(self, namespace: Namespace) -> bool:
        package, file = package_of(namespace.get("__name__")), namespace.get("__file__") or ""
        if package in OURS:
            return False
        if "site-packages" in file or "dist-packages" in file:
            return package == self._package
        return not file.startswith(STANDARD_LIBRARY) if file else package not in _BUILT_IN


def attributes_taken(function: object, parameter: str) -> set[str]:
    """What a function's own code takes from an argument, unless it may check for them first."""
    if not isinstance(function, FunctionType):
        return set()
    reading = _read(function.__code__)
    if _CHECKS.intersection(reading.names):
        return set()
    return {name for argument, name in reading.attributes if argument == parameter}


class _Reading(Struct, frozen=True):
    fingerprint: str
    names: tuple[str, ...]  # Every global, attribute and import that it mentions.
    assigned: set[str]  # The variables of its surroundings that it sets.
    attributes: set[tuple[str | None, str]]  # Each with the argument that it is taken from.
    imports: list[str]
    handed_on: set[str]  # The globals and attributes that it uses as a whole.


@lru_cache(maxsize=4096)
def _read(outer: CodeType) -> _Reading:
    parts: list[object] = []
    names: dict[str, None] = {}
    assigned, attributes, imports, arguments = set(), set(), list[str](), set[str]()
    handed_on = set()
    for code in _with_nested(outer):
        names.update(dict.fromkeys(code.co_names))
        parts.append(own := code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        arguments.update(name for name in own if name != "self")
        ops = [op for op in dis.get_instructions(code) if op.opname not in ("NOP", "EXTENDED_ARG")]
        for index, op in enumerate(ops):
            parts.append((op.opname, _argument(op)))
            if op.opname in _BY_NAME and not _takes_attribute(ops[index + 1]):
                handed_on.add(op.argval)
            if op.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                assigned.add(op.argval)
            elif op.opname == "IMPORT_NAME":
                module = "." * ops[index - 2].argval + op.argval
                joint = "." * bool(op.argval)
                imports += (module, *(module + joint + it for it in ops[index - 1].argval or ()))
            elif op.opname in ("LOAD_ATTR", "LOAD_METHOD") and _local(ops[index - 1]) in arguments:
                attributes.add((_local(ops[index - 1]), op.argval))
    return _Reading(digest(*parts), tuple(names), assigned, attributes, imports, handed_on)


def _takes_attribute(op: dis.Instruction) -> bool:
    return op.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") and op.argval != "__dict__"


def _local(op: dis.Instruction) -> str | None:
    """The local variable that an instruction leaves on top of the stack."""
    if "LOAD_FAST" not in op.opname and op.opname != "LOAD_DEREF":
        return None
    return str(op.argval[-1] if isinstance(op.argval, tuple) else op.argval)


def _argument(op: dis.Instruction) -> object:
    if isinstance(op.argval, CodeType):
        return None
    return sorted(map(repr, op.argval)) if isinstance(op.argval, frozenset) else repr(op.argval)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _registered(container: Any) -> list[object]:
    """The functions in a table of them, as a decorator or `singledispatch` fills it."""
    members = container.values() if isinstance(container, Mapping) else container
    found = islice(members, _LARGEST_REGISTRY) if isinstance(members, Iterable) else ()
    return [each for each in [*found] if isinstance(each, FunctionType)]


def _starred(variables: Mapping[str, Definition], name: str) -> list[tuple[str, str]]:
    return [(module, name) for module, _ in variables.get("*", Definition()).imported_from]


def _absolute(module: str, importer: Namespace) -> str:
    package = importer.get("__package__")
    return resolve_name(module, package) if package else module.lstrip(".")

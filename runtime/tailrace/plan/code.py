"""Reads a function without running it: what it is, and what it refers to."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import os
import sys
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from hashlib import blake2b
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tailrace.secrets import Secret

_CONSTANTS = (str, bytes, int, float, complex, type(None), Decimal, date, time, timedelta, Enum)
_STANDARD_LIBRARY = str(PurePath(os.__file__).parent)
_BUILT_IN = {name.removeprefix("_") for name in sys.builtin_module_names}
_WRITES = {dis.opmap["STORE_GLOBAL"], dis.opmap["STORE_DEREF"]}


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=8).hexdigest()


def innermost(function: Any) -> Any:
    """The plain function behind decorators, partials, methods and callable objects."""
    while True:
        function = inspect.unwrap(function)
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif not isinstance(function, type) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            return function


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def source_of(function: Any) -> str | None:
    code = getattr(innermost(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else None


def is_async(function: Any) -> bool:
    inner = innermost(function)
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, inner)
    )


class Reach:
    """All the user's own code that a value leads to. Other installed packages are not entered."""

    def __init__(self, root: object) -> None:
        self._package = _package(getattr(innermost(root), "__module__", None))
        self.names: set[str] = set()  # Every global, attribute and import that the code mentions.
        self.packages: set[str] = set()  # The libraries that it refers to.
        self.functions: set[object] = set()
        self.modules: set[str] = set()
        self._parts: list[object] = []
        self._seen: dict[int, object] = {}
        pending = [root]
        while pending:
            pending.extend(self._visit(pending.pop()))
        self.fingerprint = digest(*self._parts)
        """Changes with the code, but not with comments, docstrings, layout or mutable state."""
        del self._parts, self._seen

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
        elif isinstance(value, MethodType | staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, ModuleType):
            self.packages.add(_package(value.__name__))
        elif isinstance(value, FunctionType) and self._is_users(value.__globals__):
            yield from self._visit_function(value)
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):
            yield wrapped
        elif not isinstance(value, type) and not inspect.isroutine(value):
            yield type(value)
        else:
            module = getattr(value, "__module__", None) or "builtins"
            self.packages.add(_package(module))
            if isinstance(value, type) and self._is_users(vars(sys.modules.get(module, sys))):
                self.modules.add(module)
                yield tuple(inspect.get_annotations(value)), value.__bases__
                yield from (each for each in vars(value).values() if _is_method(each))
            elif module != "builtins" and not isinstance(value, type):
                self._parts.append(getattr(value, "__qualname__", ""))

    def _visit_function(self, function: FunctionType) -> Iterator[object]:
        self.functions.add(function)
        self.modules.add(function.__module__)
        fingerprint, names, written, imported = _read(function.__code__)
        self._parts.append(fingerprint)
        self.packages.update(imported)
        self.names.update(names)
        yield function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name not in written and cell != CellType():
                yield cell.cell_contents
        yield from self._globals(function.__globals__, names)

    def _globals(
        self, namespace: Mapping[str, Any], names: tuple[str, ...], *via: ModuleType
    ) -> Iterator[object]:
        # A variable counts by the statement that sets it, not by its value, which may come from
        # the clock or the environment and so differ in the process that resumes.
        statements = _assignments("".join(linecache.getlines(namespace.get("__file__") or "")))
        pending, seen = list(names), set(names)
        for name in pending:
            if name not in namespace:
                continue
            text, mentioned = statements.get(name, ("", ()))
            self._parts.append(text)
            pending += (other for other in mentioned if other not in seen)
            seen.update(mentioned)
            value = namespace[name]
            if callable(value) or isinstance(value, ModuleType):
                yield value
            if isinstance(value, ModuleType) and value not in via and self._is_users(vars(value)):
                self.modules.add(value.__name__)
                yield from self._globals(vars(value), names, *via, value)

    def _is_users(self, namespace: Mapping[str, Any]) -> bool:
        package, file = _package(namespace.get("__name__")), namespace.get("__file__") or ""
        if package in ("tailrace", "tailrace_contracts"):
            return False
        if "site-packages" in file or "dist-packages" in file:
            return package == self._package
        return not file.startswith(_STANDARD_LIBRARY) if file else package not in _BUILT_IN


@lru_cache(maxsize=4096)
def _read(outer: CodeType) -> tuple[str, tuple[str, ...], set[str], set[str]]:
    """Code's fingerprint, the names that it mentions and assigns, and the packages it imports."""
    parts: list[object] = []
    names: dict[str, None] = {}
    written, imported = set(), set()
    for code in _with_nested(outer):
        names.update(dict.fromkeys(code.co_names))
        parts.append(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        for op in dis.get_instructions(code):
            if op.opcode in _WRITES:
                written.add(op.argval)
            elif op.opname == "IMPORT_NAME":
                imported.add(_package(op.argval))
            if op.opname not in ("NOP", "EXTENDED_ARG"):
                parts.append((op.opname, _argument(op)))
    return digest(*parts), tuple(names), written, imported


def _argument(op: dis.Instruction) -> object:
    if isinstance(op.argval, CodeType):
        return None
    return sorted(map(repr, op.argval)) if isinstance(op.argval, frozenset) else repr(op.argval)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _is_method(member: object) -> bool:
    return isinstance(member, FunctionType | staticmethod | classmethod | property)


def _package(module: str | None) -> str:
    return (module or "builtins").partition(".")[0].removeprefix("_")


@lru_cache(maxsize=256)
def _assignments(source: str) -> dict[str, tuple[str, tuple[str, ...]]]:
    """For each variable of a module, the statements that set it and the names that they mention."""
    found: dict[str, tuple[str, tuple[str, ...]]] = {}
    try:
        body = ast.parse(source).body
    except SyntaxError:  # It is being edited, and is no longer what was imported.
        return found
    for statement in body:
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            read = tuple(name.id for name in names if isinstance(name.ctx, ast.Load))
            for name in (name.id for name in names if isinstance(name.ctx, ast.Store)):
                text, mentioned = found.get(name, ("", ()))
                found[name] = (text + ast.dump(statement), mentioned + read)
    return found

"""Reads a module's source, to find the statements that give each of its names a value.

Data counts by those statements and not by its value, which may come from the clock or the
environment, or change as the program runs, and so differ in the process that resumes.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice
from types import CodeType

from msgspec import Struct

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_FILLING = ("add", "append", "extend", "insert", "pop", "remove", "setdefault", "update")


class Definition(Struct):
    text: str = ""
    mentions: list[str] = []
    attributes: list[str] = []
    handed_on: list[str] = []  # The names and attributes that it uses as a whole.
    imported_from: list[tuple[str, str]] = []  # Modules, with any leading dots, and names in them.

    def add(self, *nodes: ast.AST) -> None:
        self.text += "".join(map(ast.dump, nodes))
        owners = set()
        for each in chain.from_iterable(map(ast.walk, nodes)):
            if isinstance(each, ast.Attribute):
                owners.add(each.value)
                self.attributes.append(name := each.attr)
            elif isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load):
                self.mentions.append(name := each.id)
            else:
                continue
            if each not in owners:
                self.handed_on.append(name)


class Source(Struct, frozen=True, dict=True):
    variables: dict[str, Definition]
    classes: dict[str, Definition]  # What their bodies have besides methods, however nested.
    tree: ast.Module

    @cached_property
    def calls(self) -> dict[tuple[int | None, int | None], ast.Call]:
        """By where they end."""
        found = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return {(call.end_lineno, call.end_col_offset): call for call in found}


def source_in(file: str | None) -> Source:
    return _parse("".join(linecache.getlines(file or "")))


def first_argument(code: CodeType, offset: int) -> Definition:
    """Of the call that some code makes at an offset."""
    line, last_line, _, last_column = next(islice(code.co_positions(), offset // 2, None))
    definition, calls = Definition(), source_in(code.co_filename).calls
    if (call := calls.get((last_line, last_column))) and call.lineno == line:
        definition.add(*call.args[:1])
    return definition


@lru_cache(maxsize=256)
def _parse(text: str) -> Source:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # It is being edited, and is no longer what was imported.
        tree = ast.parse("")
    variables = defaultdict[str, Definition](Definition)
    classes: dict[str, Definition] = {}
    for statement, conditions in _simple_statements(tree, ()):
        if isinstance(statement, ast.ImportFrom):
            module = "." * statement.level + (statement.module or "")
            for alias in statement.names:
                variables[alias.asname or alias.name].imported_from.append((module, alias.name))
        for name in _changed_by(statement):
            variables[name].add(*conditions, statement)
    for node in ast.walk(tree) if "class " in text else ():
        if isinstance(node, ast.ClassDef):
            body = (each for each, _ in _simple_statements(node, ()) if any(_changed_by(each)))
            classes.setdefault(node.name, Definition()).add(*body)
    return Source(dict(variables), classes, tree)


def _simple_statements(
    block: ast.AST, conditions: tuple[ast.AST, ...]
) -> Iterator[tuple[ast.stmt, tuple[ast.AST, ...]]]:
    """Those that run with a block, each with the headers of the `if`, `for` or `with` around it."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            continue
        if hasattr(node, "body") or isinstance(node, ast.Match):
            parts = ast.iter_child_nodes(node)
            header = (each for each in parts if isinstance(each, ast.expr | ast.withitem))
            yield from _simple_statements(node, (*conditions, *header))
        elif isinstance(node, ast.stmt):
            yield node, conditions


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    """The names that it assigns, assigns into, or fills by a method."""
    targets = [
        node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    match statement:
        case ast.Expr(ast.Call(func=ast.Attribute() as method)) if method.attr in _FILLING:
            targets.append(method)
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id

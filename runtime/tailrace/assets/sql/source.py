"""Read a query's rows, from one snapshot of the database."""

from __future__ import annotations

import re
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tailrace.assets.base import Notation, Scan, Source
from tailrace.assets.sql.database import Database, Query, Table
from tailrace.assets.sql.ranges import narrowed
from tailrace.errors import ConfigurationError, suggest

if TYPE_CHECKING:
    from tailrace_contracts import Column, Contract

# Every match is a `:name` placeholder, or text in which a colon does not begin one.
TOKEN = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag)
    | --[^\n]* | /\*.*?\*/ | :: | (?<![\w\]]):(?P<name>[^\W\d]\w*)""",
    re.VERBOSE | re.DOTALL,
)

_NAME = r'(?:"(?:[^"]|"")+"|\w+)'
_TABLE = re.compile(rf"\b(?:FROM|JOIN)\s+(?:({_NAME})\s*\.\s*)?({_NAME})", re.IGNORECASE)
_CONDITION = re.compile(r"\b(?:WHERE|ON|USING|HAVING|EXCEPT|INTERSECT)\b", re.IGNORECASE)


def names_in(query: str) -> set[str]:
    return {token["name"] for token in TOKEN.finditer(query) if token["name"]}


def check_parameters(query: Query, where: str) -> None:
    parameters, used = query.parameters, names_in(query.text)
    if missing := used - parameters.keys():
        raise ConfigurationError(
            f"{where}: the query uses :{min(missing)}, which is not in 'parameters'. "
            + (suggest(min(missing), parameters) if parameters else "Give it a value there.")
        )
    if unused := parameters.keys() - used:
        raise ConfigurationError(
            f"{where}: the query does not use the parameter {min(unused)!r}. "
            f"Write :{min(unused)} where its value goes."
        )


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


class SqlSource(Source):
    def __init__(self, database: Database, query: Query, location: str) -> None:
        self._database = database
        self._query = query
        self._location = location

    @property
    def location(self) -> str:
        return self._location

    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        scratch.mkdir(parents=True, exist_ok=True)
        with self._database.begin(self.location, write=False) as transaction:
            rows = transaction.copy_out(self._query, contract, scratch)
        return [Scan(rows, self.location, notation=Notation(exact=True))]

    def share_of(self, location: str) -> Literal["all", "some", "none"]:
        """Of a query with a condition, only the first table counts. Others may only rule out."""
        if self._location != self._database.location:  # It is a table.
            return super().share_of(location)
        code = TOKEN.sub(lambda it: it[0] if it[0].startswith('"') else " ", self._query.text)
        tables = [
            self._database.locate(Table(_unquoted(name), _unquoted(schema))).lower()
            for schema, name in _TABLE.findall(code)
        ]
        if _CONDITION.search(code):
            return "some" if location.lower() in tables[:1] else "none"
        return "all" if location.lower() in tables else "none"

    def selection(self) -> str:
        parameters = sorted((name, str(value)) for name, value in self._query.parameters.items())
        return blake2b(repr((self._query.text.strip(), parameters)).encode()).hexdigest()[:16]

    def from_value(
        self, contract: Contract, column: Column, low: object, limit: int | None, scratch: Path
    ) -> Source | None:
        scratch.mkdir(parents=True, exist_ok=True)
        with self._database.begin(self.location, write=False) as transaction:
            query = narrowed(
                self._query,
                contract,
                column,
                low,
                limit,
                fetch=lambda probe: transaction.copy_out(probe, contract, scratch).collect(),
                is_sqlite=self._database.url.startswith("sqlite"),
            )
        return query and SqlSource(self._database, query, self._location)

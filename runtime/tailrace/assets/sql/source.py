"""Read a query's rows, from one snapshot of the database."""

from __future__ import annotations

import re
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.assets.base import Notation, Scan, Source
from tailrace.assets.sql.database import Database, Query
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

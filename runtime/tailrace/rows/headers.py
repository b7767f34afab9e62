"""Find a contract's columns among the names that a source uses."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache

from tailrace_contracts import Column, Contract, ContractError
from tailrace_contracts.model import MAX_COLUMNS

_MOST_COMPARISONS = 10_000
_told: set[tuple[str, str, str]] = set()  # A stream or a folder has the same slip many times over.


def fold(name: str) -> str:
    """`Customer ID`, `customerId` and ` customer_id` are one name."""
    return re.sub(r"[\s_.\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def candidates(names: Sequence[str], columns: Sequence[Column]) -> dict[str, list[int]]:
    """For each column that is there, the positions that could hold it. An exact name wins."""
    owned = {name for column in columns for name in (column.name, *column.aliases)}
    exact, loose = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for position, name in enumerate(names):
        (exact[name] if name in owned else loose[fold(name)]).append(position)
    found = {}
    for column in columns:
        spellings = (column.name, *column.aliases)
        positions = next((exact[name] for name in spellings if name in exact), None) or [
            position
            for name in dict.fromkeys(map(fold, spellings))
            for position in loose.pop(name, [])
        ]
        if positions:
            found[column.name] = positions
    return found


def locate(names: Sequence[str], contract: Contract, where: str) -> dict[str, int]:
    """The position of each column that is there. Only those with a default may be absent."""
    if len(names) > MAX_COLUMNS:
        raise ContractError(f"{where} has {len(names):,} columns. The limit is {MAX_COLUMNS:,}.")
    found = candidates(names, contract.columns)
    for name, positions in found.items():
        if len(positions) > 1:
            raise ContractError(
                f"{where} has {name!r} more than once, in columns {positions[0] + 1} and "
                f"{positions[1] + 1}. Rename or remove all but one."
            )
    located = {name: positions[0] for name, positions in found.items()}
    used = set(located.values())
    others = [name for position, name in enumerate(names) if name and position not in used]
    if missing := [it.name for it in contract.columns if it.required and it.name not in found]:
        raise lacking(missing, others, contract, where)
    if contract.closed and others:
        raise ContractError(
            f"{where} has columns that {contract.name} forbids: {_listed(others)}. "
            "Remove them, or declare them in the contract."
        )
    absent = [it.name for it in contract.columns if it.name not in found]
    tell_near_misses(absent, others, contract.name, where)
    return located


def tell_near_misses(absent: Sequence[str], others: Sequence[str], owner: str, where: str) -> None:
    """Warn where an optional column seems to be misspelt. An error would refuse good files."""
    columns = tuple(absent)
    for name in others[: _MOST_COMPARISONS // len(columns)] if columns else ():
        if (column := _meant_by(name, columns)) and (owner, column, name) not in _told:
            _told.add((owner, column, name))
            logging.getLogger("tailrace").warning(
                "%s has %r, which %s does not use, and lacks its optional column %r. If they are "
                "the same, correct the name or give the column an Alias.",
                *(where, name, owner, column),
            )


@lru_cache(maxsize=1024)
def _meant_by(name: str, columns: tuple[str, ...]) -> str | None:
    # line1 is no slip for line2.
    digits = re.findall(r"\d", name)
    alike = {fold(it): it for it in columns if re.findall(r"\d", it) == digits}
    return next(map(alike.get, get_close_matches(fold(name), alike, n=1, cutoff=0.8)), None)


def lacking(
    missing: Sequence[str], others: Sequence[str], contract: Contract, where: str
) -> ContractError:
    nearest = get_close_matches(missing[0], others, n=1)
    hint = f"Is {nearest[0]!r} meant for {missing[0]!r}? " if nearest else ""
    return ContractError(
        f"{where} lacks the column{'s' * (len(missing) > 1)} {_listed(missing)} of "
        f"{contract.name}. {hint}Add what is missing, or give it an Alias or a default in the "
        "contract."
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(map(repr, names[:20])) + more

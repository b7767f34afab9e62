"""Parse JSON records with polars, where it is sure to read them as msgspec would.

polars is several times faster, but it bends a value to its column's type, forgets whether a key was
absent or null, and fails a whole batch for one bad record. So it is given only the records that a
pattern has found to be like those of a sample, and to hold what is expected. The keys of a pattern
are in one order, so that no record can have one twice.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import polars as pl

from tailrace.rows.headers import candidates
from tailrace.rows.records import Malformed, renaming_of, tabulate
from tailrace.rows.reserved import FAULT, RAW, misfit
from tailrace_contracts import Contract

_GAP = r"[ \t\r\n]*"
_HEX = "[0-9a-fA-F]"
# A surrogate only as one of a pair.
_UNIT = rf"(?:[0-9a-cefA-CEF]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]){_HEX}{{2}}"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u{_UNIT})*"'
_INTEGER = r"-?(?:0|[1-9][0-9]{0,17}|[1-8][0-9]{18})"
_TOKENS = {
    "int": _INTEGER,
    "float": r"-?(?:0|[1-9][0-9]{0,12})(?:\.[0-9]+)?",  # What keeps its cents.
    "decimal": rf"{_STRING}|-?(?:0|[1-9][0-9]{{0,8}})(?:\.[0-9]{{1,6}})?",  # What a float holds.
    "bool": "true|false",
}
_SCALAR = rf"{_STRING}|{_INTEGER}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?|true|false|null"
_NUMBERS = {"int": pl.Int64, "float": pl.Float64}
_MAX_KEYS = 250  # The pattern for many more would be too large to compile.
_MAX_DEPTH = 5  # Each level doubles the pattern of a value.
_MAX_PATTERN_CHARS = 100_000  # A longer one is slower than reading the records one by one.

Keys = tuple[str, ...]


class TidyRecords:
    """The records that have some of these keys, in this order, and all that are `certain`."""

    def __init__(
        self,
        keys: Keys,
        certain: set[str],
        sources: dict[str, str],
        sample: Sequence[dict[str, object]],
        contract: Contract,
    ) -> None:
        self._sources, self._contract = sources, contract
        columns = {sources[it.name]: it for it in contract.columns if it.name in sources}
        self._schema = {key: _NUMBERS.get(it.shape.kind, pl.String) for key, it in columns.items()}
        # Where a null that polars gives must be an absent key, since a true one is not let in.
        self._filled = {
            key for key, it in columns.items() if it.default is not None and key not in certain
        }
        first = min(map(keys.index, certain))  # It has no comma of its own.
        members = []
        for position, key in enumerate(keys):
            if key in columns:
                value = _TOKENS.get(columns[key].shape.kind, _STRING)
                value += "" if key in self._filled else "|null"
            else:
                value = _any_like([record.get(key) for record in sample], _MAX_DEPTH)
            member = f"{_GAP}(?:{_spellings(key)}){_GAP}:{_GAP}(?:{value}){_GAP}"
            member = "," * (position > first) + member + "," * (position < first)
            members.append(member if key in certain else f"(?:{member})?")
        self._pattern = rf"^\{{{''.join(members)}\}}$"

    @classmethod
    def like(cls, sample: Iterable[object], contract: Contract) -> "TidyRecords | None":
        """For as many of the sample as one pattern can describe, the commonest first."""
        records = [it for it in sample if isinstance(it, dict)]
        commonest = Counter(map(tuple, records)).most_common()
        layouts = [keys for keys, _ in commonest if _sources(keys, contract)]
        while layouts:
            certain = set.intersection(*map(set, layouts))
            keys = _in_one_order(layouts)
            sources = _sources(keys, contract)
            if certain and sources and _hold_throughout(sources, keys, certain, contract):
                return cls(keys, certain, sources, records, contract)
            layouts = layouts[: len(layouts) // 2]
        return None

    def among(self, texts: pl.Series) -> pl.Series:
        if len(self._pattern) > _MAX_PATTERN_CHARS:
            return pl.repeat(False, len(texts), eager=True)
        return texts.str.contains(self._pattern)

    def tabulate(self, texts: pl.Series) -> pl.DataFrame:
        """The columns that `rows.records.tabulate` would give."""
        is_broken = texts.str.contains("\n", literal=True).any()
        lines = texts.str.replace_all("\n", " ", literal=True) if is_broken else texts
        cells = pl.read_ndjson(lines.str.join("\n").cast(pl.Binary)[0], schema=self._schema)
        cells = cells.cast(pl.String)  # Quicker than asking the parser for text.
        defaults, no_misfits = _defaults(self._contract), pl.repeat(False, len(texts), eager=True)
        columns = {RAW: texts, FAULT: defaults[FAULT].new_from_index(0, len(texts))}
        for column in self._contract.columns:
            name, key = column.name, self._sources.get(column.name)
            if key is None:
                columns[name] = defaults[name].new_from_index(0, len(texts))
            elif key in self._filled:
                columns[name] = cells[key].fill_null(defaults[name][0])
            else:
                columns[name] = cells[key]
            columns[misfit(name)] = no_misfits
        return pl.DataFrame(columns)


@lru_cache(maxsize=32)
def _defaults(contract: Contract) -> pl.DataFrame:
    return tabulate([{}], [b"{}"], contract)


def _sources(keys: Keys, contract: Contract) -> dict[str, str] | None:
    """The key of each column, if polars may read a record that has these."""
    if len(keys) > _MAX_KEYS:
        return None
    sources = renaming_of(keys, contract)
    if isinstance(sources, Malformed):
        return None
    fits = (
        not (it.shape.item or it.shape.fields)
        if it.name in sources
        else it.shape.nullable or not it.required
        for it in contract.columns
    )
    return sources if all(fits) else None


def _in_one_order(layouts: Iterable[Keys]) -> Keys:
    """All their keys, or none if they disagree about the order."""
    sorter = TopologicalSorter[str]()
    for keys in layouts:
        for position, key in enumerate(keys):
            sorter.add(key, *keys[max(position - 1, 0) : position])
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return ()


def _hold_throughout(
    sources: dict[str, str], keys: Keys, certain: set[str], contract: Contract
) -> bool:
    """Whether no key changes its meaning when another is absent, as `_id` does without `id`."""
    if certain.issuperset(sources.values()):
        return True
    return sorted(name for key in keys for name in _named_by(key, contract)) == sorted(sources)


@lru_cache(maxsize=4 * _MAX_KEYS)
def _named_by(key: str, contract: Contract) -> Keys:
    return tuple(candidates([key], contract.columns))


def _spellings(key: str) -> str:
    """Some programs escape all that is not ASCII."""
    texts = dict.fromkeys(json.dumps(key, ensure_ascii=it) for it in (False, True))
    return "|".join(map(pl.escape_regex, texts))


def _any_like(values: Sequence[Any], depth: int) -> str:
    """A pattern for any JSON that is nested as these values are."""
    choices = [_SCALAR]
    if depth and (lists := [it for it in values if isinstance(it, list)]):
        item = _any_like([it for items in lists for it in items], depth - 1)
        choices.append(rf"\[{_several(f'(?:{item})')}\]")
    if depth and (records := [it for it in values if isinstance(it, dict)]):
        value = _any_like([it for record in records for it in record.values()], depth - 1)
        choices.append(rf"\{{{_several(f'{_STRING}{_GAP}:{_GAP}(?:{value})')}\}}")
    return "|".join(choices)


def _several(item: str) -> str:
    return f"{_GAP}(?:{item}{_GAP}(?:,{_GAP}{item}{_GAP})*)?"

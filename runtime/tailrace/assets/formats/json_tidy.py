"""Parse JSON records with polars, where it is sure to read them as msgspec would.

polars is several times faster, but it bends a value to its column's type, forgets whether a key was
absent or null, and fails a whole batch for one bad record. So it is given only the records that a
pattern has found to be flat, to have the keys of a model record, and to hold what is expected.
"""

import re
from collections.abc import Sequence

import polars as pl

from tailrace.rows.headers import candidates
from tailrace.rows.reserved import FAULT, RAW, misfit
from tailrace_contracts import Contract

_GAP = r"[ \t\r\n]*"
# No surrogates, since one of them may stand alone.
_ESCAPE = r'\\["\\/bfnrt]|\\u(?:[0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}'
_STRING = rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"'
_INTEGER = r"-?(?:0|[1-9][0-9]{0,17})"
_TOKENS = {
    "int": _INTEGER,
    "float": rf"{_INTEGER}|-?(?:0|[1-9][0-9]{{0,12}})\.[0-9]+",  # What keeps its cents.
    "decimal": rf"{_STRING}|-?(?:0|[1-9][0-9]{{0,8}})(?:\.[0-9]{{1,6}})?",  # What a float holds.
    "bool": "true|false",
}
_SCALAR = rf"{_STRING}|{_INTEGER}(?:\.[0-9]+)?|true|false"
_MAX_KEYS = 250  # The pattern for many more would be too large to compile.


class TidyRecords:
    """The records that have exactly these keys, in this order."""

    def __init__(self, keys: Sequence[str], sources: dict[str, str], contract: Contract) -> None:
        self._sources = sources
        tokens = {sources[it.name]: _TOKENS.get(it.shape.kind, _STRING) for it in contract.columns}
        members = (
            f'{_GAP}"{key}"{_GAP}:{_GAP}(?:{tokens.get(key, _SCALAR)}|null){_GAP}' for key in keys
        )
        self._pattern = rf"^\{{{','.join(members)}\}}$"

    @classmethod
    def like(cls, model: object, contract: Contract) -> "TidyRecords | None":
        if not isinstance(model, dict) or len(model) > _MAX_KEYS:
            return None
        keys = list(model)
        found = candidates(keys, contract.columns)
        fits = (
            all(re.fullmatch(r"[\w -]+", key) for key in keys)
            and all(len(found.get(it.name, ())) == 1 for it in contract.columns)
            and not any(it.shape.item or it.shape.fields for it in contract.columns)
            and not (contract.closed and len(found) < len(keys))
        )
        sources = {name: keys[positions[0]] for name, positions in found.items()}
        return cls(keys, sources, contract) if fits else None

    def among(self, texts: pl.Series) -> pl.Series:
        return texts.str.contains(self._pattern)

    def tabulate(self, texts: pl.Series) -> pl.DataFrame:
        """The columns that `rows.records.tabulate` would give."""
        is_broken = texts.str.contains("\n", literal=True).any()
        lines = texts.str.replace_all("\n", " ", literal=True) if is_broken else texts
        schema = dict.fromkeys(self._sources.values(), pl.String)
        cells = pl.read_ndjson(lines.str.join("\n").cast(pl.Binary)[0], schema=schema)
        columns = {RAW: pl.lit(texts), FAULT: pl.lit(None, pl.String)}
        for name, key in self._sources.items():
            columns |= {name: pl.col(key), misfit(name): pl.lit(False)}
        return cells.select(**columns)

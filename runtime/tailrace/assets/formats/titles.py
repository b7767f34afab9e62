"""Tell the titles above a header, which may be skipped, from data, which may not."""

import re
from collections.abc import Mapping, Sequence

from tailrace.rows.headers import candidates
from tailrace_contracts import Contract

_NUMBER = re.compile(r"[-+(]?[.,]?\d[\d\s.,']*(?:[eE][-+]?\d+)?[-)]?")
_MOMENT = re.compile(r"(?i)(?:[a-z]{3,9}[ ,.]+){0,2}\d+(?:[a-z]{0,2}[-/:., ].*|\d{7}.*)")
_LOOKS = {
    **dict.fromkeys(("int", "float", "decimal"), _NUMBER),
    **dict.fromkeys(("date", "time", "datetime"), _MOMENT),
    "uuid": re.compile(r"[-{}0-9a-fA-F]{32,38}"),
}


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def looks_like_data(
    cells: Sequence[str], header: Sequence[str], located: Mapping[str, int], contract: Contract
) -> bool:
    """Empty cells count for nothing, since a spreadsheet pads a title with them."""
    count, width = filled(cells), filled(header)
    if count < min(width, 2) or _is_remark(cells):
        return False
    if count >= max(width, 3) and any(map(_NUMBER.fullmatch, cells)):
        return True  # Whatever the order of its columns.
    at = dict(enumerate(cells))
    under = [(it, at.get(located[it.name])) for it in contract.columns if it.name in located]
    if any(it.required and not it.shape.nullable and not cell for it, cell in under):
        return False
    typed = [
        _LOOKS[it.shape.kind].fullmatch(cell)
        for it, cell in under
        if cell and it.shape.kind in _LOOKS
    ]
    return all(typed) if typed else width > 1 and count >= min(width, 3)


def heads_other_rows(
    cells: Sequence[str], below: Sequence[str], header: Sequence[str], contract: Contract
) -> bool:
    """Whether these are a header that lacks some column, and the first of its rows."""
    is_wide = min(filled(cells), filled(below)) >= max(filled(header), 2)
    return is_wide and bool(candidates(cells, contract.columns))


def _is_remark(cells: Sequence[str]) -> bool:
    first = next(filter(None, cells), "")
    return first.startswith("# ") or first.endswith(":")

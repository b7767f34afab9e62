"""The digests by which a column cursor knows a row again. They are part of the mark's format.

A reject's digest is of its raw cells, so that it is a new row once it has been corrected.
"""

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import msgspec
import polars as pl

from tailrace.assets.base import Scan
from tailrace.incremental.snapshots import picked
from tailrace.rows.reserved import FAULT, PREFIX, ROW

REJECT = "!"  # Begins the digest of one.
VALUE = f"{PREFIX}value"  # Of the cursor's column, in a form that can be compared.


def typed_digests(values: pl.LazyFrame) -> Iterator[tuple[int, Any, str]]:
    """Each row's place, value and digest. The columns are PLACE, those that identify it, VALUE."""
    for place, *cells in values.collect().iter_rows():
        yield place, cells[-1], _digest(cells)


def raw_digests(scans: list[Scan], places: list[int]) -> dict[int, str]:
    if not places:
        return {}
    frames = (it.frame.drop(ROW, FAULT, strict=False).collect() for it in picked(scans, places))
    rows = (row for frame in frames for row in frame.iter_rows(named=True))
    cells = (sorted((k, str(cell)) for k, cell in row.items() if cell is not None) for row in rows)
    return {place: REJECT + _digest(it) for place, it in zip(sorted(places), cells, strict=True)}


def digests_to_keep(
    scans: list[Scan], taken: pl.LazyFrame, valid: pl.LazyFrame
) -> Iterator[tuple[int, Any, str]]:
    """Like `typed_digests`, with raw ones for the rows that did not prove valid."""
    unmatched, rejects = Counter(digest for _, _, digest in typed_digests(valid)), {}
    for place, value, digest in typed_digests(taken):
        if unmatched[digest]:
            unmatched[digest] -= 1
            yield place, value, digest
        else:
            rejects[place] = value
    for place, digest in raw_digests(scans, [*rejects]).items():
        yield place, rejects[place], digest


def _digest(cells: object) -> str:
    # polars' own hashes change with its version.
    return blake2b(msgspec.json.encode(cells), digest_size=8).hexdigest()

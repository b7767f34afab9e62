"""Reads the files of a source apart, on Dask or on Spark, as they would be read together.

One thing that a file says bears on how the others are read: that numbers have decimal commas. So
each reports on that, and those that were read in ignorance of it are read again.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import polars as pl

from tailrace.assets import Scan, Source
from tailrace.assets.base import Notation
from tailrace.rows.numbers import with_shared_commas
from tailrace_contracts import Contract

Commas = Literal["seen", "unseen", "irrelevant"]


def read(
    source: Source, contract: Contract, scratch: Path, *, commas_elsewhere: bool
) -> tuple[list[Scan], Commas]:
    scans = source.read(contract, scratch)
    witness = Scan(pl.LazyFrame(), notation=Notation(commas_seen=True))
    told = with_shared_commas([*scans, witness])[:-1]
    commas: Commas = "irrelevant"
    if any(scan.notation and scan.notation.commas_seen for scan in scans):
        commas = "seen"
    elif any(scan.notation and scan.notation.commas_seen for scan in told):
        commas = "unseen"
    return told if commas_elsewhere else scans, commas


def misread(reports: Sequence[Commas]) -> list[int]:
    """The positions of the files to read again, with `commas_elsewhere`."""
    return [at for at, commas in enumerate(reports) if commas == "unseen" and "seen" in reports]

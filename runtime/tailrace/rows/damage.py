"""A query over several files does not say which of them it could not decode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from tailrace.assets.base import Scan


@contextmanager
def naming_damage(scans: Sequence[Scan]) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        for scan in scans:
            if scan.verify:
                scan.verify()
        raise

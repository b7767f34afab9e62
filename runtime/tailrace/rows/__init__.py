"""Check rows against contracts, and convert them between engines. Every function blocks."""

from tailrace.rows.checkpoints import Checked, Checker, Tally, check, scan
from tailrace.rows.conforming import conform
from tailrace.rows.dtypes import schema_of
from tailrace.rows.engines import from_engine, to_engine

__all__ = [
    "Checked",
    "Checker",
    "Tally",
    "check",
    "conform",
    "from_engine",
    "scan",
    "schema_of",
    "to_engine",
]

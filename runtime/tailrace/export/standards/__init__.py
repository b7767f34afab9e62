"""Contracts as files: ODCS for data, DTCS for transformations and DPCS for pipelines."""

from tailrace.export.standards.changes import Change, changes
from tailrace.export.standards.documents import write_contracts
from tailrace.export.standards.odcs_reader import load_contract

__all__ = ["Change", "changes", "load_contract", "write_contracts"]

"""What data must look like: records, their rules, and whether two contracts fit together."""

from msgspec import Meta

from tailrace_contracts.compatibility import Mismatch, mismatches
from tailrace_contracts.data import Data, contract_of
from tailrace_contracts.errors import ContractError, DefinitionError
from tailrace_contracts.gates import Gate
from tailrace_contracts.model import Check, Column, Contract, Shape
from tailrace_contracts.rejects import rejects_contract
from tailrace_contracts.rules import Alias, Digits, Rule, Unique, Zone

__all__ = [
    "Alias",
    "Check",
    "Column",
    "Contract",
    "ContractError",
    "Data",
    "DefinitionError",
    "Digits",
    "Gate",
    "Meta",
    "Mismatch",
    "Rule",
    "Shape",
    "Unique",
    "Zone",
    "contract_of",
    "mismatches",
    "rejects_contract",
]

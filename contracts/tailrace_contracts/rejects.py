"""The contract of rejected rows, which follows from the contract that rejected them."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from tailrace_contracts.model import Column, Contract, Shape

EVIDENCE = ("reason_code", "reason", "raw", "source_file", "source_row")


@lru_cache(maxsize=256)
def rejects_contract(contract: Contract) -> Contract:
    """The contract's columns in their order, nullable and free of rules, and then `EVIDENCE`."""
    taken = {column.name for column in contract.columns}
    columns = (
        *(
            Column(name=_free_name(column.name, taken), shape=_lenient(column.shape))
            for column in contract.columns
        ),
        Column(name="reason_code", shape=Shape(kind="str", choices=contract.reason_codes)),
        Column(name="reason", shape=Shape(kind="str")),
        Column(name="raw", shape=Shape(kind="str")),
        Column(name="source_file", shape=Shape(kind="str", nullable=True)),
        Column(name="source_row", shape=Shape(kind="int")),
    )
    fields = [(column.name, Any) for column in columns]
    return Contract(
        name=f"{contract.name}.invalid",
        columns=columns,
        record_type=msgspec.defstruct(f"Rejected{contract.name}", fields, kw_only=True),
    )


def _free_name(name: str, taken: set[str]) -> str:
    if name in EVIDENCE:
        while name in taken:
            name = f"data_{name}"
    return name


def _lenient(shape: Shape) -> Shape:
    return replace(
        shape,
        nullable=True,
        checks=(),
        item=shape.item and _lenient(shape.item),
        fields=tuple(Column(name=it.name, shape=_lenient(it.shape)) for it in shape.fields),
    )

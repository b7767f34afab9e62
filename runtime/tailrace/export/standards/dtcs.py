"""A transformation in the Data Transformation Contract Standard: what it takes and gives."""

from collections.abc import Sequence

from tailrace.export.standards.catalogue import Catalogue, slug
from tailrace.export.standards.yaml_text import Document, present
from tailrace.plan.blueprint import Draft
from tailrace_contracts import Contract, Shape
from tailrace_contracts.model import Kind

_TYPES: dict[Kind, str] = {
    "int": "integer",
    "float": "tailrace:float",  # The standard's only fraction is exact.
    "str": "string",
    "uuid": "string",
    "bool": "boolean",
}


def document(uses: Sequence[Draft], version: str, catalogue: Catalogue) -> Document:
    """`uses` are the steps of one transformation. Rules about rows stay in the ODCS files."""
    draft = uses[0]
    left_out = {intake.name for use in uses for intake in use.intakes if not intake.feeds}
    inputs = {intake.name: intake.contract for intake in draft.intakes}
    if left_out == inputs.keys():  # The standard wants one input that is always there.
        left_out = set()

    def port(name: str, contract: Contract) -> Document:
        fields = [
            {"name": it.name, "type": _type(it.shape), "nullable": it.shape.nullable}
            for it in contract.columns
        ]
        return {
            **present(id=name, optional=name in left_out),
            "tailrace:contract": catalogue.ids[contract],
            "schema": {"fields": fields},
        }

    return {
        "dtcsVersion": "3.0.0",
        "id": slug(draft.name),
        "name": draft.name,
        "version": version,
        "inputs": [port(*each) for each in inputs.items()],
        "outputs": [port(*each) for each in draft.outputs.items()],
        "lineage": {"mappings": [{"output": name, "inputs": [*inputs]} for name in draft.outputs]},
    }


def _type(shape: Shape) -> str:
    if shape.item:
        return f"list<{_type(shape.item)}>"
    if shape.fields:
        return f"object<{','.join(f'{it.name}:{_type(it.shape)}' for it in shape.fields)}>"
    return _TYPES.get(shape.kind, shape.kind)

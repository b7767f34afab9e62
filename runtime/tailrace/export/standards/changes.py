"""How a pipeline differs from the contract files that were written for it earlier.

Which changes break depends on who is on the other side. Those who supply what an extract reads
rely on their rows still being accepted. Those who take rows rely on every promise still being kept.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.errors import ConfigurationError
from tailrace.export.standards.catalogue import semantic
from tailrace.export.standards.documents import documents
from tailrace.export.standards.odcs_reader import build
from tailrace.export.standards.yaml_text import Document, dump, parse, read
from tailrace.export.writing import Destination
from tailrace.plan.blueprint import Target
from tailrace_contracts import Column, Contract, Shape, contract_of, mismatches
from tailrace_contracts.compatibility import counterpart


class Change(NamedTuple):
    file: str
    message: str
    breaking: bool = False


class _Port(Struct, rename="camel"):
    contract_ref: str
    name: str = ""


class _Ports(Struct):
    inputs: list[_Port] = []
    outputs: list[_Port] = []
    type: str = ""


class _Pipeline(Struct):
    version: str
    interface: _Ports
    steps: list[_Ports] = []


def changes(target: Target, folder: Destination) -> list[Change]:
    """A change that comes with a higher major version is announced, and so is not breaking."""
    folder = Path(folder)
    new = {file: parse(dump(document), file) for file, document in documents(target).items()}
    own_file = [*new][-1]
    if not (folder / own_file).is_file():
        raise ConfigurationError(
            f"There is no {folder / own_file} to compare with. Write the contracts first, with the "
            "same command but no --check."
        )
    before, after = _pipeline(read(folder / own_file), own_file), _pipeline(new[own_file], own_file)

    found = []
    published = {port.name for port in after.interface.outputs}
    for port in before.interface.outputs:
        if port.name not in published:
            announced = _major(after.version) > _major(before.version)
            found.append(Change(own_file, f"{port.name!r} is no longer published.", not announced))
    for old_id, new_id, is_read in dict.fromkeys(_pairs(before, after)):
        old_file, file = folder / f"{Path(old_id).name}.odcs.yaml", f"{new_id}.odcs.yaml"
        old, current = _Filed(read(old_file), old_file), _Filed(new[file], file)
        announced = current.major > old.major
        faults = _refusals(old, current) if is_read else _broken_promises(old, current)
        found += (Change(file, fault, not announced) for fault in faults)

    mentioned = {change.file for change in found}
    for file in (file for file in new if file not in mentioned):
        if not (folder / file).exists():
            found.append(Change(file, "It is new."))
        elif read(folder / file) != new[file]:
            found.append(Change(file, "It has changed."))
    return found


def _pipeline(document: Document, file: str) -> _Pipeline:
    try:
        return msgspec.convert(document, _Pipeline)
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"{file} is not as Tailrace writes it: {error}.") from None


def _pairs(before: _Pipeline, after: _Pipeline) -> Iterator[tuple[str, str, bool]]:
    """The ids of an old contract and of its successor, and whether they are read from outside."""
    for side in ("inputs", "outputs"):
        for old in getattr(before.interface, side):
            successors = [it for it in getattr(after.interface, side) if it.name == old.name]
            same = [it for it in successors if it.contract_ref == old.contract_ref]
            for port in same or successors:
                yield old.contract_ref, port.contract_ref, side == "inputs"

    def made_by(pipeline: _Pipeline) -> list[str]:
        steps = (step for step in pipeline.steps if step.type != "tailrace:extract")
        return [port.contract_ref for step in steps for port in step.outputs]

    earlier = set(made_by(before))
    yield from ((name, name, False) for name in made_by(after) if name in earlier)


class _Filed:
    def __init__(self, document: Document, where: object) -> None:
        self.contract = contract_of(build(document, where)[0])
        self.major = _major(self.contract.version)
        quality: list[Document] = document["schema"][0].get("quality") or []
        self.rules: dict[Any, Any] = {
            rule.get("name"): rule["implementation"] for rule in quality if "implementation" in rule
        }

    def rules_beyond(self, other: "_Filed") -> list[str]:
        return [code for code, text in self.rules.items() if other.rules.get(code) != text]


def _refusals(old: _Filed, new: _Filed) -> Iterator[str]:
    gaps = _gaps(old.contract, new.contract)
    faults = [gap.replace("is not produced", "is now required") for gap in gaps]
    if new.contract.closed and not old.contract.closed:
        faults.append("unknown columns are now forbidden")
    faults += _lost_leniencies(old.contract.columns, new.contract.columns)
    faults += (f"the rule {code} is new or has changed" for code in new.rules_beyond(old))
    return (f"Rows that were accepted may now be refused: {fault}." for fault in faults)


def _lost_leniencies(
    old: Sequence[Column], new: Sequence[Column], parent: str = ""
) -> Iterator[str]:
    """A source may rely on how its rows are read, though the rows that come of it show no sign."""
    for column in new:
        if was := counterpart(old, column):
            path = parent + column.name
            if column.required and not was.required:
                yield f"column {path!r} has lost its default"
            for name in (was.name, *was.aliases):
                if name not in (column.name, *column.aliases):
                    yield f"column {path!r} is no longer found as {name!r}"
            yield from _lost_conversions(was.shape, column.shape, path)


def _lost_conversions(old: Shape, new: Shape, path: str) -> Iterator[str]:
    if old.digits.rounding and not new.digits.rounding:
        yield f"column {path!r} is no longer rounded"
    if new.needs_offset and not old.needs_offset:
        yield f"column {path!r} now needs an offset from UTC"
    elif old.zone and new.zone and old.zone != new.zone and not old.needs_offset:
        yield f"column {path!r} now takes local times to be in {new.zone}, not {old.zone}"
    if old.item and new.item:
        yield from _lost_conversions(old.item, new.item, f"{path}[]")
    yield from _lost_leniencies(old.fields, new.fields, f"{path}.")


def _broken_promises(old: _Filed, new: _Filed) -> Iterator[str]:
    lead = "Readers of the old contract may break"
    promised = replace(old.contract, columns=_as_written(old.contract.columns))
    yield from (f"{lead}: {gap}." for gap in _gaps(new.contract, promised))
    yield from (
        f"{lead}: the rule {code} is gone or has changed." for code in old.rules_beyond(new)
    )


def _as_written(columns: tuple[Column, ...]) -> tuple[Column, ...]:
    """Defaults and aliases help Tailrace to read. Others see only what it wrote."""

    def plain(shape: Shape) -> Shape:
        return replace(
            shape, item=shape.item and plain(shape.item), fields=_as_written(shape.fields)
        )

    return tuple(replace(it, shape=plain(it.shape), required=True, aliases=()) for it in columns)


def _gaps(produced: Contract, wanted: Contract) -> Iterator[str]:
    """What does not fit, without the heading and the advice, which are about wiring steps."""
    for mismatch in mismatches(replace(produced, version=None), wanted):
        heading = f"{produced.name} into {wanted.name}: "
        yield mismatch.message.removeprefix(heading).rpartition(". ")[0]


def _major(version: str | None) -> int:
    return int(semantic(version).partition(".")[0])

"""The contracts that a pipeline uses, and the id under which each is filed."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.errors import ConfigurationError
from tailrace.export.standards.odcs import UNVERSIONED
from tailrace.plan.blueprint import Blueprint
from tailrace_contracts import Contract, Shape, rejects_contract


class Catalogue:
    def __init__(self, blueprint: Blueprint) -> None:
        drafts = blueprint.drafts
        intakes = [intake for draft in drafts for intake in draft.intakes]
        given = [contract for draft in drafts for contract in draft.outputs.values()]
        fed = (feed.contract for intake in intakes for feed in intake.feeds)
        used = dict.fromkeys([*given, *(intake.contract for intake in intakes), *fed])
        parents = {rejects_contract(contract): contract for contract in given}
        filed = {it: _of_rejects(it, parents[it]) if it in parents else it for it in used}

        self.ids: dict[Contract, str] = {}
        self.contracts: dict[str, Contract] = {}
        for contract, shown in filed.items():
            identifier = self.ids[contract] = _identify(shown, filed.values())
            first = self.contracts.setdefault(identifier, shown)
            if first.fingerprint != shown.fingerprint:
                raise ConfigurationError(
                    f"Two different contracts, {first.name} and {shown.name}, would be written to "
                    f"{identifier}.odcs.yaml. Give one of the classes its own name= or version=."
                )


def slug(name: str) -> str:
    """RawCustomer as raw-customer. It is safe as a file's name."""
    parted = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name)
    return re.sub(r"[\W_]+", "-", parted).strip("-").lower()[:100] or "unnamed"


def semantic(version: str | None) -> str:
    """A pipeline's version can be any text, but the standards want three numbers."""
    found = re.match(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?", version or "")
    return ".".join(str(int(part)) for part in found.groups("0")) if found else UNVERSIONED


def _identify(contract: Contract, others: Iterable[Contract]) -> str:
    has_rival = any(it.name == contract.name and it.version != contract.version for it in others)
    return slug(f"{contract.name}-v{semantic(contract.version)}" if has_rival else contract.name)


def _of_rejects(rejects: Contract, parent: Contract) -> Contract:
    """Any new column or rule brings a new reason code, so the list of codes is no promise."""
    columns = tuple(
        replace(column, shape=Shape(kind="str")) if column.name == "reason_code" else column
        for column in rejects.columns
    )
    return replace(rejects, columns=columns, version=parent.version)

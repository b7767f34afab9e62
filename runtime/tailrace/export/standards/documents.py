"""All the contract files of a pipeline. They come from its blueprint, which knows no profile."""

from pathlib import Path

from tailrace.errors import ConfigurationError
from tailrace.export.standards import dpcs, dtcs, odcs
from tailrace.export.standards.catalogue import Catalogue, semantic, slug
from tailrace.export.standards.yaml_text import Document, dump
from tailrace.export.writing import Destination, Kind
from tailrace.plan import planner
from tailrace.plan.blueprint import Draft, Target

# People write contracts too, under the same names.
_BANNER = "# Written by `tailrace contracts`"
_FILE = Kind("a contract", _BANNER)


def documents(target: Target) -> dict[str, Document]:
    """By the names of their files. The pipeline's own comes last."""
    blueprint = target.blueprint()
    if blueprint.resolve:
        raise ConfigurationError(
            f"{blueprint.id} is a YAML spec, whose tasks declare no contracts. Name a pipeline "
            "or a flow that is written in Python."
        )
    planner.validate(target, None).raise_for_errors()
    catalogue = Catalogue(blueprint)
    filed = {
        f"{identifier}.odcs.yaml": odcs.document(contract, identifier)
        for identifier, contract in catalogue.contracts.items()
    }
    uses: dict[str, list[Draft]] = {}
    for draft in blueprint.drafts:
        if draft.kind == "transformation" and draft.intakes:  # DTCS demands an input.
            uses.setdefault(f"{slug(draft.name)}.dtcs.yaml", []).append(draft)
    for file, drafts in uses.items():
        if rival := next((it for it in drafts if _ports(it) != _ports(drafts[0])), None):
            raise ConfigurationError(
                f"Steps {drafts[0].id!r} and {rival.id!r} use different transformations, which "
                f"would both be written to {file}. Rename one of the classes."
            )
        filed[file] = dtcs.document(drafts, semantic(blueprint.version), catalogue)
    return filed | {f"{slug(blueprint.id)}.dpcs.yaml": dpcs.document(blueprint, catalogue, filed)}


def write_contracts(target: Target, folder: Destination) -> list[Path]:
    texts = {
        Path(folder, file): f"{_BANNER}. Edits will be lost when it is run again.\n{dump(document)}"
        for file, document in documents(target).items()
    }
    for path in texts:  # First, since the files refer to one another.
        _FILE.check(path)
    return [_FILE.write(path, text) for path, text in texts.items()]


def _ports(draft: Draft) -> object:
    return [(intake.name, intake.contract) for intake in draft.intakes], draft.outputs

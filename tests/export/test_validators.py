"""Each standard's own validator accepts what we write."""

import json
from pathlib import Path

import pytest
import yaml

from export import scenes
from export.kitchen import Kitchen
from tailrace.export.standards import write_contracts

pytestmark = pytest.mark.heavy

TARGETS = {
    "example": lambda: scenes.customers()[0],
    "kitchen": lambda: Kitchen,
    "flow": scenes.branching_flow,
    "odd names": scenes.hostile_flow,
}


def odcs_errors(text):
    import jsonschema
    from open_data_contract_standard.model import OpenDataContractStandard

    schema = json.loads(OpenDataContractStandard.json_schema())
    errors = jsonschema.Draft201909Validator(schema).iter_errors(yaml.safe_load(text))
    return [error.message for error in errors]


def dtcs_errors(text):
    import dtcs

    return errors_in(dtcs.parse_and_validate(text))


def dpcs_errors(text):
    import dpcs

    return errors_in(dpcs.validate_yaml(text))


def errors_in(report):
    return [each for each in report["diagnostics"] if each["severity"] == "error"]


VALIDATORS = {"odcs": odcs_errors, "dtcs": dtcs_errors, "dpcs": dpcs_errors}


@pytest.mark.parametrize("name", TARGETS)
def test_every_file_is_valid(name):
    files = write_contracts(TARGETS[name](), "contracts")
    errors = {it.name: VALIDATORS[it.name.split(".")[1]](it.read_text("utf-8")) for it in files}
    assert errors == {file.name: [] for file in files}


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("customer.odcs.yaml", "logicalType: date", "logicalType: day"),
        ("normalize.dtcs.yaml", "type: date", "type: day"),
        ("customers.dpcs.yaml", "to: steps.curated.inputs.rows", "to: steps.nowhere.inputs.rows"),
    ],
)
def test_the_validators_would_notice_a_fault(file, right, wrong):
    scenes.customers()[0].write_contracts(".")
    text = Path(file).read_text("utf-8")
    assert VALIDATORS[file.split(".")[1]](text.replace(right, wrong))


def test_the_standard_orders_the_steps_as_we_do():
    import dpcs

    order = dpcs.plan_yaml(Kitchen.write_contracts(".")[-1].read_text("utf-8"))["stepOrder"]
    assert order[:3] == ["east", "west", "geprüft"]

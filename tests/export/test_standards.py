import os
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import narwhals as nw
import polars as pl
import pytest
import yaml

from export import scenes
from export.kitchen import IN_ORDER, Größe, Kitchen, Order
from export.scenes import tailrace
from tailrace import ConfigurationError, Data, Extract, Load, Pipeline, Profile, Rule, load_contract
from tailrace_contracts import contract_of


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_contracts_are_the_same_bytes_in_every_process():
    Kitchen.write_contracts("here")
    target = str(Path(__file__).with_name("kitchen.py"))
    command = [sys.executable, "-m", "tailrace", "contracts", target, "-o", "there"]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONHASHSEED": "7"})
    assert contents("there") == contents("here")
    assert b"purpose: One size." in contents("here")["größe.odcs.yaml"]
    assert set(contents("here")) == {
        *("order.odcs.yaml", "order-invalid.odcs.yaml", "größe.odcs.yaml"),
        *("split.dtcs.yaml", "kitchen-sink.dpcs.yaml"),
    }


def test_contracts_hold_nothing_of_the_profile_or_the_machine():
    scenes.customers()
    assert tailrace("contracts", "customers.py").exit_code == 0
    text = b"".join(contents("contracts").values()).decode()
    for word in ("csv", "parquet", "console-notifications", "maxAttempts", ".py", str(Path.cwd())):
        assert word not in text


def test_a_pipeline_refers_to_its_callbacks_and_to_files_that_exist():
    pipeline = yaml.safe_load(Kitchen.write_contracts(".")[-1].read_bytes())
    steps = {step["id"]: step for step in pipeline["steps"]}
    assert steps["geprüft"]["tailrace:callbacks"] == [
        {
            "event": "on_failure",
            "ref": "decide",
            "returns": "FailureAction",
            "failurePolicy": "warn",
            "timeoutSeconds": 5,
        },
        {"event": "on_retry", "ref": "tell", "coroutine": True},
    ]
    assert [each["event"] for each in pipeline["tailrace:callbacks"]] == ["on_success"]
    assert [policy["retry"]["maxAttempts"] for policy in pipeline["failureSemantics"]] == [4]
    assert [port["name"] for port in pipeline["interface"]["outputs"]] == [
        *("kept", "bad", "geprüft.sizes")
    ]
    assert all(Path(each["location"]).is_file() for each in pipeline["contractReferences"])


def test_two_contracts_never_share_a_file():
    class First(Data, name="Row"):
        a: int

    class Second(Data, name="Row"):
        b: int

    class Both(Pipeline):
        one: Extract[First] = Extract(asset="one")
        two: Extract[Second] = Extract(asset="two")

    with pytest.raises(ConfigurationError, match="its own name= or version="):
        Both.write_contracts("contracts")
    assert not Path("contracts").exists()


@pytest.mark.parametrize(
    ("original", "file", "rules"),
    [(Order, "order.odcs.yaml", [IN_ORDER]), (Größe, "größe.odcs.yaml", [])],
)
def test_a_written_contract_loads_as_the_same_contract(original, file, rules):
    Kitchen.write_contracts(".")
    loaded, expected = contract_of(load_contract(file, rules=rules)), contract_of(original)
    assert [it.outline() for it in loaded.columns] == [it.outline() for it in expected.columns]
    assert (loaded.name, loaded.fingerprint) == (expected.name, expected.fingerprint)
    assert loaded.columns[0].description == expected.columns[0].description


def odcs(*columns, more=""):
    listed = "".join(f"  - {column}\n" for column in columns)
    heading = "apiVersion: v3.0.2\nkind: DataContract\nid: x\nversion: 1.10\n"
    text = f"{heading}schema:\n- name: orders\n  properties:\n{listed}{more}"
    Path("orders.yaml").write_text(text, encoding="utf-8")
    return "orders.yaml"


def test_a_loaded_contract_judges_rows():
    Loaded = load_contract(
        odcs(
            "{name: Order no, logicalType: integer, primaryKey: true,"
            " logicalTypeOptions: {format: u8}}",
            "{name: no, logicalType: string, enum: [{value: NO}, {value: 012}]}",
            "{name: day, logicalType: date, logicalTypeOptions: {minimum: 2026-01-01},"
            " quality: [{metric: nullValues, mustBe: 0}, {type: text, description: Recent}]}",
            "{name: price, logicalType: number, physicalType: 'NUMERIC(6, 2)', tags: [money]}",
        )
    )

    class Orders(Pipeline):
        raw: Extract[Loaded] = Extract(asset="raw")
        bad = Load(input=raw.invalid, asset="bad")

    Path("raw.csv").write_text(
        "Order no,no,day,price\n1,012,2026-01-01,1.50\n256,NO,2026-01-01,\n1,NO,2026-01-01,\n"
        "3,SE,2026-01-01,\n4,NO,2025-12-31,\n5,NO,,\n6,NO,2026-01-01,1.505\n"
    )
    assets = {
        "raw": {"plugin": "csv", "path": "raw.csv"},
        "bad": {"plugin": "parquet", "path": "bad.parquet"},
    }
    (valid,) = Orders.run(Profile(assets=assets)).value.values()
    assert valid.lazy().collect().rows() == [(1, "012", date(2026, 1, 1), Decimal("1.50"))]
    assert pl.read_parquet("bad.parquet")["reason_code"].to_list() == [
        *("INVALID_ORDER_NO", "DUPLICATE_ORDER_NO", "INVALID_NO"),
        *("INVALID_DAY", "MISSING_DAY", "INVALID_PRICE"),
    ]
    assert contract_of(Loaded).version == "1.10.0"


def test_no_rule_of_a_file_is_dropped_in_silence():
    file = odcs(
        "{name: email, logicalType: string, logicalTypeOptions: {format: email}}",
        more="  quality:\n  - {name: FRESH, type: sql, query: SELECT 1, mustBe: 1}\n",
    )
    with pytest.raises(ConfigurationError, match=r"ignore=\['FRESH', 'email.format'\]"):
        load_contract(file)
    fresh = Rule("FRESH", nw.col("email") != "")
    assert contract_of(load_contract(file, rules=[fresh], ignore=["email.format"])).rules == (
        fresh,
    )


def test_loading_runs_nothing_from_the_file():
    code = "__import__('pathlib').Path('ran').touch()"
    column = f'{{name: "{code}", logicalType: string, enum: [{{value: "{code}"}}]}}'
    (loaded,) = contract_of(load_contract(odcs(column))).columns
    assert loaded.aliases == loaded.shape.choices == (code,)
    with pytest.raises(ConfigurationError, match="line 8"):
        load_contract(odcs("!!python/object/apply:os.mkdir [ran]"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("{name: a, logicalType: integer, requierd: true}", "'a'.*Did you mean 'required'"),
        ("{name: a, logicalType: map}", "'a'.*'map' cannot be stored"),
        ("{name: a}", "'a'.*no logicalType"),
        ("{logicalType: string}", "column 1.*no `name`"),
        ("{name: a, name: b}", "line 8.*'name' is there twice"),
        ("{name: a, logicalType: array}", "'a'.*needs `items`"),
        ("{name: a, logicalType: string, required: maybe}", "'a'.*required"),
        ("{name: a, logicalType: string, logicalTypeOptions: {pattern: (}}", "pattern"),
        ("{name: a, logicalType: string, logicalTypeOptions: {minimum: 1}}", "does not apply"),
        ("{name: a, logicalType: date, logicalTypeOptions: {minimum: soon}}", "cannot be 'soon'"),
        ("{name: a, logicalType: number, logicalTypeOptions: {maximum: NaN}}", "cannot be 'NaN'"),
        ("{name: a, logicalType: integer, logicalTypeOptions: {minimun: 1}}", "mean 'minimum'"),
        ("{name: a, logicalType: integer, enum: [{value: x}]}", "'a'.*Expected `int"),
        ("{name: a, logicalType: date}\n  - {name: a, logicalType: date}", "earlier column"),
        ("&a {name: a, logicalType: array, items: *a}", "aliases"),
        ("{name: a", "not well formed"),
    ],
)
def test_a_faulty_file_is_explained(column, message):
    with pytest.raises(ConfigurationError, match=f"orders.yaml.*{message}"):
        load_contract(odcs(column))


def test_one_of_several_tables_is_picked_by_name():
    other = "- name: lines\n  properties: [{name: b, logicalType: string}]\n"
    file = odcs("{name: a, logicalType: string}", more=other)
    with pytest.raises(ConfigurationError, match="orders, lines"):
        load_contract(file)
    assert load_contract(file, table="lines").__struct_fields__ == ("b",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(encoding):
    file = Path(odcs("{name: größe, logicalType: number}"))
    file.write_text(file.read_text("utf-8"), encoding=encoding, newline="\r\n")
    assert load_contract(file).__struct_fields__ == ("größe",)


SHOP = """
from datetime import datetime
from decimal import Decimal
from typing import Annotated
import narwhals as nw
from tailrace import *

class Part(Data):
    count: Annotated[int, Digits(0, rounding="half_even")]
    unit: str = ""
    weight: Annotated[float, Digits(rounding="half_even")] = 0.0
    seen: Annotated[datetime, Digits(6, rounding="down")] | None = None

class Raw(Data, rules=[]):
    price: Annotated[Decimal, Digits(2, rounding="half_up")]
    at: datetime
    parts: list[Part]
    id: Annotated[int, Meta(gt=0), Alias("No")]
    note: str = ""

class Clean(Data, version="1.0.0", key="id", rules=[Rule("SMALL", nw.col("id") < 99)]):
    id: Annotated[int, Meta(gt=1)]
    size: float = 0.0

class Tidy(Transformation):
    raw: Input[Raw]
    result: Output[Clean]

Tidy.implementation("polars")(lambda raw: raw)

class Shop(Pipeline):
    raw: Extract[Raw] = Extract(asset="raw")
    tidy = Tidy.step(raw=raw.valid)
    out = Load(input=tidy.result, asset="clean")
"""


def check_after(*edits):
    Path("shop.py").write_text(SHOP)
    assert tailrace("contracts", "shop.py").exit_code == 0
    before, code = contents("contracts"), SHOP
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    Path("shop.py").write_text(code)
    del sys.modules["shop"]
    checked = tailrace("contracts", "shop.py", "--check")
    assert contents("contracts") == before
    return checked


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    size: float = 0.0\n", "", "column 'size' is not produced"),
        ("size: float = 0.0", "size: str", "column 'size' is str but float"),
        ("size: float", "size: float | None", "column 'size' may be null"),
        ("Meta(gt=1)", "Meta(gt=-1)", "must be greater than 1"),
        ('key="id", ', "", "id may repeat"),
        ("< 99", "< 100", "the rule SMALL is gone or has changed"),
        ('asset="clean"', 'asset="other"', "'clean' is no longer published"),
        ("Meta(gt=0)", "Meta(gt=5)", "may now be refused: column 'id'"),
        ('note: str = ""', "note: str", "'note' has lost its default"),
        ('note: str = ""', 'note: str = ""\n    more: int', "column 'more' is now required"),
        ('note: str = ""', 'note: str = ""\n    more: int | None', "column 'more' is now required"),
        ("rules=[]", "forbid_unknown_fields=True", "unknown columns are now forbidden"),
        (', rounding="half_up"', "", "column 'price' is no longer rounded"),
        (', rounding="half_even"', "", "column 'parts[].count' is no longer rounded"),
        ('unit: str = ""', "unit: str", "column 'parts[].unit' has lost its default"),
        ("at: datetime", "at: Annotated[datetime, Meta(tz=True)]", "now needs an offset"),
        ("at: datetime", 'at: Annotated[datetime, Zone("Asia/Tokyo")]', "in Asia/Tokyo, not UTC"),
        (', Alias("No")', "", "no longer found as 'No'"),
        ("rules=[]", 'rules=[Rule("ODD", nw.col("id") != 2)]', "the rule ODD is new"),
    ],
)
def test_check_fails_on_a_breaking_change(old, new, message):
    checked = check_after((old, new))
    assert message in checked.output
    assert checked.exit_code == 1


@pytest.mark.parametrize(
    "edits",
    [
        [("size: float = 0.0", "size: float = 0.0\n    more: int")],
        [("Meta(gt=1)", "Meta(gt=5)")],
        [("half_up", "half_even")],
        [("Meta(gt=0)", "Meta(gt=-5)")],
        [('note: str = ""', 'note: str = ""\n    more: int = 0')],
        [("Clean", "Tidied"), ("    out =", "    renamed =")],
        [("    size: float = 0.0\n", ""), ("1.0.0", "2.0.0")],
    ],
)
def test_check_lets_a_compatible_or_announced_change_pass(edits):
    checked = check_after(*edits)
    assert "Nothing breaks" in checked.output
    assert checked.exit_code == 0


def test_check_finds_no_change_where_there_is_none():
    Kitchen.write_contracts("contracts")
    checked = tailrace("contracts", str(Path(__file__).with_name("kitchen.py")), "--check")
    assert (checked.output, checked.exit_code) == ("Up to date.\n", 0)


def test_check_does_not_pass_for_want_of_files():
    Path("shop.py").write_text(SHOP)
    checked = tailrace("contracts", "shop.py", "--check")
    assert "Write the contracts first" in checked.output
    assert checked.exit_code == 2


def test_a_spec_is_refused_rather_than_written_as_an_empty_pipeline():
    refused = tailrace("contracts", str(scenes.EXAMPLE.with_name("spec") / "orders.yaml"))
    assert "declare no contracts" in refused.output
    assert refused.exit_code == 2

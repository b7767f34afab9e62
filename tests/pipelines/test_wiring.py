"""Inputs, outputs, params and engines of class pipelines, and what `validate` finds."""

from datetime import date
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest

from support import customers, diagnostic
from tailrace import (
    ConfigurationError,
    Data,
    DefinitionError,
    Extract,
    Input,
    Load,
    Meta,
    Output,
    Param,
    Pipeline,
    Profile,
    Resource,
    Transformation,
    ValidationError,
)


class Number(Data):
    n: int


class Positive(Data):
    n: Annotated[int, Meta(gt=0)]


class Word(Data):
    word: str


def numbers(*values):
    return {"plugin": "memory", "frame": [{"n": n} for n in values]}


@pytest.mark.parametrize("optional", [Input[Word | None], Input[Word] | None])
def test_several_optional_and_collection_inputs_arrive_by_name(optional):
    class Join(Transformation):
        one: Input[Number]
        many: Input[list[Number]]
        absent: optional
        result: Output[Number]

    @Join.implementation("python")
    def join(absent, many, one):
        assert absent is None
        return [Number(n=sum(row.n for row in many) * 10 + next(iter(one)).n)]

    class Joining(Pipeline):
        a: Extract[Number] = Extract(asset="a")
        b: Extract[Number] = Extract(asset="b")
        joined = Join.step(one=a.result, many=[a.valid, b.valid])

    profile = Profile(assets={"a": numbers(1), "b": numbers(2, 3)})
    assert Joining.run(profile).value["joined.result"].rows() == [(61,)]
    plan = Joining.plan(profile)
    for text in (str(plan), plan.write_html("plan.html").read_text()):
        assert "many: Number from a.result + b.result" in text
        assert "absent: Word from nothing" in text


def test_a_frame_is_no_contract():
    with pytest.raises(DefinitionError, match="goes on the implementation's parameter"):

        class Untyped(Transformation):
            rows: Input[pl.DataFrame]


@pytest.mark.parametrize("shape", [dict, lambda **outputs: tuple(outputs.values())])
def test_each_output_is_checked_and_has_its_own_rejects(shape, memory_assets):
    class Split(Transformation):
        rows: Input[Number]
        small: Output[Positive]
        large: Output[Number]

    @Split.implementation("polars")
    def split(rows: pl.DataFrame):
        return shape(small=rows.filter(pl.col("n") < 5), large=rows.filter(pl.col("n") >= 5))

    class Splitting(Pipeline):
        raw: Extract[Number] = Extract(asset="in")
        parts = Split.step(rows=raw.valid)
        bad = Load(input=parts.small.invalid, asset="bad")

    memory_assets.source("in", [{"n": n} for n in (-1, 2, 7)])
    bad = memory_assets.sink("bad")
    value = Splitting.run(Profile(assets=memory_assets)).value

    assert {name: frame["n"].to_list() for name, frame in value.items()} == {
        "parts.small": [2],
        "parts.large": [7],
    }
    assert [row["reason_code"] for row in bad.records] == ["INVALID_N"]


@pytest.mark.parametrize("engine", ["polars", "pyarrow", "pandas", "python", "sql"])
def test_the_profile_chooses_the_engine(engine):
    class Double(Transformation):
        rows: Input[Number]
        result: Output[Number]

    used = []

    def implement(name, body):
        Double.implementation(name)(lambda rows: used.append(name) or body(rows))

    implement("polars", lambda rows: rows.select(pl.col("n") * 2))
    implement("pyarrow", lambda rows: [{"n": 2 * n} for n in rows["n"].to_pylist()])
    implement("pandas", lambda rows: rows * 2)
    implement("python", lambda rows: (Number(n=2 * row.n) for row in rows))
    implement("sql", lambda rows: "SELECT n * 2 AS n FROM rows")

    class Doubling(Pipeline):
        raw: Extract[Number] = Extract(asset="in")
        doubled = Double.step(rows=raw.valid)

    result = Doubling.run(Profile(dataframe_engine=engine, assets={"in": numbers(1, 2)}))
    assert (used, result.value["doubled.result"]["n"].to_list()) == ([engine], [2, 4])


def test_any_function_is_a_source_or_a_sink():
    written = []

    async def fetch(limit: Param[int]):
        for n in range(limit):
            yield {"n": n}

    def post(rows: list[Number], target: Resource[list]):
        target.extend(rows)

    class Relay(Pipeline):
        raw: Extract[Number] = Extract(asset="api")
        sent = Load(input=raw.valid, asset="hook")

    profile = Profile(
        assets={
            "api": {"plugin": "function", "read": fetch},
            "hook": {"plugin": "function", "write": post},
        },
        resources={"target": {"value": written}},
    )
    Relay.run(profile, params={"limit": "2"})
    assert written == [Number(n=0), Number(n=1)]


def test_an_unused_function_that_cannot_take_rejects_asks_for_no_param():
    def post(rows, channel: Param[str]):
        raise AssertionError

    class Reading(Pipeline):
        raw: Extract[Number] = Extract(asset="a", on_invalid_data=lambda context: None)

    profile = Profile(assets={"a": numbers(1), "hook": {"plugin": "function", "write": post}})
    assert Reading.run(profile).success


class Stamp(Transformation):
    rows: Input[Number]
    day: Param[date]
    result: Output[Number]


@Stamp.implementation("polars")
def stamp(rows, day):
    return rows.select(pl.col("n") + day.day)


class Daily(Pipeline):
    raw: Extract[Number] = Extract(asset="in")
    stamped = Stamp.step(rows=raw.valid)
    saved = Load(input=stamped.result, asset="out")


DAILY = Profile(assets={"in": numbers(100), "out": {"plugin": "csv", "path": "{day:%Y/%m}.csv"}})


def test_params_are_converted_and_fill_paths():
    Daily.run(DAILY, params={"day": "2026-03-09"})
    assert Path("2026/03.csv").read_text().split() == ["n", "109"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "needs the param 'day'"),
        ({"day": "soon"}, "'day' must be a date"),
        ({"day": "2026-03-09", "dya": 1}, "no param 'dya'. Did you mean 'day'"),
    ],
)
def test_wrong_params_are_refused_before_anything_runs(params, message):
    with pytest.raises(ConfigurationError, match=message):
        Daily.run(DAILY, params=params)


def test_validate_reports_every_problem_at_once():
    def bad_callback(message: str, count: int) -> None: ...

    class Broken(Pipeline):
        words: Extract[Word] = Extract(asset="words", on_invalid_data=bad_callback)
        raw: Extract[Number] = Extract(asset="in", maximum_atempts=2)
        mismatched = Stamp.step(rows=words.valid)
        unbound = Stamp.step()
        doubled = Stamp.step(rows=[raw.valid, raw.valid])

    report = Broken.validate(Profile(assets={"in": numbers(1)}))

    found = {(each.code, each.step_id): str(each) for each in report.errors}
    assert "InvalidDataContext" in found["PMCALLBACK201", "words"]
    assert "does not bind the asset 'words'" in found["PMPLAN106", "words"]
    assert "Did you mean 'maximum_attempts'?" in found["PMPLAN102", "raw"]
    assert "takes as 'rows'" in found["PMPLAN104", "mismatched"]
    assert "'n'" in found["PMPLAN104", "mismatched"]
    assert "'rows' is not bound" in found["PMPLAN103", "unbound"]
    assert "twice" in found["PMPLAN103", "doubled"]
    assert all("test_wiring.py:" in text for text in found.values())
    with pytest.raises(ValidationError, match="Broken has 6 errors"):
        report.raise_for_errors()


def test_contract_versions_must_agree():
    def order(version):
        class Order(Data, version=version):
            n: int

        return Order

    def copying(have, want):
        class Copy(Pipeline):
            raw = Extract[order(have)](asset="in")
            saved = Load[order(want)](input=raw.valid, asset="out")

        return Copy.validate()

    assert copying("1.2.0", "1.1.0").valid
    assert "2.0.0" in diagnostic(copying("2.0.0", "1.1.0"), "PMPLAN104").message


def test_a_load_may_pick_from_the_columns_of_rejects(memory_assets):
    class Rejected(Data):
        n: int
        reason_code: str

    class Picking(Pipeline):
        raw: Extract[Positive] = Extract(asset="in")
        bad: Load[Rejected] = Load(input=raw.invalid, asset="bad")

    assert Picking.validate().has_warning("PMPLAN104")
    bad = memory_assets.sink("bad")
    memory_assets.source("in", [{"n": 1}, {"n": -1}])
    Picking.run(Profile(assets=memory_assets))
    assert bad.records == [{"n": -1, "reason_code": "INVALID_N"}]

    memory_assets.source("in", [{"n": 1}, {"n": None}])
    result = Picking.run(Profile(assets=memory_assets), raise_on_failure=False)
    assert diagnostic(result, "PMDATA401").step_id == "bad"


def test_all_the_columns_that_may_not_fit_are_one_warning():
    class Picking(Pipeline):
        raw = Extract[customers.RawCustomer](asset="in")
        bad = Load[customers.RawCustomer](input=raw.invalid, asset="bad")

    (warning,) = Picking.validate().warnings
    assert "'customer_id'" in warning.message and "'email'" in warning.message


@pytest.mark.parametrize("name", ["run", "after", "on_failure"])
def test_a_step_cannot_take_a_reserved_name(name):
    with pytest.raises(DefinitionError, match=name):
        type("Clash", (Pipeline,), {name: Extract[Number](asset="in")})


@pytest.mark.parametrize(
    ("settings", "nearest"),
    [
        ({"asets": {}}, "assets"),
        ({"execution": {"maximum_attempt": 3}}, "maximum_attempts"),
        ({"execution": {"callback_failure_policy": "fail_open"}}, "fail-open"),
    ],
)
def test_an_unknown_profile_key_suggests_the_nearest(settings, nearest):
    with pytest.raises(ConfigurationError, match=f"Did you mean '{nearest}'"):
        Profile(**settings)


def test_the_blast_radius_follows_the_rows():
    plan = customers.Customers.plan(profile=customers.local)
    assert plan.affected_by("customers") == ("raw", "normalized", "curated", "quarantine")
    assert plan.affected_by(customers.normalize) == ("normalized", "curated")
    assert plan.affected_by("quarantine") == ("quarantine",)


@pytest.mark.parametrize(
    ("look_up", "message"),
    [(lambda row: {}[row.word], "<value>"), (lambda row: {}["spelt"], "'spelt'")],
)
def test_a_missing_key_is_shown_only_if_it_is_no_cell(look_up, message):
    class LookUp(Transformation):
        rows: Input[Word]
        result: Output[Word]

    LookUp.implementation("python")(lambda rows: [look_up(row) for row in rows])

    class Looking(Pipeline):
        raw: Extract[Word] = Extract(asset="in")
        found = LookUp.step(rows=raw.valid)

    profile = Profile(assets={"in": {"plugin": "memory", "frame": [{"word": "private"}]}})
    assert Looking.run(profile, raise_on_failure=False).errors[0].error.message == message


@pytest.mark.parametrize("plugin", ["json", "jsonl"])
def test_json_is_not_written_in_a_way_that_would_read_back_wrong(plugin):
    out = {"plugin": plugin, "path": "out.json", "decimal": ","}
    profile = DAILY.replace(assets={"out": out})
    result = Daily.run(profile, params={"day": "2026-03-09"}, raise_on_failure=False)
    assert "Remove the asset's decimal option" in result.errors[0].message

"""Spark must reach the verdicts that polars reaches, on the same rows."""

import os
import re
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import narwhals as nw
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pydantic import Field

from log.helpers import Number, wait_until
from scale.orders import orders_pipeline, profile_for
from tailrace import (
    Data,
    Digits,
    Extract,
    Gate,
    Input,
    InvalidDataAction,
    Meta,
    Output,
    Pipeline,
    Profile,
    Resource,
    Rule,
    RunFailed,
    Runtime,
    Transformation,
    Unique,
    Zone,
)

heavy = pytest.mark.heavy
ENGINES = ("polars", "pyspark")
NAN, INF = float("nan"), float("inf")
NUMBERS = {"numbers": {"plugin": "memory", "frame": pl.DataFrame({"n": [1, 2, 3]})}}


def carry_on(context):
    return InvalidDataAction.continue_()


def pipeline_of(contract, on_spark, on_polars=None, takes=Number, **options):
    class Make(Transformation):
        numbers: Input[takes]
        result: Output[contract]

    Make.implementation("pyspark")(on_spark)
    if on_polars:
        Make.implementation("polars")(on_polars)

    class Making(Pipeline):
        raw: Extract[Number] = Extract(asset="numbers")
        made = Make.step(numbers=raw.valid, on_invalid_data=carry_on, **options)

    return Making


@pytest.fixture
def profile(on_spark):
    return Profile(assets=NUMBERS, **on_spark)


def assert_engines_agree(contract, frame, profile):
    frame.write_parquet(file := Path("returned.parquet").absolute())
    pipeline = pipeline_of(
        contract,
        lambda numbers: numbers.sparkSession.read.parquet(str(file)),
        lambda numbers: frame,
    )
    results = [pipeline.run(profile=profile.replace(dataframe_engine=it)) for it in ENGINES]
    assert results[0].rows["made"]["result"].invalid_count
    by_polars, by_spark = (it.rejects("made")["reason"].to_list() for it in results)
    assert by_spark == by_polars
    for table in (lambda it: it.value["made.result"], lambda it: it.rejects("made").drop("raw")):
        assert_frame_equal(*map(table, results), check_exact=True)
    return results[1]


class Part(msgspec.Struct):
    code: Annotated[str, Meta(min_length=2)]
    count: int = 1


class Ruled(
    Data,
    rules=[Rule("ORDER", nw.col("low") <= nw.col("high"), "low is too high"), Unique("low", "day")],
):
    low: Annotated[int, Meta(ge=0, multiple_of=2)]
    high: Annotated[float, Meta(lt=100, multiple_of=0.1)] | None
    name: Annotated[str, Meta(pattern=r"^\w+$", max_length=3)]
    twin: Annotated[str, Meta(pattern=r"(?P<a>.)(?P=a)")]
    day: Annotated[date, Field(ge=date(1500, 1, 1))]
    at: Annotated[datetime, Field(lt=datetime(2300, 1, 1, tzinfo=UTC))]
    tags: Annotated[list[Annotated[int, Meta(gt=0)]], Meta(max_length=2)]
    part: Part | None
    kind: Literal["a", "b"] = "a"


@heavy
def test_every_kind_of_rule_gives_the_same_verdicts_and_words(profile):
    good = {
        "high": 99.9,
        "name": "Zoë",
        "twin": "aa",
        "day": date(1500, 1, 1),
        "at": datetime(2299, 1, 1, tzinfo=UTC),
        "tags": [1],
        "part": {"code": "ab"},
        "extra.column": 1,
    }
    changes = {
        "low": [None, -2, 3, 0, 200],
        "high": [None, NAN, INF, 100.0, 99.85, 0.3],
        "name": ["abc\n", "ab\n", "ab\r", "a b", "🌊", "", None],
        "twin": ["ab"],
        "day": [date(1499, 12, 31)],
        "at": [datetime(2300, 1, 1, tzinfo=UTC)],
        "tags": [[], [1, 0], [None], [1, 2, 3], None],
        "part": [None, {"code": "a"}, {"code": None}],
    }
    edits = [{}, *({name: value} for name, each in changes.items() for value in each)]
    rows = [{"low": 2 * n, **good, **edit} for n, edit in enumerate(edits)]
    result = assert_engines_agree(Ruled, pl.DataFrame(rows), profile)
    assert {"DUPLICATE_LOW_DAY", "ORDER"} < result.rows["made"]["result"].reasons.keys()
    assert msgspec.json.decode(result.rejects("made")["raw"][0])["extra.column"] == 1


class Coded(
    Data, rules=[Rule("LOW", nw.col("code").cast(nw.Int64) > 0), Rule("N", nw.col("n") > 0)]
):
    code: Annotated[str, Meta(pattern=r"^\d+$")]
    n: int


@heavy
def test_a_rule_never_sees_an_invalid_cell(profile):
    rows = pl.DataFrame({"code": ["x", "0", "2"], "n": [0, 1, 1]})
    rejects = assert_engines_agree(Coded, rows, profile).rejects("made")
    assert rejects.select("code", "reason_code").rows() == [("x", "INVALID_CODE"), ("0", "LOW")]


class Converted(Data):
    whole: int | None
    written: int | None
    price: Annotated[Decimal, Digits(2, 5)] | None
    even: Annotated[Decimal, Digits(2, rounding="half_even")] | None
    flag: bool | None
    day: date | None
    id: UUID | None
    local: Annotated[datetime, Zone("Europe/Paris")] | None
    wall: Annotated[datetime, Meta(tz=False)] | None


@heavy
def test_nothing_is_lost_in_converting_a_column(profile):
    moments = [datetime(2026, *it) for it in [(7, 1), (3, 29, 2, 30), (10, 25, 2, 30), (10, 25, 3)]]
    columns = {
        "whole": [2.0, 2.5, 1e15, 1e30, NAN],
        "written": ["7", " 007 ", "7.0", "7.5", "seven", "", "9223372036854775808"],
        "price": [0.1, 7.125, 999.99, 1000.0, 0.0001],
        "even": [0.125, 0.135, -0.125, 0.1251],
        "flag": ["yes", "0", "maybe"],
        "day": ["2026-02-28", "2026-02-30", "2026"],
        "id": ["{ABCDEF00123456781234567812345678}", "abc"],
        "local": moments,
        "wall": moments,
    }
    frames = [pl.DataFrame({name: cells}) for name, cells in columns.items()]
    assert_engines_agree(Converted, pl.concat(frames, how="diagonal"), profile)


class Timed(Data, rules=[Rule("ORDER", nw.col("opens") <= nw.col("written")), Unique("opens")]):
    opens: Annotated[time, Field(lt=time(23))] | None
    written: time | None
    cut: Annotated[time, Digits(6, rounding="down")] | None
    breaks: list[time] | None
    noon: time = time(12)


@heavy
def test_a_time_of_day_is_kept_to_the_microsecond(profile):
    nine = 9 * 3600 * 10**9
    ticks = [nine + 1000, nine + 2000, nine + 1000, 23 * 3600 * 10**9, 5, None]
    columns = {
        "opens": pl.Series(ticks).cast(pl.Time),
        "written": ["09:00:00.00000100", "09:00", None, "24:00:00", "23:59:60", "09:00:00.0000001"],
        "cut": pl.Series([1999] * 6).cast(pl.Time),
        "breaks": [[time(0), time.max], [], None, [None], None, None],
    }
    result = assert_engines_agree(Timed, pl.DataFrame(columns), profile)
    assert result.value["made.result"]["opens"].to_list() == [time(9, microsecond=1)]


class Approximate(Data):
    whole: float | None
    exact: float | None
    written: float | None
    rounded: Annotated[float, Digits(rounding="half_even")] | None


@heavy
def test_a_float_takes_no_number_that_it_would_change(profile):
    long = [
        "1234567890123456.78",
        "1234567890123456.75",
        "1234567890123456.8",
        "-70368744177664.01",
    ]
    columns = {
        "whole": [2**53, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1],
        "exact": [*map(Decimal, long), Decimal("0.1")],
        "written": [*long, "9007199254740993", "9.007199254740993e15", "1e999", str(10**40), "x"],
        "rounded": [2**53 + 1],
    }
    frames = [pl.DataFrame({name: cells}) for name, cells in columns.items()]
    assert_engines_agree(Approximate, pl.concat(frames, how="diagonal"), profile)


class Distant(Data):
    east: Annotated[datetime, Zone("Asia/Tokyo")] | None
    west: Annotated[datetime, Zone("America/Lima")] | None
    written: Annotated[datetime, Zone("America/Lima")] | None
    day: Annotated[datetime, Meta(tz=False)] | None


@heavy
def test_an_instant_that_python_could_not_hold_is_rejected(profile):
    first, last, hour = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1, 3600 * 10**6
    ticks = [
        first - 1,
        first,
        first + 6 * hour,
        last - 9 * hour,
        last - 9 * hour + 1,
        last,
        last + 1,
    ]
    instants = pl.Series(ticks).cast(pl.Datetime("us", "UTC"))
    columns = {
        "east": instants,
        "west": instants,
        "written": ["9999-12-31T18:59:59", "9999-12-31T19:00:00", "9999-12-31T23:00:00-05:00"],
        "day": pl.Series([2_932_896, 2_932_897]).cast(pl.Date),
    }
    frames = [pl.DataFrame({name: cells}) for name, cells in columns.items()]
    assert_engines_agree(Distant, pl.concat(frames, how="diagonal"), profile)


@heavy
def test_rows_on_many_executors_are_numbered_in_order_and_never_collected(profile, monkeypatch):
    from pyspark.sql import SparkSession
    from pyspark.sql.classic.dataframe import DataFrame

    class Even(Data):
        n: Annotated[int, Meta(multiple_of=2)]

    class Spread(Transformation):
        result: Output[Even]

    class Halve(Transformation):
        evens: Input[Even]
        result: Output[Number]

    @Spread.implementation("pyspark")
    def spread(session: Resource[SparkSession]):
        return session.range(1, 20_001, numPartitions=5).toDF("n")

    @Halve.implementation("pyspark")
    def halve(evens):
        return evens.select((evens.n / 2).alias("n"))

    class Halving(Pipeline):
        evens = Spread.step(on_invalid_data=carry_on)
        halves = Halve.step(evens=evens.result)

    collected, collect = [], DataFrame.collect
    monkeypatch.setattr(
        DataFrame, "collect", lambda self: collected.extend(rows := collect(self)) or rows
    )
    result = Halving.run(profile=profile.replace(state="odd [name] %20"))
    assert result.value["halves.result"]["n"].to_list() == list(range(1, 10_001))
    rejects = result.rejects("evens")
    assert rejects["source_row"].to_list() == rejects["n"].to_list() == list(range(1, 20_000, 2))
    assert len(collected) < 100


@heavy
@pytest.mark.parametrize(
    ("body", "options", "said"),
    [
        (lambda numbers: numbers.select("m"), {}, "UNRESOLVED_COLUMN"),
        (lambda numbers: numbers.toDF("m"), {}, "lacks the column 'n'"),
        (lambda numbers: numbers.selectExpr("array(n) n"), {}, "holds array<bigint> in column"),
        (lambda numbers: numbers.count(), {}, "returns a Spark DataFrame"),
        (lambda numbers: numbers.selectExpr("int(concat('cell', n)) n"), {}, "value <value>"),
        (
            lambda numbers: numbers,
            {"gates": [Gate.expression("small", nw.col("n") < 2)]},
            "false for 2 of 3 valid rows",
        ),
        (
            lambda numbers: numbers,
            {"takes": type(Data)("Small", (Data,), {"__annotations__": {"n": Literal[1, 2]}})},
            "do not fit Small: n is not one of 1, 2 in 1 row",
        ),
    ],
)
def test_a_failure_is_explained_without_cells_or_java(profile, body, options, said):
    with pytest.raises(RunFailed, match=said) as caught:
        pipeline_of(Number, body, **options).run(profile=profile)
    assert not re.search(r"cell\d|\tat org", str([*caught.value.result.events]))


LEAKY = """
from pyspark.sql import functions as f
from scale.test_spark import NUMBERS, Number, Profile, pipeline_of
from tailrace import Secret

token = Secret.env("TOKEN").reveal()

def call_api(n):
    raise ValueError(f"refused {token}\\nand more")

resources = {"spark": {"provider": "spark", "master": "local[1]"}}
profile = Profile(dataframe_engine="pyspark", resources=resources, assets=NUMBERS)
for body in (
    lambda numbers: numbers.select(f.udf(call_api)("n").alias("n")),
    lambda numbers: numbers.select(f.concat(f.lit("cell"), "n").cast("int").alias("n")),
):
    result = pipeline_of(Number, body).run(profile=profile, raise_on_failure=False)
    errors = [it.error for it in result.events if it.type == "attempt_failed"]
    print(errors[0], errors[0].traceback)
"""


@heavy
def test_sparks_own_log_shows_no_secret_or_cell_of_a_task_that_failed():
    environment = {**os.environ, "TOKEN": "swordfish", "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(
        [sys.executable, "-c", LEAKY], env=environment, capture_output=True, text=True, check=True
    )
    assert not re.search(r"swordfish|cell\d", ended.stdout + ended.stderr)
    for said in ("ValueError: refused ***\nand more", "in call_api", "CAST_INVALID_INPUT"):
        assert said in ended.stdout


def endless(trackers, numbers):
    trackers.append(numbers.sparkSession.sparkContext.statusTracker())
    return numbers.sparkSession.range(10**15).toDF("n").filter("hash(n) = n + 0.5")


@heavy
def test_cancelling_a_run_cancels_its_spark_jobs(profile):
    trackers = []
    pipeline = pipeline_of(Number, lambda numbers: endless(trackers, numbers))

    def cancel():
        wait_until(lambda: trackers and trackers[0].getActiveJobsIds())
        runtime.cancel("r")

    with Runtime(profile) as runtime:
        threading.Thread(target=cancel, daemon=True).start()
        result = runtime.run(pipeline, run_id="r", raise_on_failure=False)
    assert result.status == "cancelled"
    wait_until(lambda: not trackers[0].getActiveJobsIds())


@heavy
def test_a_timeout_cancels_a_steps_spark_jobs(profile):
    trackers = []
    pipeline = pipeline_of(Number, lambda numbers: endless(trackers, numbers), timeout_seconds=3)
    with pytest.raises(RunFailed, match="past its timeout"):
        pipeline.run(profile=profile)
    wait_until(lambda: not trackers[0].getActiveJobsIds())


@heavy
def test_the_end_of_a_run_leaves_spark_running_for_others(profile):
    sessions = []
    pipeline = pipeline_of(Number, lambda numbers: sessions.append(numbers.sparkSession) or numbers)
    pipeline.run(profile=profile)
    assert sessions[0].range(3).count() == 3


@heavy
def test_a_checkpoint_that_goes_missing_is_an_error_whatever_the_session_ignores(profile):
    def lose_input(numbers):
        numbers.sparkSession.conf.set("spark.sql.files.ignoreMissingFiles", "true")
        (file,) = profile.state.glob("runs/*/*.valid-*")
        aside = file.rename("aside")
        try:
            return numbers.localCheckpoint()
        finally:
            aside.rename(file)

    with pytest.raises(RunFailed, match="FILE_NOT_EXIST"):
        pipeline_of(Number, lose_input).run(profile)


@heavy
def test_columns_that_differ_only_in_case_need_a_session_that_tells_them_apart(profile):
    class Refund(Data):
        Reason: Annotated[int, Meta(gt=1)]  # Its rejects have a `reason` too.

    frame = pl.DataFrame({"Reason": [1, 2]})
    with pytest.raises(RunFailed, match=r"'Reason' and 'reason' of Refund\.invalid"):
        assert_engines_agree(Refund, frame, profile)
    spark = profile.resources["spark"]
    minding = {**spark, "config": {**spark["config"], "spark.sql.caseSensitive": True}}
    assert_engines_agree(Refund, frame, profile.replace(resources={"spark": minding}))


@heavy
def test_a_run_that_began_on_polars_resumes_on_spark(profile):
    pipeline = pipeline_of(Number, lambda numbers: numbers, lambda numbers: 1 / 0)
    pipeline.run(
        profile=profile.replace(dataframe_engine="polars"), run_id="r", raise_on_failure=False
    )
    assert pipeline.run(profile=profile, run_id="r").value["made.result"]["n"].to_list() == [
        1,
        2,
        3,
    ]


class PolarsOnly(Data, rules=[Rule("ODD", pl.col("n") > 0)]):
    n: int


@pytest.mark.parametrize(
    ("contract", "options", "said"),
    [
        (PolarsOnly, {}, "Rule 'ODD' of PolarsOnly is a polars expression"),
        (Number, {"gates": [Gate.expression("g", pl.len() > 0)]}, "Gate 'g' is a polars"),
        (Number, {"partitioned": True}, "Spark does its own partitioning"),
    ],
)
def test_what_spark_could_not_do_is_refused_at_planning(contract, options, said):
    profile = Profile(assets=NUMBERS, resources={"spark": {"value": None}})
    pipeline = pipeline_of(contract, lambda numbers: numbers, **options)
    assert said in str(pipeline.validate(profile))


def test_a_spark_step_needs_a_session():
    profile = profile_for("spark", {"dataframe_engine": "pyspark"})
    assert '"provider": "spark"' in str(orders_pipeline(partitioned=False).validate(profile))

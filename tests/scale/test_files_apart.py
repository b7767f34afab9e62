"""Files that Dask or Spark read apart come to the verdicts that one process reaches."""

import gzip
import os
import signal
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import narwhals as nw
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from servers import PASSWORD, s3_client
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
    Rule,
    RunFailed,
    Secret,
    Transformation,
    Unique,
    Zone,
)

pytestmark = pytest.mark.heavy


class Sale(Data, key="id", rules=[Unique("code")]):
    id: Annotated[int, Meta(gt=0)]
    code: str | None
    amount: Annotated[Decimal, Digits(3)]
    at: time | None = None


def carry_on(context):
    return InvalidDataAction.continue_()


def reading(contract, **options):
    class Count(Transformation):
        rows: Input[contract]
        result: Output[type(Data)("Id", (Data,), {"__annotations__": {"id": int}})]

    for engine in ("polars", "pyspark"):
        Count.implementation(engine)(lambda rows: rows.select("id"))

    class Reading(Pipeline):
        raw: Extract[contract] = Extract(asset="in", on_invalid_data=carry_on, **options)
        ids = Count.step(rows=raw.valid)

    return Reading


def assert_same(pipeline, asset, settings, **arguments):
    here = Profile(assets={"in": asset})
    local, apart = (
        pipeline.run(profile=it, **arguments) for it in (here, here.replace(**settings))
    )
    assert_frame_equal(apart.rejects("raw"), local.rejects("raw"))
    assert_frame_equal(apart.value["ids.result"], local.value["ids.result"])
    assert apart.rows["raw"]["result"].examples == local.rows["raw"]["result"].examples
    return local


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def test_decimal_commas_in_one_file_bear_on_the_others(elsewhere):
    write(
        {
            "in/a.csv": b"id,code,amount\n1,a,1.234\n2,b,1.5\n",
            "in/b.csv": "Ventes d'été\n\nCode;ID;Amount\né;3;2,50\nd;4;7,25\n".encode("cp1252"),
        }
    )
    result = assert_same(
        reading(Sale, partitioned=True), {"plugin": "csv", "path": "in/"}, elsewhere
    )
    assert result.value["ids.result"]["id"].to_list() == [2, 3, 4]
    assert "ambiguous" in result.rejects("raw")["reason"].item()


def test_a_row_that_loses_its_second_key_has_still_used_up_its_first(elsewhere):
    write(
        {
            "in/a.csv": b"id,code,amount\n1,a,1\n2,a,1\n",
            "in/b.csv": b"id,code,amount\n2,b,1\n3,b,1\n",
        }
    )
    result = assert_same(
        reading(Sale, partitioned=True), {"plugin": "csv", "path": "in/"}, elsewhere
    )
    assert result.rejects("raw")["reason_code"].to_list() == ["DUPLICATE_CODE", "DUPLICATE_ID"]


@pytest.mark.servers
def test_json_lines_in_a_bucket_with_keys_that_repeat_across_objects(
    elsewhere, s3_options, s3_bucket
):
    objects = {
        "a +[1].jsonl": b'{"id":1,"code":"a","amount":1}\n\n{"id":\n{"id":2,"code":"a","amount":1}',
        "b.jsonl": b"",
        "code=z/c.jsonl.gz": gzip.compress(b'[]\n{"id":"01","amount":1}\n{"id":3,"amount":2.5}\n'),
        "é.ndjson": b'{"ID":4,"code":null,"amount":"x"}\n{"id":4,"code":null,"amount":1,"n":[]}',
        "_SUCCESS": b"",
    }
    for key, body in objects.items():
        s3_client(s3_options).put_object(Bucket=s3_bucket, Key=f"in/{key}", Body=body)
    (password := Path("password").absolute()).write_text(PASSWORD)
    options = {**s3_options, "secret_access_key": Secret.file(password)}
    asset = {"plugin": "jsonl", "path": f"s3://{s3_bucket}/in/", **options}
    result = assert_same(reading(Sale, partitioned=True), asset, elsewhere)
    assert result.value["ids.result"]["id"].to_list() == [1, 3, 4]
    codes = ["MALFORMED_ROW", "DUPLICATE_CODE", "MALFORMED_ROW", "DUPLICATE_ID", "INVALID_AMOUNT"]
    assert result.rejects("raw")["reason_code"].to_list() == codes


def test_a_param_is_filled_into_a_path_that_is_a_secret(elsewhere):
    write({"in/2026/a.csv": b"id,code,amount\n1,a,1\n"})
    (path := Path("path").absolute()).write_text(f"{Path.cwd()}/in/{{year}}/")

    pipeline = reading(Sale)

    class Yearly(pipeline):  # Its path declares the param.
        other: Extract[Sale] = Extract(asset="other", after=[pipeline.ids])

    other = {"plugin": "csv", "path": "in/{year}/"}
    assets = {"in": {"plugin": "csv", "path": Secret.file(path)}, "other": other}
    result = Yearly.run(Profile(assets=assets, **elsewhere), params={"year": 2026})
    assert result.value["ids.result"]["id"].to_list() == [1]


def judged_by(function):
    holds = pl.col("id").map_batches(function, pl.Boolean, is_elementwise=True)

    class Tested(Data, key="id", rules=[Rule("FAILS", holds)]):
        id: int

    write({"in/a.csv": b"id\n1\n2\n", "in/b.csv": b"id\n1\n3\n"})
    return reading(Tested, partitioned=True)


def test_a_task_that_is_killed_and_tried_again_loses_and_repeats_no_row(elsewhere):
    here, killed = os.getpid(), Path("killed").absolute()

    def die_once(ids):
        if os.getpid() != here and 3 in ids and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ids != 2

    result = assert_same(judged_by(die_once), {"plugin": "csv", "path": "in/"}, elsewhere)
    assert killed.exists() and result.value["ids.result"]["id"].to_list() == [1, 3]


@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_an_error_is_masked_of_secrets_that_the_task_was_never_given(elsewhere, kind, capfd):
    (token := Path("token").absolute()).write_text("marker-" + "albacore")

    def leak(ids):
        raise kind(f"{token.read_text()} was refused")

    unused = {"provider": lambda token: token, "token": Secret.file(token)}
    profile = Profile(assets={"in": {"plugin": "csv", "path": "in/"}}, **elsewhere)
    result = judged_by(leak).run(
        profile.replace(resources={**profile.resources, "api": unused}), raise_on_failure=False
    )
    assert "*** was refused" in str(result.events)
    assert "albacore" not in f"{result.events} {capfd.readouterr()}"


def test_untidy_text_with_keys_that_repeat_anywhere_on_spark(on_spark):
    wide = "amount,code,id\nten,d,3\n1,d,3,extra\n1,d,3\n1,a,4\n1,,5\n1,e,2\n"
    write(
        {
            "in/2026/a.csv": b'id,code,amount,at\n1,a,1,9:30 pm\n\nx,b,1,\n01,"c\nc",1,\n2,,1,\n',
            "in/2026/b.csv": b"id,code,amount\n",
            "in/2026/c.csv": wide.encode("utf-16"),
        }
    )
    asset = {"plugin": "csv", "path": "in/{year}/*.csv"}
    result = assert_same(reading(Sale), asset, on_spark, params={"year": 2026})
    assert result.value["ids.result"]["id"].to_list() == [1, 2, 3, 5]
    assert len(result.rows["raw"]["result"].reasons) == 5


def test_keys_of_every_type_repeat_across_files_as_they_do_within_one_on_spark(on_spark):
    class Keyed(Data, rules=[Unique("f"), Unique("t"), Unique("at"), Unique("kind", "day")]):
        id: int
        f: float | None
        t: time | None
        at: Annotated[datetime, Zone("Asia/Tokyo")] | None
        kind: Literal["a", "b"] | None
        day: date | None

    head = b"id,f,t,at,kind,day\n"
    first = b"1,0.0,,,,\n2,,10:00:00.000001,,,\n3,,,1500-01-01T00:00Z,,\n4,,,,a,1582-10-10\n"
    near = b"5,,10:00:00.000002,,,\n6,,,,a,1582-10-15\n7,,,,,1582-10-10\n"
    write({"in/a.csv": head + first, "in/b.csv": head + first.replace(b",0.0", b",-0.0") + near})
    settings = {**on_spark, "state": "no [glob] %20 #é"}
    result = assert_same(reading(Keyed), {"plugin": "csv", "path": "in/"}, settings)
    assert result.rejects("raw")["id"].to_list() == [1, 2, 3, 4]


def test_a_file_that_spark_reads_in_pieces_keeps_its_order(on_spark):
    class Positive(Data):
        id: Annotated[int, Meta(gt=0)]

    pl.DataFrame({"id": pl.int_range(1_300_000, eager=True).shuffle(1)}).write_parquet("in.parquet")
    on_spark["resources"]["spark"]["config"]["spark.sql.files.maxPartitionBytes"] = "900k"
    assert_same(reading(Positive), {"plugin": "parquet", "path": "in.parquet"}, on_spark)


def test_many_parquet_files_keep_their_order_on_spark(on_spark):
    for n in range(66):  # The larger come later, and Spark would read them first.
        ids = range(n * 100, n * 101 + 2)
        (folder := Path(f"in/code=c{n:02}")).mkdir(parents=True)
        pl.DataFrame({"id": [*ids, 1] if n == 65 else ids}).write_parquet(folder / "rows.parquet")

    class Coded(Data, key="id"):
        id: Annotated[int, Meta(gt=0)]
        code: str

    result = assert_same(reading(Coded), {"plugin": "parquet", "path": "in"}, on_spark)
    assert result.rejects("raw")["code"].to_list() == ["c00", "c65"]


def test_a_rule_or_gate_that_looks_at_other_rows_sees_every_file(elsewhere):
    class Modest(Data, rules=[Rule("HIGH", nw.col("id") <= nw.col("id").mean())]):
        id: int

    write({"in/a.csv": b"id\n1\n2\n", "in/b.csv": b"id\n8\n9\n"})
    asset = {"plugin": "csv", "path": "in/"}
    result = assert_same(reading(Modest, partitioned=True), asset, elsewhere)
    assert result.rejects("raw")["id"].to_list() == [8, 9]
    gated = reading(Modest, partitioned=True, gates=[Gate.expression("few", pl.col("id") < 2)])
    with pytest.raises(RunFailed, match="false for 1 of 2 valid rows"):
        gated.run(profile=Profile(assets={"in": asset}, **elsewhere))


@pytest.mark.parametrize("files", [{}, {"in/a.csv": b"id,code,amount\n", "in/b.csv": b"id\n1\n"}])
def test_a_source_that_cannot_be_read_is_explained_in_the_same_words_on_spark(on_spark, files):
    write(files)
    here, errors = Profile(assets={"in": {"plugin": "csv", "path": "in/"}}), []
    for profile in (here, here.replace(**on_spark)):
        result = reading(Sale).run(profile=profile, raise_on_failure=False)
        errors += (it.error for it in result.events if it.type == "attempt_failed")
    assert len(errors) == 2
    assert len({(it.type, it.category, it.message) for it in errors}) == 1

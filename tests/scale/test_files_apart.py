"""Files that Dask or Spark read apart come to the verdicts that one process reaches."""

from datetime import time
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import narwhals as nw
import polars as pl
import pytest
from polars.testing import assert_frame_equal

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
    Transformation,
    Unique,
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


@pytest.fixture(params=["dask", "spark"])
def elsewhere(request):
    return request.getfixturevalue(f"on_{request.param}")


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


def test_a_rule_or_gate_that_looks_at_other_rows_sees_every_file_on_spark(on_spark):
    class Modest(Data, rules=[Rule("HIGH", nw.col("id") <= nw.col("id").mean())]):
        id: int

    write({"in/a.csv": b"id\n1\n2\n", "in/b.csv": b"id\n8\n9\n"})
    asset = {"plugin": "csv", "path": "in/"}
    assert assert_same(reading(Modest), asset, on_spark).rejects("raw")["id"].to_list() == [8, 9]
    gated = reading(Modest, gates=[Gate.expression("few", pl.col("id") < 2)])
    with pytest.raises(RunFailed, match="false for 1 of 2 valid rows"):
        gated.run(profile=Profile(assets={"in": asset}, **on_spark))


@pytest.mark.parametrize("files", [{}, {"in/a.csv": b"id,code,amount\n", "in/b.csv": b"id\n1\n"}])
def test_a_source_that_cannot_be_read_is_explained_in_the_same_words_on_spark(on_spark, files):
    write(files)
    here, errors = Profile(assets={"in": {"plugin": "csv", "path": "in/"}}), []
    for profile in (here, here.replace(**on_spark)):
        result = reading(Sale).run(profile=profile, raise_on_failure=False)
        errors += (it.error for it in result.events if it.type == "attempt_failed")
    assert len(errors) == 2
    assert len({(it.type, it.category, it.message) for it in errors}) == 1

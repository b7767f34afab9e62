"""Rows go from files to files without passing through Spark's driver, or the plan says why not."""

import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import narwhals as nw
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from tailrace import (
    Cursor,
    Data,
    Extract,
    Input,
    InvalidDataAction,
    Load,
    Meta,
    Output,
    Pipeline,
    Profile,
    Rule,
    Transformation,
    TransientError,
    Zone,
)
from tailrace.assets import Delivery, bind_sink
from tailrace.assets.local.sinks import LocalFolderSink

heavy = pytest.mark.heavy
SINKS = ("kept", "unread", "refused")


class Reading(Data, key="id"):
    id: Annotated[int, Meta(ge=0)]
    at: Annotated[datetime, Zone("Europe/Paris")]
    noise: str


class Even(Data):
    id: Annotated[int, Meta(multiple_of=2)]
    at: Annotated[datetime, Zone("Europe/Paris")]
    noise: str


class Sift(Transformation):
    readings: Input[Reading]
    result: Output[Even]


@Sift.implementation("polars")
@Sift.implementation("pyspark")
def sift(readings):
    return readings


class Sifting(Pipeline):
    raw: Extract[Reading] = Extract(asset="readings")
    sifted = Sift.step(
        readings=raw.valid, on_invalid_data=lambda context: InvalidDataAction.quarantine("refused")
    )
    kept = Load(input=sifted.result, asset="kept")
    unread = Load(input=raw.invalid, asset="unread")


def write_readings(rows):
    """A third of them are bad, and one key repeats across files."""
    Path("in").mkdir(exist_ok=True)
    for n in range(2):
        ids = [1, *(-it if it % 3 == 0 else it for it in range(n * rows + 2, n * rows + rows))]
        moments = [f"2026-07-0{1 + it % 4}T12:00:00" for it in ids]
        noise = [os.urandom(500).hex() for _ in ids]
        pl.DataFrame({"id": ids, "at": moments, "noise": noise}).write_csv(f"in/{n}.csv")


def profile_for(name, settings, **options):
    assets = {it: {"plugin": "parquet", "path": f"{name}/{it}/", **options} for it in SINKS}
    assets["refused"]["partition_by"] = ["at"]
    assets["readings"] = {"plugin": "csv", "path": "in/"}
    return Profile(assets=assets, state=f"{name}/state").replace(**settings)


def assert_same_outputs(one, other):
    for sink in SINKS:
        folders = [Path(name, sink) for name in (one, other)]
        tables = [pl.read_parquet(folder) for folder in folders]
        assert_frame_equal(*(it.drop("raw", strict=False) for it in tables))
        schemas = [pq.read_schema(file) for it in folders for file in it.rglob("*.parquet")]
        assert all(schema == schemas[0] for schema in schemas)


def bytes_moved_by(function):
    """What the kernel has read and written for this process, without its children."""

    def total():
        return sum(map(int, re.findall(r"[rw]char: (\d+)", Path("/proc/self/io").read_text())))

    before = total()
    function()
    return total() - before


@heavy
def test_the_driver_neither_reads_nor_writes_the_rows(on_spark):
    def run(name, settings, mode):
        return bytes_moved_by(
            lambda: Sifting.run(profile=profile_for(name, settings, write_mode=mode))
        )

    # The first round also gets imports out of the way, which count as reads.
    for rows, mode in ((9, "error"), (18_000, "append")):
        write_readings(rows)
        by_polars, by_driver = run("polars", {}, mode), run("spark", on_spark, mode)
    sizes = [sum(it.stat().st_size for it in Path("spark", sink).rglob("*")) for sink in SINKS]
    assert by_driver < min(sizes) / 4 < sum(sizes) < by_polars
    assert_same_outputs("polars", "spark")


@heavy
def test_a_load_that_spark_split_is_published_once_however_often_it_is_tried(on_spark, monkeypatch):
    publish, published = LocalFolderSink._publish, []

    def publish_and_fail(*arguments):
        published.append(publish(*arguments))
        raise TransientError("as if the process had died here")

    write_readings(9)
    Sifting.run(profile_for("polars", {}, write_mode="append", partition_by=["at"]))
    profile = profile_for("spark", on_spark, write_mode="append", partition_by=["at"])
    monkeypatch.setattr(LocalFolderSink, "_publish", publish_and_fail)
    for _ in SINKS:
        Sifting.run(profile, run_id="r", raise_on_failure=False)
    assert Sifting.run(profile, run_id="r").success and len(published) == len(SINKS)
    assert_same_outputs("polars", "spark")


SCRIPT = """
import polars as pl
from tailrace import *

class Row(Data, key="n"):
    n: int

class Same(Transformation):
    rows: Input[Row]
    result: Output[Row]

Same.implementation("pyspark")(lambda rows: rows)

class Copy(Pipeline):
    raw: Extract[Row] = Extract(asset="in")
    same = Same.step(rows=raw.valid)
    out = Load(input=same.result, asset="out")

assets = {
    "in": {"plugin": "csv", "path": Secret.env("SOURCE")},
    "out": {"plugin": "parquet", "path": "out/"},
}
Copy.run(profile=Profile(assets=assets, resources={"spark": {"provider": "spark"}}))
"""


@heavy
def test_the_contracts_of_a_plain_script_reach_sparks_executors():
    Path("script.py").write_text(SCRIPT)
    Path("n.csv").write_text("n\n1\n2\n")
    environment = os.environ | {"SOURCE": "n.csv"}
    subprocess.run([sys.executable, "script.py"], check=True, env=environment, timeout=200)
    assert pl.read_parquet("out")["n"].to_list() == [1, 2]


@pytest.fixture
def parts():
    files = [Path(f"{n}.parquet") for n in range(3)]
    for n, file in enumerate(files):
        pl.DataFrame({"n": [n], "text": "a"}).write_parquet(file)
    return files


def deliver(parts, mode, key, *, publish=True):
    sink = bind_sink("out", {"plugin": "parquet", "path": "out/", "write_mode": mode})
    with sink.stage(Delivery(pl.scan_parquet(parts), None, key, parts)) as staged:
        if publish:
            staged.publish()
    return pl.read_parquet("out")["n"].to_list()


def test_the_parts_that_workers_wrote_are_linked_all_at_once_and_only_once(parts):
    assert deliver(parts[:1], "append", "a") == [0]
    assert deliver(parts[1:], "append", "b", publish=False) == [0]
    assert deliver(parts[1:], "append", "b") == deliver(parts[1:], "append", "b") == [0, 1, 2]
    assert all(map(Path.samefile, sorted(Path("out").iterdir()), parts))
    assert deliver(parts[:0:-1], "overwrite", "c") == [2, 1]


def test_parts_whose_columns_are_in_another_order_than_the_folders_are_encoded_anew(parts):
    pl.read_parquet(parts[0]).select("text", "n").write_parquet(parts[0])
    deliver(parts[:1], "append", "a")
    assert deliver(parts[1:], "append", "b") == [0, 1, 2]
    assert {(*pl.read_parquet_schema(it),) for it in Path("out").iterdir()} == {("text", "n")}


def line_of(step, pipeline=Sifting, **assets):
    settings = {"dataframe_engine": "pyspark", "resources": {"spark": {"value": None}}}
    profile = profile_for("out", settings)
    plan = pipeline.plan(profile.replace(assets={**profile.assets, **assets}))
    return next(line for line in str(plan).splitlines() if line.startswith(f"{step}:"))


def test_the_plan_says_what_stays_on_sparks_executors():
    assert "on Spark's executors, a task for each file" in line_of("raw")
    for load in ("kept", "unread"):
        assert "publishes the files that Spark's executors wrote" in line_of(load)
    assert "Spark" not in str(Sifting.plan(profile_for("out", {})))


@pytest.mark.parametrize(
    "sink",
    [
        {"plugin": "parquet", "path": "one.parquet"},
        {"plugin": "parquet", "path": "out/", "write_mode": "merge", "keys": ["id"]},
        {"plugin": "parquet", "path": "s3://bucket/out/"},
        {"plugin": "csv", "path": "out/"},
        {"plugin": "sql", "url": "sqlite:///out.db", "table": "kept"},
        {"plugin": "function", "write": lambda rows: None},
    ],
)
def test_the_plan_says_which_loads_pass_through_the_driver(sink):
    assert "rows pass through Spark's driver" in line_of("kept", kept=sink)


def test_the_plan_says_which_other_steps_cannot_be_spread():
    class Ranked(Reading, rules=[Rule("TOP", nw.col("id") < nw.col("id").max())]):
        pass

    class Bare(Data):
        id: int

    class Varied(Pipeline):
        table: Extract[Reading] = Extract(asset="table")
        new: Extract[Reading] = Extract(asset="readings", cursor=Cursor.files())
        ranked: Extract[Ranked] = Extract(asset="readings")
        sifted = Sift.step(readings=table.valid)
        of_new = Sift.step(readings=new.valid)
        of_ranked = Sift.step(readings=ranked.valid)
        bare: Load[Bare] = Load(input=sifted.result, asset="kept")

    assets = {
        "table": {"plugin": "sql", "url": "sqlite:///in.db", "table": "readings"},
        "kept": {"plugin": "parquet", "path": "out/", "write_mode": "append"},
    }
    assert "driver, as its source is not files" in line_of("table", Varied, **assets)
    assert "driver, as it follows a cursor" in line_of("new", Varied, **assets)
    assert "on one of Spark's executors" in line_of("ranked", Varied, **assets)
    assert "driver, as they must be fitted to Bare" in line_of("bare", Varied, **assets)

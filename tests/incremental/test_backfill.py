import json
import sys
import threading
from datetime import date, datetime
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from orders_feed import FILES, FOLDER, TABLE, Feed, Order, drop, insert, order
from tailrace import (
    ConfigurationError,
    Data,
    Extract,
    Load,
    Param,
    Pipeline,
    Profile,
    RunFailed,
    Runtime,
    node,
)
from tailrace.cli import main

WEEK = {"day": "2026-01-01..2026-01-05"}
PART = {**TABLE, "table": "all", "write_mode": "overwrite_partitions"}


def backfill(step, over=WEEK, **options):
    with Runtime() as runtime:
        return runtime.backfill(step, over, raise_on_failure=False, **options)


def statuses(result):
    return [partition.status for partition in result.partitions]


def failing_on(bad_days, seen):
    @node
    def work(day: Param[date]):
        seen.append(day.day)
        assert day.day not in bad_days

    return work


def test_a_range_runs_in_order_stops_at_a_failure_and_resumes_from_it():
    bad_days, seen = {3}, []
    work = failing_on(bad_days, seen)
    assert statuses(backfill(work)) == ["succeeded"] * 2 + ["failed"] + ["pending"] * 2
    bad_days.clear()
    result = backfill(work)
    assert statuses(result) == ["done"] * 2 + ["succeeded"] * 3
    assert seen == [1, 2, 3, 3, 4, 5]
    assert result.partitions[0].run_id == "work.default.day=2026-01-01"


def test_pruning_does_not_make_it_run_again_and_a_new_name_does():
    seen = []
    work = failing_on((), seen)
    backfill(work)
    with Runtime() as runtime:
        runtime.prune()
    assert statuses(backfill(work)) == ["done"] * 5
    assert statuses(backfill(work, name="again")) == ["succeeded"] * 5


def test_it_can_keep_going_past_a_failure():
    result = backfill(failing_on({2}, []), keep_going=True)
    assert statuses(result) == ["succeeded", "failed", *["succeeded"] * 3]


def test_several_run_at_a_time_and_no_more():
    together, running, most = threading.Barrier(3, timeout=30), set(), []

    @node
    def work(n: Param[int]):
        running.add(n)
        together.wait()
        most.append(len(running))
        running.remove(n)

    assert backfill(work, {"n": range(6)}, parallel=3).success
    assert max(most) == 3


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("-1..1", [-1, 0, 1]),
        ("0..25..10", [0, 10, 20]),
        ("2025-12-01..2026-02-27..1mo", [date(2025, 12, 1), date(2026, 1, 1), date(2026, 2, 1)]),
        ("2026-01-01T22:00..2026-01-01T23:30", [datetime(2026, 1, 1, hour) for hour in (22, 23)]),
        ("20260130..20260202", [20260130, 20260131, 20260201, 20260202]),
        ("20260131..20260201..70", [20260131, 20260201]),
        ("202512..202601", [202512, 202601]),
        ("2026013123..2026020100", [2026013123, 2026020100]),
        ("08..10", ["08", "09", "10"]),
        ("2026-1-1..2026-1-2", [date(2026, 1, 1), date(2026, 1, 2)]),
        ("2025-12..2026-02", ["2025-12", "2026-01", "2026-02"]),
        ("2026-01-02", [date(2026, 1, 2)]),
        ("9999-12-31..9999-12-31", [date.max]),
    ],
)
def test_ranges_include_both_ends(text, values):
    @node
    def work(x: Param[object]): ...

    assert [it.params["x"] for it in backfill(work, {"x": text}).partitions] == values


@pytest.mark.parametrize(
    ("over", "words"),
    [
        ({"day": "2026-02-01..2026-01-01"}, "ends before it begins"),
        ({"day": "2026-01-01..2026-02-30"}, "FIRST..LAST"),
        ({"day": "2026-01-01..2026-02-01..6h"}, "not a step"),
        ({"day": "monday"}, "needs a list"),
        ({"day": "0001-01-01..9999-01-01"}, "Split the range"),
        ({"dya": "2026-01-01..2026-01-02"}, "Did you mean 'day'"),
        ({}, "needs a range"),
    ],
)
def test_a_bad_range_is_explained(over, words):
    with pytest.raises(ConfigurationError, match=words):
        backfill(failing_on((), []), over)


def test_a_date_binds_into_a_query_and_fills_a_path():
    class Daily(Pipeline):
        raw = Extract[Order](asset="in")
        out = Load(input=raw.valid, asset="out")

    query = "SELECT * FROM orders WHERE date(at) = :day AND id > :least"
    source = {"plugin": "sql", "url": TABLE["url"], "query": query, "parameters": {"least": 1}}
    profile = Profile(assets={"in": source, "out": {"plugin": "csv", "path": "{day:%m/%d}.csv"}})
    insert(order(1), order(2), order(3, 24 * 60))
    Daily.backfill({"day": "2026-01-01..2026-01-02"}, profile)
    assert [pl.read_csv(f"01/0{day}.csv")["id"].to_list() for day in (1, 2)] == [[2], [3]]
    assert (
        Daily.run(
            profile.replace(assets={"out": {"plugin": "csv", "path": "none.csv"}}),
            params={"day": "x' OR '1'='1"},
        )
        .rows["raw"]["result"]
        .valid_count
        == 0
    )
    with pytest.raises(ConfigurationError, match="needs the param 'day'"):
        Daily.run(profile)


def test_the_command_shows_progress_and_does_only_what_is_missing(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("nightly.py").write_text(
        "from pathlib import Path\nfrom tailrace import Param, node\n"
        "@node\ndef night(n: Param[int], to: Param[str]):\n    Path(to, str(n)).touch()\n"
        "    assert n != 2 or Path('fixed').exists()\n"
    )
    Path("out").mkdir()
    command = ["backfill", "nightly.py", "--param", "n=1..3", "--param", "to=out"]
    first = CliRunner().invoke(main, command)
    assert first.exit_code == 1
    assert "[2/3] night.default.n=2.to=out failed" in first.stderr
    assert "3 runs: 1 succeeded, 1 failed, 1 not started." in first.stdout
    Path("fixed").touch()
    second = CliRunner().invoke(main, [*command, "--json"])
    listed = [json.loads(line)["status"] for line in second.stdout.splitlines()]
    assert (second.exit_code, listed) == (0, ["done", "succeeded", "succeeded"])


@pytest.mark.parametrize(
    ("text", "declared", "values"),
    [
        ("20260131..20260201", date, [date(2026, 1, 31), date(2026, 2, 1)]),
        ("20260131..20260201", str, ["20260131", "20260201"]),
        ("2026-01..2026-02", date, [date(2026, 1, 1), date(2026, 2, 1)]),
        ("09..10", int, [9, 10]),
        ("09..10", str, ["09", "10"]),
    ],
)
def test_a_range_gives_the_type_that_a_step_declares(text, declared, values):
    seen = []

    @node
    def work(x: Param[declared]):
        seen.append(x)

    backfill(work, {"x": text})
    assert seen == values


class Copy(Pipeline):
    raw = Extract[Order](asset="in")
    out = Load(input=raw.valid, asset="out")


@pytest.mark.parametrize(
    ("sink", "is_refused"),
    [
        ({**TABLE, "table": "all"}, True),
        ({"plugin": "csv", "path": "all.csv"}, True),
        ({"plugin": "csv", "path": "{day:%Y-%m}.csv"}, True),
        ({"plugin": "csv", "path": "{day}.csv"}, False),
        ({**PART, "where": "id > 0"}, True),
        ({**PART, "where": "date(at) = :day"}, False),
    ],
)
def test_runs_that_would_overwrite_each_other_are_refused(sink, is_refused):
    source = {**TABLE, "table": None, "query": "SELECT * FROM orders WHERE date(at) = :day"}
    profile = Profile(assets={"in": source, "out": {"write_mode": "overwrite", **sink}})
    insert(order(1), order(2, 24 * 60))
    if is_refused:
        with pytest.raises(ConfigurationError, match="would replace the rows of"):
            Copy.backfill(WEEK, profile)
    assert Copy.backfill({"day": "2026-01-01"} if is_refused else WEEK, profile).success


def test_the_command_takes_one_value_as_a_range_and_says_how_to_do_it_anew(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("one_day.py").write_text(
        "from tailrace import Param, node\n@node\ndef one(n: Param[int], day: Param[str]): ...\n"
    )

    def output(day):
        params = ["--param", "n=7", "--param", f"day={day}"]
        return CliRunner().invoke(main, ["backfill", "one_day.py", *params]).output

    assert "2 runs: 2 succeeded." in output("2026-01-01..2026-01-02")
    assert "1 had succeeded already. To do the range anew, give a new --name" in output("2026-1-2")
    assert "not '1/2/2026..1/3/2026'" in output("1/2/2026..1/3/2026")


def test_runs_that_would_share_a_cursor_are_refused_and_those_with_their_own_are_not():
    drop("1", 1)
    drop("2", 2)
    shared, own = (
        Feed({**FOLDER, "path": it}, cursor=FILES) for it in ("inbox/", "inbox/{n}.jsonl")
    )
    shared.profile = shared.profile.replace(assets={"bad": {"plugin": "csv", "path": "{n}.csv"}})
    with pytest.raises(ConfigurationError, match=r"n=1 would leave no rows for .* put \{n\} in"):
        shared.pipeline.backfill({"n": "1..2"}, shared.profile)
    own.pipeline.backfill({"n": "1..2"}, own.profile)
    assert (shared.ids, own.ids) == ([], [1, 2])


def test_a_mistyped_param_is_named():
    files = {"plugin": "csv", "path": "{day}.csv", "write_mode": "overwrite"}
    profile = Profile(assets={"in": {**files, "path": "in/{day}.csv"}, "out": files})
    with pytest.raises(ConfigurationError, match=r"no param 'dy'.*'day'"):
        Copy.backfill({"dy": WEEK["day"]}, profile)


@pytest.mark.parametrize(
    ("template", "text", "name"),
    [
        ("{p:%Y%m%d}", "2026-01-31", "20260131"),
        ("{p:%Y-%m-%d}", "20260131", "2026-01-31"),
        ("{p:%y%m}", "2026-01", "2601"),
        ("{p:%d-%H}", "2026-01-31T22:00", "31-22"),
        ("{p:03}", "7", "007"),
        ("{p:03d}", "7", "007"),
        ("{p}", "2026-01-31", "2026-01-31"),
    ],
)
def test_a_run_and_a_backfill_fill_a_path_alike(template, text, name):
    drop(name, 1)
    feed = Feed({**FOLDER, "path": f"inbox/{template}.jsonl"})
    feed.run(params={"p": text})
    feed.pipeline.backfill({"p": text}, feed.profile)
    assert feed.ids == [1, 1]


@pytest.mark.parametrize(
    ("kind", "days", "over"),
    [
        (date, ["2026-01-01", "2026-01-02"], "2026-01-01..2026-01-02"),
        (date, ["2026-01-01", "2026-01-02"], "20260101..20260102"),
        (datetime, ["2026-01-01 22:00", "2026-01-01 23:00"], "2026010122..2026010123"),
        (str, ["2026-01", "2026-02"], "2026-01..2026-02"),
        (int, [1, 2], "2026-01-01..2026-01-02"),
        (int, [8, 9], "08..09"),
    ],
)
@pytest.mark.parametrize(
    "sink", [{"plugin": "parquet", "path": "out/"}, PART], ids=["files", "sql"]
)
def test_a_run_cannot_replace_the_partition_of_another(sink, kind, days, over):
    contract = type(Data)("Row", (Data,), {"__annotations__": {"id": int, "day": kind}})
    arrivals = [[{"id": 1, "day": days[0]}], [{"id": 2, "day": days[1]}, {"id": 3, "day": days[0]}]]

    def read(day: Param[object]):
        return arrivals.pop(0)

    class Daily(Pipeline):
        raw = Extract[contract](asset="in")
        out = Load(input=raw.valid, asset="out")

    class Stored(Pipeline):
        raw = Extract[contract](asset="out")

    sink = {**sink, "write_mode": "overwrite_partitions", "partition_by": ["day"]}
    profile = Profile(assets={"in": {"plugin": "function", "read": read}, "out": sink})
    with pytest.raises(RunFailed, match="in 1 of the rows 'day' differs from the run's param"):
        Daily.backfill({"day": over}, profile)
    assert Stored.run(Profile(assets={"out": sink})).value["raw.result"]["id"].to_list() == [1]

"""Which version of a key a merge keeps."""

import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest

from orders_feed import FILES
from tailrace import (
    Cursor,
    Data,
    Extract,
    Input,
    Load,
    MemoryTable,
    Output,
    Pipeline,
    Profile,
    RunFailed,
    Transformation,
    Zone,
)

MERGE = {"write_mode": "merge", "keys": ["id"]}
BY_AT = {"order_by": "at"}
PARQUET = {"plugin": "parquet", "path": "out/"}
SQLITE = {"plugin": "sql", "url": "sqlite:///out.db", "table": "t"}


class Version(Data):
    id: int
    at: int
    note: str


class Keyed(Version, key="id"):
    pass


class Undated(Data):
    id: int
    note: str


def dated(kind):
    return type(Data)("Row", (Data,), {"__annotations__": {"id": int, "at": kind, "note": str}})


def arrive(*lines):
    Path("in").mkdir(exist_ok=True)
    name = f"in/{len([*Path('in').iterdir()])}.csv"
    Path(name).write_text("\n".join(["id,at,note", *lines, ""]))


def merge(sink, cursor=FILES, contract=Version, step_gives=None):
    """Run once, and give the rejects. With `step_gives`, a step between reverses the rows."""

    class Reverse(Transformation):
        rows: Input[contract]
        result: Output[step_gives or contract]

    @Reverse.implementation("polars")
    def reverse(rows: pl.LazyFrame):
        return rows.reverse()

    class Merging(Pipeline):
        raw = Extract[contract](asset="in", cursor=cursor)
        if step_gives:
            step = Reverse.step(rows=raw.valid)
        out = Load(input=step.result if step_gives else raw.valid, asset="out")
        bad = Load(input=raw.invalid, asset="bad")

    bad = {"plugin": "memory", "frame": MemoryTable()}
    source = {"plugin": "csv", "path": "in/"}
    Merging.run(Profile(assets={"in": source, "out": MERGE | sink, "bad": bad}))
    return [row["note"] for row in bad["frame"].records]


def notes(sink, contract=Undated):
    class Stored(Pipeline):
        raw = Extract[contract](asset="out")

    stored = Stored.run(Profile(assets={"out": sink})).value["raw.result"]
    return stored.sort("id")["note"].to_list()


def check_that_the_newest_stays(sink, kind, low, high):
    arrive(f"1,{high},kept", f"2,{low},old", f"3,{low},old", f"4,{low},kept", "5,,old")
    merge(sink | BY_AT, contract=dated(kind | None))
    arrive(f"1,{low},late", f"2,{high},kept", f"2,{low},late", f"3,{low},kept", "4,,late")
    arrive(f"5,{low},kept", f"6,{low},kept")
    merge(sink | BY_AT, contract=dated(kind | None))
    assert notes(sink, dated(kind | None)) == ["kept"] * 6


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        (int, 9, 10),
        (Decimal, 9.5, 10),
        (str, "B", "a"),
        (date, "2025-12-31", "2026-01-01"),
        (Annotated[datetime, Zone("Asia/Tokyo")], "2026-01-01 10:00", "2026-01-01 10:00:00.5"),
    ],
)
def test_a_table_keeps_a_row_that_is_newer_than_the_one_that_comes(database_url, kind, low, high):
    check_that_the_newest_stays(SQLITE | {"url": database_url}, kind, low, high)


@pytest.mark.parametrize(
    "sink",
    [
        PARQUET,
        {"plugin": "csv", "path": "out.csv.gz", "date_format": "%d.%m.%Y"},
        {"plugin": "csv", "path": "out.csv", "header": False},
        {"plugin": "jsonl", "path": "out/"},
        {"plugin": "json", "path": "out.json", "records": "rows"},
        {"plugin": "memory", "frame": MemoryTable()},
    ],
    ids=lambda sink: sink["plugin"],
)
def test_so_do_files_and_memory(sink):
    arrive()
    merge(sink | BY_AT, contract=dated(date | None))
    check_that_the_newest_stays(sink, date, "2025-12-31", "2026-01-01")


def test_times_that_another_program_stored_in_sqlite_compare_by_their_meaning():
    with closing(sqlite3.connect("out.db")) as db, db:
        db.execute("CREATE TABLE t (id, at TIMESTAMP, note)")
        db.execute("INSERT INTO t VALUES (1, '2026-01-01T09:00', 'old')")
        db.execute("INSERT INTO t VALUES (2, '2026-01-01 08:00-05:00', 'kept')")
    arrive("1,2026-01-01 10:00,kept", "2,2026-01-01 10:00,late")
    merge(SQLITE | BY_AT, contract=dated(datetime))
    assert notes(SQLITE) == ["kept", "kept"]


def test_a_late_version_within_the_look_back_replaces_no_newer_one():
    for line in ("1,10,new", "1,9,late"):
        arrive(line)
        merge(SQLITE, Cursor.column("at", key="id", look_back=5))
    assert notes(SQLITE) == ["new"]


def test_order_by_needs_no_cursor():
    arrive("1,2,new", "1,1,old", "1,2,new")
    merge(PARQUET | BY_AT, cursor=None)
    assert notes(PARQUET) == ["new"]


@pytest.mark.parametrize(
    ("cursor", "step_gives", "at"), [(FILES, Version, 2), ("at", Undated, 2), ("at", Version, 1)]
)
def test_versions_whose_order_a_step_may_have_changed_are_refused(cursor, step_gives, at):
    arrive("1,1,old", f"1,{at},new")
    with pytest.raises(RunFailed, match=r"nothing tells which is newer.*'order_by'.*'in_order'"):
        merge(PARQUET, cursor, step_gives=step_gives)
    assert not Path("out").exists()


@pytest.mark.parametrize(("remedy", "kept"), [(BY_AT, "second"), ({"in_order": True}, "first")])
def test_the_refused_run_goes_on_with_either_remedy(remedy, kept):
    arrive("1,1,first", "1,2,second")
    with pytest.raises(RunFailed):
        merge(PARQUET, step_gives=Version)
    merge(PARQUET | remedy, step_gives=Version)
    assert notes(PARQUET) == [kept]


def test_equal_rows_need_no_order():
    arrive("1,1,same", "1,2,same")
    merge(PARQUET, step_gives=Undated)
    assert notes(PARQUET) == ["same"]


@pytest.mark.parametrize(
    ("options", "fault"),
    [({"order_by": "att"}, "'order_by' names 'att'.*'at'"), (BY_AT, "'at', which is a bool")],
)
def test_order_by_must_name_a_column_that_has_an_order(options, fault):
    arrive("1,true,a")
    with pytest.raises(RunFailed, match=fault):
        merge(PARQUET | options, contract=dated(bool))


@pytest.mark.parametrize("cursor", ["at", FILES], ids=["column", "files"])
def test_a_key_in_the_contract_does_not_keep_a_new_version_from_its_merge(cursor):
    arrive("1,1,old", "1,2,new")
    assert merge(PARQUET, cursor, Keyed) == []
    assert notes(PARQUET) == ["new"]


@pytest.mark.parametrize("cursor", ["at", FILES], ids=["column", "files"])
def test_where_a_step_relies_on_that_key_a_new_version_fails_the_extract(cursor):
    arrive("1,1,old", "1,1,old")
    assert merge(PARQUET, cursor, Keyed, step_gives=Version) == ["old"]
    arrive("1,2,newer", "1,3,newest")
    with pytest.raises(RunFailed, match="Keyed would reject them as DUPLICATE_ID"):
        merge(PARQUET, cursor, Keyed, step_gives=Version)
    merge(PARQUET | BY_AT, cursor, Version, step_gives=Version)
    assert notes(PARQUET) == ["newest"]

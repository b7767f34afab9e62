import json
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest
from click.testing import CliRunner

from orders_feed import FILES, FOLDER, TABLE, Feed, Order, drop, insert, order
from support import diagnostic
from tailrace import (
    Cursor,
    Data,
    DefinitionError,
    RunFailed,
    RunRefused,
    Runtime,
    Watermark,
    Zone,
)
from tailrace.cli import main

LOOKING_BACK = Cursor.column("at", key="id", look_back=timedelta(minutes=10))


def append_to_csv(*orders):
    is_new = not Path("orders.csv").exists()
    with Path("orders.csv").open("a") as file:
        file.write("ID,At\n" * is_new + "".join(f"{it['id']},{it['at']}\n" for it in orders))


@pytest.fixture(params=["table", "file"])
def growing(request):
    """A source, and what adds orders to it."""
    csv = {"plugin": "csv", "path": "orders.csv"}
    return (TABLE, insert) if request.param == "table" else (csv, append_to_csv)


def cursors(*args):
    return CliRunner().invoke(main, ["cursors", *args])


def test_rows_that_share_the_last_value_are_neither_lost_nor_repeated(growing):
    source, add = growing
    feed = Feed(source, cursor="at")
    add(order(1, 0), order(2, 5))
    feed.run()
    add(order(3, 5), order(2, 5))
    feed.run()
    assert feed.run().rows["raw"]["result"].valid_count == 0
    add(order(4, 6))
    feed.run()
    assert feed.ids == [1, 2, 3, 2, 4]


def test_a_late_row_inside_the_look_back_window_is_loaded_once(growing):
    source, add = growing
    feed = Feed(source, cursor=LOOKING_BACK)
    add(order(1, 0), order(2, 25), order(3, 30))
    feed.run()
    add(order(4, 20), order(5, 19), order(2, 31))
    feed.run()
    feed.run()
    assert feed.ids == [1, 2, 3, 4, 2]


def test_a_bad_row_is_quarantined_once_and_does_not_move_the_cursor(growing):
    source, add = growing
    feed = Feed(source, cursor="at")
    add(order(1, 0), order(-1, 10**6), {"id": 2, "at": "soon"})
    feed.run()
    add(order(3, 1), order(-3, 1))
    feed.run()
    feed.run()
    assert feed.ids == [1, 3]
    assert [row["id"] for row in feed.bad.records] == [-1, 2, -3]


def test_a_reject_keeps_its_row_number_in_the_file():
    feed = Feed({"plugin": "csv", "path": "orders.csv"}, cursor="at")
    append_to_csv(order(1, 0), order(2, 1))
    feed.run()
    append_to_csv(order(3, 2), order(-4, 3))
    feed.run()
    assert [row["source_row"] for row in feed.bad.records] == [5]


def test_a_column_is_followed_across_the_files_of_a_folder():
    feed = Feed(FOLDER, cursor="id")
    drop("a", 1, 2)
    feed.run()
    drop("a", 1, 2, 4)
    drop("b", 3, 5)
    feed.run()
    assert feed.ids == [1, 2, 4, 3, 5]


def test_numbers_that_sqlite_holds_as_text_are_followed_as_numbers():
    feed = Feed(TABLE, cursor="id")
    insert(9, 99, columns="id TEXT, at")
    feed.run()
    insert(100)
    feed.run()
    assert feed.ids == [9, 99, 100]


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        (date, ["2026-01-01", "2026-01-02", "2026-01-02", "2026-02-01"]),
        (str, ["A", "a", "a", "b"]),
        (float, [0.1, 0.3, 0.3, 1e9]),
        (Decimal, [0.1, 0.3, 0.3, 7]),
        (
            Annotated[datetime, Zone("America/New_York")],
            [
                "2026-01-01T12:00Z",
                "2026-01-01 09:00:00",
                "2026-01-01T16:00+02:00",
                "2026-01-01 09:01",
            ],
        ),
    ],
    ids=["date", "str", "float", "decimal", "zoned"],
)
def test_every_ordered_type_can_be_followed(kind, cells):
    contract = type(Data)("Row", (Data,), {"__annotations__": {"id": int, "at": kind}})
    feed = Feed(TABLE, contract=contract, cursor="at")
    for number, cell in enumerate(cells):
        insert({"id": number, "at": cell})
        feed.run()
    assert feed.ids == [0, 1, 2, 3]


def test_only_files_not_seen_before_are_read():
    feed = Feed(FOLDER, cursor=FILES)
    Path("inbox").mkdir()
    feed.run()
    drop("m", 1)
    feed.run()
    drop("a", 2)
    os.utime("inbox/a.jsonl", (0, 0))
    os.utime("inbox/m.jsonl")
    feed.run()
    feed.run()
    assert feed.ids == [1, 2]


@pytest.mark.parametrize("cursor", [FILES, Cursor.column("at")], ids=["files", "column"])
def test_a_missing_folder_is_an_error_and_an_empty_one_has_nothing_new(cursor):
    feed = Feed(FOLDER, cursor=cursor)
    with pytest.raises(RunFailed, match="inbox does not exist"):
        feed.run()
    Path("inbox").mkdir()
    feed.run()
    drop("a", 1)
    feed.run()
    aside = Path("inbox/a.jsonl").rename("a.jsonl")
    feed.run()
    aside.rename("inbox/a.jsonl")
    feed.run()
    assert feed.ids == [1]


@pytest.mark.parametrize(("changed", "ids"), [("fail", [1]), ("ignore", [1]), ("again", [1, 2])])
def test_a_file_that_changes_after_it_was_loaded_is_not_passed_over_in_silence(changed, ids):
    feed = Feed(FOLDER, cursor=Cursor.files(settle_seconds=0, changed=changed))
    drop("a", 1)
    feed.run()
    drop("a", 2)
    result = feed.run(raise_on_failure=False)
    assert (feed.ids, result.success) == (ids, changed != "fail")
    assert result.success or "a.jsonl" in result.errors[0].message


def test_the_cursor_stays_until_every_load_is_published_and_the_next_run_finishes_the_job():
    feed = Feed(TABLE, cursor="id")
    insert(1, 2)
    feed.break_second()
    assert not feed.run(run_id="monday", raise_on_failure=False).success
    (listed,) = map(json.loads, cursors("--json").output.splitlines())
    assert (listed["position"], listed["held_by"]) == ("the start", "monday")

    insert(3)
    with pytest.raises(RunRefused, match=r"(?s)'monday' has begun to publish.*ZeroDivision"):
        feed.run()
    with Runtime(feed.profile) as runtime:
        assert runtime.prune(failed=True) == []
    second = []
    feed.on_second = lambda rows: second.append(rows["id"].to_list())
    feed.run(run_id="tuesday")
    assert (feed.ids, second) == ([1, 2, 3], [[1, 2], [3]])


def test_a_run_that_wrote_nothing_gives_way_and_reads_afresh_if_it_is_resumed():
    faults = [ZeroDivisionError]

    def after_read(context):
        if faults:
            raise faults.pop()

    feed = Feed(TABLE, cursor="id", after_read=after_read)
    insert(1)
    assert not feed.run(run_id="first", raise_on_failure=False).success
    feed.run()
    insert(2)
    assert "its cursor" in feed.run(run_id="first").warnings[0].message
    assert feed.ids == [1, 2]


def test_two_runs_cannot_use_a_cursor_at_once():
    feed, refusals = Feed(TABLE, cursor="id"), []

    def rival():
        with pytest.raises(RunRefused, match="is using the cursor") as refusal:
            feed.run()
        refusals.extend([refusal, cursors("Orders", "--reset", "raw").exit_code])

    def meanwhile(rows):
        thread = threading.Thread(target=rival)
        thread.start()
        thread.join()

    insert(1)
    feed.on_second = meanwhile
    feed.run()
    assert (feed.ids, refusals[1]) == ([1], 2)


def test_pruning_spares_a_cursor_and_the_command_shows_and_resets_it():
    feed = Feed(TABLE, cursor="id")
    insert(1, 41)
    feed.run()
    with Runtime(feed.profile) as runtime:
        assert len(runtime.prune()) == 1
    feed.run()
    assert cursors().output.splitlines()[1].split() == [
        "Orders",
        "default/raw",
        "column",
        "id",
        "41",
    ]
    assert "Did you mean 'default/raw'" in cursors("Orders", "--reset", "default/rwa").output
    assert cursors("Orders", "--reset", "raw").exit_code == 0
    feed.run()
    assert feed.ids == [1, 41, 1, 41]


def test_a_cursor_does_not_pass_to_another_source_unasked():
    drop("a", 1)
    Feed(FOLDER, cursor=FILES).run()
    drop("b", 2)
    shutil.move("inbox", "moved")
    feed = Feed({**FOLDER, "path": "moved/"}, cursor=FILES)
    with pytest.raises(RunFailed, match="--follow"):
        feed.run()
    assert cursors("Orders", "--follow", "raw").exit_code == 0
    feed.run()
    assert feed.ids == [2]


def test_each_value_of_an_assets_param_has_its_own_cursor():
    query = "SELECT * FROM orders WHERE id % 2 = :side;"
    feed = Feed({"plugin": "sql", "url": TABLE["url"], "query": query}, cursor="id")
    insert(1, 2, 3, 4)
    for side in (0, 1, 0, 1):
        feed.run(params={"side": side})
    assert feed.ids == [2, 4, 1, 3]


def test_many_rows_log_about_as_much_as_few():
    sizes = []
    for count in (10, 50_000):
        shutil.rmtree(".tailrace", ignore_errors=True)
        insert(*range(1, count))
        feed = Feed(TABLE, cursor="id")
        result = feed.run()
        with Runtime(feed.profile) as runtime:
            sizes.append(len(repr([result.events, runtime.log.positions()])))
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (TABLE, {"cursor": "idd"}, "Did you mean 'id'"),
        (TABLE, {"cursor": 5}, "cannot be an int"),
        (TABLE, {"cursor": FILES}, "needs an asset of files"),
        (TABLE, {"cursor": Cursor.column("at", key="id", look_back=5)}, "Give a timedelta"),
        (TABLE, {"cursor": "id", "reuse": True}, "cannot have `reuse`"),
        (TABLE, {"watermark": Watermark("at")}, "has none"),
        (TABLE, {"cursor": "id", "watermark": Watermark("id")}, "a column of datetime"),
        ({"plugin": "function", "read": list}, {"cursor": "id"}, "function asset"),
    ],
)
def test_a_cursor_that_cannot_work_is_refused_at_planning(source, options, words):
    feed = Feed(source, **options)
    assert words in str(diagnostic(feed.pipeline.validate(feed.profile), "PMPLAN102"))


def test_a_look_back_needs_a_key():
    with pytest.raises(DefinitionError, match="needs `key`"):
        Cursor.column("at", look_back=timedelta(1))


def test_overwriting_with_only_the_new_rows_is_refused():
    feed = Feed(TABLE, contract=Order, cursor="id")
    sink = {"plugin": "parquet", "path": "out.parquet", "write_mode": "overwrite"}
    assert not feed.pipeline.validate(feed.profile).diagnostics
    (error,) = feed.pipeline.validate(feed.profile.replace(assets={"good": sink})).errors
    assert error.code == "PMPLAN110"


@pytest.mark.parametrize(
    "sink",
    [
        {**TABLE, "table": "t", "where": "id > :n", "write_mode": "overwrite_partitions"},
        {"plugin": "csv", "path": "{n}.csv", "write_mode": "overwrite"},
    ],
)
def test_a_run_with_nothing_new_empties_no_sink_and_shows_the_warning_of_its_plan(sink):
    feed = Feed(TABLE, cursor="id")
    feed.profile = feed.profile.replace(assets={"good": sink})
    insert(order(1), order(2))
    assert all(feed.run(params={"n": 0}).has_warning("PMPLAN110") for _ in range(2))
    stored = Feed(sink)
    stored.run(params={"n": 0})
    assert stored.ids == [1, 2]


def test_a_row_from_the_future_is_rejected_once_and_hides_no_later_row(growing):
    source, add = growing
    feed = Feed(source, cursor="at")
    add(order(1), {"id": 2, "at": "2206-01-01 12:00:00"})
    feed.run()
    add(order(3, 5))
    feed.run()
    assert feed.ids == [1, 3]
    assert [(it["id"], it["reason_code"]) for it in feed.bad.records] == [(2, "INVALID_AT")]


@pytest.mark.parametrize("kind", [date, datetime, Annotated[datetime, Zone("Asia/Tokyo")]])
@pytest.mark.parametrize(("days", "ids"), [(1, [1]), (30, [1, 2]), (999_999_999, [1, 2])])
def test_look_ahead_says_how_far_off_a_row_may_be(kind, days, ids):
    contract = type(Data)("Row", (Data,), {"__annotations__": {"id": int, "at": kind}})
    cursor = Cursor.column("at", look_ahead=timedelta(days))
    feed = Feed(TABLE, contract=contract, cursor=cursor)
    insert(*({"id": n, "at": str(date.today() + timedelta(7 * (n - 1)))} for n in (1, 2)))
    feed.run()
    assert feed.ids == ids


@pytest.mark.parametrize(("decision", "ids"), [("--follow", [2]), ("--reset", [1, 2])])
def test_a_sink_that_lacks_the_earlier_rows_needs_a_decision(decision, ids):
    def load_into(table):
        sink = {**TABLE, "table": table, "write_mode": "append"}
        feed.pipeline.run(feed.profile.replace(assets={"good": sink}))

    feed, stored = Feed(TABLE, cursor="id"), Feed({**TABLE, "table": "prod"})
    insert(1)
    load_into("dev")
    insert(2)
    with pytest.raises(RunFailed, match=r'were not loaded into .* table "prod"'):
        load_into("prod")
    assert cursors("Orders", decision, "raw").exit_code == 0
    load_into("prod")
    load_into("prod")
    stored.run()
    assert stored.ids == ids


def test_a_file_that_is_damaged_in_its_midst_is_named_and_does_not_block_a_stream():
    Path("inbox").mkdir()
    for name, ids in (("a", range(1, 5000)), ("b", [7000])):
        pl.DataFrame([*map(order, ids)]).write_parquet(f"inbox/{name}.parquet")
    with Path("inbox/a.parquet").open("r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 200)
    feed = Feed({"plugin": "parquet", "path": "inbox/"}, cursor="id")
    with pytest.raises(RunFailed, match=r"a\.parquet is damaged"):
        feed.run()
    feed.drain()
    assert feed.ids == [7000]
    assert ["a.parquet is damaged" in it["reason"] for it in feed.bad.records] == [True]


def test_a_line_that_is_still_being_written_is_left_for_later():
    feed, done = Feed({"plugin": "csv", "path": "a.csv"}, cursor="at"), threading.Event()
    Path("a.csv").write_text("at,id\n2026-01-01 09:00,1\n2026-01-01 09:01,12")

    def keep_writing():
        while not done.wait(0.02):
            os.utime("a.csv")

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        feed.run()
    finally:
        done.set()
        writer.join()
    assert feed.ids == [1]
    with Path("a.csv").open("a") as file:
        file.write("345\n")
    feed.run()
    assert (feed.ids, feed.bad.records) == ([1, 12345], [])


@pytest.mark.parametrize("changed", ["fail", "ignore"])
def test_a_name_that_is_used_again_after_the_folder_was_empty_is_a_new_file(changed):
    feed = Feed(FOLDER, cursor=Cursor.files(settle_seconds=0, changed=changed))
    drop("export", 1)
    feed.run()
    Path("inbox/export.jsonl").unlink()
    feed.run()
    drop("export", 22)
    feed.run()
    feed.run()
    assert feed.ids == [1, 22]


def test_a_folder_that_only_seemed_empty_is_not_loaded_again():
    feed = Feed(FOLDER, cursor=FILES)
    drop("a", 1)
    feed.run()
    Path("inbox/a.jsonl").rename("away")
    feed.run()
    Path("away").rename("inbox/a.jsonl")
    feed.run()
    assert feed.ids == [1]
    drop("a", 1, 2)
    with pytest.raises(RunFailed, match="has changed"):
        feed.run()


def test_a_loaded_file_that_moves_to_a_subfolder_is_not_loaded_again():
    feed = Feed(FOLDER, cursor=FILES)
    drop("a", 1)
    feed.run()
    Path("inbox/done").mkdir()
    Path("inbox/a.jsonl").rename("inbox/done/a.jsonl")
    feed.run()
    drop("a", 2)
    feed.run()
    assert feed.ids == [1, 2]


@pytest.mark.parametrize(
    "edit", [{"parameters": {"side": 1}}, {"query": "SELECT * FROM orders WHERE id % 2 != :side"}]
)
def test_a_cursor_does_not_pass_to_another_query_unasked(edit):
    query = "SELECT * FROM orders WHERE id % 2 = :side"
    source = {"plugin": "sql", "url": TABLE["url"], "query": query, "parameters": {"side": 0}}
    insert(1, 2, 3)
    Feed(source, cursor="id").run()
    feed = Feed(source | edit, cursor="id")
    with pytest.raises(RunFailed, match="--follow"):
        feed.run()
    assert cursors("Orders", "--follow", "raw").exit_code == 0
    feed.run()
    feed.run()
    assert feed.ids == [3]


def test_a_reject_that_is_corrected_inside_the_window_is_loaded_once():
    class Priced(Order):
        price: int

    def execute(statement):
        with closing(sqlite3.connect("shop.db")) as db, db:
            db.execute(statement)

    feed = Feed(TABLE, contract=Priced, cursor=LOOKING_BACK)
    insert(order(1, 5), order(2, 0))
    execute("ALTER TABLE orders ADD price DEFAULT 1")
    for price in ("'x'", "'x'", 7, 8):
        execute(f"UPDATE orders SET price = {price} WHERE id = 2")
        feed.run()
    assert (feed.ids, len(feed.bad.records)) == ([1, 2], 1)


class Priced(Order):
    price: int = 0


@pytest.mark.parametrize("later", [LOOKING_BACK, Cursor.column("at", key=("at", "id"))])
def test_a_cursor_that_gains_a_key_goes_on_from_where_it_was(growing, later):
    source, add = growing
    before, after = (Feed(source, contract=Priced, cursor=it) for it in ("at", later))
    add(order(1, 0), order(2, 5), order(3, 5))
    before.run()
    for arrivals in ([order(4, 5)], [], [order(5, 6)], [order(6, 30)], [order(7, 30)]):
        add(*arrivals)
        after.run()
    assert (before.ids, after.ids) == ([1, 2, 3], [4, 5, 6, 7])
    add(order(8, 25))
    after.run()
    assert (8 in after.ids) == (later is LOOKING_BACK)


def test_a_cursor_refuses_a_key_by_which_it_cannot_know_its_rows():
    insert(order(1))
    Feed(TABLE, contract=Priced, cursor=Cursor.column("at", key="id")).run()
    with pytest.raises(RunFailed, match="would not know which"):
        Feed(TABLE, contract=Priced, cursor=Cursor.column("at", key="price")).run()

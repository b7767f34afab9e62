"""What may lie in a folder that is read again and again."""

import os
import sys
from pathlib import Path

import polars as pl
import pytest

from orders_feed import FILES, FOLDER, TABLE, Feed, Order, drop, order
from tailrace import Cursor, Extract, InvalidDataAction, Load, Pipeline, Profile, ValidationError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these.")
LATIN1 = os.fsdecode(b"caf\xe9")
BY_COLUMN = Cursor.column("at", settle_seconds=0)


@on_linux
@pytest.mark.parametrize("go", [Feed.run, Feed.drain])
def test_a_file_is_left_until_its_writer_has_closed_it(go, caplog):
    feed = Feed({"plugin": "csv", "path": "inbox/"}, cursor=FILES)
    Path("inbox").mkdir()
    Path("inbox/b.csv").write_text("at,id\n2026-01-01,1\n")
    with Path("inbox/a.csv").open("w") as file:
        print("at,id\n2026-01-01,12", end="", file=file, flush=True)
        go(feed)
        assert feed.ids == [1]
        file.write("345\n")
    go(feed)
    assert feed.ids == [1, 12345]
    assert caplog.text.count("open for writing") == 1


@on_linux
@pytest.mark.parametrize("cursor", [FILES, BY_COLUMN], ids=["files", "column"])
@pytest.mark.parametrize("plugin", ["csv", "jsonl", "parquet"])
def test_a_name_that_is_not_utf8_is_read_once_and_shown_escaped(plugin, cursor):
    feed = Feed({"plugin": plugin, "path": "inbox/"}, cursor=cursor)
    rows = pl.DataFrame([order(1), order(-1)])
    Path("inbox").mkdir()
    getattr(rows, f"write_{plugin.replace('jsonl', 'ndjson')}")("rows")
    Path("rows").rename(f"inbox/{LATIN1}.{plugin}")
    feed.run()
    Path(f"inbox/{LATIN1}2.{plugin}").write_text("nothing of the kind\n")
    feed.drain()
    feed.drain()
    names = [Path(row["source_file"]).stem for row in feed.bad.records]
    assert (feed.ids, names) == ([1], [r"caf\udce9", r"caf\udce92"])


@on_linux
def test_a_line_that_grows_in_a_file_with_such_a_name_is_noticed():
    feed, file = Feed({"plugin": "csv", "path": "."}, cursor=BY_COLUMN), Path(f"{LATIN1}.csv")
    for text in ("at,id\n2026-01-01,12", "at,id\n2026-01-01,123\n"):
        file.write_text(text)
        feed.run()
    assert (feed.ids, len(feed.bad.records)) == ([12, 123], 1)


def test_a_link_to_nothing_is_told_of_once_and_read_when_it_has_a_target(caplog):
    feed = Feed(FOLDER, cursor=FILES)
    drop("a", 1)
    Path("inbox/b.jsonl").symlink_to("../later")
    feed.drain()
    assert caplog.text.count("b.jsonl is a link to nothing") == 1
    Path("later").write_text('{"id": 2, "at": "2026-01-01"}\n')
    feed.drain()
    assert feed.ids == [1, 2]


def copying(cursor, to="out"):
    class Copy(Pipeline):
        raw = Extract[Order](asset="in", cursor=cursor)
        out = Load(input=raw.valid, asset=to)

    return Copy


@pytest.mark.parametrize("store", ["", "s3://bucket/"])
@pytest.mark.parametrize("cursor", [None, FILES], ids=["plain", "files"])
@pytest.mark.parametrize(
    ("read", "written", "feeds_back"),
    [
        ("in/", "in/done/", True),
        ("in", "in/", True),
        ("in/", "in/all.csv", True),
        ("in/*.csv", "in/all.csv", True),
        ("in/**/*.csv", "in/a/b/", True),
        ("in/*.csv", "in/done/", False),
        ("in/", "in/_done/", False),
        ("in/", "in/all.txt", False),
        ("in/", "inner/", False),
    ],
)
def test_a_sink_that_its_source_would_read_is_refused(store, cursor, read, written, feeds_back):
    csv = {"plugin": "csv"} | ({"endpoint_url": "http://localhost:1"} if store else {})
    sink = {**csv, "path": store + written, "write_mode": "append"}
    profile = Profile(assets={"in": {**csv, "path": store + read}, "out": sink})
    report = copying(cursor).validate(profile)
    assert ["what the last one wrote" in it.message for it in report.errors] == [True] * feeds_back


@pytest.mark.parametrize("asset", [FOLDER, TABLE])
def test_only_a_pipeline_without_a_cursor_may_append_to_the_asset_that_it_reads(asset):
    profile = Profile(assets={"in": {**asset, "write_mode": "append"}})
    assert [copying(it, "in").validate(profile).valid for it in (None, "at")] == [True, False]


def test_a_sink_that_only_its_params_put_inside_the_source_is_refused():
    profile = Profile(assets={"in": FOLDER, "out": {**FOLDER, "path": "{to}/"}})
    with pytest.raises(ValidationError, match="what the last one wrote"):
        copying(FILES).run(profile, params={"to": "inbox/done"})


@pytest.mark.parametrize(
    ("query", "severities"),
    [
        ("SELECT id, at FROM orders", ["error"]),
        ('select * from old union all select * from "Orders" -- where new', ["error"]),
        ("SELECT * FROM orders WHERE id < 100", ["warning"]),
        ("SELECT * FROM old WHERE id NOT IN (SELECT id FROM orders)", []),
        ("SELECT *, 'from orders' AS note FROM orders_old", []),
        ("SELECT * FROM staging.orders", []),
    ],
)
def test_a_query_of_the_table_that_its_rows_are_added_to_is_found(query, severities):
    source = {"plugin": "sql", "url": TABLE["url"], "query": query}
    profile = Profile(assets={"in": source, "out": {**TABLE, "write_mode": "append"}})
    assert [it.severity for it in copying("at").validate(profile).diagnostics] == severities


@pytest.mark.parametrize(("last", "is_valid"), [("inbox/back/", False), ("out/", True)])
def test_a_loop_by_way_of_a_second_extract_is_refused_and_a_chain_is_not(last, is_valid):
    class Relay(Pipeline):
        raw = Extract[Order](asset="in", cursor=FILES)
        staged = Load(input=raw.valid, asset="stage")
        again = Extract[Order](asset="stage", after=[staged])
        out = Load(input=again.valid, asset="out")

    sinks = {"stage": TABLE, "out": {**FOLDER, "path": last}}
    assets = {name: {**it, "write_mode": "append"} for name, it in sinks.items()}
    assert Relay.validate(Profile(assets={"in": FOLDER, **assets})).valid == is_valid


@pytest.mark.parametrize(("path", "is_written"), [("inbox/bad/", False), ("bad/", True)])
def test_a_callback_cannot_send_rejects_to_where_they_would_be_read(path, is_written):
    class Sort(Pipeline):
        raw = Extract[Order](
            asset="in",
            cursor=FILES,
            on_invalid_data=lambda _: InvalidDataAction.quarantine(binding="bad"),
        )

    drop("a", 1, -1)
    profile = Profile(
        assets={"in": FOLDER, "bad": {**FOLDER, "path": path, "write_mode": "append"}}
    )
    result = Sort.run(profile, raise_on_failure=False)
    assert (result.success, Path(path).exists()) == (is_written, is_written)

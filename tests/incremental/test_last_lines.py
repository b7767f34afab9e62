"""Cursors over files that are half written, or cannot be read."""

import itertools
import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from orders_feed import FILES, FOLDER, Feed, at, drop
from tailrace import Cursor, RunFailed

CSV = {"plugin": "csv", "path": "inbox/"}
AT_ONCE = Cursor.column("at", settle_seconds=0)
TOP = "at,id\n2026-01-01 09:00,1\n"
MANY_READINGS = 20  # Of the clock. More than a run makes that does not wait.


def add(name, text):
    Path("inbox").mkdir(exist_ok=True)
    with Path("inbox", name).open("a") as file:
        file.write(text)


def rejects(feed):
    return [(Path(it["source_file"]).name, it["source_row"]) for it in feed.bad.records]


def test_a_file_that_just_lacks_its_last_line_end_has_each_row_loaded_once():
    feed = Feed(CSV, cursor=AT_ONCE)
    for text in (TOP + "2026-01-01 09:01,2", "", "\n2026-01-01 09:02,3", "\n"):
        add("a.csv", text)
        feed.run()
    assert (feed.ids, rejects(feed)) == ([1, 2, 3], [])


def test_an_export_that_is_saved_anew_is_not_taken_for_a_line_that_grew():
    feed = Feed({"plugin": "csv", "path": "a.csv"}, cursor=AT_ONCE)
    for rows in (["09:01,2"], ["09:02,3", "09:01,2"]):
        Path("a.csv").write_text(TOP + "\n".join(f"2026-01-01 {it}" for it in rows))
        feed.run()
    assert (feed.ids, rejects(feed)) == ([1, 2, 3], [])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who has a file open.")
@pytest.mark.parametrize("how", ["run", "drain"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_line_is_held_back_while_its_writer_pauses_and_is_not_passed(how, quote):
    feed = Feed(CSV, cursor=AT_ONCE)
    add("b.csv", "at,id\n2026-01-01 10:00,7\n")
    with Path("inbox/a.csv").open("w") as writer:
        print(f"{TOP}2026-01-01 09:01,{quote}12", end="", file=writer, flush=True)
        getattr(feed, how)()
        assert 7 in feed.ids and 12 not in feed.ids
        writer.write(f"345{quote}")
    for _ in range(2):
        getattr(feed, how)()
    assert (sorted(feed.ids), rejects(feed)) == ([1, 7, 12345], [])


def test_a_stream_waits_for_the_end_of_a_line_in_a_file_that_had_line_ends():
    steps = [lambda: add("a.csv", "2026-01-01 09:01,12"), lambda: add("a.csv", "345\n")]
    timers = []

    def write_on(rows):
        if not timers:
            steps[0]()
            timers.append(threading.Timer(0.6, steps[1]))
            timers[0].start()

    feed = Feed(CSV, cursor=Cursor.column("at", settle_seconds=0.2))
    feed.on_second = write_on
    add("a.csv", TOP)
    feed.stream(max_batches=2, poll_seconds=0.02)
    timers[0].join()
    assert (feed.ids, rejects(feed)) == ([1, 12345], [])


@pytest.fixture(params=["another user", "a full buffer"])
def half_written(request, monkeypatch):
    """A file that stops at the id 12, and whose writer shows in no way but the one named."""
    text = TOP + "2026-01-01 09:01,12"
    if request.param == "another user":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        text = text.replace(",1\n", f",{'1'.zfill(4097 - len(text))}\n")

    add("a.csv", text)
    os.utime("inbox/a.csv", (time.time() - 1,) * 2)


@pytest.fixture
def clock(half_written, monkeypatch):
    """It stands a second after the writing. `at_reading` has what happens as it is read."""

    def read():
        clock.at_reading.get(next(readings), lambda: None)()
        return clock.now

    readings, now = itertools.count(), Path("inbox/a.csv").stat().st_mtime + 1
    clock = SimpleNamespace(time=read, sleep=lambda seconds: None, now=now, at_reading={})
    monkeypatch.setattr("tailrace.incremental.last_lines.time", clock)
    return clock


either_cursor = pytest.mark.parametrize(
    "cursor",
    [Cursor.column("at", settle_seconds=0.2), Cursor.files(settle_seconds=0.2)],
    ids=["column", "files"],
)


@either_cursor
@pytest.mark.parametrize("go", [Feed.run, Feed.drain])
def test_a_writer_that_cannot_be_seen_may_pause_in_the_midst_of_a_line(clock, cursor, go):
    clock.at_reading[MANY_READINGS] = lambda: add("a.csv", "345\n")
    go(feed := Feed(CSV, cursor=cursor))
    assert (feed.ids, rejects(feed)) == ([1, 12345], [])


@either_cursor
@pytest.mark.parametrize("go", [Feed.run, Feed.drain])
@pytest.mark.parametrize("half_written", ["a full buffer"], indirect=True)
@pytest.mark.parametrize("reading", range(2, MANY_READINGS, 6))
def test_such_a_line_is_loaded_by_the_run_that_has_waited_for_it(clock, cursor, go, reading):
    clock.at_reading[reading] = lambda: setattr(clock, "now", clock.now + 12)
    go(feed := Feed(CSV, cursor=cursor))
    assert feed.ids == [1, 12]


@pytest.mark.parametrize("go", [Feed.run, Feed.drain])
@pytest.mark.parametrize(("changed", "ids"), [("ignore", [1, 12]), ("again", [1, 12, 1, 12345])])
def test_a_row_cut_short_is_reported_once_where_a_file_may_change(go, changed, ids):
    feed = Feed(CSV, cursor=Cursor.files(settle_seconds=0, changed=changed))
    for text in (TOP + "2026-01-01 09:01,12", "", "345\n", ""):
        add("a.csv", text)
        go(feed)
    assert (feed.ids, rejects(feed)) == (ids, [("a.csv", 1)])
    assert "cut short" in feed.bad.records[0]["reason"]


@pytest.mark.parametrize("cursor", [AT_ONCE, FILES], ids=["column", "files"])
@pytest.mark.parametrize("go", [Feed.run, Feed.drain])
def test_a_row_cut_short_is_reported_although_its_file_has_been_renamed(cursor, go):
    feed = Feed(CSV, cursor=cursor)
    add("a.csv", "at,id\n2026-01-01 09:01,12")
    go(feed)
    add("a.csv", "345\n")
    Path("inbox/a.csv").rename("inbox/a-1.csv")
    for _ in range(2):
        go(feed)
    assert (feed.ids, [name for name, _ in rejects(feed)]) == ([12, 12345], ["a-1.csv"])


def test_a_file_that_gains_lines_after_its_last_is_not_reported():
    feed = Feed(CSV, cursor=Cursor.files(settle_seconds=0, changed="ignore"))
    for text in (TOP + "2026-01-01 09:01,12", "\n2026-01-01 09:02,3"):
        add("a.csv", text)
        feed.run()
    assert (feed.ids, rejects(feed)) == ([1, 12], [])


@pytest.mark.parametrize("key", [(), "at"])
def test_a_line_that_grows_after_it_was_loaded_is_loaded_whole_and_reported(key):
    feed = Feed(CSV, cursor=Cursor.column("at", key=key, settle_seconds=0))
    add("a.csv", TOP + "2026-01-01 09:01,12")
    feed.run()
    add("b.csv", "at,id\n2026-01-01 10:00,7\n")
    feed.run()
    add("a.csv", "345\n")
    feed.run()
    feed.run()
    assert (feed.ids, rejects(feed)) == ([1, 12, 7, 12345], [("a.csv", 3)])
    assert "before its line was complete" in feed.bad.records[0]["reason"]


def test_a_value_that_was_cut_short_does_not_move_the_cursor_past_later_rows():
    feed = Feed(CSV, cursor=AT_ONCE)
    for text in ("id,at\n1,2026-01-01T09:00", "", "+05:00\n", "2,2026-01-01T09:01+05:00\n"):
        add("a.csv", text)
        feed.run()
    assert feed.ids[-1] == 2


@pytest.mark.parametrize("plugin", ["csv", "jsonl", "parquet"])
def test_a_stream_passes_over_a_file_that_lacks_a_column_until_it_is_mended(plugin):
    def save(name, **columns):
        write = {"jsonl": "write_ndjson"}.get(plugin, f"write_{plugin}")
        getattr(pl.DataFrame(columns), write)(f"inbox/{name}.{plugin}")

    Path("inbox").mkdir()
    feed = Feed({"plugin": plugin, "path": "inbox/"}, cursor="at")
    for name, number in (("a", 1), ("d", 9), ("e", 10)):
        save(name, id=[number], at=[at(number)])
        feed.drain()
        if number < 10:
            save("c" if number == 1 else "b", id=[2])
    assert feed.ids == [1, 9, 10]
    assert rejects(feed) == [(f"c.{plugin}", 1), (f"b.{plugin}", 1)]
    assert "lacks the column 'at'" in feed.bad.records[0]["reason"]

    save("c", id=[2], at=[at(2)])
    feed.drain()
    feed.drain()
    assert (feed.ids, len(feed.bad.records)) == ([1, 9, 10, 2], 2)


def test_a_file_that_breaks_after_it_was_loaded_is_not_loaded_again_once_mended():
    feed = Feed(FOLDER, cursor="id")
    for name, orders in (("a", [1, 2]), ("a", [{"id": 1}]), ("b", [5]), ("a", [1, 2, 3])):
        drop(name, *orders)
        feed.drain()
    assert feed.ids == [1, 2, 5, 3]


def test_a_plain_run_fails_on_a_file_that_lacks_a_column():
    drop("a", {"id": 1})
    with pytest.raises(RunFailed, match="lacks the column"):
        Feed(FOLDER, cursor="id").run()


def test_a_mended_file_takes_no_row_from_the_batches_that_wait():
    feed = Feed(FOLDER, cursor="id")
    drop("a", {"id": 1})
    drop("b", 2)
    feed.drain()
    drop("a", 1, 9)
    drop("c", 3, 4, 5)
    feed.drain(batch_rows=1)
    assert sorted(feed.ids) == [1, 2, 3, 4, 5, 9]

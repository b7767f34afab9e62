"""A stream checks its next files early, and nothing but its speed may show that."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from orders_feed import FILES, FOLDER, Feed, drop, order
from support import eventually
from tailrace import Profile, RunFailed, Runtime, Watermark
from tailrace.assets.local.source import LocalSource


def scratch():
    return [*Path(".tailrace/runs").glob("*/scratch-*")]


def prune():
    with Runtime(Profile()) as runtime:
        runtime.prune()


def finish_reading_ahead():
    eventually(lambda: all(it.name != "tailrace-ahead" for it in threading.enumerate()))


def four_files(between=lambda: None, **options):
    """A feed that calls `between` after its first batch, when b and c have been read ahead."""

    def after_batch(context):
        if context.batch_id == 1:
            finish_reading_ahead()
            between()

    for n, name in enumerate("abcd", 1):
        drop(name, order(n, minutes=n % 3))
    return Feed(FOLDER, {"on_batch_completed": after_batch}, cursor=FILES, **options)


def test_two_batches_are_read_early_and_not_again(monkeypatch):
    reads, early, read = [], [], LocalSource.read

    def noted(source, *arguments):
        reads.append(Path(source.location).stem)
        return read(source, *arguments)

    monkeypatch.setattr(LocalSource, "read", noted)
    feed = four_files(lambda: early.extend(reads))
    feed.drain(batch_files=1)
    assert (sorted(early), sorted(reads), feed.ids) == ([*"abc"], [*"abcd"], [1, 2, 3, 4])


def replace_one_and_remove_one():
    drop("b", 20, 21)
    Path("inbox/c.jsonl").unlink()


def correct_and_keep_size_and_time():
    before = Path("inbox/b.jsonl").stat()
    drop("b", 9)
    os.utime("inbox/b.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "ids"),
    [
        (replace_one_and_remove_one, [1, 20, 21, 4]),
        (correct_and_keep_size_and_time, [1, 9, 3, 4]),
        (lambda: Path("inbox/b.jsonl").rename("inbox/e.jsonl"), [1, 3, 4, 2]),
        (lambda: drop("aa", 9), [1, 9, 2, 3, 4]),
    ],
)
def test_files_that_change_while_they_wait_their_turn_are_loaded_as_they_then_are(change, ids):
    feed = four_files(change)
    feed.drain(batch_files=1)
    assert (feed.ids, [*Path(".tailrace/runs").iterdir()]) == (ids, [])


def test_a_file_that_before_read_mends_is_loaded_and_one_that_stays_faulty_is_a_reject():
    def before_read(context):
        if feed.ids == [1]:
            drop("b", 9)

    feed = four_files(before_read=before_read)
    drop("b", {"id": 2})
    drop("c", {"id": 3})
    feed.drain(batch_files=1)
    (reject,) = feed.bad.records
    assert (feed.ids, Path(reject["source_file"]).stem) == ([1, 9, 4], "c")


def test_rows_are_late_by_the_watermark_of_their_turn():
    feed = four_files(watermark=Watermark("at"))
    feed.drain(batch_files=1)
    assert (feed.ids, [row["id"] for row in feed.late.records]) == ([1, 2], [3, 4])


def test_what_was_read_ahead_of_a_failed_batch_is_dropped_and_loaded_later():
    feed = four_files()
    feed.break_second()
    with pytest.raises(RunFailed):
        feed.drain(batch_files=1)
    assert (feed.ids, scratch()) == ([1], [])
    feed.mend_second()
    feed.drain(batch_files=1)
    assert feed.ids == [1, 2, 3, 4]


def kill_a_stream_that_has_read_ahead():
    script = (
        "import os, test_read_ahead as here\n"
        "here.four_files(lambda: os._exit(9)).stream(batch_files=1)"
    )
    path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, timeout=60
    )
    assert len(scratch()) == 2


def test_what_a_killed_stream_had_read_ahead_is_cleared_as_the_next_starts():
    kill_a_stream_that_has_read_ahead()
    seen = []
    Feed(FOLDER, {"on_query_started": lambda _: seen.append(scratch())}, cursor=FILES).drain()
    assert seen == [[]]


def test_prune_clears_what_a_killed_stream_had_read_ahead():
    kill_a_stream_that_has_read_ahead()
    prune()
    assert scratch() == []


def test_prune_spares_what_a_running_stream_has_read_ahead():
    left = []
    four_files(lambda: (prune(), left.extend(scratch()))).drain(batch_files=1)
    assert len(left) == 2

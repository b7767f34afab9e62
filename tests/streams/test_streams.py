import asyncio
import gc
import itertools
import os
import platform
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
import trio
from click.testing import CliRunner

from orders_feed import FILES, FOLDER, TABLE, Feed, Order, at, drop, insert, order
from support import eventually
from tailrace import (
    ConfigurationError,
    Cursor,
    Extract,
    FailureAction,
    Load,
    Pipeline,
    RunFailed,
    RunRefused,
    Runtime,
    TransientError,
    ValidationError,
    Watermark,
)
from tailrace.callbacks import BatchContext, StreamContext
from tailrace.cli import main
from tailrace.core.hooks import BATCH_HOOKS, QUERY_HOOKS
from tailrace.core.state import State

QUERY = "Orders.default.query-1"


def told(source, **options):
    """A feed, and the contexts that its stream hooks get."""
    contexts = []
    hooks = dict.fromkeys((*QUERY_HOOKS, *BATCH_HOOKS), contexts.append)
    return Feed(source, hooks, **options), contexts


def sizes(contexts):
    return [it.valid_count for it in contexts if it.hook == "on_batch_completed"]


def iterating(records):
    return {"plugin": "iterator", "records": records}


def test_a_table_is_cut_by_size_even_among_rows_that_share_a_value():
    feed, contexts = told(TABLE, cursor="at")
    insert(*(order(n, (10 - n) // 4) for n in range(1, 11)))
    result = feed.drain(batch_rows=3)
    assert (sizes(contexts), sorted(feed.ids)) == ([3, 3, 3, 1], [*range(1, 11)])
    assert (result.batches, result.cause) == (4, "nothing more is waiting")


def test_a_folder_is_cut_by_files_and_the_next_start_goes_on_from_there():
    feed, contexts = told(FOLDER, cursor=FILES)
    for n in range(1, 6):
        drop(n, n)
    feed.stream(batch_files=2, max_batches=1)
    feed.drain(batch_files=2)
    assert (sizes(contexts), feed.ids) == ([2, 2, 1], [1, 2, 3, 4, 5])
    assert [it.batch_id for it in contexts if isinstance(it, BatchContext)] == [1, 2, 3]


def test_rows_wait_for_a_full_batch_until_their_time_is_up():
    feed, contexts = told(FOLDER, cursor=FILES)
    drop("a", 1)
    with ThreadPoolExecutor() as pool:
        streaming = pool.submit(feed.stream, batch_files=2, batch_seconds=3600, max_batches=1)
        eventually(lambda: contexts)
        time.sleep(0.05)
        drop("b", 2)
        streaming.result()
    drop("c", 3)
    feed.stream(batch_files=2, batch_seconds=0.05, max_batches=1)
    assert sizes(contexts) == [2, 1]


def test_a_file_is_left_alone_while_it_may_still_be_written():
    feed = Feed(FOLDER, cursor=Cursor.files(settle_seconds=3600))
    Path("inbox").mkdir()
    Path("inbox/a.jsonl").write_text('{"id": 1, "at": "2026-01-')
    Path("b").write_text('{"id": 2, "at": "2026-01-01 00:00"}')
    os.utime("b", (0, 0))
    torn = Path("inbox/a.jsonl")  # A change of mode does not show that its writer is done.
    eventually(lambda: torn.chmod(0o600) or torn.stat().st_ctime > torn.stat().st_mtime)
    Path("b").rename("inbox/b.jsonl")
    feed.stream(max_batches=1)
    assert (feed.ids, feed.bad.records) == ([2], [])


def test_the_hooks_tell_of_batches_and_of_the_watermark_and_late_rows_go_aside():
    watermark = Watermark("at", allowed_lateness=timedelta(minutes=5))
    feed, contexts = told(FOLDER, cursor=FILES, watermark=watermark)
    drop("a", order(1, 0), order(2, 20))
    drop("b", order(3, 15), order(4, 14), order(-5, 99))
    feed.drain(batch_files=1)
    drop("c", order(6, 14), order(7, 30))
    feed.drain()
    assert [it.hook.removeprefix("on_") for it in contexts[:5]] == [
        *("query_started", "watermark_advanced", "batch_completed", "batch_completed"),
        "query_terminated",
    ]
    assert all(isinstance(it, StreamContext) and it.pipeline_id == "Orders" for it in contexts)
    second = contexts[3]
    assert (second.valid_count, second.invalid_count, second.late_count) == (1, 1, 1)
    assert second.written == {"first": 1, "second": 1, "rejects": 1, "stragglers": 1}
    moves = [(it.previous_watermark, it.watermark) for it in contexts if "watermark" in it.hook]
    assert moves == [(None, at(15)), (at(15), at(25))]
    assert (feed.ids, feed.late.records) == (
        [1, 2, 3, 7],
        [{"id": n, "at": at(14)} for n in (4, 6)],
    )
    assert (contexts[-1].status, contexts[-1].cause) == ("succeeded", "nothing more is waiting")


def test_a_plain_run_calls_no_stream_hook():
    feed, contexts = told(FOLDER, cursor=FILES)
    drop("a", 1)
    feed.run()
    assert (feed.ids, contexts) == ([1], [])


def test_a_batch_of_nothing_but_bad_rows_does_not_block_the_stream():
    async def records():
        for record in ({"other": 1}, "text", None, order(-1), order(1)):
            yield record

    feed = Feed(iterating(records))
    assert feed.stream(batch_rows=1).cause == "its source has ended"
    assert (feed.ids, len(feed.bad.records)) == ([1], 4)


def test_an_iterator_may_yield_one_record_again_and_again():
    async def records():
        record = Order(**order(1))
        for record.id in (1, 2, 3):
            yield record

    feed = Feed(iterating(records))
    feed.stream()
    assert feed.ids == [1, 2, 3]


def test_a_batch_that_fails_ends_the_stream_and_is_finished_by_the_next_start():
    feed, contexts = told(FOLDER, cursor=FILES)
    drop("a", 1)
    feed.break_second()
    with pytest.raises(RunFailed, match="batch-1"):
        feed.stream()
    _, failed, terminated = contexts
    assert (failed.hook, failed.error.type) == ("on_query_failed", "ZeroDivisionError")
    assert (terminated.status, terminated.error) == ("failed", failed.error)
    feed.mend_second()
    drop("b", 2)
    feed.drain()
    assert (feed.ids, sizes(contexts)) == ([1, 2], [1, 1])


def test_a_source_that_is_down_gets_the_retries_and_hooks_of_its_step():
    hooks = {"on_read_failure": lambda _: FailureAction.retry(), "on_retry": lambda _: insert(1)}
    feed = Feed(TABLE, cursor="id", maximum_attempts=2, **hooks)
    feed.drain()
    assert feed.ids == [1]


def test_an_iterator_that_raises_fails_the_stream_after_its_records_are_published():
    async def records():
        yield order(1)
        raise TransientError("the socket closed")

    feed = Feed(iterating(records))
    with pytest.raises(RunFailed, match="the socket closed"):
        feed.stream()
    assert feed.ids == [1]


@pytest.mark.parametrize("library", [asyncio, trio], ids=lambda it: it.__name__)
def test_a_slow_sink_slows_the_source_and_cancelling_loses_nothing_that_was_taken(library):
    pulled, leads, threads = [], [], set()

    async def records():
        record = {}
        for number in itertools.count(1):
            threads.add(threading.current_thread())
            pulled.append(number)
            record.update(order(number))
            yield record

    feed = Feed(iterating(records), execution={"grace_seconds": 0.001})
    feed.on_second = lambda rows: leads.append(len(pulled) - rows["id"].min())

    async def on_asyncio():
        task = asyncio.create_task(feed.pipeline.astream(feed.profile, batch_rows=10))
        while len(leads) < 3 and not task.done():
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def on_trio():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: feed.pipeline.astream(feed.profile, batch_rows=10))
            while len(leads) < 3:
                await trio.sleep(0.005)
            nursery.cancel_scope.cancel()

    asyncio.run(on_asyncio()) if library is asyncio else trio.run(on_trio)
    assert feed.ids == pulled and max(leads) < 20
    assert threads == {threading.current_thread()}


def test_an_iterator_is_said_to_be_unreplayable_at_planning():
    async def records():
        yield order(1)

    feed = Feed(iterating(records))
    assert feed.pipeline.validate(feed.profile).has_warning("PMPLAN109")
    with pytest.raises(RunFailed, match="only a stream can read"):
        feed.run()


def test_one_process_owns_a_stream_and_another_can_cancel_it():
    feed = Feed(FOLDER, cursor=FILES)
    drop("a", 1)
    with ThreadPoolExecutor() as pool, Runtime(feed.profile) as other:
        streaming = pool.submit(feed.stream)
        eventually(lambda: feed.ids)
        try:
            with pytest.raises(RunRefused, match=f"tailrace cancel {QUERY}"):
                feed.drain()
        finally:
            other.cancel(QUERY)
        assert streaming.result().cause == "someone asked to cancel it"


def test_a_batch_that_outlasts_the_grace_period_is_abandoned_and_finished_later():
    feed, stuck = Feed(FOLDER, execution={"grace_seconds": 0.05}, cursor=FILES), threading.Event()
    drop("a", 1)
    with Runtime(feed.profile) as runtime:
        feed.on_second = lambda rows: runtime.cancel(QUERY) or stuck.wait(60)
        result = runtime.stream(feed.pipeline)
    stuck.set()
    assert (result.success, result.last_batch.status) == (True, "cancelled")
    feed.mend_second()
    assert (feed.drain().batches, feed.ids) == (1, [1])


def test_closing_its_runtime_stops_a_stream():
    feed, contexts = told(FOLDER, cursor=FILES)
    drop("a", 1)
    with ThreadPoolExecutor() as pool:
        with Runtime(feed.profile) as runtime:
            streaming = pool.submit(runtime.stream, feed.pipeline)
            eventually(lambda: sizes(contexts))
        assert streaming.result().cause == "its Runtime was closed"


def test_the_log_and_memory_do_not_grow_with_the_batches():
    def footprint(context):
        if context.batch_id in (8, 28):
            gc.collect()
            states = sum(type(it) is State for it in gc.get_objects())
            runs = runtime.log.runs()
            footprints.append((states, len(runs), len(runtime.log.positions())))

    footprints, feed = [], Feed(TABLE, {"on_batch_completed": footprint}, cursor="id")
    insert(*range(1, 29))
    with Runtime(feed.profile) as runtime:
        runtime.stream(feed.pipeline, batch_rows=1, keep_batches=3, until_idle=True)
        assert runtime.replay("Orders.default.batch-28").success
    assert footprints[1] <= footprints[0] and footprints[1][1:] == (5, 3)
    assert not list(Path(".tailrace/runs").iterdir())


def test_what_cannot_be_streamed_is_refused_before_anything_runs():
    class Careless(Pipeline):
        raw = Extract[Order](asset="in", cursor=FILES)
        out = Load(input=raw.valid, asset="good")

    feed = Feed(FOLDER)
    with pytest.raises(ValidationError, match="nothing to stream"):
        feed.stream()
    with pytest.raises(ValidationError, match=r"(?s)one bad row.*refuse the second batch"):
        Careless.stream(feed.profile.replace(assets={"good": {"plugin": "csv", "path": "a.csv"}}))
    with pytest.raises(ConfigurationError, match="Did you mean 'batch_rows'"):
        feed.stream(batch_row=1)


def test_late_rows_must_have_somewhere_to_go():
    class Careless(Pipeline):
        raw = Extract[Order](asset="in", cursor=FILES, watermark=Watermark("at"))

    assert "Add a Load of raw.late" in str(Careless.validate(Feed(FOLDER).profile))


@pytest.mark.parametrize(
    ("plugin", "content"),
    [
        ("csv", b"id,when\n5,2026-01-01\n"),
        ("csv", b""),
        ("jsonl", b'{"id": 5}\n'),
        ("jsonl", b"\x1f\x8b not gzip"),
        ("parquet", b"PAR1 cut short"),
    ],
)
def test_a_file_that_cannot_be_read_is_one_reject_and_does_not_block_the_stream(plugin, content):
    Path("inbox").mkdir()
    write = getattr(pl.DataFrame([order(1)]), f"write_{'ndjson' if plugin == 'jsonl' else plugin}")
    write(f"inbox/b.{plugin}")
    Path(f"inbox/a.{plugin}").write_bytes(content)
    feed = Feed({**FOLDER, "plugin": plugin}, cursor=FILES)
    assert not feed.run(raise_on_failure=False).success
    feed.drain()
    (reject,) = feed.bad.records
    assert (feed.ids, Path(reject["source_file"]).stem) == ([1], "a")
    assert "the whole file" in reject["reason"]


@pytest.mark.parametrize("plugin", ["parquet", "arrow"])
def test_a_file_that_is_damaged_in_its_midst_is_named_and_does_not_block_the_stream(plugin):
    Path("inbox").mkdir()
    write = pl.DataFrame.write_parquet if plugin == "parquet" else pl.DataFrame.write_ipc
    write(pl.DataFrame(map(order, range(2, 2_000))), damaged := Path(f"inbox/a.{plugin}"))
    write(pl.DataFrame([order(1)]), f"inbox/b.{plugin}")
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:8] + b"\xa5" * 2_000 + whole[2_008:])
    feed = Feed({**FOLDER, "plugin": plugin}, cursor=FILES)
    assert f"a.{plugin} is damaged" in feed.run(raise_on_failure=False).errors[0].message
    feed.drain()
    assert (feed.ids, len(feed.bad.records)) == ([1], 1)


def test_a_stream_starts_again_after_its_failed_batch_has_been_pruned():
    faults = [ZeroDivisionError]

    def before_read(context):
        if faults:
            raise faults.pop()

    feed = Feed(FOLDER, cursor=FILES, before_read=before_read)
    drop("a", 1)
    assert not feed.drain(raise_on_failure=False).success
    with Runtime() as runtime:
        assert len(runtime.prune(failed=True)) == 2
    feed.drain()
    assert feed.ids == [1]


@pytest.mark.parametrize(("plugin", "writer"), [("csv", "write_csv"), ("jsonl", "write_ndjson")])
def test_an_empty_file_is_read_again_when_its_writer_fills_it(plugin, writer):
    feed = Feed({**FOLDER, "plugin": plugin}, cursor=FILES)
    Path("inbox").mkdir()
    Path(f"inbox/a.{plugin}").touch()
    assert feed.drain().batches == 1
    feed.run()
    getattr(pl.DataFrame([order(1)]), writer)(f"inbox/a.{plugin}")
    feed.drain()
    assert (feed.ids, feed.drain().batches) == ([1], 0)


def test_a_column_of_an_empty_folder_is_idle():
    feed = Feed(FOLDER, cursor="id")
    Path("inbox").mkdir()
    assert feed.drain().batches == 0
    drop("a", 1)
    feed.drain()
    assert feed.ids == [1]


def test_a_finished_file_with_no_last_line_end_is_loaded_whole():
    feed = Feed({"plugin": "csv", "path": "a.csv"}, cursor="id")
    Path("a.csv").write_text("at,id\n2026-01-01 09:00,9\n2026-01-01 09:00,5")
    feed.drain()
    assert feed.ids == [9, 5]


def test_a_column_waits_for_a_writer_that_pauses_in_the_midst_of_a_line():
    source = {"plugin": "csv", "path": "a.csv"}
    feed = Feed(source, cursor=Cursor.column("at", settle_seconds=3600))
    Path("a.csv").write_text("at,id\n2026-01-01 09:00,1\n2026-01-01 09:01,12")
    os.utime("a.csv", (time.time() - 60,) * 2)

    def finish():
        with Path("a.csv").open("a") as file:
            file.write("345\n")

    writer = threading.Timer(0.5, finish)
    writer.start()
    feed.drain()
    writer.join()
    assert feed.ids == [1, 12345]


def test_a_cursor_cannot_be_reset_between_the_batches_of_a_live_stream():
    feed, answers = Feed(FOLDER, cursor=FILES), []

    def reset(context=None):
        answers.append(CliRunner().invoke(main, ["cursors", "Orders", "--reset", "raw"]))

    drop("a", 1)
    feed.run()
    Feed(FOLDER, {"on_query_started": reset}, cursor=FILES).drain()
    reset()
    assert f"tailrace cancel {QUERY}" in answers[0].output
    assert [it.exit_code == 0 for it in answers] == [False, True]


def test_records_from_a_plain_generator_are_refused_with_the_remedy():
    def records():
        yield order(1)

    with pytest.raises(RunFailed, match=r"gave a generator.*`async def`"):
        Feed({"plugin": "iterator", "records": records}).stream()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is asked for it.")
def test_a_stream_gives_back_the_memory_that_its_batches_have_freed(monkeypatch):
    def resident_mb():
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
        )

    def leave_gaps(rows):
        blocks = [b"x" * 50_000 for _ in range(2_000)]
        kept.extend(blocks[::-50])
        del blocks
        held.append(resident_mb())

    monkeypatch.setattr("tailrace.streams.query.BATCHES_BETWEEN_RELEASES", 1)
    feed, kept, held = Feed(FOLDER, cursor=FILES), [], []
    feed.on_second = leave_gaps
    drop("a", 1)
    feed.drain()
    assert resident_mb() < held[0] - 50

"""What a stream costs, against the same pipeline in one run.

python tests/benchmarks/streaming.py throughput [ROWS]
python tests/benchmarks/streaming.py latency
python tests/benchmarks/streaming.py growth [BATCHES]
"""

import asyncio
import resource
import runpy
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import chdir, closing
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import polars as pl
from customers.make_input import customers as make_customers

from tailrace import Cursor, Extract, InvalidDataAction, Load, Pipeline, Profile, Runtime

EXAMPLE = runpy.run_path(
    str(Path(__file__).resolve().parents[2] / "examples/customers/pipeline.py")
)
BATCH_ROWS = 100_000
FILES = Cursor.files(settle_seconds=0)
FOLDER = {"plugin": "csv", "path": "in/"}


def refuse(context):
    return InvalidDataAction.fail()


def job(cursor, **hooks):
    class Customers(Pipeline):
        raw = Extract[EXAMPLE["RawCustomer"]](asset="in", cursor=cursor)
        tidy = EXAMPLE["Normalize"].step(customers=raw.valid, on_invalid_data=refuse)
        curated = Load(input=tidy.result, asset="curated")
        quarantine = Load(input=raw.invalid, asset="quarantine")
        callbacks = hooks

    return Customers


def fresh_profile(source, sink=lambda name: {"plugin": "parquet", "path": f"out/{name}/"}):
    shutil.rmtree("out", ignore_errors=True)
    sinks = {name: {**sink(name), "write_mode": "append"} for name in ("curated", "quarantine")}
    return Profile(state="out/state", assets={"in": source, **sinks})


def rows(start, count, bad_share=0.02):
    return make_customers(start, start + count, bad_share=bad_share, extra=0).drop("bad")


def timed(function, *args, **options):
    began = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - began


def costs(function, *args, **options):
    """In seconds, and in seconds of processor time, which other work on the machine moves less."""
    began = time.process_time()
    return timed(function, *args, **options), time.process_time() - began


def throughput(total=3_000_000):
    Path("in").mkdir()
    for start in range(0, total, BATCH_ROWS):
        rows(start, BATCH_ROWS).write_csv(f"in/{start:010}.csv")
    pl.scan_csv("in/*.csv", infer_schema=False).sink_csv("whole.csv")
    whole, streamed = [], []
    for _ in range(3):
        whole.append(costs(job(None).run, fresh_profile({"plugin": "csv", "path": "whole.csv"})))
        expected = pl.read_parquet("out/curated/")
        streamed.append(
            costs(job(FILES).stream, fresh_profile(FOLDER), batch_files=1, until_idle=True)
        )
        assert pl.read_parquet("out/curated/").equals(expected)
    for at, clock in enumerate(("elapsed", "processor")):
        one, many = (median(cost[at] for cost in runs) for runs in (whole, streamed))
        print(f"{clock}: one batch {one:.2f} s, batches {many:.2f} s, throughput {one / many:.0%}")


def latency(batches=100):
    """From a batch's arrival until `on_batch_completed`, by when every load is published."""
    published, small = threading.Semaphore(0), rows(0, 100, bad_share=0)
    hooks = {"on_batch_completed": lambda context: published.release()}

    def drop_files(waits):
        for number in range(batches):
            small.write_csv("next")
            time.sleep(0.05 + number % 10 / 1000)  # So that they come at any point between polls.
            began = time.perf_counter()
            Path("next").rename(f"in/{number}.csv")
            published.acquire()
            waits.append(time.perf_counter() - began)

    async def records():
        for number in range(batches):
            await asyncio.sleep(0.05 + number % 10 / 1000)
            began = time.perf_counter()
            yield small.row(number % len(small), named=True)
            await asyncio.to_thread(published.acquire)
            from_iterator.append(time.perf_counter() - began)

    from_folder, from_iterator = [], []
    Path("in").mkdir()
    threading.Thread(target=drop_files, args=(from_folder,), daemon=True).start()
    job(FILES, **hooks).stream(fresh_profile(FOLDER), max_batches=batches)
    job(None, **hooks).stream(fresh_profile({"plugin": "iterator", "records": records}))
    with Runtime(fresh_profile({"plugin": "csv", "path": "in/0.csv"})) as runtime:
        plain = job(None)
        alone = [timed(runtime.run, plain) for _ in range(batches)]
    found = {"a file of 100 rows": from_folder, "a record": from_iterator, "plain run": alone}
    for name, waits in found.items():
        usual, worst = median(waits), quantiles(waits, n=20)[-1]
        print(f"{name}: median {usual * 1000:.0f} ms, 95% within {worst * 1000:.0f} ms", end="")
        print(f", {usual / median(alone):.2f} of a plain run")


def growth(batches=100_000):
    def table(name):
        return {"plugin": "sql", "url": "sqlite:///out/sink.db", "table": name}

    def arrive(context=None):
        for file in Path("in").glob("*"):
            file.unlink()
        small.write_csv(f"in/{time.time_ns()}.csv")

    small, profile, done = rows(0, 10, bad_share=0), fresh_profile(FOLDER, table), 0
    Path("in").mkdir()
    arrive()
    pipeline = job(FILES, on_batch_completed=arrive)
    print("batches  peak memory  state folder  a batch  a restart and one batch")
    for _ in range(5):
        each = timed(pipeline.stream, profile, max_batches=batches // 5 - 1) / (batches // 5 - 1)
        restart = timed(pipeline.stream, profile, max_batches=1)
        done += batches // 5
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        size = sum(it.stat().st_size for it in Path("out/state").rglob("*") if it.is_file())
        print(
            f"{done:7,} {memory:9.0f} MB {size / 1024:10,.0f} kB {each * 1000:5.0f} ms "
            f"{restart * 1000:8.0f} ms",
            flush=True,
        )
    with closing(sqlite3.connect("out/sink.db")) as sink:
        assert sink.execute("SELECT count(*) FROM curated").fetchall() == [(done * len(small),)]


if __name__ == "__main__":
    chosen = {"throughput": throughput, "latency": latency, "growth": growth}[sys.argv[1]]
    with TemporaryDirectory() as folder, chdir(folder):
        chosen(*map(int, sys.argv[2:]))

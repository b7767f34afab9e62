"""A stream that gets killed, over a folder, a table or a topic, into sinks of three kinds."""

import os
import signal
import sqlite3
from collections import Counter
from contextlib import chdir, closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import polars as pl

from crashes.killer import PROCESSES
from orders_feed import FILES, FOLDER, TABLE, Order, drop, insert, order
from tailrace import Extract, Load, Pipeline, Profile

SOURCES = {
    "folder": (FOLDER, FILES, lambda orders: drop(abs(orders[0]["id"]), *orders)),
    "table": (TABLE, "at", lambda orders: insert(*orders)),
}


def work(folder, source, cursor, until_idle, pipe):
    os.chdir(folder)

    class Victim(Pipeline, id=Path(folder).name):
        raw = Extract[Order](asset="in", cursor=cursor)
        parts = Load(input=raw.valid, asset="parts")
        table = Load(input=raw.valid, asset="table")
        rejects = Load(input=raw.invalid, asset="rejects")
        callbacks = {"on_query_started": lambda context: pipe.send("started")}

    append = {"write_mode": "append"}
    profile = Profile(
        execution={"maximum_crashes": 1000},
        assets={
            "in": source,
            "parts": {"plugin": "parquet", "path": "parts/", **append},
            "table": {"plugin": "sql", "url": "sqlite:///out.db", "table": "t", **append},
            "rejects": {"plugin": "csv", "path": "rejects.csv", **append},
        },
    )
    Victim.stream(profile, batch_rows=7, batch_files=1, keep_batches=2, until_idle=until_idle)


def live(folder, source, cursor, seconds):
    """With no time limit, it goes on until it is idle."""
    ours, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=work, args=(folder, source, cursor, not seconds, theirs))
    process.start()
    theirs.close()
    ours.recv()
    process.join(seconds or 100)
    process.kill()
    process.join()
    assert process.exitcode == (-signal.SIGKILL if seconds else 0), "It ended by itself."


def published():
    found = {"parts": [], "table": [], "rejects": []}
    if files := sorted(Path("parts").glob("*.parquet")):
        found["parts"] = pl.read_parquet(files)["id"].to_list()
    if Path("rejects.csv").exists():
        found["rejects"] = pl.read_csv("rejects.csv")["id"].to_list()
    with closing(sqlite3.connect("out.db")) as db:
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 't'").fetchall():
            found["table"] = [n for (n,) in db.execute("SELECT id FROM t")]
    return {name: sorted(ids) for name, ids in found.items()}


def kill_a_stream(source, cursor, send, kills, seed=0):
    random, sent, patience, before = Random(seed), [], 0.2, 0
    with TemporaryDirectory() as folder, chdir(folder):
        for _ in range(kills):
            for _ in range(3):
                ids = [n if n % 6 else -n for n in range(len(sent) + 1, len(sent) + 6)]
                send([order(n, abs(n) // 10) for n in ids])
                sent += ids
            live(folder, source, cursor, random.uniform(0.001, patience))
            # So that kills land all over a batch, however fast the machine is.
            before, earlier = len(published()["parts"]), before
            patience *= 0.9 if before > earlier else 1.4
            assert all(len(ids) == len(set(ids)) for ids in published().values()), "A row repeats."
        live(folder, source, cursor, None)
        good, bad = [n for n in sent if n > 0], sorted(n for n in sent if n < 0)
        assert published() == {"parts": good, "table": good, "rejects": bad}
    return Counter({"kills": kills, "records": len(sent), "published between kills": before})


def kill_streams(kills, seed=0):
    each = (kill_a_stream(*source, kills // len(SOURCES), seed) for source in SOURCES.values())
    return sum(each, Counter())

"""The pipeline that gets killed, and what it must leave behind all the same."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import polars as pl

from tailrace import (
    Data,
    Extract,
    Input,
    Load,
    Meta,
    Output,
    Pipeline,
    Profile,
    Transformation,
    inbox,
)

ROWS = 2000
GOOD = [2 * n for n in range(ROWS) if n % 10]


class Reading(Data):
    n: Annotated[int, Meta(gt=0)]


class Double(Transformation):
    rows: Input[Reading]
    result: Output[Reading]


@Double.implementation("polars")
def double(rows):
    return rows.select(pl.col("n") * 2)


def note(context):
    with closing(sqlite3.connect("notes.db", timeout=60)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS notes (step, hook)")
        if inbox.claim(db, context.event_id):
            db.execute("INSERT INTO notes VALUES (?, ?)", (context.step_id, context.hook))


class Victim(Pipeline):
    raw: Extract[Reading] = Extract(asset="in", on_invalid_data=note, on_quarantine=note)
    doubled = Double.step(rows=raw.valid)
    parts = Load(input=doubled.result, asset="parts")
    lines = Load(input=doubled.result, asset="lines")
    table = Load(input=doubled.result, asset="table")
    whole = Load(input=doubled.result, asset="whole")
    rejects = Load(input=raw.invalid, asset="rejects")
    callbacks = {"on_start": note, "after_write": note, "on_success": note, "on_failure": note}


NOTES = [
    *((None, hook) for hook in ("on_start", "on_success")),
    *(("raw", hook) for hook in ("on_invalid_data", "on_quarantine")),
    *((step, "after_write") for step in ("parts", "lines", "table", "whole", "rejects")),
]


def work(folder, run_id, pipe):
    os.chdir(folder)
    append = {"write_mode": "append"}
    profile = Profile(
        execution={"maximum_crashes": 1000},
        assets={
            "in": {"plugin": "csv", "path": "in.csv"},
            "parts": {"plugin": "parquet", "path": "parts/", **append},
            "lines": {"plugin": "csv", "path": "lines.csv", **append},
            "table": {"plugin": "sql", "url": "sqlite:///table.db", "table": "t", **append},
            "whole": {"plugin": "parquet", "path": "whole/", "write_mode": "overwrite"},
            "rejects": {"plugin": "jsonl", "path": "rejects.jsonl"},
        },
    )
    pipe.send("starting")
    Victim.run(profile, run_id=run_id)


def prepare(folder):
    numbers = (n if n % 10 else -1 for n in range(ROWS))
    Path(folder, "in.csv").write_text("\n".join(["n", *map(str, numbers)]))


def published(folder):
    """What a reader finds in each output that exists."""
    found = {}
    for name in ("parts", "whole"):
        if files := sorted(Path(folder, name).glob("*.parquet")):
            found[name] = pl.read_parquet(files)["n"].to_list()
    if Path(folder, "lines.csv").exists():
        found["lines"] = pl.read_csv(Path(folder, "lines.csv"))["n"].to_list()
    with closing(sqlite3.connect(Path(folder, "table.db"))) as db:
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 't'").fetchall():
            found["table"] = [n for (n,) in db.execute("SELECT n FROM t")]
    return found


def check_finished(folder):
    assert published(folder) == dict.fromkeys(("parts", "whole", "lines", "table"), GOOD)
    assert len(Path(folder, "rejects.jsonl").read_text().splitlines()) == ROWS // 10
    with closing(sqlite3.connect(Path(folder, "notes.db"))) as db:
        assert sorted(db.execute("SELECT * FROM notes"), key=str) == sorted(NOTES, key=str)
    assert not list(Path(folder).glob(".tailrace/runs/*")), "no checkpoint is left"

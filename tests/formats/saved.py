"""The runs that each format's folder holds, as the release of that format left them.

To save those of a new format, run this file in an empty folder and copy what it leaves here.
"""

import os
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import polars as pl

from tailrace import (
    Cursor,
    Data,
    Extract,
    FailureAction,
    InvalidDataAction,
    Load,
    Meta,
    Pipeline,
    Profile,
    Runtime,
    TransientError,
    callback,
    current,
    node,
    when,
)
from tailrace.log.codec import to_lines

VALUE = {
    "day": date(2026, 1, 2),
    "at": datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
    "amounts": (Decimal("1.50"), float("inf"), {1: b"\xff"}),
}


def broken(context):
    raise RuntimeError("down")


@node(
    maximum_attempts=2,
    retry_delay_seconds=0.01,
    on_failure=lambda context: FailureAction.retry(),
    on_retry=callback(broken, policy="warn"),
)
def flaky(x):
    if current().attempt == 1:
        raise TransientError("busy")
    return x


@node
def dies_at_first(x):
    if current().attempt == 1:
        os._exit(9)
    return x


class Reading(Data):
    n: Annotated[int, Meta(gt=0)]


class Readings(Pipeline):
    raw = Extract[Reading](
        asset="in",
        cursor=Cursor.column("n"),
        on_invalid_data=lambda context: InvalidDataAction.continue_(),
    )
    saved = Load(input=raw.valid, asset="out")


items = (when(lambda x: x > 1, flaky).each() >> node(lambda x: [x, VALUE])).named("items")
frame = node(lambda: pl.DataFrame({"n": [1, 2]}), name="frame")
small = node(abs)
cut_off = (small >> dies_at_first).named("cut-off")
profile = Profile(
    state="state",
    assets={
        "in": {"plugin": "csv", "path": "in.csv"},
        "out": {"plugin": "csv", "path": "out.csv", "write_mode": "append"},
    },
)

if __name__ == "__main__":
    with Runtime(profile) as runtime:
        if sys.argv[1:]:
            runtime.run(cut_off, -3, run_id="interrupted")
        runtime.run(small, -1, run_id="pruned")
        runtime.prune()
        Path("items.jsonl").write_bytes(
            b"".join(to_lines(runtime.run(items, [1, 2], run_id="items").events))
        )
        runtime.run(frame, run_id="frame")
        runtime.run(small, "text", run_id="failed", raise_on_failure=False)
        Path("in.csv").write_text("n\n1\n-1\n2\n")
        runtime.run(Readings, run_id="rows")
    os.spawnl(os.P_WAIT, sys.executable, sys.executable, __file__, "die")
    with closing(sqlite3.connect("state/log.db")) as db:
        db.execute("VACUUM")

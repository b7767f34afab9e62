"""A small pipeline over orders that keep coming, for the tests of cursors and streams."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from tailrace import Cursor, Data, Extract, Load, MemoryTable, Meta, Pipeline, Profile

FILES = Cursor.files(settle_seconds=0)
FOLDER = {"plugin": "jsonl", "path": "inbox/"}
TABLE = {"plugin": "sql", "url": "sqlite:///shop.db", "table": "orders"}
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class Order(Data):
    id: Annotated[int, Meta(gt=0)]
    at: datetime


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def order(id, minutes=0):
    return {"id": id, "at": f"{at(minutes):%F %T}"}


def drop(name, *orders):
    Path("inbox").mkdir(exist_ok=True)
    lines = (json.dumps(it if isinstance(it, dict) else order(it)) + "\n" for it in orders)
    Path("inbox/.next").write_text("".join(lines))
    Path("inbox/.next").replace(f"inbox/{name}.jsonl")


def insert(*orders, columns="id, at"):
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute(f"CREATE TABLE IF NOT EXISTS orders ({columns})")
        rows = [it if isinstance(it, dict) else order(it) for it in orders]
        db.executemany("INSERT INTO orders VALUES (:id, :at)", rows)


class Feed:
    """`second` is a load that follows the first, and calls `on_second` with its rows."""

    def __init__(self, source, hooks=(), execution=None, contract=Order, **options):
        self.good, self.bad, self.late = MemoryTable(), MemoryTable(), MemoryTable()
        self.on_second = lambda rows: None

        class Orders(Pipeline):
            raw = Extract[contract](asset="in", **options)
            first = Load(input=raw.valid, asset="good")
            second = Load(input=raw.valid, asset="second", after=[first])
            rejects = Load(input=raw.invalid, asset="bad")
            if "watermark" in options:
                stragglers = Load(input=raw.late, asset="late")
            callbacks = dict(hooks)

        def second(rows):
            self.on_second(rows)

        tables = {"good": self.good, "bad": self.bad, "late": self.late}
        self.pipeline = Orders
        self.profile = Profile(
            execution=execution,
            assets={
                "in": source,
                "second": {"plugin": "function", "write": second, "idempotent": True},
                **{
                    name: {"plugin": "memory", "frame": table, "write_mode": "append"}
                    for name, table in tables.items()
                },
            },
        )

    def run(self, **options):
        return self.pipeline.run(self.profile, **options)

    def stream(self, **options):
        return self.pipeline.stream(self.profile, **options)

    def drain(self, **options):
        return self.stream(until_idle=True, **options)

    def break_second(self):
        self.on_second = lambda rows: 1 / 0

    def mend_second(self):
        self.on_second = lambda rows: None

    @property
    def ids(self):
        return [row["id"] for row in self.good.records]

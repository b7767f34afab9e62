"""Load only the orders that are new or changed since the last run.

Run it with `python examples/incremental/new_rows.py`, in an empty folder.
"""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

from tailrace import Cursor, Data, Extract, Load, Pipeline, Profile


class Order(Data):
    order_id: int
    status: str
    updated_at: datetime


class Orders(Pipeline):
    changed: Extract[Order] = Extract(
        asset="shop",
        cursor=Cursor.column("updated_at", key="order_id", look_back=timedelta(hours=1)),
    )
    history = Load(input=changed.valid, asset="history")


local = Profile(
    assets={
        "shop": {"plugin": "sql", "url": "sqlite:///shop.db", "table": "orders"},
        "history": {"plugin": "parquet", "path": "out/history/", "write_mode": "append"},
    }
)


def trade(*orders: tuple[int, str, str]) -> None:
    with closing(sqlite3.connect("shop.db")) as shop, shop:
        shop.execute("CREATE TABLE IF NOT EXISTS orders (order_id PRIMARY KEY, status, updated_at)")
        shop.executemany("REPLACE INTO orders VALUES (?, ?, ?)", orders)


def load() -> None:
    print(Orders.run(local).rows["changed"]["result"].valid_count, "loaded")


if __name__ == "__main__":
    trade((1, "placed", "2026-01-01 09:00"), (2, "placed", "2026-01-01 12:00"))
    load()
    load()
    # The second of these was committed late, and bears a time that the cursor has passed.
    trade((1, "shipped", "2026-01-01 13:00"), (3, "placed", "2026-01-01 11:30"))
    load()

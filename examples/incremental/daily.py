"""Rebuild a folder of daily takings, one partition at a time.

Run it with `python examples/incremental/daily.py`, in an empty folder. Then try
`tailrace backfill examples/incremental/daily.py --param day=2026-01-01..2026-01-07`.
"""

import sqlite3
from contextlib import closing
from datetime import date

from tailrace import Data, Extract, Load, Pipeline, Profile


class Takings(Data):
    day: date
    cents: int


class Daily(Pipeline):
    takings: Extract[Takings] = Extract(asset="sales")
    published = Load(input=takings.valid, asset="takings")


local = Profile(
    name="local",
    assets={
        "sales": {
            "plugin": "sql",
            "url": "sqlite:///sales.db",
            "query": "SELECT day, sum(cents) AS cents FROM sales WHERE day = :day GROUP BY day",
        },
        "takings": {
            "plugin": "parquet",
            "path": "out/takings/",
            "partition_by": ["day"],
            "write_mode": "overwrite_partitions",
        },
    },
)

if __name__ == "__main__":
    with closing(sqlite3.connect("sales.db")) as sales, sales:
        sales.execute("CREATE TABLE IF NOT EXISTS sales (day, cents)")
        rows = [(f"2026-01-0{1 + sale % 7}", 250) for sale in range(21)]
        sales.executemany("INSERT INTO sales VALUES (?, ?)", rows)

    for days in ("2026-01-01..2026-01-02", "2026-01-01..2026-01-03"):
        result = Daily.backfill({"day": days}, local, parallel=2)
        print(*(partition.status for partition in result.partitions))

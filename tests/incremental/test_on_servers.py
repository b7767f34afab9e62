from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import psycopg
import pytest

from orders_feed import FILES, Feed
from servers import s3_client
from tailrace import Cursor, Data, Zone

pytestmark = pytest.mark.servers
TOKYO = Annotated[datetime, Zone("Asia/Tokyo")]
MOMENTS = ["2026-01-01 10:00", "2026-01-01 10:00:00.000001", "2026-01-01 11:00"]


@pytest.mark.parametrize(
    ("column", "kind", "cells"),
    [
        ("bigint", int, ["9", "10", "100"]),
        ("text", int, ["9", "10", "100"]),
        ("real", float, ["0.1", "0.7", "3"]),
        ("numeric", Decimal, ["0.1", "0.7", "3"]),
        ("date", date, ["2025-12-31", "2026-01-01", "2026-01-02"]),
        ("timestamptz", datetime, MOMENTS),
        ("timestamp", datetime, MOMENTS),
        ("timestamp", TOKYO, MOMENTS),
    ],
)
def test_a_postgresql_column_is_streamed_with_the_log_there_too(
    postgresql_url, column, kind, cells
):
    contract = type(Data)("Row", (Data,), {"__annotations__": {"id": int, "at": kind}})
    feed = Feed(
        {"plugin": "sql", "url": postgresql_url, "table": "t"}, contract=contract, cursor="at"
    )
    feed.profile = feed.profile.replace(log=postgresql_url)
    low, middle, high = cells
    with psycopg.connect(postgresql_url, autocommit=True) as db:
        db.execute(f'CREATE TABLE t (id int, "At" {column})')
        for rows in ([(2, middle), (1, low), (3, middle)], [(4, middle), (5, high), (6, None)]):
            db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", rows)
            feed.drain(batch_rows=1, keep_batches=2)
    feed.run()
    assert (sorted(feed.ids), len(feed.bad.records)) == ([1, 2, 3, 4, 5], 1)


def test_a_late_row_in_postgresql_is_loaded_once(postgresql_url):
    cursor = Cursor.column("at", key="id", look_back=timedelta(hours=1))
    feed = Feed({"plugin": "sql", "url": postgresql_url, "table": "t"}, cursor=cursor)
    with psycopg.connect(postgresql_url, autocommit=True) as db:
        db.execute("CREATE TABLE t (id int, at timestamptz)")
        for row in enumerate(["12:00", "11:00", "10:59", "12:00"], 1):
            db.execute("INSERT INTO t VALUES (%s, ('2026-01-01 ' || %s)::timestamptz)", row)
            feed.run()
    assert feed.ids == [1, 2, 4]


def test_only_new_objects_are_read_from_a_bucket(s3_options, s3_bucket):
    feed = Feed({"plugin": "csv", "path": f"s3://{s3_bucket}/in/", **s3_options}, cursor=FILES)
    for number in (2, 1):
        body = f"id,at\n{number},2026-01-01 10:00\n"
        s3_client(s3_options).put_object(Bucket=s3_bucket, Key=f"in/{number}.csv", Body=body)
        feed.drain()
    feed.run()
    assert feed.ids == [2, 1]

"""Time SQL and S3 assets beside their bare drivers.

    PYTHONPATH=tests python tests/benchmarks/databases.py [ROWS]

Each write starts from a polars frame, and each read ends in one. The best of three is shown.
CPU time is this process's alone, so only the wall time includes a server's work.
"""

import io
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from datetime import date
from itertools import count
from pathlib import Path

import polars as pl
import psycopg

import servers
from assets.helpers import write
from tailrace.assets import bind_source
from tailrace_contracts import Data, contract_of

COLUMNS = "(id bigint, name text, email text, balance double precision, joined date)"
UPSERT = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in ("name", "email", "balance", "joined")
)


class Customer(Data):
    id: int
    name: str
    email: str
    balance: float
    joined: date


def customers(height):
    number = pl.int_range(height)
    return pl.select(
        id=number,
        name=pl.format("Customer {}", number.hash() % 100_000),
        email=pl.format("c{}@example.com", number.hash(1)),
        balance=number / 100,
        joined=(number % 3000 + 18_000).cast(pl.Date),
    )


def read(options):
    with tempfile.TemporaryDirectory() as scratch:
        [scan] = bind_source("in", options).read(contract_of(Customer), Path(scratch))
        return scan.frame.collect()


def seconds(action):
    cpu, wall = time.process_time(), time.perf_counter()
    action()
    return time.process_time() - cpu, time.perf_counter() - wall


def compare(label, ours, bare):
    rounds = [(*seconds(ours), *seconds(bare)) for _ in range(3)]
    cpu, wall, bare_cpu, bare_wall = map(min, zip(*rounds, strict=True))
    print(
        f"{label:17} CPU {cpu:5.2f} s, bare {bare_cpu:5.2f} s, ratio {cpu / bare_cpu:.2f};"
        f"  wall {wall:5.2f} s, bare {bare_wall:5.2f} s, ratio {wall / bare_wall:.2f}"
    )


def compare_tables(name, url, rows, bare_write, bare_read, bare_merge):
    ours, theirs = count(), count()
    options = {"plugin": "sql", "url": url, "table": "ours_0"}
    compare(
        f"{name} write",
        lambda: write({**options, "table": f"ours_{next(ours)}"}, rows),
        lambda: bare_write(f"bare_{next(theirs)}"),
    )
    assert read(options).height == bare_read("ours_0").height == rows.height
    compare(f"{name} read", lambda: read(options), lambda: bare_read("ours_0"))
    merging = {**options, "table": "keyed", "write_mode": "merge", "keys": ["id"]}
    write(merging, rows)
    compare(f"{name} merge", lambda: write(merging, rows), bare_merge)


def sqlite(rows, file):
    def bare_write(table):
        with closing(sqlite3.connect(file)) as connection, connection:
            connection.execute(f"CREATE TABLE {table} {COLUMNS}")
            values = rows.cast({"joined": pl.String}).iter_rows()
            connection.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", values)

    def bare_read(table):
        with closing(sqlite3.connect(file)) as connection:
            found = connection.execute(f"SELECT * FROM {table}").fetchall()
            return pl.DataFrame(found, schema=rows.columns, orient="row")

    def bare_merge():
        with closing(sqlite3.connect(file)) as connection, connection:
            values = rows.cast({"joined": pl.String}).iter_rows()
            connection.executemany(f"INSERT INTO keyed VALUES (?, ?, ?, ?, ?) {UPSERT}", values)

    compare_tables("SQLite", f"sqlite:///{file}", rows, bare_write, bare_read, bare_merge)


def postgresql(rows, url):
    def copy_in(connection, table):
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            copy.write(rows.write_csv(include_header=False))

    def bare_write(table):
        with psycopg.connect(url) as connection:
            connection.execute(f"CREATE TABLE {table} {COLUMNS}")
            copy_in(connection, table)

    def bare_merge():
        with psycopg.connect(url) as connection:
            connection.execute(f"CREATE TEMPORARY TABLE fresh {COLUMNS}")
            copy_in(connection, "fresh")
            connection.execute(f"INSERT INTO keyed SELECT * FROM fresh {UPSERT}")

    def bare_read(table):
        statement = f"COPY {table} TO STDOUT (FORMAT csv, HEADER)"
        with psycopg.connect(url) as connection, connection.cursor().copy(statement) as copy:
            (content := io.BytesIO()).writelines(copy)
        return pl.read_csv(content.getvalue())

    compare_tables("PostgreSQL", url, rows, bare_write, bare_read, bare_merge)


def s3(rows, connection):
    servers.s3_client(connection).create_bucket(Bucket="bench")
    options = {"plugin": "parquet", "path": "s3://bench/ours", "write_mode": "overwrite"}

    def bare_write():
        rows.write_parquet(content := io.BytesIO())
        content.seek(0)
        servers.s3_client(connection).upload_fileobj(content, "bench", "bare")

    def bare_read():
        servers.s3_client(connection).download_fileobj("bench", "bare", content := io.BytesIO())
        return pl.read_parquet(content.getvalue())

    compare("S3 write", lambda: write(options | connection, rows), bare_write)
    compare("S3 read", lambda: read(options | connection), bare_read)


if __name__ == "__main__":
    rows = customers(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        sqlite(rows, f"{folder}/bench.db")
    with servers.postgresql() as server:
        postgresql(rows, f"{server}/postgres")
    with servers.s3() as connection:
        s3(rows, connection)

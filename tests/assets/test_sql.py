"""Tables and queries, in SQLite and in PostgreSQL."""

import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import polars as pl
import psycopg
import pytest

from assets.helpers import Person, mode_options, people, read, write
from servers import PASSWORD, free_port
from tailrace.assets import Delivery, bind_sink, bind_source
from tailrace.assets.sql import database
from tailrace.errors import ConfigurationError, PermanentError
from tailrace_contracts import Data


def table(url, mode="error", name="people"):
    return {"plugin": "sql", "url": url, "table": name, **mode_options(mode)}


def run(url, statement):
    is_sqlite = url.startswith("sqlite")
    connect = sqlite3.connect if is_sqlite else psycopg.connect
    with closing(connect(url.removeprefix("sqlite:///"))) as connection, connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def rows(url):
    return sorted(run(url, "SELECT id, name FROM people"))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("overwrite", [(2, "new"), (3, "new")]),
        ("append", [(1, "old"), (2, "new"), (2, "old"), (3, "new")]),
        ("merge", [(1, "old"), (2, "new"), (3, "new")]),
    ],
)
def test_a_load_is_invisible_until_published_and_lands_once(database_url, mode, expected):
    options, new = table(database_url, mode), people(2, 3, name="new")
    write(options, people(1, 2, name="old"))
    with bind_sink("out", options).stage(Delivery(new.lazy(), None, "abc")):
        assert rows(database_url) == [(1, "old"), (2, "old")]
    for _ in range(2):
        write(options, new, key="abc")
        assert rows(database_url) == expected


@pytest.mark.parametrize("mode", ["overwrite", "append", "merge"])
def test_a_late_retry_does_not_undo_the_loads_since(database_url, mode):
    write(table(database_url, mode), people(1, name="old"), key="abc")
    write(table(database_url, "overwrite"), people(1, 2, name="new"))
    write(table(database_url, mode), people(1, name="old"), key="abc")
    assert rows(database_url) == [(1, "new"), (2, "new")]


def test_rows_that_fail_after_some_batches_leave_the_table_as_it_was(database_url, monkeypatch):
    monkeypatch.setattr(database, "BATCH_CELLS", 20)
    options, good = table(database_url, "overwrite"), people(*range(100))
    write(options, people(-1))
    bad = pl.LazyFrame({"id": ["bad"], "name": ["x"]}).cast({"id": pl.Int64})
    with pytest.raises(pl.exceptions.InvalidOperationError):
        write(options, pl.concat([good.lazy(), bad]), key="abc")
    assert rows(database_url) == [(-1, "x")]
    write(options, good, key="abc")
    assert read(options, Person)[0].equals(good)


def test_a_column_that_would_round_a_decimal_is_refused(database_url):
    def prices(*texts):
        return pl.DataFrame({"price": [*map(Decimal, texts), None]})

    run(database_url, "CREATE TABLE people (price numeric(30, 2))")
    with pytest.raises(PermanentError, match="column 'price' would round"):
        write(table(database_url), prices("1.500", "12345678901234567.125"))
    write(table(database_url), prices("-1.500000000000000000"))
    assert run(database_url, "SELECT price FROM people") == [(-1.5,), (None,)]


@pytest.mark.parametrize("microsecond", [0, 500_000])
def test_a_moment_equals_the_parameter_that_names_it(database_url, microsecond):
    moment = datetime(2026, 2, 1, 3, 4, 5, microsecond, ZoneInfo("Europe/Paris"))
    moments = pl.Series([moment - timedelta(microseconds=1), moment, moment + timedelta(hours=1)])
    frame = people(1, 2, 3).with_columns(at=moments, clock=moments.dt.time())
    write(table(database_url), frame)
    query = {
        "plugin": "sql",
        "url": database_url,
        "query": "SELECT * FROM people WHERE at >= :at AND at <= :at AND clock = :clock",
        "parameters": {"at": moment.astimezone(ZoneInfo("Asia/Tokyo")), "clock": moment.time()},
    }
    assert read(query, Person)[0].equals(people(2))


def test_the_default_mode_refuses_rows_of_any_load_but_its_own(database_url):
    run(database_url, "CREATE TABLE people (id integer, name text)")
    write(table(database_url), people(1), key="abc")
    write(table(database_url), people(1), key="abc")
    with pytest.raises(PermanentError, match="already holds data"):
        write(table(database_url), people(2))
    assert rows(database_url) == [(1, "x")]


def test_a_table_that_was_dropped_is_loaded_again(database_url):
    write(table(database_url), people(1), key="abc")
    run(database_url, "DROP TABLE people")
    write(table(database_url), people(1), key="abc")
    assert rows(database_url) == [(1, "x")]


def test_loads_that_race_to_create_tables_lose_nothing(database_url):
    def load(number):
        for name in (f"own_{number}", "people"):
            write(table(database_url, "append", name), people(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load, range(4)))
    assert rows(database_url) == people(0, 1, 2, 3).rows()


def test_merge_needs_no_index_and_leaves_other_columns_alone(database_url):
    run(database_url, "CREATE TABLE people (note text DEFAULT 'none', name text, id integer)")
    run(database_url, "INSERT INTO people VALUES ('kept', 'old', 1)")
    write(table(database_url, "merge"), people(1, 2))
    assert sorted(run(database_url, "SELECT * FROM people")) == [("kept", "x", 1), ("none", "x", 2)]


def test_a_failed_overwrite_keeps_the_old_rows_and_quotes_none(database_url):
    run(database_url, "CREATE TABLE people (id integer, name text UNIQUE)")
    write(table(database_url), people(1))
    with pytest.raises(PermanentError, match=r"(?i)unique constraint") as raised:
        write(table(database_url, "overwrite"), people(2, 3, name="marker" + "-cell"))
    assert "marker-cell" not in "".join(traceback.format_exception(raised.value))
    with pytest.raises(PermanentError, match=r"no column 'nme'.*Did you mean 'name'"):
        write(table(database_url, "overwrite"), people(2).rename({"name": "nme"}))
    assert rows(database_url) == [(1, "x")]


class Address(Data):
    city: str


class Everything(Data):
    number: int | None
    ratio: float | None
    price: Decimal | None
    text: str | None
    flag: bool | None
    day: date | None
    clock: time | None
    moment: datetime | None
    token: UUID | None
    tags: list[str] | None
    address: Address | None


def test_every_type_comes_back_as_it_was_written(database_url):
    full = {
        "number": 2**63 - 1,
        "ratio": 0.1 + 0.2,
        "price": Decimal("12345678901234567.125"),
        "flag": False,
        "day": date(2026, 2, 1),
        "clock": time(1, 2, 3, 456789),
        "moment": datetime(2026, 2, 1, 3, 4, 5, 678901, UTC),
        "token": UUID(int=7),
        "tags": ['a"b', "c,d"],
        "address": {"city": "Zürich"},
    }
    texts = ["", "00412", "\\.", "\\N", 'a,"b"\r\nc', " padded ", "=1+1"]
    records = [*({**full, "text": text} for text in texts), dict.fromkeys([*full, "text"])]
    written, rejected = read({"plugin": "memory", "frame": records}, Everything)
    assert (rejected.height, written["text"].to_list()) == (0, [*texts, None])

    write(table(database_url), written)
    assert read(table(database_url), Everything)[0].to_dicts() == written.to_dicts()


def test_a_lone_column_keeps_its_nulls_and_its_end_markers(database_url):
    class Note(Data):
        text: str | None

    notes = pl.DataFrame({"text": [None, "\\.", "", "last", None]})
    write(table(database_url), notes)
    assert read(table(database_url), Note)[0].equals(notes)


def test_names_and_values_stay_text(database_url):
    name = 'we"ird; DROP TABLE %s $1 ? :x --'
    frame = people(1, 2, name="'; --").with_columns(pl.lit(0).alias(name))
    write(table(database_url, "append", name), frame)
    write(table(database_url, "merge", name), frame)
    query = {
        "plugin": "sql",
        "url": database_url,
        "query": f"SELECT * FROM {database.quote(name)} WHERE name = :name AND id > 0-:low"
        " /* :no */ AND name NOT LIKE '%:no'; -- :no",
        "parameters": {"name": "'; --", "low": -1},
    }
    assert read(query, Person)[0].rows() == [(2, "'; --")]


def test_an_empty_table_reads_as_no_rows(database_url):
    write(table(database_url), people(1).clear())
    assert read(table(database_url), Person)[0].equals(people(1).clear())


@pytest.mark.parametrize(
    ("query", "fault"),
    [
        ("SELECT * FROM missing", "missing"),
        ("SELECT id, id FROM people", "more than one column named 'id'"),
        ("DELETE FROM people RETURNING *", "Cannot read"),
    ],
)
def test_a_bad_query_is_a_permanent_error(database_url, query, fault):
    write(table(database_url), people(1))
    with pytest.raises(PermanentError, match=fault):
        read({"plugin": "sql", "url": database_url, "query": query}, Person)
    assert rows(database_url) == [(1, "x")]


@pytest.mark.parametrize("batch_cells", [2, 10_000])
def test_sqlite_cells_of_the_wrong_type_reject_only_their_rows(tmp_path, monkeypatch, batch_cells):
    monkeypatch.setattr(database, "BATCH_CELLS", batch_cells)
    url = f"sqlite:///{tmp_path}/loose.db"
    run(url, "CREATE TABLE people (id INTEGER, name TEXT)")
    run(url, "INSERT INTO people VALUES (1,'a'), ('two','b'), (3.5,'c'), (x'ff','d'), (5,'e')")
    run(url, "INSERT INTO people VALUES (6, x'00'), (7, CAST(x'ff' AS TEXT))")
    valid, rejected = read(table(url), Person)
    assert valid.rows() == [(1, "a"), (5, "e")]
    assert rejected["source_row"].to_list() == [2, 3, 4, 6, 7]
    assert "two" in rejected["raw"][0]


def test_reading_does_not_create_a_missing_sqlite_file(tmp_path):
    with pytest.raises(PermanentError, match="no such file"):
        read(table(f"sqlite:///{tmp_path}/missing.db"), Person)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:marker@127.0.0.1:5/db",
        "postgresql+psycopg://me:a/b?marker#@@127.0.0.1:5/db",
        "postgres://127.0.0.1:5/db?user=me&password=a@marker&sslmode=require",
    ],
)
def test_a_location_holds_no_credential(url):
    assert bind_source("in", table(url)).location == 'postgresql://127.0.0.1:5/db table "people"'


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("postgresql://me:marker@127.0.0.1:PORT/db", ConnectionError),
        ("postgresql://me:%marker@127.0.0.1:PORT/db", ConfigurationError),
        ("postgresql://me:a@marker@127.0.0.1:PORT/db", ConfigurationError),
        ("postgresql://me:marker/a@127.0.0.1:PORT/db", ConfigurationError),
        ("mysql://me:marker@127.0.0.1:PORT/db", ConfigurationError),
    ],
)
def test_a_database_out_of_reach_is_explained_without_its_password(url, error):
    with pytest.raises(error) as raised:
        write(table(url.replace("PORT", str(free_port()))), people(1))
    assert "marker" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.servers
def test_a_wrong_password_is_not_worth_retrying(postgresql_url):
    with pytest.raises(PermanentError, match="authentication failed"):
        write(table(postgresql_url.replace(PASSWORD, "wrong")), people(1))


@pytest.mark.servers
def test_a_connection_lost_before_the_commit_is_worth_retrying(postgresql_url):
    options = table(postgresql_url, "append")
    end_it = (
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
        "WHERE application_name = 'tailrace' AND datname = current_database()"
    )
    delivery = Delivery(people(1).lazy(), None, "abc")
    with pytest.raises(ConnectionError), bind_sink("out", options).stage(delivery) as staged:
        run(postgresql_url, end_it)
        staged.publish()
    write(options, people(1), key="abc")
    assert rows(postgresql_url) == [(1, "x")]


@pytest.mark.servers
def test_the_types_of_an_existing_postgresql_table_are_honoured(postgresql_url):
    class Order(Data):
        id: int
        token: UUID
        tags: list[str]
        due: date

    run(postgresql_url, "CREATE SCHEMA sales")
    run(postgresql_url, "CREATE TABLE sales.orders (id int2, token uuid, tags text[], due date)")
    options = {**table(postgresql_url, "append", "orders"), "schema": "sales"}
    order = pl.DataFrame({"id": [1], "token": [str(UUID(int=1))], "due": [date(2026, 1, 2)]})
    write(options, order.with_columns(tags=['a"b', "c,\\d", "NULL"]))
    run(
        postgresql_url,
        "INSERT INTO sales.orders SELECT 2, token, '{}', 'infinity' FROM sales.orders",
    )
    valid, rejected = read(options, Order)
    assert valid.select("id", "tags").rows() == [(1, ['a"b', "c,\\d", "NULL"])]
    assert rejected["reason_code"].to_list() == ["INVALID_DUE"]

    with pytest.raises(PermanentError, match="line 1, column id") as raised:
        write(options, order.with_columns(id=987_654))
    assert "987654" not in str(raised.value)


@pytest.mark.servers
def test_overwrite_refuses_to_empty_another_table_by_a_cascade(postgresql_url):
    write(table(postgresql_url, "merge"), people(1))
    run(postgresql_url, "CREATE TABLE orders (buyer bigint REFERENCES people ON DELETE CASCADE)")
    run(postgresql_url, "INSERT INTO orders VALUES (1)")
    with pytest.raises(PermanentError, match=r"rows of orders\. Use write_mode 'merge'"):
        write(table(postgresql_url, "overwrite"), people(1))
    assert run(postgresql_url, "SELECT * FROM orders") == [(1,)]


@pytest.mark.servers
def test_a_date_column_does_not_swallow_a_time_of_day(postgresql_url):
    run(postgresql_url, "CREATE TABLE people (born date)")
    with pytest.raises(PermanentError, match="column 'born' would round"):
        write(table(postgresql_url), pl.DataFrame({"born": [datetime(2026, 1, 2, 3)]}))


@pytest.mark.servers
def test_the_time_zone_of_a_server_moves_no_moment(postgresql_url):
    class Visit(Data):
        at: datetime

    name = postgresql_url.rpartition("/")[2]
    run(postgresql_url, f"ALTER DATABASE {name} SET TimeZone = 'Asia/Kolkata'")
    visits = pl.DataFrame({"at": [datetime(year, 1, 2, tzinfo=UTC) for year in (1900, 2026)]})
    write(table(postgresql_url), visits)
    assert read(table(postgresql_url), Visit)[0].rows() == visits.rows()


@pytest.mark.servers
@pytest.mark.parametrize(
    ("last", "error"),
    [("1 / (id - id)", PermanentError), ("pg_terminate_backend(pg_backend_pid())::int", OSError)],
)
def test_a_query_that_fails_after_sending_rows_yields_none(postgresql_url, last, error):
    query = (
        f"SELECT CASE WHEN id <> 50000 THEN id ELSE {last} END AS id, 'x' AS name "
        "FROM generate_series(1, 60000) AS id"
    )
    with pytest.raises(error, match="Cannot read"):
        read({"plugin": "sql", "url": postgresql_url, "query": query}, Person)


@pytest.mark.servers
def test_a_role_that_cannot_create_tables_is_told_what_a_load_needs(postgresql_url):
    run(postgresql_url, f"CREATE ROLE loader LOGIN PASSWORD '{PASSWORD}'")
    run(postgresql_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    run(postgresql_url, "CREATE TABLE people (id integer, name text)")
    run(postgresql_url, "GRANT ALL ON people TO loader")
    options = table(postgresql_url.replace("//tailrace:", "//loader:"), "overwrite")
    with pytest.raises(PermanentError, match=r"permission denied.*tailrace_loads"):
        write(options, people(1))
    write(table(postgresql_url), people(0))
    run(postgresql_url, "GRANT SELECT, INSERT ON tailrace_loads TO loader")
    write(options, people(1))
    assert rows(postgresql_url) == [(1, "x")]

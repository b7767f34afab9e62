"""The SQL and Redis providers, and the inbox."""

import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import Context

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from servers import PASSWORD
from tailrace import inbox
from tailrace.errors import ConfigurationError
from tailrace.providers import redis, sql
from tailrace.whereabouts import CURRENT, Current

open_sql = contextmanager(sql.sql)


@pytest.fixture
def database(database_url):
    with open_sql(url=database_url) as database:
        database.execute("CREATE TABLE effects (note TEXT NOT NULL)")
        yield database


def notes(database):
    return [row["note"] for row in database.query("SELECT note FROM effects")]


def test_values_are_bound_from_plain_functions_and_coroutines(database, run):
    insert, hostile = "INSERT INTO effects VALUES (:note)", "'); DROP TABLE effects; --"
    database.check_health()
    assert database.execute(insert, []) == 0
    assert database.execute(insert, [{"note": "a"}, {"note": "b"}]) == 2
    assert run(lambda: database.aexecute(insert, {"note": hostile})) == 1
    assert notes(database) == ["a", "b", hostile]


def test_an_error_quotes_no_bound_value(database):
    with pytest.raises(sqlalchemy.exc.DBAPIError) as raised:
        database.execute("INSERT INTO missing VALUES (:note)", {"note": "marker-cell"})
    assert "marker-cell" not in str(raised.value)


def test_a_transaction_that_raises_undoes_its_ddl_too(database):
    with suppress(ZeroDivisionError), database.transaction() as connection:
        connection.exec_driver_sql("DROP TABLE effects")
        raise ZeroDivisionError
    assert notes(database) == []


def test_sqlite_in_memory_is_one_database_for_all_threads():
    with open_sql(url="sqlite://") as database, ThreadPoolExecutor(4) as pool:
        database.execute("CREATE TABLE effects (note TEXT)")
        list(pool.map(database.execute, ["INSERT INTO effects VALUES ('a')"] * 8))
        assert notes(database) == ["a"] * 8


@pytest.mark.parametrize("provider", [sql.sql, redis.redis])
def test_a_malformed_url_is_not_quoted(provider):
    with pytest.raises(ConfigurationError, match="Write it as") as raised:
        next(provider(url="marker-secret"))
    assert "marker" not in str(raised.value)


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        (sql.sql, "postgresql://me:a@marker@127.0.0.1:5/db"),
        (redis.redis, "redis://:#marker@127.0.0.1:5"),
        (redis.redis, "redis://:5/marker@127.0.0.1:5"),
    ],
)
def test_a_password_that_splits_its_url_is_not_taken_for_a_host(provider, url):
    with pytest.raises(ConfigurationError, match="Percent-encode") as raised:
        next(provider(url=url))
    assert "marker" not in str(raised.value)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("provider", "fixture"), [(sql.sql, "postgresql_url"), (redis.redis, "redis_url")]
)
def test_a_refused_password_is_not_quoted(request, provider, fixture):
    url = request.getfixturevalue(fixture).replace(PASSWORD, f"{PASSWORD}-wrong")
    with (
        contextmanager(provider)(url=url) as resource,
        pytest.raises(Exception, match="password") as raised,
    ):
        resource.check_health()
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@pytest.mark.servers
def test_redis_serves_plain_functions_and_coroutines(redis_url, run):
    with contextmanager(redis.redis)(url=redis_url) as cache:
        cache.check_health()
        cache.set("rows", 3)
        assert run(lambda: cache.acall("get", "rows")) == "3"


def connect(url, **options):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30, **options)
    return psycopg.connect(url, **options)


@pytest.fixture(params=["driver", "connection", "session"])
def deliver(request, database, database_url):
    """Delivers an event to a callback that uses the inbox, on each kind of connection."""

    @contextmanager
    def driver():
        with closing(connect(database_url)) as connection, connection:
            yield connection

    @contextmanager
    def session():
        with Session(database.engine) as session, session.begin():
            yield session

    begin = {"driver": driver, "connection": database.transaction, "session": session}
    statement = str if request.param == "driver" else sqlalchemy.text

    def deliver(event_id, crash=False):
        with suppress(ZeroDivisionError), begin[request.param]() as connection:
            if inbox.claim(connection, event_id):
                connection.execute(statement("INSERT INTO effects VALUES ('sent')"))
            if crash:
                raise ZeroDivisionError

    return deliver


def test_an_effect_that_was_rolled_back_happens_on_the_next_delivery_and_no_later(
    database, deliver
):
    deliver("a", crash=True)
    assert notes(database) == []
    deliver("a")
    deliver("a")
    assert notes(database) == ["sent"]


def test_deliveries_that_race_have_each_effect_once(database, deliver):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(deliver, "aaabbb"))
    assert notes(database) == ["sent", "sent"]


def test_a_step_claims_its_own_idempotency_key(database):
    def attempt(number):
        CURRENT.set(Current("pipeline", "run", "step", (), number, "key"))
        with database.transaction() as connection:
            return inbox.claim(connection)

    assert [Context().run(attempt, number) for number in (1, 2)] == [True, False]
    assert database.query("SELECT event_id FROM tailrace_inbox") == [{"event_id": "key"}]


def test_a_connection_with_no_transaction_is_refused(database_url):
    is_sqlite = database_url.startswith("sqlite")
    autocommit = {"isolation_level": None} if is_sqlite else {"autocommit": True}
    with closing(connect(database_url, **autocommit)) as connection:
        with pytest.raises(ConfigurationError, match="needs a transaction"):
            inbox.claim(connection, "a")
        connection.execute("BEGIN")
        assert inbox.claim(connection, "a")

"""A table that someone else defined gets each row as it is, or the load fails."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from assets.helpers import Person, people, read, write
from assets.test_sql import rows, run, table
from tailrace.errors import PermanentError

MOMENT = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
NAIVE, FRACTION = MOMENT.replace(tzinfo=None), timedelta(microseconds=600_000)
PARIS = ZoneInfo("Europe/Paris")
CLOCKS_GO_BACK = [datetime(2026, 10, 25, hour, 30, tzinfo=UTC) for hour in (0, 1)]


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/theirs.db"


def refuses_only(url, declared, changed, kept, mode="append"):
    run(url, f"CREATE TABLE people (id integer, cell {declared})")
    for value in changed:
        with pytest.raises(PermanentError, match="column 'cell' would round or change"):
            write(table(url, mode), pl.DataFrame({"id": [1], "cell": [value]}))
    for number, value in enumerate(kept):
        write(table(url, mode), pl.DataFrame({"id": [number, -1], "cell": [value, None]}))
    return [cell for (cell,) in run(url, "SELECT cell FROM people WHERE id >= 0 ORDER BY id")]


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize(
    ("declared", "changed", "kept"),
    [
        (
            "string",
            ["00412", "1e3", "1" * 23, "1.50", "2.0", " 1", "+1", "-0"],
            ["412", "1.5", "x"],
        ),
        ("integer", ["00412", ".5", Decimal("1234567890123450000.0")], [str(2**62 + 1), "0x1F"]),
        ("real", [2**53 + 1, 2**63 - 1, "412"], ["412.0", 0.1 + 0.2]),
        ("text", [0.1 + 0.2], [0.3, "00412", 2**53 + 1]),
        ("", [], ["00412", 0.1 + 0.2, 2**53 + 1]),
    ],
)
def test_sqlite_converts_no_value_into_another(sqlite_url, declared, changed, kept, mode):
    stored = refuses_only(sqlite_url, declared, changed, kept, mode)
    assert [*map(str, stored)] == [*map(str, kept)]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("declared", "changed", "kept"),
    [
        ("real", [0.1 + 0.2, 2**24 + 1, Decimal("1234567.89")], [0.1, 2**20, float("inf")]),
        ("float8", [2**53 + 1, Decimal("0.12345678901234567891")], [2**53, 0.1 + 0.2]),
        ("numeric(9, 2)", [0.125, Decimal("0.125"), "1.5"], [0.25, Decimal("0.250"), 7]),
        ("cents", [Decimal("0.125")], [Decimal("0.120")]),
        ("numeric(9, 2)[]", [[0.5, 0.125]], [[0.5, None]]),
        ("integer", ["00412", " 1"], [412]),
        ("boolean", ["y"], [True]),
        ("varchar(3)", ["abc "], ["ab ", "abc"]),
        ("name", ["x" * 64], ["x" * 63]),
        ("timestamp(0)", [NAIVE + FRACTION, MOMENT + FRACTION, "now"], [NAIVE]),
        ("timestamptz(0)", [MOMENT + FRACTION], [MOMENT.astimezone(PARIS)]),
        ("timestamp", [CLOCKS_GO_BACK[0].astimezone(PARIS)], [NAIVE + FRACTION]),
        ("date", [MOMENT, "01/02/2026"], [date(2026, 1, 2)]),
        ("time(0)", [time(1, 2, 3, 600_000)], [time(1, 2, 3)]),
        ("interval(0)", [FRACTION], [timedelta(days=1, seconds=2)]),
    ],
)
def test_postgresql_converts_no_value_into_another(postgresql_url, declared, changed, kept):
    run(postgresql_url, "CREATE DOMAIN cents AS numeric(9, 2)")
    assert refuses_only(postgresql_url, declared, changed, kept) == kept


@pytest.mark.servers
def test_money_keeps_its_cents_and_refuses_their_fractions(postgresql_url):
    assert refuses_only(postgresql_url, "money", [Decimal("0.125")], [Decimal("1.500")]) == [
        "$1.50"
    ]


@pytest.mark.servers
def test_padded_text_comes_back_as_it_was_written(postgresql_url):
    run(postgresql_url, "CREATE TABLE people (id integer, name char(5))")
    with pytest.raises(PermanentError, match="column 'name' would round or change"):
        write(table(postgresql_url), people(1, name="ab "))
    write(table(postgresql_url), people(1, name="ab"))
    assert read(table(postgresql_url), Person)[0].rows() == [(1, "ab")]


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("action", ["IGNORE", "REPLACE"])
def test_a_conflict_fails_whatever_the_table_would_do_about_it(sqlite_url, action, mode):
    run(sqlite_url, f"CREATE TABLE people (id integer, name text UNIQUE ON CONFLICT {action})")
    run(sqlite_url, "INSERT INTO people VALUES (1, 'x'), (2, 'y')")
    for number in (2, 3):
        with pytest.raises(PermanentError, match="UNIQUE constraint"):
            write(table(sqlite_url, mode), people(number))
    assert rows(sqlite_url) == [(1, "x"), (2, "y")]


def skip_rows(url, operation, condition):
    trigger = f"CREATE TRIGGER skip BEFORE {operation} ON people FOR EACH ROW WHEN ({condition})"
    if url.startswith("sqlite"):
        run(url, f"{trigger} BEGIN SELECT RAISE(IGNORE); END")
    else:
        run(
            url,
            "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
        )
        run(url, f"{trigger} EXECUTE FUNCTION skip()")


@pytest.mark.parametrize(
    ("mode", "operation", "condition"),
    [
        ("append", "INSERT", "NEW.id = 2"),
        ("merge", "INSERT", "NEW.id = 2"),
        ("merge", "UPDATE", "NEW.id = 1"),
        ("overwrite", "DELETE", "OLD.id = 1"),
    ],
)
def test_a_trigger_that_skips_rows_fails_the_load(database_url, mode, operation, condition):
    write(table(database_url), people(1, name="old"))
    skip_rows(database_url, operation, condition)
    with pytest.raises(PermanentError, match="a trigger or a rule"):
        write(table(database_url, mode), people(1, 2, 3))
    assert rows(database_url) == [(1, "old")]


def test_a_trigger_may_skip_updates_that_change_nothing(database_url):
    write(table(database_url), people(1))
    skip_rows(database_url, "UPDATE", "NEW.name = OLD.name")
    write(table(database_url, "merge"), people(1, 2))
    assert rows(database_url) == [(1, "x"), (2, "x")]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("mode", "operation"), [("merge", "INSERT"), ("merge", "UPDATE"), ("overwrite", "DELETE")]
)
def test_a_rule_that_skips_rows_fails_the_load(postgresql_url, mode, operation):
    write(table(postgresql_url), people(1, name="old"))
    run(postgresql_url, f"CREATE RULE skip AS ON {operation} TO people DO INSTEAD NOTHING")
    with pytest.raises(PermanentError, match="a trigger or a rule"):
        write(table(postgresql_url, mode), people(1, 2))
    assert rows(postgresql_url) == [(1, "old")]


def test_a_view_is_loaded_through_its_trigger_which_keeps_its_own_way_with_conflicts(sqlite_url):
    run(sqlite_url, "CREATE TABLE people (id integer PRIMARY KEY, name text)")
    run(sqlite_url, "CREATE VIEW door AS SELECT * FROM people")
    run(
        sqlite_url,
        "CREATE TRIGGER way_in INSTEAD OF INSERT ON door "
        "BEGIN INSERT OR REPLACE INTO people VALUES (NEW.id, NEW.name); END",
    )
    for name in ("old", "new"):
        write(table(sqlite_url, "append", "door"), people(1, name=name))
    assert rows(sqlite_url) == [(1, "new")]


@pytest.mark.parametrize(
    ("declared", "held", "key"),
    [
        ("timestamp", "2026-01-02 03:04:05", MOMENT),
        ("timestamp", "2026-01-02 04:04:05", MOMENT.astimezone(PARIS)),
        ("text", "2026-01-02T04:04:05.600+01:00", MOMENT + FRACTION),
        ("text", "2026-01-02 03:04:05.000000", NAIVE),
        ("date", "2026-01-02 00:00:00", date(2026, 1, 2)),
        ("time", "03:04", time(3, 4)),
        ("text", "1.50", Decimal("1.5000")),
        ("text", "-0.0", Decimal("0.00")),
        ("text", "07.0", Decimal(7)),
        ("", 1.5, Decimal("1.5")),
        ("text", "007", 7),
        ("", "7", 7),
    ],
)
def test_merge_finds_a_key_however_the_table_spells_it(sqlite_url, declared, held, key):
    run(sqlite_url, f"CREATE TABLE people (shop text, id {declared}, name text)")
    run(sqlite_url, f"INSERT INTO people VALUES ('a', {held!r}, 'old'), ('z', NULL, 'old')")
    options = {**table(sqlite_url, "merge"), "keys": ["shop", "id"]}
    for name in ("new", "newer"):
        write(options, people(key, key, name=name).with_columns(shop=pl.Series(["a", "b"])))
    stored = run(sqlite_url, "SELECT shop, name, id FROM people ORDER BY shop")
    assert [row[:2] for row in stored] == [("a", "newer"), ("b", "newer"), ("z", "old")]
    assert stored[0][2] == held


@pytest.mark.parametrize(
    ("held", "fault"),
    [
        ("(1767323045)", "cannot be compared"),
        ("('02/01/2026 03:04:05')", "cannot be compared"),
        ("('2026-01-02 03:04:05'), ('2026-01-02T03:04:05Z')", "spelt in two ways"),
    ],
)
def test_merge_does_not_guess_which_row_has_a_key(sqlite_url, held, fault):
    run(sqlite_url, "CREATE TABLE people (id timestamp, name text)")
    run(sqlite_url, f"INSERT INTO people (id) VALUES {held}")
    with pytest.raises(PermanentError, match=fault):
        write(table(sqlite_url, "merge"), people(MOMENT))

"""A table that someone else defined gets each row as it is, or the load fails."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from assets.helpers import Person, people, read, write
from assets.test_sql import rows, run, table
from tailrace.errors import ConfigurationError, PermanentError
from tailrace_contracts import Data

MOMENT = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
NAIVE, FRACTION = MOMENT.replace(tzinfo=None), timedelta(microseconds=600_000)
PARIS = ZoneInfo("Europe/Paris")
PLACEHOLDER = datetime(1900, 1, 1, tzinfo=PARIS)  # Its offset is +00:09:21.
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


def test_a_dot_in_a_name_is_not_taken_for_a_schema_nor_passed_in_silence(database_url):
    options = table(database_url, name="sales.orders")
    for use in (lambda: write(options, people(1)), lambda: read(options, Person)):
        with pytest.raises(ConfigurationError, match="'schema' as 'sales' and 'table' as 'orders'"):
            use()
    options["schema"] = "main" if database_url.startswith("sqlite") else "public"
    write(options, people(1))
    assert run(database_url, 'SELECT id FROM "sales.orders"') == [(1,)]


@pytest.mark.servers
@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize(
    ("declared", "value", "stored"),
    [
        ("integer", 2.0, 2),
        ("bigint", 1e16, 10**16),
        ("integer", Decimal("20.00"), 20),
        ("smallint", True, 1),
        ("integer[]", [2.0, None], [2, None]),
        ("timestamptz", PLACEHOLDER, PLACEHOLDER),
        ("timestamptz[]", [PLACEHOLDER], [PLACEHOLDER]),
        ("timestamp", PLACEHOLDER, datetime(1900, 1, 1)),
        ("text", PLACEHOLDER, "1899-12-31T23:50:39.000000+0000"),
        ("jsonb", [{"at": PLACEHOLDER}], [{"at": "1899-12-31T23:50:39+00:00"}]),
    ],
)
def test_postgresql_takes_each_value_that_it_can_keep(
    postgresql_url, declared, value, stored, mode
):
    run(postgresql_url, f"CREATE TABLE people (id integer, cell {declared})")
    frame = pl.DataFrame({"id": [1], "cell": [value]})
    if declared == "jsonb":
        frame = frame.cast({"cell": pl.List(pl.Struct({"at": pl.Datetime("us", PARIS)}))})
    write(table(postgresql_url, mode), frame)
    assert run(postgresql_url, "SELECT cell FROM people") == [(stored,)]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("declared", "value"),
    [("character varying(3)", "abcd"), ("integer", 2.5), ("integer", Decimal("2.50"))],
)
def test_a_value_that_does_not_fit_is_told_the_type_and_not_quoted(postgresql_url, declared, value):
    run(postgresql_url, f"CREATE TABLE people (id integer, name {declared})")
    with pytest.raises(PermanentError) as caught:
        write(table(postgresql_url, "append"), people(1, name=value))
    assert f"line 1, column name, which is {declared}. Change" in str(caught.value)
    assert str(value) not in str(caught.value)


@pytest.mark.servers
def test_money_and_arrays_of_an_enum_come_back_as_they_were_written(postgresql_url):
    class Sale(Data):
        price: Decimal
        tips: list[Decimal]
        moods: list[str]

    run(postgresql_url, "CREATE TYPE mood AS ENUM ('glad')")
    run(postgresql_url, "CREATE TABLE people (price money, tips money[], moods mood[])")
    sale = {"price": Decimal("-1234.50"), "tips": [Decimal("1000.25")], "moods": ["glad"]}
    write(table(postgresql_url), pl.DataFrame([sale]))
    assert read(table(postgresql_url), Sale)[0].to_dicts() == [sale]


@pytest.mark.servers
def test_merge_takes_a_key_that_the_table_would_generate(postgresql_url):
    run(postgresql_url, "CREATE TABLE people (id int GENERATED ALWAYS AS IDENTITY, name text)")
    run(postgresql_url, "INSERT INTO people (name) VALUES ('old')")
    write(table(postgresql_url, "merge"), people(1, 7))
    assert rows(postgresql_url) == [(1, "x"), (7, "x")]
    with pytest.raises(PermanentError, match="Leave it out of the contract"):
        write(table(postgresql_url, "merge") | {"keys": ["name"]}, people(2))


@pytest.mark.servers
def test_a_view_is_refused_with_the_mode_that_it_takes(postgresql_url):
    run(postgresql_url, "CREATE TABLE people (id int, name text); CREATE VIEW v AS TABLE people")
    with pytest.raises(PermanentError, match="takes write_mode 'merge'"):
        write(table(postgresql_url, "append", "v"), people(1))
    write(table(postgresql_url, "merge", "v"), people(1))
    assert rows(postgresql_url) == [(1, "x")]


@pytest.mark.parametrize("index", ["", "PRIMARY KEY"])
def test_keys_that_are_one_to_the_table_are_not_merged_as_two(database_url, index):
    is_sqlite = database_url.startswith("sqlite")
    if not is_sqlite:
        run(database_url, "CREATE EXTENSION citext")
    declared = "text COLLATE NOCASE" if is_sqlite else "citext"
    run(database_url, f"CREATE TABLE people (id {declared} {index}, name text)")
    with pytest.raises(PermanentError, match=r"in 1 of the rows the key .* one spelling"):
        write(table(database_url, "merge"), people("ax", "AX", "b"))
    write(table(database_url, "merge"), people("ax", "b"))
    write(table(database_url, "merge"), people("AX", name="new"))
    assert rows(database_url) == [("ax", "new"), ("b", "x")]

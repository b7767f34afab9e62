"""Replacing a part of a table."""

from datetime import date

import polars as pl
import pytest

from assets.helpers import Person, people, read, write
from assets.test_sql import rows, run, table
from tailrace import Data, Extract, Load, Pipeline, Profile
from tailrace.assets import Delivery, bind_sink
from tailrace.errors import PermanentError

WAYS = [{"partition_by": ["name"]}, {"where": "name = :it -- '", "parameters": {"it": "a'%"}}]


def part(url, **options):
    return table(url, "overwrite_partitions") | options


@pytest.mark.parametrize("way", WAYS)
def test_one_partition_is_replaced_at_once_and_a_late_retry_undoes_nothing(database_url, way):
    options, old = part(database_url, **way), [(1, "a'%"), (2, "b")]
    write(options, people(1, name="a'%"), key="abc")
    write(table(database_url, "append"), people(2, name="b"))
    with bind_sink("out", options).stage(Delivery(people(3, name="a'%").lazy(), None, "def")):
        assert rows(database_url) == old
    assert rows(database_url) == old
    write(options, people(3, 4, name="a'%"), key="def")
    write(options, people(1, name="a'%"), key="abc")
    assert rows(database_url) == [(2, "b"), (3, "a'%"), (4, "a'%")]


def test_a_null_is_a_partition_of_its_own(database_url):
    def frame(*cells):
        return pl.DataFrame(cells, {"id": int, "name": str, "n": int}, orient="row")

    options = part(database_url, partition_by=["id", "name"])
    write(options, frame((1, "a", 1), (1, None, 2), (2, None, 3), (None, None, 4), (2, "a", 5)))
    write(options, frame((1, None, 6), (None, None, 7), (2, "a", 8)))
    assert run(database_url, "SELECT n FROM people ORDER BY n") == [(1,), (3,), (6,), (7,), (8,)]


def test_a_day_that_another_program_spelt_in_its_own_way_is_replaced(database_url):
    run(database_url, "CREATE TABLE people (id bigint, day date)")
    run(database_url, "INSERT INTO people VALUES (1, '2026-01-01 00:00:00'), (2, '2026-01-02')")
    new = pl.DataFrame({"id": [3], "day": [date(2026, 1, 1)]})
    write(part(database_url, partition_by=["day"]), new)
    assert run(database_url, "SELECT id FROM people ORDER BY id") == [(2,), (3,)]


def test_a_day_is_replaced_in_all_its_spellings_and_beside_a_null(database_url):
    run(database_url, "CREATE TABLE people (id bigint, day date, name text)")
    run(
        database_url,
        "INSERT INTO people VALUES (1, '2026-01-01 00:00:00', NULL), (2, '2026-01-01', NULL), "
        "(3, '2026-01-01T00:00', 'a'), (4, '2026-01-01', 'a'), (5, '2026-01-01T00:00', 'b'), "
        "(6, NULL, 'a')",
    )
    new = pl.DataFrame({"id": [7, 8], "day": date(2026, 1, 1), "name": [None, "a"]})
    write(part(database_url, partition_by=["day", "name"]), new)
    assert run(database_url, "SELECT id FROM people ORDER BY id") == [(5,), (6,), (7,), (8,)]


def test_rows_outside_the_condition_are_refused_and_not_read(database_url):
    options = part(database_url, where="id < 3")
    write(table(database_url), people(1, 5))
    with pytest.raises(PermanentError, match="does not hold for 1 of the rows"):
        write(options, people(2, 3))
    assert rows(database_url) == [(1, "x"), (5, "x")]
    assert read(options, Person)[0].rows() == [(1, "x")]


def test_no_rows_empty_the_part_that_is_named(database_url):
    write(table(database_url), people(1, 5))
    write(part(database_url, where="id < :n", parameters={"n": 3}), people(1).clear())
    assert rows(database_url) == [(5, "x")]


def test_a_backfill_empties_a_day_that_now_has_no_rows(database_url, tmp_path):
    class Sale(Data):
        id: int
        day: date

    class Daily(Pipeline):
        raw = Extract[Sale](asset="in")
        saved = Load(input=raw.valid, asset="out")

    source = {"plugin": "csv", "path": tmp_path / "{day}.csv"}
    profile = Profile(assets={"in": source, "out": part(database_url, where="day = :day")})
    for name, first in (("first", "1,2026-01-01\n"), ("second", "")):
        (tmp_path / "2026-01-01.csv").write_text(f"id,day\n{first}")
        (tmp_path / "2026-01-02.csv").write_text("id,day\n2,2026-01-02\n")
        Daily.backfill({"day": "2026-01-01..2026-01-02"}, profile, name=name)
        assert len(run(database_url, "SELECT id FROM people")) == 1 + bool(first)
    assert run(database_url, "SELECT id FROM people") == [(2,)]

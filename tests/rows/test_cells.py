"""Errors come from the real libraries, so that a change in their wording is noticed."""

import sqlite3
from datetime import date, datetime
from enum import Enum
from typing import Literal

import duckdb
import msgspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pydantic
import pytest

from tailrace.cells import without_cells

CELL = 'Jo\'s "4111" card'
FRAME = pl.DataFrame({"card": [CELL]})
TWICE = pl.concat([FRAME, FRAME])


def complain_of(rows):
    raise ValueError(f"Unexpected rows: {rows}")


def in_duckdb(query):
    return duckdb.connect().execute(query, [CELL]).fetchall()


def twice_in_duckdb():
    connection = duckdb.connect().execute("create table t (card text primary key)")
    for _ in range(2):
        connection.execute("insert into t values (?)", [CELL])


QUOTING = {
    "int": lambda: int(CELL),
    "float": lambda: float(CELL),
    "isoformat": lambda: date.fromisoformat(CELL),
    "strptime": lambda: datetime.strptime(CELL, "%Y"),
    "strptime rest": lambda: datetime.strptime(f"2026{CELL}", "%Y"),
    "enum": lambda: Enum("Colour", "RED")(CELL),
    "polars cast": lambda: FRAME.select(pl.col("card").cast(pl.Int64)),
    "polars date": lambda: FRAME.select(pl.col("card").str.to_date("%Y-%m-%d")),
    "polars enum": lambda: FRAME.select(pl.col("card").cast(pl.Enum(["a"]))),
    "polars integer": lambda: FRAME.select(pl.col("card").str.to_integer()),
    "polars csv": lambda: pl.read_csv(b"card\n4111 x\n", schema={"card": pl.Int64}),
    "polars series": lambda: pl.Series([1, CELL]),
    "polars rows": lambda: pl.DataFrame([{"a": 1}, {"a": CELL}], infer_schema_length=1),
    "polars json": lambda: pl.Series(['{"a": "4111"}']).str.json_decode(pl.List(pl.Int64)),
    "pyarrow cast": lambda: pa.array([CELL]).cast(pa.int64()),
    "pyarrow float": lambda: pa.array([4111.5]).cast(pa.int64()),
    "pyarrow range": lambda: pa.array([4111]).cast(pa.int8()),
    "pyarrow array": lambda: pa.array([1, CELL]),
    "pyarrow csv": lambda: pyarrow.csv.read_csv(pa.py_buffer(b"a\n4111,2\n")),
    "pandas astype": lambda: pd.Series([CELL]).astype(int),
    "pandas numeric": lambda: pd.to_numeric(pd.Series([CELL])),
    "pandas date": lambda: pd.to_datetime(pd.Series([CELL]), format="%Y-%m-%d"),
    "pandas any date": lambda: pd.to_datetime(pd.Series([CELL]), format="mixed"),
    "pandas iso": lambda: pd.to_datetime(pd.Series([CELL]), format="ISO8601"),
    "pandas merge": lambda: TWICE.to_pandas().merge(TWICE.to_pandas(), validate="1:1"),
    "pandas index": lambda: pd.concat([pd.Series({CELL: 1})] * 2, verify_integrity=True),
    "polars pivot": lambda: TWICE.with_columns(n=1, m=2).pivot("card", index="n", values="m"),
    "polars regex": lambda: FRAME.filter(pl.col("card").str.contains(pl.col("card") + "(")),
    "polars frame": lambda: complain_of(FRAME),
    "duckdb json": lambda: in_duckdb("select ?::text::json"),
    "duckdb cast": lambda: in_duckdb("select ?::text::int"),
    "duckdb date": lambda: in_duckdb("select ?::text::date"),
    "duckdb strptime": lambda: in_duckdb("select strptime(?, '%Y')"),
    "duckdb range": lambda: in_duckdb("select (length(?) * 0 + 4110 + 1)::tinyint"),
    "duckdb key": twice_in_duckdb,
    "msgspec": lambda: msgspec.convert(CELL, Literal["a"]),
    "pydantic": lambda: pydantic.TypeAdapter(int).validate_python(CELL),
    "sqlite": lambda: (
        sqlite3.connect(":memory:").execute("select cast(? as text)", [b"4111\xff"]).fetchall()
    ),
}


@pytest.mark.parametrize("fail", QUOTING.values(), ids=QUOTING)
def test_a_quoted_cell_is_hidden(fail):
    with pytest.raises(Exception, match="4111") as raised:
        fail()
    message = without_cells(raised.value)
    assert "4111" not in message
    assert "<value>" in message


def test_the_column_and_the_cause_are_kept():
    with pytest.raises(pl.exceptions.InvalidOperationError) as raised:
        QUOTING["polars cast"]()
    assert "to `i64` failed in column 'card' for 1 out of 1" in without_cells(raised.value)


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("DETAIL:  Key (card)=(4111) already exists.", "Key (card)=(<value>) already exists"),
        ("DETAIL:  Failing row contains (1, 4111).", "Failing row contains"),
        ('invalid input syntax for type integer: "4111 x"', "for type integer"),
        ('CONTEXT:  COPY t, line 1, column card: "4111"', "column card"),
        ("[SQL: INSERT INTO t VALUES (?)]\n[parameters: ('4111',)]", "INSERT INTO t"),
    ],
)
def test_database_details_are_hidden(message, kept):
    hidden = without_cells(RuntimeError(message))
    assert kept in hidden
    assert "4111" not in hidden


@pytest.mark.parametrize("error", [KeyError("email"), OSError("no file 'a.csv'"), ValueError()])
def test_an_ordinary_message_is_unchanged(error):
    assert without_cells(error) == str(error)

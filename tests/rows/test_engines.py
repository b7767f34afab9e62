import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import IntEnum
from typing import Annotated, NamedTuple
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
import pytest

from tailrace import Extract, Load, Pipeline, Profile
from tailrace.errors import ConfigurationError
from tailrace.rows import from_engine, to_engine
from tailrace_contracts import ContractError, Data, Digits, Zone, contract_of


class Level(IntEnum):
    LOW = 1


class Part(Data):
    id: UUID
    level: Level | None


class Everything(Data):
    big: int | None
    ratio: float
    price: Annotated[Decimal, Digits(2)]
    text: str | None
    flag: bool
    day: date
    clock: time
    at: datetime
    parts: list[Part]


class Pair(Data):
    id: int
    name: str


RECORDS = [
    Everything(
        big=big,
        ratio=0.1,
        price=Decimal("7.10"),
        text=text,
        flag=True,
        day=date(2026, 1, 2),
        clock=time(8, 30),
        at=datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
        parts=parts,
    )
    for big, text, parts in [
        (2**62 + 1, "", [Part(id=UUID(int=1), level=Level.LOW), Part(id=UUID(int=2), level=None)]),
        (None, None, []),
    ]
]


def give(frame, cls, engine, annotation=None, session=None, name="rows"):
    session = {} if session is None else session
    return to_engine(frame.lazy(), contract_of(cls), engine, annotation, session=session, name=name)


@pytest.mark.parametrize("engine", ["polars", "pyarrow", "pandas", "python", "sql"])
def test_every_type_survives_every_engine(bench, engine):
    session = {}
    given = give(bench.check(RECORDS, Everything).valid, Everything, engine, session=session)
    returned = bench.check(from_engine(given, contract_of(Everything), session=session), Everything)
    assert give(returned.valid, Everything, "python") == RECORDS


def test_polars_is_lazy_unless_annotated_otherwise():
    frame = pl.DataFrame({"id": [1], "name": ["a"]})
    assert isinstance(give(frame, Pair, "polars"), pl.LazyFrame)
    assert isinstance(give(frame, Pair, "polars", pl.DataFrame), pl.DataFrame)
    assert isinstance(give(frame, Pair, "polars", pl.DataFrame | None), pl.DataFrame)


def test_sql_inputs_join_as_relations_or_by_name(bench):
    session = {}
    left = give(pl.DataFrame({"id": [1, 2]}), Pair, "sql", session=session, name="order")
    right = give(pl.DataFrame({"id": [2], "name": "b"}), Pair, "sql", session=session, name="names")
    for result in (left.join(right, "id"), 'select * from "order" join names using (id)'):
        scans = from_engine(result, contract_of(Pair), session=session)
        assert bench.check(scans, Pair).valid.rows() == [(2, "b")]


def test_records_of_any_kind_are_taken_and_a_bad_one_is_one_reject(bench):
    @dataclass
    class Plain:
        id: int
        name: str

    class Model(pydantic.BaseModel):
        id: int
        name: str

    class Row(NamedTuple):
        id: int
        name: str

    good = [Pair(id=1, name="a"), {"Name": "a", "ID": 2}, Plain(3, "a"), Model(id=4, name="a")]
    bad = [Pair(id="x", name="a"), {"id": 2**70, "name": "a"}, {"id": 1, "name": 5}, {"id": 1}]
    worse = [{"id": 1, "name": "\ud800"}, {"id": object(), "name": "a"}, None, (1, "a")]
    checked = bench.check(iter([*good, Row(5, "a"), *bad, *worse]), Pair)
    assert checked.valid["id"].to_list() == [1, 2, 3, 4, 5]
    assert checked.rejects["reason_code"].to_list() == [
        *("INVALID_ID", "INVALID_ID", "INVALID_NAME", "MISSING_NAME"),
        *("INVALID_NAME", "INVALID_ID", "MALFORMED_ROW", "MALFORMED_ROW"),
    ]
    assert checked.rejects["raw"][2] == '{"id":1,"name":5}'


def test_a_generator_may_change_what_it_has_yielded(bench):
    class Basket(Data):
        pairs: list[Pair]

    def counting(yielded, pair):
        for pair.id in (1, 2):
            yield yielded

    def refilling(table):
        for table.loc[0, "id"] in (1, 2):
            yield table

    pair = Pair(id=0, name="a")
    assert bench.check(counting(pair, pair), Pair).valid["id"].to_list() == [1, 2]
    baskets = bench.check(counting(Basket(pairs=[pair]), pair), Basket).valid["pairs"]
    assert [pairs[0]["id"] for pairs in baskets] == [1, 2]
    tables = refilling(pd.DataFrame({"id": [0], "name": "a"}))
    assert bench.check(tables, Pair).valid["id"].to_list() == [1, 2]


def test_sql_works_in_utc_if_its_inputs_differ_in_zone(bench):
    class Eastern(Data):
        at: list[Annotated[datetime, Zone("Asia/Tokyo")]]

    class Western(Data):
        at: Annotated[datetime, Zone("America/New_York")]

    session, zones = {}, []
    for cls in (Eastern, Western):
        rows = give(bench.check([], cls).valid, cls, "sql", session=session, name=cls.__name__)
        zones += rows.query("it", "select current_setting('TimeZone')").fetchall()[0]
    assert zones == ["Asia/Tokyo", "UTC"]


def test_pandas_habits_are_understood(bench):
    floats = pd.DataFrame({"id": [1, None], "name": ["a", "b"]})
    assert bench.check(floats, Pair).codes == [(2, "MISSING_ID")]
    mixed = pd.DataFrame({"id": [1, "x", None], "name": "a"})
    assert bench.check(mixed, Pair).codes == [(2, "INVALID_ID"), (3, "MISSING_ID")]
    assert bench.check(floats.groupby("name").max().head(1), Pair).valid.rows() == [(1, "a")]


class Sum(Data):
    total: Annotated[Decimal, Digits(2, rounding="half_even")] | None


class FineSum(Data):
    total: Decimal | None


@pytest.mark.parametrize("cls", [Sum, FineSum])
@pytest.mark.parametrize("total", [Decimal("1.50"), Decimal("-12345678901234.25")])
@pytest.mark.parametrize(
    "formula",
    [
        lambda it: it + it,
        lambda it: it * 2,
        lambda it: it * Decimal("1.1"),
        lambda it: it * 3 * Decimal("0.5") - it,
        lambda it: it * it / it,
        lambda it: it / 3,
    ],
)
def test_pandas_can_do_arithmetic_on_decimals(bench, cls, total, formula):
    table = give(bench.check([{"total": total}, {"total": None}], cls).valid, cls, "pandas")
    result = bench.check(table.assign(total=formula(table.total)), Sum).valid
    assert result["total"].to_list() == [round(formula(total), 2), None]


def test_pyarrow_gets_the_contracts_type_and_a_result_that_is_too_large_is_one_reject(bench):
    rows = bench.check([{"total": "1.50"}, {"total": "9" * 36}], Sum).valid
    totals = give(rows, Sum, "pyarrow")["total"]
    assert totals.type == pa.decimal128(38, 2)
    totals = totals.cast(pa.decimal256(38, 2))
    checked = bench.check(pa.table({"total": pc.add(totals, totals)}), Sum)
    assert (checked.valid.rows(), checked.codes) == ([(3,)], [(2, "INVALID_TOTAL")])


def test_decimals_that_were_gathered_in_lists_come_back(bench):
    class Totals(Data):
        total_list: list[Decimal]

    table = give(bench.check([{"total": "1.50"}], Sum).valid, Sum, "pyarrow")
    lists = table.append_column("key", [[1]]).group_by("key").aggregate([("total", "list")])
    assert bench.check(lists, Totals).valid.rows() == [([Decimal("1.5")],)]


def test_a_series_is_a_column_beside_its_index(bench):
    sums = pd.DataFrame({"id": [1, 2], "name": "a"}).groupby("name").id.sum()
    assert bench.check(sums, Pair).valid.rows() == [(3, "a")]
    assert bench.check(pl.Series("total", [2]), Sum).valid.rows() == [(2,)]


@pytest.mark.parametrize("odd", ["interval 1 day", "[interval 1 day]", "union_value(a := 1)"])
def test_a_column_that_cannot_be_read_matters_only_if_the_contract_minds(bench, odd):
    class Closed(Pair, forbid_unknown_fields=True):
        pass

    class Aged(Pair):
        age: str

    def result(cls):
        session = {}
        give(pl.DataFrame({"id": [1, None], "name": "a"}), Pair, "sql", session=session)
        scans = from_engine(f"select *, {odd} as age from rows", contract_of(cls), session=session)
        return bench.check(scans, cls)

    assert (result(Pair).valid.rows(), result(Pair).codes) == ([(1, "a")], [(2, "MISSING_ID")])
    with pytest.raises(ContractError, match="forbids: 'age'"):
        result(Closed)
    with pytest.raises(ContractError, match=r"'age' is of type .* Cast it"):
        result(Aged)


def test_unused_columns_may_be_maps_or_be_there_twice(bench):
    table = pa.table([[1, None], ["a", "b"], [1, 2], [{}, {}]], names=["id", "name", "x", "x"])
    maps = pa.array([[(1, 2)], []], pa.map_(pa.int8(), pa.int8()))
    checked = bench.check(table.append_column("y", maps), Pair)
    assert (checked.valid.rows(), checked.codes) == ([(1, "a")], [(2, "MISSING_ID")])
    with pytest.raises(ContractError, match="has 'id' more than once"):
        bench.check(table.append_column("id", [[1, 2]]), Pair)


def test_an_iterable_of_frames_is_read_in_order(bench):
    frames = [pl.DataFrame({"id": [1], "name": "a"}), pa.record_batch({"id": [2], "name": ["b"]})]
    assert bench.check(iter(frames), Pair).valid.rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(
    "value", [None, 3, "text", {"id": [1]}, Pair(id=1, name="a"), pa.array([1])], ids=type
)
def test_what_is_not_rows_is_refused(value):
    with pytest.raises(ContractError, match="Rows of Pair were expected"):
        from_engine(value, contract_of(Pair), session={})


@pytest.mark.parametrize(("engine", "extra"), [("pandas", "pandas"), ("sql", "duckdb")])
def test_a_missing_engine_names_its_extra(monkeypatch, engine, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ConfigurationError, match=rf"tailrace\[{extra}\]"):
        give(pl.DataFrame(), Pair, engine)


def test_a_pandas_sink_gets_the_contracts_decimal_type(tmp_path):
    class Copy(Pipeline):
        sums = Extract[Sum](asset="sums")
        kept = Load(input=sums.valid, asset="kept")

    def keep(rows: pd.DataFrame):
        types.append(rows.total.dtype.pyarrow_dtype)

    types, sums = [], {"plugin": "memory", "frame": [{"total": "1.50"}]}
    assets = {"sums": sums, "kept": {"plugin": "function", "write": keep}}
    Copy.run(Profile(state=str(tmp_path), assets=assets))
    assert types == [pa.decimal128(38, 2)]

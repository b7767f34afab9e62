"""Verdicts on whole rows, the evidence that rejects keep, and gates."""

import json
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from threading import Event, Thread
from typing import Annotated, Literal

import annotated_types as at
import msgspec
import narwhals as nw
import polars as pl
import pytest
from pydantic import Field

from tailrace import rows
from tailrace.assets.base import Scan
from tailrace.rows.brakes import Brake
from tailrace.rows.forks import Branch, fork
from tailrace.rows.streams import chained, frame_of
from tailrace_contracts import (
    Alias,
    ContractError,
    Data,
    DefinitionError,
    Digits,
    Gate,
    Meta,
    Rule,
    Unique,
    contract_of,
    rejects_contract,
)


class Customer(Data):
    id: Annotated[int, Meta(gt=0)]
    email: str


def test_one_bad_cell_deep_in_a_file_rejects_only_its_row(bench):
    lines = [f"{n},user{n}@example.com" for n in range(1, 300_001)]
    lines[250_000] = "oops,late@example.com"
    checked = bench.read("\n".join(["id,email", *lines]), Customer)
    assert checked.valid["id"].to_list() == [n for n in range(1, 300_001) if n != 250_001]
    assert checked.codes == [(250_002, "INVALID_ID")]


def test_a_reject_keeps_its_text_its_place_and_every_fault(bench):
    checked = bench.read("id,email,note\n1,a@x,\nC-17,,hello\n-4,b@x,\n", Customer)
    unread, negative = checked.rejects.to_dicts()
    assert unread == {
        "id": None,
        "email": None,
        "reason_code": "INVALID_ID",
        "reason": "id is not an integer of 64 bits; email is missing",
        "raw": '{"id":"C-17","email":null,"note":"hello"}',
        "source_file": str(bench.folder / "0.csv"),
        "source_row": 3,
    }
    assert (negative["id"], negative["reason"]) == (-4, "id must be greater than 0")
    assert checked.tally.examples["INVALID_ID"].startswith("row 3 of ")


def test_ten_thousand_rejects_all_arrive(bench):
    checked = bench.check(pl.DataFrame({"id": range(-9_999, 6), "email": "a"}), Customer)
    assert checked.tally.reasons == {"INVALID_ID": 10_000}
    assert checked.rejects["source_row"].to_list() == list(range(1, 10_001))


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_a_large_checkpoint_is_read_whole_and_in_order(bench, monkeypatch, suffix):
    monkeypatch.setattr("tailrace.rows.checkpoints.SLICE_BYTES", 1_000)
    frame = pl.DataFrame({"id": range(1, 5_004), "email": "a"})
    stored = rows.scan(bench.write(frame, suffix))
    assert stored.collect().equals(frame)
    # Either would hold the whole file in memory.
    plan = stored.group_by("email").len().explain()
    assert "CACHE" not in plan
    assert "UNION[maintain_order: true]" in plan


def test_lazy_and_eager_frames_get_the_same_verdicts(bench):
    frame = pl.DataFrame({"id": [1, 0, 2], "email": ["a", "b", None]})
    assert bench.check(frame, Customer).codes == [(2, "INVALID_ID"), (3, "MISSING_EMAIL")]
    assert bench.check(frame.lazy(), Customer).codes == bench.check(frame, Customer).codes


@pytest.mark.parametrize("nothing", [[], pl.DataFrame(), pl.DataFrame({"id": [], "email": []})])
def test_no_rows_still_give_both_files(bench, nothing):
    checked = bench.check(nothing, Customer, [Gate.some_valid(), Gate.invalid_fraction(0)])
    assert (checked.valid.height, checked.rejects.height, checked.tally.failed_gates) == (0, 0, {})


def test_files_of_different_layouts_keep_their_order_and_their_evidence(bench):
    text = pl.LazyFrame({"EMAIL": ["a", "b"], "ID": ["1", "x"]})
    typed = pl.LazyFrame({"id": [0.0, float("nan"), 2.0], "email": "c", "blob": b"\x01"})
    checked = bench.check([Scan(text, "a"), Scan(typed, "b"), Scan(text, "c", 5)], Customer)
    assert checked.valid["id"].to_list() == [1, 2, 1]
    assert checked.rejects.select("source_file", "source_row", "raw").rows() == [
        ("a", 2, '{"EMAIL":"b","ID":"x"}'),
        ("b", 1, '{"id":0.0,"email":"c","blob":"01"}'),
        ("b", 2, '{"id":"NaN","email":"c","blob":"01"}'),
        ("c", 6, '{"EMAIL":"b","ID":"x"}'),
    ]


def test_columns_named_like_the_evidence_are_kept_under_a_prefix(bench):
    class Refund(Data):
        reason: str
        data_reason: str
        schema: int

    rejects = bench.read("reason,data_reason,schema\nlate,other,x\n", Refund).rejects
    assert rejects.select("data_data_reason", "data_reason").row(0) == ("late", "other")


def test_rules_are_enforced_however_they_are_spelt(bench):
    class Mixed(Data):
        a: Annotated[int, Field(strict=True, gt=0)] = 1
        b: Annotated[Decimal | None, Meta(le=0.3, multiple_of=0.05), Digits(2)] = None
        c: Annotated[date, at.Interval(ge=date(2020, 1, 1))] | None = None
        d: str = Field("ok", pattern="^(?!bad)", max_length=3)
        e: Annotated[float, at.MultipleOf(0.1)] = 0.3
        f: at.IsFinite[float] = 0.0
        g: Annotated[datetime, at.Lt(datetime(2026, 1, 1, tzinfo=UTC))] | None = None

    bad = [
        *({"a": 0}, {"a": "1"}, {"b": "0.35"}, {"b": "0.12"}, {"c": date(2019, 12, 31)}),
        *({"d": "bad"}, {"d": "long"}, {"e": 0.35}, {"f": float("inf")}, {"g": "2026-01-01"}),
    ]
    checked = bench.check([{"b": "0.30", "c": "2020-01-01", "g": "2025-01-01"}, *bad], Mixed)
    assert checked.codes == [
        (n, f"INVALID_{next(iter(it)).upper()}") for n, it in enumerate(bad, 2)
    ]
    with pytest.raises(ContractError, match="declares a strict int"):
        bench.check(pl.DataFrame({"a": [1.0]}), Mixed)


def test_defaults_fill_absent_columns_and_empty_cells_but_hide_no_fault(bench):
    class Line(Data):
        sku: Annotated[str, Alias("Article no")]
        quantity: int = msgspec.field(default=1, name="qty")
        tags: list[str] = []

    checked = bench.read("article NO,qty\na,\nb,x\nc,3\n", Line)
    assert checked.valid.rows() == [("a", 1, []), ("c", 3, [])]
    assert checked.codes == [(3, "INVALID_QUANTITY")]
    explicit = bench.check([{"sku": "a"}, {"sku": "b", "quantity": None}], Line)
    assert explicit.codes == [(2, "MISSING_QUANTITY")]


def test_a_closed_contract_refuses_other_columns(bench):
    class Closed(Data, forbid_unknown_fields=True):
        id: int

    with pytest.raises(ContractError, match="forbids: 'extra'"):
        bench.read("id,extra\n1,2\n", Closed)
    assert bench.check([{"id": 1}, {"id": 2, "extra": 0}], Closed).codes == [(2, "MALFORMED_ROW")]


@pytest.mark.parametrize("engine", [nw, pl])
def test_a_row_rule_rejects_under_its_own_code(bench, engine):
    ordered = Rule("BACKWARDS", engine.col("end") >= engine.col("start"), "it ends too soon")

    class Stay(Data, rules=[ordered]):
        start: int
        end: int | None

    checked = bench.read("start,end\n1,2\n2,1\n3,\nx,1\n", Stay)
    assert checked.codes == [(3, "BACKWARDS"), (5, "INVALID_START")]
    assert checked.rejects["reason"][0] == "it ends too soon"


@pytest.mark.parametrize("engine", [nw, pl])
def test_a_rule_never_sees_an_invalid_cell_and_still_judges_the_others(bench, engine):
    low = Rule("LOW", (engine.col("code").cast(engine.Int64) > 0).fill_null(False), "too low")

    class Coded(Data, rules=[low, Rule("FEW", engine.col("n") > 0, "too few")]):
        code: Annotated[str, Meta(pattern=r"^\d+$")]
        n: int

    checked = bench.read("code,n\nx,0\n0,1\n2,1\n", Coded)
    assert checked.valid.rows() == [("2", 1)]
    assert checked.rejects.select("code", "reason").rows() == [
        ("x", r"code must match the pattern ^\d+$; too few"),
        ("0", "too low"),
    ]


def test_a_rule_that_fails_on_a_valid_cell_is_named(bench):
    rules = [Rule("FINE", pl.col("code") != ""), Rule("LOW", pl.col("code").cast(pl.Int64) > 0)]

    class Coded(Data, rules=rules):
        code: str

    with pytest.raises(ContractError, match=r"(?s)Rule 'LOW' of Coded .* a pattern"):
        bench.read("code\n1\nx\n", Coded)


def test_a_rule_that_is_no_condition_is_explained(bench):
    class Sum(Data, rules=[Rule("ODD", nw.col("a") + 1)]):
        a: int

    with pytest.raises(ContractError, match="Rule 'ODD' of Sum must be true or false"):
        bench.check([{"a": 1}], Sum)


def test_the_first_valid_row_keeps_a_key_across_files(bench):
    class Line(Data, key=("order", "line")):
        order: int
        line: int
        serial: Annotated[str | None, Unique(), Meta(min_length=1)]

    first = pl.LazyFrame({"order": [1, 1, 1], "line": [1, 1, 2], "serial": ["", None, None]})
    second = pl.LazyFrame({"order": [1, 2, 3], "line": [2, 1, 1], "serial": ["a", "a", "a"]})
    checked = bench.check([Scan(first), Scan(second, first_row=4)], Line)
    assert checked.codes == [
        (1, "INVALID_SERIAL"),
        (4, "DUPLICATE_ORDER_LINE"),
        (6, "DUPLICATE_SERIAL"),
    ]


class Item(msgspec.Struct):
    price: Annotated[float, Meta(gt=0)]
    unit: Literal["kg", "piece"] = "piece"


class Order(Data):
    items: Annotated[list[Item], Meta(min_length=1)] | None


@pytest.mark.parametrize("form", ["frame", "records", "text"])
def test_rules_reach_into_lists_and_structs(bench, form):
    good, free, odd = ({"price": p, "unit": u} for p, u in [(1.5, "kg"), (0.0, "kg"), (1.0, "?")])
    data = [{"items": items} for items in ([good], None, [], [good, free], [odd], [None])]
    if form == "text":
        data = pl.DataFrame(
            {
                "items": [
                    it["items"] if it["items"] is None else json.dumps(it["items"]) for it in data
                ]
            }
        )
    checked = bench.check(pl.DataFrame(data) if form == "frame" else data, Order)
    assert checked.valid["items"].to_list() == [[good], None]
    assert checked.rejects["reason"].to_list() == [
        "items must have a length of at least 1",
        "items[].price must be greater than 0",
        "items is not a valid list[struct]; items[].unit is missing",
        "items[] is missing",
    ]


def test_text_that_is_not_the_declared_list_is_rejected(bench):
    cells = ['[{"price": 2}]', "{", '{"price": 2}', "[3]", "[" * 5000, " "]
    checked = bench.check(pl.DataFrame({"items": cells}), Order)
    assert checked.valid["items"].to_list() == [[{"price": 2.0, "unit": "piece"}], None]
    assert checked.tally.reasons == {"INVALID_ITEMS": 4}


def test_gates_say_what_was_measured_and_what_is_allowed(bench):
    gates = [
        Gate.invalid_fraction(0.2),
        Gate.rows(min=4),
        Gate.some_valid(),
        Gate.expression("mean", nw.col("id").mean() > 5),
        Gate.expression("small", pl.col("id") < 2),
        Gate.expression("distinct", nw.col("id").n_unique() == nw.len()),
    ]
    checked = bench.check(pl.DataFrame({"id": [0, 1, 2, 3], "email": "a"}), Customer, gates)
    assert checked.tally.failed_gates == {
        "invalid_fraction": "1 of 4 rows (25%) are invalid, and at most 20% may be",
        "rows": "there are 3 valid rows, and at least 4 are required",
        "mean": "its condition is false, and must be true",
        "small": "its condition is false for 2 of 3 valid rows, and must be for none",
    }
    assert "some_valid" in bench.check([{"id": 0}], Customer, gates).tally.failed_gates
    with pytest.raises(DefinitionError, match="Did you mean 'email'"):
        bench.check([], Customer, [Gate.expression("typo", nw.col("emial").is_null())])


def test_conforming_to_a_looser_contract_returns_the_same_frame():
    class Looser(Data):
        id: Annotated[int, Meta(ge=0)]
        email: str | None

    frame = pl.LazyFrame({"id": [1], "email": ["a"]})
    assert rows.conform(frame, contract_of(Customer), contract_of(Customer)) is frame
    assert rows.conform(frame, contract_of(Customer), contract_of(Looser)) is frame


def test_conforming_picks_converts_and_fills_columns():
    class View(Data):
        country: str = "NZ"
        id: float

    class Constant(Data):
        country: str = "NZ"

    frame = pl.LazyFrame({"id": [1, 2], "email": "a"})
    found = rows.conform(frame, contract_of(Customer), contract_of(View)).collect()
    assert (found.rows(), found["id"].dtype) == ([("NZ", 1.0), ("NZ", 2.0)], pl.Float64)
    assert rows.conform(frame, contract_of(Customer), contract_of(Constant)).collect().height == 2


def test_rejects_that_do_not_fit_a_load_are_counted_by_column(bench):
    class Rejected(Data):
        id: int
        reason_code: Literal["MISSING_EMAIL"]

    produced, wanted = rejects_contract(contract_of(Customer)), contract_of(Rejected)
    rejects = bench.read("id,email\n1,\nsecret,a\n0,a\n", Customer).rejects.lazy()
    assert rows.conform(rejects.head(1), produced, wanted).collect().rows() == [
        (1, "MISSING_EMAIL")
    ]
    with pytest.raises(ContractError, match=r"id is missing in 1 row; reason_code .* in 2 rows"):
        rows.conform(rejects, produced, wanted)


def endless(read):
    batch = pl.DataFrame({"id": 1, "email": ["x" * 1000] * 5_000})

    def batches():
        for _ in range(400):
            read.append(batch.height)
            yield batch
        raise AssertionError("Nothing stopped the reading.")

    return frame_of(batches, batch.schema)


@pytest.mark.parametrize("broken", ["valid_to", "invalid_to"])
def test_a_writer_that_fails_stops_the_reading(bench, broken):
    files = {"valid_to": bench.path("arrow"), "invalid_to": bench.path("arrow")}
    files[broken].mkdir()
    with pytest.raises(OSError, match="directory"):
        rows.check([Scan(endless([]))], contract_of(Customer), [], **files)


def test_a_slow_branch_holds_back_the_source():
    read, leads = [], []

    def slow(frame):
        def take(batch):
            time.sleep(0.002)
            leads.append(len(read) - len(leads))
            return len(leads) == 150

        frame.sink_batches(take, chunk_size=5_000)
        raise EOFError

    def quick(frame):
        frame.select(pl.len()).collect()

    with pytest.raises(EOFError):
        fork(endless(read), *(Branch(lambda batch: batch, run) for run in (slow, quick)))
    assert max(leads) < 50 + 25 * pl.thread_pool_size()


def test_a_brake_stops_its_source_while_a_branch_is_held_up():
    flowing, given, brake = Event(), [], Brake()
    brake.flowing = flowing
    reader = Thread(target=given.extend, args=[brake.on([1, 2])])
    reader.start()
    reader.join(0.05)
    assert given == []
    flowing.set()
    reader.join()
    assert given == [1, 2]


@pytest.mark.parametrize(
    "cells", [pl.Series([{"k": 1}], dtype=pl.Map(pl.String, pl.Int64)), pl.Series([{}])]
)
def test_a_column_that_has_no_json_does_not_keep_a_row_from_its_rejection(bench, cells):
    class Counted(Data):
        count: int

    checked = bench.check(pl.DataFrame({"count": ["many"], "other": cells}), Counted)
    assert checked.codes == [(1, "INVALID_COUNT")]
    assert checked.rejects["raw"].item().startswith('{"count":"many","other":"<')


@pytest.mark.parametrize("count", [3, 100])
def test_chained_frames_can_be_counted_filtered_and_cut(count):
    frame = chained([pl.LazyFrame({"n": [n, n], "text": "a"}) for n in range(count)])
    assert frame.select(pl.len()).collect().item() == 2 * count
    assert frame.filter(pl.col("n") == count - 1).select("text").collect().rows() == [("a",)] * 2
    assert frame.head(3).collect()["n"].to_list() == [0, 0, 1]

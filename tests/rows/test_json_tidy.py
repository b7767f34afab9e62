"""The quick path for JSON takes real records, and reads them as the careful path does."""

import json
from datetime import date
from decimal import Decimal
from typing import Annotated

import msgspec
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.assets.formats import json_reader
from tailrace.assets.formats.json_tidy import TidyRecords
from tailrace.rows.records import tabulate
from tailrace_contracts import Data, Digits, contract_of


class Sample(Data):
    count: int | None = 5
    ratio: float | None = None
    price: Annotated[Decimal, Digits(6)] | None = None
    text: str | None = "none"
    flag: bool = True
    day: date | None = None
    größe: str | None = None
    tags: list[str] = msgspec.field(default_factory=list)


class Closed(Sample, forbid_unknown_fields=True):
    pass


class Event(Data):
    id: int
    level: str = "info"
    note: str | None = None


TOKENS = [
    *("null", "true", "0", "-0", "-0.0", "1.0", "2.5", "1e2", "0.000001", "0.30000000000000004"),
    *("9007199254740993", "9223372036854775808", "123456789.123456", "1234567890123.456789", "01"),
    *('""', '"7"', '" a "', '"2026-01-31"', r'"\u00e9\n\""', r'"\ud800"', '"\t"', "[]", "NaN"),
    *("1700000000123456789", "-8999999999999999999", "1e999", r'"\ud83d\ude00"', r'"\ude00\ud83d"'),
    *(
        r'"\u0000"',
        "[1,]",
        '[1, "]", [2e-7]]',
        '{"count": 1}',
        '{"a": {"text": []}, "a": 1}',
        "{,}",
    ),
]
KEYS = [
    *Sample.__struct_fields__,
    "Count",
    "_count",
    "@at",
    "a.b",
    "(",
    "",
    r"\u0063ount",
    r"gr\u00f6\u00dfe",
    r"\"",
]


def line(members):
    return "{" + ", ".join(f'"{key}": {token}' for key, token in members) + "}"


def read_both_ways(bench, monkeypatch, lines, cls):
    for few_rows in (json_reader._SAMPLE_ROWS, float("inf")):
        monkeypatch.setattr(json_reader, "_FEW_ROWS", few_rows)
        checked = bench.read("\n".join(lines), cls, "jsonl")
        yield checked.valid.rows(), checked.rejects.drop("source_file").rows()


def test_each_value_is_read_the_same_by_either_path(bench, monkeypatch):
    names = [*Sample.__struct_fields__[:-1], "unused"]
    lines = [
        line((it, token if it == name else "null") for it in names).replace('"flag": null, ', "")
        for name in names
        for token in TOKENS
    ]
    quick, careful = read_both_ways(bench, monkeypatch, lines, Sample)
    assert quick == careful
    assert min(map(len, quick)) > len(TOKENS)


@st.composite
def alike(draw):
    """Records that are mostly parts of one, and a few that are anything."""
    member = st.tuples(st.sampled_from(KEYS), st.sampled_from(TOKENS))
    fitting = [("count", "1"), ("ratio", "2.5"), ("text", '"a"'), ("flag", "false")]
    whole = draw(
        st.lists(st.sampled_from(fitting) | member, max_size=5, unique_by=lambda it: it[0])
    )
    fate = st.sampled_from(["keep", "keep", "keep", "drop", "null"])
    fates = st.lists(fate, min_size=len(whole), max_size=len(whole))
    parts = [
        [
            (k, "null" if it == "null" else v)
            for (k, v), it in zip(whole, each, strict=True)
            if it != "drop"
        ]
        for each in draw(st.lists(fates, min_size=2, max_size=8))
    ]
    return [*map(line, [whole, *parts, whole[::-1], whole + whole[:1], [*whole, draw(member)]])]


def decoded(text):
    try:
        return msgspec.json.Decoder(float_hook=Decimal).decode(text)
    except msgspec.DecodeError:
        return None


def as_values(cells):
    """A number may be spelt in more ways than one."""
    return cells.with_columns(
        pl.col("ratio").cast(pl.Float64),
        pl.col("count").cast(pl.Int64),
        pl.col("price").cast(pl.Float64, strict=False).cast(pl.String).fill_null(pl.col("price")),
        pl.col("flag").str.to_lowercase(),
    )


@settings(max_examples=150, deadline=None)
@given(alike(), st.integers(1, 9), st.sampled_from([Sample, Closed]))
def test_whatever_the_quick_path_takes_it_reads_as_the_careful_one_does(lines, sampled, cls):
    contract, texts = contract_of(cls), pl.Series(lines)
    tidy = TidyRecords.like(map(decoded, lines[:sampled]), contract)
    if tidy and len(taken := texts.filter(tidy.among(texts))):
        careful = tabulate(list(map(decoded, taken)), taken, contract)
        assert as_values(tidy.tabulate(taken)).equals(as_values(careful))


@pytest.mark.parametrize(
    "records",
    [
        [{"id": 1}],
        [{"note": "a", "id": 1}, {"id": 2, "level": "debug"}, {"id": 3, "gr\u00f6\u00dfe": None}],
        [{"@timestamp": 1700000000123456789, "id": 1, "log.level": "\U0001f600", "took": 1e-7}],
        [{"id": 1, "tags": ["a"], "user": {"roles": [{"id": 2}]}}, {"id": 2, "tags": []}],
        [{"_id": "a", "id": 1}],
    ],
    ids=["absent", "optional", "odd keys", "nested", "like a column"],
)
def test_event_logs_take_the_quick_path(records):
    tidy = TidyRecords.like(records, contract_of(Event))
    assert tidy.among(pl.Series(map(json.dumps, records))).all()


def test_records_of_several_orders_keep_their_places_and_defaults(bench):
    kinds = [{"level": "a", "note": "b"}, {"note": "b", "level": "a"}, {}, {"level": None}]
    lines = (json.dumps({"id": n, **kinds[n % 4]}) for n in range(1000))
    checked = bench.read("\n".join(lines), Event, "jsonl")
    assert checked.valid.rows() == [
        (n, "info", None) if n % 4 == 2 else (n, "a", "b") for n in range(1000) if n % 4 != 3
    ]
    assert checked.codes == [(n + 1, "MISSING_LEVEL") for n in range(3, 1000, 4)]

"""An optional column that seems to be misspelt is told of, once."""

import polars as pl
import pytest

from tailrace.rows import headers
from tailrace_contracts import Data


class Address(Data):
    street: str | None = None


class Person(Data):
    id: int
    email: str | None = None
    line2: str | None = None
    address: Address | None = None


@pytest.fixture(autouse=True)
def _nothing_told_yet():
    headers._told.clear()


@pytest.mark.parametrize(
    ("rows", "plugin", "slip", "column"),
    [
        ("id,Emails\n1,secret\n", "csv", "Emails", "email"),
        ('{"id":1,"emial":"secret"}\n', "jsonl", "emial", "email"),
        ('{"id":1,"emial":"secret"}\n' * 200, "jsonl", "emial", "email"),
        ([{"id": 1, "emal": "secret"}], None, "emal", "email"),
        ([{"id": 1, "address": {"stret": "secret"}}], None, "stret", "street"),
        (pl.DataFrame({"id": [1], "emails": "secret"}), None, "emails", "email"),
    ],
    ids=["header", "key", "many keys", "record", "nested", "frame"],
)
def test_a_near_miss_is_told_once_and_without_cells(bench, caplog, rows, plugin, slip, column):
    for _ in range(2):
        checked = bench.read(rows, Person, plugin) if plugin else bench.check(rows, Person)
        assert checked.codes == []
    (warning,) = caplog.messages
    assert f"has {slip!r}" in warning
    assert f"optional column {column!r}" in warning
    assert "secret" not in warning


@pytest.mark.parametrize("others", [["email", "emails"], ["line1"], ["name", "email_sent_at"]])
def test_other_unused_names_pass_in_silence(bench, caplog, others):
    record = {"id": 1, **dict.fromkeys(others, "a")}
    for rows in ([record], pl.DataFrame([record])):
        assert bench.check(rows, Person).valid.height == 1
    assert caplog.messages == []

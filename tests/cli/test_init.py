from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest


def ingest(tailrace, name):
    tailrace("init", "project", "--sample", name)
    tailrace("run", "project/pipeline.py")
    (output,) = Path("project/out").glob("*.parquet")
    return pl.read_parquet(output, glob=False)


def test_a_new_project_runs_by_the_command_that_init_gives(tailrace):
    command = tailrace("init").stdout.splitlines()[-1].split()

    assert "5 valid, 1 rejected" in tailrace(*command[1:]).stdout
    assert pl.read_csv("out/orders_rejects.csv")["order_id"].to_list() == [1004]


@pytest.mark.parametrize("name", ["pipeline.py", "orders.csv"])
def test_no_file_is_overwritten(tailrace, name):
    Path(name).write_text("mine")

    assert "exists already" in tailrace("init", status=2).stderr
    assert Path(name).read_text() == "mine"


def test_types_are_drafted_from_a_spreadsheets_export(tailrace):
    Path("Zahlungen [1].csv").write_text(
        "Payments; January\n\n"
        "Payer Name;zip;Amount (€);Due;Paid;class;Sent at;Either way;Phone\n"
        "José;01234;1.234,50;31.01.2026;yes;1;2026-01-31 08:00;01/02/2026;+4930123\n"
        "Ann;75001;7,00;28.02.2026;no;;2026-02-01 09:30;03/04/2026;+3312345\n",
        encoding="cp1252",
    )

    assert ingest(tailrace, "Zahlungen [1].csv").row(0, named=True) == {
        "payer_name": "José",
        "zip": "01234",
        "amount": 1234.5,
        "due": date(2026, 1, 31),
        "paid": True,
        "class_": 1,
        "sent_at": datetime(2026, 1, 31, 8, tzinfo=UTC),
        "either_way": "01/02/2026",
        "phone": "+4930123",
    }
    assert "date_format" in Path("project/pipeline.py").read_text()


def test_other_dates_settle_which_part_is_the_day(tailrace):
    Path("a.csv").write_text("paid,due\n01/02/2026,01/31/2026\n03/04/2026,02/03/2026\n")

    assert ingest(tailrace, "a.csv").row(0) == (date(2026, 1, 2), date(2026, 1, 31))


def test_rows_are_found_within_a_json_document(tailrace):
    Path("a.json").write_text('{"tags": ["x", "y"], "data": {"rows": [{"n": 1}]}}')

    assert ingest(tailrace, "a.json").to_dicts() == [{"n": 1}]


def test_any_header_stays_text(tailrace):
    names = ['x"); raise SystemExit("', "a\nb", "2024", "a b", "A-B", "a_b", "名前", "reason", "$x"]
    pl.DataFrame({name: [n] for n, name in enumerate(names)}).write_csv("odd.csv")

    assert ingest(tailrace, "odd.csv").rows() == [tuple(range(len(names)))]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tsv", lambda frame, name: frame.write_csv(name, separator="\t")),
        ("a.json", pl.DataFrame.write_json),
        ("a.jsonl", pl.DataFrame.write_ndjson),
        ("a.parquet", pl.DataFrame.write_parquet),
        ("a.xlsx", pl.DataFrame.write_excel),
    ],
)
def test_every_format_comes_through_unchanged(tailrace, name, write):
    frame = pl.DataFrame(
        {"id": [1, 2], "code": ["007", None], "price": [1.5, 2.0], "day": [date(2026, 1, 2)] * 2}
    )
    write(frame, name)

    output = ingest(tailrace, name)
    assert output.equals(frame) and output.schema == frame.schema


def test_a_column_that_cannot_be_drafted_is_pointed_out(tailrace):
    kept = {"Cost": [Decimal("1.25")], "tags": [["a", None]], "at": [time(8)]}
    pl.DataFrame({**kept, "blob": [b"x"]}).write_parquet("a.parquet")

    assert ingest(tailrace, "a.parquet").rows() == pl.DataFrame(kept).rows()
    assert "# blob: It is left out" in Path("project/pipeline.py").read_text()


@pytest.mark.parametrize(
    ("text", "fact"),
    [("", "is empty"), ("1,2\n3,4\n", "Add a row that names"), ("a,a\n1,2\n", "more than once")],
)
def test_a_sample_with_no_usable_header_writes_nothing(tailrace, text, fact):
    Path("a.csv").write_text(text)

    assert fact in tailrace("init", "project", "--sample", "a.csv", status=2).stderr
    assert not Path("project").exists()

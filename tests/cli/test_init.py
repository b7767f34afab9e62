from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter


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
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "Add a row that names"),
        ("1,Ann,2026-01-01\n2,Bob,2026-01-02\n", "Add a row that names"),
        ("FR,2024,2025\nDE,2023,2026\n", "Add a row that names"),
        ("a,a\n1,2\n", "more than once"),
        ("name,Sales,\n,Q1,Q2\nAnn,1,2\nBob,3,4\n", "spread over two rows"),
    ],
)
def test_a_sample_with_no_usable_header_writes_nothing(tailrace, text, fact):
    Path("a.csv").write_text(text)

    assert fact in tailrace("init", "project", "--sample", "a.csv", status=2).stderr
    assert not Path("project").exists()


@pytest.mark.parametrize("periods", ["2024,2025", "2025-12,2026-01", "30.01.2026,31.01.2026"])
def test_periods_can_name_columns(tailrace, periods):
    Path("a.csv").write_text(f"country,{periods}\nFR,1.5,2\nDE,2.5,3\n")

    assert ingest(tailrace, "a.csv").rows() == [("FR", 1.5, 2), ("DE", 2.5, 3)]


def test_years_that_a_workbook_holds_as_numbers_can_name_columns(tailrace):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["country", 2024, 2025])
        sheet.write_row(1, 0, ["FR", 1.5, 2])

    assert ingest(tailrace, "a.xlsx").rows() == [("FR", 1.5, 2)]


@pytest.mark.parametrize("folder", ["project", "project [2]"])
def test_braces_in_the_name_of_a_sample_are_no_param(tailrace, folder):
    Path("o {x} [1].csv").write_text("a\n1\n")
    Path("o {x} 1.csv").write_text("a\n2\n")
    tailrace("init", folder, "--sample", "o {x} [1].csv")
    tailrace("run", f"{folder}/pipeline.py")

    assert pl.read_parquet(f"{folder}/out/o_x_1_clean.parquet", glob=False).rows() == [(1,)]


def test_a_folder_whose_name_would_be_taken_for_a_param_is_refused(tailrace):
    assert "param 'x'" in tailrace("init", "{x}", status=2).stderr
    assert not Path("{x}").exists()


@pytest.mark.parametrize(
    ("name", "text", "comment"),
    [
        ("a.csv", ",name,city,\n0,Ann,Rome,\n1,Bob,Oslo,\n", "# column 1: It is left out"),
        ("a.csv", ",name\n0,Ann\n1,Bob\n", "# column 1: It is left out"),
        ("a.jsonl", '{"":0,"name":"Ann"}\n{"name":"Bob"}\n', '# the key "": It is left out'),
        ("a.jsonl", '{"m":1,"name":"Ann"}\n{"m":"a","name":"Bob"}\n', "# m: It is left out"),
        ("a.jsonl", '{"m":[1,"a"],"name":"Ann"}\n{"m":[2],"name":"Bob"}\n', "# m: It is left out"),
    ],
)
def test_a_column_with_no_name_or_no_one_type_is_pointed_out(tailrace, name, text, comment):
    Path(name).write_text(text)

    assert ingest(tailrace, name)["name"].to_list() == ["Ann", "Bob"]
    source = Path("project/pipeline.py").read_text()
    assert comment in source and source.count("left out") == 1


def test_a_few_json_values_of_another_type_are_announced_as_rejects(tailrace):
    Path("a.jsonl").write_text('{"m":1}\n{"m":"a"}\n{"m":2}\n{"m":3}\n')

    assert ingest(tailrace, "a.jsonl")["m"].to_list() == [1, 2, 3]
    assert "m: int  # 1 of 4 values" in Path("project/pipeline.py").read_text()


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "a,b\n1,2\n3,4\n5,6,7\n"), ("a.jsonl", '{"a":1}\n{"a":\n')]
)
def test_malformed_rows_are_announced_as_rejects(tailrace, name, text):
    Path(name).write_text(text)

    assert "1 malformed row will be rejected" in tailrace("init", "--sample", name).stdout
    assert ", 1 rejected" in tailrace("run", "pipeline.py").stdout


@pytest.mark.parametrize(
    ("top", "bottom", "rejected"),
    [
        ("Who,Who,Sales\nname,city,amount\n", "", 0),
        ("Report\n\n,Place,Sales\nname,city,amount\n", "", 0),
        ("Who,,Sales\nname,city,amount\n", "", 0),
        ("name,city,amount\n,,EUR\n", "", 1),
        ("name,city,amount\n(text),(text),(EUR)\n", "", 1),
        ("name,city,amount\n,,\n", ",,\n", 0),
        ("name,city,amount\n", "Total,,3\n", 1),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_rows_that_are_no_data_do_not_shape_the_contract(tailrace, name, top, bottom, rejected):
    text = f"{top}Ann,Rome,1\nBob,Oslo,2\n{bottom}"
    Path("a.csv").write_text(text)
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for row, line in enumerate(text.splitlines()):
            sheet.write_row(row, 0, line.split(","))

    assert ingest(tailrace, name).to_dicts() == [
        {"name": "Ann", "city": "Rome", "amount": 1},
        {"name": "Bob", "city": "Oslo", "amount": 2},
    ]
    assert len(pl.read_csv("project/out/a_rejects.csv")) == rejected


def test_nanoseconds_in_a_sample_are_pointed_out(tailrace):
    pl.DataFrame({"at": pl.Series([1001], dtype=pl.Datetime("ns"))}).write_parquet("a.parquet")

    assert ingest(tailrace, "a.parquet").item() == datetime(1970, 1, 1, 0, 0, 0, 1, UTC)
    assert "nanoseconds are dropped" in Path("project/pipeline.py").read_text()


def test_a_sample_in_place_of_the_folder_gets_the_right_command(tailrace):
    Path("data.csv").write_text("a\n1\n")

    assert "tailrace init --sample data.csv" in tailrace("init", "data.csv", status=2).stderr


def test_totals_are_not_called_malformed(tailrace):
    Path("a.csv").write_text("order,amount\n1,2\n2,3\n3,4,5\nTotal,\n")

    said = tailrace("init", "--sample", "a.csv").stdout
    assert "1 malformed row will" in said and "1 row, taken for units or totals," in said
    assert "1 MALFORMED_ROW" in tailrace("run", "pipeline.py").stdout


@pytest.mark.parametrize("cells", ["1 2 N/A 4 5", "N/A 2 3 4 5", "1 N/A N/A N/A 5"])
def test_cells_that_stand_for_no_value_get_the_option_that_reads_them(tailrace, cells):
    Path("a.csv").write_text("name,n\n" + "".join(f"Ann,{cell}\n" for cell in cells.split()))

    said = tailrace("init", "--sample", "a.csv").stdout
    assert "from 5 rows" in said and '"null_values": ["N/A"]' in said

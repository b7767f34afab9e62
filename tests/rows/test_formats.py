"""What every format promises, and what is particular to JSON and Excel."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated

import polars as pl
import pytest
import xlsxwriter

from tailrace.assets.formats import FORMATS
from tailrace.errors import ConfigurationError
from tailrace_contracts import ContractError, Data, Digits, Zone, contract_of

WRITABLE = [name for name, it in FORMATS.items() if it.writable]


class Place(Data):
    city: str | None
    since: date


class Wide(Data):
    text: str | None
    big: int | None = None
    ratio: float | None = None
    price: Annotated[Decimal, Digits(3)] | None = None
    flag: bool | None = None
    clock: time | None = None
    at: Annotated[datetime, Zone("Europe/Paris")] | None = None
    places: list[Place] | None = None


class Note(Data):
    id: int
    text: str | None


FULL = Wide(
    text="00412",
    big=2**63 - 1,
    ratio=1 / 3,
    price=Decimal("12345678901234567890.125"),
    flag=False,
    clock=time(1, 2, 3, 4),
    at=datetime(2026, 10, 25, 0, 30, 0, 7, tzinfo=UTC),
    places=[Place(city=city, since=date(2026, 1, 2)) for city in ("", None, 'a "b", c')],
)


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("plugin", WRITABLE)
def test_values_nulls_and_empty_text_read_back_unchanged(bench, plugin, packing):
    frame = bench.check(
        [FULL, Wide(text=""), Wide(text=None), Wide(text="a", places=[])], Wide
    ).valid
    path = bench.write(frame, plugin, plugin + packing)
    assert path.read_bytes().startswith(b"\x1f\x8b") == bool(packing)
    assert frame["text"].to_list() == ["00412", "", None, "a"]
    assert bench.read(path, Wide, plugin).valid.equals(frame)


@pytest.mark.parametrize("plugin", WRITABLE)
@pytest.mark.parametrize("texts", [[], [None, "", None]], ids=["no rows", "nulls"])
def test_a_single_column_keeps_its_number_of_rows(bench, plugin, texts):
    class Single(Data):
        text: str | None

    path = bench.write(pl.DataFrame({"text": texts}, {"text": pl.String}), plugin, f"[a].{plugin}")
    assert bench.read(path, Single, plugin).valid["text"].to_list() == texts


@pytest.mark.parametrize("plugin", ["parquet", "arrow", "json", "excel"])
def test_a_file_of_another_format_is_named(bench, plugin):
    with pytest.raises(ContractError, match=f"0.{plugin}"):
        bench.read("id,text\n1,a\n", Note, plugin)


def test_an_eager_read_no_longer_needs_its_file(bench):
    path = bench.write(pl.DataFrame({"id": [1], "text": "a"}), "parquet")
    scan = FORMATS["parquet"](lazy=False).read(path, contract_of(Note), bench.folder)
    path.unlink()
    assert bench.check([scan], Note).valid.rows() == [(1, "a")]


def test_importing_the_formats_loads_no_engine():
    code = "import sys, tailrace.assets.formats, tailrace.cells; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"polars", "pyarrow", "chardet"} & set(loaded)


def test_a_bad_json_line_is_one_reject(bench):
    lines = ['{"id": 1}', "", '{"id": 2,', "[1]", '{"id": 2.5, "x": 1}', '{"id": 3, "text": 5}']
    checked = bench.read("\r\n".join([*lines, "[" * 99_999, '{"ID": "4"}']), Note, "jsonl")
    assert checked.valid.rows() == [(1, None), (4, None)]
    assert checked.codes == [
        *[(3, "MALFORMED_ROW"), (4, "MALFORMED_ROW")],
        *[(5, "INVALID_ID"), (6, "INVALID_TEXT"), (7, "MALFORMED_ROW")],
    ]
    assert checked.rejects["raw"][:3].to_list() == ['"{\\"id\\": 2,"', "[1]", '{"id": 2.5, "x": 1}']


class Sample(Data):
    count: int | None = 5
    ratio: float | None = None
    price: Annotated[Decimal, Digits(6)] | None = None
    text: str | None = None
    flag: bool | None = None
    day: date | None = None


@pytest.mark.parametrize("plugin", ["json", "jsonl"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_json_may_have_any_encoding_and_line_ends(bench, plugin, encoding, end):
    lines = '{"id": 1, "text": "José"}\n{"id": 2, "text": null}\n'
    array = '[{\n"id": 1,\n"text": "José"\n},\n{"id": 2, "text": null}]'
    text = (array if plugin == "json" else lines).replace("\n", end)
    assert bench.read(text.encode(encoding), Note, plugin).valid.rows() == [(1, "José"), (2, None)]


@pytest.mark.parametrize(
    ("plugin", "content", "message"),
    [
        ("jsonl", '[\n{"id": 1},\n{"id": 2}\n]', "Use the json plugin"),
        ("jsonl", '[{"id": 1}]', "Use the json plugin"),
        ("jsonl", b'{"text": "\xc3\xa9"}\n{"text": "\xff"}', "utf-8 in line 2"),
        ("json", '{"id": 1}\n{"id": 2}', "use the jsonl plugin"),
        ("json", '{\n  "id": 1\n}\n{\n  "id": 2\n}\n', "`jq -c .` puts each on a line"),
        ("jsonl", '{\n  "id": 1\n}\n{\n  "id": 2\n}\n', "`jq -c .` puts each on a line"),
        ("json", '[\n{"id": NaN}]', "in line 2: .* write null"),
        ("json", "", "is empty"),
    ],
)
def test_a_fault_of_a_whole_json_file_is_explained(bench, plugin, content, message):
    with pytest.raises(ContractError, match=message):
        bench.read(content, Note, plugin)


def test_json_numbers_keep_all_their_digits(bench):
    checked = bench.read('[{"price": 12345678901234567890.125}]', Wide, "json")
    assert checked.valid["price"].item() == FULL.price


def test_a_key_that_no_record_has_fails_the_file(bench):
    with pytest.raises(ContractError, match="lacks the column 'id'"):
        bench.read('{"text": "a"}\n', Note, "jsonl")


def test_json_rows_may_be_under_a_key(bench):
    path = bench.write(pl.DataFrame({"id": [1], "text": "a"}), "json", records="data.rows")
    assert bench.read(path, Note, "json", records="data.rows").valid.rows() == [(1, "a")]
    with pytest.raises(ContractError, match="records option"):
        bench.read(path, Note, "json")
    with pytest.raises(ContractError, match="Did you mean 'rows'"):
        bench.read(path, Note, "json", records="data.row")


def test_json_never_turns_nan_into_null(bench):
    with pytest.raises(ContractError, match="'ratios' holds NaN"):
        bench.write(pl.DataFrame({"ratios": [[1.0, float("nan")]]}), "jsonl")


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


def test_a_workbook_is_read_from_the_sheet_and_row_that_have_the_columns(bench):
    class Sale(Data):
        code: str
        price: Annotated[Decimal, Digits(3)]
        day: date
        paid: bool

    sales = [
        *([], ["Sales"], ["Code", "Price ", "Day", "Paid"]),
        *([412, 0.1 + 0.2, date(2026, 1, 2), True], []),
        *([" 007 ", 1.234, "31/01/2026", "no"], ["x", "1,234", date(2026, 1, 2), True]),
    ]
    checked = bench.read(workbook(bench.path("xlsx"), Cover=[["Code"]], Sales=sales), Sale, "excel")
    assert checked.valid.rows() == [
        ("412", Decimal("0.3"), date(2026, 1, 2), True),
        ("007", Decimal("1.234"), date(2026, 1, 31), False),
    ]
    assert checked.codes == [(7, "INVALID_PRICE")]


def test_a_failed_formula_is_a_reject_and_a_long_number_keeps_its_digits(bench):
    with xlsxwriter.Workbook(path := bench.path("xlsx")) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "text"])
        sheet.write_column(1, 0, [1234567890123456, 2])
        sheet.write_formula(2, 1, "=NA()", None, "#N/A")
    checked = bench.read(path, Note, "excel")
    assert checked.valid.rows() == [(1234567890123456, None)]
    assert checked.rejects["raw"].to_list() == ['{"id":"2","text":"#N/A"}']
    assert bench.read(path, Note, "excel", null_values=["#N/A"]).valid.row(1) == (2, None)


def test_two_sheets_that_fit_need_a_choice(bench):
    path = workbook(bench.path("xlsx"), May=[["id", "text"]], June=[["id", "text"], [6]], Blank=[])
    with pytest.raises(ContractError, match="several sheets: 'May', 'June'"):
        bench.read(path, Note, "excel")
    with pytest.raises(ContractError, match="Did you mean 'June'"):
        bench.read(path, Note, "excel", sheet="Juin")
    assert bench.read(path, Note, "excel", sheet="June").valid.rows() == [(6, None)]
    with pytest.raises(ConfigurationError, match="read but not written"):
        bench.write(pl.DataFrame(), "excel")


def test_no_row_of_a_sheet_is_lost_to_a_later_header(bench):
    rows = [["text"], ["a"], ["text", "big"], ["b"]]
    checked = bench.read(workbook(bench.path("xlsx"), Joined=rows), Wide, "excel")
    assert (checked.valid["text"].to_list(), checked.codes) == (["a", "b"], [(3, "MALFORMED_ROW")])
    with pytest.raises(ContractError, match="row 1 above it looks like data"):
        bench.read(workbook(bench.path("xlsx"), Late=[[1, "a"], ["id", "text"]]), Note, "excel")


def test_decimal_commas_in_json_bear_on_strings_and_never_on_numbers(bench):
    lines = "".join(f'{{"ratio": {it}}}\n' for it in ("1.234", '"1.234"', '"2,5"', "1e-7"))
    checked = bench.read(lines, Sample, "jsonl")
    assert checked.valid["ratio"].to_list() == [1.234, 2.5, 1e-7]
    assert checked.codes == [(2, "INVALID_RATIO")]
    declared = bench.read(lines, Sample, "jsonl", decimal=",")
    assert declared.valid["ratio"].to_list() == [1.234, 1234, 2.5, 1e-7]


class Line(Data):
    price: Decimal


class Invoice(Data):
    total: float | None = None
    count: int | None = None
    lines: list[Line] | None = None
    note: str | None = None


@pytest.mark.parametrize("plugin", ["json", "jsonl"])
@pytest.mark.parametrize(
    ("witness", "is_in_doubt"),
    [
        *(({"total": it}, True) for it in ("12,50-", "(12,50)", "+12,50", "1.234.567", ",5")),
        *(({"total": it}, True) for it in ("1\u00a0234,50", "\u22122,5", "\uff12\uff0c\uff15")),
        ({"Count": "1.234.567"}, True),
        ({"lines": [{"price": "1"}, {"price": "2,50"}]}, True),
        ({"note": "2,5", "unused": {"total": "2,5"}}, False),
        ({"total": "1,234.50"}, False),
    ],
    ids=ascii,
)
def test_any_number_that_shows_a_decimal_comma_puts_a_point_in_doubt(
    bench, plugin, witness, is_in_doubt
):
    records = [{"total": "1.500"}, witness]
    text = json.dumps(records) if plugin == "json" else "\n".join(map(json.dumps, records))
    checked = bench.read(text, Invoice, plugin)
    assert checked.codes == [(1, "INVALID_TOTAL")] * is_in_doubt
    assert (1.5 in checked.valid["total"]) != is_in_doubt


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines_that_were_joined_may_keep_their_byte_order_marks(bench, encoding):
    joined = b"".join(f'{{"id": {n}}}\n'.encode(encoding) for n in (1, 2))
    assert bench.read(joined, Note, "jsonl").valid["id"].to_list() == [1, 2]


def test_a_large_excel_number_keeps_its_units_and_cents(bench):
    class Balance(Data):
        ratio: float
        price: Annotated[Decimal, Digits(2)]
        text: str

    numbers = ["12345678901234.56", "-123456789012345.5", "12345678901234560"]
    rows = [["ratio", "price", "text"], *([float(it)] * 3 for it in numbers)]
    valid = bench.read(workbook(bench.path("xlsx"), Sums=rows), Balance, "excel").valid
    assert valid["ratio", "price"].rows() == [(float(it), Decimal(it)) for it in numbers]
    assert valid["text"][0] == numbers[0]
    ids = [["id", "text"], [999999999999999.9], [12345678901234560.0]]
    assert len(bench.read(workbook(bench.path("xlsx"), Ids=ids), Note, "excel").codes) == 2


class Tagged(Data):
    tags: list[str]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_deep_nesting_rejects_its_row_and_brackets_in_text_do_not(bench, kind):
    cells = ["[" * 9000 + "]" * 9000, '["' + "[" * 300 + '"]']
    if kind == "csv":
        lines = ["tags", *('"' + cell.replace('"', '""') + '"' for cell in cells)]
    else:
        lines = [f'{{"tags": {cell}}}' for cell in cells]
    checked = bench.read("\n".join(lines), Tagged, kind)
    assert (checked.valid.rows(), len(checked.codes)) == ([(["[" * 300],)], 1)


def test_a_null_is_one_cell_whatever_stands_for_it(bench):
    frame, nulls = pl.DataFrame({"id": [1, 2], "text": ["a", None]}), ('n,"a"',)
    FORMATS["csv"](null_values=nulls).write(frame.lazy(), path := bench.folder / "nulls.csv")
    assert bench.read(path, Note, "csv", null_values=nulls).valid.equals(frame)

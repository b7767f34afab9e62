"""Delimited files as people save them."""

import bz2
import gzip
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import run_script
from tailrace.assets.formats import FORMATS
from tailrace.assets.formats.text import BLOCK_BYTES, MAX_ROW_BYTES
from tailrace.errors import ConfigurationError
from tailrace_contracts import ContractError, Data, Zone, contract_of


class Person(Data):
    person_id: int
    name: str
    city: str | None


class Note(Data):
    id: int
    text: str | None


CLEAN = "person_id,name,city\n1,José,Orléans\n2,Zoë O\u2019Neil,\n"
PEOPLE = [(1, "José", "Orléans"), (2, "Zoë O\u2019Neil", None)]
FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "loose header": CLEAN.replace("person_id,name", " Person ID ,NAME"),
    "swapped columns": "person_id,city,name\n1,Orléans,José\n2,,Zoë O\u2019Neil\n",
    "title rows": f'sep=,\n"People, by name",,\n\n{CLEAN}',
    "empty rows": CLEAN.replace("\n", "\n\n,,\n , ,\n,,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace("José", ' "José" '),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "unnamed and odd columns": "".join(f",*,{line},\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_reads_like_the_clean_file(bench, content):
    checked = bench.read(content, Person)
    assert (checked.valid.rows(), checked.codes) == (PEOPLE, [])


def test_rows_are_numbered_as_a_spreadsheet_shows_them(bench):
    checked = bench.read('Title\n\nid,text\n1,"two\nlines"\n\nx,a\n', Note)
    assert (checked.valid.rows(), checked.codes) == ([(1, "two\nlines")], [(6, "INVALID_ID")])


@pytest.mark.parametrize("ragged", ["9", "9,a,b", "9,a,", "9,a,,b", ",,b"])
@pytest.mark.parametrize("row", [2, 3, 4])
def test_a_ragged_row_is_rejected_whole_wherever_it_is(bench, ragged, row):
    lines = ['1,"a,b"', "2,"]
    lines.insert(row - 2, ragged)
    checked = bench.read("\n".join(["id,text", *lines]), Note)
    assert checked.valid.rows() == [(1, "a,b"), (2, None)]
    assert checked.rejects.select("id", "reason_code", "reason", "raw", "source_row").row(0) == (
        None,
        "MALFORMED_ROW",
        f"the row has {ragged.count(',') + 1} fields and the header has 2",
        '["' + ragged.replace(",", '","') + '"]',
        row,
    )


class Resident(Data):
    id: int
    name: str
    city: str = "?"


class Label(Data):
    name: str
    city: str = "?"


@pytest.mark.parametrize("separator", ",;")
def test_a_later_and_fuller_header_loses_no_row(bench, separator):
    first = "id,name\n1,a\n2,b\n".replace(",", separator)
    checked = bench.read(first + "id,name,city\n3,c,Rome\n", Resident)
    assert checked.valid.rows() == [(1, "a", "?"), (2, "b", "?")]
    assert checked.codes == [(4, "MALFORMED_ROW"), (5, "MALFORMED_ROW")]


@pytest.mark.parametrize(
    ("above", "cls"),
    [
        ("id,nom\n" + "1,a\n" * 90, Resident),
        ("nom,id\na,1\n", Resident),
        ("Title\n1,a\n\n", Resident),
        ("a,b\n", Label),
    ],
)
def test_data_above_the_header_fails_the_file(bench, above, cls):
    content, count = above + "id,name\n3,c\n", above.count("\n")
    with pytest.raises(ContractError, match=f"looks like data.* title_rows option to {count}"):
        bench.read(content, cls)
    assert bench.read(content, cls, title_rows=count).valid["name"].to_list() == ["c"]


@pytest.mark.parametrize("cls", [Resident, Label])
@pytest.mark.parametrize(
    "titles", ["People,,\n2026,,\n,,", "Name,,\n,,", "Exported,2026-01-31,", "# a, b, c", "Name"]
)
def test_titles_are_skipped(bench, titles, cls):
    checked = bench.read(f"{titles}\nid,name,city\n3,c,Rome\n", cls)
    assert (checked.valid["city"].to_list(), checked.codes) == (["Rome"], [])


@pytest.mark.parametrize("again", ["name,city", "\ufeffname,city", "CITY,NAME"])
def test_a_repeated_header_is_no_row_of_text(bench, again):
    checked = bench.read(f"name,city\nname,Rome\n{again}\ncity,city\n", Label)
    assert (checked.valid.height, checked.codes) == (2, [(3, "MALFORMED_ROW")])


def test_stray_quotes_are_text_and_swallow_no_row(bench):
    texts = ['5" nail', "plain", '3" by 4"', '"a"b"c"', '7" record']
    checked = bench.read("id,text\n" + "".join(f"1,{text}\n" for text in texts), Note)
    assert checked.valid["text"].to_list() == texts


def test_a_quoted_cell_may_span_blocks(bench):
    long = "line\n" * (BLOCK_BYTES // 4)
    checked = bench.read(f'id,text\n1,a\n2,"{long}"\nx,b\n', Note)
    assert (checked.valid["text"].to_list(), checked.codes) == (["a", long], [(4, "INVALID_ID")])


@pytest.mark.parametrize("text", ["x^", "x\x01", "x\u0686", "\ufeffa"])
def test_the_first_cell_of_a_block_is_not_taken_for_the_signature_of_a_file(bench, text):
    assert bench.read(f"text,id\n{text},1\n", Note).valid.rows() == [(1, text)]


def test_long_rows_after_a_stray_quote_do_not_end_the_file(bench):
    rows = ["1,a\n"] * 300 + ['2,5" nail\n'] + [f"3,{'€' * 200_000}\n"] * 43 + ["4,z\n"]
    content = "".join(["id,text\n", *rows]).encode("cp1252")
    assert bench.read(content, Note, encoding="cp1252").valid.height == len(rows)


@pytest.mark.parametrize("shift", ["", "a"])
def test_utf8_is_known_although_its_first_line_is_longer_than_a_block(bench, shift):
    text = shift + "éè" * 50_000
    assert bench.read(f"id,text\n1,{text}\n", Note).valid.rows() == [(1, text)]


def test_a_thread_can_read_after_the_main_one_has_ended():
    Path("a.csv").write_text("id\n1\n")
    script = """
import threading
from tailrace import Data, Extract, Pipeline, Profile

class Row(Data):
    id: int

class Rows(Pipeline):
    raw = Extract[Row](asset="in")

def later():
    threading.main_thread().join()
    print(Rows.run(profile).rows["raw"]["result"].valid_count)

Rows.run(profile := Profile(assets={"in": {"plugin": "csv", "path": "a.csv"}}))
threading.Thread(target=later).start()
"""
    assert run_script(script) == (0, "1\n")


def test_a_point_is_ambiguous_where_other_numbers_have_a_decimal_comma(bench):
    class Price(Data):
        sku: str
        price: float

    assert bench.read("sku,price\na,1.234\n", Price).valid["price"].to_list() == [1.234]
    thousands = "sku;price\n1.5;1.500\n" + "b;900\n" * 300
    assert "decimal option" in bench.read(thousands, Price).rejects["reason"].item()
    assert bench.read(thousands + "c;2.5\n", Price).valid["price"][0] == 1.5
    german = "sku;price\na;1.234\nb;2,5\n"
    assert "decimal option" in bench.read(german, Price).rejects["reason"].item()
    assert bench.read(german, Price, decimal=",").valid["price"].to_list() == [1234, 2.5]
    for hinted in ('sku,price\na,1.234\nb,"2,5"\n', "sku;price\na;1.234\nb;1.234.567\n"):
        assert bench.read(hinted, Price).codes == [(2, "INVALID_PRICE")]
    assert bench.read("sku,price\n192.168.100.200,1.234\n", Price).codes == []


class Item(Data):
    sku: str
    price: float


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("row", [1, 500])
@pytest.mark.parametrize("other", ["12,50-", "(12,50)", "+12,50", "1 234,50", "1.234,567"])
def test_any_spelling_of_a_decimal_comma_puts_points_in_doubt(bench, other, row, separator):
    lines = ["sku|price", "a|1.500", *["b|7"] * row, f'c|"{other}"']
    checked = bench.read("\n".join(lines).replace("|", separator), Item)
    assert checked.codes == [(2, "INVALID_PRICE")]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("sku", ["10.0.100.200", "12.345.678", '"1,2"', '"rooms 1,2"'])
def test_text_that_looks_like_a_number_puts_no_point_in_doubt(bench, sku, separator):
    checked = bench.read(f"sku|price\n{sku}|3\nb|1.234\n".replace("|", separator), Item)
    assert checked.valid["price"].to_list() == [3, 1.234]


def test_an_unused_column_has_a_say_unless_the_used_ones_show_their_points(bench):
    assert bench.read('sku,price,tax\na,1.500,"2,5"\n', Item).codes == [(2, "INVALID_PRICE")]
    assert bench.read('sku,price,tax\na,1.500,"2,5"\nb,0.25,\n', Item).codes == []


@pytest.mark.parametrize("every", [7, 9_000])
@pytest.mark.parametrize(
    ("odd", "text"),
    [('"a, b "', "a, b "), ("x\n", "x"), ('5" pipe', '5" pipe'), ('" ' + "\n" * 300 + '"', None)],
    ids=["padded", "blank line", "stray quote", "many lines"],
)
def test_untidy_rows_in_a_long_file_change_no_other_row(bench, odd, text, every):
    texts = [(odd, text or odd[1:-1]) if n % every == 5 else ("y" * 30,) * 2 for n in range(30_000)]
    lines = "".join(f"{n},{written}\n" for n, (written, _) in enumerate(texts))
    checked = bench.read(f"id,text\n{lines}oops,z\n", Note)
    assert checked.valid.rows() == [(n, read) for n, (_, read) in enumerate(texts)]
    blank_lines = sum(written == "x\n" for written, _ in texts)
    assert checked.codes == [(30_002 + blank_lines, "INVALID_ID")]


def test_many_files_keep_their_order_and_their_own_columns(bench):
    scans = []
    for n in range(80):
        lines = f"text,id\na,{n}\nb,x\n" if n > 40 and n % 2 else f"id,text\n{n},a\nx,b\n"
        (path := bench.path("csv")).write_text(lines)
        scans.append(FORMATS["csv"]().read(path, contract_of(Note), bench.folder))
    checked = bench.check(scans, Note)
    assert checked.valid.rows() == [(n, "a") for n in range(80)]
    assert checked.rejects["source_file"].to_list() == [scan.file for scan in scans]
    assert set(checked.rejects["raw"]) == {'{"id":"x","text":"b"}', '{"text":"b","id":"x"}'}


@pytest.mark.parametrize("lazy", [True, False])
def test_a_declared_encoding_reads_the_same_lazily_and_eagerly(bench, lazy):
    checked = bench.read("id,text\n1,Привет\n".encode("cp1251"), Note, encoding="cp1251", lazy=lazy)
    assert checked.valid.rows() == [(1, "Привет")]


FOREIGN = {
    "cp1251": "Привет",
    "koi8-r": "Иван Петров",
    "cp1253": "Γιώργος Παπαδόπουλος",
    "cp1250": "Kovács\n2,Łukasz Wałęsa\n3,Jiří Dvořák",
    "cp1254": "Ayşe Yılmaz\n2,Çağrı Doğan",  # noqa: RUF001
    "shift-jis": "山田太郎\n2,こんにちは",
    "big5": "陳大文\n2,台北市",
    "cp949": "김민준\n2,서울특별시",
    "mac-roman": "Jürgen Müller\n2,Köln",
    "cp850": "Jürgen Müller\n2,Köln",
}


@pytest.mark.parametrize(("encoding", "text"), FOREIGN.items(), ids=FOREIGN)
def test_an_undeclared_encoding_is_never_taken_for_cp1252(bench, encoding, text):
    with pytest.raises(ContractError, match="encoding option"):
        bench.read(f"id,text\n1,{text}\n".encode(encoding), Note)


@pytest.mark.parametrize("text", ["José", "Müller", "Inês", "Søren", "£5", "€12", "20°C", "Weiß"])
def test_one_western_word_is_enough_for_cp1252(bench, text):
    assert bench.read(f"id,text\n1,{text}\n".encode("cp1252"), Note).valid.rows() == [(1, text)]


@pytest.mark.parametrize("text", ["£5", "½ cup", "Acme®", "12 m²", "“ok”", "it\u2019s", "§ 5 …"])
def test_signs_alone_are_no_foreign_language(bench, text):
    content = ("id,text\n" + f"1,{text}\n" * 20).encode("cp1252")
    assert bench.read(content, Note).valid.rows() == [(1, text)] * 20


@pytest.mark.parametrize("text", ["a", "José", "山田"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"])
def test_wide_encodings_need_no_byte_order_mark(bench, encoding, text):
    assert bench.read(f"id,text\n1,{text}\n".encode(encoding), Note).valid.rows() == [(1, text)]


def test_the_first_accent_may_come_late(bench):
    content = b"id,text\n" + (b"1," + b"a" * 999 + b"\n") * (BLOCK_BYTES // 900) + b"2,caf\xe9\n"
    assert bench.read(content, Note).valid["text"][-1] == "café"


def test_reading_options(bench):
    assert bench.read("1~a\n", Note, separator="~", header=False).valid.rows() == [(1, "a")]
    assert bench.read("id,text\n1, a \n", Note, trim=False).valid.rows() == [(1, " a ")]
    assert bench.read("id,text\n1,N/A\n", Note, null_values=["N/A"]).valid.rows() == [(1, None)]
    assert bench.read("id,text\n1,'=a\n", Note, escape_formulas=False).valid["text"][0] == "'=a"
    assert bench.read("id,text", Note).valid.is_empty()


FAULTS = {
    "missing column": ("id,txet\n1,a\n", {}, "lacks the column 'text' of Note. Is 'txet' meant"),
    "no header": ("1,secret\n", {}, "check that it has a header"),
    "repeated column": ("id,text,id\n", {}, "'id' more than once, in columns 1 and 3"),
    "empty": ("", {}, "is empty"),
    "open quote": ('id,text\n1,a\n2,"secret\n3,c\n', {}, "Row 3 of .* never closed"),
    "bad byte": (b"id,text\n1,\xc3\xa9\n2,\xff\n", {}, "utf-8 in line 3, at byte offset 15"),
    "mixed encodings": (b"id,text\n1,Jos\xe9\n2,Zo\xc3\xab\n", {}, "others in UTF-8"),
    "bad declared byte": (
        b"id,text\n1,\x81\n",
        {"encoding": "cp1252"},
        "line 2, at byte offset 10",
    ),
    "bzip2": (bz2.compress(b"id,text\n1,a\n"), {}, "no text file, but application/x-bzip2"),
    "cut gzip": (gzip.compress(b"id,text\n1,a\n")[:-9], {}, "damaged gzip"),
    "too wide": ("id,text" + ",x" * 10_000 + "\n", {}, "The limit is 10,000"),
}


@pytest.mark.parametrize(("content", "options", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_of_the_whole_file_is_explained(bench, content, options, message):
    with pytest.raises(ContractError, match=message) as raised:
        bench.read(content, Note, **options)
    assert "0.csv" in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_row_past_the_limit_is_refused(bench):
    with pytest.raises(ContractError, match=r"Row 2 of .* limit of 16 MiB"):
        bench.read(b"id,text\n1," + b"a" * (MAX_ROW_BYTES + BLOCK_BYTES * 2), Note)


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "::"},
        {"encoding": "klingon"},
        {"date_format": "dd/mm/yyyy"},
        *({"datetime_format": f"%F {it}"} for it in ("%H:%M %Z", "%I:%M", "%H", "%S", "%Q")),
    ],
)
def test_a_wrong_option_is_refused_before_any_file_is_read(bench, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        bench.read("", Note, **options)


def test_written_text_is_no_formula_and_quotes_are_few(bench):
    frame = pl.DataFrame({"=id": [-1, 2, 3, 4], "text": ["=1+1", "@a", "a b", " c"]})
    assert bench.write(frame, "csv").read_text() == "'=id,text\n-1,'=1+1\n2,'@a\n3,a b\n4,\" c\"\n"
    assert "-1,=1+1" in bench.write(frame, "csv", escape_formulas=False).read_text()


def test_reading_options_apply_to_writing_too(bench):
    frame = pl.DataFrame({"é": [1.5, None], "day": date(2026, 2, 1)})
    local = {"separator": ";", "decimal": ",", "date_format": "%d.%m.%Y", "null_values": ["NA"]}
    written = bench.write(frame, "csv", encoding="cp1252", **local).read_bytes()
    assert written == b"\xe9;day\n1,5;01.02.2026\nNA;01.02.2026\n"
    with pytest.raises(ContractError, match="characters that ascii lacks"):
        bench.write(frame, "csv", encoding="ascii")


def test_a_fraction_of_a_second_is_written_as_one(bench):
    frame = pl.DataFrame({"at": [datetime(2026, 2, 1, 10, 0, 0, 123456)]})
    written = bench.write(frame, "csv", datetime_format="%d/%m/%Y %H:%M:%S.%f")
    assert written.read_text() == "at\n01/02/2026 10:00:00.123456\n"


def test_decimal_commas_in_one_file_count_for_the_others(bench):
    class Price(Data):
        price: float

    scans = []
    for content in ("price\n1.234\n", 'price\n"2,5"\n'):
        (path := bench.path("csv")).write_text(content)
        scans.append(FORMATS["csv"]().read(path, contract_of(Price), bench.folder))
    assert bench.check(scans, Price).valid.rows() == [(2.5,)]


class Texts(Data):
    a: str | None
    b: str | None


cells = st.none() | st.text("aé \t\r\n\"',;=-@\u00a0\x00", max_size=4)


@settings(
    derandomize=True,
    max_examples=80,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(rows=st.lists(st.tuples(cells, cells), max_size=4), plugin=st.sampled_from(["csv", "tsv"]))
def test_any_text_reads_back_unchanged(bench, rows, plugin):
    frame = pl.DataFrame(rows, schema={"a": pl.String, "b": pl.String}, orient="row")
    assert bench.read(bench.write(frame, plugin), Texts, plugin).valid.rows() == rows


def test_a_row_of_empty_text_is_no_empty_row(bench):
    class Memo(Data):
        title: str
        body: str | None

    rows = [("", None), ("", ""), (" ", None), ("x", "y")]
    written = bench.write(pl.DataFrame(rows, ["title", "body"], orient="row"), "csv")
    assert bench.read(written, Memo).valid.rows() == rows
    assert bench.read("title,body\n , \n,\nx,y\n", Memo).tally.invalid_count == 0
    assert bench.read('"title","body"\n"",""\n"x","y"\n', Memo).valid.rows() == [("x", "y")]


def test_three_decimals_among_semicolons_read_back(bench):
    frame = pl.DataFrame({"sku": ["a", "b"], "price": [1.234, -12.125]})
    assert bench.read(bench.write(frame, "csv", separator=";"), Item).valid.equals(frame)


def test_a_value_that_is_spelt_like_a_null_is_not_written(bench):
    with pytest.raises(ContractError, match="'text' holds 'NA'"):
        bench.write(pl.DataFrame({"id": [1], "text": "NA"}), "csv", null_values=["NA"])


@pytest.mark.parametrize("plugin", ["csv", "json", "jsonl"])
def test_an_offset_with_seconds_moves_no_instant(bench, plugin):
    class Visit(Data):
        at: Annotated[datetime, Zone("Europe/Paris")]
        again: list[Annotated[datetime, Zone("Europe/Paris")]]

    times = ["1900-01-01 00:00", "2026-07-01 12:00"]
    frame = bench.check([{"at": at, "again": times} for at in times], Visit).valid
    written = bench.write(frame, plugin)
    assert bench.read(written, Visit, plugin).valid.equals(frame)
    assert "2026-07-01T12:00:00+02:00" in written.read_text()

"""What each spelling of a value is read as."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import polars as pl
import pytest

from tailrace_contracts import ContractError, Data, DefinitionError, Digits, Meta, Zone

Cents = Annotated[Decimal, Digits(2)]
ID = "0f8fad5b-d9cb-469f-a165-70867728950e"
JANUARY_31 = date(2026, 1, 31)
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)


def holding(hint):
    class One(Data):
        x: hint

    return One


def values_by_cell(checked, cells):
    """The value of each cell, or the reason for its rejection."""
    reasons = dict(checked.rejects.select("source_row", "reason").rows())
    values = iter(checked.valid["x"])
    first = 2 if any(checked.rejects["source_file"]) else 1
    return {cell: reasons.get(row) or next(values) for row, cell in enumerate(cells, first)}


def assert_reads(found, expected):
    for cell, wanted in expected.items():
        if isinstance(wanted, Rejected):
            assert wanted in str(found[cell]), cell
        else:
            assert found[cell] == wanted, cell


class Rejected(str):
    """Part of the reason for which a cell is rejected."""


AMBIGUOUS, LOSSY, NOT = Rejected("ambiguous"), Rejected("would lose digits"), Rejected("is not")
Nearest = Annotated[float, Digits(rounding="half_even")]
CUT = Digits(6, rounding="down")

SPELLINGS = {
    "int": (
        int,
        {},
        {
            "7": 7,
            " +7 ": 7,
            "007": 7,
            "7.0": 7,
            "7e2": 700,
            "1.23456789012E+11": 123456789012,
            **dict.fromkeys(["1.23457E+15", "1,23457E+11", "1E+15"], Rejected("lost digits")),
            "\u22127": -7,
            "1,234,567": 1234567,
            "1 234": 1234,
            "1.234.567": 1234567,
            "12,34,567": 1234567,
            "9223372036854775807": 2**63 - 1,
            "9223372036854775808": NOT,
            "2.5": LOSSY,
            "25e-1": NOT,
            "1,234": AMBIGUOUS,
            "1.000": AMBIGUOUS,
            "abc": NOT,
            "1 2": NOT,
            "1_000": NOT,
            " ": Rejected("is missing"),
        },
    ),
    "float": (
        float,
        {},
        {
            "1.234": AMBIGUOUS,  # Beside decimal commas.
            "1,5": 1.5,
            "0,125": 0.125,
            ".5": 0.5,
            "1E-3": 0.001,
            "1,234.5": 1234.5,
            "1.234,5": 1234.5,
            "1'234.5": 1234.5,
            "1\u202f234,5": 1234.5,
            "1,234": Rejected("decimal option"),
            "NaN": NOT,
            "inf": NOT,
            "1e999": NOT,
            "1,2,3": NOT,
            "5%": NOT,
            "(7.25)": -7.25,
            "1.234,5-": -1234.5,
            "\uff11\uff12": 12,
            "(1,234)": AMBIGUOUS,
            "(-1)": NOT,
            "10\u00b2": NOT,
        },
    ),
    "long float": (
        float,
        {},
        {
            **{
                cell: float(cell)
                for cell in (
                    *("0.1", "0.10000000000000001", "0.33333333333333333333", "6.02214076e23"),
                    *("9007199254740992", "1152921504606846976", "1.152921504606846976e+18"),
                    *("1234567890123456.8", "123456789012345.67", "1" + "0" * 23),
                )
            },
            **dict.fromkeys(["9007199254740993", "-9007199254740993.0"], LOSSY),
            **dict.fromkeys(["9,007,199,254,740,993", "1152921504606847000"], LOSSY),
            **dict.fromkeys(["1234567890123456.78", "89014103211118510720"], LOSSY),
        },
    ),
    "rounded float": (Nearest, {}, {"9007199254740993": 2.0**53}),
    "no value": (int | None, {}, {"N/A": Rejected("null_values"), "-": Rejected("null_values")}),
    "declared comma": (float, {"decimal": ","}, {"1,234": 1.234, "1.234": 1234, "1.5": NOT}),
    "declared point": (float, {"decimal": "."}, {"1,234": 1234, "1.234": 1.234, "1,5": NOT}),
    "decimal": (
        Cents,
        {},
        {
            "7.12": Decimal("7.12"),
            "7.1200": Decimal("7.12"),
            "12345678901234567890.01": Decimal("12345678901234567890.01"),
            "7.125": LOSSY,
            "7.120000000000000000001": LOSSY,
            "7125e-3": NOT,
            "1e36": NOT,
        },
    ),
    "decimal comma": (Cents, {}, {"7,1": Decimal("7.1"), "7.125": AMBIGUOUS}),
    "half even": (
        Annotated[Decimal, Digits(2, rounding="half_even")],
        {},
        {"7.125": Decimal("7.12"), "7.135": Decimal("7.14"), "7.1251": Decimal("7.13")},
    ),
    "half up": (
        Annotated[Decimal, Digits(2, rounding="half_up")],
        {},
        {"7.125": Decimal("7.13"), "-7.125": Decimal("-7.13"), "7.1249": Decimal("7.12")},
    ),
    "rounded int": (Annotated[int, Digits(0, rounding="half_up")], {}, {"2.5": 3, "2.4": 2}),
    "few digits": (Annotated[Decimal, Digits(1, 3)], {}, {"99.9": Decimal("99.9"), "100": NOT}),
    "bool": (bool, {}, {"true": True, " Yes": True, "N": False, "0": False, "2": NOT}),
    "str": (str, {}, {"00412": "00412", "NA": "NA", "1e5": "1e5", "": ""}),
    "choice": (Literal["a", "b"], {}, {"a": "a", "A": Rejected("not one of 'a', 'b'")}),
    "uuid": (UUID, {}, {ID: ID, ID.upper(): ID, ID.replace("-", ""): ID, ID[1:]: NOT}),
    "date": (
        date,
        {},
        {
            **dict.fromkeys(["2026-01-31", " 2026/1/31 ", "20260131", "2026.01.31"], JANUARY_31),
            **dict.fromkeys(["31/01/2026", "1/31/2026", "31.1.2026", "31-Jan-2026"], JANUARY_31),
            **dict.fromkeys(["Saturday, January 31st, 2026", "31 JAN 2026"], JANUARY_31),
            **dict.fromkeys(["2026-01-31 00:00:00", "2026-01-31T00:00:00Z"], JANUARY_31),
            "02/02/2026": date(2026, 2, 2),
            "1 August 2026": date(2026, 8, 1),
            "0001-01-01": date.min,
            "9999-12-31": date.max,
            "0000-01-01": NOT,
            "01/02/2026": Rejected("date_format"),
            "31-12-26": AMBIGUOUS,
            "2026-02-30": NOT,
            "2026-01-31 08:00": NOT,
            "46053": Rejected("format the column as dates"),
            "yesterday": NOT,
        },
    ),
    "declared date": (
        date,
        {"date_format": "%d/%m/%Y"},
        {
            "01/02/2026": date(2026, 2, 1),
            " 31/01/2026 ": JANUARY_31,
            "2026-01-31": JANUARY_31,
            "01/31/2026": Rejected("%d/%m/%Y"),
            "01/02/26": NOT,
            "01/01/0001": date.min,
            "01/01/0000": NOT,
        },
    ),
    "time": (
        time,
        {},
        {
            "08:05:00.25": time(8, 5, 0, 250000),
            "8:05": time(8, 5),
            "8:05 pm": time(20, 5),
            "12:00 AM": time(0),
            "08:05:00.250000000": time(8, 5, 0, 250000),
            **dict.fromkeys(["08:05:00.2500001", "8:05:00,2500000001 pm"], LOSSY),
            "25:00": NOT,
            "23:59:60": NOT,
        },
    ),
    "datetime": (
        datetime,
        {},
        {
            **dict.fromkeys(["2026-01-31T12:00:00Z", "2026-01-31 13:00:00+01:00"], NOON),
            **dict.fromkeys(["2026-01-31 12:00", "1/31/2026 12:00 PM"], NOON),
            **dict.fromkeys(["2026-01-31 12:00:00 UTC", "Sat, 31 Jan 2026 07:00:00 -0500"], NOON),
            "2026-01-31": NOON.replace(hour=0),
            "01/02/2026 12:00": AMBIGUOUS,
            "2026-01-31 12:00 CET": NOT,
            "2026-01-31 24:30": NOT,
            **dict.fromkeys(["20260131T120000Z", "20260131T1300+0100", "20260131T1200"], NOON),
            "9999-12-31T23:59:59-05:00": Rejected("years 1 to 9999"),
        },
    ),
    "nanoseconds": (
        datetime,
        {},
        {
            "2026-01-31T12:00:00.000001000Z": NOON.replace(microsecond=1),
            **dict.fromkeys(["2026-01-31T12:00:00.0000001Z", "31/1/2026 1:00:00.1234567"], LOSSY),
        },
    ),
    "declared nanoseconds": (
        datetime,
        {"datetime_format": "%Y%m%d%H%M%S%9f%z"},
        {"20260131120000000000000+0000": NOON, "20260131120000000000001+0000": LOSSY},
    ),
    "cut datetime": (Annotated[datetime, CUT], {}, {"2026-01-31T12:00:00.0000009Z": NOON}),
    "cut time": (Annotated[time, CUT], {}, {"23:59:59.9999999": time.max}),
    "declared datetime": (datetime, {"datetime_format": "%Y%m%d%H%M"}, {"202601311200": NOON}),
    "declared fraction": (
        datetime,
        {"datetime_format": "%d/%m/%Y %H:%M:%S.%f"},
        {
            "31/01/2026 12:00:00.123456": NOON.replace(microsecond=123456),
            "31/01/2026 12:00:00.5": NOON.replace(microsecond=500000),
            "31/01/2026 12:00:00.1234567": LOSSY,
            "01/01/0001 00:00:00.0": datetime.min.replace(tzinfo=UTC),
            "31/01/26 12:00:00.0": AMBIGUOUS,
        },
    ),
    "end of time": (
        Annotated[datetime, Zone("America/New_York")],
        {},
        {
            "9999-12-31 18:00:00": datetime(9999, 12, 31, 23, tzinfo=UTC),
            **dict.fromkeys(["9999-12-31 23:59:59", "0001-01-01T00:00:00Z"], Rejected("1 to 9999")),
        },
    ),
    "offset needed": (
        Annotated[datetime, Meta(tz=True)],
        {},
        {"2026-01-31T12:00:00Z": NOON, "2026-01-31T12:00:00": Rejected("with a time zone")},
    ),
    "wall clock": (
        Annotated[datetime, Meta(tz=False)],
        {},
        {"2026-01-31 12:00:00": NOON.replace(tzinfo=None), "2026-01-31T12:00:00Z": NOT},
    ),
    "zone": (
        Annotated[datetime, Zone("Europe/Paris")],
        {},
        {
            **dict.fromkeys(["2026-01-31 13:00:00", "2026-01-31T12:00:00Z"], NOON),
            **dict.fromkeys(["2026-03-29 02:30", "2026-10-25 02:30"], Rejected("exactly once")),
        },
    ),
}


@pytest.mark.parametrize(("hint", "options", "expected"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_cell_has_one_meaning_or_is_rejected(bench, hint, options, expected):
    text = "x,other\n" + "".join(f'"{cell}",0\n' for cell in expected)
    checked = bench.read(text, holding(hint), **options)
    assert_reads(values_by_cell(checked, expected), expected)


def test_shuffling_the_rows_changes_no_value_or_verdict(bench):
    cells = list(SPELLINGS["date"][2])
    found = [
        values_by_cell(bench.check(pl.DataFrame({"x": order}), holding(date)), order)
        for order in (cells, cells[::-1], sorted(cells))
    ]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("hint", "dtype", "expected"),
    [
        (int, pl.Float64, {2.0: 2, 2.5: LOSSY, 1e30: NOT, float("nan"): NOT}),
        (int, pl.UInt64, {1: 1, 2**63: NOT}),
        (int, pl.Decimal(10, 3), {Decimal("1.000"): 1, Decimal("1.500"): LOSSY}),
        (float, pl.Int32, {3: 3.0}),
        (float, pl.Int64, {2**60: 2.0**60, 2**53 + 1: LOSSY, 2**63 - 1: LOSSY}),
        (float, pl.Decimal(38, 2), {Decimal("0.1"): 0.1, Decimal("1234567890123456.78"): LOSSY}),
        (Nearest, pl.Int64, {2**53 + 1: 2.0**53}),
        (time, pl.Time, {1000: time(microsecond=1), 1001: LOSSY}),
        (Annotated[time, CUT], pl.Time, {1999: time(microsecond=1)}),
        (datetime, pl.Datetime("ns"), {0: datetime(1970, 1, 1, tzinfo=UTC), -1: LOSSY}),
        (
            Annotated[datetime, CUT],
            pl.Datetime("ns", "Asia/Tokyo"),
            {-1: datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)},
        ),
        (float, pl.Float64, {float("inf"): float("inf")}),
        (Cents, pl.Float64, {0.1: Decimal("0.1"), 7.125: LOSSY, 1e20: Decimal("1e20")}),
        (Cents, pl.Decimal(10, 3), {Decimal("7.120"): Decimal("7.12"), Decimal("7.125"): LOSSY}),
        (Cents, pl.Int64, {5: Decimal(5)}),
        (bool, pl.Int64, {1: True, 0: False, 2: NOT}),
        (str, pl.Categorical, {"a": "a"}),
        (UUID, pl.Binary, {UUID(ID).bytes: ID, b"short": NOT}),
        (
            date,
            pl.Datetime("ns"),
            {datetime(2026, 1, 31): JANUARY_31, datetime(2026, 1, 31, 8): NOT},
        ),
        (datetime, pl.Datetime("ms", "Asia/Tokyo"), {NOON: NOON}),
        (datetime, pl.Datetime("us", "UTC"), {0: datetime(1970, 1, 1, tzinfo=UTC), 2**58: NOT}),
        (Annotated[datetime, Zone("America/New_York")], pl.Datetime("us"), {datetime.max: NOT}),
    ],
    ids=str,
)
def test_typed_cells_convert_only_without_loss(bench, hint, dtype, expected):
    checked = bench.check(
        pl.DataFrame({"x": pl.Series(list(expected), dtype=dtype)}), holding(hint)
    )
    assert_reads(values_by_cell(checked, expected), expected)


@pytest.mark.parametrize(
    ("hint", "cell"), [(str, 412), (int, JANUARY_31), (int, True), (list[int], 1), (int, [1])]
)
def test_a_column_of_the_wrong_type_fails_as_a_whole(bench, hint, cell):
    with pytest.raises(ContractError, match=r"holds .* in column 'x', but One declares"):
        bench.check(pl.DataFrame({"x": [cell]}), holding(hint))


@pytest.mark.parametrize(
    "hint", [Annotated[float, Digits(2)], Annotated[time, Digits(3)], Annotated[Decimal, CUT]]
)
def test_digits_that_a_type_cannot_keep_to_are_refused(hint):
    with pytest.raises(DefinitionError, match=r"half_even|down"):
        holding(hint)


@pytest.mark.parametrize("kind", [date, datetime, Annotated[datetime, Zone("Asia/Tokyo")]])
@pytest.mark.parametrize(
    ("dtype", "infinity", "year_11000"),
    [
        (pl.Date, 2**31 - 1, 3_300_000),
        (pl.Datetime("ms"), 2**63 - 1, 3_300_000 * 86_400_000),
        (pl.Datetime("us", "UTC"), 2**63 - 1, 3_300_000 * 86_400_000_000),
    ],
)
def test_a_typed_moment_beyond_python_is_a_reject(bench, kind, dtype, infinity, year_11000):
    class Row(Data):
        at: kind

    cells = pl.Series("at", [infinity, -infinity, year_11000, 0]).cast(dtype)
    checked = bench.check(cells.to_frame(), Row)
    assert checked.codes == [(row, "INVALID_AT") for row in (1, 2, 3)]
    assert checked.rejects["raw"][0] == f'{{"at":"{infinity}"}}'


@pytest.mark.parametrize("other", ["", ',"other":[]'], ids=["flat", "nested"])
@pytest.mark.parametrize(
    ("kind", "number", "values"),
    [
        (int, "9007199254740993.0", [9007199254740993]),
        (int, "12345678901234567.5", []),
        (float, "1234567890123456.78", []),
        (float, "123456789012345.67", [123456789012345.67]),
        (float, "1.2345678901234568e+16", [1.2345678901234568e16]),
        (float, "5e-324", [5e-324]),
        (float, "1e" + "9" * 30, []),
    ],
)
def test_a_json_number_is_judged_by_all_its_digits(bench, kind, number, values, other):
    class Row(Data):
        it: kind

    assert bench.read(f'{{"it":{number}{other}}}', Row, "jsonl").valid["it"].to_list() == values


def test_an_exponent_without_end_in_a_cell_of_json_is_one_reject(bench):
    class Row(Data):
        it: list[float]

    assert bench.read(f"it\n[1e{'9' * 30}]\n[1]\n", Row).codes == [(2, "INVALID_IT")]


def test_what_one_column_made_of_a_messy_cell_does_not_count_for_another(bench):
    class Row(Data):
        exact: Cents
        up: Annotated[Decimal, Digits(2, rounding="half_up")]
        even: Annotated[Decimal, Digits(2, rounding="half_even")]
        day: date

    content = "exact;up;even;day\n0,125;0,125;0,125;01/02/2026 00:00\n"
    for spelling, day in {"%d/%m/%Y": date(2026, 2, 1), "%m/%d/%Y": date(2026, 1, 2)}.items():
        rejects = bench.read(content, Row, date_format=spelling).rejects
        assert rejects.row(0)[:4] == (None, Decimal("0.13"), Decimal("0.12"), day)


@pytest.mark.parametrize(
    ("nest", "raw"),
    [
        (pl.concat_list, '["2147483647"]'),
        (pl.concat_arr, '["2147483647"]'),
        (lambda at: pl.concat_list(pl.struct(at)), '[{"at":"2147483647"}]'),
    ],
)
def test_an_infinite_date_at_any_depth_is_shown_in_its_reject(bench, nest, raw):
    class Row(Data):
        id: int

    cells = pl.Series("at", [2**31 - 1]).cast(pl.Date).to_frame()
    checked = bench.check(cells.select(id=pl.lit("x"), at=nest("at")), Row)
    assert checked.rejects["raw"].to_list() == [f'{{"id":"x","at":{raw}}}']

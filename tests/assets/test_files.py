"""Local sources, and every format through every write mode."""

import os
from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from assets.helpers import Person, mode_options, people, read, write
from tailrace.assets import bind_source
from tailrace.assets.formats import FORMATS
from tailrace.assets.layout import NULL_PARTITION
from tailrace.errors import PermanentError
from tailrace_contracts import Data

WRITABLE = [name for name, kind in FORMATS.items() if kind.writable]


def save(file, *lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(["id,name", *lines, ""]))


@pytest.mark.parametrize(
    ("plugin", "shape", "more"),
    [
        *((p, shape, {}) for p in WRITABLE for shape in (f"out.{p}.gz", "out/")),
        ("csv", "out.csv", {"encoding": "utf-16", "separator": ";", "null_values": ["NA"]}),
        ("json", "out.json", {"records": "data.people"}),
    ],
)
def test_appending_and_merging_change_no_held_cell(tmp_path, plugin, shape, more):
    def options(mode):
        return {"plugin": plugin, "path": f"{tmp_path}/[a]/{shape}", **mode_options(mode), **more}

    names = ["00412", "", None, "=1+1", " é ", 'a,"b"\n\tc', "replaced"]
    write(options("append"), people(0).clear())
    write(options("append"), pl.DataFrame({"id": range(-3, 4), "name": names}))
    write(options("append"), people(4).select("name", "id"))
    write(options("merge"), people(3, 5, name="new"))
    write(options("merge"), people(0).clear())
    valid = read(options("merge"), Person)[0].sort("id")
    assert valid.rows() == list(zip(range(-3, 6), [*names[:-1], "new", "x", "new"], strict=True))


@pytest.mark.parametrize(
    ("more", "before", "after"),
    [
        ({}, '\ufeffname,id\r\n 5" ,1\r\nold,2', '\ufeffname,id\r\n 5" ,1\r\nx,2\n'),
        ({"header": False}, "2,old\n007,kept", "007,kept\n2,x\n"),
        ({}, "", "id,name\n2,x\n"),
    ],
)
def test_merging_into_a_file_from_elsewhere_keeps_its_bytes(tmp_path, more, before, after):
    file = tmp_path / "people.csv"
    file.write_bytes(before.encode())
    write({"plugin": "csv", "path": file, **mode_options("merge"), **more}, people(2))
    assert file.read_bytes() == after.encode()


@pytest.mark.parametrize("plugin", WRITABLE)
def test_a_file_in_another_format_is_not_appended_to(tmp_path, plugin):
    (tmp_path / "people").write_bytes(b"\xff precious")
    with pytest.raises(PermanentError, match="not in the format"):
        write({"plugin": plugin, "path": tmp_path / "people", "write_mode": "append"}, people(1))
    assert (tmp_path / "people").read_bytes() == b"\xff precious"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("in/a.csv", [1]),
        ("in/[b].csv", [2]),
        ("in/*.csv", [2, 1]),
        ("in/**/*.csv", [2, 1, 3]),
        ("in/d*/", [3]),
        ("in", [2, 1, 3]),
    ],
)
def test_a_path_is_a_file_a_glob_or_a_folder(tmp_path, monkeypatch, path, expected):
    for number, name in enumerate(["a.csv", "[b].csv", "deep/c.csv", ".d.csv", "e.txt"], 1):
        save(tmp_path / "[home]/in" / name, f"{number},x")
    monkeypatch.chdir(tmp_path / "[home]")
    assert read({"plugin": "csv", "path": path}, Person)[0]["id"].to_list() == expected


@pytest.mark.parametrize("plugin", WRITABLE)
def test_partitions_come_back_as_columns(tmp_path, plugin):
    names = ["00412", "a/b=c", None, "", " é ", NULL_PARTITION]
    rows = pl.DataFrame({"id": range(6), "name": names})
    options = {"plugin": plugin, "path": f"{tmp_path}/env=test/", "partition_by": ["name"]}
    write(options, rows)
    assert read(options, Person)[0].sort("id").equals(rows)


@pytest.mark.parametrize("plugin", ["parquet", "jsonl"])
def test_a_partition_of_any_type_keeps_its_value(tmp_path, plugin):
    class Reading(Data):
        id: int
        ratio: float
        price: Decimal
        flag: bool
        day: date
        clock: time
        moment: datetime

    moment = datetime(2026, 1, 2, 3, 4, 5, 6, UTC)
    keys = {"ratio": 0.1 + 0.2, "price": Decimal("1.125"), "flag": True}
    keys |= {"day": moment.date(), "clock": moment.time(), "moment": moment}
    options = {"plugin": plugin, "path": f"{tmp_path}/out/", "partition_by": [*keys]}
    write(options, pl.DataFrame([{"id": 1, **keys}]))
    assert read(options, Reading)[0].to_dicts() == [{"id": 1, **keys}]


@pytest.mark.parametrize(
    ("rows", "columns", "fault"),
    [
        (people(1), ["nme"], "Did you mean 'name'"),
        (people(1), ["id", "name"], "leaves no column"),
        (people(1, name=["x"]), ["name"], "'name' holds lists"),
        (people(1, name="é" * 50), ["name"], "a value of 'name' is too long"),
        (people(1).rename({"id": ".id"}), [".id"], "readers would skip"),
    ],
)
def test_columns_that_cannot_name_folders_are_refused(tmp_path, rows, columns, fault):
    with pytest.raises(PermanentError, match=fault):
        write({"plugin": "csv", "path": f"{tmp_path}/out/", "partition_by": columns}, rows)
    assert not any(tmp_path.iterdir())


NEW_YEAR, PARIS = datetime(2026, 1, 1, tzinfo=UTC), ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("plugin", "held", "other", "key", "more"),
    [
        ("csv", "2026-01-01T00:00:00Z", "2026-01-01T00:00:00+01:00", NEW_YEAR, {}),
        ("csv", "2026-01-01 01:00", "2026-01-01 00:00", NEW_YEAR.astimezone(PARIS), {}),
        ("csv", "1.5", "1.501", Decimal("1.50"), {}),
        ("csv", '"1,5"', "15", 1.5, {"decimal": ","}),
        ("csv", "007", "total", 7, {}),
        ("csv", "yes", "no", True, {}),
        ("csv", "2026-02-01", "02/01/2026", date(2026, 2, 1), {"date_format": "%d/%m/%Y"}),
        ("csv", " a ", '" a "', "a", {}),
        ("csv", "+44", "44", "+44", {}),
        ("csv", "007", "7", "007", {}),
        ("jsonl", '"2026-01-01T00:00:00Z"', "null", NEW_YEAR.astimezone(PARIS), {}),
        ("jsonl", "1.5", '"1.51"', Decimal("1.50"), {}),
        ("jsonl", "1", "1.00000000000000000001", Decimal("1.0"), {}),
        ("jsonl", "2", "2.5", 2.0, {}),
    ],
)
def test_merge_finds_a_key_however_the_file_spells_it(tmp_path, plugin, held, other, key, more):
    line = "%s,%s\n" if plugin == "csv" else '{"id":%s,"name":"%s"}\n'
    kept = "id,name\n" * (plugin == "csv") + line % (other, "kept")
    (file := tmp_path / "people").write_text(kept + line % (held, "old"))
    write({"plugin": plugin, "path": file, **mode_options("merge"), **more}, people(key))
    assert file.read_text().startswith(kept)
    assert len(file.read_text().removeprefix(kept).splitlines()) == 1
    assert "old" not in file.read_text()


@pytest.mark.parametrize(
    ("held", "other", "value"),
    [
        (NEW_YEAR, NEW_YEAR.replace(hour=1), NEW_YEAR.astimezone(PARIS)),
        (Decimal("1.500"), Decimal("1.501"), Decimal("1.5")),
        (2, 3, 2.0),
        ("7", "007", "7"),
    ],
)
def test_a_partition_is_replaced_however_its_value_was_spelt(tmp_path, held, other, value):
    options = {"plugin": "csv", "path": f"{tmp_path}/out/", "partition_by": ["id"]}
    options["write_mode"] = "overwrite_partitions"
    write(options, pl.DataFrame({"id": [held, other, None], "name": ["old", "kept", "null"]}))
    write(options, people(value, name="new"))
    names = [file.read_text().split()[1] for file in tmp_path.glob("out/*/*.csv")]
    assert sorted(names) == ["kept", "new", "null"]


def test_a_partition_keeps_a_moment_whose_offset_has_seconds(tmp_path):
    class Dated(Data):
        id: datetime

    options = {"plugin": "parquet", "path": f"{tmp_path}/out/", "partition_by": ["id"]}
    write(options, people(placeholder := datetime(1900, 1, 1, tzinfo=PARIS)))
    assert read(options, Dated)[0].item() == placeholder


def test_a_pattern_skips_the_lock_file_of_an_open_spreadsheet(tmp_path):
    people(1).write_excel(tmp_path / "a.xlsx")
    (tmp_path / "~$a.xlsx").write_text("The name of whoever has it open")
    assert read({"plugin": "excel", "path": tmp_path / "*.xlsx"}, Person)[0].equals(people(1))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("peeple.csv", r"Asset 'in': .*peeple.csv does not exist.*Did you mean 'people.csv'"),
        ("*.tsv", "no file matches"),
        ("empty", "holds no .csv"),
    ],
)
def test_nothing_to_read_is_explained(tmp_path, path, message):
    save(tmp_path / "people.csv")
    (tmp_path / "empty").mkdir()
    with pytest.raises(PermanentError, match=message):
        read({"plugin": "csv", "path": tmp_path / path}, Person)


def test_the_version_changes_with_the_files_that_were_named_at_binding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = bind_source("in", {"plugin": "csv", "path": "*.csv"})
    monkeypatch.chdir(tmp_path.parent)
    versions = [source.version()]
    for name in ("a.csv", "b.csv"):
        save(tmp_path / name, "1,x")
        versions.append(source.version())
    os.utime(tmp_path / "a.csv", (0, 0))
    versions.append(source.version())
    assert len(set(versions)) == 4
    assert source.version() == versions[-1]

"""Rows that live in the process."""

from dataclasses import make_dataclass

import pandas as pd
import pytest

from assets.helpers import Person, mode_options, people, read, write
from tailrace.assets import MemoryTable
from tailrace.errors import PermanentError

ROWS = people(1, 2)


@pytest.mark.parametrize(
    "frame",
    [
        ROWS,
        ROWS.lazy(),
        ROWS.to_arrow(),
        ROWS.to_pandas(),
        ROWS.to_dicts(),
        [Person(**row) for row in ROWS.to_dicts()],
        [make_dataclass("Row", ROWS.columns)(*row) for row in ROWS.rows()],
        MemoryTable(ROWS),
    ],
    ids=type,
)
def test_any_kind_of_rows_can_be_read(frame):
    assert read({"plugin": "memory", "frame": frame}, Person)[0].equals(ROWS)


@pytest.mark.parametrize("holder", [list, pd.DataFrame])
def test_a_cell_of_another_type_rejects_only_its_row(holder):
    frame = holder([{"id": cell, "name": "x"} for cell in (1, "two", 2.5, None, [3], 4)])
    valid, rejected = read({"plugin": "memory", "frame": frame}, Person)
    assert valid["id"].to_list() == [1, 4]
    assert rejected["source_row"].to_list() == [2, 3, 4, 5]


def test_no_records_are_no_rows():
    assert read({"plugin": "memory", "frame": []}, Person)[0].equals(ROWS.clear())


@pytest.mark.parametrize(
    ("mode", "expected"), [("overwrite", [2, 3]), ("append", [1, 2, 2, 3]), ("merge", [1, 2, 3])]
)
def test_a_load_lands_once(mode, expected):
    table = MemoryTable()
    write({"plugin": "memory", "frame": table}, ROWS)
    for _ in range(2):
        write({"plugin": "memory", "frame": table, **mode_options(mode)}, people(2, 3), key="abc")
    assert table.records == people(*expected).to_dicts()
    with pytest.raises(PermanentError, match="already holds data"):
        write({"plugin": "memory", "frame": table}, ROWS)

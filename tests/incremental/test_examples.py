import runpy

import polars as pl
import pytest

from support import ROOT

PRINTED = {
    "new_rows": ["2 loaded", "0 loaded", "2 loaded"],
    "daily": ["succeeded succeeded", "done done succeeded"],
    "reuse": [
        "1229 It ran, because no earlier result is kept.",
        "1229 It reused the result of run monday, because its code, params and input are the same.",
        "2262 It ran, because its params changed.",
    ],
    "readings": ["batch 1: 2 on time, 0 late, 0 bad", "batch 2: 0 on time, 1 late, 1 bad"],
}


@pytest.mark.parametrize("name", PRINTED)
def test_the_example_does_what_it_says(name, capsys):
    runpy.run_path(str(ROOT / f"examples/incremental/{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == PRINTED[name]
    if name == "daily":
        takings = pl.read_parquet("out/takings/").sort("day")
        assert [(day.day, cents) for cents, day in takings.select("cents", "day").rows()] == [
            (day, 750) for day in (1, 2, 3)
        ]

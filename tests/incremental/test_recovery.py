from pathlib import Path
from typing import Annotated

import polars as pl
import pytest
from msgspec import Meta

from tailrace import (
    Cursor,
    Data,
    Extract,
    Input,
    Load,
    Output,
    Pipeline,
    Profile,
    RunFailed,
    RunRefused,
    Runtime,
    Transformation,
)
from tailrace.incremental import marks

FILES = Cursor.files(settle_seconds=0)
BY_PARAM = {"in": {"plugin": "csv", "path": "in/{file}.csv"}}
both_cursors = pytest.mark.parametrize("cursor", ["at", FILES], ids=["column", "files"])


class Sale(Data):
    id: int
    at: int
    amount: int


class Positive(Data):
    id: int
    at: int
    amount: Annotated[int, Meta(gt=0)]


class Narrow(Transformation):
    sales: Input[Sale]
    result: Output[Positive]


@Narrow.implementation("polars")
def narrow(sales: pl.LazyFrame) -> pl.LazyFrame:
    return sales


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("blocked").touch()


def sales(cursor="at", contract=Sale):
    class Sales(Pipeline):
        raw = Extract[contract](asset="in", cursor=cursor)
        out = Load(input=raw.valid, asset="out")
        bad = Load(input=raw.invalid, asset="bad")

    return Sales


def profile(**changes):
    assets = {"in": {"plugin": "csv", "path": "in/"}}
    for name in ("out", "bad", "odd"):
        sink = {"plugin": "parquet", "path": f"{name}/", "write_mode": "append"}
        assets[name] = sink | changes.get(name, {})
    return Profile(assets=assets)


def arrive(name, *lines):
    Path(f"in/{name}.csv").write_text("\n".join(["id,at,amount", *lines, ""]))


def held(folder, column="id"):
    parts = Path(folder).rglob("*.parquet")
    return sorted(int(cell) for part in parts for cell in pl.read_parquet(part)[column])


def fail_half_way(cursor, first="1,1,1"):
    """Run r loads row 1 and fails on its reject. Then a good row and a bad one arrive."""
    arrive("a", first, "2,2,x")
    Path("bad").touch()
    assert not sales(cursor).run(profile(), run_id="r", raise_on_failure=False).success
    assert held("out") == [1]
    Path("bad").unlink()
    arrive("b", "3,3,3", "4,4,x")


def lose(*suffixes):
    for file in Path(".tailrace").rglob("*"):
        if file.suffix in suffixes:
            file.unlink()


@both_cursors
@pytest.mark.parametrize("contract", [Sale, Positive], ids=["lost", "edited"])
def test_keeping_a_load_loses_no_row_that_arrived_since(cursor, contract):
    fail_half_way(cursor)
    if contract is Sale:
        lose(".arrow", ".parquet")
    pipeline = sales(cursor, contract)
    with pytest.raises(RunRefused, match="resume r --assume-done out --rerun bad`"):
        pipeline.run(profile())
    pipeline.run(profile(), run_id="r", assume_done=["out"], rerun=["bad"])
    pipeline.run(profile())
    assert (held("out"), held("bad")) == ([1, 3], [2, 4])


def test_a_load_is_not_kept_if_the_first_reading_is_unknown():
    fail_half_way("at")
    lose(".arrow", ".parquet", ".json")
    with pytest.raises(RunRefused, match="could lose rows"):
        sales().run(profile(), run_id="r", assume_done=["out"], rerun=["bad"])


def test_a_load_is_not_kept_if_its_rows_are_now_judged_otherwise():
    fail_half_way("at", first="1,1,-1")
    pipeline = sales("at", Positive)
    with pytest.raises(RunFailed, match="--rerun out"):
        pipeline.run(profile(), run_id="r", assume_done=["out"], rerun=["bad"])
    with pytest.raises(RunFailed, match="--rerun out"):
        pipeline.run(profile(), run_id="r", rerun=["bad"])
    for part in Path("out").rglob("*.parquet"):
        part.unlink()
    pipeline.run(profile(), run_id="r", rerun=["out", "bad"])
    assert (held("out"), held("bad")) == ([3], [1, 2, 4])


@pytest.mark.parametrize(
    "start",
    [
        lambda profile: sales().run(profile),
        lambda profile: sales().stream(profile, until_idle=True),
        lambda profile: sales(None).backfill({"file": ["a"]}, profile.replace(assets=BY_PARAM)),
    ],
    ids=["run", "stream", "backfill"],
)
def test_the_destination_of_a_load_that_failed_can_be_corrected(start):
    arrive("a", "1,1,1", "2,2,x")
    with pytest.raises(RunFailed):
        start(profile(bad={"path": "blocked/bad/"}))
    with pytest.raises((RunRefused, RunFailed), match="different destination for step 'out'"):
        start(profile(out={"path": "elsewhere/"}))
    start(profile())
    assert (held("out"), held("bad")) == ([1], [2])


def test_the_destination_of_a_load_that_had_no_rows_can_be_corrected():
    arrive("a", "1,1,1")
    mistyped = profile(out={"path": "blocked/out/"}, bad={"path": "blocked/bad/"})
    assert not sales().stream(mistyped, until_idle=True, raise_on_failure=False).success
    sales().stream(profile(), until_idle=True)
    assert held("out") == [1]


def test_an_id_that_the_caller_gave_keeps_its_destinations():
    fail_half_way("at")
    with pytest.raises(RunRefused, match="different destination for step 'bad'"):
        sales().run(profile(bad={"path": "elsewhere/"}), run_id="r")


def test_a_reset_frees_a_stream_from_its_failed_batch():
    arrive("a", "1,1,1", "2,2,x")
    with pytest.raises(RunFailed):
        sales().stream(profile(bad={"path": "blocked/bad/"}), until_idle=True)
    with Runtime(profile()) as runtime:
        marks.reset(runtime.log, "Sales", "raw")
    sales().stream(profile(out={"path": "elsewhere/"}), until_idle=True)
    assert (held("elsewhere"), held("bad")) == ([1], [2])


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(("cursor", "amounts"), [("at", [5, 30]), (FILES, [5, 20])])
def test_the_last_change_of_a_key_wins_wherever_batches_are_cut(cursor, amounts, size):
    arrive("a", "1,3,30", "2,1,5")
    arrive("b", "1,2,20")
    merging = profile(out={"write_mode": "merge", "keys": ["id"]})
    sales(cursor).stream(merging, until_idle=True, batch_rows=size, batch_files=size)
    assert held("out", "amount") == amounts


def test_a_merge_with_no_cursor_still_refuses_a_repeated_key():
    arrive("a", "1,1,1", "1,2,2")
    with pytest.raises(RunFailed, match="null or repeated"):
        sales(None).run(profile(out={"write_mode": "merge", "keys": ["id"]}))


def test_a_run_whose_only_new_row_is_bad_quarantines_it():
    arrive("a", "1,1,x")
    sales().run(profile())
    sales().run(profile())
    assert held("bad") == [1]


@pytest.mark.parametrize("size", [1, 100])
def test_a_stream_stopped_by_a_transformations_reject_goes_on_once_that_is_taken(size, caplog):
    def stream(quarantined):
        class Sales(Pipeline):
            raw = Extract[Sale](asset="in", cursor="at")
            clean = Narrow.step(sales=raw.valid)
            out = Load(input=clean.result, asset="out")
            bad = Load(input=raw.invalid, asset="bad")
            if quarantined:
                odd = Load(input=clean.result.invalid, asset="odd")

        return Sales.stream(profile(), until_idle=True, batch_rows=size, raise_on_failure=False)

    arrive("a", "1,1,-1", "2,2,2")
    assert not stream(quarantined=False).success
    assert "Add a Load of clean.result.invalid" in caplog.text
    assert stream(quarantined=True).success
    assert (held("out"), held("odd")) == ([2], [1])


def test_resuming_a_query_says_to_start_the_stream():
    with Runtime(profile()) as runtime:
        query = runtime.stream(sales(FILES), until_idle=True).query
        with pytest.raises(RunRefused, match="Start the stream again"):
            runtime.resume(query.run_id, sales(FILES))


@pytest.mark.parametrize("changed", ["contract", "destination"])
def test_a_run_that_holds_a_cursor_is_not_told_to_use_another_id(changed):
    fail_half_way("at")
    pipeline = sales("at", Positive if changed == "contract" else Sale)
    moved = profile(out={"path": "elsewhere/"}) if changed == "destination" else profile()
    for run_id in ("r", "other"):
        with pytest.raises(RunRefused, match="--reset default/raw`") as refusal:
            pipeline.run(moved, run_id=run_id)
        assert "another run id" not in str(refusal.value)

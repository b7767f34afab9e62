"""What any release stored must open whole. These folders are never made anew."""

import shutil
from pathlib import Path

import pytest

from formats import saved
from tailrace import Runtime
from tailrace.incremental import marks
from tailrace.log.codec import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def runtime(request):
    shutil.copytree(Path(__file__).with_name(f"v{request.param}"), ".", dirs_exist_ok=True)
    with Runtime(saved.profile) as runtime:
        yield runtime


def test_every_run_replays_to_its_outcome(runtime):
    statuses = {it.run_id: runtime.replay(it.run_id).status for it in runtime.log.runs()}
    assert statuses == {
        **dict.fromkeys(("pruned", "items", "frame", "rows"), "succeeded"),
        "failed": "failed",
        "interrupted": "unfinished",
    }


@pytest.mark.parametrize("run", ["items", Path("items.jsonl")], ids=["log", "export"])
def test_values_and_diagnostics_come_back(runtime, run):
    result = runtime.replay(run)
    assert repr(result.value) == repr([[1, 2], saved.VALUE])
    assert result.has_warning("PMCALLBACK204")


def test_checkpoints_open(runtime):
    assert runtime.replay("frame").value["n"].to_list() == [1, 2]
    assert runtime.replay("rows").rejects("raw")["reason_code"].to_list() == ["INVALID_N"]


def test_a_pruned_run_keeps_its_outcome(runtime):
    assert runtime.run(saved.small, -1, run_id="pruned").value == 1


def test_an_interrupted_run_resumes(runtime):
    assert runtime.run(saved.cut_off, -3, run_id="interrupted").value == 3


def test_a_cursor_goes_on_from_where_it_was(runtime):
    Path("in.csv").write_text("n\n1\n-1\n2\n3\n")
    marks.follow(runtime.log, "Readings", "raw")  # The file is somewhere else now.
    rows = runtime.run(saved.Readings).rows["raw"]["result"]
    assert (rows.valid_count, rows.invalid_count) == (1, 0)

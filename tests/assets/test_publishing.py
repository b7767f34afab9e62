"""Local sinks: what is published, and what a crash at any instant leaves behind."""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

from assets.helpers import mode_options, people, write
from tailrace import durability
from tailrace.assets import Delivery, bind_sink
from tailrace.assets.local import disk
from tailrace.errors import PermanentError

SHAPES = ["people.parquet", "people/"]


def parquet(folder, shape, mode="error", **more):
    return {"plugin": "parquet", "path": f"{folder}/{shape}", **mode_options(mode), **more}


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def ids(folder, shape):
    path = Path(folder, shape)
    return sorted(pl.read_parquet(path)["id"]) if path.exists() else None


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("overwrite", [(2, "new"), (3, "new")]),
        ("append", [(1, "old"), (2, "old"), (2, "new"), (3, "new")]),
        ("merge", [(1, "old"), (2, "new"), (3, "new")]),
    ],
)
def test_write_modes(tmp_path, shape, mode, expected):
    write(parquet(tmp_path, shape, mode), people(1, 2, name="old"))
    write(parquet(tmp_path, shape, mode), people(2, 3, name="new"))
    assert pl.read_parquet(tmp_path / shape).rows() == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_the_default_mode_refuses_data_that_is_there(tmp_path, shape):
    options = {"plugin": "parquet", "path": f"{tmp_path}/{shape}"}
    write(options, people(1))
    with pytest.raises(PermanentError, match=r"already holds data.*overwrite"):
        write(options, people(1))


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_that_are_staged_and_not_published_leave_no_trace(tmp_path, shape):
    options = parquet(tmp_path, shape, "overwrite")
    write(options, people(1))
    with bind_sink("out", options).stage(Delivery(people(2).lazy(), None, "ab")):
        assert pl.read_parquet(f"{tmp_path}/**/*.parquet")["id"].to_list() == [1]
    with pytest.raises(pl.exceptions.InvalidOperationError):
        write(options, people(2).lazy().with_columns(pl.col("name").cast(int)))
    assert ids(tmp_path, shape) == [1]
    assert names(tmp_path) == [shape.rstrip("/")]


def crash_states(folder, action, monkeypatch):
    """Copies of `folder` as a kill would leave it, before each call that changes the disk."""
    states, copying = [], []

    def watch(call):
        def watched(*args, **kwargs):
            if not copying:
                copying.append(True)
                states.append(shutil.copytree(folder, f"{folder}-{len(states)}"))
                copying.clear()
            return call(*args, **kwargs)

        return watched

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
            patch.setattr(os, name, watch(getattr(os, name)))
        patch.setattr(durability, "flush_descriptor", watch(durability.flush_descriptor))
        action()
    return states


OUTCOMES = {
    "error": (None, [2, 3]),
    "overwrite": ([1, 2], [2, 3]),
    "overwrite_partitions": ([1, 2], [1, 2, 3]),
    "append": ([1, 2], [1, 2, 2, 3]),
    "merge": ([1, 2], [1, 2, 3]),
}


@pytest.mark.parametrize(
    ("shape", "mode"),
    [
        *product(SHAPES, ["error", "overwrite", "append", "merge"]),
        *product(["partitioned/"], ["error", "overwrite", "overwrite_partitions", "append"]),
    ],
)
def test_after_a_kill_anywhere_readers_see_old_or_new_and_a_retry_lands_once(
    tmp_path, monkeypatch, shape, mode
):
    before, after = OUTCOMES[mode]
    # A kill loses no written byte.
    monkeypatch.setattr(durability, "flush_descriptor", lambda descriptor: None)
    more = {"partition_by": ["id"]} if shape == "partitioned/" else {}
    live = tmp_path / "live"
    live.mkdir()
    for number in before or ():
        write(parquet(live, shape, "append", **more), people(number))

    def load(folder):
        write(parquet(folder, shape, mode, **more), people(2, 3), key="abc")

    states = crash_states(live, lambda: load(live), monkeypatch)
    assert {str(ids(state, shape)) for state in states} == {str(before), str(after)}
    for state in states:
        load(state)
        assert ids(state, shape) == after
        assert not list(Path(state).glob(".*-staging"))


def test_without_an_exchange_a_folder_is_restored_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "CAN_EXCHANGE", False)
    live = tmp_path / "live"
    for number in (1, 2):
        write(parquet(live, "people/", "append"), people(number))
    options = parquet(live, "people/", "merge")
    assert "cannot exchange" in bind_sink("out", options).caveat

    states = crash_states(live, lambda: write(options, people(3)), monkeypatch)
    assert None in [ids(state, "people/") for state in states]
    for state in states:
        write(parquet(state, "people/", "merge"), people(3))
        assert ids(state, "people/") == [1, 2, 3]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("between", ["append", "merge"])
def test_an_unrecorded_append_is_recognised_after_other_writes(tmp_path, shape, between):
    write(parquet(tmp_path, shape, "append"), people(1))
    write(parquet(tmp_path, shape, "append"), people(2), key="abc")
    write(parquet(tmp_path, shape, between), people(3))
    write(parquet(tmp_path, shape, "append"), people(2), key="abc")
    assert ids(tmp_path, shape) == [1, 2, 3]


def test_a_file_that_was_deleted_is_written_again(tmp_path):
    options = parquet(tmp_path, "people.parquet")
    write(options, people(1), key="abc")
    (tmp_path / "people.parquet").unlink()
    write(options, people(1), key="abc")
    assert ids(tmp_path, "people.parquet") == [1]


WRITER = """
import os, sys, uuid, polars as pl
from tailrace import durability
from tailrace.assets import Delivery, bind_sink
folder, first = sys.argv[1], int(sys.argv[2])
for number in range(first, first + 11):
    for shape in ("people.parquet", "people/"):
        options = {"plugin": "parquet", "path": f"{folder}/{shape}", "write_mode": "append"}
        rows = pl.LazyFrame({"id": [number], "name": ["x"]})
        with bind_sink("out", options).stage(Delivery(rows, None, uuid.uuid4().hex)) as staged:
            if number == first + 10:
                os._exit(9)
            staged.publish()
"""


def test_processes_that_append_together_and_die_holding_the_lock_lose_nothing(tmp_path):
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, str(first)])
        for first in (0, 10, 20)
    ]
    assert [writer.wait() for writer in writers] == [9, 9, 9]
    for shape in SHAPES:
        write(parquet(tmp_path, shape, "append"), people(30))
        assert ids(tmp_path, shape) == list(range(31))
    assert not [*tmp_path.glob(".*-staging"), *tmp_path.glob(".*-lock")]


def test_overwrite_leaves_only_the_new_parts_and_keeps_what_is_not_data(tmp_path):
    options = parquet(tmp_path, "people/", "overwrite", partition_by=["id"])
    write(options, people(1, 2, 3))
    (tmp_path / "people/README").write_text("Ours")
    (tmp_path / "people").chmod(0o750)
    write(options, people(3, 4))
    assert names(tmp_path / "people") == ["README", "id=3", "id=4"]
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert (tmp_path / "people").stat().st_mode & 0o777 == 0o750


def test_overwriting_three_parts_with_two_leaves_only_the_two(tmp_path):
    for number in (1, 2, 3):
        write(parquet(tmp_path, "people/", "append"), people(number))
    write(parquet(tmp_path, "people/", "overwrite", partition_by=["id"]), people(4, 5))
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert ids(tmp_path, "people/") == [4, 5]


def test_only_the_partitions_that_have_new_rows_are_replaced(tmp_path):
    options = parquet(tmp_path, "people/", "overwrite_partitions", partition_by=["id"])
    for _ in range(2):
        write({**options, "write_mode": "append"}, people(1, 2, None, name="old"))
    others = {file: file.stat().st_ino for file in tmp_path.glob("people/id=[1_]*/*")}
    write(options, people(2, 3, name="new"))
    write(options, people(1).clear())
    expected = [("old", 1), ("old", 1), ("new", 2), ("new", 3), ("old", None), ("old", None)]
    assert pl.read_parquet(tmp_path / "people").rows() == expected
    assert {file: file.stat().st_ino for file in others} == others
    with pytest.raises(PermanentError, match="the columns differ"):
        write(options, people(2).rename({"name": "title"}))


def test_a_partition_can_be_overwritten_as_a_folder_of_its_own(tmp_path):
    write(parquet(tmp_path, "people/", partition_by=["id"]), people(1, 2, name="old"))
    write(parquet(tmp_path, "people/id=2/", "overwrite"), pl.DataFrame({"name": ["new"]}))
    assert pl.read_parquet(tmp_path / "people").rows() == [("old", 1), ("new", 2)]


@pytest.mark.parametrize("mode", ["overwrite", "merge"])
@pytest.mark.parametrize("name", ["theirs.parquet", "2026/theirs.CSV"])
def test_a_folder_of_someone_elses_data_is_refused(tmp_path, mode, name):
    theirs = tmp_path / "people" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text("precious")
    with pytest.raises(PermanentError, match=f"did not write there, such as '{name}'"):
        write(parquet(tmp_path, "people/", mode), people(1))
    assert theirs.read_text() == "precious"


def test_a_folder_that_a_swap_would_harm_is_refused(tmp_path, monkeypatch):
    options = parquet(tmp_path, "people/", "overwrite", partition_by=["id"])
    write(options, people(1))
    (tmp_path / "people/id=1").rename(tmp_path / "archive")
    (tmp_path / "people/id=1").symlink_to(tmp_path / "archive")
    with pytest.raises(PermanentError, match="symbolic link"):
        write(options, people(2))
    monkeypatch.chdir(tmp_path / "people")
    with pytest.raises(PermanentError, match="working inside it"):
        write(options, people(2))
    assert len(names(tmp_path / "archive")) == 1


def test_overwrite_refuses_a_folder_that_holds_another_asset(tmp_path):
    write(parquet(tmp_path, "out/people/"), people(1))
    with pytest.raises(PermanentError, match="did not write there"):
        write(parquet(tmp_path, "out/", "overwrite"), people(2))


@pytest.mark.parametrize("partition_by", [[], ["name"]])
def test_a_folder_reads_plainly_with_other_tools(tmp_path, partition_by):
    options = parquet(tmp_path, "people/", "append", partition_by=partition_by)
    write(options, people(1, name="../a b"))
    write(options, people(2, name="c=d"))
    folder, expected = tmp_path / "people", [(1, "../a b"), (2, "c=d")]
    assert pl.read_parquet(folder).rows() == expected
    assert pl.from_arrow(pq.read_table(folder)).rows() == expected
    assert duckdb.sql(f"FROM '{folder}/**/*.parquet' ORDER BY id").fetchall() == expected


@pytest.mark.parametrize("partition_by", [[], ["name"]])
def test_no_rows_replace_the_old_and_keep_their_columns(tmp_path, partition_by):
    options = parquet(tmp_path, "people/", "overwrite", partition_by=partition_by)
    write(options, people(1))
    write(options, people(1).clear())
    assert pl.read_parquet(tmp_path / "people").to_dict(as_series=False) == {"id": [], "name": []}


def test_a_checkpoint_in_the_right_format_is_linked(tmp_path):
    checkpoint = tmp_path / "checkpoint.parquet"
    people(1).write_parquet(checkpoint)
    write(parquet(tmp_path, "people.parquet"), people(1), file=checkpoint)
    write({"plugin": "arrow", "path": tmp_path / "people.arrow"}, people(1), file=checkpoint)
    assert checkpoint.samefile(tmp_path / "people.parquet")
    assert pl.read_ipc(tmp_path / "people.arrow").equals(people(1))

    write(parquet(tmp_path, "people.parquet", "append"), people(1), file=checkpoint)
    assert (ids(tmp_path, "people.parquet"), ids(tmp_path, checkpoint.name)) == ([1, 1], [1])


def test_saving_over_one_output_does_not_change_another_of_the_same_rows(tmp_path):
    checkpoint = tmp_path / "checkpoint.parquet"
    people(1).write_parquet(checkpoint)
    for name in ("a.parquet", "b.parquet"):
        write(parquet(tmp_path, name), people(1), file=checkpoint)
    (tmp_path / "a.parquet").write_bytes(b"edited")
    assert ids(tmp_path, "b.parquet") == [1]


def test_a_checkpoint_on_another_device_is_copied(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if sys.platform == "linux" else None) as other:
        checkpoint = Path(other, "checkpoint.parquet")
        people(1).write_parquet(checkpoint)
        write(parquet(tmp_path, "people.parquet"), people(1), file=checkpoint)
        assert (tmp_path / "people.parquet").read_bytes() == checkpoint.read_bytes()


def test_overwrite_follows_a_link_and_keeps_a_private_file_private(tmp_path):
    write(parquet(tmp_path, "real.parquet"), people(1))
    (tmp_path / "real.parquet").chmod(0o600)
    (tmp_path / "link.parquet").symlink_to("real.parquet")
    sink = bind_sink("out", parquet(tmp_path, "link.parquet", "overwrite"))
    with sink.stage(Delivery(people(2).lazy(), None, "ab")) as staged:
        assert [path.stat().st_mode & 0o077 for path in tmp_path.glob(".*-staging")] == [0]
        staged.publish()
    assert ids(tmp_path, "real.parquet") == [2]
    assert (tmp_path / "real.parquet").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (people(2).rename({"name": "title"}), r"only in it: \['name'\].*new rows: \['title'\]"),
        (people(2).cast({"id": pl.String}), "column 'id' is Int64 there and String"),
    ],
)
def test_rows_of_another_shape_are_not_appended(tmp_path, shape, rows, fault):
    write(parquet(tmp_path, shape), people(1))
    with pytest.raises(PermanentError, match=fault):
        write(parquet(tmp_path, shape, "append"), rows)
    assert ids(tmp_path, shape) == [1]


@pytest.mark.parametrize(("rows", "count"), [(people(1, 7, 7), 2), (people(1, None), 1)])
def test_merge_refuses_keys_that_identify_no_single_row(tmp_path, rows, count):
    with pytest.raises(PermanentError, match=rf"in {count} of the rows the key \(id\)"):
        write(parquet(tmp_path, "people.parquet", "merge"), rows)


def test_a_path_of_the_wrong_kind_is_explained(tmp_path):
    write(parquet(tmp_path, "folder/"), people(1))
    write(parquet(tmp_path, "file"), people(1))
    for shape, advice in [
        ("folder", "ends in '/'"),
        ("file/", "remove the '/'"),
        ("file/x.parquet", "must be a folder"),
    ]:
        with pytest.raises(PermanentError, match=advice):
            write(parquet(tmp_path, shape, "overwrite"), people(2))

import asyncio
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from log.helpers import Number, wait_for, wait_until
from scale.orders import Order, profile_for
from servers import s3_client
from tailrace import (
    Extract,
    Input,
    InvalidDataAction,
    Load,
    MemoryTable,
    Output,
    Param,
    Pipeline,
    Profile,
    Resource,
    RunFailed,
    Runtime,
    Secret,
    Transformation,
    current,
    node,
)

pytestmark = pytest.mark.heavy


@pytest.fixture
def profile(on_dask):
    return Profile(**on_dask)


@pytest.fixture
def notes(tmp_path):
    """A file in which steps say what they did, whichever process they are in."""
    (file := tmp_path / "notes").touch()
    return file


def note(file, what):
    with file.open("a") as opened:
        print(what, file=opened)


def noted(file):
    return file.read_text().split()


def failures(result):
    return [event.error for event in result.events if event.type == "attempt_failed"]


@node
def whose(x: int) -> tuple[int, int, tuple[int, ...]]:
    return x, os.getpid(), current().item


def test_steps_and_items_run_on_workers_and_callbacks_here(profile):
    called_in = []
    flow = whose.each(limit=8).named(
        "spread", callbacks={"after_step": lambda context: called_in.append(os.getpid())}
    )
    value = flow.run(list(range(20)), profile=profile).value
    assert [(x, item) for x, _, item in value] == [(n, (n,)) for n in range(20)]
    assert len({pid for _, pid, _ in value} - {os.getpid()}) == 2
    assert set(called_in) == {os.getpid()}


def test_frames_travel_as_references(profile, dask_cluster):
    @node
    def make(height: int) -> pl.DataFrame:
        return pl.DataFrame({"n": range(height)})

    @node
    async def add_up(frame: pl.LazyFrame | pl.DataFrame, factor: Param[int]) -> int:
        await asyncio.sleep(0)
        return frame["n"].sum() * factor

    result = (make >> add_up).run(1_000_000, profile=profile, params={"factor": 2})
    assert result.value == 999_999_000_000
    made = next(event for event in result.events if event.type == "attempt_succeeded")
    assert made.files[0].size > 8_000_000
    assert len(made.value) < 200


def test_a_function_that_returns_an_awaitable_has_it_awaited(profile):
    step = node(lambda x: asyncio.sleep(0, x + 1), name="later")
    assert step.each(limit=50).run(list(range(50)), profile=profile).value == list(range(1, 51))


def dying(notes, times, **options):
    @node(**options)
    def fragile(x: int) -> int:
        note(notes, current().attempt)
        if current().attempt <= times:
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    return fragile


def test_a_killed_worker_is_a_recorded_crash_and_then_a_new_attempt(profile, notes):
    heard = []
    step = dying(notes, 1, on_failure=lambda context: heard.append(context.failure_category))
    with Runtime(profile) as runtime:
        result = runtime.run(step, 7)
        assert runtime.replay(result.run_id).value == result.value == 7
    assert [error.type for error in failures(result)] == ["WorkerLost"]
    assert (noted(notes), heard) == (["1", "2"], ["crashed"])


def test_an_unsafe_step_whose_worker_is_killed_never_runs_again(profile, notes):
    step = dying(notes, 1, idempotent=False, maximum_attempts=3)
    assert not step.run(7, profile=profile, raise_on_failure=False).success
    assert noted(notes) == ["1"]


def test_on_a_local_cluster_a_killed_worker_costs_only_the_item_that_it_had_begun(notes):
    @node
    def item(x: int) -> int:
        note(notes, x)
        if x == 1 and current().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    profile = Profile(execution={"executor": "dask", "workers": 1})
    result = item.each(limit=8).run(list(range(8)), profile=profile)
    assert result.value == list(range(8))
    # One that had ended, but whose result had not been collected, is a recorded crash too.
    assert len(noted(notes)) == 8 + len(failures(result))
    assert 1 <= len(failures(result)) < 8


def test_a_timeout_cancels_a_coroutine_on_its_worker(profile, notes):
    @node(timeout_seconds=0.2)
    async def hangs(x: int) -> int:
        try:
            await asyncio.Event().wait()
        finally:
            note(notes, "cancelled")

    with Runtime(profile) as runtime:
        result = runtime.run(hangs, 1, raise_on_failure=False)
        wait_until(lambda: noted(notes))
    assert [error.category for error in failures(result)] == ["timeout"]


def test_the_late_result_of_a_function_that_timed_out_is_dropped(profile, tmp_path):
    @node(timeout_seconds=2, maximum_attempts=2)
    def slow(x: int) -> int:
        if current().attempt == 1:
            wait_for(tmp_path / "retried")
        (tmp_path / "retried").touch()
        return current().attempt

    assert slow.run(1, profile=profile).value == 2


def test_time_in_the_queue_does_not_count_against_a_timeout(profile):
    @node(timeout_seconds=1.5)
    def nap(x: int) -> int:
        time.sleep(0.2)
        return x

    assert nap.each(limit=20).run(list(range(20)), profile=profile).success


def test_cancelling_stops_what_runs_and_what_is_queued(profile, notes):
    @node
    async def hangs(x: int) -> int:
        note(notes, "began")
        try:
            await asyncio.Event().wait()
        finally:
            note(notes, "cancelled")

    def cancel():
        wait_until(lambda: len(noted(notes)) == 2)
        runtime.cancel("r")

    with Runtime(profile) as runtime:
        threading.Thread(target=cancel, daemon=True).start()
        result = runtime.run(hangs.each(), list(range(8)), run_id="r", raise_on_failure=False)
        assert result.status == "cancelled"
        assert runtime.run(whose.each(), list(range(8))).success  # Both workers are free again.
    assert sorted(noted(notes)) == ["began"] * 2 + ["cancelled"] * 2


@pytest.mark.parametrize(("scope", "most_opened"), [("run", 6), ("runtime", 2)])
def test_resources_open_and_close_on_workers_with_their_secrets(profile, notes, scope, most_opened):
    def connect(token: str):
        note(notes, "open")
        yield len(token)
        note(notes, "close")

    @node
    def use(x: int, service: Resource[int]) -> int:
        return service

    binding = {"provider": connect, "scope": scope, "token": Secret.env("ONLY_ON_WORKERS")}
    result = use.each().run([0] * 6, profile=profile.replace(resources={"service": binding}))
    assert result.value == [len("marker-swordfish")] * 6
    assert most_opened // 2 <= noted(notes).count("open") <= most_opened
    assert noted(notes).count("open") == noted(notes).count("close")


def test_an_error_comes_back_classified_and_masked(profile):
    @node
    def leaks(x: int) -> int:
        raise KeyError(Secret.env("ONLY_ON_WORKERS").reveal())

    (error,) = failures(leaks.run(1, profile=profile, raise_on_failure=False))
    assert (error.type, error.message, error.category) == ("KeyError", "'***'", "bug")
    assert "in leaks" in error.traceback


def test_a_value_with_a_secret_that_the_worker_was_never_given_is_refused(profile):
    (token := Path("token").absolute()).write_text("marker-" + "bluefin")
    unused = {"provider": lambda token: token, "token": Secret.file(token)}
    result = node(lambda x: token.read_text()).run(
        1, profile=profile.replace(resources={"api": unused}), raise_on_failure=False
    )
    assert "bluefin" not in str(result.events)
    assert "contains a secret" in failures(result)[0].message


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_a_frame_with_a_secret_that_the_worker_was_never_given_is_refused_and_erased(
    profile, place, on_s3, s3_options, s3_bucket
):
    (token := Path("token").absolute()).write_text(secret := f"marker-in-{place}-frame")
    unused = {"provider": lambda token: token, "token": Secret.file(token)}
    profile = profile.replace(resources={"api": unused}, **(on_s3 if place == "bucket" else {}))
    leaks = node(lambda x: [pl.DataFrame({"cell": [x, token.read_text()]}) for _ in "ab"])

    result = leaks.run("a", profile=profile, raise_on_failure=False)

    assert "a frame in it contains a secret" in failures(result)[0].message
    client = s3_client(s3_options)
    keys = [it["Key"] for it in client.list_objects_v2(Bucket=s3_bucket).get("Contents", ())]
    stored = [client.get_object(Bucket=s3_bucket, Key=key)["Body"].read() for key in keys]
    stored += (file.read_bytes() for file in profile.state.rglob("*") if file.is_file())
    assert not any(secret.encode() in content for content in stored)


def test_a_step_that_uses_the_callers_own_object_stays_here(profile):
    @node
    def keep(x: int, kept: Resource[list]) -> None:
        kept.append(x)

    kept = []
    keep.run(1, profile=profile.replace(resources={"kept": {"value": kept}}))
    assert kept == [1]


def test_a_table_in_memory_is_read_here(profile):
    class Read(Pipeline):
        raw: Extract[Number] = Extract(asset="numbers")

    rows = pl.DataFrame({"n": [1, 2]})
    assets = {"numbers": {"plugin": "memory", "frame": MemoryTable(rows)}}
    assert Read.run(profile=profile.replace(assets=assets)).value["raw.result"].equals(rows)


def test_partitions_are_read_and_transformed_apart(on_dask, notes):
    class Count(Transformation):
        orders: Input[Order]
        result: Output[Order]

    @Count.implementation("python")
    def count(orders: list[Order]) -> list[Order]:
        note(notes, len(orders))
        return orders

    class Counting(Pipeline):
        raw: Extract[Order] = Extract(
            asset="orders", partitioned=True, on_invalid_data=lambda context: carry_on
        )
        counted = Count.step(orders=raw.valid, partitioned=True)

    carry_on = InvalidDataAction.continue_()
    result = Counting.run(profile=profile_for("dask", on_dask))
    assert sorted(noted(notes)) == ["0", "3", "4"]
    assert result.value["counted.result"]["id"].to_list() == [1, 2, 3, 4, 6, 7, 8]
    assert result.rejects("raw")["source_row"].to_list() == [4, 3]


def test_what_workers_staged_before_one_was_killed_is_never_published(on_dask, tmp_path):
    class Copy(Transformation):
        orders: Input[Order]
        result: Output[Order]

    @Copy.implementation("python")
    def copy(orders: list[Order]) -> list[Order]:
        assert not (tmp_path / "curated").exists()
        if current().attempt == 1 and len(orders) == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return orders

    class Copying(Pipeline):
        raw: Extract[Order] = Extract(asset="orders", partitioned=True)
        copied = Copy.step(orders=raw.valid, partitioned=True)
        curated = Load(input=copied.result, asset="curated")
        unread = Load(input=raw.invalid, asset="unread")

    profile = profile_for("dask", on_dask)
    curated = {"plugin": "parquet", "path": f"{tmp_path}/curated/", "write_mode": "append"}
    result = Copying.run(profile=profile.replace(assets={**profile.assets, "curated": curated}))
    assert [error.type for error in failures(result)] == ["WorkerLost"]
    assert pl.read_parquet(tmp_path / "curated")["id"].to_list() == [1, 2, 3, 4, 6, 7, 8]


@pytest.mark.parametrize("path", ["{folder}/*.csv", "incoming/{name}.csv"])
def test_a_worker_fills_params_into_a_path(profile, path):
    class Read(Pipeline):
        raw: Extract[Number] = Extract(asset="numbers", partitioned=True)

    (folder := Path("incoming").absolute()).mkdir()
    (folder / "a.csv").write_text("n\n1\n")
    params = {"folder": folder} if "folder" in path else {"name": "a"}
    profile = profile.replace(assets={"numbers": {"plugin": "csv", "path": path}})
    assert Read.run(profile=profile, params=params).value["raw.result"].rows() == [(1,)]


@pytest.mark.servers
def test_the_objects_of_a_bucket_are_read_apart(profile, s3_options, s3_bucket):
    class Read(Pipeline):
        raw: Extract[Number] = Extract(asset="numbers", partitioned=True)

    for n in range(3):
        s3_client(s3_options).put_object(Bucket=s3_bucket, Key=f"in/{n}.csv", Body=f"n\n{n}\n")
    numbers = {"plugin": "csv", "path": f"s3://{s3_bucket}/in/", **s3_options}
    result = Read.run(profile=profile.replace(assets={"numbers": numbers}))
    assert result.rows["raw"]["result"].valid.path.endswith(".partitions")
    assert result.value["raw.result"]["n"].to_list() == [0, 1, 2]


def test_a_variable_that_changes_between_runs_reaches_the_workers(profile):
    settings = {"rate": 1}
    step = node(lambda x: x * settings["rate"], name="convert")
    with Runtime(profile) as runtime:
        assert runtime.run(step, 2).value == 2
        settings["rate"] = 10
        assert runtime.run(step, 2).value == 20


def test_the_trace_continues_on_the_worker(profile):
    @node
    def trace_id(x: int) -> str:
        return hex(trace.get_current_span().get_span_context().trace_id)

    with TracerProvider().get_tracer("test").start_as_current_span("caller") as span:
        assert trace_id.run(1, profile=profile).value == hex(span.get_span_context().trace_id)


def test_what_cannot_be_sent_is_explained(profile):
    lock = threading.Lock()
    with pytest.raises(RunFailed, match=r"cannot be sent.*Make that object a resource"):
        node(lambda x: lock.locked(), name="locked").run(1, profile=profile)


def test_a_worker_with_older_code_refuses_the_step(profile, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "from tailrace import node\n@node\ndef version(x): return {}\n"
    (tmp_path / "deployed.py").write_text(source.format(1))
    deployed = importlib.import_module("deployed")
    assert deployed.version.each().run([0] * 20, profile=profile).value == [1] * 20
    (tmp_path / "deployed.py").write_text(source.format(22))
    with pytest.raises(RunFailed, match=r"another version of version\(\).*restart the workers"):
        importlib.reload(deployed).version.run(0, profile=profile)


def test_a_scheduler_that_does_not_answer_is_explained():
    import dask

    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RunFailed, match="No Dask scheduler answers"):
            whose.run(1, profile=Profile(execution={"executor": "dask", "scheduler": address}))


def test_the_loss_of_the_scheduler_fails_the_run_and_repeats_no_unsafe_step(notes):
    from tailrace.dask.local import local_cluster

    @node(idempotent=False)
    def hangs(x: int) -> None:
        note(notes, "began")
        time.sleep(3600)

    with ThreadPoolExecutor() as pool, local_cluster(1) as address:
        profile = Profile(execution={"executor": "dask", "scheduler": address, "grace_seconds": 1})
        running = pool.submit(hangs.run, 1, profile, raise_on_failure=False)
        wait_until(lambda: noted(notes))
    assert [error.category for error in failures(running.result())] == ["crashed"]
    assert noted(notes) == ["began"]


SCRIPT = """
from __future__ import annotations
import dataclasses, enum, os, msgspec
from typing import Annotated
from tailrace import *

class Size(enum.Enum):
    BIG = "big"

class Item(Data):
    n: Annotated[int, Meta(gt=0)]
    size: Size = Size.BIG

    def twice(self):
        return self.n * 2

class Box(msgspec.Struct, frozen=True):
    item: Item
    tags: list[str] = []

    def __post_init__(self):
        assert self.item.n < 9

@dataclasses.dataclass
class Label:
    pid: int

@node
def box(item: Item) -> Box:
    return Box(item)

@node
def label(given: Box) -> tuple[Box, Label]:
    assert isinstance(given, Box) and given.item.size is Size.BIG
    return box(Item(n=given.item.twice())), Label(os.getpid())

class Twice(Transformation):
    items: Input[Item]
    result: Output[Item]

@Twice.implementation("python")
def twice(items: list[Item]):
    return [Item(n=item.twice()) for item in items]

class Items(Pipeline):
    raw: Extract[Item] = Extract(asset="items")
    doubled = Twice.step(items=raw.valid)

assets = {"items": {"plugin": "csv", "path": "items.csv"}}
with Runtime(Profile(execution={"executor": "dask", "workers": 1}, assets=assets)) as runtime:
    boxed, labelled = runtime.run(box >> label, Item(n=2)).value
    assert boxed == Box(Item(n=4)) and labelled.pid != os.getpid()
    print(runtime.run((box >> label).each(), [Item(n=5)], raise_on_failure=False).status)
    print(runtime.run(Items).value["doubled.result"].rows(), labelled.pid, sep="\\n", flush=True)
    os.kill(os.getpid(), 9)
"""


def test_a_plain_script_needs_no_guard_and_its_cluster_dies_with_it():
    Path("script.py").write_text(SCRIPT)
    Path("items.csv").write_text("n\n1\n2\n")
    # This returns only when the cluster has closed the pipes too.
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stderr, done.stdout.splitlines()[:2]) == (
        "",
        ["failed", "[(2, 'big'), (4, 'big')]"],
    )
    assert not Path(f"/proc/{done.stdout.split()[-1]}/cwd").exists()

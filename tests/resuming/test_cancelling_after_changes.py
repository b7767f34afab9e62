"""Whatever has changed since a run's process died, it can be cancelled, and then resumed."""

from pathlib import Path

import pytest

from tailrace import (
    Cursor,
    Data,
    Extract,
    InvalidDataAction,
    Load,
    Pipeline,
    Profile,
    Resource,
    RunRefused,
    Runtime,
    node,
)
from tailrace.errors import LogError
from tailrace.log.sqlite import SqliteLog


class Row(Data):
    id: int


def die_at(monkeypatch, is_fatal):
    """The next commit that has such an event is the last. What it announces is not started."""
    append = SqliteLog.append

    def dying(log, events, moves=()):
        append(log, events, moves)
        if any(map(is_fatal, events)):
            monkeypatch.setattr(SqliteLog, "append", append)
            raise LogError("The process died.")

    monkeypatch.setattr(SqliteLog, "append", dying)


@pytest.fixture
def crash(monkeypatch):
    def crash(runtime, target, kind, step=None, run_id="r"):
        die_at(monkeypatch, lambda event: (event.type, event.step_id) == (kind, step))
        with pytest.raises(LogError):
            runtime.run(target, run_id=run_id)
        assert runtime.log.require(run_id).status == "interrupted"

    return crash


def rows(*changes):
    def extract(asset):
        return Extract[Row](
            asset=asset,
            cursor=Cursor.files(settle_seconds=0),
            on_invalid_data=lambda context: InvalidDataAction.quarantine("bad"),
        )

    raw, more = extract("in"), extract("more")
    steps = {"renamed" if "renamed" in changes else "raw": raw}
    steps["out"] = Load(input=raw.valid, asset="out")
    if "added" in changes:
        steps |= {"more": more, "copy": Load(input=more.valid, asset="copy")}
    return type("Rows", (Pipeline,), {**steps, "callbacks": {"on_success": lambda context: None}})


def profile(out="out"):
    assets = {name: {"plugin": "csv", "path": "in.csv"} for name in ("in", "more")}
    for name, file in {"out": out, "copy": "copy", "bad": "bad"}.items():
        assets[name] = {"plugin": "csv", "path": f"{file}.csv", "write_mode": "append"}
    return Profile(assets=assets)


@pytest.fixture
def runtime():
    Path("in.csv").write_text("id\n1\nx\n2\n")
    with Runtime(profile()) as runtime:
        yield runtime


@pytest.mark.parametrize("moment", [("callback_started", None), ("quarantine_started", "raw")])
@pytest.mark.parametrize("change", ["added", "renamed", "destination"])
def test_a_changed_pipeline_is_cancelled_and_moves_no_cursor(runtime, crash, change, moment):
    crash(runtime, rows(), *moment)
    with Runtime(profile("elsewhere" if change == "destination" else "out")) as changed:
        changed.cancel("r", rows(change))
    cancelled = runtime.replay("r")
    assert cancelled.status == "cancelled"
    assert not any(it.error and "Tailrace" not in it.error.type for it in cancelled.errors)
    assert runtime.resume("r", rows()).success
    assert runtime.run(rows()).rows["raw"]["result"].valid_count == 0
    assert Path("out.csv").read_text().split() == ["id", "1", "2"]
    assert len(Path("bad.csv").read_text().splitlines()) == 2


def test_a_cancel_leaves_the_cursor_to_the_run_that_took_it_over(runtime, crash):
    crash(runtime, rows(), "attempt_started", "raw")
    crash(runtime, rows(), "attempt_started", "out", run_id="next")
    runtime.cancel("r", rows())
    assert runtime.replay("r").status == "cancelled"
    assert not runtime.resume("next", rows()).has_warning("PMSTEP305")


def test_a_lost_checkpoint_does_not_stop_a_cancel_or_let_it_succeed(runtime, crash):
    crash(runtime, rows(), "callback_started")
    for file in Path(".tailrace").glob("*/*/*.*"):
        file.unlink()
    runtime.cancel("r", rows())
    assert runtime.replay("r").status == "cancelled"
    with pytest.raises(RunRefused, match="checkpoint is missing"):
        runtime.resume("r", rows())


def test_a_step_that_is_gone_can_still_finish_its_teardown(crash):
    def connection():
        yield []

    @node(region="all")
    def first(x, db: Resource[list]):
        pass

    flow = (first >> node(str, region="all")).named("flow")
    with Runtime(Profile(resources={"db": {"provider": connection, "scope": "region"}})) as runtime:
        crash(runtime, flow, "teardown_started", "first")
        runtime.cancel("r", node(str, region="all").named("flow"))
        assert runtime.replay("r").status == "cancelled"
        assert runtime.resume("r", flow).success


def test_a_step_that_was_rewired_is_still_owed_its_callback(runtime, crash):
    told = []
    last = node(str, on_success=lambda context: told.append(context.step_id))
    crash(runtime, last.named("flow"), "callback_started", "str")
    runtime.cancel("r", (node(repr) >> last).named("flow"))
    assert (runtime.replay("r").status, told) == ("cancelled", ["str"])


def test_a_cancel_that_dies_can_be_finished_and_repeats_nothing(runtime, crash, monkeypatch):
    charged = []

    def flow(price):
        charge = node(lambda x: charged.append(x), name="charge", idempotent=False)
        steps = node(price, name="price") >> charge >> node(str)
        return steps.named("flow", callbacks={"on_cancel": lambda context: None})

    crash(runtime, flow(lambda: 1), "attempt_started", "str")
    die_at(monkeypatch, lambda event: event.hook == "on_cancel")
    with pytest.raises(LogError):
        runtime.cancel("r", flow(lambda: 2))
    with pytest.raises(RunRefused, match="depends on 'price', whose code"):
        runtime.resume("r", flow(lambda: 2))
    assert runtime.resume("r", flow(lambda: 1), raise_on_failure=False).status == "cancelled"
    assert (runtime.resume("r", flow(lambda: 1)).success, charged) == (True, [1])


@pytest.mark.parametrize("moment", ["attempt_started", "wait_started", "teardown_started"])
def test_a_run_with_no_callbacks_to_call_is_cancelled_without_its_code(crash, faults, moment):
    resources = {"db": {"provider": list, "scope": "step"}}

    @node(maximum_attempts=2, retry_delay_seconds=0.001, before_step=lambda context: None)
    def step(db: Resource[list]):
        return 1

    faults.fail("step")
    with Runtime(Profile(resources=resources)) as runtime:
        crash(runtime, step, moment, "step")
        runtime.cancel("r")
        assert runtime.replay("r").status == "cancelled"
        assert runtime.resume("r", step).value == 1


def test_a_cancel_that_needs_the_code_says_what_for(runtime, crash):
    def tell(context):
        pass

    crash(runtime, node(str).named("flow", callbacks={"on_cancel": tell}), "attempt_started", "str")
    before = runtime.log.read("r")
    with pytest.raises(RunRefused, match=r"(?s)on_cancel callback tell\(\).*named\('flow'\)"):
        runtime.cancel("r")
    assert runtime.log.read("r") == before
    runtime.cancel("r", node(repr).named("flow"))
    assert runtime.prune(failed=True) == ["r"]

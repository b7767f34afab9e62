"""Cancelling a run whose process died must not forget what that run has done."""

from pathlib import Path

import pytest

from support import run_script

PRELUDE = """
import os, signal, sys
from pathlib import Path
from tailrace import *

def die_once(context=None):
    if not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)

def act(target, profile):
    with Runtime(profile) as runtime:
        try:
            if sys.argv[1] == "cancel":
                runtime.cancel("r", target)
                print(runtime.replay("r").status)
            else:
                result = runtime.run(target, run_id=sys.argv[1])
                print(result.status, result.value)
        except RunRefused:
            print("refused")
"""
APPENDS = """
class Row(Data):
    id: int
class Some(Transformation):
    rows: Input[Row]
    result: Output[Row]
@Some.implementation("polars")
def some(rows):
    return rows.head({most})
class Rows(Pipeline):
    raw = Extract[Row](asset="in", cursor={cursor})
    picked = Some.step(rows=raw.valid)
    out = Load(input=picked.result, asset="out", {hook}=die_once)
    callbacks = {{"on_success": die_once}}
assets = {{
    "in": {{"plugin": "csv", "path": "in.csv"}},
    "out": {{"plugin": "csv", "path": "out.csv", "write_mode": "append"}},
}}
act(Rows, Profile(assets=assets))
"""
CHARGES = """
@node
def amounts():
    return [1, {second}]
@node(idempotent=False, name={name!r})
def charge(amount):
    print("charged", amount, flush=True)
    return amount
@node
def total(charged):
    die_once()
    return sum(charged)
act((amounts >> charge.each(limit=1) >> total).named("bill", callbacks={hooks}), Profile())
"""


def appends(action, most=10, cursor=None, hook="on_success"):
    return run_script(PRELUDE + APPENDS.format(most=most, cursor=cursor, hook=hook), action)[1]


def charges(action, second=2, name="charge", hooks="{}"):
    return run_script(PRELUDE + CHARGES.format(second=second, name=name, hooks=hooks), action)[1]


@pytest.mark.parametrize(
    "options",
    [{}, {"hook": "on_failure"}, {"cursor": "Cursor.files(settle_seconds=0)"}],
    ids=["in the load's callback", "in the run's callback", "with a cursor"],
)
def test_an_append_that_is_out_of_date_is_still_not_repeated_unasked(options):
    Path("in.csv").write_text("id\n1\n2\n")
    appends("r", **options)
    assert appends("cancel", most=11, **options) == "cancelled\n"
    assert appends("next" if "cursor" in options else "r", most=11, **options) == "refused\n"
    assert appends("r", **options) == "succeeded None\n"
    assert Path("out.csv").read_text().split() == ["id", "1", "2"]


def test_recorded_values_outlast_an_edit_that_is_undone_and_todays_hooks_are_called():
    assert charges("r") == "charged 1\ncharged 2\n"
    hooks = "{'on_cancel': lambda context: print('told')}"
    assert charges("cancel", second=3, hooks=hooks) == "told\ncancelled\n"
    assert charges("r") == "succeeded 3\n"


def test_an_unsafe_step_that_was_renamed_is_still_known_to_have_run():
    charges("r")
    assert charges("cancel", name="bill") == "cancelled\n"
    assert charges("r", name="bill") == "refused\n"

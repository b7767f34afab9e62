"""A region's resources close as soon as none of its steps can still run."""

import pytest

from support import diagnostic, events_of
from tailrace import PermanentError, Profile, Resource, node, when


@pytest.fixture
def notes():
    return []


@pytest.fixture
def profile(notes):
    def connect():
        notes.append("open")
        yield "db"
        notes.append("close")

    resources = {"db": {"provider": connect, "scope": "region"}}
    return Profile(resources=resources, execution={"max_concurrency": 1})


@node(region="a")
def use(x, db: Resource[str]):
    if x == "bad":
        raise PermanentError
    return x


def choosing(answer, region):
    return node(lambda x: answer, name="test", region=region)


def test_a_failure_that_skips_the_rest_of_a_region_closes_it(notes, profile):
    (use >> node(str) >> use).each(limit=1).run(["bad", "bad"], profile, raise_on_failure=False)
    assert notes == ["open", "close"] * 2


@pytest.mark.parametrize("region", ["a", "other", None])
@pytest.mark.parametrize("arm", [use, node(str) >> use, when(bool, use).otherwise(use)])
@pytest.mark.parametrize("answer", [False, True])
def test_a_region_closes_once_whichever_arm_is_taken(notes, profile, region, arm, answer):
    later = node(lambda: notes.append("later"))
    (use >> when(choosing(answer, region), arm) >> later).run("x", profile)
    assert notes == ["open", "close", "later"]


def test_a_region_outlasts_an_arm_that_is_skipped_in_its_midst(notes, profile):
    (use >> when(choosing(False, "a"), use) >> use).run("x", profile)
    assert notes == ["open", "close"]


def test_a_region_closes_when_a_very_deep_arm_is_not_taken(notes, profile):
    arm = use
    for _ in range(1100):
        arm = when(bool, arm)
    (use >> arm >> node(lambda: notes.append("later"))).run("", profile)
    assert notes == ["open", "close", "later"]


def test_a_step_that_was_ruled_out_before_the_region_opened_does_not_hold_it(notes, profile):
    flow = ((node(lambda: 1 / 0) & use) >> use) & node(lambda: notes.append("z"))
    flow.run("x", profile, raise_on_failure=False)
    assert notes == ["open", "close", "z"]


@pytest.mark.parametrize("region", ["a", "other", None])
def test_work_that_a_region_failed_to_commit_early_is_done_again(region):
    faults = [OSError("cannot commit")]

    def connect():
        yield "db"
        if faults:
            raise faults.pop()

    profile = Profile(resources={"db": {"provider": connect, "scope": "region"}})
    flow = use >> when(choosing(False, region), use)
    failed = flow.run("x", profile, run_id="r", raise_on_failure=False)
    assert not failed.success and diagnostic(failed, "PMRESOURCE503").resource == "db"
    started = events_of(flow.run("x", profile, run_id="r"), "attempt_started")
    assert [event.step_id for event in started].count("use") == 2

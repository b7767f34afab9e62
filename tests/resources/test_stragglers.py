"""A thread cannot be stopped, so nothing may take a transaction from under it."""

import sqlite3
import threading
from contextlib import closing, nullcontext, suppress

import pytest

from support import eventually, run_script
from tailrace import Profile, Resource, Runtime, node


def pool():
    with closing(sqlite3.connect("a.db", isolation_level=None, check_same_thread=False)) as db:
        db.execute("create table if not exists ledger (entry)")
        yield [db]


def transaction(pool: Resource[list]):
    with pool[0] as db:
        db.execute("begin")
        yield db


def ledger():
    with closing(sqlite3.connect("a.db")) as db:
        return [entry for (entry,) in db.execute("select * from ledger")]


PROFILE = Profile(
    resources={
        "pool": {"provider": pool, "scope": "runtime"},
        "db": {"provider": transaction, "scope": "attempt"},
    },
    execution={"grace_seconds": 0.3},
)


def posting(between):
    @node
    def post(db: Resource[sqlite3.Connection]):
        db.execute("insert into ledger values ('debit')")
        between()
        db.execute("insert into ledger values ('credit')")

    return post


def test_a_cancelled_transaction_is_undone_whole_and_a_resume_waits_for_that():
    release = threading.Event()

    def cancel_once():
        if not release.is_set():
            runtime.cancel("r")
            release.wait(20)

    with Runtime(PROFILE) as runtime:
        post = posting(cancel_once)
        assert runtime.run(post, run_id="r", raise_on_failure=False).status == "cancelled"
        beside = runtime.run(post, run_id="r", raise_on_failure=False)
        assert "An earlier attempt is still writing" in beside.errors[0].message
        release.set()
        runtime.run(post, run_id="r")
    assert ledger() == ["debit", "credit"]


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_a_runtime_that_closes_leaves_a_thread_its_pool(error):
    release, notes = threading.Event(), []

    def connect():
        yield "db"
        notes.append("closed")

    @node
    def step(db: Resource[str]):
        runtime.cancel("r")
        release.wait(20)
        notes.append("still using")

    profile = PROFILE.replace(resources={"db": {"provider": connect, "scope": "runtime"}})
    with suppress(error) if error else nullcontext(), Runtime(profile) as runtime:
        runtime.run(step, run_id="r", raise_on_failure=False)
        if error:
            raise error
    release.set()
    eventually(lambda: len(notes) == 2)
    assert notes == ["still using", "closed"]


SCRIPT = """
import os, signal, sqlite3, time
from tailrace import Profile, Resource, node

def transaction():
    db = sqlite3.connect("a.db", isolation_level=None, check_same_thread=False)
    db.executescript("create table ledger (entry); begin")
    try:
        with db:
            yield db
    finally:
        time.sleep(0.2)

@node
def post(db: Resource[sqlite3.Connection]):
    os.kill(os.getpid(), signal.SIGTERM)
    WORK

resources = {"db": {"provider": transaction, "scope": SCOPE}}
post.run(None, Profile(resources=resources, execution={"grace_seconds": 0.4}))
"""


@pytest.mark.parametrize(
    ("scope", "work"),
    [
        ("run", "while True: db.execute('insert into ledger values (1)'); time.sleep(0.1)"),
        (
            "attempt",
            "db.executemany('insert into ledger values (?)', zip(map(time.sleep, [0.01] * 9999)))",
        ),
    ],
)
def test_nothing_is_written_between_the_last_close_and_the_exit(scope, work):
    script = SCRIPT.replace("SCOPE", repr(scope)).replace("WORK", work)
    assert run_script(script) == (143, "")
    assert ledger() == []

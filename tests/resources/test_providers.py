import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, Protocol

import pytest
import trio

from support import diagnostic, eventually
from tailrace import (
    Inject,
    NotificationClient,
    Profile,
    Resource,
    ResourceProvider,
    Runtime,
    SqlDatabase,
    TailraceError,
    TransientError,
    current,
    node,
)


@node
def use(db: Resource[str]):
    return db


def having(**resources):
    bindings = {
        name: each if isinstance(each, dict) else {"provider": each}
        for name, each in resources.items()
    }
    return Profile(resources=bindings)


def tracked(notes, name):
    def provider():
        notes.append(f"open {name}")
        yield name
        notes.append(f"close {name}")

    return provider


def forms(notes):
    def function(text):
        notes.append("closed")
        return text

    async def coroutine(text):
        return function(text)

    def generator(text):
        yield text
        notes.append("closed")

    async def async_generator(text):
        yield text
        notes.append("closed")

    class Manager:
        def __init__(self, text):
            self.text = text

        async def __aenter__(self):
            return self.text

        async def __aexit__(self, *error):
            notes.append("closed")

    decorated = (contextmanager(generator), asynccontextmanager(async_generator))
    return [function, coroutine, generator, async_generator, Manager, *decorated]


@pytest.mark.parametrize("form", range(7))
@pytest.mark.parametrize("caller", ["plain", "trio"])
def test_every_form_of_provider_opens_and_closes(form, caller):
    notes = []
    profile = having(db={"provider": forms(notes)[form], "text": "hello"})
    result = use.run(None, profile) if caller == "plain" else trio.run(use.arun, None, profile)
    assert (result.value, notes) == ("hello", ["closed"])


def test_a_resource_is_found_by_name_by_type_or_by_inject():
    class Cache(dict):
        pass

    @node
    def step(db: Resource[str], any_name: Resource[Cache], other: Annotated[str, Inject("db")]):
        return [db, any_name["k"], other]

    profile = having(db={"value": "x"}, cache={"provider": Cache, "k": 1})
    assert step.run(None, profile).value == ["x", 1, "x"]


def test_a_provider_can_be_a_dotted_path():
    profile = having(db={"provider": "textwrap.dedent", "text": "  a"})
    assert use.run(None, profile).value == "a"


def test_a_dependency_outlasts_its_dependant_and_each_closes_once():
    notes = []

    async def session(engine: Resource[str]):
        notes.append(f"open session on {engine}")
        yield "session"
        await asyncio.sleep(0.01)
        notes.append("close session")

    (use & use).run(None, having(db=session, engine=tracked(notes, "engine")))
    assert notes == ["open engine", "open session on engine", "close session", "close engine"]


@pytest.mark.parametrize(
    ("scope", "opened"), [("runtime", 1), ("run", 2), ("region", 4), ("step", 6), ("attempt", 8)]
)
def test_a_resource_is_shared_only_within_its_scope(scope, opened):
    notes = []

    @node(maximum_attempts=2, region="a")
    def flaky(db: Resource[str]):
        if current().attempt == 1:
            raise TransientError

    flow = flaky >> node(use, region="a") >> node(use, region="b")
    with Runtime(having(db={"provider": tracked(notes, "db"), "scope": scope})) as runtime:
        runtime.run(flow)
        runtime.run(flow)
        assert len(notes) == 2 * opened - (scope == "runtime")
    assert notes == ["open db", "close db"] * opened


def test_a_failed_attempt_rolls_its_transaction_back():
    def transaction():
        with closing(sqlite3.connect("x.db", check_same_thread=False)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS t (attempt)")
            yield db

    @node(maximum_attempts=2)
    def insert(db: Resource[sqlite3.Connection]):
        db.execute("INSERT INTO t VALUES (?)", (current().attempt,))
        if current().attempt == 1:
            raise TransientError

    insert.run(None, having(db={"provider": transaction, "scope": "attempt"}))
    with closing(sqlite3.connect("x.db")) as db:
        assert db.execute("SELECT * FROM t").fetchall() == [(2,)]


def failing_to_close():
    yield "db"
    raise OSError("cannot commit")


@pytest.mark.parametrize("scope", ["run", "step", "attempt"])
def test_a_failed_teardown_fails_the_run_and_the_others_still_close(scope):
    notes = []

    @node
    def step(first: Resource[str], db: Resource[str]): ...

    profile = having(
        first={"provider": tracked(notes, "first"), "scope": scope},
        db={"provider": failing_to_close, "scope": scope},
    )
    (error,) = step.run(None, profile, raise_on_failure=False).errors
    assert (error.resource, error.provider) == ("db", "failing_to_close")
    assert "cannot commit" in error.message
    assert notes == ["open first", "close first"]


@pytest.mark.parametrize("scope", ["runtime", "run", "step", "attempt"])
def test_a_steps_own_error_stays_the_primary_one(scope):
    @node
    def step(db: Resource[str]):
        raise ValueError("mine")

    profile = having(db={"provider": failing_to_close, "scope": scope})
    errors = step.run(None, profile, raise_on_failure=False).errors
    assert errors[0].error.message == "mine"
    assert "cannot commit" in errors[-1].message


def test_a_pooled_resource_that_fails_to_close_is_reported():
    profile = having(db={"provider": failing_to_close, "scope": "runtime"})
    with pytest.raises(TailraceError, match="Closing 'db' failed"), Runtime(profile) as runtime:
        runtime.run(use)
    with pytest.raises(ZeroDivisionError, match="cannot commit"), Runtime(profile) as runtime:
        assert runtime.run(use).value and 1 / 0


def test_a_provider_that_fails_is_named_and_tried_again_with_the_step():
    tries = []

    def connect():
        tries.append(1)
        raise ConnectionRefusedError("refused")

    step = node(use, maximum_attempts=2)
    found = diagnostic(step.run(None, having(db=connect), raise_on_failure=False), "PMRESOURCE502")
    assert (found.resource, found.provider, found.step_id) == ("db", "connect", "use")
    assert (found.error.type, len(tries)) == ("ConnectionRefusedError", 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_dead_warehouse_cannot_block_its_own_alert(is_async):
    sent, tries = [], []

    def connect():
        tries.append(1)
        raise ConnectionRefusedError

    async def chat():
        yield sent

    def alert(context):
        context.chat.append(context.error.resource)

    async def alert_async(context):
        alert(context)

    step = node(use, on_failure=alert_async if is_async else alert)
    step.run(None, having(db=connect, chat=chat), raise_on_failure=False)
    assert (sent, tries) == (["db"], [1])


def test_an_override_applies_to_later_runs():
    with Runtime(having(db={"provider": lambda: "real", "scope": "runtime"})) as runtime:
        assert runtime.run(use).value == "real"
        runtime.override_resource("db", provider=lambda: "test")
        assert runtime.run(use).value == "test"


class Pool(ResourceProvider):
    name, version, capabilities = "pool", "1.0", {"pooling"}

    def resolve(self, resource_type, binding, context):
        yield f"{context.name} of {binding['size']}"

    async def check_health(self, resource):
        return "0" not in resource


def test_the_class_form_has_capabilities_and_a_health_check():
    assert use.run(None, having(db={"provider": Pool, "size": 2})).value == "db of 2"
    sick = use.run(None, having(db={"provider": Pool, "size": 0}), raise_on_failure=False)
    assert diagnostic(sick, "PMRESOURCE502").provider == "pool 1.0"

    @node
    def demanding(db: Annotated[str, Inject(requires=["pooling", "transactions"])]): ...

    found = diagnostic(demanding.validate(having(db=Pool)), "PMRESOURCE501")
    assert "must be capable of transactions" in found.message


def test_a_provider_class_is_told_the_type_that_its_askers_agree_on():
    class Told(ResourceProvider):
        def resolve(self, resource_type, binding, context):
            return resource_type.__name__

    class Declared(Told):
        resource_type = dict

    @node
    def other(value, db: Resource[bytes]):
        return db

    @node
    def untyped(value, db: Resource[Any]):
        return db

    assert use.run(None, having(db=Told)).value == "str"
    assert (untyped >> other).run(None, having(db=Told)).value == "bytes"
    assert (use >> other).run(None, having(db=Told)).value == "Any"
    assert use.run(None, having(db=Declared)).value == "dict"


def test_a_provider_class_may_depend_on_other_resources():
    notes = []

    class Sessions(ResourceProvider):
        def resolve(self, resource_type, binding, context, engine: Resource[str]):
            yield f"{binding['user']} on {engine}"
            notes.append("close session")

    profile = having(db={"provider": Sessions, "user": "etl"}, engine=tracked(notes, "engine"))
    assert use.run(None, profile).value == "etl on engine"
    assert notes == ["open engine", "close session", "close engine"]


def test_a_package_offers_a_provider_by_an_entry_point(monkeypatch):
    Path("offer-1.dist-info").mkdir()
    Path("offer-1.dist-info/METADATA").write_text("Name: offer\nVersion: 1\n")
    Path("offer-1.dist-info/entry_points.txt").write_text(
        "[tailrace.providers]\ndedented = textwrap:dedent\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert use.run(None, having(db={"provider": "dedented", "text": " a"})).value == "a"


class Notifier(Protocol):
    def send(self, channel, message): ...


@pytest.mark.parametrize("kind", [NotificationClient, Notifier, object])
def test_a_built_in_provider_fits_its_type_or_a_protocol_and_a_stand_in_fits_any(kind):
    @node
    def step(chat: Resource[kind], db: Resource[SqlDatabase]): ...

    assert step.run(None, having(chat="console-notifications", db=dict)).success


class Sized(Pool):
    def __init__(self, size): ...


def needs_a(a: Resource[str]): ...
def needs_db(db: Resource[str]): ...


@pytest.mark.parametrize(
    ("profile", "fault"),
    [
        (having(db=needs_a, a=needs_db), "cycle: a -> db -> a"),
        (having(db=needs_a, a={"provider": str, "scope": "step"}), "would outlive"),
        (having(db="console-notification"), "Did you mean 'console-notifications'"),
        (having(db={"provider": lambda size: 1}), "needs the option 'size'"),
        (having(db={"provider": lambda size=1: 1, "sise": 2}), "Did you mean 'size'"),
        (having(db={"provider": str, "scope": "steps"}), "Did you mean 'step'"),
        (having(db="console-notifications"), "takes db as str, and the provider"),
        (having(db={"provider": "env-secrets", "health_check": True}), "'env-secrets' has none"),
        (having(db={"provider": Sized, "size": 1}), "bind an instance"),
        (having(bd={"value": 1}), "has none of that name or type"),
    ],
)
def test_validate_finds_what_is_wrong_with_resources(profile, fault):
    (error,) = use.validate(profile).errors
    assert error.code == "PMRESOURCE501" and fault in str(error)


def test_an_async_resource_outlasts_a_thread_that_timed_out():
    notes, release = [], threading.Event()

    async def connect():
        yield "db"
        notes.append("closed")

    @node(timeout_seconds=0.5)
    def slow(db: Resource[str]):
        release.wait(20)
        notes.append("still using")

    slow.run(None, having(db=connect), raise_on_failure=False)
    release.set()
    eventually(lambda: len(notes) == 2)
    assert notes == ["still using", "closed"]


def test_what_is_built_on_an_async_pool_is_not_shared_between_loops():
    async def pool():
        return asyncio.get_running_loop()

    def repository(pool: Resource[object]):
        return pool

    @node
    async def is_usable(db: Resource[object]):
        return db is asyncio.get_running_loop()

    profile = having(
        db={"provider": repository, "scope": "runtime"}, pool={"provider": pool, "scope": "runtime"}
    )
    with Runtime(profile) as runtime:
        assert [asyncio.run(runtime.arun(is_usable)).value for _ in range(2)] == [True, True]


def test_an_async_callback_opens_only_what_it_takes_from_its_context():
    notes = []

    class Settings:
        db = "a name"

    async def alert(context):
        notes.append(Settings.db)

    node(lambda: 1, on_success=alert).run(None, having(db=tracked(notes, "db")))
    assert notes == ["a name"]

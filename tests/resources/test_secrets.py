"""Neither a secret nor a cell of data reaches anything that Tailrace records or prints."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pytest

from tailrace import Profile, Resource, RunFailed, Secret, node

MARKER = 'm4rk/er "s3cr&t" é'
FORMS = [MARKER, quote(MARKER, safe=""), repr(MARKER.encode()), MARKER.encode().hex()]
FORMS += [repr(json.dumps(MARKER))]
FORMS += [base64.b64encode(f"{user}:{MARKER}".encode()).decode() for user in ("a", "ab", "abc")]


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("MARKER", MARKER)


def connecting(provider, secret=None):
    return Profile(resources={"db": {"provider": provider, "key": secret or Secret.env("MARKER")}})


@node
def use(db: Resource[str]):
    return len(db)


def recorded():
    return b"".join(path.read_bytes() for path in Path(".tailrace").rglob("*") if path.is_file())


@pytest.mark.parametrize("form", FORMS)
def test_a_failing_provider_leaks_nothing(form, capfd):
    def connect(key: str):
        raise RuntimeError(f"refused {form} here") from ValueError(key)

    contexts = []

    def alert(context):
        contexts.append(context)
        context.chat.send("alerts", f"{context.error} {MARKER}")

    profile = connecting(connect).replace(resources={"chat": {"provider": "console-notifications"}})
    with pytest.raises(RunFailed, match=r"refused .{0,8}\*\*\*.{0,4} here") as raised:
        node(use, on_failure=alert).run(None, profile)

    result = raised.value.result
    shown = f"{raised.value} {result.diagnostics} {result.events} {contexts} {capfd.readouterr()}"
    assert raised.value.__cause__ is raised.value.__context__ is None
    for trace in ("s3cr", form):
        assert trace not in shown and trace.encode() not in recorded()


def test_a_secret_arrives_as_its_parameter_asks():
    def as_secret(key: Secret):
        assert MARKER not in repr(key)
        return key.reveal()

    def as_text(key: str):
        return key

    Path("key").write_text(f"{MARKER}\n")
    for provider in (as_secret, as_text, lambda key: key.reveal()):
        assert use.run(None, connecting(provider, Secret.file("key"))).value == len(MARKER)


@pytest.mark.parametrize("wrap", [lambda key: {"k": [key]}, lambda key: pl.DataFrame({"k": [key]})])
def test_a_value_that_contains_a_secret_is_refused(wrap):
    @node
    def leak(db: Resource[str]):
        return wrap(str(db))

    with pytest.raises(RunFailed, match="contains a secret"):
        leak.run(None, connecting(lambda key: key))
    assert b"s3cr" not in recorded()


def test_a_missing_secret_says_what_to_set():
    with pytest.raises(RunFailed, match="Set the environment variable ABSENT_KEY"):
        use.run(None, connecting(lambda key: key, Secret.env("ABSENT_KEY")))


def test_the_cells_that_an_engine_quotes_are_masked():
    cell = "-".join(["078", "05", "1120"])
    result = node(lambda: pl.Series([cell]).cast(pl.Int64)).run(raise_on_failure=False)
    assert "<value>" in result.errors[0].message
    assert cell.encode() not in recorded()


def test_a_secret_is_masked_before_its_provider_has_opened(monkeypatch):
    monkeypatch.setenv("EARLY", "-".join(["not", "yet", "revealed"]))

    @node
    def quote_it():
        raise ValueError(os.environ["EARLY"])

    profile = connecting(lambda key: key, Secret.env("EARLY"))
    assert (quote_it >> use).run(None, profile, raise_on_failure=False).errors[
        0
    ].error.message == "***"


REVEALED_AT_ONCE = """
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from tailrace.secrets import MASK, Secret, mask

def reveal(name):
    together.wait()
    return mask(Secret.env(name).reveal())

sys.setswitchinterval(1e-5)
together = threading.Barrier(8)
secrets = {f"KEY_{n}": os.urandom(12).hex() for n in range(40)}
os.environ.update(secrets)
with ThreadPoolExecutor(8) as pool:
    assert {*pool.map(reveal, secrets)} == {MASK}
assert {*map(mask, secrets.values())} == {MASK}
"""


def test_secrets_that_threads_reveal_at_once_are_all_masked():
    # In a process of its own, since a process never forgets a secret.
    subprocess.run([sys.executable, "-c", REVEALED_AT_ONCE], check=True, timeout=60)

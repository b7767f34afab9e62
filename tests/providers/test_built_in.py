"""The providers that need no network, and what all of them have in common."""

import asyncio
import subprocess
import sys
from pkgutil import resolve_name
from typing import get_type_hints

import pytest

from tailrace.errors import ConfigurationError
from tailrace.providers import BUILT_IN, Measurement
from tailrace.providers.metrics import in_memory_metrics
from tailrace.providers.notifications import console_notifications
from tailrace.providers.secrets import env_secrets, file_secrets
from tailrace.secrets import mask


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_provider_says_what_it_gives(name):
    try:
        provider = resolve_name(BUILT_IN[name])
    except ConfigurationError as error:  # These two extras are not among the tests' dependencies.
        assert name in ("kafka", "spark")
        assert "pip install 'tailrace[" in str(error)
    else:
        assert "return" in get_type_hints(provider)


def test_importing_and_binding_load_no_engine_and_no_driver():
    script = """
import sys, tailrace.providers, tailrace.inbox
from tailrace.assets import bind_sink
bind_sink("a", {"plugin": "csv", "path": "s3://bucket/a.csv"})
bind_sink("b", {"plugin": "sql", "url": "***", "table": "b"})
heavy = {"polars", "pyarrow", "psycopg", "sqlalchemy", "httpx", "redis", "botocore"}
print(*heavy & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_coroutines_and_plain_functions_both_notify_and_publish(run, capsys):
    notifications, metrics = console_notifications(), in_memory_metrics()

    async def main():
        await notifications.send(channel="ops", message="awaited")
        await metrics.publish("rows", 2, tags={"step": "a"})

    run(main)
    assert notifications.send(channel="ops", message="called") is None
    metrics.publish("rows")
    assert capsys.readouterr().out == "[ops] awaited\n[ops] called\n"
    assert metrics.published == [Measurement("rows", 2, {"step": "a"}), Measurement("rows", 1, {})]
    assert metrics.total("rows") == 3


def test_a_send_can_be_an_asyncio_task(capsys):
    async def main():
        await asyncio.create_task(console_notifications(stream="stderr").send("ops", "hello"))

    asyncio.run(main())
    assert capsys.readouterr().err == "[ops] hello\n"


def test_the_console_shows_no_secret_and_obeys_no_control_character(capsys, monkeypatch):
    monkeypatch.setenv("APP_TOKEN", "marker-console")
    token = env_secrets(prefix="APP_").get("TOKEN").reveal()
    console_notifications().send("ops", f"{token}\x1b[2J\r\n[ops] forged")
    assert capsys.readouterr().out == "[ops] ***[2J\n    [ops] forged\n"


def test_file_secrets_come_only_from_their_folder(tmp_path):
    (tmp_path / "token").write_text("marker-file\n")
    store = file_secrets(path=tmp_path)
    assert store.get("token").reveal() == "marker-file"
    assert mask("marker-file") == "***"
    for name in ("../token", str(tmp_path / "token")):
        with pytest.raises(ConfigurationError, match="is outside"):
            store.get(name)
    with pytest.raises(ConfigurationError, match="is not a folder"):
        file_secrets(path=tmp_path / "token")

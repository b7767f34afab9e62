"""The HTTP client and the webhook, against servers on loopback."""

import logging
import traceback
from contextlib import contextmanager

import pytest

from servers import free_port
from tailrace.errors import ConfigurationError, PermanentError, TransientError
from tailrace.providers import http, webhook
from tailrace.secrets import Secret
from tailrace.whereabouts import CURRENT, Current

open_http = contextmanager(http.http)
open_webhook = contextmanager(webhook.webhook_notifications)


@contextmanager
def in_callback(event_id):
    token = CURRENT.set(Current("pipeline", "run", "step", (), 1, event_id))
    yield
    CURRENT.reset(token)


def test_the_client_serves_plain_functions_and_coroutines(serve, run):
    server = serve((201, {}))
    with open_http(base_url=server.url, headers={"X-Team": "data"}) as client:
        assert run(lambda: client.apost("/a", json=[1])).status_code == 201
        assert client.get("/b").status_code == 200
    seen = [(r.method, r.headers["X-Team"], r.json) for r in server.requests]
    assert seen == [("POST", "data", [1]), ("GET", "data", 0)]


@pytest.mark.parametrize("option", ["base_url", "allowed_hosts"])
def test_a_redirect_cannot_leave_the_allowed_hosts(serve, option):
    outside = serve()
    inside = serve((302, {"Location": "/next"}), (302, {"Location": outside.url}))
    options = {option: inside.url if option == "base_url" else [inside.host]}
    with open_http(**options) as client:
        for url in (inside.url, outside.url):
            with pytest.raises(PermanentError, match=f"{outside.host} was not sent.*allowed_hosts"):
                client.get(url)
    assert (len(inside.requests), outside.requests) == (2, [])


@pytest.mark.parametrize(
    ("entry", "admitted"),
    [("127.0.0.1", True), ("localhost", False), ("*.127.0.0.1", False), ("127.0.0.11", False)],
)
def test_an_allowed_host_is_matched_whole(serve, entry, admitted):
    server = serve()
    with open_http(allowed_hosts=[entry]) as client:
        try:
            client.get(server.url)
        except PermanentError:
            assert not admitted
    assert len(server.requests) == admitted


def test_a_redirect_to_another_host_leaves_the_headers_behind(serve):
    other = serve()
    first = serve((302, {"Location": "/next"}), (302, {"Location": other.url}))
    with open_http(headers={"X-Api-Key": "key"}) as client:
        assert client.get(first.url).is_success
    assert [r.headers["X-Api-Key"] for r in first.requests + other.requests] == ["key", "key", None]


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        (["http://127.0.0.1/"], "no scheme and no path"),
        ("127.0.0.1", "must be a list"),
        (["localhost"], "own host, 127.0.0.1:.*is not in"),
    ],
)
def test_hosts_that_cannot_be_meant_are_refused_on_opening(serve, hosts, message):
    with pytest.raises(ConfigurationError, match=message):
        next(webhook.webhook_notifications(url=serve().url, allowed_hosts=hosts))


def test_each_send_of_a_callback_has_its_own_key_and_the_same_one_when_repeated(serve, run):
    server = serve()
    with open_webhook(url=server.url) as client:

        async def main():
            with in_callback("event"):
                await client.send(channel="ops", message="one")
                await client.send(channel="ops", message="one")

        run(main)
        with in_callback("event"):
            client.send(channel="ops", message="one")
    assert [r.headers["Idempotency-Key"] for r in server.requests] == ["event", "event-2", "event"]
    assert server.requests[0].json == {"channel": "ops", "message": "one"}


@pytest.mark.parametrize(
    ("status", "error"),
    [(503, TransientError), (429, TransientError), (404, PermanentError), (302, PermanentError)],
)
def test_an_answer_that_is_not_a_success_is_an_error(serve, status, error):
    server = serve((status, {"Location": "/elsewhere"}))
    with (
        open_webhook(url=f"{server.url}/marker-path") as client,
        pytest.raises(error, match=f"answered {status}") as raised,
    ):
        client.send("ops", "hello")
    assert "marker-path" not in str(raised.value)


def test_a_webhook_follows_a_redirect_only_to_an_allowed_host(serve):
    other = serve()
    first = serve(*[(307, {"Location": other.url})] * 2)
    with open_webhook(url=first.url) as client, pytest.raises(PermanentError, match="not allowed"):
        client.send("ops", "refused")
    with open_webhook(url=first.url, allowed_hosts=[first.host, other.host]) as client:
        client.send("ops", "followed")
    assert [request.json["message"] for request in other.requests] == ["followed"]


def test_a_secret_url_reaches_neither_an_error_nor_the_logging_module(serve, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "httpx")
    monkeypatch.setenv("HOOK", f"{serve().url}/marker-hook")
    with open_http() as client:
        client.post(Secret.env("HOOK").reveal())
    with open_webhook(url=f"{serve().url}/marker-hook") as client:
        client.send("ops", "hello")
    dead = f"http://127.0.0.1:{free_port()}/marker-hook"
    with open_webhook(url=dead) as client, pytest.raises(ConnectionError) as raised:
        client.send("ops", "hello")
    assert "POST ***" in caplog.text
    assert "marker-hook" not in caplog.text + "".join(traceback.format_exception(raised.value))

import socket
from pathlib import Path

import httpx
import pytest

from export import scenes
from servers import postgresql_server, postgresql_url  # noqa: F401
from tailrace import node


def log_bytes():
    return [file.read_bytes() for file in Path(".tailrace").glob("log.db")]


@pytest.fixture
def client():
    node(lambda: 1, name="fine").run(run_id="../a b&c")
    node(lambda: 1 / 0, name="faulty").run(run_id="bad", raise_on_failure=False)
    with scenes.ui() as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield client


def test_it_lists_runs_and_serves_their_reports(client):
    assert "/run?id=..%2Fa+b%26c" in client.get("/").text
    assert "fine" in client.get("/run?id=..%2Fa+b%26c").text
    assert "ZeroDivisionError" in client.get("/run?id=bad").text
    failed = client.get("/?status=failed").text
    assert "id=bad" in failed and ">fine<" not in failed
    assert client.get("/run?id=none").status_code == client.get("/log.db").status_code == 404

    tag = client.get("/").text.partition('data-tag="')[2].partition('"')[0]
    unless_same = {"If-None-Match": f'"{tag}"'}
    assert client.get("/", headers=unless_same).status_code == 304
    node(lambda: 1).run(run_id="newer")
    assert "newer" in client.get("/", headers=unless_same).text


def test_it_only_reads_and_only_for_this_machine(client):
    before = log_bytes()
    assert client.base_url.host == "127.0.0.1"
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", ""):
        refused = client.get("/", headers={"Host": host})
        assert refused.status_code == 403
        assert "faulty" not in refused.text
    assert client.get("/", headers={"Host": "localhost:9000"}).status_code == 200
    for method in ("POST", "PUT", "DELETE"):
        assert client.request(method, "/run?id=bad").status_code == 501
    assert log_bytes() == before


def test_a_port_in_use_is_explained():
    node(lambda: 1).run()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = scenes.tailrace("ui", "--port", str(taken.getsockname()[1]))
    assert "Choose another with --port" in refused.output
    assert refused.exit_code == 2


@pytest.mark.servers
def test_it_serves_a_postgresql_log_without_showing_its_address(postgresql_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("TAILRACE_LOG", postgresql_url)
    with (
        scenes.live_run(),
        scenes.ui() as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert "/run?id=live" in client.get("/?status=running").text
        page = client.get("/run?id=live").text
    assert "tailrace cancel live --log URL" in page
    assert "postgresql://" not in page

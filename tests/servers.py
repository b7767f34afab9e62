"""Fixtures that start real servers on loopback. `.ci/servers` installs the programs.

Import them into a conftest.py, and mark each test that uses one `servers`.
A server lasts for the test session; each test gets an empty database or bucket of its own.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import uuid4

import pytest

PASSWORD = "marker-hunter2"


def find_program(name):
    prefix = Path(os.environ.get("TAILRACE_SERVERS", Path.home() / ".cache/tailrace-servers"))
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), prefix / "bin"]
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or pytest.fail(f"{name} is not installed. Run .ci/servers.", pytrace=False)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, probe, stop=signal.SIGKILL, **options):
    """Run a server for the block, which starts when `probe` no longer raises."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while True:
                try:
                    probe()
                    break
                except Exception as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        pytest.fail(f"{command[0]} did not start: {error}\n{log.read()}")
                    time.sleep(0.05)
            yield
        finally:
            server.send_signal(stop)


@contextmanager
def postgresql():
    """Yields the URL of the server, without a database."""
    import psycopg

    initdb, postgres, port = find_program("initdb"), find_program("postgres"), free_port()
    url = f"postgresql://tailrace:{PASSWORD}@127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        process = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            process["user"] = "nobody"
            for path in (folder, f"{folder}/password"):
                shutil.chown(path, "nobody")
        setup = "-D data -U tailrace --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N"
        subprocess.run([initdb, *setup.split()], check=True, stdout=subprocess.DEVNULL, **process)
        with running(
            [postgres, "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"],
            lambda: psycopg.connect(f"{url}/postgres").close(),
            stop=signal.SIGQUIT,
            **process,
        ):
            yield url


@contextmanager
def s3():
    """Yields the connection options of an asset."""
    port = free_port()
    options = {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "region": "us-east-1",
        "access_key_id": "tailrace-tests",
        "secret_access_key": PASSWORD,
    }
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        environment = {
            "HOME": folder,
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": options["access_key_id"],
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [find_program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
        with (
            closing(s3_client(options)) as client,
            running([*command, f"{folder}/data"], client.list_buckets, env=environment),
        ):
            yield options


def s3_client(options):
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=options["endpoint_url"],
        region_name=options["region"],
        aws_access_key_id=options["access_key_id"],
        aws_secret_access_key=options["secret_access_key"],
    )


@pytest.fixture(scope="session")
def postgresql_server():
    with postgresql() as url:
        yield url


@pytest.fixture
def postgresql_url(postgresql_server):
    import psycopg

    name = f"test_{uuid4().hex}"
    with psycopg.connect(f"{postgresql_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgresql_server}/{name}"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/warehouse.db"
    return request.getfixturevalue("postgresql_url")


@pytest.fixture(scope="session")
def redis_server():
    import redis

    port = free_port()
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
    command = [find_program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with (
        redis.Redis.from_url(url) as client,
        running([*command, "--requirepass", PASSWORD], client.ping),
    ):
        yield url, client


@pytest.fixture
def redis_url(redis_server):
    url, client = redis_server
    client.flushall()
    return url


@pytest.fixture(scope="session")
def s3_options():
    with s3() as options:
        yield options


@pytest.fixture
def s3_bucket(s3_options):
    """The name of an empty bucket, on the server that `s3_options` reaches."""
    name = f"test-{uuid4().hex}"
    s3_client(s3_options).create_bucket(Bucket=name)
    return name

import os
import sys
from pathlib import Path

import pytest

COMMANDS = {
    "export": ("events", "jan", "--export"),
    "report": ("report", "jan", "-o"),
    "page": ("plan", "jobs.py", "--html"),
    "diagram": ("plan", "jobs.py", "--mermaid"),
}


@pytest.fixture(autouse=True)
def ran(tailrace):
    tailrace("run", "jobs.py", "--run-id", "jan")


@pytest.mark.parametrize("kind", COMMANDS)
def test_only_an_earlier_output_of_the_same_kind_is_replaced(tailrace, kind):
    for name, command in COMMANDS.items():
        tailrace(*command, name)
    Path("mine.mmd").write_text("flowchart LR\n    a --> b\n")
    Path("mine.html").write_text("<!doctype html>\n<p>Mine")

    for name in ("jobs.py", ".tailrace/log.db", "mine.mmd", "mine.html", *COMMANDS.keys() - {kind}):
        before = Path(name).read_bytes()
        assert "is there already" in tailrace(*COMMANDS[kind], name, status=2).stderr
        assert Path(name).read_bytes() == before

    own = Path(kind).read_bytes()
    Path(kind).write_bytes(own.replace(b"\n", b"\r\n") + b"older")
    Path("empty").touch()
    for name in (kind, "empty"):
        tailrace(*COMMANDS[kind], name)
        assert Path(name).read_bytes() == own


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such links, modes or pipes.")
def test_links_modes_and_pipes_stay_what_they_are(tailrace):
    export = COMMANDS["export"]
    tailrace(*export, "real")
    Path("real").chmod(0o600)
    Path("link").symlink_to("real")
    os.mkfifo("pipe")

    tailrace(*export, "link")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        tailrace(*export, "pipe")
        assert pipe.read() == Path("real").read_bytes() == tailrace(*export, "-").stdout_bytes
    assert Path("link").is_symlink() and Path("real").stat().st_mode & 0o777 == 0o600


def test_a_contract_that_a_person_wrote_is_kept(tailrace):
    tailrace("init")
    tailrace("contracts", "pipeline.py")
    first, *_, last = map(Path, tailrace("contracts", "pipeline.py").stdout.splitlines())
    first.unlink()
    last.write_text("dpcsVersion: 1.0.0\nid: mine\n")

    assert "is there already" in tailrace("contracts", "pipeline.py", status=2).stderr
    assert last.read_text().endswith("id: mine\n") and not first.exists()

from pathlib import Path

import pytest

from servers import *  # noqa: F403


@pytest.mark.servers
def test_every_command_reaches_a_postgresql_log(tailrace, postgresql_url):
    log = ("--log", postgresql_url)
    process = tailrace.start_held("jan", *log)
    assert [run["status"] for run in tailrace.json("runs", *log)] == ["running"]
    assert "is cancelled" in tailrace("cancel", "jan", *log).stdout
    assert process.wait() == 1
    Path("hold").unlink()

    assert tailrace("show", *log).stdout.endswith("tailrace resume jan --log URL\n")
    resumed = tailrace("resume", "jan", env={"TAILRACE_LOG": postgresql_url})
    assert tailrace("replay", "jan", *log).stdout == resumed.stdout
    assert tailrace.json("events", "--follow", *log)[-1]["status"] == "succeeded"
    assert tailrace("prune", *log).stdout == "Pruned 1 run.\n"
    assert not Path(".tailrace/log.db").exists()

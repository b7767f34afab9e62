import logging
import subprocess
import sys

import pytest
import structlog
from opentelemetry.sdk.trace import TracerProvider
from structlog.testing import LogCapture

import tailrace_otel
from tailrace import Secret, current, node

pytestmark = pytest.mark.filterwarnings("error")  # An observer that raises only warns.


def noted(context):
    structlog.get_logger().info("in a callback")


@node(maximum_attempts=2, on_retry=noted)
def flaky() -> str:
    structlog.get_logger().info("in a step")
    if current().attempt == 1:
        raise ConnectionError("refused")
    return "a private value"


@pytest.fixture
def lines():
    capture = LogCapture()
    structlog.configure(processors=[structlog.contextvars.merge_contextvars, capture])
    yield capture.entries
    structlog.reset_defaults()


def test_our_lines_and_users_own_carry_the_ids(lines, caplog):
    tailrace_otel.instrument(TracerProvider(shutdown_on_exit=False))
    try:
        with structlog.contextvars.bound_contextvars(tenant="acme"):
            result = flaky.run(run_id="jan")
    finally:
        tailrace_otel.uninstrument()

    assert [
        (it["event"], it["log_level"], it.get("step_id"), it.get("attempt")) for it in lines
    ] == [
        ("run_started", "info", None, None),
        ("in a step", "info", "flaky", 1),
        ("attempt_failed", "warning", "flaky", 1),
        ("retry_validated", "info", "flaky", 1),
        ("in a callback", "info", "flaky", 1),
        ("in a step", "info", "flaky", 2),
        ("step_finished", "info", "flaky", 2),
        ("run_finished", "info", None, None),
    ]
    trace_id = result.events[0].metadata["traceparent"].split("-")[1]
    assert {(it["run_id"], it["trace_id"], it["tenant"]) for it in lines} == {
        ("jan", trace_id, "acme")
    }
    assert "private value" not in repr(lines)
    assert not caplog.records and not structlog.contextvars.get_contextvars()


def test_items_are_logged_only_when_they_go_wrong(lines, monkeypatch):
    monkeypatch.setenv("KEY", "m4rk3r")

    @node
    def check(n: int) -> None:
        if n == 7:
            raise ValueError(f"{Secret.env('KEY').reveal()}\x1b[2J")

    check.each().run(list(range(20)), raise_on_failure=False)

    of_items = [(it["event"], it["item"], it.get("error")) for it in lines if "item" in it]
    assert of_items == [("attempt_failed", [7], r"***\x1b[2J"), ("step_finished", [7], None)]


def test_a_program_that_set_up_logging_gets_records(caplog):
    with caplog.at_level(logging.WARNING):
        flaky.run(run_id="jan")

    (record,) = caplog.records
    assert record.getMessage() == (
        "flaky, run jan, step flaky: attempt 1 failed: ConnectionError: refused"
    )
    assert (record.name, record.run_id, record.attempt) == ("tailrace", "jan", 1)


def test_left_alone_we_print_nothing_and_import_nothing():
    script = """if True:
        import sys
        from tailrace import node
        from tailrace.engine.observers import process_observers

        node(lambda: 1 / 0, name="a").run(raise_on_failure=False)
        assert not process_observers()
        assert not {"structlog", "opentelemetry"} & sys.modules.keys()

        import structlog
        node(lambda: structlog.get_logger().info("mine"), name="b").run(run_id="jan")
        assert not structlog.is_configured()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    (line,) = done.stdout.splitlines()
    assert "mine" in line and "run_id=jan" in line

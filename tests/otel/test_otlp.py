"""Whole processes, which send real OTLP to a receiver on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
JOBS = """\
import os
from pathlib import Path
from opentelemetry import trace
from tailrace import node

@node
def work() -> None:
    trace.get_tracer("user").start_span("query").end()
    if Path("crash").exists():
        os._exit(9)

if __name__ == "__main__":
    work.run()
"""


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.spans, self.metrics, self.services, self.keys = [], set(), set(), set()
        self.status = 200

    def run(self, *command, status=0, **variables):
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{self.server_port}"
        environment = {**os.environ, "NO_PROXY": "127.0.0.1", **variables}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    def tailrace(self, *arguments, **options):
        return self.run(sys.executable, "-m", "tailrace", *arguments, **options)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, receiver = self.rfile.read(int(self.headers["Content-Length"])), self.server
        receiver.keys.add(self.headers["x-key"])
        if self.path == "/v1/traces":
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                receiver.spans += (span for scope in sent.scope_spans for span in scope.spans)
                receiver.services.add(attributes(sent.resource)["service.name"])
        elif self.path == "/v1/metrics":
            for sent in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                receiver.metrics |= {
                    it.name for scope in sent.scope_metrics for it in scope.metrics
                }
        self.send_response(receiver.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def attributes(message):
    return {pair.key: pair.value.string_value for pair in message.attributes}


def statuses(spans, name):
    return [attributes(span)["tailrace.status"] for span in spans if span.name == name]


@pytest.fixture
def receiver():
    Path("jobs.py").write_text(JOBS)
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,)).start()
        yield receiver
        receiver.shutdown()


def test_the_command_line_honours_the_standard_variables(receiver):
    receiver.tailrace(
        *("run", "jobs.py"),
        OTEL_SERVICE_NAME="nightly",
        OTEL_EXPORTER_OTLP_HEADERS="x-key=abc",
        TRACEPARENT=f"00-{TRACE}-{SPAN}-01",
    )

    query, attempt, _, run = receiver.spans
    assert {span.trace_id.hex() for span in receiver.spans} == {TRACE}
    assert (run.parent_span_id.hex(), query.parent_span_id) == (SPAN, attempt.span_id)
    assert (receiver.services, receiver.keys) == ({"nightly"}, {"abc"})
    assert receiver.metrics >= {"tailrace.attempts", "tailrace.run.duration"}
    assert TRACE in receiver.tailrace("show").stdout


def test_a_crash_is_in_the_resumed_trace_and_in_the_replayed_one(receiver):
    Path("crash").touch()
    receiver.tailrace(
        "run", "jobs.py", "--run-id", "jan", status=9, TRACEPARENT=f"00-{TRACE}-{SPAN}-01"
    )
    Path("crash").unlink()
    receiver.tailrace("resume", "jan")

    assert statuses(receiver.spans, "attempt work") == ["crashed", "succeeded"]
    (resumed,) = (span for span in receiver.spans if span.name == "run work")
    assert [link.trace_id.hex() for link in resumed.links] == [TRACE]

    receiver.spans, receiver.metrics = [], set()
    receiver.tailrace("replay", "jan")
    assert not receiver.spans

    told = receiver.tailrace("replay", "jan", "--otel").stderr
    assert told == f"Sent 6 spans as trace {receiver.spans[0].trace_id.hex()}.\n"
    assert statuses(receiver.spans, "attempt work") == ["interrupted", "succeeded"]
    assert receiver.spans[-1].end_time_unix_nano == resumed.end_time_unix_nano
    assert not receiver.metrics


def test_a_collector_that_refuses_fails_a_replay_but_no_run(receiver):
    receiver.status = 401

    receiver.tailrace("run", "jobs.py", "--run-id", "jan")
    assert "not accepted" in receiver.tailrace("replay", "jan", "--otel", status=2).stderr


def test_nothing_is_sent_when_the_sdk_is_disabled(receiver):
    receiver.tailrace("run", "jobs.py", "--run-id", "jan", OTEL_SDK_DISABLED="true")
    refused = receiver.tailrace("replay", "jan", "--otel", status=2, OTEL_TRACES_EXPORTER="none")

    assert "nowhere to send" in refused.stderr
    assert not receiver.keys


def test_a_misspelt_exporter_is_refused_before_the_run(receiver):
    refused = receiver.tailrace("run", "jobs.py", status=2, OTEL_TRACES_EXPORTER="oltp")

    assert "Did you mean 'otlp'?" in refused.stderr
    assert not Path(".tailrace").exists()


@pytest.mark.heavy
@pytest.mark.parametrize("arguments", [["jobs.py"], ["-m", "tailrace", "run", "jobs.py"]])
def test_opentelemetry_instrument_finds_us(receiver, arguments):
    command = ("opentelemetry-instrument", sys.executable, *arguments)
    receiver.run(*command, OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")

    names = [span.name for span in receiver.spans]
    assert names == ["query", "attempt work", "step work", "run work"]
    assert "tailrace.attempts" in receiver.metrics

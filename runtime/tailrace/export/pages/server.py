"""Serves the list of runs and their reports to a browser on this machine. It only reads."""

import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from sys import exception, platform
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tailrace.engine import recorded
from tailrace.errors import ConfigurationError, RunRefused, TailraceError
from tailrace.export.pages.rendering import render
from tailrace.export.pages.run_page import context_of
from tailrace.log import Log
from tailrace.plan.code import digest

MOST_RUNS = 500
STATUSES = ("running", "failed", "interrupted", "cancelled", "succeeded")
# A site can point its own name at 127.0.0.1, but its requests still carry that name.
# Any port will do, since a tunnel may have another at its near end.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = platform != "win32"  # There it would take a port that is in use.

    def __init__(self, log: Log, folder: Path, port: int) -> None:
        self.log, self.folder = log, folder
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise ConfigurationError(
                f"Port {port} cannot be used: {error.strerror}. Choose another with --port, or "
                "any free one with --port 0."
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(exception(), ConnectionError):  # A tab was closed.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        if not _LOOPBACK.fullmatch(self.headers.get("Host", "")):
            self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url} instead.")
            return
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        try:
            if address.path == "/":
                self._list(query.get("status"), query.get("pipeline"))
            elif address.path == "/run":
                self._report(query.get("id", ""))
            else:
                self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
        except RunRefused as error:
            self._refuse(HTTPStatus.NOT_FOUND, str(error))
        except TailraceError as error:
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: every open page asks again each second."""

    def _list(self, status: str | None, pipeline: str | None) -> None:
        runs = self.server.log.runs(status=status, pipeline_id=pipeline, limit=MOST_RUNS + 1)
        tag = digest(runs)
        if not self._is_current(tag):
            chosen: dict[str, Any] = {"status": status, "pipeline": pipeline, "statuses": STATUSES}
            page = render("runs.html", served=True, runs=runs, most=MOST_RUNS, tag=tag, **chosen)
            self._send(HTTPStatus.OK, page)

    def _report(self, run_id: str) -> None:
        record = self.server.log.require(run_id)
        # A live run has no tag, since its bars grow even with no new event.
        tag = "" if record.status == "running" else digest(record)
        if not self._is_current(tag):
            result = recorded.from_log(self.server.log, run_id, self.server.folder)
            context = context_of(result, status=record.status, remote=self.server.log.is_remote)
            self._send(HTTPStatus.OK, render("run.html", served=True, tag=tag, **context))

    def _is_current(self, tag: str) -> bool:
        """Whether the asking page shows this version already, in which case it is told so."""
        current = bool(tag) and self.headers.get("If-None-Match") == f'"{tag}"'
        if current:
            self._send(HTTPStatus.NOT_MODIFIED, "")
        return current

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, render("refusal.html", heading=status.phrase, message=message))

    def _send(self, status: HTTPStatus, page: str) -> None:
        body = page.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

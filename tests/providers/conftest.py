import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import trio

from servers import *  # noqa: F403


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    """Runs a coroutine function on each async library."""
    return trio.run if request.param == "trio" else lambda main: asyncio.run(main())


class Receiver(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(
            SimpleNamespace(method=self.command, headers=self.headers, json=json.loads(body or "0"))
        )
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST = answer

    def log_message(self, *details):
        pass


@pytest.fixture
def serve():
    """Starts HTTP servers on loopback, which give their answers in turn and then 200."""
    servers = []

    def start(*answers):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        server.requests, server.answers = [], list(answers)
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()

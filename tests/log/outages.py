"""Breaks connections to a PostgreSQL server that the tests started, and restarts it."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from select import select
from urllib.parse import urlsplit

import psycopg

from servers import find_program, postgresql


@contextmanager
def restartable_postgresql():
    """Yields a URL, and a function that crashes the server and starts it again, with fsync on."""
    with postgresql() as server:
        url = f"{server}/postgres"
        with psycopg.connect(url) as db:
            folder = Path(db.execute("SHOW data_directory").fetchone()[0])

        def control(*arguments):
            command = [find_program("pg_ctl"), "-D", folder, "-m", "immediate", *arguments]
            user = folder.stat().st_uid
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder, user=user)

        options = f"-h 127.0.0.1 -p {urlsplit(url).port} -k ''"
        try:
            yield url, lambda: control("restart", "-l", folder / "log", "-o", options)
        finally:
            control("stop")


class Relay:
    """Passes connections on to the server, and drops one at every `period`th append.

    It `loses` the "request", the "connection" while the server is at work, or the "reply".
    """

    def __init__(self, url, *, period, loses):
        self.cuts = 0
        self.is_down = False
        self._appends, self._period, self._loses = 0, period, loses
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        ours = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.url = f"{ours}?sslmode=disable"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as db:
            while True:
                source = select([client, db], [], [])[0][0]
                if not (data := source.recv(2**20)) or self.is_down:
                    return
                if source is client and b'"event_id"' in data and self._is_due():
                    if self._loses != "request":
                        db.sendall(data)
                    if self._loses == "reply":
                        db.recv(2**20)
                    return
                (db if source is client else client).sendall(data)

    def _is_due(self):
        self._appends += 1
        due = self._appends % self._period == 1
        self.cuts += due
        return due

"""Flows that tests can hold still, and ways to tamper with each kind of log."""

import resource
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tailrace import Data, Extract, Load, Pipeline, Profile, Runtime, TailraceError, node
from tailrace.assets import Sink
from tailrace.log import Move, PositionMoved, open_log

IMPATIENT = Profile(execution={"log_timeout_seconds": 1})


class Sqlite:
    seq = "id & 0xFFFFFFFF"
    path = Path(".tailrace/log.db")
    make_newer = "PRAGMA user_version = 99"

    def execute(self, statement, *values):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as db:
            return db.execute(statement.replace("%s", "?"), values).fetchall()


class Postgresql:
    seq = "seq"
    make_newer = "UPDATE format SET version = 99"

    def __init__(self, url):
        self.url = url

    def execute(self, statement, *values):
        import psycopg

        with psycopg.connect(self.url, options="-c search_path=tailrace", autocommit=True) as db:
            cursor = db.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []


def opened(**options):
    return closing(open_log(Profile(), **options))


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def wait_for(file):
    wait_until(Path(file).exists)


def note(effect):
    with Path("effects").open("a") as file:
        print(effect, file=file)


def effects():
    return Path("effects").read_text().split()


def output(process):
    return process.communicate()[0].strip()


def report(call):
    try:
        print(call())
    except TailraceError as error:
        print(f"{type(error).__name__}: {error}")


def stop_at(place):
    """The first process to get here says so, and waits to be told to go on."""
    if not Path(place).exists():
        Path(place).touch()
        wait_for("go")


@node
def first(x: int) -> int:
    note("first")
    return x + 1


@node
def held(x: int) -> int:
    stop_at("held")
    return x * 10


@node
def last(x: int) -> int:
    note("last")
    return x + 2


@node
def broken(x: int) -> int:
    raise ValueError("no")


@node
def padded(x: int) -> str:
    note(x)
    return "x" * 20_000


quick = (first >> last).named("quick")
slow = (first >> held >> last).named("slow")
failing = (first >> broken).named("failing")
bulky = padded.each(limit=1).named("bulky")


def run_slow(profile=None):
    return slow.run(1, run_id="r", profile=profile).value


def run_many(name, count):
    with Runtime() as runtime:
        return sum(runtime.run(quick, 0, run_id=f"{name}-{n}").value for n in range(count))


def run_bulky(most_bytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    return len(bulky.run(list(range(40)), run_id="r").value)


def count_up(times):
    with opened() as log:
        while times:
            seen = log.position("p", "count")
            try:
                log.move(Move("p", "count", seen, str(int(seen or 0) + 1)))
                times -= 1
            except PositionMoved:
                pass


class Number(Data):
    n: int


class Copy(Pipeline):
    numbers: Extract[Number] = Extract(asset="numbers")
    copied: Load[Number] = Load(input=numbers.valid, asset="copied")


class SlowSink(Sink):
    write_mode, idempotent, location = "overwrite", True, "effects"

    def __init__(self, stop):
        self._stop = stop

    @contextmanager
    def stage(self, delivery):
        if self._stop == "staged":
            stop_at("staged")
        yield self

    def publish(self):
        if self._stop == "publishing":
            stop_at("publishing")
        note("published")


def sink(options, where):
    return SlowSink(options["stop"])


def run_copy(stop):
    """Registers this module as an asset plugin, in the working folder, which is on the path."""
    if not Path("numbers.csv").exists():
        Path("slow-1.dist-info").mkdir()
        Path("slow-1.dist-info/entry_points.txt").write_text("[tailrace.assets]\nslow=log.helpers")
        Path("numbers.csv").write_text("n\n1\n")
    assets = {
        "numbers": {"plugin": "csv", "path": "numbers.csv"},
        "copied": {"plugin": "slow", "stop": stop},
    }
    return Copy.run(run_id="r", profile=IMPATIENT.replace(assets=assets)).status

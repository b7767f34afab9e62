"""Reads a topic from the offsets of a mark, and keeps what it has read until a mark passes it."""

import threading
import time
from collections.abc import Iterator
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import confluent_kafka as driver
import msgspec
import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Notation, Scan
from tailrace.errors import PermanentError
from tailrace.incremental.marks import Mark
from tailrace.incremental.readers import Haul, Reader, Size
from tailrace.providers.kafka import connect, translated
from tailrace.rows.records import BATCH_ROWS, Malformed, tabulate
from tailrace.rows.reserved import ROW
from tailrace.streams.kafka import KafkaOptions
from tailrace_contracts import Contract

REFRESH_SECONDS = 10  # How often to look for new partitions, and for a sign of life.
_TUNING = {
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16384,
}
_REQUIRED = {
    "group.id": "tailrace",  # The client insists on one. It is never joined.
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class _Message(NamedTuple):
    partition: int
    offset: int
    value: bytes | None


class KafkaReader(Reader):
    def __init__(self, options: KafkaOptions, location: str, contract: Contract) -> None:
        self._options, self._location, self._contract = options, location, contract
        self._consumer: Any = None
        self._lock = threading.Lock()  # Closing may come while an abandoned thread reads.
        self._start: dict[str, int] | None = None  # The offsets at which the buffer begins.
        self._buffer: list[_Message] = []
        self._taken = 0
        self._partitions: set[int] = set()
        self._behind: set[int] = set()  # Those whose end has not been reached yet.
        self._refreshed_at = 0.0

    def fullness(self, mark: Mark, size: Size) -> float | None:
        with self._lock:
            self._fill(mark, size.rows, 0)
            return len(self._buffer) / size.rows if self._buffer or not self._behind else None

    def take(self, mark: Mark, size: Size | None, scratch: Path) -> Haul:
        with self._lock:
            if size is None:
                scans, offsets = self._all(mark, scratch)
            else:
                self._await_news(mark, size.rows)
                scans, offsets = [*self._scans()], self._take()
        return Haul(scans, lambda valid: replace(mark, offsets=offsets))

    def close(self) -> None:
        if self._lock.acquire(timeout=1):
            self._disconnect()
            self._lock.release()

    def _all(self, mark: Mark, scratch: Path) -> tuple[list[Scan], dict[str, int]]:
        """Up to each partition's end, by way of files, so that memory does not grow with it."""
        scans: list[Scan] = []
        while True:
            self._await_news(mark, BATCH_ROWS)
            for scan in self._scans():
                scan.frame.sink_ipc(file := scratch / f"{len(scans)}.arrow")
                scans.append(scan._replace(frame=pl.scan_ipc(file, glob=False)))
            mark = replace(mark, offsets=self._take())
            if not self._behind:
                return scans, mark.offsets

    def _await_news(self, mark: Mark, limit: int) -> None:
        """Until there are messages, or it is known that there are none."""
        give_up = time.monotonic() + self._options.timeout_seconds
        self._fill(mark, limit, 0)
        while self._behind and not self._buffer:
            if time.monotonic() > give_up:
                raise ConnectionError(f"Cannot read {self._location}: the brokers send nothing.")
            self._fill(mark, limit, 0.05)

    def _take(self) -> dict[str, int]:
        self._taken = len(self._buffer)
        return self._after(self._taken)

    def _after(self, count: int) -> dict[str, int]:
        read = {str(it.partition): it.offset + 1 for it in self._buffer[:count]}
        return {**(self._start or {}), **read}

    def _fill(self, mark: Mark, limit: int, seconds: float) -> None:
        try:
            with translated(f"Cannot read {self._location}"):
                self._align(mark.offsets)
                if time.monotonic() > self._refreshed_at + REFRESH_SECONDS or not self._partitions:
                    self._assign()
                if room := min(limit - len(self._buffer), 1_000_000):
                    for message in self._consumer.consume(room, seconds):
                        self._receive(message)
        except BaseException:
            self._disconnect()  # Messages may have been dropped, so the next try starts afresh.
            raise

    def _align(self, offsets: dict[str, int]) -> None:
        if offsets == self._start:
            return
        if self._start is not None and offsets == self._after(self._taken):
            del self._buffer[: self._taken]
        else:
            self._disconnect()
            config = _TUNING | self._options.config | _REQUIRED
            config["group.id"] = self._options.config.get("group.id", config["group.id"])
            self._consumer = connect(driver.Consumer, self._options.brokers, config)
        self._start, self._taken = offsets, 0

    def _assign(self) -> None:
        name = self._options.topic
        topic = self._consumer.list_topics(name, self._options.timeout_seconds).topics[name]
        if topic.error:
            raise driver.KafkaException(topic.error)
        offsets = self._start or {}
        if new := topic.partitions.keys() - self._partitions:
            self._consumer.incremental_assign(
                [
                    driver.TopicPartition(name, it, offsets.get(str(it), driver.OFFSET_BEGINNING))
                    for it in new
                ]
            )
            self._partitions |= new
            self._behind |= new
        self._refreshed_at = time.monotonic()

    def _receive(self, message: Any) -> None:
        error = message.error()
        if error is None:
            self._buffer.append(_Message(message.partition(), message.offset(), message.value()))
        elif error.code() == driver.KafkaError._PARTITION_EOF:
            self._behind.discard(message.partition())
        elif error.code() == driver.KafkaError._AUTO_OFFSET_RESET:
            raise PermanentError(
                f"Cannot read {self._location}: partition {message.partition()} does not hold the "
                "offset that comes next, so records have expired or the topic was made anew. See "
                "`tailrace cursors --help` to start from what it holds."
            )
        else:
            raise driver.KafkaException(error)

    def _scans(self) -> Iterator[Scan]:
        partition_of = attrgetter("partition")
        for partition, alike in groupby(sorted(self._buffer, key=partition_of), partition_of):
            messages = list(alike)
            records, evidence = zip(*(_parsed(it.value) for it in messages), strict=True)
            offsets = pl.Series(ROW, [it.offset for it in messages], pl.Int64)
            frame = tabulate(records, evidence, self._contract).with_columns(offsets)
            file = f"{self._location}/{partition}"
            yield Scan(frame.lazy(), file, notation=Notation(exact=True))

    def _disconnect(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        self._consumer, self._start, self._buffer = None, None, []
        self._partitions, self._behind = set(), set()


def _parsed(value: bytes | None) -> tuple[object, bytes]:
    """A message's record, and the same as JSON."""
    if value is None:
        return Malformed("the message has no value"), b"null"
    try:
        return _decode(value), value
    except (ValueError, RecursionError, ArithmeticError):
        evidence = msgspec.json.encode(value.decode(errors="backslashreplace"))
        return Malformed("the message is not JSON"), evidence

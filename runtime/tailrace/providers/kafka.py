"""A producer of Kafka messages, and what it shares with the `kafka` source."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from tailrace.errors import ConfigurationError, PermanentError, TransientError
from tailrace.extras import require
from tailrace.providers.support import awaitable, capable_of

require("confluent_kafka", "kafka")

import confluent_kafka as driver  # noqa: E402

_Error = driver.KafkaError
_UNREACHABLE = (
    _Error._TRANSPORT,
    _Error._ALL_BROKERS_DOWN,
    _Error._TIMED_OUT,
    _Error._MSG_TIMED_OUT,
)
_PASSING = (_Error.LEADER_NOT_AVAILABLE, _Error.NOT_LEADER_FOR_PARTITION)
_encode = msgspec.json.Encoder(decimal_format="number").encode


class KafkaProducer:
    """Sending returns once the brokers have the messages, so a step's success vouches for them."""

    def __init__(self, client: Any, timeout_seconds: float) -> None:
        self._client, self._timeout_seconds = client, timeout_seconds

    def send(self, topic: str, record: object, *, key: str | bytes | None = None) -> None:
        """Bytes go as they are, and anything else as JSON."""
        self._deliver(topic, [(key, record)])

    def send_all(self, topic: str, records: Iterable[Any], *, key: str | None = None) -> None:
        """Records, dicts or the rows of a polars frame. `key` names the field that keys each."""
        if hasattr(records, "lazy"):
            records = records.lazy().collect().iter_rows(named=True)
        self._deliver(topic, ((key and _key_of(it, key), it) for it in records))

    asend = awaitable(send)
    asend_all = awaitable(send_all)

    def check_health(self) -> None:
        with translated("Cannot reach Kafka"):
            self._client.list_topics(timeout=self._timeout_seconds)

    def _deliver(self, topic: str, messages: Iterable[tuple[str | bytes | None, object]]) -> None:
        reports: list[Any] = []
        sent = 0
        with translated(f"Cannot send to the topic {topic!r}"):
            for key, record in messages:
                value = record if isinstance(record, bytes) else _encode(record)
                while not self._queue(topic, key, value, reports):
                    self._client.poll(0.05)
                sent += 1
            while len(reports) < sent:  # Each gets one, at the latest when it times out.
                self._client.flush(0.05)
            if error := next(filter(None, reports), None):
                raise driver.KafkaException(error)

    def _queue(self, topic: str, key: object, value: bytes, reports: list[Any]) -> bool:
        try:
            self._client.produce(topic, value, key, on_delivery=lambda it, _: reports.append(it))
        except BufferError:
            return False
        return True


@capable_of("async", "health")
def kafka(
    *, brokers: str, config: dict[str, Any] | None = None, timeout_seconds: float = 30
) -> KafkaProducer:
    defaults = {
        "enable.idempotence": True,
        "message.timeout.ms": round(timeout_seconds * 1000),
        "partitioner": "murmur2_random",  # A key goes where Java's clients would put it.
    }
    client = connect(driver.Producer, brokers, defaults | (config or {}))
    return KafkaProducer(client, timeout_seconds)


def connect(kind: Any, brokers: str, config: Mapping[str, Any]) -> Any:
    logger = logging.Logger("librdkafka")  # What matters comes back as an error, and is masked.
    logger.addHandler(logging.NullHandler())
    try:
        given = {"enable.metrics.push": False, **config, "bootstrap.servers": brokers}
        return kind(given, logger=logger)
    except driver.KafkaException as error:
        raise ConfigurationError(f"Kafka's 'config' is wrong: {error.args[0].str()}") from None


@contextmanager
def translated(action: str) -> Iterator[None]:
    try:
        yield
    except driver.KafkaException as raised:
        error = raised.args[0]
        message = f"{action}: {error.str()}."
        if error.code() in _UNREACHABLE:
            raise ConnectionError(f"{message} Check 'brokers', and that they are up.") from None
        is_passing = error.retriable() or error.code() in _PASSING
        raise (TransientError if is_passing else PermanentError)(message) from None


def _key_of(record: Any, field: str) -> str | None:
    value = record[field] if isinstance(record, Mapping) else getattr(record, field)
    return None if value is None else str(value)

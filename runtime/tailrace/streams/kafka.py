"""The `kafka` plugin: a topic of JSON objects.

Offsets are kept in the log, with the runs that they belong to, and never in a consumer group.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from tailrace.assets.base import Source, Subscription
from tailrace.extras import require
from tailrace.options import parse_options

if TYPE_CHECKING:
    from tailrace.incremental.readers import Reader
    from tailrace_contracts import Contract


class KafkaOptions(Struct, frozen=True, kw_only=True):
    plugin: str
    brokers: Annotated[str, Meta(min_length=1)]
    topic: Annotated[str, Meta(min_length=1)]
    config: dict[str, str | int | float | bool] = {}  # For librdkafka.
    timeout_seconds: Annotated[float, Meta(gt=0)] = 30


def source(given: Mapping[str, object], where: str) -> Source:
    return KafkaSource(parse_options(KafkaOptions, given, where))


class KafkaSource(Subscription):
    def __init__(self, options: KafkaOptions) -> None:
        self._options = options

    @property
    def location(self) -> str:
        return f"kafka://{self._options.brokers}/{self._options.topic}"

    def subscribe(self, contract: Contract) -> Reader:
        require("confluent_kafka", "kafka")
        from tailrace.streams.kafka_reader import KafkaReader

        return KafkaReader(self._options, self.location, contract)

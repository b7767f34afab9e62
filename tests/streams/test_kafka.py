"""On the broker that is built into librdkafka, which listens on loopback."""

import json
from datetime import timedelta

import polars as pl
import pytest

from crashes.streaming import kill_a_stream
from orders_feed import Feed, Order, at, order
from servers import free_port
from tailrace import Profile, Resource, RunFailed, Runtime, Watermark, node
from tailrace.incremental.marks import list_cursors

pytestmark = pytest.mark.heavy
QUIET = {"enable.metrics.push": False}


@pytest.fixture
def brokers():
    from confluent_kafka import Producer

    host = Producer({"test.mock.num.brokers": 1, "log_level": 0, **QUIET})
    (broker,) = host.list_topics(timeout=30).brokers.values()
    yield f"{broker.host}:{broker.port}"
    del host


@pytest.fixture
def producer(brokers):
    from tailrace.providers.kafka import kafka

    return kafka(brokers=brokers, config=QUIET)


@pytest.fixture
def topic(brokers):
    return {"plugin": "kafka", "brokers": brokers, "topic": "orders", "config": QUIET}


def test_a_stream_reads_every_partition_and_the_next_goes_on_from_the_log(topic, producer):
    sizes = []
    feed = Feed(topic, {"on_batch_completed": lambda batch: sizes.append(batch.valid_count)})
    producer.send_all("orders", map(order, range(1, 101)), key="id")
    feed.drain(batch_rows=30)
    producer.send_all("orders", map(order, range(101, 111)), key="id")
    feed.drain(batch_rows=30)
    assert sorted(feed.ids) == [*range(1, 111)] and max(sizes) == 30
    with Runtime() as runtime:
        (cursor,) = list_cursors(runtime.log)
    offsets = [int(pair.split(":")[1]) for pair in cursor.position.split()]
    assert len(offsets) > 1 and sum(offsets) == 110
    assert not feed.pipeline.validate(feed.profile).diagnostics


def test_a_plain_run_reads_up_to_the_end(topic, producer):
    feed = Feed(topic)
    for first in (1, 4):
        producer.send_all("orders", map(order, range(first, first + 3)), key="id")
        feed.run()
    feed.run()
    assert sorted(feed.ids) == [*range(1, 7)]


def test_bad_messages_are_quarantined_with_their_place(topic, producer):
    feed = Feed(topic, watermark=Watermark("at", timedelta(0)))
    bad = [b"\xff\xfe", b'{"id": ', b"[1]", b'{"other": 1}', b"", b'{"id": 1, "at": "\xff"}']
    for message in (*bad, order(1, 5), order(2, 0)):
        producer.send("orders", message, key="one partition")
    feed.drain(batch_rows=1)
    assert [row["source_row"] for row in feed.bad.records] == [*range(6)]
    assert json.loads(feed.bad.records[1]["raw"]) == '{"id": '
    assert feed.bad.records[0]["source_file"].startswith(f"kafka://{topic['brokers']}/orders/")
    assert (feed.ids, feed.late.records) == ([1], [{"id": 2, "at": at(0)}])


def test_a_failed_batch_is_not_lost(topic, producer):
    feed = Feed(topic)
    producer.send_all("orders", [order(1), order(2)])
    feed.break_second()
    assert not feed.drain(batch_rows=1, raise_on_failure=False).success
    feed.mend_second()
    feed.drain()
    assert sorted(feed.ids) == [1, 2]


def test_records_that_expired_unread_are_an_error_and_not_a_gap(topic, producer):
    feed = Feed(topic)
    producer.send("orders", order(1), key="k")
    feed.drain()
    for _ in range(12):  # This broker keeps 5 MB of a partition.
        producer.send("orders", b"x" * 900_000, key="k")
    with pytest.raises(RunFailed, match="records have expired"):
        feed.drain()


def test_each_message_is_published_once_through_kills(topic, producer):
    counts = kill_a_stream(topic, None, lambda it: producer.send_all("orders", it, key="id"), 15)
    assert counts["published between kills"]


def test_the_producer_is_a_resource_for_functions_and_coroutines(topic, brokers):
    from tailrace.providers import KafkaProducer

    @node
    def plain(kafka: Resource[KafkaProducer]):
        kafka.send_all("orders", pl.DataFrame([order(1), order(2)]), key="id")

    @node
    async def awaited(kafka: Resource[KafkaProducer]):
        await kafka.asend("orders", Order(id=3, at=at(0)))

    binding = {"provider": "kafka", "brokers": brokers, "config": QUIET}
    (plain & awaited).run(None, Profile(resources={"kafka": binding}))
    feed = Feed(topic)
    feed.run()
    assert sorted(feed.ids) == [1, 2, 3]


def test_brokers_that_are_down_are_a_fault_of_the_network(topic):
    from tailrace.providers.kafka import kafka

    down = {"brokers": f"127.0.0.1:{free_port()}", "timeout_seconds": 0.3, "config": QUIET}
    result = Feed(topic | down).drain(raise_on_failure=False)
    assert result.last_batch.errors[0].failure_category == "transient-network"
    with pytest.raises(ConnectionError, match="Check 'brokers'"):
        kafka(**down).send("orders", b"lost")


def test_a_wrong_setting_is_named(topic):
    with pytest.raises(RunFailed, match=r"fetch\.bytes"):
        Feed(topic | {"config": {"fetch.bytes": 1, **QUIET}}).run()

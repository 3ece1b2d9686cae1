"""Fetches as columns, from Apache Kafka, against what was sent."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from wattline.kafka.fetches import CONTROL_HEADER, Fetch, fetch_as_columns
from wattline.stream.fetch_queue import FetchQueue

SENT = [(b"bus", b"1", []), (None, b"2", [("trace", b"x")]), (b"bus", None, []), (None, b"4", [(CONTROL_HEADER, b"")])]


async def write(address, topic, compression):
    async with AIOKafkaProducer(
        bootstrap_servers=address, transactional_id=topic, compression_type=compression
    ) as producer:
        for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction):
            await producer.begin_transaction()
            for number, (key, value, headers) in enumerate(SENT, 1):
                await producer.send(topic, value, key, 0, 1_700_000_000_000 + 500 * number, headers)
            await producer.flush()
            await end()


async def read(address, topic, start, end):
    consumer, partition = (
        AIOKafkaConsumer(bootstrap_servers=address, isolation_level="read_committed"),
        TopicPartition(topic, 0),
    )
    fetch_as_columns(consumer)
    async with consumer, asyncio.timeout(60):
        consumer.assign([partition])
        consumer.seek(partition, start)
        fetches = []
        while await consumer.position(partition) < end:
            fetches += (await consumer.getmany(timeout_ms=100)).values()
    return Fetch.concat(fetches)


@pytest.mark.parametrize("compression", [None, "gzip", "snappy", "lz4", "zstd"])
def test_only_committed_messages_come_from_the_offset_asked_for(site, compression):
    site.create_topics()
    address, topic = site.kafka.broker, site.kafka.topic("telemetry")
    asyncio.run(write(address, topic, compression))
    fetch = asyncio.run(read(address, topic, 1, 14))
    assert fetch.values == [b"2", b"", b"4", b"1", b"2", b"", b"4"]
    # Each transaction's marker takes an offset.
    assert fetch.envelopes["offset"].tolist() == [1, 2, 3, 10, 11, 12, 13]
    assert (fetch.envelopes["sent_s"] - 1_700_000_000).tolist() == [1, 1.5, 2, 0.5, 1, 1.5, 2]
    assert fetch.envelopes["has_key"].tolist() == [False, True, False, True, False, True, False]
    assert fetch.envelopes["is_control"].tolist() == [False, False, True, False, False, False, True]


def test_a_full_queue_pauses_its_partition_and_drops_only_what_comes_after_that():
    def fetch(offset):
        return Fetch.of([SimpleNamespace(value=bytes(2 << 20), offset=offset, timestamp=0, key=None, headers=[])])

    async def fill():
        for offset in range(3):
            await queue.put(fetch(offset))

    pauses = []
    queue = FetchQueue(pauses.append)
    asyncio.run(fill())
    taken, reached = queue.take(0)
    assert (len(taken), reached, queue.delivered, pauses[0], pauses[-1]) == (2, 2, 3, True, False)

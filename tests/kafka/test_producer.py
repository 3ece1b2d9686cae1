"""The producer, into Apache Kafka."""

from contextlib import closing

import pytest
from aiokafka.errors import MessageSizeTooLargeError

from wattline.kafka.connection import admin_client
from wattline.kafka.producer import InvalidRecordError, Message, Producer


def test_keys_go_where_kafkas_other_clients_put_them_and_keep_their_order(site):
    buses = [f"bus-{number}é" for number in range(40)]
    site.send([(bus.encode(), b"0") for bus in buses])
    topic = site.kafka.topic("telemetry")
    with closing(Producer(site.kafka, 60)) as producer:
        # Several batches for each partition.
        producer.send([Message(topic, bus, b"%1000d" % number) for number in range(1, 200) for bus in buses])
    messages = site.messages("telemetry")
    for bus in buses:
        own = [one for one in messages if one.key == bus.encode()]
        assert [int(one.value) for one in own] == list(range(200))
        assert len({one.partition for one in own}) == 1
    assert producer.last_offsets == {(topic, one.partition): one.offset for one in messages}


def test_a_refused_message_is_found_and_its_neighbours_arrive(site):
    topic, configs = site.kafka.topic("telemetry"), {"max.message.bytes": "1000", "cleanup.policy": "compact"}
    with admin_client(site.kafka) as admin:
        admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 1, "configs": configs}})
    messages, refused = [Message(topic, f"bus-{number}", b"%d" % number) for number in range(300)], []
    # A compacted topic takes no message without a key.
    bad = {70: Message(topic, "long", bytes(2000)), 200: Message(topic, None, b"1")}
    with closing(Producer(site.kafka, 60)) as producer:
        with pytest.raises(MessageSizeTooLargeError):
            producer.send([bad[70]])
        producer.send([bad.get(place, one) for place, one in enumerate(messages)], refused)
    assert [(one, type(error)) for one, error in refused] == [
        (bad[70], MessageSizeTooLargeError),
        (bad[200], InvalidRecordError),
    ]
    assert [int(one.value) for one in site.messages("telemetry")] == [n for n in range(300) if n not in bad]

"""Finding out what the workers made of messages that were sent to them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

import msgspec
from kafka import KafkaConsumer, TopicPartition

from wattline.config import Kafka
from wattline.kafka.connection import admin_client, client_options, explained_errors
from wattline.schemas.rejections import Rejection

_STUCK_S = 60.0
"""A worker that is making progress commits its offsets at least every 20 s by default."""


def wait_for_workers(kafka: Kafka, ends: Mapping[int, int]) -> bool:
    """Wait until the workers have passed these offsets of the telemetry's partitions. False if none is doing so."""
    topic, before, progressed_at = kafka.topic("telemetry"), None, time.monotonic()
    with admin_client(kafka) as admin:
        while time.monotonic() - progressed_at < _STUCK_S:
            committed = admin.list_group_offsets(kafka.prefix)[kafka.prefix]
            offsets = {place.partition: found.offset for place, found in committed.items() if place.topic == topic}
            behind = {number: offsets.get(number, 0) for number, end in ends.items() if offsets.get(number, 0) <= end}
            if not behind or not admin.describe_groups([kafka.prefix])[kafka.prefix]["members"]:
                return not behind
            if behind != before:
                before, progressed_at = behind, time.monotonic()
            time.sleep(0.2)
    return False


def rejections_since(kafka: Kafka, since: float) -> Iterator[Rejection]:
    """The records of the telemetry topic that workers have refused from this Unix time on."""
    topic, decode = kafka.topic("rejected"), msgspec.json.Decoder(Rejection).decode
    options = client_options(kafka) | {"isolation_level": "read_committed"}
    with explained_errors(kafka), closing(KafkaConsumer(**options)) as consumer:
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        starts = consumer.offsets_for_times(dict.fromkeys(partitions, int(1000 * since)))
        for partition, end in consumer.end_offsets([one for one in partitions if starts[one]]).items():
            consumer.assign([partition])
            consumer.seek(partition, starts[partition].offset)
            while consumer.position(partition) < end:
                for message in consumer.poll(200).get(partition, []):
                    with suppress(msgspec.DecodeError):
                        if (rejection := decode(message.value or b"")).source.startswith(
                            f"{kafka.topic('telemetry')}["
                        ):
                            yield rejection

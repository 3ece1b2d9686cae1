"""The reader of output topics, for the programs that sit downstream of the workers."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from wattline.config import Kafka
from wattline.kafka.connection import client_options
from wattline.kafka.topics import ensure_topics

log = logging.getLogger(__name__)

_RETRY_S = 2.0
"""Chosen to notice a broker's return soon without flooding the log."""
_TIMEOUT_S = 20.0
"""A broker that answers nothing for this long is taken as lost. It is chosen to outlast a change of leader."""
_MOST_AT_ONCE = 5000
"""Messages. Chosen so that other tasks wait no more than about 50 ms."""
_CHECK_EVERY_S = 2.0
"""How often the broker is asked for the topics' ends. That is cheap, and shows that it is still there."""


@dataclass
class Subscription:
    """How one topic is read: each row is decoded as `row_type`, and passed to `handle`."""

    row_type: type
    handle: Callable[[Any], None]
    recent_s: float | None = None
    """Start this long ago, and not at the beginning."""
    written_at: float = 0
    """When the row that is being handled was sent."""


@dataclass
class RawSubscription:
    """A topic whose messages are passed to `handle` as they are: a partition's number, and a list of them."""

    handle: Callable[[int, list[Any]], None]
    offsets: Mapping[int, int]
    """Where to start, by partition. Any other starts at its beginning."""


@dataclass
class OutputConsumer:
    """Reads the committed rows of output topics, with no consumer group, and so afresh at each start.

    Args:
        kafka: The broker and the topics' names. Topics that are missing are created.
        subscriptions: What to do with each topic's rows, by the topic's role, such as "charging".
    """

    kafka: Kafka
    subscriptions: Mapping[str, Subscription | RawSubscription]
    is_current: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once everything that was there at the start has been read, and for as long as the broker answers."""
    on_answer: Callable[[], None] = lambda: None
    """Called each time that the broker answers, which is every few seconds while it is there."""
    pause_s: float = 0.05
    """How long it rests when it has read all that there is."""

    def __post_init__(self) -> None:
        topics = ensure_topics(self.kafka, self.subscriptions)
        self._subscription_of = {
            TopicPartition(self.kafka.topic(role), number): subscription
            for role, subscription in self.subscriptions.items()
            for number in range(topics[role].partitions)
        }
        self._positions: dict[Any, int] = {
            partition: subscription.offsets[partition.partition]
            for partition, subscription in self._subscription_of.items()
            if isinstance(subscription, RawSubscription) and partition.partition in subscription.offsets
        }

    async def run(self) -> None:
        """Handle rows until cancelled. If the broker is lost, reconnect and carry on from the same offsets."""
        while True:
            consumer = AIOKafkaConsumer(
                **client_options(self.kafka),
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                isolation_level="read_committed",
                request_timeout_ms=int(500 * _TIMEOUT_S),
            )
            try:
                await self._consume(consumer)
            except (KafkaError, OSError) as error:
                log.warning("Lost the broker, and trying again: %r", error)
                self.is_current.clear()
                await asyncio.sleep(_RETRY_S)
            finally:
                await asyncio.gather(asyncio.wait_for(consumer.stop(), 2), return_exceptions=True)

    async def _consume(self, consumer: Any) -> None:
        partitions = list(self._subscription_of)
        async with asyncio.timeout(_TIMEOUT_S):
            await consumer.start()
            consumer.assign(partitions)
            await self._seek(consumer)
        while True:
            # A consumer that has lost its broker only falls quiet, but this question fails.
            async with asyncio.timeout(_TIMEOUT_S):
                ends = await consumer.end_offsets(partitions)
            self.on_answer()
            until = time.monotonic() + _CHECK_EVERY_S
            while time.monotonic() < until:
                async with asyncio.timeout(_TIMEOUT_S):
                    fetched = await consumer.getmany(timeout_ms=200, max_records=_MOST_AT_ONCE)
                    for partition, messages in fetched.items():
                        self._handle(partition, messages)
                    self._positions = {partition: await consumer.position(partition) for partition in partitions}
                if all(self._positions[partition] >= end for partition, end in ends.items()):
                    self.is_current.set()
                is_behind = any(
                    self._positions[partition] < (consumer.highwater(partition) or 0) for partition in fetched
                )
                await asyncio.sleep(0 if is_behind else self.pause_s)

    async def _seek(self, consumer: Any) -> None:
        beginnings = await consumer.beginning_offsets(list(self._subscription_of))
        for partition, subscription in self._subscription_of.items():
            if partition in self._positions:
                if (lost := beginnings[partition] - self._positions[partition]) > 0:
                    log.warning("%s[%d]: up to %d messages expired before they were read.", *partition, lost)
                consumer.seek(partition, self._positions[partition])
            elif isinstance(subscription, Subscription) and subscription.recent_s:
                found = await consumer.offsets_for_times({partition: int(1000 * (time.time() - subscription.recent_s))})
                start = (
                    found[partition].offset
                    if found[partition]
                    else (await consumer.end_offsets([partition]))[partition]
                )
                consumer.seek(partition, start)

    def _handle(self, partition: Any, messages: list[Any]) -> None:
        subscription = self._subscription_of[partition]
        if isinstance(subscription, RawSubscription):
            subscription.handle(partition.partition, messages)
            self._positions[partition] = messages[-1].offset + 1
            return
        decode: Callable[[bytes], Any] = msgspec.json.Decoder(subscription.row_type).decode
        for message in messages:
            subscription.written_at = message.timestamp / 1000
            self._positions[partition] = message.offset + 1  # So that no row is handled again after a reconnection.
            try:
                subscription.handle(decode(message.value or b""))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("%s[%d], offset %d, is passed over: %s", *partition, message.offset, error)

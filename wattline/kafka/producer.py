"""The producer through which every program but the worker writes to Kafka."""

import asyncio
import atexit
import threading
from collections import defaultdict
from collections.abc import Coroutine
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.partitioner import murmur2

from wattline.config import Kafka
from wattline.kafka.batches import BATCH_BYTES, Headers, filled_batch
from wattline.kafka.connection import client_options
from wattline.schemas.rejections import Rejection

_RETRY_S = 0.5
"""Chosen so that sending resumes within a second of a broker's return."""
_STOP_S = 2.0
"""Chosen to be ample for closing connections. With the broker away, aiokafka would wait without end."""


class InvalidRecordError(errors.BrokerResponseError):
    """Kafka's INVALID_RECORD, which aiokafka would not tell from a fault in the broker."""

    errno, message = 87, "INVALID_RECORD"


errors.kafka_errors[InvalidRecordError.errno] = InvalidRecordError
_REFUSALS = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError, InvalidRecordError)
"""The errors that are a message's own fault, so that sending it again cannot help."""


class Message(NamedTuple):
    """A message to send. One with no key goes to the first partition."""

    topic: str
    key: str | None
    value: bytes
    headers: Headers = []  # noqa: RUF012 - never changed.


def rejection_message(kafka: Kafka, rejection: Rejection) -> Message:
    """The message for the topic of rejected records, keyed by its vehicle."""
    return Message(kafka.topic("rejected"), rejection.vehicle_id, msgspec.json.encode(rejection))


@lru_cache(1 << 17)
def key_hash(key: str) -> int:
    """Kafka's own hash of a key. Its partition is the remainder by their number."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF)


class Producer:
    """Sends lists of messages, at least once and in order for each key. It may be used again after a failure.

    Args:
        kafka: The connection's settings. The topics must exist.
        timeout_s: How long each list may take to be delivered.
    """

    def __init__(self, kafka: Kafka, timeout_s: float) -> None:
        self.last_offsets: dict[Any, int] = {}
        """By topic and partition: the offset of the last message that it has delivered."""
        self._options, self._timeout_s = client_options(kafka), timeout_s
        self._client: Any = None
        # A loop of its own, since callers may be inside one, or in no loop at all.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        atexit.register(self.close)

    def send(self, messages: list[Message], refused: list[tuple[Message, Exception]] | None = None) -> None:
        """Return once Kafka has the messages.

        Args:
            messages: What to send.
            refused: Is given each message that Kafka will never take, with its error, which is then not raised.

        Raises:
            KafkaError: aiokafka's, if any of them failed or timed out. Some of the others may have arrived.
        """
        if messages:
            self._wait_for(self._send(messages, refused))

    def close(self) -> None:
        """Disconnect for good."""
        atexit.unregister(self.close)
        self._wait_for(self._disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            running.result()
        finally:
            running.cancel()  # After Ctrl-C.

    async def _send(self, messages: list[Message], refused: list[tuple[Message, Exception]] | None) -> None:
        try:
            async with asyncio.timeout(self._timeout_s):
                await self._connect()
                shares = await self._by_partition(messages)
                async with asyncio.TaskGroup() as group:
                    for partition, share in shares.items():
                        group.create_task(self._deliver(partition, share, refused))
        except (errors.KafkaError, OSError, ExceptionGroup) as error:
            await self._disconnect()
            if isinstance(error, ExceptionGroup):
                raise error.exceptions[0] from None
            if isinstance(error, TimeoutError):
                raise errors.KafkaTimeoutError(f"not delivered within {self._timeout_s:.0f} s") from None
            raise

    async def _connect(self) -> None:
        if self._client is None:
            # Not idempotent, since one refusal would then fail all later messages. A batch at a time keeps the order.
            self._client = AIOKafkaProducer(
                **self._options, acks="all", max_batch_size=BATCH_BYTES, request_timeout_ms=int(250 * self._timeout_s)
            )
            await self._client.start()

    async def _disconnect(self) -> None:
        if client := self._client:
            self._client = None
            await asyncio.gather(asyncio.wait_for(client.stop(), _STOP_S), return_exceptions=True)

    async def _by_partition(self, messages: list[Message]) -> dict[Any, list[Message]]:
        counts = {topic: len(await self._client.partitions_for(topic)) for topic in {one.topic for one in messages}}
        shares = defaultdict(list)
        for message in messages:
            topic, key = message.topic, message.key
            shares[topic, key_hash(key) % counts[topic] if key else 0].append(message)
        return {TopicPartition(*partition): share for partition, share in shares.items()}

    async def _deliver(
        self, partition: Any, messages: list[Message], refused: list[tuple[Message, Exception]] | None
    ) -> None:
        _, names, values, headers = zip(*messages, strict=True)
        keys = [name.encode() if name else None for name in names]
        client, start, most = self._client, 0, len(messages)
        while start < len(messages):
            some = slice(start, start + most)
            batch = filled_batch(client, keys[some], values[some], headers[some])
            taken = batch.record_count()
            try:
                stored = await (await client.send_batch(batch, partition.topic, partition=partition.partition))
            except _REFUSALS as error:
                # A whole batch is refused for its size or for one message, which halving finds.
                most = max(taken // 2, 1)
                if taken == 1:
                    if refused is None:
                        raise
                    refused.append((messages[start], error))
                    start += 1
            except errors.KafkaError as error:
                if not error.retriable:
                    raise
                await asyncio.sleep(_RETRY_S)
            else:
                self.last_offsets[partition] = stored.offset + taken - 1
                start, most = start + taken, 2 * taken

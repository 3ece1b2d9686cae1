"""One input partition's hold on Kafka: its saved state, and the transactions that publish its results.

Opening a journal fences every earlier owner of the partition, whose open transaction the broker aborts
and whose later writes it refuses. Each transaction then holds, or does not hold, all of:

1. the outputs of some run of input messages;
2. now and then a checkpoint: the engine's state after those messages, and the group's offset;
3. a `Offsets` record, which says how far outputs are published and where the checkpoint is.

The next owner restores the checkpoint and runs the input up to `published` again, sending nothing. The
engine is deterministic, so it arrives at the state that the published outputs came from.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import IllegalOperation, KafkaError

from wattline.config import Kafka
from wattline.errors import WattlineError
from wattline.kafka.topics import STATE_OF, Topic, client_options
from wattline.sinks.messages import Messages
from wattline.state import migrations

_PROGRESS_KEY = b"progress"
_PIECE_BYTES = 512 << 10
_BATCH_BYTES = 900 << 10
_PATIENCE_S = 20


class Offsets(msgspec.Struct):
    format: int = migrations.OFFSETS.version
    input: Topic | None = None
    """The topic that these offsets are in."""
    published: int = 0
    """The offset of the first input message whose outputs are not published."""
    checkpointed: int = 0
    """The offset of the first input message that the checkpoint has not seen."""
    pieces: list[int] = []
    """The offsets of the checkpoint's pieces in the state topic."""


class TransactionalStore:
    def __init__(self, kafka: Kafka, role: str, partition: int, topics: dict[str, Topic]) -> None:
        """`role` is that of the input topic."""
        self._kafka = kafka
        self._partition = partition
        self._topics = topics
        self._role, self._state_role = role, STATE_OF[role]
        self._input = TopicPartition(kafka.topic(role), partition)
        self._state = TopicPartition(kafka.topic(self._state_role), partition)
        options = client_options(kafka) | {"request_timeout_ms": _PATIENCE_S * 500}
        self._producer = AIOKafkaProducer(
            **options,
            transactional_id=f"{kafka.prefix}-{role}-{partition}",
            max_batch_size=_BATCH_BYTES,
            max_request_size=2 * _BATCH_BYTES,
        )
        self._reader = AIOKafkaConsumer(
            **options,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=10,
        )
        self.progress = Offsets(input=topics[role])

    async def open(self) -> bytes | None:
        """Take the partition over, and return its checkpoint if it has one."""
        async with asyncio.timeout(3 * _PATIENCE_S):
            await self._producer.start()
            await self._reader.start()
            self._reader.assign([self._state, self._input])
            self._reader.pause(self._state, self._input)
            await self._load_progress()
            now = self._topics[self._role]
            check_unchanged(self._kafka, now, self.progress.input or now, self._role)
            pieces = self.progress.pieces
            stored = await self._read(self._state, pieces[0], pieces[-1] + 1) if pieces else []
        if [message.offset for message in stored] != pieces:
            raise WattlineError(
                f"{self._place(self._state)}: the checkpoint is incomplete. The topic must be compacted, "
                "not expired. Delete it to start again from the oldest telemetry."
            )
        return b"".join(message.value for message in stored) or None

    async def close(self) -> None:
        stopping = (asyncio.wait_for(client.stop(), 2) for client in (self._producer, self._reader))
        await asyncio.gather(*stopping, return_exceptions=True)

    async def input_end(self) -> int:
        """The offset after the last committed input."""
        async with asyncio.timeout(_PATIENCE_S):
            return (await self._reader.end_offsets([self._input]))[self._input]

    async def read_input(self, start: int, stop: int, most: int) -> tuple[int, list[Any], int]:
        """How many of these offsets Kafka has deleted, up to `most` of the others, and the offset reached."""
        async with asyncio.timeout(_PATIENCE_S):
            oldest = min(max((await self._reader.beginning_offsets([self._input]))[self._input], start), stop)
            stop = min(stop, oldest + most)
            return oldest - start, await self._read(self._input, oldest, stop), stop

    async def commit(self, outputs: Iterable[tuple[str, Messages]], offset: int, checkpoint: bytes | None) -> None:
        """Publish everything that came of the input before `offset`, or none of it. If it raises, either may hold."""
        progress = msgspec.structs.replace(self.progress, published=offset)
        async with asyncio.timeout(_PATIENCE_S), _faults_as_kafkas():
            await self._producer.begin_transaction()
            deliveries = [delivery for role, messages in outputs for delivery in await self._send(role, messages)]
            if checkpoint is not None:
                pieces = []
                for start in range(0, len(checkpoint), _PIECE_BYTES):
                    key = b"checkpoint-%d" % (start // _PIECE_BYTES)
                    pieces += await self._send(
                        self._state_role, Messages([key], [checkpoint[start : start + _PIECE_BYTES]])
                    )
                progress.checkpointed = offset
                progress.pieces = [stored.offset for stored in await asyncio.gather(*pieces)]
                await self._producer.send_offsets_to_transaction({self._input: offset}, self._kafka.prefix)
            deliveries += await self._send(self._state_role, Messages([_PROGRESS_KEY], [msgspec.json.encode(progress)]))
            await asyncio.gather(*deliveries)
            await self._producer.commit_transaction()
        self.progress = progress

    async def _send(self, role: str, messages: Messages) -> list[Any]:
        producer, topic, partition = (
            self._producer,
            self._kafka.topic(role),
            self._partition % self._topics[role].partitions,
        )
        now_ms, deliveries = int(time.time() * 1000), []
        batch = producer.create_batch()
        for key, value in zip(*messages, strict=True):
            if batch.append(timestamp=now_ms, key=key, value=value) is None:
                deliveries.append(await producer.send_batch(batch, topic, partition=partition))
                batch = producer.create_batch()
                batch.append(timestamp=now_ms, key=key, value=value)
        return [*deliveries, await producer.send_batch(batch, topic, partition=partition)]

    async def _read(self, partition: Any, start: int, stop: int) -> list[Any]:
        reader, messages = self._reader, []
        reader.seek(partition, start)
        reader.resume(partition)
        while await reader.position(partition) < stop:
            messages += (await reader.getmany(partition, timeout_ms=20)).get(partition, [])
        reader.pause(partition)
        return [message for message in messages if message.offset < stop]

    async def _load_progress(self) -> None:
        """The last committed one. Only aborted transactions can follow it, so it is near the end."""
        oldest = (await self._reader.beginning_offsets([self._state]))[self._state]
        start = end = (await self._reader.end_offsets([self._state]))[self._state]
        while start > oldest:
            start = max(start - 2 * (end - start) - 2, oldest)
            for message in reversed(await self._read(self._state, start, end)):
                if message.key == _PROGRESS_KEY:
                    self.progress = self._decode(message.value)
                    return

    def _decode(self, value: bytes) -> Offsets:
        place = self._place(self._state)
        try:
            return migrations.OFFSETS.decode(value, Offsets, place)
        except msgspec.DecodeError as error:
            raise WattlineError(f"{place}: holds something other than Wattline's state ({error}).") from None

    @staticmethod
    def _place(partition: Any) -> str:
        return f"{partition.topic}[{partition.partition}]"


@asynccontextmanager
async def _faults_as_kafkas() -> AsyncIterator[None]:
    """Fenced in the background, aiokafka's producer says only that the next step is out of turn."""
    try:
        yield
    except (IllegalOperation, AssertionError) as error:
        raise KafkaError(f"the transaction was lost: {error}") from error


def check_unchanged(kafka: Kafka, now: Topic, before: Topic, role: str = "telemetry") -> None:
    """Refuse an input topic other than the one that the state was made from."""
    topic, state = kafka.topic(role), kafka.topic(STATE_OF[role])
    if now.partitions != before.partitions:
        raise WattlineError(
            f"{topic} has {now.partitions} partitions, but {state} was made for {before.partitions}, so "
            "vehicles would be parted from their state. Move producers and workers to a new kafka.prefix."
        )
    if now.id != before.id:
        raise WattlineError(
            f"{topic} was deleted and made again, so the offsets in {state} mean nothing. Delete that too."
        )

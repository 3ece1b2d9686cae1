"""One input partition's saved state in Kafka, and the transactions that publish its results.

Opening a store fences every earlier owner of the partition, whose open transaction the broker aborts and whose
later writes it refuses. Each transaction then holds all of these, or none:

1. the outputs of some run of input messages;
2. now and then a checkpoint: the state after those messages, the settings in force, and the group's offset;
3. an `Offsets` record, which says how far outputs are published and where the checkpoint is.

The next owner restores the checkpoint and runs the input up to `published` again, sending nothing.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import IllegalOperation, KafkaError

from wattline.config import Kafka
from wattline.errors import WattlineError
from wattline.kafka.batches import BATCH_BYTES, filled_batch
from wattline.kafka.connection import client_options
from wattline.kafka.fetches import Fetch
from wattline.kafka.groups import transactional_id
from wattline.kafka.topic_checks import check_unchanged
from wattline.kafka.topics import SINGLE, STATE_OF, Topic
from wattline.sinks.messages import Messages
from wattline.state import migrations

_OFFSETS_KEY = b"progress"
_PIECE_BYTES = 512 << 10
"""Well within a batch."""
_TIMEOUT_S = 20
"""For any one exchange. aiokafka would wait for a lost broker without end."""
_READ_OFFSETS = 5000
"""At a time: about 2 MB, and 50 ms of the engine's work."""
_CLOCK_STEP_MS = 2000
"""The most that a worker's clock is taken to be set back by between two transactions."""


class Offsets(msgspec.Struct):
    """How far a partition has got."""

    format: int = migrations.OFFSETS.version
    input: Topic | None = None
    """The topic that `published` and `checkpointed` are in."""
    published: int = 0
    """The offset of the first input message whose outputs are not published."""
    checkpointed: int = 0
    """The offset of the first input message that the checkpoint has not seen."""
    pieces: list[int] = []
    """The offsets of the state's pieces in the state topic."""
    settings: list[int] = []
    """Likewise for the settings, which are written only when they change."""


class Saved(NamedTuple):
    """A checkpoint. Each part is empty if none has been stored."""

    state: bytes = b""
    settings: bytes = b""


class TransactionalStore:
    """The producer and the reader of one partition's owner."""

    def __init__(self, kafka: Kafka, role: str, partition: int, topics: dict[str, Topic]) -> None:
        """For this `partition` of the input topic with this `role`. `topics` describes all of them, by role."""
        self._kafka, self._role, self._partition, self._topics = kafka, role, partition, topics
        self._input, self._state = self._own(role), self._own(STATE_OF[role])
        options = client_options(kafka) | {"request_timeout_ms": _TIMEOUT_S * 500}
        self._producer = AIOKafkaProducer(
            **options,
            transactional_id=transactional_id(kafka, role, partition),
            max_batch_size=BATCH_BYTES,
            max_request_size=2 * BATCH_BYTES,
        )
        self._reader = AIOKafkaConsumer(
            **options,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=10,
        )
        self._settings, self._checkpointed_ms = b"", 0
        self.offsets = Offsets(input=topics[role])

    async def open(self) -> Saved:
        """Take the partition over, and return its checkpoint."""
        async with asyncio.timeout(3 * _TIMEOUT_S):
            await self._producer.start()
            await self._reader.start()
            partitions = [self._state, self._input, self._own("power")]
            self._reader.assign(partitions)
            self._reader.pause(*partitions)
            await self._load_offsets()
            now = self._topics[self._role]
            check_unchanged(self._kafka, now, self.offsets.input or now, self._role)
            state, settings = await self._load(self.offsets.pieces), await self._load(self.offsets.settings)
        saved = Saved(*(b"".join(piece.value for piece in pieces) for pieces in (state, settings)))
        self._settings, self._checkpointed_ms = saved.settings, state[0].timestamp if state else 0
        return saved

    async def close(self) -> None:
        """Stop both clients, without waiting long for a broker that is away."""
        stopping = (asyncio.wait_for(client.stop(), 2) for client in (self._producer, self._reader))
        await asyncio.gather(*stopping, return_exceptions=True)

    async def read_input(self, start: int, stop: int) -> tuple[int, Fetch, int]:
        """From `start` to `stop`: how many offsets Kafka has deleted, the next messages, and the offset reached."""
        async with asyncio.timeout(_TIMEOUT_S):
            oldest = min(max((await self._reader.beginning_offsets([self._input]))[self._input], start), stop)
            stop = min(stop, oldest + _READ_OFFSETS)
            return oldest - start, Fetch.of(await self._read(self._input, oldest, stop)), stop

    async def power_since_checkpoint(self) -> AsyncIterator[list[bytes]]:
        """The rows of power that were published after the checkpoint that `open` found, and a few from before."""
        power, since_ms = self._own("power"), max(self._checkpointed_ms - _CLOCK_STEP_MS, 0)
        async with asyncio.timeout(_TIMEOUT_S):
            first = (await self._reader.offsets_for_times({power: since_ms}))[power]
            end = (await self._reader.end_offsets([power]))[power]
        for start in range(first.offset if first else end, end, _READ_OFFSETS):
            async with asyncio.timeout(_TIMEOUT_S):
                messages = await self._read(power, start, min(start + _READ_OFFSETS, end))
            yield [message.value for message in messages]

    async def commit(self, outputs: Mapping[str, Messages], offset: int, checkpoint: Saved | None) -> None:
        """Publish everything that came of the input before `offset`, or none of it. If it raises, either may hold.

        Args:
            outputs: Messages, by the role of their topic.
            offset: Of the first input message that has not been processed.
            checkpoint: The state at that offset, if it is to be stored.
        """
        offsets = msgspec.structs.replace(self.offsets, published=offset)
        async with asyncio.timeout(_TIMEOUT_S), _as_kafka_errors():
            await self._producer.begin_transaction()
            deliveries = [one for role, messages in outputs.items() for one in await self._send(role, messages)]
            if checkpoint:
                offsets.checkpointed, offsets.pieces = offset, await self._store(b"checkpoint", checkpoint.state)
                if checkpoint.settings != self._settings:
                    offsets.settings = await self._store(b"settings", checkpoint.settings)
                await self._producer.send_offsets_to_transaction({self._input: offset}, self._kafka.prefix)
            record = Messages([_OFFSETS_KEY], [msgspec.json.encode(offsets)])
            await asyncio.gather(*deliveries, *await self._send(STATE_OF[self._role], record))
            await self._producer.commit_transaction()
        self.offsets, self._settings = offsets, checkpoint.settings if checkpoint else self._settings

    def _own(self, role: str) -> Any:
        """This owner's partition of a topic."""
        number = 0 if role in SINGLE else self._partition % self._topics[role].partitions
        return TopicPartition(self._kafka.topic(role), number)

    async def _send(self, role: str, messages: Messages) -> list[Any]:
        producer, (topic, partition) = self._producer, self._own(role)
        deliveries, (keys, values) = [], messages
        while values:
            batch = filled_batch(producer, keys, values)
            deliveries.append(await producer.send_batch(batch, topic, partition=partition))
            keys, values = keys[batch.record_count() :], values[batch.record_count() :]
        return deliveries

    async def _store(self, name: bytes, content: bytes) -> list[int]:
        """Write content of any size to the state topic, and return the offsets of its pieces."""
        deliveries = []
        for number, start in enumerate(range(0, len(content), _PIECE_BYTES)):
            piece = Messages([b"%s-%d" % (name, number)], [content[start : start + _PIECE_BYTES]])
            deliveries += await self._send(STATE_OF[self._role], piece)
        return [stored.offset for stored in await asyncio.gather(*deliveries)]

    async def _load(self, offsets: list[int]) -> list[Any]:
        pieces = await self._read(self._state, offsets[0], offsets[-1] + 1) if offsets else []
        if [piece.offset for piece in pieces] != offsets:
            raise WattlineError(
                f"{self._place}: the checkpoint is incomplete. The topic must be compacted, "
                "not expired. Delete it to start again from the oldest telemetry."
            )
        return pieces

    async def _read(self, partition: Any, start: int, stop: int) -> list[Any]:
        reader, messages = self._reader, []
        reader.seek(partition, start)
        reader.resume(partition)
        while await reader.position(partition) < stop:
            messages += (await reader.getmany(partition, timeout_ms=20)).get(partition, [])
        reader.pause(partition)
        return [message for message in messages if message.offset < stop]

    async def _load_offsets(self) -> None:
        """The last committed record. Only aborted transactions can follow it, so it is near the end."""
        oldest = (await self._reader.beginning_offsets([self._state]))[self._state]
        start = end = (await self._reader.end_offsets([self._state]))[self._state]
        while start > oldest:
            start = max(start - 2 * (end - start) - 2, oldest)
            for message in reversed(await self._read(self._state, start, end)):
                if message.key == _OFFSETS_KEY:
                    try:
                        self.offsets = migrations.OFFSETS.decode(message.value, Offsets, self._place)
                    except msgspec.DecodeError as error:
                        raise WattlineError(f"{self._place}: holds something other than state ({error}).") from None
                    return

    @property
    def _place(self) -> str:
        return f"{self._state.topic}[{self._state.partition}]"


@asynccontextmanager
async def _as_kafka_errors() -> AsyncIterator[None]:
    """Fenced in the background, aiokafka's producer says only that the next step is out of turn."""
    try:
        yield
    except (IllegalOperation, AssertionError) as error:
        raise KafkaError(f"the transaction was lost: {error}") from error

"""One input partition: its engine, fed in order and exactly once, whatever the consumer delivers."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import deque
from contextlib import suppress
from operator import attrgetter
from typing import Any

from aiokafka.errors import KafkaError

from wattline.schemas.batch import Batch
from wattline.schemas.rejections import Rejection
from wattline.sinks.messages import MessageSink
from wattline.stream.processors import Context, Processor
from wattline.stream.transactions import TransactionalStore

log = logging.getLogger(__name__)

_FULL_BYTES = 2 << 20
"""A backlog of this size holds back further fetches."""
_REREAD_OFFSETS = 5000
_CHECKPOINT_BYTES = 64 << 20
"""Input after which a checkpoint is due however little time has passed, so that recovery stays short."""
_IDLE_CHECKPOINTS = 30
_RETRY_S = 1.0

_offset, _size = attrgetter("offset"), attrgetter("serialized_value_size")


class PartitionTask:
    """Kafka's failures all have one cure here: drop what is in memory, and open the journal again."""

    def __init__(self, kind: type[Processor], number: int, context: Context, poll_s: float | None = None) -> None:
        """With `poll_s`, it looks for input itself that often. Otherwise it must be offered it."""
        self.topic, self.number = context.settings.kafka.topic(kind.role), number
        self.name = f"{self.topic}[{number}]"
        self._kind, self._poll_s = kind, poll_s
        self.applied = 0
        """The offset of the first message that the engine has not seen."""
        self.vehicles = 0
        self.progressed_at = self.checkpointed_at = time.monotonic()
        self._context = context
        self._backlog: deque[list[Any]] = deque()
        self._backlog_bytes = self._delivered = self._unsaved_bytes = 0
        self._has_unsaved_records = self._is_leaving = False
        self._has_work, self._has_room = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run())

    async def offer(self, messages: list[Any]) -> None:
        """Queue a fetch, waiting while the backlog is full."""
        while self._backlog_bytes >= _FULL_BYTES and not self.task.done():
            self._has_room.clear()
            await self._has_room.wait()
        self._backlog.append(messages)
        self._backlog_bytes += sum(map(_size, messages))
        self._delivered = max(self._delivered, messages[-1].offset + 1)
        self._has_work.set()

    def leave(self) -> None:
        """Write a last checkpoint, and end."""
        self._is_leaving = True
        self._has_work.set()

    async def _run(self) -> None:
        context = self._context
        try:
            while not self._is_leaving:
                journal = TransactionalStore(context.settings.kafka, self._kind.role, self.number, context.topics)
                try:
                    await self._serve(journal)
                except (KafkaError, OSError) as error:
                    log.warning("%s starts again from its checkpoint, after %r", self.name, error)
                    context.metrics.recoveries.inc()
                    await asyncio.sleep(_RETRY_S)
                finally:
                    await journal.close()
        finally:
            self._has_room.set()

    async def _serve(self, journal: TransactionalStore) -> None:
        translator = self._kind(self._context, self.number, await journal.open())
        self.applied = journal.progress.checkpointed
        log.info("Serving %s from offset %d", self.name, journal.progress.published)

        while not self._is_leaving:
            if not self._backlog and self.applied >= self._delivered:
                self._has_work.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_work.wait(), self._poll_s)
                if self._poll_s and not self._is_leaving:
                    self._delivered = await journal.input_end()
                continue
            await self._advance(journal, translator)
            self.progressed_at, self.vehicles = time.monotonic(), translator.tally().vehicles
            await asyncio.sleep(0)  # A recovery awaits nothing else, and must not starve the other partitions.
        if self.applied > journal.progress.checkpointed and self.applied >= journal.progress.published:
            await journal.commit([], self.applied, translator.save())

    async def _advance(self, journal: TransactionalStore, translator: Processor) -> None:
        metrics = self._context.metrics
        outputs: list[Batch] = []
        messages, reached = self._take_backlog()
        if reached == self.applied < self._delivered:
            messages, reached = await self._reread(journal, outputs)

        repeated = bisect_left(messages, journal.progress.published, key=_offset)
        deque(translator.apply(messages[:repeated]), maxlen=0)
        # A new bundle or roster is checkpointed with its first outputs, so that a recovery reruns only what it scored.
        has_adopted = reached >= journal.progress.published and translator.adopt()
        before = translator.tally()
        outputs += translator.apply(messages[repeated:])
        self.applied = reached
        self._unsaved_bytes += sum(map(_size, messages))
        self._has_unsaved_records |= any(message.key for message in messages[:100])
        if reached < journal.progress.published:
            return

        checkpoint = translator.save() if has_adopted or self._checkpoint_is_due() else None
        sink = MessageSink()
        for output in outputs:
            sink.write(output)
        outgoing = sink.messages
        if outgoing or checkpoint:
            await journal.commit(outgoing.items(), reached, checkpoint)
        if checkpoint:
            self.checkpointed_at, self._unsaved_bytes, self._has_unsaved_records = time.monotonic(), 0, False
        after = translator.tally()
        metrics.count(after.used - before.used, after.duplicates - before.duplicates, outputs, outgoing)
        if "power" in outgoing and repeated < len(messages):
            metrics.latency.observe(max(time.time() - messages[repeated].timestamp / 1000, 0))

    def _take_backlog(self) -> tuple[list[Any], int]:
        """The messages that follow on from those applied, and the offset after them."""
        messages: list[Any] = []
        reached = self.applied
        while self._backlog and self._backlog[0][0].offset <= reached:
            fetch = self._backlog.popleft()
            self._backlog_bytes -= sum(map(_size, fetch))
            messages += fetch[bisect_left(fetch, reached, key=_offset) :]
            reached = max(reached, fetch[-1].offset + 1)
        if self._backlog_bytes < _FULL_BYTES:
            self._has_room.set()
        return messages, reached

    async def _reread(self, journal: TransactionalStore, outputs: list[Batch]) -> tuple[list[Any], int]:
        """Fetch what lies between the engine and the backlog: Faust drops fetches, and so does a recovery."""
        until = self._backlog[0][0].offset if self._backlog else self._delivered
        expired, messages, reached = await journal.read_input(self.applied, until, _REREAD_OFFSETS)
        if expired and self.applied:
            detail = f"Kafka's retention deleted {expired} offsets before they were read"
            log.error("%s: %s", self.name, detail)
            outputs.append(
                Batch(rejected=[Rejection(reason="expired", detail=detail, source=self.name, position=self.applied)])
            )
        return messages, reached

    def _checkpoint_is_due(self) -> bool:
        every_s = self._context.settings.worker.checkpoint_every_s
        if not self._has_unsaved_records:
            every_s *= _IDLE_CHECKPOINTS
        # Partitions take turns, so that their pauses do not add up.
        turn = self.number / self._context.topics[self._kind.role].partitions
        is_time = int(time.monotonic() / every_s + turn) > int(self.checkpointed_at / every_s + turn)
        return is_time or self._unsaved_bytes >= _CHECKPOINT_BYTES

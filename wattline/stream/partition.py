"""One input partition: its engine, fed in order and exactly once, whatever the consumer delivers."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from aiokafka.errors import KafkaError

from wattline.config import Settings
from wattline.engine import snapshot
from wattline.engine.core import Engine
from wattline.engine.lineup import Lineup
from wattline.engine.outputs import Output
from wattline.stream.journal import Journal
from wattline.stream.monitoring import Metrics
from wattline.stream.translation import Translator, as_messages
from wattline.telemetry.records import Rejection
from wattline.topics import Topic

log = logging.getLogger(__name__)

_FULL_BYTES = 2 << 20
"""A backlog of this size holds back further fetches."""
_REREAD_OFFSETS = 5000
_CHECKPOINT_BYTES = 64 << 20
"""Input after which a checkpoint is due however little time has passed, so that recovery stays short."""
_IDLE_CHECKPOINTS = 30
_RETRY_S = 1.0

_offset, _size = attrgetter("offset"), attrgetter("serialized_value_size")


@dataclass
class Context:
    """What a worker's partitions share."""

    settings: Settings
    topics: dict[str, Topic]
    lineup: Lineup
    metrics: Metrics


class Partition:
    """Kafka's failures all have one cure here: drop what is in memory, and open the journal again."""

    def __init__(self, number: int, context: Context) -> None:
        self.number = number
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
                journal = Journal(context.settings.kafka, self.number, context.topics)
                try:
                    await self._serve(journal)
                except (KafkaError, OSError) as error:
                    log.warning("Partition %d starts again from its checkpoint, after %r", self.number, error)
                    context.metrics.recoveries.inc()
                    await asyncio.sleep(_RETRY_S)
                finally:
                    await journal.close()
        finally:
            self._has_room.set()

    async def _serve(self, journal: Journal) -> None:
        context = self._context
        engine = Engine(context.lineup, context.settings)
        if saved := await journal.open():
            snapshot.restore(engine, saved)
        del saved
        translator = Translator(engine, context.settings, self.number, context.topics["telemetry"].partitions)
        self.applied = journal.progress.checkpointed
        log.info("Serving %s from offset %d", translator.source, journal.progress.published)

        while not self._is_leaving:
            if not self._backlog and self.applied >= self._delivered:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            await self._advance(journal, translator)
            self.progressed_at, self.vehicles = time.monotonic(), len(engine.roster.slot_of)
            await asyncio.sleep(0)  # A recovery awaits nothing else, and must not starve the other partitions.
        if self.applied > journal.progress.checkpointed and self.applied >= journal.progress.published:
            await journal.commit([], self.applied, snapshot.save(engine))

    async def _advance(self, journal: Journal, translator: Translator) -> None:
        engine, metrics = translator.engine, self._context.metrics
        outputs: list[Output] = []
        messages, reached = self._take_backlog()
        if reached == self.applied < self._delivered:
            messages, reached = await self._reread(journal, translator.source, outputs)

        repeated = bisect_left(messages, journal.progress.published, key=_offset)
        deque(translator.apply(messages[:repeated]), maxlen=0)
        # A new bundle is checkpointed with its first outputs, so that no recovery scores older input with it.
        is_new_model = engine.lineup is not self._context.lineup and reached >= journal.progress.published
        if is_new_model:
            engine.use(self._context.lineup)
        used, duplicates = engine.quality.used, engine.quality.duplicates
        outputs += translator.apply(messages[repeated:])
        self.applied = reached
        self._unsaved_bytes += sum(map(_size, messages))
        self._has_unsaved_records |= any(message.key for message in messages[:100])
        if reached < journal.progress.published:
            return

        checkpoint = snapshot.save(engine) if is_new_model or self._checkpoint_is_due() else None
        outgoing = as_messages(outputs)
        if outgoing or checkpoint:
            await journal.commit(outgoing.items(), reached, checkpoint)
        if checkpoint:
            self.checkpointed_at, self._unsaved_bytes, self._has_unsaved_records = time.monotonic(), 0, False
        metrics.count(engine.quality.used - used, engine.quality.duplicates - duplicates, outputs)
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

    async def _reread(self, journal: Journal, source: str, outputs: list[Output]) -> tuple[list[Any], int]:
        """Fetch what lies between the engine and the backlog: Faust drops fetches, and so does a recovery."""
        until = self._backlog[0][0].offset if self._backlog else self._delivered
        expired, messages, reached = await journal.read_input(self.applied, until, _REREAD_OFFSETS)
        if expired and self.applied:
            detail = f"Kafka's retention deleted {expired} offsets before they were read"
            log.error("%s: %s", source, detail)
            outputs.append(
                Output(rejected=[Rejection(reason="expired", detail=detail, source=source, position=self.applied)])
            )
        return messages, reached

    def _checkpoint_is_due(self) -> bool:
        every_s = self._context.settings.worker.checkpoint_every_s
        if not self._has_unsaved_records:
            every_s *= _IDLE_CHECKPOINTS
        # Partitions take turns, so that their pauses do not add up.
        turn = self.number / self._context.topics["telemetry"].partitions
        is_time = int(time.monotonic() / every_s + turn) > int(self.checkpointed_at / every_s + turn)
        return is_time or self._unsaved_bytes >= _CHECKPOINT_BYTES

"""One input partition: its processor, fed in order and exactly once, whatever the consumer delivers."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from aiokafka.errors import KafkaError

from wattline.errors import WattlineError
from wattline.kafka.connection import NotAuthorisedError, check_authorised
from wattline.kafka.fetches import Fetch
from wattline.kafka.groups import is_assigned
from wattline.kafka.topic_checks import check_access
from wattline.schemas.batch import Batch
from wattline.schemas.rejections import Rejection
from wattline.sinks.messages import MessageSink
from wattline.stream.fetch_queue import FetchQueue
from wattline.stream.processors import Context, Processor
from wattline.stream.transactions import TransactionalStore

log = logging.getLogger(__name__)

_CHECKPOINT_BYTES = 128 << 20
"""Input after which a checkpoint is due however little time has passed. It takes about 3 s to run again."""
_IDLE_CHECKPOINTS = 30
"""While only ticks arrive, which cost next to nothing to run again, checkpoints are this many times rarer."""
_RETRY_S = 1.0


class PartitionTask:
    """Runs one partition. Kafka's failures all have one cure here: drop what is in memory, and restore."""

    def __init__(
        self, kind: type[Processor], number: int, context: Context, set_paused: Callable[[bool], None]
    ) -> None:
        """Start on partition `number` of the input of this `kind` of processor. `set_paused` holds its fetches back."""
        self.topic, self.number = context.settings.kafka.topic(kind.role), number
        self.name = f"{self.topic}[{number}]"
        self.applied = 0
        """The offset of the first message that the processor has not seen."""
        self.vehicles = 0
        self.progressed_at = self.checkpointed_at = time.monotonic()
        self._kind, self._context, self._queue = kind, context, FetchQueue(set_paused)
        self._unsaved_bytes, self._has_unsaved_records = 0, False
        self._has_work, self._is_owner, self._has_halted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_owner.set()
        self.task = asyncio.create_task(self._run())

    async def offer(self, fetch: Fetch) -> None:
        """Take one fetch of the partition's messages."""
        await self._queue.put(fetch)
        self._has_work.set()

    async def halt(self) -> None:
        """Return once a checkpoint is written. Nothing more is processed until `resume`."""
        self._is_owner.clear()
        self._has_work.set()
        await self._has_halted.wait()

    def resume(self) -> None:
        """Carry on, since the partition has been assigned to this worker again."""
        self._has_halted.clear()
        self._is_owner.set()

    async def _run(self) -> None:
        context = self._context
        while True:
            store = TransactionalStore(context.settings.kafka, self._kind.role, self.number, context.topics)
            try:
                await self._serve(store)
            except (KafkaError, OSError) as error:
                check_authorised(context.settings.kafka, error)
                log.warning("%s starts again from its checkpoint, after %r", self.name, error)
                context.metrics.recoveries.inc()
            finally:
                await store.close()
            await self._wait_until_assigned()

    async def _wait_until_assigned(self) -> None:
        """Opening a store fences whoever holds it, and a worker that was frozen does not know that it was replaced."""
        question = (self._context.settings.kafka, self._context.client_id, self.topic, self.number)
        while True:
            await self._wait_while_halted()
            await asyncio.sleep(_RETRY_S)
            try:
                await asyncio.to_thread(check_access, self._context.settings.kafka)
                if await asyncio.to_thread(is_assigned, *question):
                    return
            except NotAuthorisedError:
                raise
            except WattlineError:
                continue  # The broker is away, which the health check reports.

    async def _wait_while_halted(self) -> None:
        if not self._is_owner.is_set():
            self._has_halted.set()
            await self._is_owner.wait()

    async def _serve(self, store: TransactionalStore) -> None:
        processor = self._kind(self._context, self.number, await store.open())
        self.applied = store.offsets.checkpointed
        if self.applied < store.offsets.published:
            await processor.prepare_rerun(store)
        log.info("Serving %s from offset %d", self.name, store.offsets.published)
        while True:
            if not self._is_owner.is_set():
                if self.applied >= store.offsets.published and self.applied > store.offsets.checkpointed:
                    await store.commit({}, self.applied, processor.save())
                await self._wait_while_halted()
            elif self._queue or self.applied < self._queue.delivered:
                await self._advance(store, processor)
                self.progressed_at, self.vehicles = time.monotonic(), processor.tally().vehicles
                await asyncio.sleep(0)  # A step may have awaited nothing, and must not starve the other partitions.
            else:
                self._has_work.clear()
                await self._has_work.wait()
                await asyncio.sleep(processor.gather_s)

    async def _advance(self, store: TransactionalStore, processor: Processor) -> None:
        batches: list[Batch] = []
        messages, reached = self._queue.take(self.applied)
        if reached == self.applied < self._queue.delivered:
            messages, reached = await self._read_again(store, batches)
        repeated = messages.index_of(store.offsets.published)
        deque(processor.apply(messages[:repeated]), maxlen=0)
        self.applied = reached
        self._unsaved_bytes += messages.size
        self._has_unsaved_records |= bool(messages.envelopes["has_key"].any())
        if reached < store.offsets.published:
            return
        # New settings or files are checkpointed with their first outputs, so that no rerun crosses the change.
        has_adopted, before, sink = processor.adopt(), processor.tally(), MessageSink()
        batches += processor.apply(messages[repeated:])
        for batch in batches:
            sink.write(batch)
        checkpoint = (
            processor.save() if has_adopted or processor.wants_checkpoint or self._checkpoint_is_due() else None
        )
        if sink.messages or checkpoint:
            await store.commit(sink.messages, reached, checkpoint)
        if checkpoint:
            self.checkpointed_at, self._unsaved_bytes, self._has_unsaved_records = time.monotonic(), 0, False
        metrics, after = self._context.metrics, processor.tally()
        metrics.count(after.used - before.used, after.duplicates - before.duplicates, batches, sink.messages)
        if "power" in sink.messages and repeated < len(messages):
            metrics.latency.observe(max(time.time() - messages.envelopes["sent_s"][repeated], 0))

    async def _read_again(self, store: TransactionalStore, batches: list[Batch]) -> tuple[Fetch, int]:
        """The queue does not follow on: a fetch was dropped, or a transaction's marker took the next offset."""
        expired, messages, reached = await store.read_input(self.applied, self._queue.delivered)
        if expired and self.applied:
            detail = f"Kafka's retention deleted {expired} offsets before they were read"
            log.error("%s: %s", self.name, detail)
            rejection = Rejection(reason="expired", detail=detail, source=self.name, position=self.applied)
            batches.append(Batch(rejected=[rejection]))
        return messages, reached

    def _checkpoint_is_due(self) -> bool:
        every_s = self._context.settings.worker.checkpoint_every_s
        if not self._has_unsaved_records:
            every_s *= _IDLE_CHECKPOINTS
        # Partitions take turns, so that their pauses do not add up.
        turn = self.number / self._context.topics[self._kind.role].partitions
        is_time = int(time.monotonic() / every_s + turn) > int(self.checkpointed_at / every_s + turn)
        return is_time or self._unsaved_bytes >= _CHECKPOINT_BYTES

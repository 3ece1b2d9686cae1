"""Processors, which turn Kafka messages into calls on the engine or on the fleet stage."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from wattline.charging.inputs import PlanningInputs
from wattline.charging.saved_models import SavedModels
from wattline.config import Settings
from wattline.engine.fleet import FleetStage, decode_summary
from wattline.engine.published import PublishedPower
from wattline.engine.vehicles import Engine
from wattline.kafka.fetches import Fetch
from wattline.kafka.producer import key_hash
from wattline.kafka.topics import Topic
from wattline.models.router import ModelRouter
from wattline.schemas.batch import Batch
from wattline.schemas.rejections import Rejection
from wattline.stream.monitoring import Metrics
from wattline.stream.reloading import ReloadingFile
from wattline.stream.stored_settings import decode_settings, encode_settings
from wattline.stream.transactions import Saved, TransactionalStore
from wattline.telemetry.cleaning import refuse, refuse_future
from wattline.telemetry.records import Records, quoted
from wattline.telemetry.wire import Control, MessageDecoder

log = logging.getLogger(__name__)

_decode_control = msgspec.json.Decoder(Control).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


class Tally(NamedTuple):
    """A processor's counts, for the metrics."""

    used: int = 0
    duplicates: int = 0
    vehicles: int = 0


@dataclass
class Context:
    """What a worker's partitions share."""

    settings: Settings
    topics: dict[str, Topic]
    router: ReloadingFile[ModelRouter]
    duties: ReloadingFile[PlanningInputs]
    saved_models: SavedModels
    metrics: Metrics
    client_id: str
    """Tells this worker from the group's other members."""


class Processor(ABC):
    """One partition's state, with the calls that restore, advance and save it."""

    role: str
    """Of its input topic."""
    gather_s = 0.0
    """How long input gathers for after a lull."""

    def __init__(self, context: Context, partition: int, saved: Saved) -> None:
        """Restore a checkpoint. It runs under that checkpoint's settings until `adopt` is called."""
        self.source = f"{context.settings.kafka.topic(self.role)}[{partition}]"
        self._context, self._partition, self._settings = context, partition, saved.settings
        self._is_new = True
        self.wants_checkpoint = False
        """Set when a sender is waiting for the group's offset to move."""
        self._restore(decode_settings(saved.settings, context.settings), saved.state)

    async def prepare_rerun(self, store: TransactionalStore) -> None:  # noqa: B027 - not every kind needs to.
        """Read whatever else is needed to run published input again."""

    def save(self) -> Saved:
        """A checkpoint."""
        self.wants_checkpoint = False
        return Saved(self._state(), self._settings)

    def adopt(self) -> bool:
        """Take up this worker's settings, and the files that it has loaded since. Does that call for a checkpoint?"""
        was_new, self._is_new = self._is_new, False
        if was_new and (settings := encode_settings(self._context.settings)) != self._settings:
            self._settings = settings
            self._restore(self._context.settings, self._state())
        return self._adopt_files() or was_new

    def apply(self, messages: Fetch) -> Iterator[Batch]:
        """Process consecutive messages of the input, and yield their outputs."""
        start = 0
        for index in np.flatnonzero(messages.envelopes["is_control"]).tolist():
            if start < index:
                yield self._step(messages[start:index])
            try:
                control = _decode_control(messages.values[index])
            except _UNREADABLE as error:
                yield Batch(rejected=[self._malformed(messages, index, error)])
            else:
                yield from self._control(control)
            start = index + 1
        if start < len(messages):
            yield self._step(messages[start:])

    def tally(self) -> Tally:
        """Its counts since it was last restored."""
        return Tally()

    @abstractmethod
    def _restore(self, settings: Settings, state: bytes) -> None: ...

    @abstractmethod
    def _state(self) -> bytes: ...

    @abstractmethod
    def _adopt_files(self) -> bool: ...

    @abstractmethod
    def _step(self, messages: Fetch) -> Batch: ...

    @abstractmethod
    def _control(self, control: Control) -> Iterator[Batch]: ...

    def _malformed(self, messages: Fetch, index: int, error: Exception) -> Rejection:
        position, record = messages.offset(index), quoted(messages.values[index])
        return Rejection(reason="malformed", detail=str(error), source=self.source, position=position, record=record)


class SummaryProcessor(Processor):
    """Feeds the fleet stage."""

    role = "summaries"
    gather_s = 0.5  # Requests and alarms are not that urgent, and each transaction has its cost.

    def _restore(self, settings: Settings, state: bytes) -> None:
        self._stage = FleetStage(settings, state, self._context.saved_models)
        self._duties: PlanningInputs | None = None
        self._router: ModelRouter | None = None

    def _state(self) -> bytes:
        return self._stage.save()

    def _adopt_files(self) -> bool:
        context = self._context
        if is_new := self._duties is not context.duties.value or self._router is not context.router.value:
            self._duties, self._router = context.duties.value, context.router.value
            self._stage.take(self._duties)
            self._stage.start_from(self._router)
        return is_new

    def _step(self, messages: Fetch) -> Batch:
        summaries, rejected = [], []
        for index, value in enumerate(messages.values):
            try:
                summaries.append(decode_summary(value))
            except _UNREADABLE as error:
                rejected.append(self._malformed(messages, index, error))
        batch = self._stage.step(summaries)
        batch.add("rejected", rejected)
        return batch

    def _control(self, control: Control) -> Iterator[Batch]:
        if control.tick is not None:
            yield self._stage.tick(control.tick)


class TelemetryProcessor(Processor):
    """Feeds the engine of one partition's vehicles."""

    role = "telemetry"

    async def prepare_rerun(self, store: TransactionalStore) -> None:
        """Read the rows of power that the trips must add up."""
        self.engine.published = published = PublishedPower()
        async for messages in store.power_since_checkpoint():
            published.add(messages)

    def tally(self) -> Tally:
        """Its counts since it was last restored."""
        return Tally(self.engine.quality.used, self.engine.quality.duplicates, len(self.engine.slots.slot_of))

    def _restore(self, settings: Settings, state: bytes) -> None:
        self.engine = Engine(self._context.router.value, settings)
        if state:
            self.engine.restore(state)
        self._partitions = self._context.topics[self.role].partitions
        self._decoder = MessageDecoder(self.source, settings.fleet.zone, settings.worker.max_message_bytes)
        self._has_warned = False

    def _state(self) -> bytes:
        return self.engine.save()

    def _adopt_files(self) -> bool:
        self.engine.published = None
        if is_new := self.engine.router is not self._context.router.value:
            self.engine.use(self._context.router.value)
        return is_new

    def _step(self, messages: Fetch) -> Batch:
        known = len(self.engine.slots.slot_of)
        batch = self.engine.step(self._records(messages))
        if not self._has_warned:
            self._check_partitioner(len(self.engine.slots.slot_of) - known)
        return batch

    def _records(self, messages: Fetch) -> Records:
        offsets = messages.envelopes["offset"]
        records = self._decoder.decode(messages.values, offsets, messages.envelopes["sent_s"])
        message_of = np.searchsorted(offsets, records.origin[:, 1])
        sent_s, unkeyed = messages.envelopes["sent_s"][message_of], ~messages.envelopes["has_key"][message_of]
        if self._partitions > 1 and unkeyed.any():
            detail = "the message's key must be the vehicle id, or its records scatter over partitions"
            records, sent_s = refuse(records, unkeyed, "no_key", detail), sent_s[~unkeyed]
        return refuse_future(records, np.where(sent_s > 0, sent_s, np.inf))

    def _control(self, control: Control) -> Iterator[Batch]:
        if control.tick is not None:
            yield from self.engine.tick(control.tick)
        if control.sign_off is not None:
            self.wants_checkpoint = True
            yield self.engine.sign_off(control.sign_off)

    def _check_partitioner(self, newcomers: int) -> None:
        for vehicle in islice(reversed(self.engine.slots.slot_of), min(newcomers, 10)):
            if key_hash(vehicle) % self._partitions != self._partition:
                log.warning(
                    "%s: vehicle %r would hash to another partition. All of a vehicle's producers must agree; "
                    "with librdkafka, set partitioner=murmur2.",
                    self.source,
                    vehicle,
                )
                self._has_warned = True
                return

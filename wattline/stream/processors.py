"""Kafka messages into calls on the engine, or on the fleet stage."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from aiokafka.partitioner import murmur2

from wattline.charging.saved_models import SavedModels
from wattline.charging.service import PlanningInputs
from wattline.config import Settings
from wattline.engine.fleet import FleetStage, decode_summary
from wattline.engine.vehicles import Engine
from wattline.kafka.topics import Topic
from wattline.models.router import ModelRouter
from wattline.schemas.batch import Batch
from wattline.schemas.rejections import Rejection
from wattline.stream.monitoring import Metrics
from wattline.stream.reloading import ReloadingFile
from wattline.telemetry.cleaning import refuse, refuse_future
from wattline.telemetry.records import Records, quoted
from wattline.telemetry.wire import CONTROL_HEADER, Control, MessageDecoder

log = logging.getLogger(__name__)

_key, _offset, _timestamp, _headers = map(attrgetter, ("key", "offset", "timestamp", "headers"))
_decode_control = msgspec.json.Decoder(Control).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


class Tally(NamedTuple):
    used: int = 0
    duplicates: int = 0
    vehicles: int = 0


@dataclass
class Context:
    """What a worker's partitions share."""

    settings: Settings
    topics: dict[str, Topic]
    router: ReloadingFile[ModelRouter]
    orders: ReloadingFile[PlanningInputs]
    experts: SavedModels
    metrics: Metrics


class Processor(ABC):
    """One partition's state, behind the calls that keep it exact."""

    role: str
    """Of its input topic."""

    def __init__(self, context: Context, partition: int, saved: bytes | None) -> None:
        self.source = f"{context.settings.kafka.topic(self.role)}[{partition}]"
        self._context, self._partition = context, partition

    def apply(self, messages: Sequence[Any]) -> Iterator[Batch]:
        start = 0
        for index in compress(range(len(messages)), map(_headers, messages)):
            if any(name == CONTROL_HEADER for name, _ in messages[index].headers):
                if start < index:
                    yield self._step(messages[start:index])
                try:
                    control = _decode_control(messages[index].value or b"")
                except _UNREADABLE as error:
                    yield Batch(rejected=[self._malformed(messages[index], error)])
                else:
                    yield from self._obey(control)
                start = index + 1
        if start < len(messages):
            yield self._step(messages[start:])

    @abstractmethod
    def save(self) -> bytes: ...

    @abstractmethod
    def adopt(self) -> bool:
        """Take up whatever the worker has loaded since. Was there anything?"""

    @abstractmethod
    def tally(self) -> Tally: ...

    @abstractmethod
    def _step(self, messages: Sequence[Any]) -> Batch: ...

    @abstractmethod
    def _obey(self, control: Control) -> Iterator[Batch]: ...

    def _malformed(self, message: Any, error: Exception) -> Rejection:
        record = quoted(message.value or b"")
        return Rejection(
            reason="malformed", detail=str(error), source=self.source, position=message.offset, record=record
        )


class SummaryProcessor(Processor):
    role = "summaries"

    def __init__(self, context: Context, partition: int, saved: bytes | None) -> None:
        super().__init__(context, partition, saved)
        self._stage = FleetStage(context.settings, saved, context.experts)
        self._orders: PlanningInputs | None = None

    def save(self) -> bytes:
        return self._stage.save()

    def adopt(self) -> bool:
        if is_new := self._orders is not self._context.orders.value:
            self._orders = self._context.orders.value
            self._stage.take(self._orders)
        return is_new

    def tally(self) -> Tally:
        return Tally()

    def _step(self, messages: Sequence[Any]) -> Batch:
        summaries, rejected = [], []
        for message in messages:
            try:
                summaries.append(decode_summary(message.value or b""))
            except _UNREADABLE as error:
                rejected.append(self._malformed(message, error))
        output = self._stage.step(summaries)
        output.add("rejected", rejected)
        return output

    def _obey(self, control: Control) -> Iterator[Batch]:
        if control.tick is not None:
            yield self._stage.tick(control.tick)


class TelemetryProcessor(Processor):
    role = "telemetry"

    def __init__(self, context: Context, partition: int, saved: bytes | None) -> None:
        super().__init__(context, partition, saved)
        settings = context.settings
        self.engine = Engine(context.router.value, settings)
        if saved:
            self.engine.restore(saved)
        self._partitions = context.topics[self.role].partitions
        self._decoder = MessageDecoder(self.source, settings.fleet.zone, settings.worker.max_message_bytes)
        self._has_warned = False

    def save(self) -> bytes:
        return self.engine.save()

    def adopt(self) -> bool:
        if is_new := self.engine.router is not self._context.router.value:
            self.engine.use(self._context.router.value)
        return is_new

    def tally(self) -> Tally:
        return Tally(self.engine.quality.used, self.engine.quality.duplicates, len(self.engine.slots.slot_of))

    def _step(self, messages: Sequence[Any]) -> Batch:
        known = len(self.engine.slots.slot_of)
        output = self.engine.step(self._records(messages))
        if not self._has_warned:
            self._check_partitioner(len(self.engine.slots.slot_of) - known)
        return output

    def _records(self, messages: Sequence[Any]) -> Records:
        count = len(messages)
        offsets = np.fromiter(map(_offset, messages), np.int64, count)
        sent_s = np.fromiter(map(_timestamp, messages), float, count) / 1000
        records = self._decoder.decode([message.value or b"" for message in messages], offsets, sent_s)
        message_of = np.searchsorted(offsets, records.origin[:, 1])
        sent_s = sent_s[message_of]
        if self._partitions > 1 and not all(map(_key, messages)):
            unkeyed = np.array([not message.key for message in messages])[message_of]
            detail = "the message's key must be the vehicle id, or its records scatter over partitions"
            records, sent_s = refuse(records, unkeyed, "no_key", detail), sent_s[~unkeyed]
        return refuse_future(records, np.where(sent_s > 0, sent_s, np.inf))

    def _obey(self, control: Control) -> Iterator[Batch]:
        if control.tick is not None:
            yield from self.engine.tick(control.tick)
        if control.sign_off is not None:
            yield self.engine.sign_off(control.sign_off)

    def _check_partitioner(self, newcomers: int) -> None:
        for vehicle in islice(reversed(self.engine.slots.slot_of), min(newcomers, 10)):
            if (murmur2(vehicle.encode()) & 0x7FFFFFFF) % self._partitions != self._partition:
                log.warning(
                    "%s: vehicle %r would hash to another partition. All of a vehicle's producers must agree; "
                    "with librdkafka, set partitioner=murmur2.",
                    self.source,
                    vehicle,
                )
                self._has_warned = True
                return

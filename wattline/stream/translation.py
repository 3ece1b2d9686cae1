"""Kafka messages into engine calls, and the engine's outputs into messages."""

import logging
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from aiokafka.partitioner import murmur2

from wattline.config import Settings
from wattline.engine.core import Engine
from wattline.engine.outputs import Output
from wattline.stream.journal import Messages
from wattline.telemetry.cleaning import refuse, refuse_future
from wattline.telemetry.records import Records, Rejection, quoted
from wattline.telemetry.wire import CONTROL_HEADER, Control, Decoder

log = logging.getLogger(__name__)

_key, _offset, _timestamp, _headers = map(attrgetter, ("key", "offset", "timestamp", "headers"))
_encode = msgspec.json.Encoder().encode
_decode_control = msgspec.json.Decoder(Control).decode
_KEYED_BY = {"trips": "trip_id", "stops": "trip_id"}


class Translator:
    def __init__(self, engine: Engine, settings: Settings, partition: int, partitions: int) -> None:
        self.engine = engine
        self.source = f"{settings.kafka.topic('telemetry')}[{partition}]"
        self._partition, self._partitions = partition, partitions
        self._decoder = Decoder(self.source, settings.fleet.timezone or "UTC", settings.worker.max_message_bytes)
        self._has_warned = False

    def apply(self, messages: Sequence[Any]) -> Iterator[Output]:
        start = 0
        for index in compress(range(len(messages)), map(_headers, messages)):
            if any(name == CONTROL_HEADER for name, _ in messages[index].headers):
                if start < index:
                    yield self._step(messages[start:index])
                yield from self._obey(messages[index])
                start = index + 1
        if start < len(messages):
            yield self._step(messages[start:])

    def _step(self, messages: Sequence[Any]) -> Output:
        known = len(self.engine.roster.slot_of)
        output = self.engine.step(self._records(messages))
        if not self._has_warned:
            self._check_partitioner(len(self.engine.roster.slot_of) - known)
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

    def _obey(self, message: Any) -> Iterator[Output]:
        try:
            control = _decode_control(message.value or b"")
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            record = quoted(message.value or b"")
            rejection = Rejection(
                reason="malformed",
                detail=str(error),
                source=self.source,
                position=message.offset,
                record=record,
            )
            yield Output(rejected=[rejection])
            return
        if control.tick is not None:
            yield from self.engine.tick(control.tick)
        if control.sign_off is not None:
            yield self.engine.sign_off(control.sign_off)

    def _check_partitioner(self, newcomers: int) -> None:
        for vehicle in islice(reversed(self.engine.roster.slot_of), min(newcomers, 10)):
            if (murmur2(vehicle.encode()) & 0x7FFFFFFF) % self._partitions != self._partition:
                log.warning(
                    "%s: vehicle %r would hash to another partition. All of a vehicle's producers must agree; "
                    "with librdkafka, set partitioner=murmur2.",
                    self.source,
                    vehicle,
                )
                self._has_warned = True
                return


def as_messages(outputs: Sequence[Output]) -> dict[str, Messages]:
    """Keys and JSON values, by the role of their topic."""
    messages: dict[str, tuple[list[bytes | None], list[bytes]]] = {}
    for output in outputs:
        for role, columns in output.tables.items():
            keys, values = messages.setdefault(role, ([], []))
            keys += map(str.encode, columns[_KEYED_BY.get(role, "vehicle_id")].tolist())
            values += map(_encode, output.rows(role))
        for rejection in output.rejected:
            keys, values = messages.setdefault("rejected", ([], []))
            keys.append(rejection.vehicle_id.encode() if rejection.vehicle_id else None)
            values.append(_encode(rejection))
    return dict(messages)

"""Records as JSON messages.

A message is one record, an array of records, a vehicle's sign-off, or a tick.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from wattline.arrays import Array
from wattline.io.times import earlier_and_later, from_unix
from wattline.schemas.rejections import Rejection
from wattline.telemetry.records import MAX_NAME_LENGTH, Labels, Records, quoted
from wattline.telemetry.signals import CHARGING, COLUMN, NAMES, ROUTE

MAX_PACK = 50
"""The most records that are packed in a message. Chosen so that, with every signal, they fit its default limit."""

_Name = (
    Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
)
_NUMERIC = frozenset(NAMES) - {"route_id"}
_HEAD = [("vehicle_id", _Name), ("time", float | datetime), ("route_id", _Name | None, None)]


def _record_type(signals: frozenset[str]) -> Any:
    """A record with room for these numeric signals. Only the one with room for all may pass over other fields."""
    numbers = [(name, bool | float | None if name == "charging" else float | None, math.nan) for name in NAMES]
    fields = _HEAD + [field for field in numbers if field[0] in signals]
    return msgspec.defstruct("WireRecord", fields, gc=False, forbid_unknown_fields=signals != _NUMERIC)


_WireRecord: Any = _record_type(_NUMERIC)
_Sparse: Any = msgspec.defstruct(
    "Sparse", [(name, Any, None) for name in ("vehicle_id", "time", *NAMES)], omit_defaults=True, gc=False
)
_decode = msgspec.json.Decoder(_WireRecord, strict=False).decode
_decode_either = msgspec.json.Decoder(_WireRecord | list[msgspec.Raw], strict=False).decode
_decode_packed = msgspec.json.Decoder(list[_WireRecord], strict=False).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# One dead sensor must not cost a record its other signals. Python's own json module writes NaN.
_NO_READING = re.compile(rb'"\s*:\s*(?:NaN|-?Infinity|"(?:n/?a|none|-)?")(?=\s*[,}])', re.IGNORECASE)
# msgspec bounds only 64-bit integers. A longer id, such as a SIM card's, is read as text and bounded as that is.
_LONG_ID = re.compile(rb'("(?:vehicle|route)_id"\s*:\s*)(-?\d{19,})(?=\s*[,}])')
_SHORTEST_RECORD_BYTES = len('{"vehicle_id":1,"time":1}')
_AT_ONCE = 500
"""Messages. Chosen so that their Python objects fit in a core's own cache."""
_numbers = itemgetter(slice(len(_HEAD), None))
_decode_names = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Control(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A message that is not telemetry: a tick of the clock, or a vehicle's sign-off."""

    tick: float | None = None
    """The wall clock, in Unix seconds. It reaches the engine in no other way."""
    sign_off: str | None = None
    """A vehicle whose recording has ended."""


@dataclass
class MessageDecoder:
    """Decodes one partition's JSON messages into records.

    Args:
        source: What rejections call the partition.
        zone: The zone of times that carry no offset.
        max_bytes: A longer message is rejected.

    >>> payloads = [b'{"vehicle_id": "bus", "time": 1700000040, "soc_pct": 80}', b"junk"]
    >>> records = MessageDecoder("telemetry[0]", "UTC", 1000).decode(payloads, np.arange(2), np.zeros(2))
    >>> records.time.tolist(), [rejection.reason for rejection in records.rejected]
    ([1700000040.0], ['malformed'])
    """

    source: str
    zone: str
    max_bytes: int

    def __post_init__(self) -> None:
        self._expect(frozenset())

    def _expect(self, signals: frozenset[str]) -> None:
        """A feed sends few of the signals, and each one that a record has room for costs time."""
        self._signals, self._decode_plain = signals, msgspec.json.Decoder(_record_type(signals), strict=False).decode

    def decode(self, payloads: Sequence[bytes], offsets: Array, sent_s: Array) -> Records:
        """Decode a batch of messages.

        Args:
            payloads: The messages' values.
            offsets: Each one's offset in the partition.
            sent_s: Each one's Kafka timestamp, in Unix seconds.

        Returns:
            Their records, with a rejection for each message or record that cannot be read. The elements of an
            array that are too short to be records, or past its first `MAX_PACK` faults, share one rejection.
        """
        rejected: list[Rejection] = []
        counts = np.ones(len(payloads), int)
        vehicles: list[str] = []
        times: list[Any] = []
        routes: list[Any] = []
        blocks = []
        for start in range(0, len(payloads), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            if (rows := self._all_plain(payloads[some])) is None:
                found = list(map(self._one_message, payloads[some], offsets[some].tolist(), repeat(rejected)))
                rows, counts[some] = list(chain.from_iterable(found)), list(map(len, found))
            if rows:
                blocks.append((slice(len(times), len(times) + len(rows)), *_signal_block(rows)))
                vehicles += map(str, map(attrgetter("vehicle_id"), rows))
                times += map(attrgetter("time"), rows)
                routes += map(attrgetter("route_id"), rows)

        time = self._seconds(times, sent_s.repeat(counts))
        records = Records.build(np.fromiter(vehicles, object, len(time)), time, self.source, offsets.repeat(counts))
        for place, columns, numbers in blocks:
            records.values[place, columns] = numbers
        records.values[:, ROUTE] = records.labels.keys_of(routes)
        records.rejected = rejected
        return records

    def _all_plain(self, payloads: Sequence[bytes]) -> list[Any] | None:
        """The fast path, where every message is one valid record. The result is None if any is not."""
        if max(map(len, payloads), default=0) > self.max_bytes:
            return None
        rows: list[Any] = []
        with suppress(*_UNREADABLE):
            rows.extend(map(self._decode_plain, payloads))
            return rows
        try:
            names = _decode_names(payloads[len(rows)]).keys() - {field[0] for field in _HEAD}
        except _UNREADABLE:
            return None
        signals = self._signals | names if names <= _NUMERIC else _NUMERIC
        if signals == self._signals:
            return None
        self._expect(signals)
        return self._all_plain(payloads)

    def _one_message(self, payload: bytes, offset: int, rejected: list[Rejection]) -> list[Any]:
        def refuse(reason: str, detail: str, raw: bytes) -> None:
            rejected.append(
                Rejection(reason=reason, detail=detail, source=self.source, position=offset, record=quoted(raw))
            )

        if len(payload) > self.max_bytes:
            refuse("oversized", f"{len(payload)} bytes, and the limit is {self.max_bytes}", payload)
            return []
        try:
            return _decode_packed(payload) if payload.startswith(b"[{") else [_decode(payload)]
        except _UNREADABLE:
            pass
        try:
            parts = _decode_either(_LONG_ID.sub(rb'\1"\2"', _NO_READING.sub(b'":null', payload)))
        except _UNREADABLE as error:
            refuse("malformed", str(error), payload)
            return []
        if not isinstance(parts, list):
            return [parts]
        if not parts:
            refuse("malformed", "an empty array", payload)
        rows, listed = [], 0
        for part in [part for part in parts if len(part) >= _SHORTEST_RECORD_BYTES]:
            try:
                rows.append(_decode(part))
            except _UNREADABLE as error:
                if listed < MAX_PACK and bytes(part).startswith(b"{"):
                    refuse("malformed", str(error), bytes(part))
                    listed += 1
        if unlisted := len(parts) - len(rows) - listed:
            refuse("malformed", f"{unlisted} of the array's {len(parts)} elements are not records", payload)
        return rows

    def _seconds(self, times: list[Any], sent_s: Array) -> Array:
        try:
            return from_unix(np.array(times, dtype=float))
        except TypeError:
            pass
        is_local = np.array([isinstance(time, datetime) and not time.tzinfo for time in times])
        readings = [
            time.replace(tzinfo=time.tzinfo or UTC).timestamp() if isinstance(time, datetime) else time
            for time in times
        ]
        seconds = from_unix(np.array(readings))
        # In the hour that autumn repeats, a live message's own timestamp says which of the two is meant.
        first, second = earlier_and_later(seconds[is_local], self.zone)
        seconds[is_local] = np.where(np.abs(second - sent_s[is_local]) < 1800, second, first)
        return seconds


def _signal_block(rows: list[Any]) -> tuple[list[int], Array]:
    """The columns that these records of one type have room for, and their values."""
    columns = [COLUMN[name] for name in rows[0].__struct_fields__[len(_HEAD) :]]
    numbers = np.fromiter(chain.from_iterable(map(_numbers, map(astuple, rows))), float, len(rows) * len(columns))
    return columns, numbers.reshape(len(rows), len(columns))


def as_objects(vehicle: Array, time: Array, values: Array, labels: Labels) -> Iterator[Any]:
    """Turn rows into objects that msgspec encodes as records, with absent signals left out.

    Args:
        vehicle: Each row's vehicle id.
        time: Each row's Unix seconds.
        values: A column for each signal, with NaN where it is absent.
        labels: The names of the routes that `values` has keys for.

    Returns:
        An object for each row.
    """
    columns = values.T.astype(object)
    columns[CHARGING] = (values[:, CHARGING] > 0).astype(object)
    columns[ROUTE] = list(map(labels.get, values[:, ROUTE].tolist()))
    columns[np.isnan(values.T)] = None
    return map(_Sparse, vehicle.tolist(), time.tolist(), *columns.tolist())


def pack(records: Sequence[Any], size: int, max_bytes: int) -> Iterator[bytes]:
    """Encode records as message values, in order.

    Args:
        records: Dictionaries, or what `as_objects` gives. Those that share a message must be one vehicle's.
        size: The most records in a message. With 1, each is a JSON object; with more, each message is an array.
        max_bytes: A longer message is split. Only a single record can exceed it.

    Returns:
        The messages' values.

    >>> list(pack([{"time": 1}, {"time": 2}, {"time": 3}], 2, 1000))
    [b'[{"time":1},{"time":2}]', b'[{"time":3}]']
    """
    if size == 1:
        return map(msgspec.json.encode, records)
    slices = (records[start : start + size] for start in range(0, len(records), size))
    return chain.from_iterable(_arrays_within(some, max_bytes) for some in slices)


def _arrays_within(records: Sequence[Any], max_bytes: int) -> list[bytes]:
    value, half = msgspec.json.encode(records), len(records) // 2
    if len(value) <= max_bytes or not half:
        return [value]
    return _arrays_within(records[:half], max_bytes) + _arrays_within(records[half:], max_bytes)

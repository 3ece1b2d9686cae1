"""Records as JSON messages.

A message is one record, an array of records, a vehicle's sign-off, or a tick.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from wattline.kernels import Array
from wattline.telemetry.records import MAX_NAME_LENGTH, Labels, Records, Rejection, quoted
from wattline.telemetry.signals import CHARGING, NAMES, ROUTE, WIDTH
from wattline.times import from_local, from_unix

CONTROL_HEADER = "wattline"
"""Marks a message as a `Control`, so that other readers of the topic can skip it."""

_NUMERIC = NAMES[:ROUTE]
_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] | int

Record: Any = msgspec.defstruct(
    "Record",
    [
        ("vehicle_id", _Name),
        ("time", float | datetime),
        *((name, float | None, math.nan) for name in NAMES[:CHARGING]),
        ("charging", bool | float | None, math.nan),
        ("route_id", _Name | None, None),
    ],
    gc=False,
)
_Sparse: Any = msgspec.defstruct(
    "Sparse", [(name, Any, None) for name in ("vehicle_id", "time", *NAMES)], omit_defaults=True, gc=False
)
_decode = msgspec.json.Decoder(Record, strict=False).decode
_decode_either = msgspec.json.Decoder(Record | list[msgspec.Raw], strict=False).decode
_decode_packed = msgspec.json.Decoder(list[Record], strict=False).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_numbers = attrgetter(*_NUMERIC)


class Control(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    tick: float | None = None
    """The wall clock, in Unix seconds. It reaches the engine in no other way."""
    sign_off: str | None = None
    """A vehicle whose recording has ended."""


@dataclass
class Decoder:
    source: str
    zone: str
    max_bytes: int

    def decode(self, payloads: Sequence[bytes], offsets: Sequence[int]) -> Records:
        """The records in these messages. Each one that cannot be read becomes a rejection."""
        rejected: list[Rejection] = []
        rows = self._all_plain(payloads)
        if rows is None:
            rows, positions = [], []
            for payload, offset in zip(payloads, offsets, strict=True):
                found = self._one_message(payload, offset, rejected)
                rows += found
                positions += [offset] * len(found)
            offsets = positions

        count = len(rows)
        values = np.empty((count, WIDTH))
        numbers = np.fromiter(chain.from_iterable(map(_numbers, rows)), float, count * len(_NUMERIC))
        values[:, :ROUTE] = numbers.reshape(count, len(_NUMERIC))
        vehicle = np.fromiter(map(str, map(attrgetter("vehicle_id"), rows)), object, count)
        time = self._seconds(list(map(attrgetter("time"), rows)))
        records = Records.build(vehicle, time, self.source, np.array(offsets), values)
        values[:, ROUTE] = records.labels.keys_of(list(map(attrgetter("route_id"), rows)))
        records.rejected = rejected
        return records

    def _all_plain(self, payloads: Sequence[bytes]) -> list[Any] | None:
        """The usual case, with no Python between one message and the next."""
        try:
            fits = max(map(len, payloads), default=0) <= self.max_bytes
            return list(map(_decode, payloads)) if fits else None
        except _UNREADABLE:
            return None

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
            parts = _decode_either(payload)
        except _UNREADABLE as error:
            refuse("malformed", str(error), payload)
            return []
        if not parts:
            refuse("malformed", "an empty array", payload)
        rows = []
        for part in parts:
            try:
                rows.append(_decode(part))
            except _UNREADABLE as error:
                refuse("malformed", str(error), bytes(part))
        return rows

    def _seconds(self, times: list[Any]) -> Array:
        try:
            return from_unix(np.array(times, dtype=float))
        except TypeError:
            pass
        seconds = np.empty(len(times))
        for row, time in enumerate(times):
            if not isinstance(time, datetime):
                seconds[row] = time
            elif time.tzinfo:
                seconds[row] = time.timestamp()
            else:
                seconds[row] = np.nan
        local = np.isnan(seconds)
        if local.any():
            clock = np.array([times[row] for row in np.flatnonzero(local)], dtype="M8[us]")
            # In rising order: a bus must not be read as having its clock set back by its neighbour.
            distinct, which = np.unique(clock.astype(np.int64) / 1e6, return_inverse=True)
            seconds[local] = from_local(distinct, self.zone)[which]
        return from_unix(seconds)


def as_objects(vehicle: Array, time: Array, values: Array, labels: Labels) -> Iterator[Any]:
    """Rows as objects that msgspec writes as records, with absent signals left out."""
    columns = values.T.astype(object)
    columns[CHARGING] = (values[:, CHARGING] > 0).astype(object)
    columns[ROUTE] = list(map(labels.get, values[:, ROUTE].tolist()))
    columns[np.isnan(values.T)] = None
    return map(_Sparse, vehicle.tolist(), time.tolist(), *columns.tolist())

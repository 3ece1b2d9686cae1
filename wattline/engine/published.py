"""Predictions that have been published, which stand when their input is run again."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache, reduce
from itertools import repeat
from operator import or_

import msgspec
import numpy as np

from wattline.arrays import Array, Columns
from wattline.schemas.flags import Flag

_SUMMED = ("predicted", "physics", "adapted", "auxiliary")
"""The predictions that a trip's totals are made from."""
_ROW = np.dtype([("key", "i8"), ("flags", "i8"), *((name, "f8") for name in _SUMMED)])
_SECOND_BITS = 34
"""A key is a vehicle's number above a time, and times are refused from 10**10 on."""


class _Row(msgspec.Struct, gc=False):
    vehicle_id: str
    time: datetime
    flags: str
    predicted_kw: float
    physics_kw: float
    adapted_kw: float
    auxiliary_kw: float = 0


class PublishedPower:
    """Rows of power, by vehicle and time.

    A worker that takes over runs the input since the last checkpoint again. It may have another bundle, other weather
    or newer code, so its trips add up these rows, and not what it would have predicted itself.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._parts: list[Array] = []
        self._rows = np.empty(0, _ROW)

    def add(self, messages: Iterable[bytes]) -> None:
        """Take the values of messages on the power topic. Any that is not a row is passed over."""
        decode, rows = msgspec.json.Decoder(_Row).decode, []
        for message in messages:
            try:
                row = decode(message or b"")
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            number = self._numbers.setdefault(row.vehicle_id, len(self._numbers))
            key = (number << _SECOND_BITS) + int(row.time.timestamp())
            rows.append(
                (key, _flag_bits(row.flags), row.predicted_kw, row.physics_kw, row.adapted_kw, row.auxiliary_kw)
            )
        self._parts.append(np.array(rows, _ROW))

    def overwrite(self, vehicles: Array, time: Array, kw: Columns, flags: Array) -> None:
        """Put the published values into `kw` and `flags`, for those of these readings that have any."""
        if self._parts:
            rows, self._parts = np.concatenate([self._rows, *self._parts]), []
            self._rows = rows[np.argsort(rows["key"], kind="stable")]
        if not len(self._rows):
            return
        numbers = np.fromiter(map(self._numbers.get, vehicles, repeat(-1)), np.int64, len(vehicles))
        keys = (numbers << _SECOND_BITS) + time.astype(np.int64)
        nearest = self._rows[np.searchsorted(self._rows["key"], keys, "right") - 1]
        found = nearest["key"] == keys
        for name, column in ({name: kw[name] for name in _SUMMED} | {"flags": flags}).items():
            column[found] = nearest[name][found]


@cache
def _flag_bits(names: str) -> int:
    return reduce(or_, (Flag[name].value for name in names.split() if name in Flag.__members__), 0)

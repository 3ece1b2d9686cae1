"""Aligned seconds: every signal, and the columns that alignment derives from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.telemetry.signals import NAMES

_DERIVED = (
    "speed_ms",  # measured, or else from position or the odometer
    "speed_change_ms2",
    "jerk_ms3",
    "torque_change_nm",
    "force_change_n",
    "rpm_change",
    "trailing_grade",
    "moving",
    "on_charge",
    "standing_s",
    "energy_source",
    "speed_ahead_1s_ms",  # within the wait for disorder
    "speed_ahead_2s_ms",
    "odometer_read_km",  # the three running totals, only in the seconds that have a trusted reading
    "counter_read_kwh",
    "soc_read_pct",
    "gap_start",  # from which nothing was heard until this row
    "gap_expires",
    "suspect",  # the flags of the checks that fail; nothing is learnt while there are any
    "running_s",  # since the vehicle was switched on, up to half an hour
)
BY_METER, BY_COUNTER, BY_SOC = range(3)
INDEX = {name: index for index, name in enumerate((*NAMES, *_DERIVED))}


@dataclass
class Frame:
    """Rows of aligned seconds. Each covers the `dt` seconds that end at `time + 1`; `frame["speed_ms"]` is a column."""

    slot: Array
    time: Array
    dt: Array
    late: Array
    matrix: Array

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, name: str) -> Array:
        return self.matrix[:, INDEX[name]]

    def by_vehicle(self, vehicles: Array, numbers: Mapping[str, float]) -> Array:
        """For each row, whose id is in `vehicles`, that vehicle's entry in `numbers`, or 0. Each is looked up once."""
        row_of, found = np.full(self.slot.max(initial=-1) + 1, -1), np.empty(len(self))
        row_of[self.slot] = np.arange(len(self))
        rows = row_of[row_of >= 0]
        found[rows] = np.fromiter(map(numbers.get, vehicles[rows], repeat(0)), float, len(rows))
        return found[row_of[self.slot]]

    def take(self, rows: Array | slice) -> Self:
        """Some of the rows."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def concat(cls, frames: list[Self]) -> Self:
        """These frames, one after another."""
        return cls(*(np.concatenate([vars(frame)[name] for frame in frames]) for name in vars(frames[0])))

"""Kernels that check a record's time and vehicle id against what the vehicle's other records say."""

import math

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper
from wattline.telemetry.clocks import WITNESSES
from wattline.telemetry.signals import COLUMN

_COLUMNS = tuple(COLUMN[name] for name in WITNESSES)
_ODOMETER, _SOC, _SPEED, _LATITUDE, _LONGITUDE = range(len(WITNESSES))

_TOGETHER_S = 60.0
_APART = (5.0, 15.0, np.inf, 0.04, 0.06)
"""For each witness, more than one bus can change in `_TOGETHER_S`: about 4 km, or a charge at 9 C."""
_CONFLICTS_FADE_S, _SHARED_CONFLICTS = 1800.0, 12.0
"""One wild reading makes two conflicts. Two buses that report every 2 minutes make enough, and keep it up."""
_ODOMETER_AHEAD_KM = (0.25, 500.0)
"""The SCUT buses' odometers step back by up to 0.2 km. More than a day's driving is another odometer."""
_BRIEF_LEAP_S, _SOC_BELOW_PCT = 120.0, 3.0


@helper
def note_arrival(clock: Row, time: float, values: Array) -> None:
    """Count a conflict if this record and one of about the same time cannot be of one bus."""
    is_conflict, clock.arrivals = False, clock.arrivals + 1
    for index in range(len(_COLUMNS)):
        value = values[_COLUMNS[index]]
        if value and not np.isnan(value):  # A dead sensor reads 0.
            is_together = abs(time - clock.arrived_at[index]) <= _TOGETHER_S
            is_conflict |= is_together and abs(value - clock.arrived[index]) > _APART[index]
            clock.arrived[index], clock.arrived_at[index] = value, time
    if is_conflict:
        clock.conflicts, clock.conflict_at = min(_conflicts(clock, time) + 1, 2 * _SHARED_CONFLICTS), time


@helper
def _conflicts(clock: Row, time: float) -> float:
    return clock.conflicts * math.exp(-abs(time - clock.conflict_at) / _CONFLICTS_FADE_S)


@helper
def has_shared_id(clock: Row, time: float) -> bool:
    """Whether the records around this time come from more than one bus."""
    return clock.conflicts >= _SHARED_CONFLICTS and _conflicts(clock, time) >= _SHARED_CONFLICTS


@helper
def note_latest(clock: Row, values: Array, follows_long_gap: bool) -> None:
    """Remember the witnesses among the `values` of a live second."""
    if follows_long_gap:
        clock.soc_before_gap = clock.latest[_SOC]
    for index in (_ODOMETER, _SOC, _SPEED):
        if values[_COLUMNS[index]] > 0 or (index == _SPEED and values[_COLUMNS[index]] == 0):
            clock.latest[index] = values[_COLUMNS[index]]


@helper
def is_of_today(clock: Row, values: Array) -> bool:
    """Whether a record's odometer is where the vehicle's is now, whatever its time says."""
    return abs(values[_COLUMNS[_ODOMETER]] - clock.latest[_ODOMETER]) <= _APART[_ODOMETER]


@helper
def is_really_later(clock: Row, second: float, values: Array, since_gap_s: float) -> bool:
    """Whether a record that is stamped before the latest second was made after it. It takes three in a row.

    An odometer only rises. With none, the sign is that the bus came out of a gap `since_gap_s` ago, at speed and with
    the SOC that it went in with, and that this record from inside the gap has less.
    """
    ahead_km = values[_COLUMNS[_ODOMETER]] - clock.latest[_ODOMETER]
    below_pct = clock.latest[_SOC] - values[_COLUMNS[_SOC]]
    if not np.isnan(ahead_km) and second < clock.read_at[_COLUMNS[_ODOMETER]]:
        is_later = _ODOMETER_AHEAD_KM[0] < ahead_km < _ODOMETER_AHEAD_KM[1]
    elif np.isnan(clock.latest[_ODOMETER]) and not np.isnan(below_pct) and second < clock.read_at[_COLUMNS[_SOC]]:
        was_idle_gap = abs(clock.soc_before_gap - clock.latest[_SOC]) <= 1 and clock.latest[_SPEED] > 0
        is_later = since_gap_s < _BRIEF_LEAP_S and was_idle_gap and _SOC_BELOW_PCT <= below_pct < clock.latest[_SOC]
    else:
        return clock.contradictions >= 3
    clock.contradictions = clock.contradictions + 1 if is_later else 0
    return clock.contradictions >= 3

"""Time alignment: each second gets every signal that is still valid, and what looking back can add."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from wattline.kernels import Array, Row, State, VehicleTable, blank_row, helper, kernel
from wattline.telemetry.sequencing import next_cadence, usual_hold_s
from wattline.telemetry.signals import (
    CHARGING,
    COLUMN,
    CURRENT,
    HIGH,
    HOLD_S,
    LATITUDE,
    LONGITUDE,
    METRES_PER_DEGREE,
    NAMES,
    POWER,
    VOLTAGE,
    WIDTH,
)

MOVING_MS = 0.3

_DERIVED = (
    "speed_ms",  # measured, or else from position or the odometer
    "speed_change_ms2",
    "torque_change_nm",
    "force_change_n",
    "rpm_change",
    "trailing_grade",
    "moving",
    "on_charge",
    "standing_s",
)
_INDEX = {name: index for index, name in enumerate((*NAMES, *_DERIVED))}
_SPEED, _SPEED_CHANGE, _, _, _, _GRADE, _MOVING, _ON_CHARGE, _STANDING = range(WIDTH, len(_INDEX))
_SPEED_KMH, _RPM, _COUNTER = COLUMN["speed_kmh"], COLUMN["motor_speed_rpm"], COLUMN["energy_kwh"]
_ODOMETER, _ALTITUDE, _HEADING = COLUMN["odometer_km"], COLUMN["altitude_m"], COLUMN["heading_deg"]
_DIFFERENCED = (_SPEED, COLUMN["motor_torque_nm"], COLUMN["traction_force_n"], _RPM)

_GRADE_MEMORY_M = 40.0
_HEADING_BASE_M = 10.0
_CHARGING_KW = -2.0
_SETTLED_S = 3.0

_TRACK = blank_row(
    [
        ("value", "f8", WIDTH),
        ("read_at", "f8", WIDTH),
        ("cadence_s", "f8", WIDTH),
        ("previous", "f8", len(_DIFFERENCED)),
        *((name, "f8") for name in ("time", "still_s", "heading", "altitude", "climb_m", "run_m")),
        ("anchor", "f8", 2),  # where the heading was last measured from
        ("parked", "f8", 2),
        ("on_charge", "?"),
    ],
    **dict.fromkeys(("value", "previous", "heading", "altitude", "anchor", "parked"), np.nan),
    **dict.fromkeys(("read_at", "time"), -np.inf),
)


@dataclass
class Frame:
    """Aligned seconds. `frame["speed_ms"]` is a column."""

    slot: Array
    time: Array
    dt: Array
    late: Array
    matrix: Array

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, name: str) -> Array:
        return self.matrix[:, _INDEX[name]]

    def take(self, rows: Array | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def concat(cls, frames: list[Self]) -> Self:
        return cls(*(np.concatenate([vars(frame)[name] for frame in frames]) for name in vars(frames[0])))


class Aligner:
    def __init__(self, max_step_s: float) -> None:
        self._max_step_s = float(max_step_s)
        # Late data has a track of its own, so that it never disturbs the present.
        self._live, self._late = VehicleTable(_TRACK), VehicleTable(_TRACK)
        self.state: State = {"live_tracks": self._live, "late_tracks": self._late}

    def align(self, seconds: Array) -> Frame:
        slot, time, dt, late = (np.ascontiguousarray(seconds[name]) for name in ("slot", "time", "dt", "late"))
        self._live.reserve(slot.max(initial=-1) + 1)
        self._late.reserve(slot[late].max(initial=-1) + 1)
        matrix = np.empty((len(seconds), len(_INDEX)))
        _align(self._live.rows, self._late.rows, seconds, self._max_step_s, matrix)
        return Frame(slot, time, dt, late, matrix)


@kernel
def _align(live: Array, late: Array, seconds: Array, max_step_s: float, matrix: Array) -> None:
    for row in range(len(seconds)):
        second, out = seconds[row], matrix[row]
        track = late[second.slot] if second.late else live[second.slot]
        unbroken = track.time == second.time - second.dt
        track.time = second.time

        counted_kw = _rate(track, second, _COUNTER, max_step_s) * 3600
        ground_speed = _ground_speed(track, second, max_step_s)
        _hold(track, second, max_step_s, out)
        _measure_power(second, counted_kw if unbroken else np.nan, out)
        out[_SPEED] = ground_speed if np.isnan(out[_SPEED_KMH]) else abs(out[_SPEED_KMH]) / 3.6
        for index in range(len(_DIFFERENCED)):
            value = out[_DIFFERENCED[index]]
            out[_SPEED_CHANGE + index] = (value - track.previous[index]) / second.dt if unbroken else np.nan
            track.previous[index] = value
        _sense_motion(track, second, unbroken, out)
        _follow_road(track, unbroken, out)
        _trail_altitude(track, second.dt, unbroken, out)


@helper
def _rate(track: Row, second: Row, column: int, max_step_s: float) -> float:
    """How fast a counter rose, if it was read at both ends of this row."""
    if second.time - track.read_at[column] != second.dt or second.dt > max_step_s:
        return np.nan
    return (second.values[column] - track.value[column]) / second.dt


@helper
def _displacement(latitude: float, longitude: float, from_latitude: float, from_longitude: float) -> complex:
    """Metres north as the real part and east as the imaginary, so that its angle is the heading."""
    east = (longitude - from_longitude) * math.cos(math.radians(latitude))
    return complex(latitude - from_latitude, east) * METRES_PER_DEGREE


@helper
def _ground_speed(track: Row, second: Row, max_step_s: float) -> float:
    if not np.isnan(second.values[_SPEED_KMH]):
        return np.nan
    step_s = second.time - track.read_at[LATITUDE]
    here, there = second.values, track.value
    speed = abs(_displacement(here[LATITUDE], here[LONGITUDE], there[LATITUDE], there[LONGITUDE])) / step_s
    if not (0 < step_s <= max_step_s and speed >= 0):
        speed = _rate(track, second, _ODOMETER, max_step_s) * 1000
    return speed if 0 <= speed * 3.6 <= HIGH[_SPEED_KMH] else np.nan


@helper
def _hold(track: Row, second: Row, max_step_s: float, out: Array) -> None:
    for column in range(WIDTH):
        value, age_s = second.values[column], second.time - track.read_at[column]
        if not np.isnan(value):
            track.cadence_s[column] = next_cadence(track.cadence_s[column], age_s, max_step_s)
            track.value[column], track.read_at[column] = value, second.time
        else:
            cadence_s = track.cadence_s[column]
            if 0 < age_s <= max(HOLD_S[column], usual_hold_s(cadence_s) if cadence_s else max_step_s):
                value = track.value[column]
        out[column] = value


@helper
def _measure_power(second: Row, counted_kw: float, out: Array) -> None:
    """The freshest of a power signal, voltage times current, and the energy counter."""
    product_kw = out[VOLTAGE] * out[CURRENT] / 1000
    current_is_newer = np.isnan(second.values[POWER]) and not np.isnan(second.values[CURRENT])
    if not np.isnan(product_kw) and (current_is_newer or np.isnan(out[POWER])):
        out[POWER] = product_kw
    if np.isnan(out[POWER]):
        out[POWER] = counted_kw
    if abs(out[POWER]) > HIGH[POWER]:
        out[POWER] = np.nan


@helper
def _sense_motion(track: Row, second: Row, unbroken: bool, out: Array) -> None:
    if not np.isnan(out[_SPEED]):
        moving = out[_SPEED] > MOVING_MS
    elif not np.isnan(out[_RPM]):
        moving = abs(out[_RPM]) > 30
    else:
        moving = track.still_s == 0 and out[CHARGING] != 1
    if moving:
        track.still_s = 0
        track.value[CHARGING] = np.nan  # A flag that is sent rarely must not outlive the plug.
    else:
        track.still_s += second.dt if unbroken else _SETTLED_S
    flagged = second.values[CHARGING] == 1 and out[POWER] < 0 if moving else out[CHARGING] == 1
    # A bus that has stood for a moment has nothing left to regenerate.
    threshold_kw = 0 if track.on_charge else _CHARGING_KW
    track.on_charge = flagged or (track.still_s >= _SETTLED_S and out[POWER] < threshold_kw)
    out[_MOVING], out[_ON_CHARGE], out[_STANDING] = moving, track.on_charge, track.still_s


@helper
def _follow_road(track: Row, unbroken: bool, out: Array) -> None:
    """Position and heading are frozen at a standstill, where a receiver's own wander about."""
    if out[_MOVING] or np.isnan(track.parked[0]) or not unbroken:
        track.parked[0], track.parked[1] = out[LATITUDE], out[LONGITUDE]
    if out[_MOVING]:
        moved = _displacement(out[LATITUDE], out[LONGITUDE], track.anchor[0], track.anchor[1])
        if abs(moved) >= _HEADING_BASE_M:
            track.heading = math.degrees(math.atan2(moved.imag, moved.real))
        if abs(moved) >= _HEADING_BASE_M or np.isnan(track.anchor[0]):
            track.anchor[0], track.anchor[1] = out[LATITUDE], out[LONGITUDE]
        if not np.isnan(out[_HEADING]):
            track.heading = out[_HEADING]
    out[LATITUDE], out[LONGITUDE], out[_HEADING] = track.parked[0], track.parked[1], track.heading


@helper
def _trail_altitude(track: Row, dt: float, unbroken: bool, out: Array) -> None:
    """Climb over run, both fading with distance, so that the grade holds while the bus stands."""
    if not unbroken:
        track.altitude, track.climb_m, track.run_m = np.nan, 0.0, 0.0
    distance_m, climb_m = out[_SPEED] * dt, out[_ALTITUDE] - track.altitude
    track.altitude = out[_ALTITUDE]
    if out[_MOVING] and distance_m > 0:
        fade = math.exp(-distance_m / _GRADE_MEMORY_M)
        track.climb_m, track.run_m = track.climb_m * fade, track.run_m * fade
        if abs(climb_m) <= 2 + 0.3 * distance_m:  # Anything steeper is the receiver, not the road.
            track.climb_m, track.run_m = track.climb_m + climb_m, track.run_m + distance_m
    known = track.run_m >= _GRADE_MEMORY_M / 2
    out[_GRADE] = min(max(track.climb_m / track.run_m, -0.25), 0.25) if known else np.nan

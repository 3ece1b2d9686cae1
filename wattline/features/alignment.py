"""Time alignment: each second gets every signal that is still valid, and what looking back can add."""

import math

import numpy as np

from wattline.arrays import Array
from wattline.features import counters, motion
from wattline.features.counters import counter_rate
from wattline.features.frame import BY_COUNTER, BY_METER, BY_SOC, INDEX, Frame
from wattline.features.motion import sense_motion
from wattline.state.kernels import Row, helper, kernel
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable
from wattline.telemetry.sequencing import next_cadence, usual_hold_s
from wattline.telemetry.signals import (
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

_SPEED, _SPEED_KMH, _ODOMETER, _COUNTER = (
    INDEX[name] for name in ("speed_ms", "speed_kmh", "odometer_km", "energy_kwh")
)
_ALTITUDE, _HEADING, _GRADE, _MOVING = (
    INDEX[name] for name in ("altitude_m", "heading_deg", "trailing_grade", "moving")
)
_CHANGE_OF = {
    "speed_ms": "speed_change_ms2",
    "speed_change_ms2": "jerk_ms3",
    "motor_torque_nm": "torque_change_nm",
    "traction_force_n": "force_change_n",
    "motor_speed_rpm": "rpm_change",
}
_DIFFERENCED, _CHANGES = (tuple(INDEX[name] for name in names) for names in (_CHANGE_OF, _CHANGE_OF.values()))
_RUNNING, _SOURCE, _SOC = (INDEX[name] for name in ("running_s", "energy_source", "soc_pct"))

_GRADE_MEMORY_M = 40.0
_HEADING_BASE_M = 10.0
_WARM_S = 1800.0
"""A vehicle is warm after running for this long, and cold after as long a silence."""

_TRACK = RowType(
    Field("value", default=np.nan, axes=[NAMES]),
    Field("read_at", default=-np.inf, axes=[NAMES]),
    Field("cadence_s", axes=[NAMES]),
    Field("previous", default=np.nan, axes=[list(_CHANGE_OF)]),
    counters.counters("energy_counter distance_counter"),
    Field("time", default=-np.inf),
    Field("woke_at climb_m run_m"),
    Field("fix_speed_ms heading altitude", default=np.nan),
    # Where the heading was last measured from, and where the bus last stopped.
    Field("anchor parked", default=np.nan, axes=[["latitude", "longitude"]]),
    *motion.FIELDS,
)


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
        matrix = np.empty((len(seconds), len(INDEX)))
        _align(self._live.rows, self._late.rows, seconds, self._max_step_s, matrix)
        return Frame(slot, time, dt, late, matrix)


@kernel
def _align(live: Array, late: Array, seconds: Array, max_step_s: float, matrix: Array) -> None:
    for row in range(len(seconds)):
        second, out = seconds[row], matrix[row]
        track = late[second.slot] if second.late else live[second.slot]
        unbroken = track.time == second.time - second.dt
        if second.time - track.time > _WARM_S:
            track.woke_at = second.time
        track.time = second.time
        out[_RUNNING] = _WARM_S if second.late else min(second.time - track.woke_at, _WARM_S)

        speed_age_s = second.time - track.read_at[_SPEED_KMH]
        _time_fix(track, second, max_step_s)
        _hold(track, second, max_step_s, out)
        power_is_fresh = _measure_power(track, second, unbroken, out)
        _measure_speed(track, second, unbroken, out)
        for index in range(len(_DIFFERENCED)):
            value = out[_DIFFERENCED[index]]
            out[_CHANGES[index]] = (value - track.previous[index]) / second.dt if unbroken else np.nan
            track.previous[index] = value
        sense_motion(track, second, unbroken, power_is_fresh, 0.0 if np.isnan(out[_SPEED_KMH]) else speed_age_s, out)
        _follow_road(track, unbroken, out)
        _trail_altitude(track, second.dt, unbroken, out)


@helper
def _displacement(latitude: float, longitude: float, from_latitude: float, from_longitude: float) -> complex:
    """Metres north as the real part and east as the imaginary, so that its angle is the heading."""
    east = (longitude - from_longitude) * math.cos(math.radians(latitude))
    return complex(latitude - from_latitude, east) * METRES_PER_DEGREE


@helper
def _time_fix(track: Row, second: Row, max_step_s: float) -> None:
    """The speed between the last two positions, where it may be needed."""
    here, there = second.values, track.value
    if not np.isnan(here[_SPEED_KMH]):
        track.fix_speed_ms = np.nan
    elif not np.isnan(here[LATITUDE]):
        step_s = second.time - track.read_at[LATITUDE]
        speed = abs(_displacement(here[LATITUDE], here[LONGITUDE], there[LATITUDE], there[LONGITUDE])) / step_s
        track.fix_speed_ms = speed if 0 < step_s <= max_step_s and speed * 3.6 <= HIGH[_SPEED_KMH] else np.nan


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
def _measure_power(track: Row, second: Row, unbroken: bool, out: Array) -> bool:
    """Take the freshest of a power signal and voltage times current, or else the counter. Was it read now?"""
    out[_SOURCE] = BY_METER
    product_kw = out[VOLTAGE] * out[CURRENT] / 1000
    current_is_newer = np.isnan(second.values[POWER]) and not np.isnan(second.values[CURRENT])
    if not np.isnan(product_kw) and (current_is_newer or np.isnan(out[POWER])):
        out[POWER] = product_kw
    if abs(out[POWER]) > HIGH[POWER]:
        out[POWER] = np.nan
    counted = counter_rate(
        track.energy_counter, second.values[_COUNTER], second.time, second.dt, unbroken, HIGH[POWER] / 3600
    )
    if np.isnan(out[POWER]):
        out[POWER] = counted * 3600
        # Only for a vehicle that has never had better. A model bridges a blank more finely than SOC does.
        is_unmetered = max(track.read_at[POWER], track.read_at[CURRENT], track.read_at[_COUNTER]) == -np.inf
        if not np.isnan(counted):
            out[_SOURCE] = BY_COUNTER
        elif is_unmetered and not np.isnan(out[_SOC]):
            out[_SOURCE] = BY_SOC
        return False
    return current_is_newer or not np.isnan(second.values[POWER])


@helper
def _measure_speed(track: Row, second: Row, unbroken: bool, out: Array) -> None:
    counted = counter_rate(
        track.distance_counter, second.values[_ODOMETER], second.time, second.dt, unbroken, HIGH[_SPEED_KMH] / 3600
    )
    if not np.isnan(out[_SPEED_KMH]):
        out[_SPEED] = abs(out[_SPEED_KMH]) / 3.6
    elif not np.isnan(out[LATITUDE] + track.fix_speed_ms):
        out[_SPEED] = track.fix_speed_ms
    else:
        out[_SPEED] = counted * 1000 if counted >= 0 else np.nan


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

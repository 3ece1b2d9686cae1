"""Time alignment: each second gets every signal that is still valid, and what looking back can add."""

import math

import numpy as np

from wattline.arrays import Array
from wattline.features import checks, holding, motion, screening
from wattline.features.audit import Audit
from wattline.features.counters import counter_rate, counters
from wattline.features.frame import BY_COUNTER, BY_METER, BY_SOC, INDEX, Frame
from wattline.features.holding import hold
from wattline.features.motion import sense_motion
from wattline.features.screening import has_frozen_speed, screen_slip, screen_totals
from wattline.schemas.flags import Flag
from wattline.state.kernels import Row, helper, kernel
from wattline.state.prefetching import NEAR, prefetch, upcoming
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable
from wattline.telemetry.clocks import MAX_IRREGULAR_STEP_S
from wattline.telemetry.signals import CURRENT, HIGH, LATITUDE, LONGITUDE, METRES_PER_DEGREE, POWER, VOLTAGE

_SPEED, _SPEED_KMH, _ODOMETER, _COUNTER = (
    INDEX[name] for name in ("speed_ms", "speed_kmh", "odometer_km", "energy_kwh")
)
_ALTITUDE, _HEADING, _GRADE, _MOVING = (
    INDEX[name] for name in ("altitude_m", "heading_deg", "trailing_grade", "moving")
)
_AHEAD = INDEX["speed_ahead_1s_ms"], INDEX["speed_ahead_2s_ms"]
_ODOMETER_READ, _COUNTER_READ, _SOC_READ, _GAP_START, _GAP_EXPIRES, _SUSPECT = (
    INDEX[name]
    for name in ("odometer_read_km", "counter_read_kwh", "soc_read_pct", "gap_start", "gap_expires", "suspect")
)
_FROZEN_SPEED, _SHARED_ID = Flag.frozen_speed.value, Flag.shared_id.value
_CHANGE_OF = {
    "speed_ms": "speed_change_ms2",
    "speed_change_ms2": "jerk_ms3",
    "motor_torque_nm": "torque_change_nm",
    "traction_force_n": "force_change_n",
    "motor_speed_rpm": "rpm_change",
}
_DIFFERENCED, _CHANGES = (tuple(INDEX[name] for name in names) for names in (_CHANGE_OF, _CHANGE_OF.values()))
_RUNNING, _SOURCE, _SOC = (INDEX[name] for name in ("running_s", "energy_source", "soc_pct"))
_TILE_ROWS = 64
"""A frame is worked out by rows and read by columns. It is turned this many rows at a time, which fit in the cache."""

_GRADE_MEMORY_M = 40.0
"""About a cell of the slope grid."""
_MOST_ACCEL_MS2 = 3.0
"""What lies ahead has not been screened for slip yet, so it is kept to what a bus can do."""
_HEADING_BASE_M = 10.0
"""A few times the noise of a position."""
_WARM_S = 1800.0
"""A vehicle is warm after running for this long, and cold after as long a silence."""

_TRACK = RowType(
    *holding.FIELDS,
    *screening.FIELDS,
    Field("previous", default=np.nan, axes=[list(_CHANGE_OF)]),
    counters("energy_counter distance_counter"),
    Field("time", default=-np.inf),
    Field("woke_at climb_m run_m"),
    Field("fix_speed_ms heading altitude", default=np.nan),
    # Where the heading was last measured from, and where the bus last stopped.
    Field("anchor parked", default=np.nan, axes=[["latitude", "longitude"]]),
    *motion.FIELDS,
)


class Aligner:
    """Turns seconds, with whichever signals each has, into frames in which every valid signal is filled in."""

    def __init__(self) -> None:
        # Late data has a track of its own, so that it never disturbs the present.
        self._live, self._late = VehicleTable(_TRACK), VehicleTable(_TRACK)
        self._checks = VehicleTable(checks.STATE)
        self.state: State = {"live_tracks": self._live, "late_tracks": self._late, "checks": self._checks}

    def align(self, seconds: Array) -> Frame:
        """The frame of these rows of `clocks.SECOND`, in which readings that cannot be trusted are blanked."""
        slot, time, dt, late = (np.ascontiguousarray(seconds[name]) for name in ("slot", "time", "dt", "late"))
        for table, slots in ((self._live, slot), (self._checks, slot), (self._late, slot[late])):
            table.reserve(slots.max(initial=-1) + 1)
        tile, columns = np.empty((_TILE_ROWS, len(INDEX))), np.empty((len(INDEX), len(seconds)))
        _align(self._live.rows, self._late.rows, _TRACK.blank, seconds, tile, columns)
        checks.check(self._checks.rows, slot, time, dt, late, columns)
        return Frame(slot, time, dt, late, columns.T)

    def audit(self) -> Audit:
        """What the checks of sign and unit have found so far."""
        return Audit(self._checks.rows)


@kernel
def _align(live: Array, late: Array, blank: Array, seconds: Array, tile: Array, columns: Array) -> None:
    for row in range(len(seconds)):
        prefetch(live, upcoming(seconds["slot"], row + NEAR))
        second, out = seconds[row], tile[row % _TILE_ROWS]
        tracks = late if second.late else live
        if second.time < tracks[second.slot].time:  # An older backlog, or a clock that has been set back.
            tracks[second.slot] = blank[0]
        track = tracks[second.slot]
        unbroken = track.time == second.time - second.dt
        if second.time - track.time > _WARM_S:
            track.woke_at = second.time
        track.time = second.time
        out[_RUNNING] = _WARM_S if second.late else min(second.time - track.woke_at, _WARM_S)
        out[_GAP_START], out[_GAP_EXPIRES] = second.gap_start, second.gap_expires
        is_frozen = _screen(track, second, unbroken, out)
        _time_fix(track, second)
        speed_age_s = hold(track, second, unbroken, out)
        if is_frozen:
            out[_SPEED_KMH] = np.nan
        _measure_power(track, second, unbroken, out)
        power_age_s = second.time - max(track.read_at[POWER], track.read_at[CURRENT])
        _measure_speed(track, second, unbroken, out)
        track.power_kw, track.speed_kmh = out[POWER], out[_SPEED_KMH]
        for index in range(len(_DIFFERENCED)):
            value = out[_DIFFERENCED[index]]
            out[_CHANGES[index]] = (value - track.previous[index]) / second.dt if unbroken else np.nan
            track.previous[index] = value
        sense_motion(track, second, unbroken, power_age_s, 0.0 if np.isnan(out[_SPEED_KMH]) else speed_age_s, out)
        _follow_road(track, unbroken, out)
        _trail_altitude(track, second.dt, unbroken, out)
        if (row + 1) % _TILE_ROWS == 0 or row + 1 == len(seconds):
            _transpose(tile, columns, row - row % _TILE_ROWS, row + 1)


@helper
def _transpose(tile: Array, columns: Array, start: int, stop: int) -> None:
    for column in range(len(columns)):
        values = columns[column, start:stop]
        for row in range(len(values)):
            values[row] = tile[row, column]


@helper
def _screen(track: Row, second: Row, unbroken: bool, out: Array) -> bool:
    """Blank or correct the readings that cannot be trusted. Is the speed frozen?"""
    screen_totals(track, second, track.power_kw, track.speed_kmh)
    out[_ODOMETER_READ], out[_COUNTER_READ] = second.values[_ODOMETER], second.values[_COUNTER]
    out[_SOC_READ] = second.values[_SOC]
    is_frozen = has_frozen_speed(track, second, unbroken)
    if is_frozen:
        second.values[_SPEED_KMH] = np.nan
    elif unbroken:
        screen_slip(second, track.speed_kmh)
    out[_SUSPECT] = _FROZEN_SPEED * is_frozen | _SHARED_ID * second.shared_id
    return is_frozen


@helper
def _displacement(latitude: float, longitude: float, from_latitude: float, from_longitude: float) -> complex:
    """Metres north as the real part and east as the imaginary, so that its angle is the heading."""
    east = (longitude - from_longitude) * math.cos(math.radians(latitude))
    return complex(latitude - from_latitude, east) * METRES_PER_DEGREE


@helper
def _time_fix(track: Row, second: Row) -> None:
    """The speed between the last two positions, where it may be needed."""
    here, there = second.values, track.value
    if not np.isnan(here[_SPEED_KMH]):
        track.fix_speed_ms = np.nan
    elif not np.isnan(here[LATITUDE]):
        step_s = second.time - track.read_at[LATITUDE]
        speed = abs(_displacement(here[LATITUDE], here[LONGITUDE], there[LATITUDE], there[LONGITUDE])) / step_s
        is_recent = 0 < step_s <= max(MAX_IRREGULAR_STEP_S, second.dt)
        track.fix_speed_ms = speed if is_recent and speed * 3.6 <= HIGH[_SPEED_KMH] else np.nan


@helper
def _measure_power(track: Row, second: Row, unbroken: bool, out: Array) -> None:
    """Take the freshest of a power signal and voltage times current, or else the counter."""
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
    speed_ms = abs(out[_SPEED_KMH]) / 3.6
    for ahead in range(len(_AHEAD)):
        later_ms = abs(second.speeds_ahead_kmh[ahead]) / 3.6
        if np.isinf(later_ms):
            speed_ms = np.nan
        elif not np.isnan(later_ms + speed_ms):
            speed_ms += min(max(later_ms - speed_ms, -_MOST_ACCEL_MS2), _MOST_ACCEL_MS2)
        out[_AHEAD[ahead]] = speed_ms


@helper
def _follow_road(track: Row, unbroken: bool, out: Array) -> None:
    """Position and heading are frozen at a standstill, where a receiver's own wander about."""
    if out[_MOVING] or np.isnan(track.parked[0]) or not unbroken:
        track.parked[0], track.parked[1] = out[LATITUDE], out[LONGITUDE]
    if out[_MOVING]:
        moved = _displacement(out[LATITUDE], out[LONGITUDE], track.anchor[0], track.anchor[1])
        has_moved = abs(moved) >= _HEADING_BASE_M
        if has_moved:
            track.heading = math.degrees(math.atan2(moved.imag, moved.real))
        if has_moved or np.isnan(track.anchor[0]):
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

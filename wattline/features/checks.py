"""Kernels that check a vehicle's signals against one another, for a wrong sign or unit."""

import math
from collections import namedtuple
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import INDEX
from wattline.schemas.flags import Flag
from wattline.state.kernels import Row, helper, kernel
from wattline.state.prefetching import FAR, prefetch, upcoming
from wattline.state.rows import Field, RowType
from wattline.telemetry.signals import LATITUDE, LONGITUDE, METRES_PER_DEGREE, POWER

_SPEED_KMH, _SPEED, _ACCEL, _ODOMETER, _SOC, _SUSPECT = (
    INDEX[name] for name in ("speed_kmh", "speed_ms", "speed_change_ms2", "odometer_km", "soc_pct", "suspect")
)
SUMS = (
    *("covered_s", "gaps", "gap_s", "gap_km", "long_gap_km", "gap_charges", "odometer_falls"),
    *("odometer_km", "speed_km", "fix_km", "fix_speed_km", "soc_agreeing_pct", "soc_opposing_pct", "soc_kwh"),
    *("n", "x", "y", "xx", "yy", "xy"),  # of power against speed times acceleration
)
SUM: Any = namedtuple("Sums", SUMS)(*range(len(SUMS)))
_SUM_COUNT = len(SUMS)
STATE = RowType(
    # `recent` fades, so that a flag clears once the signal has been put right. `pending` is in neither yet.
    Field("pending recent whole", axes=[SUMS]),
    Field("time odometer soc latitude longitude", default=np.nan),
    Field("km kwh fix_run_km odometer_at"),
    Field("gap_odometer gap_soc", "?"),
    Field("flags", "i8", bits=list(Flag.__members__)),
)

LEAST_CHARGE_PCT = 2.5
"""More than whole-percent SOC can rise by rounding and braking."""
_ENOUGH_KM, _ENOUGH_PCT, _ENOUGH_ROWS = 3.0, 5.0, 120
"""A few steps of the coarsest odometer and SOC, and a few starts and stops."""
SPEED_RATIO = (0.7, 1.4)
"""Between miles and kilometres either way. The SCUT buses' speeds add up to within 7% of their odometers."""
CAPACITY_KWH = (5.0, 2500.0)
"""From a small car's to a ferry's, so that only a wrong unit is outside it."""
_LONG_GAP_S = 60.0
_JUDGED_EVERY_S, _FADE_S = 30.0, 2 * 3600.0
_WRONG_SIGN, _WRONG_UNIT = Flag.wrong_sign.value, Flag.wrong_unit.value


def sign_of_power(sums: Any) -> tuple[int, bool]:
    """1 if discharge is positive, -1 if not, or 0 if these sums cannot tell; and whether it was SOC that told."""
    agreeing, opposing = sums[SUM.soc_agreeing_pct], sums[SUM.soc_opposing_pct]
    if max(agreeing, opposing) >= max(_ENOUGH_PCT, 3 * min(agreeing, opposing)):
        return 1 if agreeing > opposing else -1, True
    n, x, y = sums[SUM.n], sums[SUM.x], sums[SUM.y]
    spread = (n * sums[SUM.xx] - x * x) * (n * sums[SUM.yy] - y * y)
    correlation = (n * sums[SUM.xy] - x * y) / math.sqrt(spread) if spread > 0 and n >= _ENOUGH_ROWS else 0.0
    return int(correlation > 0.4) - int(correlation < -0.4), False


def speed_over_distance(sums: Any) -> tuple[float, bool]:
    """What speed adds up to, over the distance, or NaN; and whether it was the odometer that gave the distance."""
    by_odometer = sums[SUM.odometer_km] >= _ENOUGH_KM
    true_km = sums[SUM.odometer_km if by_odometer else SUM.fix_km]
    speed_km = sums[SUM.speed_km if by_odometer else SUM.fix_speed_km]
    return speed_km / true_km if true_km >= _ENOUGH_KM and speed_km else np.nan, by_odometer


def implied_capacity_kwh(sums: Any) -> float:
    """The battery that energy against SOC implies, or NaN."""
    agreeing = sums[SUM.soc_agreeing_pct]
    return (
        100 * sums[SUM.soc_kwh] / agreeing if agreeing >= max(_ENOUGH_PCT, 3 * sums[SUM.soc_opposing_pct]) else np.nan
    )


# Python calls them as they are, and the kernel calls these.
_sign_of_power, _speed_over_distance = helper(sign_of_power), helper(speed_over_distance)
_implied_capacity_kwh = helper(implied_capacity_kwh)


@helper
def _judge(state: Row) -> None:
    recent, kept = state.recent, math.exp(-state.pending[SUM.n] / _FADE_S)
    for index in range(_SUM_COUNT):
        recent[index] = kept * recent[index] + state.pending[index]
        state.whole[index] += state.pending[index]
        state.pending[index] = 0
    ratio, capacity_kwh = _speed_over_distance(recent)[0], _implied_capacity_kwh(recent)
    has_wrong_speed = ratio <= SPEED_RATIO[0] or ratio >= SPEED_RATIO[1]
    has_wrong_energy = capacity_kwh <= CAPACITY_KWH[0] or capacity_kwh >= CAPACITY_KWH[1]
    state.flags = _WRONG_SIGN * (_sign_of_power(recent)[0] < 0) | _WRONG_UNIT * (has_wrong_speed or has_wrong_energy)


@helper
def _compare_odometer(state: Row, time: float, odometer_km: float) -> None:
    sums, rise_km = state.pending, odometer_km - state.odometer
    sums[SUM.odometer_falls] += rise_km < 0
    if state.gap_odometer and 0 < rise_km < 2000:
        sums[SUM.gap_km] += rise_km
        sums[SUM.long_gap_km] += rise_km * (time - state.odometer_at > _LONG_GAP_S)
    elif not state.gap_odometer and abs(rise_km) < 20 and not np.isnan(state.km):
        sums[SUM.odometer_km] += rise_km
        sums[SUM.speed_km] += state.km
    state.odometer, state.odometer_at, state.km, state.gap_odometer = odometer_km, time, 0.0, False


@helper
def _compare_soc(state: Row, soc_pct: float) -> None:
    sums, fall_pct = state.pending, state.soc - soc_pct
    if state.gap_soc:
        sums[SUM.gap_charges] += fall_pct <= -LEAST_CHARGE_PCT
    elif abs(fall_pct) < 10 and fall_pct * state.kwh > 0:
        sums[SUM.soc_agreeing_pct] += abs(fall_pct)
        sums[SUM.soc_kwh] += abs(state.kwh)
    elif abs(fall_pct) < 10 and fall_pct * state.kwh < 0:
        sums[SUM.soc_opposing_pct] += abs(fall_pct)
    state.soc, state.kwh, state.gap_soc = soc_pct, 0.0, False


@helper
def _compare_position(state: Row, latitude: float, longitude: float) -> None:
    """Over about 100 m at a time, so that a receiver's wander adds little and a bend takes little away."""
    east = (longitude - state.longitude) * math.cos(math.radians(latitude))
    apart_km = math.sqrt((latitude - state.latitude) ** 2 + east**2) * METRES_PER_DEGREE / 1000
    if 0.1 < apart_km < 1 and state.fix_run_km > 0:
        state.pending[SUM.fix_km] += apart_km
        state.pending[SUM.fix_speed_km] += state.fix_run_km
    if not apart_km <= 0.1:
        state.latitude, state.longitude, state.fix_run_km = latitude, longitude, 0.0


@kernel
def check(states: Array, slots: Array, time: Array, dt: Array, late: Array, columns: Array) -> None:
    """Add aligned seconds to their vehicles' sums, and put the flags of the checks that fail in their `suspect`."""
    for row in range(len(slots)):
        prefetch(states, upcoming(slots, row + FAR))
        state, now, step_s = states[slots[row]], columns[:, row], dt[row]
        sums = state.pending
        now[_SUSPECT] = int(now[_SUSPECT]) | state.flags
        if late[row]:
            continue
        missed_s, state.time = time[row] - step_s - state.time, time[row]
        if missed_s > 0:
            sums[SUM.gaps] += 1
            sums[SUM.gap_s] += missed_s
            state.gap_odometer = state.gap_soc = True
            state.latitude = np.nan
        sums[SUM.covered_s] += step_s
        km = abs(now[_SPEED_KMH]) * step_s / 3600
        state.km, state.fix_run_km = state.km + km, state.fix_run_km + km
        state.kwh += now[POWER] * step_s / 3600
        if not np.isnan(now[_ODOMETER]):
            _compare_odometer(state, time[row], now[_ODOMETER])
        if not np.isnan(now[_SOC]) and (state.gap_soc or now[_SOC] != state.soc):
            _compare_soc(state, now[_SOC])
        _compare_position(state, now[LATITUDE], now[LONGITUDE])
        x, y = now[_SPEED] * now[_ACCEL], now[POWER]
        if not np.isnan(x + y) and now[_SPEED] > 0:
            for index, value in enumerate((1.0, x, y, x * x, y * y, x * y)):
                sums[SUM.n + index] += value
        if sums[SUM.covered_s] >= _JUDGED_EVERY_S:
            _judge(state)

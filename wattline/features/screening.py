"""Kernels that keep a reading from being believed against its neighbours and the other signals."""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper
from wattline.state.rows import Field
from wattline.telemetry.clocks import AHEAD_S
from wattline.telemetry.signals import CHARGING, COLUMN

_SPEED, _ODOMETER, _SOC = (COLUMN[name] for name in ("speed_kmh", "odometer_km", "soc_pct"))

_TOTAL = {"value": np.nan, "at": -np.inf, "explained": 0, "support": 0, "rival": np.nan, "rival_since": 0, "rivals": 0}
_VALUE, _AT, _EXPLAINED, _SUPPORT, _RIVAL, _RIVAL_SINCE, _RIVALS = range(len(_TOTAL))
FIELDS = (
    Field("trusted_soc trusted_odometer", default=list(_TOTAL.values()), axes=[list(_TOTAL)]),
    # Since the speed's reading last changed.
    Field("same_speed_kmh same_speed_odometer", default=np.nan),
    Field("same_speed_s same_speed_readings"),
    Field("speed_is_frozen", "?"),
)

# A coarse step of each total, and the most that it can change in a second: a charge at 6 C, and 130 km/h.
_SOC_STEP_PCT, _SOC_PCT_PER_S = 2.5, 1 / 6
_ODOMETER_STEP_KM, _KM_PER_S = 1.5, 130 / 3600
_PCT_PER_KWH = 2.0
"""That of a 50 kWh battery, which is the smallest that buses have."""
_USUAL_KW = 60.0
"""Stands for a power that is not known."""
_RECALIBRATED_S = 300.0
"""A total that has jumped, and kept to its new level for this long, has been set anew."""
_EMPTY_PCT = 5.0
"""A SOC of exactly 0 is what a battery's controller sends as it starts or stops, unless it had fallen this low."""

_SLIP_KMH_PER_S, _RETURN_KMH = 11.0, 5.0
"""3 m/s². The ViriCiti bus stays within 1.7 m/s² for all but one second in a thousand."""
_FROZEN_S, _FROZEN_READINGS, _FROZEN_KM = 30.0, 5, 0.2


@helper
def _trusted(total: Array, reading: float, time: float, step: float, fastest: float, is_borne_out: bool) -> float:
    """The reading, or NaN while it is further from the last trusted one than the other signals explain.

    One that could have come about in the time is trusted once a second agrees, or at once if it `is_borne_out`.
    """
    if np.isnan(reading):
        return reading
    change = abs(reading - total[_VALUE])
    if change > step + total[_EXPLAINED]:
        if not abs(reading - total[_RIVAL]) <= step + total[_EXPLAINED]:
            total[_RIVAL_SINCE], total[_RIVALS] = time, 0
        total[_RIVAL], total[_RIVALS] = reading, total[_RIVALS] + 1
        is_possible = change <= step + fastest * (total[_RIVAL_SINCE] - total[_AT]) or total[_SUPPORT] < 3
        if total[_RIVALS] + is_borne_out < 2 or not (is_possible or time - total[_RIVAL_SINCE] >= _RECALIBRATED_S):
            return np.nan
        total[_SUPPORT] = 1
    total[_VALUE], total[_AT], total[_EXPLAINED], total[_RIVAL] = reading, time, 0.0, np.nan
    total[_SUPPORT] += 1
    return reading


@helper
def screen_totals(track: Row, second: Row, power_kw: float, speed_kmh: float) -> None:
    """Blank the SOC or the odometer of `second` where it cannot be trusted yet, given the latest power and speed."""
    soc, odometer, values, hours = track.trusted_soc, track.trusted_odometer, second.values, second.dt / 3600
    soc[_EXPLAINED] += _PCT_PER_KWH * (_USUAL_KW if np.isnan(power_kw) else abs(power_kw)) * hours
    odometer[_EXPLAINED] += (_KM_PER_S * 3600 if np.isnan(speed_kmh) else abs(speed_kmh) + 30) * hours
    if values[_SOC] == 0 and not soc[_VALUE] <= _EMPTY_PCT:
        values[_SOC] = np.nan
    if values[_ODOMETER] == 0 and odometer[_VALUE] > 0:
        values[_ODOMETER] = np.nan
    has_charged = values[CHARGING] == 1 and values[_SOC] > soc[_VALUE]
    values[_SOC] = _trusted(soc, values[_SOC], second.time, _SOC_STEP_PCT, _SOC_PCT_PER_S, has_charged)
    values[_ODOMETER] = _trusted(odometer, values[_ODOMETER], second.time, _ODOMETER_STEP_KM, _KM_PER_S, False)


@helper
def screen_slip(second: Row, previous_kmh: float) -> None:
    """A speed that leaps from `previous_kmh` and soon comes back is a slipping wheel's. Replace it by a line."""
    speed_kmh = second.values[_SPEED]
    leap_kmh = speed_kmh - previous_kmh
    if second.dt == 1 and abs(leap_kmh) > _SLIP_KMH_PER_S:
        for ahead in range(AHEAD_S):
            later_kmh = second.speeds_ahead_kmh[ahead]
            is_back = (speed_kmh - later_kmh) * np.sign(leap_kmh) > _RETURN_KMH
            if is_back and abs(later_kmh - previous_kmh) <= _SLIP_KMH_PER_S * (ahead + 2):
                second.values[_SPEED] = previous_kmh + (later_kmh - previous_kmh) / (ahead + 2)
                return


@helper
def has_frozen_speed(track: Row, second: Row, unbroken: bool) -> bool:
    """Whether the speed has kept one value while the odometer rose by what that value cannot account for."""
    speed_kmh, odometer_km = second.values[_SPEED], second.values[_ODOMETER]
    if not np.isnan(speed_kmh) and speed_kmh != track.same_speed_kmh:
        track.same_speed_kmh, track.speed_is_frozen, unbroken = speed_kmh, False, False
    if not unbroken:
        track.same_speed_odometer = np.nan
    track.same_speed_s += second.dt
    track.same_speed_readings += 1
    rise_km = odometer_km - track.same_speed_odometer
    # Count from a step of the odometer, since a coarse one may have been just about to take it.
    if np.isnan(track.same_speed_odometer) or (rise_km > 0 and track.same_speed_s < 0):
        is_first = np.isnan(track.same_speed_odometer)
        track.same_speed_odometer, track.same_speed_s = odometer_km, -np.inf if is_first else 0.0
        track.same_speed_readings = 0
    elif rise_km > 0 and track.same_speed_s >= _FROZEN_S and track.same_speed_readings >= _FROZEN_READINGS:
        by_speed_km = abs(track.same_speed_kmh) * track.same_speed_s / 3600
        # The odometer may be up to a step behind, which is at most what it has risen by.
        track.speed_is_frozen |= rise_km > 1.5 * by_speed_km + _FROZEN_KM or by_speed_km > 2.5 * rise_km + _FROZEN_KM
    return track.speed_is_frozen

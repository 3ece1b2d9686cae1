"""Kernels that say for how long a signal's last reading stays valid."""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper
from wattline.state.rows import Field
from wattline.telemetry.clocks import MAX_IRREGULAR_STEP_S, next_cadence, usual_hold_s
from wattline.telemetry.signals import COLUMN, HOLD_S, NAMES, WIDTH

_QUICK = ("speed_kmh", "pack_current_a", "pack_voltage_v", "power_kw")
"""The signals that change in most seconds, and so show whether a feed sends only what has changed."""
_QUICK_COLUMNS = tuple(COLUMN[name] for name in _QUICK)
_SPEED = COLUMN["speed_kmh"]

FIELDS = (
    Field("value", default=np.nan, axes=[NAMES]),
    Field("read_at", default=-np.inf, axes=[NAMES]),
    Field("cadence_s", axes=[NAMES]),
    Field("repeats last_step_s speed_then_kmh", axes=[_QUICK]),
    Field("resumptions speed_repeated"),
    Field("power_kw speed_kmh", default=np.nan),  # of the row before
)

_RESUMPTIONS = 3
"""How often a quick signal must have paused and come back changed, while the others went on."""
_REPEATS_FADE, _MOST_REPEATS = 0.01, 0.5
"""A signal that is sent at a fixed rate repeats itself at every stop. The ViriCiti bus's repeat a tenth of the time."""
_STEADY_KMH = 3.0
_DRIVING_KW = 90.0
"""More than any standing bus draws. The ViriCiti bus's heating takes up to 45 kW."""
_STANDING_HOLD_S, _MOVING_HOLD_S = 3600.0, 60.0
"""The ViriCiti bus keeps one voltage for up to 5 minutes, and one current for 53 s."""


@helper
def hold(track: Row, second: Row, unbroken: bool, out: Array) -> float:
    """Put into `out` each signal's reading of this second, or else its last one if that is still valid.

    Returns:
        For how long the speed had gone unread before this second, or 0 if it was known not to have changed.
    """
    speed_age_s = second.time - track.read_at[_SPEED]
    if (track.last_step_s[0] <= 1 or track.resumptions >= _RESUMPTIONS) and _is_unchanged(track, 0, speed_age_s, 0.0):
        speed_age_s = 0.0
    _note_quick_signals(track, second, unbroken)
    longest_s = max(MAX_IRREGULAR_STEP_S, 1.5 * second.cadence_s)
    for column in range(WIDTH):
        value, age_s = second.values[column], second.time - track.read_at[column]
        if not np.isnan(value):
            track.cadence_s[column] = next_cadence(track.cadence_s[column], age_s, longest_s)
            track.value[column], track.read_at[column] = value, second.time
        else:
            cadence_s = track.cadence_s[column]
            if 0 < age_s <= max(HOLD_S[column], usual_hold_s(cadence_s) if cadence_s else longest_s):
                value = track.value[column]
        out[column] = value
    for index in range(len(_QUICK_COLUMNS)):
        column = _QUICK_COLUMNS[index]
        if np.isnan(out[column]) and _is_unchanged(track, index, second.time - track.read_at[column], out[_SPEED]):
            out[column] = track.value[column]
        if not np.isnan(second.values[column]):
            track.speed_then_kmh[index] = out[_SPEED]
    return speed_age_s


@helper
def _note_quick_signals(track: Row, second: Row, unbroken: bool) -> None:
    for index in range(len(_QUICK_COLUMNS)):
        column = _QUICK_COLUMNS[index]
        value, step_s = second.values[column], second.time - track.read_at[column]
        if np.isnan(value):
            is_belied = column == _SPEED and track.value[column] == 0 and track.power_kw > _DRIVING_KW
            if is_belied or second.time - second.gap_start > _MOVING_HOLD_S:
                track.last_step_s[index] = np.inf  # It is held no longer.
            continue
        is_repeat = value == track.value[column]
        track.repeats[index] += _REPEATS_FADE * (is_repeat - track.repeats[index])
        has_paused = unbroken and second.dt < step_s <= MAX_IRREGULAR_STEP_S and track.last_step_s[index] <= 1
        track.resumptions += has_paused and not is_repeat
        track.last_step_s[index] = min(step_s, _STANDING_HOLD_S)
        if column == _SPEED:
            track.speed_repeated = is_repeat


@helper
def _is_unchanged(track: Row, index: int, age_s: float, speed_kmh: float) -> bool:
    """Whether a quick signal is silent because it has not changed, and not because its sensor has failed."""
    if np.isinf(track.last_step_s[index]) or age_s <= 0:
        return False
    is_on_change = track.resumptions >= _RESUMPTIONS and track.repeats[index] < _MOST_REPEATS
    if _QUICK_COLUMNS[index] == _SPEED:
        # A sensor is most unlikely to fail in the very second that the bus stops.
        has_just_stopped = not track.speed_repeated and track.last_step_s[index] <= MAX_IRREGULAR_STEP_S
        is_standing = track.value[_SPEED] == 0 and (is_on_change or has_just_stopped)
        return is_standing or (is_on_change and age_s <= _MOVING_HOLD_S)
    is_steady = abs(speed_kmh - track.speed_then_kmh[index]) <= _STEADY_KMH
    return is_on_change and is_steady and age_s <= (_MOVING_HOLD_S if speed_kmh else _STANDING_HOLD_S)

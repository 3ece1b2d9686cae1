"""Feature rows: everything that a model may know about a second. Measured power is not among it."""

from collections.abc import Collection

import numpy as np

from wattline.arrays import Array
from wattline.features.calendar import CALENDAR_FEATURES, Calendar
from wattline.features.frame import Frame
from wattline.features.motion import MOVING_MS
from wattline.features.slope import SlopeGrid

Features = dict[str, Array]
"""A column for each feature, by name. NaN is unknown."""

MODES = ("driving", "regenerating", "standing", "charging")
DRIVING, REGENERATING, STANDING, CHARGING = range(len(MODES))

GRAVITY = 9.81

AHEAD_FEATURES = ("accel_ahead_1s_ms2", "accel_ahead_2s_ms2")
"""The change in speed over the next second, and over the one after."""
_EXTRA_SIGNALS = ("spare_1", "spare_2", "max_cell_temp_c", "min_cell_temp_c")
OPTIONAL_SIGNALS = ("heating_kw", *_EXTRA_SIGNALS)
"""Left out unless asked for. A model that is told what the heater draws cannot see that it is stuck."""
INPUT_SIGNALS = {
    "speed_kmh": ("speed_ms", "speed_change_ms2", "jerk_ms3", "standing_s", *AHEAD_FEATURES),
    "accel_ms2": ("accel_ms2",),
    "motor_torque_nm": ("motor_torque_nm", "torque_change_nm"),
    "motor_speed_rpm": ("motor_speed_rpm", "rpm_change"),
    "traction_force_n": ("traction_force_n", "force_change_n"),
    "altitude_m": ("trailing_grade",),
    "heading_deg": (),  # The track of the positions stands in.
    **{name: (name,) for name in ("latitude", "longitude", "cabin_temp_c", "ambient_temp_c", "passengers")},
    **{name: (name,) for name in ("doors_open", "brake", "ignition", *OPTIONAL_SIGNALS)},
}
"""Each signal that feeds a feature, with the columns that go when `--without` names it."""
_COLUMNS = ["heading_deg", "running_s", *(column for columns in INPUT_SIGNALS.values() for column in columns)]
FEATURES = (*_COLUMNS, *CALENDAR_FEATURES, "grade")
_MOTION_SIGNS = ("speed_ms", "motor_speed_rpm", "motor_torque_nm", "traction_force_n")
_MAX_ACCEL_MS2 = 12.0
"""The limit of the acceleration signal."""


def otherwise(values: Array, fallback: Array | float) -> Array:
    """`values`, with `fallback` in place of each NaN. With none, it is the same array."""
    is_blank = np.isnan(values)
    return np.where(is_blank, fallback, values) if is_blank.any() else values


def take(rows: Features, chosen: Array | slice) -> Features:
    """The `chosen` rows of every column in `rows`."""
    return {name: values[chosen] for name, values in rows.items()}


def grade_of(rows: Features, grid: SlopeGrid | None) -> Array:
    """The grade at each of `rows`: that of the `grid` where it has one, and else the climb just behind."""
    if grid is None:
        return rows["trailing_grade"]
    return otherwise(grid.grade(rows["latitude"], rows["longitude"], rows["heading_deg"]), rows["trailing_grade"])


def feature_rows(frame: Frame, grid: SlopeGrid | None, calendar: Calendar, without: Collection[str]) -> Features:
    """Work out a model's inputs.

    Args:
        frame: Aligned seconds.
        grid: Gives the grade at each position.
        calendar: Gives the period of the day, rest days and the weather.
        without: Signals whose columns are to be blank.

    Returns:
        A column for each of `FEATURES`, with a row for each second.
    """
    blank, unknown = {name for signal in without for name in INPUT_SIGNALS.get(signal, ())}, np.full(len(frame), np.nan)
    rows = {name: np.ascontiguousarray(frame[name]) for name in _COLUMNS if name not in (*blank, *AHEAD_FEATURES)}
    rows |= dict.fromkeys(blank, unknown) | calendar.features(frame.time)

    if "speed_ms" not in blank:
        # Where nothing is known of what is ahead, the latest acceleration is taken to last.
        before, change = rows["speed_ms"], rows["speed_change_ms2"]
        for name, speed in zip(AHEAD_FEATURES, (frame["speed_ahead_1s_ms"], frame["speed_ahead_2s_ms"]), strict=True):
            rows[name] = change = otherwise(speed - before, change)
            before = speed
        if np.isnan(rows["speed_ms"]).any():
            # With no sign of motion, alignment tells a standstill by the meter.
            has_no_sign = np.isnan([rows[name] for name in _MOTION_SIGNS]).all(axis=0)
            rows["standing_s"] = np.where(has_no_sign, np.nan, rows["standing_s"])
    rows["grade"] = grade_of(rows, grid)
    rows["accel_ms2"] = otherwise(rows["accel_ms2"], np.clip(rows["speed_change_ms2"], -_MAX_ACCEL_MS2, _MAX_ACCEL_MS2))
    rows["ambient_temp_c"] = otherwise(rows["ambient_temp_c"], rows["day_temp_c"])
    return rows


def operating_mode(speed_ms: Array, pull: Array) -> Array:
    """Indices into `MODES`, from `speed_ms` and the sign of the motor's `pull`. Only a meter can tell charging."""
    return np.where(speed_ms <= MOVING_MS, STANDING, np.where(pull < 0, REGENERATING, DRIVING))


def parking(rows: Features) -> tuple[Array, Array]:
    """For `rows` that keep their blanks: a mask of those that stand with the ignition off, and each one's `parked_s`.

    That is the time for which a bus has stood, where no ignition signal says whether it is on. Elsewhere it is 0.
    """
    ignition, standing_s = rows["ignition"], rows["standing_s"]
    return (ignition == 0) & (standing_s != 0), np.where(np.isnan(ignition) & (standing_s > 0), standing_s, 0)

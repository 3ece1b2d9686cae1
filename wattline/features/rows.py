"""Feature rows: everything that a model may know about a second. Measured power is not among it."""

from collections.abc import Collection

import numpy as np

from wattline.arrays import Array
from wattline.features.calendar import CALENDAR_FEATURES, Calendar
from wattline.features.frame import Frame
from wattline.features.motion import MOVING_MS
from wattline.features.slope import SlopeGrid

Features = dict[str, Array]

MODES = ("driving", "regenerating", "standing", "charging")
DRIVING, REGENERATING, STANDING, CHARGING = range(len(MODES))

GRAVITY = 9.81

# Each signal that feeds a feature, with the columns that go when `--without` names it.
INPUT_SIGNALS = {
    "speed_kmh": ("speed_ms", "speed_change_ms2", "jerk_ms3", "standing_s"),
    "accel_ms2": ("accel_ms2",),
    "motor_torque_nm": ("motor_torque_nm", "torque_change_nm"),
    "motor_speed_rpm": ("motor_speed_rpm", "rpm_change"),
    "traction_force_n": ("traction_force_n", "force_change_n"),
    "cabin_temp_c": ("cabin_temp_c",),
    "ambient_temp_c": ("ambient_temp_c",),
    "passengers": ("passengers",),
    "altitude_m": ("trailing_grade",),
    "latitude": ("latitude",),
    "longitude": ("longitude",),
    "heading_deg": (),  # The track of the positions stands in.
    "heating_kw": ("heating_kw",),
}
OPTIONAL_SIGNALS = ("heating_kw",)
"""Left out unless asked for. A model that is told what the heater draws cannot see that it is stuck."""
_COLUMNS = ["heading_deg", "running_s", *(column for columns in INPUT_SIGNALS.values() for column in columns)]
FEATURES = (*_COLUMNS, *CALENDAR_FEATURES, "grade")


def otherwise(values: Array, fallback: Array | float) -> Array:
    return np.where(np.isnan(values), fallback, values)


def take(rows: Features, chosen: Array | slice) -> Features:
    return {name: values[chosen] for name, values in rows.items()}


def grade_of(rows: Features, grid: SlopeGrid | None) -> Array:
    if grid is None:
        return rows["trailing_grade"]
    return otherwise(grid.grade(rows["latitude"], rows["longitude"], rows["heading_deg"]), rows["trailing_grade"])


def feature_rows(frame: Frame, grid: SlopeGrid | None, calendar: Calendar, without: Collection[str]) -> Features:
    rows = {name: frame[name].copy() for name in _COLUMNS} | calendar.features(frame.time)
    for signal in without:
        for name in INPUT_SIGNALS.get(signal, ()):
            rows[name][:] = np.nan

    rows["grade"] = grade_of(rows, grid)
    rows["accel_ms2"] = otherwise(rows["accel_ms2"], np.clip(rows["speed_change_ms2"], -12, 12))
    rows["ambient_temp_c"] = otherwise(rows["ambient_temp_c"], rows["day_temp_c"])
    return rows


def operating_mode(speed_ms: Array, pull: Array) -> Array:
    """From motion and the sign of the force at the wheels. Charging takes a meter to tell, so is added later."""
    return np.where(speed_ms <= MOVING_MS, STANDING, np.where(pull < 0, REGENERATING, DRIVING))

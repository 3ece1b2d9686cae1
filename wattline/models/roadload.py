"""The force that a bus's motion calls for."""

from typing import NamedTuple

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.features.motion import MOVING_MS
from wattline.features.rows import AHEAD_FEATURES, GRAVITY, Features

_FITTED_ROWS = 20_000
"""Chosen to bound the time of the nonlinear fit, which has only fifteen unknowns."""
_MIN_ACCEL_SPREAD_MS2 = 0.1
"""Chosen as about the noise of an acceleration that is derived from speed."""
_UNLIMITED_KW = 10_000.0
"""More than any road vehicle has."""
_MIN_SHARE_AT_LIMIT = 0.01
"""Chosen: a limit that fewer of the rows reach is only the most that the driver happened to ask for."""
INPUTS = ("speed_ms", "accel_ms2", "speed_change_ms2", "jerk_ms3", *AHEAD_FEATURES, "grade", "passengers")
"""The features that a road load is worked out from."""


class RoadLoad(msgspec.Struct, frozen=True):
    """The longitudinal dynamics of a vehicle. The defaults are round figures for a half-loaded 12 m bus."""

    tonnes: float = 15.0
    passenger_share: float = 0.0
    """Of the mass, for each passenger."""
    rolling: float = 0.009
    """The coefficient of rolling resistance."""
    drag_per_m: float = 2.3e-4
    """Deceleration by air drag, over the square of speed."""
    sensor_share: float = 1.0
    """How much of the acceleration comes from its own signal, and not from the change in speed."""
    lead_s: float = 0.0
    """How far the acceleration trails the meter."""
    braking_ms2: float = 1.3
    """Harder braking is left to the friction brakes, as is any beyond `braking_kw_per_tonne`."""
    braking_kw_per_tonne: float = 12.0
    ahead_1s_share: float = 0.0
    """How much of the acceleration is that of the next second. The next field is for the second after."""
    ahead_2s_share: float = 0.0
    driving_kw: float = _UNLIMITED_KW
    """The most that the motor gives. A speed that seems to call for more is a slipping wheel, or a descent."""

    def needed_ms2(self, rows: Features) -> Array:
        """The force for each unit of mass that the motion in `rows` calls for."""
        accel = self.sensor_share * rows["accel_ms2"] + (1 - self.sensor_share) * rows["speed_change_ms2"]
        for share, name in zip((self.ahead_1s_share, self.ahead_2s_share), AHEAD_FEATURES, strict=True):
            accel += share * (rows[name] - rows["speed_change_ms2"])
        resistance = GRAVITY * (rows["grade"] + self.rolling) + self.drag_per_m * rows["speed_ms"] ** 2
        return accel + self.lead_s * rows["jerk_ms3"] + resistance

    def loaded_tonnes(self, rows: Features) -> Array:
        """The mass, with the passengers in `rows`."""
        return self.tonnes * (1 + self.passenger_share * rows["passengers"])

    def hardest_braking_ms2(self, speed_ms: Array) -> Array:
        """The most deceleration that the motor supplies at each `speed_ms`."""
        return np.minimum(self.braking_ms2, self.braking_kw_per_tonne / np.maximum(speed_ms, MOVING_MS))

    def motor_kn(self, rows: Features) -> Array:
        """The motor's force at the wheels in `rows`: what is needed, within what it can drive and brake with."""
        speed = rows["speed_ms"]
        force_kn = np.maximum(
            self.loaded_tonnes(rows) * self.needed_ms2(rows), -self.tonnes * self.hardest_braking_ms2(speed)
        )
        return np.minimum(force_kn, self.driving_kw / np.maximum(speed, MOVING_MS)) * (speed > MOVING_MS)


class RoadFit(NamedTuple):
    """A road load, with the simplest drivetrain that it could be fitted through. Driving losses count as mass."""

    road: RoadLoad = RoadLoad(sensor_share=0.9, passenger_share=0.003)
    recovered: float = 0.7
    """The share of braking energy that reaches the battery."""
    windings: float = 0.0
    """kW lost for each square kN."""
    auxiliary_kw: float = 0.0

    def power_kw(self, rows: Features) -> Array:
        """The pack power that it predicts for `rows`."""
        force_kn = self.road.motor_kn(rows)
        wheel_kw = force_kn * rows["speed_ms"]
        return np.maximum(wheel_kw, self.recovered * wheel_kw) + self.windings * force_kn**2 + self.auxiliary_kw

    def implied_kn(self, rows: Features, measured_kw: Array) -> Array:
        """The force at the wheels that `measured_kw` implies in `rows`."""
        traction_kw = measured_kw - self.auxiliary_kw - self.windings * self.road.motor_kn(rows) ** 2
        return np.minimum(traction_kw, traction_kw / self.recovered) / np.maximum(rows["speed_ms"], MOVING_MS)


# Bounds for each field of `RoadLoad`, and then for the rest of `RoadFit`. They are chosen wide enough for any road
# vehicle, from a small car to an articulated bus.
_LOWEST = np.array([0.1, 0, 0, 0, 0, -1, 0.3, 2, -0.5, -0.5, 0, 0.3, 0, 0])
_HIGHEST = np.array([100, 0.01, 0.05, 2e-3, 1, 1.5, 5, 100, 1.5, 1, _UNLIMITED_KW, 1, 1, 1500])


def _unpacked(values: list[float]) -> RoadFit:
    return RoadFit(RoadLoad(*values[:-3]), *values[-3:])


def can_estimate_mass(rows: Features) -> bool:
    """Whether acceleration varies enough in `rows` to tell mass from the other resistances."""
    return bool(rows["accel_ms2"].std() >= _MIN_ACCEL_SPREAD_MS2)


def fit(rows: Features, measured_kw: Array, start: RoadFit | None = None) -> RoadFit:
    """Fit the road load by robust nonlinear least squares.

    Args:
        rows: Features with no blanks.
        measured_kw: Each row's power.
        start: An earlier fit to the same rows, to begin the search from.

    Returns:
        The fit. It has the default road load if mass cannot be estimated.
    """
    from scipy.optimize import least_squares

    if not can_estimate_mass(rows):
        return RoadFit(RoadLoad())
    step = -(-len(measured_kw) // _FITTED_ROWS)
    rows, measured_kw = {name: rows[name][::step].copy() for name in INPUTS}, measured_kw[::step]
    noise_kw = max(0.3 * measured_kw.std(), 0.01)
    # The limit starts among the highest readings, since above them all nothing would move it.
    high_kw = max(float(np.quantile(measured_kw, 0.995) - max(np.median(measured_kw), 0)), 1)

    def packed(fitted: RoadFit) -> Array:
        road = msgspec.structs.replace(fitted.road, driving_kw=min(fitted.road.driving_kw, high_kw))
        return np.clip([*msgspec.structs.astuple(road), *fitted[1:]], _LOWEST, _HIGHEST)

    def errors(values: Array) -> Array:
        # A faint pull towards the defaults settles whatever the data leaves open.
        return np.append((_unpacked(values.tolist()).power_kw(rows) - measured_kw) / noise_kw, (values - prior) / scale)

    prior, scale = packed(RoadFit()), np.minimum(_HIGHEST - _LOWEST, 100 * max(noise_kw, 1))
    solution = least_squares(
        errors,
        packed(start or RoadFit()),
        bounds=(_LOWEST, _HIGHEST),
        loss="soft_l1",
        x_scale=scale,
        ftol=1e-4,
        max_nfev=40,
    )
    fitted = _unpacked(solution.x.tolist())
    wheel_kw = fitted.road.motor_kn(rows) * rows["speed_ms"]
    if np.isclose(wheel_kw, fitted.road.driving_kw).mean() >= _MIN_SHARE_AT_LIMIT:
        return fitted
    return fitted._replace(road=msgspec.structs.replace(fitted.road, driving_kw=_UNLIMITED_KW))

"""The force that a bus's motion calls for, and the grade that its power implies.

An elevation file knows nothing of bridges, tunnels or embankments. The meter does: where a bus draws more
than its speed and acceleration explain, pass after pass, the road climbs.
"""

from dataclasses import replace

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.features.motion import MOVING_MS
from wattline.features.rows import GRAVITY, Features, grade_of
from wattline.features.slope import MAX_GRADE, SlopeGrid

_FITTED_ROWS = 20_000
"""Chosen to bound the time of the nonlinear fit, which has only ten unknowns."""
_GRADE_ROWS = 400_000
"""Chosen to bound the time and memory of correcting the grid."""
_ROUNDS = 3
"""Chosen: the road load and the grade depend on each other, so each is fitted in turn this many times."""
_MIN_ACCEL_SPREAD_MS2 = 0.1
"""Chosen as about the noise of an acceleration that is derived from speed."""
_MIN_GRADE_SPEED_MS = 1.0
"""Chosen: force is power over speed, which is mostly noise at a crawl."""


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

    def needed_ms2(self, rows: Features) -> Array:
        """The force for each unit of mass that the motion in `rows` calls for."""
        accel = self.sensor_share * rows["accel_ms2"] + (1 - self.sensor_share) * rows["speed_change_ms2"]
        resistance = GRAVITY * (rows["grade"] + self.rolling) + self.drag_per_m * rows["speed_ms"] ** 2
        return accel + self.lead_s * rows["jerk_ms3"] + resistance

    def loaded_tonnes(self, rows: Features) -> Array:
        """The mass, with the passengers in `rows`."""
        return self.tonnes * (1 + self.passenger_share * rows["passengers"])

    def motor_kn(self, rows: Features) -> Array:
        """The motor's force at the wheels in `rows`: what is needed, less what the friction brakes take."""
        speed = rows["speed_ms"]
        limit = np.minimum(self.braking_ms2, self.braking_kw_per_tonne / np.maximum(speed, MOVING_MS))
        return np.maximum(self.loaded_tonnes(rows) * self.needed_ms2(rows), -self.tonnes * limit) * (speed > MOVING_MS)


# Bounds for each field of `RoadLoad`, and then for the share of braking energy that is recovered. They are chosen
# wide enough for any road vehicle, from a small car to an articulated bus.
_LOWEST = (0.1, 0, 0, 0, 0, -1, 0.3, 2, 0.3)
_HIGHEST = (100, 0.01, 0.05, 2e-3, 1, 1.5, 5, 100, 1)


def _traction_kw(road: RoadLoad, recovered: float, rows: Features) -> Array:
    wheel_kw = road.motor_kn(rows) * rows["speed_ms"]
    return np.maximum(wheel_kw, recovered * wheel_kw)


def _fit(rows: Features, measured_kw: Array) -> tuple[RoadLoad, float, float]:
    """The road load, the share recovered in braking, and the auxiliary load. Losses count as mass."""
    from scipy.optimize import least_squares

    step = -(-len(measured_kw) // _FITTED_ROWS)
    rows, measured_kw = {name: values[::step] for name, values in rows.items()}, measured_kw[::step]
    noise_kw = max(0.3 * measured_kw.std(), 0.01)
    start = np.array([*msgspec.structs.astuple(RoadLoad(sensor_share=0.9, passenger_share=0.003)), 0.7, 0])
    scale = np.array([*np.subtract(_HIGHEST, _LOWEST), 100 * noise_kw])

    def errors(values: Array) -> Array:
        predicted_kw = _traction_kw(RoadLoad(*values[:-2]), values[-2], rows) + values[-1]
        # A faint pull towards the start settles whatever the data leaves open.
        return np.append((predicted_kw - measured_kw) / noise_kw, (values - start) / scale)

    bounds = ([*_LOWEST, 0], [*_HIGHEST, np.inf])
    *fields, recovered, auxiliary_kw = least_squares(
        errors, start, bounds=bounds, loss="soft_l1", x_scale=scale, ftol=1e-4, max_nfev=40
    ).x.tolist()
    return RoadLoad(*fields), recovered, auxiliary_kw


def can_estimate_mass(rows: Features) -> bool:
    """Whether acceleration varies enough in `rows` to tell mass from the other resistances."""
    return bool(rows["accel_ms2"].std() >= _MIN_ACCEL_SPREAD_MS2)


def fit(rows: Features, measured_kw: Array) -> RoadLoad:
    """The road load that best explains `measured_kw` from `rows`, or the default if mass cannot be estimated."""
    return _fit(rows, measured_kw)[0] if can_estimate_mass(rows) else RoadLoad()


def corrected_grid(grid: SlopeGrid, rows: Features, places: Features, measured_kw: Array) -> SlopeGrid:
    """Replace the grade on the roads driven with the one that measured power implies.

    Args:
        grid: The grades so far.
        rows: Features with their blanks filled.
        places: The same rows with their blanks, so that a missing position stays missing.
        measured_kw: Each row's power.

    Returns:
        A corrected copy of the grid.
    """
    from wattline.features.slope_fitting import paint_roads

    step = -(-len(measured_kw) // _GRADE_ROWS)
    rows, places = ({name: values[::step] for name, values in table.items()} for table in (rows, places))
    measured_kw, speed = measured_kw[::step], rows["speed_ms"]
    points = np.array([*grid.plane.metres(places["latitude"], places["longitude"]), places["heading_deg"]])
    for _ in range(_ROUNDS):
        road, recovered, auxiliary_kw = _fit(rows, measured_kw)
        traction_kw = measured_kw - auxiliary_kw
        force_kn = np.where(traction_kw > 0, traction_kw, traction_kw / recovered) / np.maximum(speed, MOVING_MS)
        unexplained_ms2 = force_kn / road.loaded_tonnes(rows) - road.needed_ms2(rows)
        implied = rows["grade"] + unexplained_ms2 / GRAVITY
        # The friction brakes hide the grade, and so does a crawl.
        hardest_ms2 = np.minimum(road.braking_ms2, road.braking_kw_per_tonne / np.maximum(speed, MOVING_MS))
        informative = (speed > _MIN_GRADE_SPEED_MS) & (road.needed_ms2(rows) > -0.8 * hardest_ms2)
        informative &= np.isfinite(points).all(axis=0) & (np.abs(implied) <= MAX_GRADE)
        weight = speed / np.maximum(np.abs(unexplained_ms2) / 0.2, 1)
        result = replace(grid, tiles=grid.tiles.copy())
        paint_roads(result, np.vstack([points, implied])[:, informative], weight[informative])
        rows["grade"] = np.nan_to_num(grade_of(places, result))
    return result


def error_kw(rows: Features, measured_kw: Array, cut: int) -> float:
    """The mean absolute error in `measured_kw` from index `cut` on, of a road load fitted to the `rows` before it."""
    road, recovered, auxiliary_kw = _fit({name: values[:cut] for name, values in rows.items()}, measured_kw[:cut])
    return float(np.abs(_traction_kw(road, recovered, rows) + auxiliary_kw - measured_kw)[cut:].mean())

"""What is fitted before any stage: typical inputs, the slope grid and the road load.

An elevation file knows nothing of bridges, tunnels or embankments. The meter does: where a bus draws more
than its speed and acceleration explain, pass after pass, the road climbs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import Frame
from wattline.features.rows import GRAVITY, Features, grade_of, take
from wattline.features.slope import MAX_GRADE, SlopeGrid
from wattline.models import physics, roadload
from wattline.models.predictor import Inputs
from wattline.models.roadload import RoadFit

if TYPE_CHECKING:
    from wattline.features.slope_fitting import Survey

MIN_ROWS = 120
"""Chosen: two minutes at 1 Hz leave each block of validation a couple of dozen readings."""
BLOCKS = 5
"""Blocks of time for validation. The power paper also holds out a fifth of its training data."""
_ROUNDS = 2
"""Chosen: the road load and the grade depend on each other, so each is fitted in turn this many times."""
_MIN_GRADE_SPEED_MS = 1.0
"""Chosen: force is power over speed, which is mostly noise at a crawl."""
_WORTHWHILE = 0.98
"""Chosen: a correction of the grid is kept if it leaves no more than this share of the held-out error."""
_ZERO_WHEN_MISSING = ("grade", "jerk_ms3", "rpm_change", "torque_change_nm", "force_change_n", "speed_change_ms2")


@dataclass
class Groundwork:
    """A slope grid and a road load, with the description of the inputs that holds the latter."""

    grid: SlopeGrid | None
    inputs: Inputs
    fit: RoadFit

    def filled(self, rows: Features, effort: physics.Effort) -> Features:
        """The feature `rows` with this grid's grade, prepared for the stage that `effort` drives."""
        return self.inputs.filled(rows | {"grade": grade_of(rows, self.grid)}, effort)


class GroundworkFitter:
    """Fits the groundwork to all of a fleet's rows, or with a block of them held out.

    Args:
        frame: The rows to train on, in time order.
        rows: Their features.
        survey: The roads that they lie on, if that is known.
    """

    def __init__(self, frame: Frame, rows: Features, survey: "Survey | None") -> None:
        self._frame, self._rows, self._survey = frame, rows, survey
        last = blocks_of(len(frame))[-1]
        held_out, measured_kw = take(rows, slice(last.start, None)), frame["power_kw"][last.start :]
        self._corrections, least_kw = 0, np.inf
        for corrections, trial in enumerate(self._each_correction(last)):
            error_kw = _error_kw(trial.fit, trial.filled(held_out, None), measured_kw)
            if not corrections or error_kw < _WORTHWHILE * least_kw:
                self._corrections, least_kw, self._fitted = corrections, error_kw, {last: trial}

    def without(self, block: range) -> Groundwork:
        """The groundwork that has seen none of the rows in `block`, which may be empty.

        Its grid is corrected by measured power as far as paid when the last block was held out.
        """
        if block not in self._fitted:
            *_, self._fitted[block] = islice(self._each_correction(block), self._corrections + 1)
        return self._fitted[block]

    def _each_correction(self, block: range) -> Iterator[Groundwork]:
        """With the grades that heights give; then those that power implies; then with their detail too."""
        time, count = self._frame.time, len(self._frame)
        # A slice where one will do, since that copies nothing.
        kept = np.delete(np.arange(count), block) if block and block.stop < count else slice(count - len(block))
        grid = self._survey.grid((time[block[0]], time[block[-1]]) if block else (0, -1)) if self._survey else None
        rows, measured_kw = take(self._rows, kept), self._frame["power_kw"][kept]

        def refitted(grid: SlopeGrid | None, start: RoadFit | None) -> tuple[Groundwork, Features]:
            graded = rows | {"grade": grade_of(rows, grid)}
            inputs = describe(graded, len(measured_kw) / count)
            filled = {name: values for name, values in inputs.filled(graded, None).items() if name in roadload.INPUTS}
            fit = roadload.fit(filled, measured_kw, start)
            inputs.road = fit.road
            return Groundwork(grid, inputs, fit), filled

        latest, filled = refitted(grid, None)
        yield latest
        if grid is None or not roadload.can_estimate_mass(filled):
            return
        from wattline.features.slope_fitting import with_detail, with_roads

        places = np.array([*grid.plane.metres(rows["latitude"], rows["longitude"]), rows["heading_deg"]])
        level = filled | {"grade": np.zeros(len(measured_kw))}
        level_fit, coarse = roadload.fit(level, measured_kw), grid
        if _error_kw(level_fit, level, measured_kw) < _error_kw(latest.fit, filled, measured_kw):
            # The heights are worse than none, as above a tunnel, and would bias the road load that corrects them.
            latest, filled = Groundwork(grid, latest.inputs, level_fit), level
        for _ in range(_ROUNDS):
            coarse = with_roads(grid, *_implied_grades(latest.fit, filled, measured_kw, places, 0))
            latest, filled = refitted(coarse, latest.fit)
        yield latest
        cell_grade = filled["grade"]
        for _ in range(_ROUNDS):
            fine = with_detail(coarse, *_implied_grades(latest.fit, filled, measured_kw, places, cell_grade))
            latest, filled = refitted(fine, latest.fit)
        yield latest


def _error_kw(fit: RoadFit, rows: Features, measured_kw: Array) -> float:
    """The mean absolute error about its median, since the auxiliary load of another hour is no fault of the grade."""
    error_kw = fit.power_kw(rows) - measured_kw
    return float(np.abs(error_kw - np.median(error_kw)).mean())


def _implied_grades(
    fit: RoadFit, rows: Features, measured_kw: Array, places: Array, base: Array | float
) -> tuple[Array, Array]:
    """Rows of east, north, heading and the grade above `base` that power implies; and each one's weight."""
    road, speed, needed_ms2 = fit.road, rows["speed_ms"], fit.road.needed_ms2(rows)
    unexplained_ms2 = fit.implied_kn(rows, measured_kw) / road.loaded_tonnes(rows) - needed_ms2
    implied = rows["grade"] + unexplained_ms2 / GRAVITY
    # The friction brakes hide the grade, and so does a crawl.
    informative = (speed > _MIN_GRADE_SPEED_MS) & (needed_ms2 > -0.8 * road.hardest_braking_ms2(speed))
    informative &= np.isfinite(places).all(axis=0) & (np.abs(implied) <= MAX_GRADE)
    weight = speed / np.maximum(np.abs(unexplained_ms2) / 0.2, 1)
    return np.vstack([places, implied - base])[:, informative], weight[informative]


def blocks_of(count: int) -> list[range]:
    """The indices of `count` rows, in `BLOCKS` even parts."""
    return [range(count * index // BLOCKS, count * (index + 1) // BLOCKS) for index in range(BLOCKS)]


def describe(rows: Features, share: float = 1) -> Inputs:
    """Which inputs the feature `rows` have, with a typical value for each, and the ratio of motor speed to speed.

    The rows may be only a `share` of the training data, and then an input needs that much fewer readings.
    """
    typical = {
        name: 0.0 if name in _ZERO_WHEN_MISSING or name.startswith("accel") else float(np.nanmedian(values))
        for name, values in rows.items()
        if np.isfinite(values).sum() >= MIN_ROWS * share and name not in ("latitude", "longitude", "heading_deg")
    }
    rolling = rows["speed_ms"] > 2
    if "speed_ms" in typical and rolling.any():
        typical["speed_ms"] = float(rows["speed_ms"][rolling].mean())
    for effort in physics.EFFORTS:
        if effort and effort in typical and np.nanstd(rows[effort]) == 0:
            del typical[effort]  # A sensor that is not wired up.
    geared = rolling & np.isfinite(rows["motor_speed_rpm"])
    ratios = np.abs(rows["motor_speed_rpm"][geared]) / rows["speed_ms"][geared]
    return Inputs(typical, float(np.median(ratios)) if len(ratios) else None, by_rpm="motor_speed_rpm" in typical)

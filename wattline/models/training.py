"""Fitting a bundle to aligned seconds: the slope grid, the road load, and a stage for each effort signal."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.config import Fleet
from wattline.errors import WattlineError, did_you_mean
from wattline.features.calendar import CALENDAR_FEATURES, Calendar, read_weather
from wattline.features.frame import Frame
from wattline.features.rows import INPUT_SIGNALS, OPTIONAL_SIGNALS, Features, feature_rows, grade_of, take
from wattline.features.slope import SlopeGrid
from wattline.io.times import DAY_S
from wattline.models import physics, roadload
from wattline.models.bundle import Bundle, Manifest
from wattline.models.fitting import BLOCKS, StageFitter
from wattline.models.learners import BOOSTERS, check_usable
from wattline.models.learners.tuning import check_trials
from wattline.models.predictor import Inputs
from wattline.models.recipes import RECIPES
from wattline.telemetry.signals import NAMES

MIN_ROWS = 120
"""Chosen: two minutes at 1 Hz leave each block of validation a couple of dozen readings."""
_MIN_DAYS_FOR_CALENDAR = 7
"""A week, so that working days and rest days have both been seen."""
_FALLBACK_ROWS = 100_000
"""Chosen as a quarter of the default recipe's limit."""
_ZERO_WHEN_MISSING = frozenset(
    {"accel_ms2", "grade", "speed_change_ms2", "jerk_ms3", "torque_change_nm", "force_change_n", "rpm_change"}
)


class TooLittleDataError(WattlineError):
    """There is not enough measured power to learn from."""


@dataclass(frozen=True)
class Options:
    """The options of `wattline train`. A bad one raises `WattlineError`.

    >>> Options(without=["passengers"]).left_out
    ['heating_kw', 'passengers']
    """

    recipe: str = "default"
    without: Collection[str] = ()
    """Signals to leave out."""
    dem: Path | None = None
    """An elevation file."""
    also: Collection[str] = ()
    """Optional inputs to use."""
    learner: str | None = None
    """The one that makes `predicted_kw`, in place of the recipe's choice."""
    trials: int = 0
    """Of random search."""

    @property
    def left_out(self) -> list[str]:
        """The signals that the model must not use: those named, and the optional ones that were not asked for."""
        return sorted({*self.without, *(set(OPTIONAL_SIGNALS) - set(self.also))})

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise WattlineError(f"Unknown recipe {self.recipe!r}; use {' or '.join(RECIPES)}.")
        for signal in self.without:
            if signal not in NAMES:
                hint = did_you_mean(signal, NAMES)
                raise WattlineError(
                    f"--without: {signal!r} is not a signal.{hint} Models use {', '.join(INPUT_SIGNALS)}."
                )
        for signal in set(self.also) - set(OPTIONAL_SIGNALS):
            raise WattlineError(f"--with: {signal!r} is not an optional input. There is {', '.join(OPTIONAL_SIGNALS)}.")
        if self.learner is not None:
            check_usable(self.learner)
        check_trials(self.trials)
        if self.dem and not self.dem.is_file():
            raise WattlineError(f"{self.dem}: no such file.")


def fit_bundle(
    frame: Frame, vehicles: Array, options: Options, fleet: Fleet, announce: Callable[[str], None]
) -> Bundle:
    """Train a model.

    Args:
        frame: Aligned seconds, with measured power.
        vehicles: The id of each slot in the frame.
        options: How to train.
        fleet: Gives the calendar and the weather.
        announce: Is told the name of each step as it begins.

    Returns:
        The bundle, not yet saved.

    Raises:
        TooLittleDataError: There are fewer than `MIN_ROWS` usable readings.
    """
    usable = usable_rows(frame)
    from wattline.features.slope_fitting import survey  # SciPy is slow to import, and replays do without it.

    announce("Mapping slopes")
    is_located = not {"latitude", "longitude"} & set(options.without)
    grid = survey(frame, options.dem, "altitude_m" not in options.without) if is_located else None

    frame = frame.take(usable)
    calendar = Calendar(fleet.zone, fleet.holidays, read_weather(fleet.weather))
    rows = feature_rows(frame, grid, calendar, options.left_out)
    grid, trial_grade = _correct_grid(grid, rows, frame)
    rows["grade"] = grade_of(rows, grid)
    inputs = describe(rows)
    inputs.road = roadload.fit(inputs.filled(rows, None), frame["power_kw"])

    recipe = RECIPES[options.recipe]
    if options.learner:
        recipe = replace(recipe, blend={options.learner: 1.0})
    if len(np.unique(frame.time // DAY_S)) < _MIN_DAYS_FOR_CALENDAR:
        # Within a few days the calendar only tells trees which hour of the recording they are in.
        recipe = replace(recipe, features=tuple(name for name in recipe.features if name not in CALENDAR_FEATURES))

    manifest = Manifest(
        recipe=options.recipe,
        without=options.left_out,
        timezone=calendar.zone,
        holidays=list(fleet.holidays),
        inputs=inputs,
        stages=[],
        blend=recipe.blend,
        trained_on=_training_intervals(frame, vehicles),
        rows=len(frame),
    )
    forests, native_models = {}, {}
    for effort in (*efforts(inputs), None):
        announce(f"Fitting the model {'with ' + effort if effort else 'of road load'}")
        known = np.isfinite(rows[effort]) if effort else np.ones(len(frame), bool)
        mine = slice(None) if known.all() else np.flatnonzero(known)
        filled = inputs.filled(take(rows, mine), effort)
        trial = filled | {"grade": np.nan_to_num(trial_grade[mine])}
        trial = trial if effort else inputs.filled(trial, None)
        # A fallback for lost signals need not cost as much to train as the model that it backs up.
        is_fallback = bool(manifest.stages) and not effort
        limited = replace(recipe, max_rows=_FALLBACK_ROWS) if is_fallback else recipe
        trials = 0 if is_fallback else options.trials
        fitted = StageFitter(limited, effort, inputs, frame.take(mine), filled, trial, trials).fit()
        stage = fitted.stage
        manifest.stages.append(stage)
        manifest.validation[stage.name] = fitted.rmse_kw
        if fitted.boosters:
            forests[stage.name] = {name: booster.forest for name, booster in fitted.boosters.items()}
        for name, booster in fitted.boosters.items():
            if booster.native:
                native_models[f"{stage.name}.{name}{BOOSTERS[name].suffix}"] = booster.native
    return Bundle(manifest, forests, grid if grid and grid.is_mapped else None, native_models)


def usable_rows(frame: Frame) -> Array:
    """The indices of the rows of `frame` with measured power off the charger, in time order.

    Too few raise `TooLittleDataError`.
    """
    usable = np.flatnonzero(np.isfinite(frame["power_kw"]) & (frame["on_charge"] == 0))
    if len(usable) < MIN_ROWS:
        raise TooLittleDataError(
            f"The recordings hold {len(usable)} readings of power off the charger, and training needs {MIN_ROWS}. "
            "Power comes from power_kw, from pack_voltage_v and pack_current_a, or from energy_kwh."
        )
    return usable[np.lexsort((frame.slot[usable], frame.time[usable]))]


def efforts(inputs: Inputs) -> list[physics.Effort]:
    """The effort signals among a fleet's `inputs`, best first."""
    return [effort for effort in physics.EFFORTS if effort in inputs.typical]


def _correct_grid(grid: SlopeGrid | None, rows: Features, frame: Frame) -> tuple[SlopeGrid | None, Array]:
    """Take the grade that power implies, if a grid corrected without the last block then explains that better.

    Also returns each row's grade by that trial grid, for validation.
    """
    filled, measured_kw = describe(rows).filled(rows, None), frame["power_kw"]
    cut = len(frame) - len(frame) // BLOCKS
    if grid is None or not roadload.can_estimate_mass(take(filled, slice(cut))):
        return grid, rows["grade"]
    trial = roadload.corrected_grid(grid, take(filled, slice(cut)), take(rows, slice(cut)), measured_kw[:cut])
    trial_grade = grade_of(rows, trial)
    before, after = (
        roadload.error_kw(filled | {"grade": np.nan_to_num(grade)}, measured_kw, cut)
        for grade in (rows["grade"], trial_grade)
    )
    if after > 0.9 * before:
        return grid, rows["grade"]
    return roadload.corrected_grid(grid, filled, rows, measured_kw), trial_grade


def describe(rows: Features) -> Inputs:
    """Which inputs the feature `rows` have, with a typical value for each, and the ratio of motor speed to speed."""
    typical = {
        name: 0.0 if name in _ZERO_WHEN_MISSING else float(np.nanmedian(values))
        for name, values in rows.items()
        if np.isfinite(values).sum() >= MIN_ROWS and name not in ("latitude", "longitude", "heading_deg")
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


def _training_intervals(frame: Frame, vehicles: Array) -> dict[str, list[tuple[float, float]]]:
    order = np.argsort(frame.slot, kind="stable")
    slot, time = frame.slot[order], frame.time[order]
    starts = np.flatnonzero(np.append(True, (np.diff(slot) != 0) | (np.diff(time) > 3600)))
    intervals: dict[str, list[tuple[float, float]]] = {}
    for first, last in zip(starts, np.append(starts[1:], len(time)) - 1, strict=True):
        intervals.setdefault(vehicles[slot[first]], []).append((float(time[first]), float(time[last])))
    return intervals

"""Fitting a bundle to aligned seconds.

The earliest four fifths fit a first model. The latest fifth decides how many trees help, and measures the
error that intervals and drift alarms are scaled by. Then the model is fitted again on everything.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wattline.config import Fleet
from wattline.errors import WattlineError, did_you_mean
from wattline.features.calendar import Calendar, read_weather
from wattline.features.frame import Frame
from wattline.features.rows import INPUT_SIGNALS, STANDING, Features, feature_rows
from wattline.kernels import Array
from wattline.models import physics
from wattline.models.boosting import LEARNERS, Booster, Samples
from wattline.models.bundle import Bundle, Manifest
from wattline.models.predictor import MODELS, Inputs, Stage, score_stage
from wattline.models.recipes import CALENDAR_FEATURES, RECIPES, Recipe
from wattline.telemetry.signals import NAMES
from wattline.times import DAY_S

MIN_ROWS = 120
_FITTING_SHARE = 0.8
_MIN_DAYS_FOR_CALENDAR = 7
_FALLBACK_ROWS = 100_000
_EFFORTS: tuple[physics.Effort, ...] = ("traction_force_n", "motor_torque_nm")
_ZERO_WHEN_MISSING = frozenset(
    {"accel_ms2", "grade", "speed_change_ms2", "torque_change_nm", "force_change_n", "rpm_change"}
)


class TooLittleDataError(WattlineError):
    """There is not enough measured power to learn from."""


@dataclass(frozen=True)
class Options:
    recipe: str = "default"
    without: Collection[str] = ()
    dem: Path | None = None

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise WattlineError(f"Unknown recipe {self.recipe!r}; use {' or '.join(RECIPES)}.")
        for signal in self.without:
            if signal not in NAMES:
                hint = did_you_mean(signal, NAMES)
                raise WattlineError(
                    f"--without: {signal!r} is not a signal.{hint} Models use {', '.join(INPUT_SIGNALS)}."
                )
        if self.dem and not self.dem.is_file():
            raise WattlineError(f"{self.dem}: no such file.")


def fit_bundle(
    frame: Frame, vehicles: Array, options: Options, fleet: Fleet, announce: Callable[[str], None]
) -> Bundle:
    """`vehicles` holds the id of each slot in the frame."""
    usable = np.flatnonzero(np.isfinite(frame["power_kw"]) & (frame["on_charge"] == 0))
    if len(usable) < MIN_ROWS:
        raise TooLittleDataError(
            f"The recordings hold {len(usable)} readings of power off the charger, and training needs {MIN_ROWS}. "
            "Power comes from power_kw, from pack_voltage_v and pack_current_a, or from energy_kwh."
        )
    from wattline.features.survey import survey  # SciPy is slow to import, and replays do without it.

    announce("Mapping slopes")
    mappable = options.dem or "altitude_m" not in options.without
    grid = survey(frame, options.dem) if mappable and not {"latitude", "longitude"} & set(options.without) else None

    frame = frame.take(usable[np.lexsort((frame.slot[usable], frame.time[usable]))])
    calendar = Calendar(fleet.timezone or "UTC", fleet.holidays, read_weather(fleet.weather))
    rows = feature_rows(frame, grid, calendar, options.without)
    _check_sign(frame)
    inputs = _describe(rows)
    recipe = RECIPES[options.recipe]
    if len(np.unique(frame.time // DAY_S)) < _MIN_DAYS_FOR_CALENDAR:
        # Within a few days the calendar only tells trees which hour of the recording they are in.
        recipe = replace(recipe, features=tuple(name for name in recipe.features if name not in CALENDAR_FEATURES))

    manifest = Manifest(
        recipe=options.recipe,
        without=sorted(options.without),
        timezone=calendar.zone,
        holidays=list(fleet.holidays),
        inputs=inputs,
        stages=[],
        blend=recipe.blend,
        trained_on=_stretches(frame, vehicles),
        rows=len(frame),
    )
    forests, native_models = {}, {}
    for effort in (*(effort for effort in _EFFORTS if effort in inputs.typical), None):
        announce(f"Fitting the model {'with ' + effort if effort else 'of road load'}")
        mine = np.flatnonzero(np.isfinite(rows[effort])) if effort else np.arange(len(frame))
        # A fallback for lost signals need not cost as much to train as the model that it backs up.
        limit = _FALLBACK_ROWS if manifest.stages and not effort else recipe.max_rows
        filled = inputs.filled({name: values[mine] for name, values in rows.items()}, effort)
        minutes = frame.slot[mine] * 10**9 + frame.time[mine].astype(np.int64) // 60
        fitter = _StageFitter(replace(recipe, max_rows=limit), effort, filled, frame["power_kw"][mine])
        stage, boosters, scores = fitter.fit(minutes)
        manifest.stages.append(stage)
        manifest.validation[stage.name] = scores
        if boosters:
            forests[stage.name] = {name: booster.forest for name, booster in boosters.items()}
        for name, booster in boosters.items():
            native_models[f"{stage.name}.{name}{LEARNERS[name].suffix}"] = booster.native
    return Bundle(manifest, forests, grid, native_models)


def _check_sign(frame: Frame) -> None:
    """Speeding up costs energy. A fleet where it yields energy has its current the wrong way round."""
    effort = frame["speed_ms"] * frame["speed_change_ms2"]
    known = np.isfinite(effort)
    effort, power = effort[known], frame["power_kw"][known]
    if len(effort) >= MIN_ROWS and effort.std() * power.std() > 0 and np.corrcoef(effort, power)[0, 1] < -0.4:
        raise WattlineError(
            "Power falls when these vehicles speed up, so its sign is reversed: discharge must be positive. "
            'Under [layout.signals], set pack_current_a = { column = "...", sign = -1 }, or likewise for power_kw.'
        )


def _describe(rows: Features) -> Inputs:
    typical = {
        name: 0.0 if name in _ZERO_WHEN_MISSING else float(np.nanmedian(values))
        for name, values in rows.items()
        if np.isfinite(values).sum() >= MIN_ROWS and name not in ("latitude", "longitude", "altitude_m")
    }
    rolling = rows["speed_ms"] > 2
    if "speed_ms" in typical and rolling.any():
        typical["speed_ms"] = float(rows["speed_ms"][rolling].mean())
    for effort in _EFFORTS:
        if effort and effort in typical and np.nanstd(rows[effort]) == 0:
            del typical[effort]  # A sensor that is not wired up.
    geared = rolling & np.isfinite(rows["motor_speed_rpm"])
    ratios = np.abs(rows["motor_speed_rpm"][geared]) / rows["speed_ms"][geared]
    return Inputs(typical, float(np.median(ratios)) if len(ratios) else None)


def _stretches(frame: Frame, vehicles: Array) -> dict[str, list[tuple[float, float]]]:
    order = np.argsort(frame.slot, kind="stable")
    slot, time = frame.slot[order], frame.time[order]
    starts = np.flatnonzero(np.append(True, (np.diff(slot) != 0) | (np.diff(time) > 3600)))
    stretches: dict[str, list[tuple[float, float]]] = {}
    for first, last in zip(starts, np.append(starts[1:], len(time)) - 1, strict=True):
        stretches.setdefault(vehicles[slot[first]], []).append((float(time[first]), float(time[last])))
    return stretches


@dataclass
class _StageFitter:
    recipe: Recipe
    effort: physics.Effort
    rows: Features
    measured_kw: Array

    def fit(self, minutes: Array) -> tuple[Stage, dict[str, Booster], dict[str, float]]:
        cut = int(_FITTING_SHARE * len(self.measured_kw))
        early, late = slice(0, cut), slice(cut, None)
        trees = dict.fromkeys(LEARNERS, self.recipe.boosting.trees)
        trial, boosters = self._fit_on(early, trees, late if self.recipe.stops_early else None)
        forests = {name: booster.forest for name, booster in boosters.items()}
        predicted = score_stage(trial, forests, self.recipe.blend, self._part(late))
        errors = {name: self.measured_kw[late] - predicted.kw[name] for name in MODELS}

        stage, boosters = self._fit_on(slice(None), {name: len(forests[name].roots) for name in forests}, None)
        error = errors["predicted"]
        for mode in range(STANDING + 1):
            in_mode = error[predicted.mode == mode]
            low, high = np.percentile(in_mode if len(in_mode) >= 40 else error, [2.5, 97.5])
            stage.margins_kw[mode] = (min(float(low), 0.0), max(float(high), 0.0))
        _, minute = np.unique(minutes[late], return_inverse=True)
        by_minute = np.bincount(minute, error) / np.bincount(minute)
        in_service = np.bincount(minute, predicted.mode != STANDING) > 0
        # Never below 2% of the usual load: no meter is better, and simulated data can be.
        floor_kw = max(0.02 * float(np.abs(self.measured_kw).mean()), 0.01)
        stage.minute_noise_kw = max(_rms(by_minute[in_service] if in_service.any() else by_minute), floor_kw)
        return stage, boosters, {name: _rms(values) for name, values in errors.items()}

    def _part(self, rows: slice) -> Features:
        return {name: values[rows] for name, values in self.rows.items()}

    def _fit_on(
        self, fitting: slice, trees: dict[str, int], watching: slice | None
    ) -> tuple[Stage, dict[str, Booster]]:
        recipe = self.recipe
        form = recipe.physics if self.effort else "drivetrain"
        coefficients = physics.fit(form, self.effort, self._part(fitting), self.measured_kw[fitting])
        names = [name for name in (self.effort, *recipe.features) if name and np.ptp(self.rows[name]) > 0]
        stage = Stage(self.effort, form, coefficients, names, recipe.on_physics, [(0, 0)] * (STANDING + 1), 0)
        if not names:
            return stage, {}
        target = self.measured_kw - physics.power_kw(form, self.effort, coefficients, self.rows) * recipe.on_physics

        def samples(part: slice, limit: int | None) -> Samples:
            chosen = np.arange(len(target))[part]
            if limit and len(chosen) > limit:
                chosen = np.sort(np.random.default_rng(0).choice(chosen, limit, replace=False))
            return Samples(np.column_stack([self.rows[name][chosen] for name in names]), target[chosen], names)

        learnt = samples(fitting, recipe.max_rows)
        watched = samples(watching, recipe.max_rows and recipe.max_rows // 4) if watching else None
        return stage, {
            name: learner.fit(learnt, watched, replace(recipe.boosting, trees=trees[name]))
            for name, learner in LEARNERS.items()
        }


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))

"""Fitting one stage of a model, and measuring its errors on data that it was not fitted on."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wattline.arrays import Array
from wattline.drift.residual_windows import SYMPTOMS, ResidualWindows, as_shares
from wattline.features.frame import Frame
from wattline.features.rows import CHARGING, MODES, STANDING, Features, take
from wattline.models import physics
from wattline.models.learners import BOOSTERS, PUBLISHED
from wattline.models.learners.contract import Boosting, Samples, TreeModel
from wattline.models.learners.tuning import tune
from wattline.models.predictor import MODELS, Calibration, Inputs, Stage, forces, score_stage
from wattline.models.recipes import EFFORT, Recipe

BLOCKS = 5
"""Blocks of time for validation. The power paper also holds out a fifth of its training data."""
_MANY_ROWS = 60_000
"""Chosen: above this, the last block alone is over three hours at 1 Hz, which is enough to validate on."""
_PHYSICS_ROWS = 400_000
"""Chosen to bound time and memory. Fifteen coefficients need far fewer."""
_OUTLIER_SHARE = 0.005
"""Of the trees' target, clipped at each end. Chosen to catch sensor glitches and little else."""
_MIN_MODE_ROWS = 40
"""The fewest of which 2.5% is one row."""
_MIN_WINDOWS = 5
"""Chosen: with fewer residual windows, a symptom keeps its default noise."""


@dataclass
class Fitted:
    """A fitted stage, with its trees by learner and its errors."""

    stage: Stage
    boosters: dict[str, TreeModel]
    rmse_kw: dict[str, float]
    """In validation, for each of `MODELS`."""


def subset(rows: Array, limit: int | None) -> Array:
    """A repeatable random sample of at most `limit` of the indices `rows`, in order. With no limit, all of them."""
    if limit is None or len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))


@dataclass
class StageFitter:
    """Fits the stage that one effort signal drives."""

    recipe: Recipe
    effort: physics.Effort
    inputs: Inputs
    frame: Frame
    """In time order."""
    rows: Features
    """The features of `frame`, as `Inputs.filled` gives them."""
    trial_rows: Features
    """The same, but with a grade that was fitted without the last block."""
    trials: int = 0
    """Of random search, for the learners in the blend."""

    def fit(self) -> Fitted:
        """Validate on held-out blocks, to choose the number of trees and calibrate, and then fit on every row."""
        count = len(self.frame)
        blocks = [np.arange(*ends) for ends in pairwise(np.linspace(0, count, BLOCKS + 1).astype(int))]
        # The last block of a short recording is too little to go by, so there each block takes a turn.
        if count > _MANY_ROWS or not (self.effort and self.recipe.boosting):
            blocks = blocks[-1:]
        settings = {name: self.recipe.settings(name) for name in (*PUBLISHED, *self.recipe.blend)}
        if self.trials:
            settings |= self._tuned(settings, blocks[-1])

        parts, trees = [], []
        for block in blocks:
            others = np.delete(np.arange(count), block)
            stage, boosters = self._fit_on(self.trial_rows, others, settings, block if self.recipe.boosting else None)
            forests = {name: booster.forest for name, booster in boosters.items()}
            held_out = take(self.trial_rows, block)
            parts.append(
                score_stage(stage, forests, self.recipe.blend, held_out) | forces(self.inputs, stage, held_out)
            )
            trees.append({name: len(forest.roots) for name, forest in forests.items()})
        validated = np.concatenate(blocks)
        scored = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        if self.recipe.boosting and trees[-1]:
            kept = {name: int(np.median([counts.get(name, 1) for counts in trees])) for name in settings}
            settings = {name: replace(one, trees=kept[name]) for name, one in settings.items()}
        stage, boosters = self._fit_on(self.rows, np.arange(count), settings, None)
        stage.calibration = calibrate(self.frame.take(validated), self.trial_rows["mode"][validated], scored)
        measured_kw = self.frame["power_kw"][validated]
        return Fitted(stage, boosters, {name: _rms(measured_kw - scored[name]) for name in MODELS})

    def _physics_on(self, rows: Features, fitting: Array) -> tuple[Stage, Array]:
        """The stage, and what its trees are to learn."""
        recipe, measured_kw = self.recipe, self.frame["power_kw"]
        form = recipe.physics if self.effort else "drivetrain"
        chosen = subset(fitting, _PHYSICS_ROWS)
        part = take(rows, chosen)
        coefficients = physics.fit(form, part, measured_kw[chosen], self.inputs.typical)
        names = [self.effort if name == EFFORT else name for name in recipe.features]
        features = [name for name in names if name and np.ptp(part[name]) > 0]
        stage = Stage(
            self.effort, form, coefficients, features, recipe.on_physics, gearing_of(self.inputs, self.effort, part)
        )
        if not recipe.on_physics:
            return stage, measured_kw
        return stage, physics_residual_kw(stage, rows, measured_kw, fitting)

    def _samples(self, rows: Features, stage: Stage, target: Array, chosen: Array, learner: str) -> Samples:
        chosen = subset(subset(chosen, self.recipe.max_rows), BOOSTERS[learner].max_rows)
        return Samples(np.column_stack([rows[name][chosen] for name in stage.features]), target[chosen], stage.features)

    def _fit_on(
        self, rows: Features, fitting: Array, settings: dict[str, Boosting], validating: Array | None
    ) -> tuple[Stage, dict[str, TreeModel]]:
        stage, target = self._physics_on(rows, fitting)
        if not stage.features:
            return stage, {}
        return stage, {
            name: BOOSTERS[name].fit(
                self._samples(rows, stage, target, fitting, name),
                None if validating is None else self._samples(rows, stage, target, subset(validating, 100_000), name),
                one,
            )
            for name, one in settings.items()
        }

    def _tuned(self, settings: dict[str, Boosting], block: Array) -> dict[str, Boosting]:
        earlier = np.arange(block[0])
        stage, target = self._physics_on(self.trial_rows, earlier)
        tuned = {}
        for name in self.recipe.blend if stage.features else ():
            train, validation = (self._samples(self.trial_rows, stage, target, part, name) for part in (earlier, block))
            tuned[name] = tune(BOOSTERS[name], settings[name], train, validation, self.trials)
        return tuned


def physics_residual_kw(stage: Stage, rows: Features, measured_kw: Array, fitting: Array) -> Array:
    """`measured_kw` less the `stage`'s physics on `rows`, winsorised at quantiles of the indices `fitting`."""
    residual_kw = measured_kw - physics.power_kw(stage.form, stage.coefficients, rows)
    return np.clip(residual_kw, *np.quantile(residual_kw[fitting], [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]))


def gearing_of(inputs: Inputs, effort: physics.Effort, rows: Features) -> float | None:
    """Road load in kN for each thousand of the `effort` signal, by least squares on the filled `rows`.

    None where there is no such signal, or it hardly follows the road load that `inputs` gives.
    """
    road_kn = inputs.road_kn(rows)
    road_kn, pull = road_kn[np.isfinite(road_kn)], rows["pull"][np.isfinite(road_kn)]
    if not effort or len(pull) < _MIN_MODE_ROWS or not pull.std() * road_kn.std() > 0:
        return None
    return float(pull @ road_kn / (pull @ pull)) if np.corrcoef(pull, road_kn)[0, 1] > 0.5 else None


def calibrate(frame: Frame, mode: Array, scored: dict[str, Array]) -> Calibration:
    """Measure a stage's errors on held-out rows.

    Args:
        frame: Those rows, with their measured power.
        mode: Each one's operating mode.
        scored: The columns of `score_stage` and of `forces` for them.

    Returns:
        The interval's margins, and the noise that drift is judged against.
    """
    measured_kw = frame["power_kw"]
    error = measured_kw - scored["predicted"]
    calibration = Calibration()
    for index, name in enumerate(MODES[:CHARGING]):
        in_mode = error[mode == index]
        low, high = np.percentile(in_mode if len(in_mode) >= _MIN_MODE_ROWS else error, [2.5, 97.5]).tolist()
        calibration.margins_kw[name] = (min(low, -0.001), max(high, 0.001))

    _, minute = np.unique(frame.slot * 10**9 + frame.time.astype(np.int64) // 60, return_inverse=True)
    in_service = np.bincount(minute, mode != STANDING) > 0
    in_service |= not in_service.any()
    by_minute = np.bincount(minute, error) / np.bincount(minute)
    # Never below a tenth of the size of power, which a long descent could bring its mean to.
    service_kw = measured_kw[in_service[minute]]
    calibration.usual_kw = max(float(service_kw.mean()), 0.1 * float(np.abs(service_kw).mean()), 0.01)
    # Never below 2% of the usual load: no meter is better, and simulated data can be.
    calibration.minute_noise_kw = max(_spread(by_minute[in_service]), 0.02 * calibration.usual_kw)

    observed = scored | {"measured_kw": measured_kw, "predicted_kw": scored["predicted"], "speed_ms": frame["speed_ms"]}
    sizes = as_shares(ResidualWindows().update(frame, observed), calibration.usual_kw)
    for symptom, column in zip(SYMPTOMS, sizes.T, strict=True):
        if len(known := column[np.isfinite(column)]) >= _MIN_WINDOWS:
            calibration.symptom_noise[symptom] = _spread(known)
    return calibration


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _spread(values: Array) -> float:
    """A robust standard deviation about zero. Nine in ten normal errors lie within 1.645 of one."""
    return float(np.quantile(np.abs(values), 0.9)) / 1.645

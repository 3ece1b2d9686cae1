"""Fitting one stage of a model, and measuring its errors on data that it was not fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import Frame
from wattline.features.rows import Features, parking, take
from wattline.models import physics
from wattline.models.calibrating import calibrate
from wattline.models.forest import Forest
from wattline.models.groundwork import BLOCKS, MIN_ROWS, Groundwork, GroundworkFitter, blocks_of
from wattline.models.learners import BOOSTERS, PUBLISHED
from wattline.models.learners.contract import Boosting, Samples, TreeModel
from wattline.models.learners.tuning import tune
from wattline.models.predictor import MODELS, PARKED_S, Calibration, Inputs, Stage, forces, score_stage
from wattline.models.recipes import EFFORT, Recipe
from wattline.models.training_sample import TrainingSample, between

_MANY_ROWS = 60_000
"""Chosen: above this, the last block alone is over three hours at 1 Hz, which is enough to validate on."""
_FALLBACK_ROWS = 100_000
"""For the trees of a stage that only stands in for lost signals. Chosen as a quarter of what training holds."""
_STOPPING_ROWS = 100_000
"""Chosen to bound the time of early stopping."""
_OUTLIER_SHARE = 0.025
"""Of the trees' target, clipped at each end. On held-out blocks of the ViriCiti bus, it did better than 0.5%."""
_MIN_GEARING_ROWS = 40
"""Chosen: fewer cannot show whether two forces go together."""
_RIVAL_SHARE = 0.97
"""Trees alone must leave less than this share of the error. Chosen: in a tie, physics extrapolates better."""
_GLITCH_SHARE, _LIMIT_MARGIN = 2e-4, 0.2
"""Chosen: the most extreme second in an hour or two may be a glitch, and a harder day may need a fifth more."""
_MIN_PARKED_S = 300
"""Chosen: less parking than this says nothing of a night."""
_LAYOVER_MARGIN = 1.5
"""Chosen: a fleet that stayed on through its longest layover may stay on through one this many times as long."""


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
class _Trial:
    """A stage's errors on blocks that nothing in it had seen."""

    rows: Array
    scored: dict[str, Array]
    trees: list[dict[str, int]]
    """For each block, how many each learner kept."""
    score: Callable[[Features], dict[str, Array]]
    """Gives the columns of `scored` for other rows, by the model of the last block."""

    def __add__(self, later: "_Trial") -> "_Trial":
        scored = {name: np.append(values, later.scored[name]) for name, values in self.scored.items()}
        return _Trial(np.append(self.rows, later.rows), scored, self.trees + later.trees, later.score)


@dataclass
class StageFitter:
    """Fits the stage that one effort signal drives."""

    effort: physics.Effort
    frame: Frame
    """In time order."""
    rows: Features
    """The features of `frame`, with their blanks."""
    groundwork: GroundworkFitter
    sample: TrainingSample
    """What `frame` was taken from."""
    features: Callable[[Frame], Features]
    """Gives the features of its other seconds."""

    def __post_init__(self) -> None:
        self._own = self._own_rows(self.rows)
        self._parked = np.flatnonzero(self._has_effort(self.rows) & (parking(self.rows)[1] > PARKED_S))

    def fit(self, recipe: Recipe, trials: int, is_fallback: bool) -> Fitted:
        """Validate on held-out blocks, to choose the kind and number of trees and calibrate; then fit on every row.

        Args:
            recipe: How to build it.
            trials: Of random search, for the learners in the blend.
            is_fallback: It only stands in for lost signals, so need not cost as much as the model that it backs up.

        Returns:
            The stage, its trees and its errors in validation.
        """
        if is_fallback:
            recipe, trials = replace(recipe, max_rows=_FALLBACK_ROWS, rival=None), 0
        blocks = self._blocks()
        # The last block of a short recording is too little to go by, so there each block takes a turn.
        if len(self._own) > _MANY_ROWS or is_fallback or not recipe.boosting:
            blocks = blocks[-1:]
        settings = self._settings(recipe, blocks[-1], trials)
        trial = self._validate(recipe, settings, blocks)
        if recipe.rival and self._rival_may_win(rival := recipe.trees_alone(bool(self.effort)), trial, blocks[-1]):
            rival_settings = self._settings(rival, blocks[-1], trials)
            rival_trial = self._validate(rival, rival_settings, blocks)
            if self._rmse_kw(rival_trial) < _RIVAL_SHARE * self._rmse_kw(trial):
                recipe, settings, trial = rival, rival_settings, rival_trial

        if recipe.boosting and trial.trees[-1]:
            kept = {name: int(np.median([counts.get(name, 1) for counts in trial.trees])) for name in settings}
            settings = {name: replace(one, trees=kept[name]) for name, one in settings.items()}
        stage, boosters = self._fit_without(range(0), recipe, settings)
        stage.parked_after_s, stage.parked_share = self._parking(stage, boosters, recipe)
        stage.calibration = self._calibrate(trial)
        return Fitted(stage, boosters, {name: self._rmse_kw(trial, name) for name in MODELS})

    def _has_effort(self, rows: Features) -> Array:
        return np.isfinite(rows[self.effort]) if self.effort else np.ones(len(rows["speed_ms"]), bool)

    def _own_rows(self, rows: Features) -> Array:
        """The indices of those that have its signal and are in service, or with too few, of all that have it."""
        known, (off, parked_s) = self._has_effort(rows), parking(rows)
        in_service = known & ~off & (parked_s <= PARKED_S)
        return np.flatnonzero(in_service if in_service.sum() >= MIN_ROWS else known)

    def _blocks(self) -> list[range]:
        """The blocks that all stages share, or its own where its signal covers too little of those."""
        shared = blocks_of(len(self.frame))
        if all(len(self._split(block)[1]) >= len(self._own) / (2 * BLOCKS) for block in shared):
            return shared
        return [range(self._own[part[0]], self._own[part[-1]] + 1) for part in blocks_of(len(self._own))]

    def _split(self, block: range) -> tuple[Array, Array]:
        """Its rows outside the block, and those inside."""
        inside = (self._own >= block.start) & (self._own < block.stop)
        return self._own[~inside], self._own[inside]

    def _rmse_kw(self, trial: _Trial, model: str = "predicted", since: int = 0) -> float:
        return _rms((self.frame["power_kw"][trial.rows] - trial.scored[model])[trial.rows >= since])

    def _rival_may_win(self, rival: Recipe, trial: _Trial, block: range) -> bool:
        """Trees alone are slow to fit and seldom win, so one learner on one block goes first."""
        quick = replace(rival, blend={"lightgbm": 1.0}, max_rows=_FALLBACK_ROWS)
        first = self._validate(quick, {"lightgbm": quick.settings("lightgbm")}, [block])
        return _RIVAL_SHARE * self._rmse_kw(first) < self._rmse_kw(trial, since=block.start)

    def _validate(self, recipe: Recipe, settings: dict[str, Boosting], blocks: list[range]) -> _Trial:
        parts = []
        for block in blocks:
            stage, boosters = self._fit_without(block, recipe, settings)
            forests = {name: booster.forest for name, booster in boosters.items()}
            score = partial(self._score, stage, forests, recipe.blend, self.groundwork.without(block))
            held_out, trees = self._split(block)[1], {name: len(forest.roots) for name, forest in forests.items()}
            parts.append(_Trial(held_out, score(take(self.rows, held_out)), [trees], score))
        return sum(parts[1:], parts[0])

    def _score(
        self, stage: Stage, forests: dict[str, Forest], blend: dict[str, float], groundwork: Groundwork, rows: Features
    ) -> dict[str, Array]:
        filled = groundwork.filled(rows, self.effort)
        scored = score_stage(stage, forests, blend, filled) | forces(groundwork.inputs, stage, filled)
        return scored | {"mode": filled["mode"]}

    def _calibrate(self, trial: _Trial) -> Calibration:
        """Single seconds show best how large errors are, but only whole stretches show how long they last."""
        by_seconds = calibrate(self.frame.take(trial.rows), trial.scored["mode"], trial.scored)
        if self.sample.stretches is None:
            return by_seconds
        frame = between(self.sample.stretches, *self.frame.time[self._blocks()[-1]][[0, -1]])
        if len(own := self._own_rows(rows := self.features(frame))) < MIN_ROWS:
            return by_seconds
        scored = trial.score(take(rows, own))
        by_stretches = calibrate(frame.take(own), scored["mode"], scored)
        by_stretches.margins_kw, by_stretches.most_auxiliary_kw = by_seconds.margins_kw, by_seconds.most_auxiliary_kw
        return by_stretches

    def _physics_without(self, block: range, recipe: Recipe) -> tuple[Stage, Samples]:
        """The stage, and what its trees are to learn."""
        groundwork, fitting = self.groundwork.without(block), self._split(block)[0]
        chosen = subset(fitting, recipe.max_rows)
        rows, measured_kw = groundwork.filled(take(self.rows, chosen), self.effort), self.frame["power_kw"][chosen]
        form, inputs = recipe.physics if self.effort else "drivetrain", groundwork.inputs
        coefficients = physics.fit(form, rows, measured_kw, inputs.typical)
        names = [self.effort if name == EFFORT else name for name in recipe.features]
        features = [name for name in names if name and np.ptp(rows[name]) > 0]
        stage = Stage(
            self.effort, form, coefficients, features, recipe.on_physics, gearing_of(inputs, self.effort, rows)
        )
        stage.limits_kw = limits_of(self.frame["power_kw"][fitting])
        target = physics_residual_kw(stage, rows, measured_kw) if recipe.on_physics else measured_kw
        return stage, Samples(np.array([rows[name] for name in features]).T, target, features)

    def _fit_without(
        self, block: range, recipe: Recipe, settings: dict[str, Boosting]
    ) -> tuple[Stage, dict[str, TreeModel]]:
        stage, samples = self._physics_without(block, recipe)
        if not stage.features:
            return stage, {}
        if not (block or recipe.boosting or recipe.max_rows):
            samples = self._with_further_seconds(samples)
        stops_early = bool(block and recipe.boosting)
        return stage, {
            name: BOOSTERS[name].fit(*self._for_learner(samples, name, block if stops_early else None), one)
            for name, one in settings.items()
        }

    def _with_further_seconds(self, samples: Samples) -> Samples:
        """The paper's trees learn power itself and never stop early, so they still gain from more rows."""
        if self.sample.stretches is None:
            return samples
        inputs, target = [samples.inputs], [samples.target]
        for frame in self.sample.further_seconds():
            own = self._own_rows(rows := self.features(frame))
            filled = self.groundwork.without(range(0)).filled(take(rows, own), self.effort)
            inputs.append(np.column_stack([filled[name] for name in samples.names]))
            target.append(frame["power_kw"][own])
        # All in the stretches' precision, or trees would split between two roundings of one reading.
        return Samples(np.concatenate(inputs, dtype=np.float32), np.concatenate(target), samples.names)

    def _for_learner(self, samples: Samples, learner: str, block: range | None) -> tuple[Samples, Samples | None]:
        """Samples to fit, and those to stop early by. These lie just before the block, which must stay unseen."""
        rows, limit = np.arange(len(samples.target)), BOOSTERS[learner].max_rows
        if block is None:
            return samples.take(subset(rows, limit)), None
        before = np.mean(self._split(block)[0] < block.start)
        rows, count = np.roll(rows, -round(before * len(rows))), len(rows) // (BLOCKS - 1)
        return samples.take(subset(rows[:-count], limit)), samples.take(subset(rows[-count:], _STOPPING_ROWS))

    def _settings(self, recipe: Recipe, block: range, trials: int) -> dict[str, Boosting]:
        settings = {name: recipe.settings(name) for name in (*PUBLISHED, *recipe.blend)}
        if trials:
            stage, samples = self._physics_without(block, recipe)
            for name in recipe.blend if stage.features else ():
                train, validation = self._for_learner(samples, name, block)
                settings[name] = tune(BOOSTERS[name], settings[name], train, validation or train, trials)
        return settings

    def _parking(self, stage: Stage, boosters: dict[str, TreeModel], recipe: Recipe) -> tuple[float, float]:
        """After how long a standing bus is best taken to be off, and what it then draws. Unless seen to, nothing."""
        if not len(chosen := subset(self._parked, _STOPPING_ROWS)):
            return PARKED_S, 0
        chosen = chosen[np.argsort(self.rows["standing_s"][chosen], kind="stable")]
        filled = self.groundwork.without(range(0)).filled(take(self.rows, chosen), self.effort)
        forests = {name: booster.forest for name, booster in boosters.items()}
        on_kw, measured_kw = (
            score_stage(stage, forests, recipe.blend, filled)["predicted"],
            self.frame["power_kw"][chosen],
        )
        still_on = np.append(0, np.cumsum(measured_kw**2 - (measured_kw - on_kw) ** 2)).argmax()
        after_s = float(filled["standing_s"][still_on - 1]) if still_on else PARKED_S
        if self.frame.dt[chosen[still_on:]].sum() < _MIN_PARKED_S:
            return after_s * (_LAYOVER_MARGIN if still_on else 1), 0
        return after_s, float(np.clip(measured_kw[still_on:].sum() / max(on_kw[still_on:].sum(), 1e-9), 0, 1))


def physics_residual_kw(stage: Stage, rows: Features, measured_kw: Array) -> Array:
    """`measured_kw` less the `stage`'s physics on `rows`, winsorised."""
    residual_kw = measured_kw - physics.power_kw(stage.form, stage.coefficients, rows)
    clipped_kw = np.clip(residual_kw, *np.quantile(residual_kw, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]))
    # Errors are skewed, so clipping alone would bias every trip's energy.
    return clipped_kw + (residual_kw - clipped_kw).mean()


def gearing_of(inputs: Inputs, effort: physics.Effort, rows: Features) -> float | None:
    """Road load in kN for each thousand of the `effort` signal, by least squares on the filled `rows`.

    None where there is no such signal, or it hardly follows the road load that `inputs` gives.
    """
    road_kn = inputs.road_kn(rows)
    road_kn, pull = road_kn[np.isfinite(road_kn)], rows["pull"][np.isfinite(road_kn)]
    if not effort or len(pull) < _MIN_GEARING_ROWS or not pull.std() * road_kn.std() > 0:
        return None
    return float(pull @ road_kn / (pull @ pull)) if np.corrcoef(pull, road_kn)[0, 1] > 0.5 else None


def limits_of(measured_kw: Array) -> tuple[float, float]:
    """The least and the most power to predict for a vehicle whose readings were `measured_kw`."""
    low_kw, high_kw = np.quantile(measured_kw, [_GLITCH_SHARE, 1 - _GLITCH_SHARE]).tolist()
    margin_kw = _LIMIT_MARGIN * max(high_kw, -low_kw)
    return min(low_kw, 0) - margin_kw, high_kw + margin_kw


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))

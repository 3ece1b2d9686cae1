"""KNN, and the charging paper's four ways to search for its settings. The ranges and budgets are that paper's."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from wattline.arrays import Array
from wattline.models.learners.contract import ArrayModel, Samples
from wattline.models.seeding import seeded_global_generator

Hyperparameters = tuple[int, str, str]
"""How many neighbours, their weights, and the metric."""
Objective = Callable[[Hyperparameters], float]
"""The cross-validated error of some hyperparameters."""

_SETTINGS = ("count", "weighting", "metric")
_WEIGHTS = ("uniform", "distance")
# The paper also lists Minkowski with p of 1 or 2, which is the first two again.
_METRICS = ("euclidean", "manhattan", "chebyshev")
_MIN_NEIGHBOURS, _MAX_NEIGHBOURS = 3, 17
"""As in the paper."""
_SEARCHED_CELLS = 150_000
"""The most cells of the table that a search uses. Chosen to keep it to seconds."""


@dataclass(frozen=True)
class Neighbours(ArrayModel):
    """K nearest neighbours. It is saved as its training rows and settings, and scikit-learn indexes them anew.

    >>> Neighbours(np.array([[0.0], [1.0], [9.0]]), np.array([10, 20, 90]), count=2).predict(np.array([[2.0]])).tolist()
    [15.0]
    """

    kind = "neighbours"
    inputs: Array
    target: Array
    count: int = 5
    weighting: str = "uniform"
    metric: str = "euclidean"
    regressor: Any = field(init=False, repr=False)

    def __post_init__(self) -> None:
        regressor = _regressor((self.count, self.weighting, self.metric)).fit(self.inputs, self.target)
        object.__setattr__(self, "regressor", regressor)

    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of `inputs`."""
        return self.regressor.predict(inputs)

    def arrays(self) -> dict[str, Array]:
        """Its training rows and its settings, by name."""
        return {name: np.asarray(getattr(self, name)) for name in ("inputs", "target", *_SETTINGS)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The model with these `arrays`. A setting that they lack takes its default."""
        settings = {name: arrays[name].item() for name in _SETTINGS if name in arrays}
        return cls(arrays["inputs"], arrays["target"], **settings)


def _regressor(choice: Hyperparameters) -> Any:
    from sklearn.neighbors import KNeighborsRegressor

    return KNeighborsRegressor(choice[0], weights=choice[1], metric=choice[2])


def fit(train: Samples, _: Samples | None, search: Callable[[Objective], Hyperparameters] | None) -> Neighbours:
    """KNN on `train`, with the hyperparameters that `search` finds, or else with scikit-learn's defaults."""
    from sklearn.model_selection import cross_val_score

    part = train.take(slice(-max(_SEARCHED_CELLS // train.inputs.shape[1], 1000), None))

    def feasible(choice: Hyperparameters) -> Hyperparameters:
        return min(choice[0], len(part.target) // 2), *choice[1:]

    @cache
    def error(choice: Hyperparameters) -> float:
        # Its folds are runs of rows, which keeps a time order, and repeated rows together.
        model = _regressor(feasible(choice))
        return -float(cross_val_score(model, part.inputs, part.target, scoring="neg_mean_squared_error").mean())

    chosen = search(error) if search else (Neighbours.count, Neighbours.weighting, Neighbours.metric)
    settings = dict(zip(("neighbours", "weights", "metric"), chosen, strict=True))
    return Neighbours(train.inputs, train.target, *feasible(chosen), details={"settings": settings})


def on_grid(error: Objective) -> Hyperparameters:
    """The hyperparameters with the least `error` on the paper's grid."""
    grid = (
        (count, weights, metric)
        for count in range(_MIN_NEIGHBOURS, 12, 2)
        for weights in _WEIGHTS
        for metric in _METRICS[:2]
    )
    return min(grid, key=error)


def at_random(error: Objective) -> Hyperparameters:
    """The hyperparameters with the least `error` among 100 random draws."""
    draws = np.random.default_rng(0).integers(
        (len(range(_MIN_NEIGHBOURS, _MAX_NEIGHBOURS + 1, 2)), len(_WEIGHTS), len(_METRICS)), size=(100, 3)
    )
    return min(
        ((_MIN_NEIGHBOURS + 2 * step, _WEIGHTS[one], _METRICS[other]) for step, one, other in draws.tolist()), key=error
    )


def by_optuna(error: Objective) -> Hyperparameters:
    """The hyperparameters with the least `error` in 50 trials of Optuna's TPE."""
    import optuna

    def choice(trial: optuna.trial.BaseTrial) -> Hyperparameters:
        count = trial.suggest_int("neighbours", _MIN_NEIGHBOURS, _MAX_NEIGHBOURS)
        return count, trial.suggest_categorical("weights", _WEIGHTS), trial.suggest_categorical("metric", _METRICS)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    search.optimize(lambda trial: error(choice(trial)), 50)
    return choice(search.best_trial)


def by_swarm(error: Objective) -> Hyperparameters:
    """The hyperparameters with the least `error` that ten particles find in 20 steps, a number chosen here."""

    def choice(position: Array) -> Hyperparameters:
        return int(position[0]), _WEIGHTS[int(position[1])], _METRICS[int(position[2])]

    bounds = np.array([_MIN_NEIGHBOURS, 0, 0]), np.array([_MAX_NEIGHBOURS + 1, len(_WEIGHTS), 2]) - 1e-6
    with _swarm_logging_off(), seeded_global_generator():
        from pyswarms.single import GlobalBestPSO

        swarm = GlobalBestPSO(10, 3, {"c1": 0.5, "c2": 0.3, "w": 0.9}, bounds)
        _, best = swarm.optimize(
            lambda particles: np.array([error(choice(one)) for one in particles]), 20, verbose=False
        )
    return choice(best)


@contextmanager
def _swarm_logging_off() -> Iterator[None]:
    """Keep PySwarms from taking over logging and writing a report.log."""
    from unittest.mock import patch

    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, LOG_CFG=f"{scratch}/logging.yaml"):
        Path(scratch, "logging.yaml").write_text("{version: 1, incremental: true}")
        yield

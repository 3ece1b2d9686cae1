"""KNN, and the charging paper's four ways to search for its settings."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.models.learners.contract import Samples
from wattline.models.learners.estimators import Estimator

Choice = tuple[int, str, str]
"""How many neighbours, their weights, and the metric."""
Error = Callable[[Choice], float]

_WEIGHTS = ("uniform", "distance")
# The paper also lists Minkowski with p of 1 or 2, which is the first two again.
_METRICS = ("euclidean", "manhattan", "chebyshev")
_FEWEST, _MOST = 3, 17
_SEARCHED_CELLS = 150_000


def fit(train: Samples, _: Samples | None, search: Callable[[Error], Choice] | None) -> Estimator:
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsRegressor

    part = train.take(slice(-max(_SEARCHED_CELLS // train.inputs.shape[1], 1000), None))

    def model(choice: Choice) -> KNeighborsRegressor:
        return KNeighborsRegressor(min(choice[0], len(part.target) // 2), weights=choice[1], metric=choice[2])

    @cache
    def error(choice: Choice) -> float:
        # Its folds are runs of rows, which keeps a time order, and repeated rows together.
        return -float(cross_val_score(model(choice), part.inputs, part.target, scoring="neg_mean_squared_error").mean())

    chosen = search(error) if search else (5, "uniform", "euclidean")
    settings = dict(zip(("neighbours", "weights", "metric"), chosen, strict=True))
    return Estimator(model(chosen).fit(train.inputs, train.target), details={"settings": settings})


def on_grid(error: Error) -> Choice:
    grid = (
        (count, weights, metric) for count in range(_FEWEST, 12, 2) for weights in _WEIGHTS for metric in _METRICS[:2]
    )
    return min(grid, key=error)


def at_random(error: Error) -> Choice:
    draws = np.random.default_rng(0).integers(
        (len(range(_FEWEST, _MOST + 1, 2)), len(_WEIGHTS), len(_METRICS)), size=(100, 3)
    )
    return min(((_FEWEST + 2 * step, _WEIGHTS[one], _METRICS[other]) for step, one, other in draws.tolist()), key=error)


def by_optuna(error: Error) -> Choice:
    import optuna

    def choice(trial: optuna.trial.BaseTrial) -> Choice:
        count = trial.suggest_int("neighbours", _FEWEST, _MOST)
        return count, trial.suggest_categorical("weights", _WEIGHTS), trial.suggest_categorical("metric", _METRICS)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    search.optimize(lambda trial: error(choice(trial)), 50)
    return choice(search.best_trial)


def by_swarm(error: Error) -> Choice:
    def choice(position: Array) -> Choice:
        return int(position[0]), _WEIGHTS[int(position[1])], _METRICS[int(position[2])]

    bounds = np.array([_FEWEST, 0, 0]), np.array([_MOST + 1, len(_WEIGHTS), 2]) - 1e-6
    with _swarm_contained():
        from pyswarms.single import GlobalBestPSO

        swarm = GlobalBestPSO(10, 3, {"c1": 0.5, "c2": 0.3, "w": 0.9}, bounds)
        _, best = swarm.optimize(lambda flock: np.array([error(choice(one)) for one in flock]), 20, verbose=False)
    return choice(best)


@contextmanager
def _swarm_contained() -> Iterator[None]:
    """PySwarms draws on NumPy's global generator, and would take over logging and write a report.log."""
    from unittest.mock import patch

    state = np.random.get_state()
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, LOG_CFG=f"{scratch}/logging.yaml"):
        Path(scratch, "logging.yaml").write_text("{version: 1, incremental: true}")
        np.random.seed(0)
        try:
            yield
        finally:
            np.random.set_state(state)

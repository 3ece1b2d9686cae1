"""The power paper's random search for a booster's settings."""

from dataclasses import replace
from typing import Any

import numpy as np

from wattline.errors import WattlineError
from wattline.models.learners.contract import Boosting, BoostingLearner, Samples

_MAX_TRIALS = 1000
"""Chosen to catch a slip of the keyboard: each trial is a whole fit."""


def check_trials(trials: int) -> None:
    """Raise `WattlineError` unless `trials` is a number that `tune` takes."""
    if not 0 <= trials <= _MAX_TRIALS:
        raise WattlineError(f"--tune takes 0 to {_MAX_TRIALS} trials.")


def tune(learner: BoostingLearner, start: Boosting, train: Samples, validation: Samples, trials: int) -> Boosting:
    """Search at random, within the paper's ranges.

    Args:
        learner: The booster.
        start: The settings to beat, which also give those that are not searched.
        train: What each trial is fitted to.
        validation: What each is scored on.
        trials: How many to draw.

    Returns:
        The settings with the lowest RMSE, which may be `start`.
    """
    import optuna

    def error(settings: Boosting) -> float:
        predicted = learner.fit(train, None, settings).predict(validation.inputs)
        return float(np.sqrt(np.mean((predicted - validation.target) ** 2)))

    def drawn(trial: Any) -> float:
        values = {
            name: (trial.suggest_int if isinstance(low, int) else trial.suggest_float)(name, low, high)
            for name, (low, high) in learner.ranges.items()
        }
        return error(replace(start, **values))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    search.optimize(drawn, trials)
    return replace(start, **search.best_params) if search.best_value < error(start) else start

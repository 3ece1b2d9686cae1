"""The paper's random search."""

from dataclasses import replace
from typing import Any

import numpy as np

from wattline.errors import WattlineError
from wattline.models.learners.contract import Boosting, BoostingLearner, Samples

_MOST_TRIALS = 1000


def check_trials(trials: int) -> None:
    if not 0 <= trials <= _MOST_TRIALS:
        raise WattlineError(f"--tune takes 0 to {_MOST_TRIALS} trials.")


def tune(learner: BoostingLearner, start: Boosting, train: Samples, validation: Samples, trials: int) -> Boosting:
    """The settings with the lowest validation RMSE, among `start` and this many drawn from the paper's ranges."""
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

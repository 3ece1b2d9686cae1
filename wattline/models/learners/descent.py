"""Training a network in rounds. One table's MLP and a federation's differ only in who takes the round."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from wattline.models.learners.contract import Samples
from wattline.models.network import Network

_BATCH_ROWS = 64
_FIRST_RATE, _HALVING_ROUNDS = 0.004, 20
_PATIENCE = 15


@dataclass(frozen=True)
class Stopping:
    rounds: int = 120
    tolerance: float = 0.001
    """It has converged when fifteen rounds lower the validation RMSE by less than this share."""


class Round(msgspec.Struct):
    network: Network
    training_mse: float
    validation_mse: float
    """Both are of the network that the round began with."""


class Trainer:
    """Holds standardised samples, and improves any network of the right shape on them."""

    def __init__(self, train: Samples, watch: Samples) -> None:
        self._train, self._watch = train, watch
        self._model: Any = None

    def take_round(self, network: Network, number: int, steps: int) -> Round:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor

        order = np.random.default_rng(number).permutation(len(self._train.target))
        drawn = self._train.take(np.resize(order, steps * _BATCH_ROWS))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if self._model is None:
                options = {"batch_size": _BATCH_ROWS, "max_iter": 1, "warm_start": True, "shuffle": False}
                self._model = MLPRegressor(hidden_layer_sizes=network.sizes[1:-1], random_state=0, **options)
                self._model.fit(drawn.inputs[:_BATCH_ROWS], drawn.target[:_BATCH_ROWS])
            model, layers = self._model, network.layers()
            model.coefs_, model.intercepts_ = [layer[:-1] for layer in layers], [layer[-1] for layer in layers]
            model.set_params(learning_rate_init=_FIRST_RATE * 0.5 ** (number / _HALVING_ROUNDS))
            model.fit(drawn.inputs, drawn.target)
        losses = (float(np.mean((network.predict(one.inputs) - one.target) ** 2)) for one in (drawn, self._watch))
        return Round(Network.of(map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))), *losses)


def descend(
    network: Network, take_round: Callable[[Network, int, int], Round], rows: int, stopping: Stopping
) -> tuple[Network, list[tuple[float, float]]]:
    """The network that was best in validation, and each round's RMSE in training and validation."""
    steps, best, losses = min(max(rows // _BATCH_ROWS, 8), 100), network, list[tuple[float, float]]()
    for number in range(stopping.rounds + 1):
        done = take_round(network, number, steps)
        losses.append((done.training_mse**0.5, done.validation_mse**0.5))
        lowest = np.minimum.accumulate([validation for _, validation in losses])
        best = network if losses[-1][1] <= lowest[-1] else best
        if number >= _PATIENCE and lowest[-1] > (1 - stopping.tolerance) * lowest[-1 - _PATIENCE]:
            break
        network = done.network
    return best, losses

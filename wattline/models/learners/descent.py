"""Training a network in rounds. One table's MLP and a federation's differ only in who takes the round.

A round is a few plain steps, and Adam then takes their move as its gradient, as in FedAdam. With long rounds,
clients whose rows differ drift too far apart for their average to be good.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from wattline.models.learners.contract import Samples
from wattline.models.network import Network
from wattline.models.stopping import PLATEAU_ROUNDS, Stopping

_STEPS, _BATCH_ROWS, _STEP_RATE, _WEIGHT_DECAY = 8, 128, 0.001, 0.02
_FIRST_ROUND_RATE, _MOVE_MEMORY, _SIZE_MEMORY = 0.02, 0.9, 0.99
_WATCHED_ROWS = 2000


class Round(msgspec.Struct):
    network: Network
    training_mse: float
    validation_mse: float
    """Both are of the network that the round began with."""


class Trainer:
    """Holds standardised samples, and improves any network of the right shape on them."""

    def __init__(self, train: Samples, watch: Samples) -> None:
        self._train, self._watch = train, watch.take(slice(None, None, len(watch.target) // _WATCHED_ROWS + 1))
        self._model: Any = None

    def take_round(self, network: Network, number: int) -> Round:
        from sklearn.neural_network import MLPRegressor

        drawn = self._train.take(np.random.default_rng(number).choice(len(self._train.target), _STEPS * _BATCH_ROWS))
        if self._model is None:
            plain = {"solver": "sgd", "momentum": 0, "shuffle": False, "random_state": 0}
            rates = {"batch_size": _BATCH_ROWS, "learning_rate_init": _STEP_RATE, "alpha": _WEIGHT_DECAY}
            self._model = MLPRegressor(hidden_layer_sizes=network.sizes[1:-1], **plain, **rates)
            self._model.partial_fit(drawn.inputs, drawn.target)  # It takes weights only once it has some.
        model, layers = self._model, network.layers()
        model.coefs_, model.intercepts_ = [layer[:-1] for layer in layers], [layer[-1] for layer in layers]
        losses = [float(np.mean((model.predict(one.inputs) - one.target) ** 2)) for one in (drawn, self._watch)]
        model.partial_fit(drawn.inputs, drawn.target)
        return Round(Network.of(map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))), *losses)


def descend(
    network: Network, take_round: Callable[[Network, int], Round], stopping: Stopping
) -> tuple[Network, list[tuple[float, float]]]:
    """The network that was best in validation, and each round's RMSE in training and validation."""
    best, losses, lowest = network, list[tuple[float, float]](), list[float]()
    trend, size = np.zeros((2, len(network.weights)))
    for number in range(stopping.rounds + 1):
        done = take_round(network, number)
        losses.append((done.training_mse**0.5, done.validation_mse**0.5))
        lowest.append(np.min([losses[-1][1], *lowest[-1:]]))
        best = network if losses[-1][1] <= lowest[-1] else best
        if number >= PLATEAU_ROUNDS and lowest[-1] > (1 - stopping.tolerance) * lowest[-1 - PLATEAU_ROUNDS]:
            break
        move = np.subtract(done.network.weights, network.weights)
        trend += (move - trend) * (1 - _MOVE_MEMORY) / (1 - _MOVE_MEMORY ** (number + 1))
        size += (move**2 - size) * (1 - _SIZE_MEMORY) / (1 - _SIZE_MEMORY ** (number + 1))
        step = _FIRST_ROUND_RATE * (1 - number / stopping.rounds) * trend / (np.sqrt(size) + 1e-7)
        network = Network(network.sizes, (network.weights + step).tolist())
    return best, losses

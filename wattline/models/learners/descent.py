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
"""A client's plain gradient descent. The values were chosen on simulated depots and validation rows."""
_FIRST_ROUND_RATE, _BETA_1, _BETA_2 = 0.02, 0.9, 0.99
"""The server's Adam, chosen in the same way. Its rate falls in a straight line to zero."""
_VALIDATION_ROWS = 2000
"""Chosen so that validating a round costs about as much as training it."""


class Round(msgspec.Struct):
    """The result of one round: the network after it, and the losses before it."""

    network: Network
    training_mse: float
    validation_mse: float
    """Both are of the network that the round began with."""


class Trainer:
    """Improves any network of the right shape on standardised `train` samples, and scores it on `validation`."""

    def __init__(self, train: Samples, validation: Samples) -> None:
        self._train, self._validation = (
            train,
            validation.take(slice(None, None, len(validation.target) // _VALIDATION_ROWS + 1)),
        )
        self._model: Any = None

    def take_round(self, network: Network, number: int) -> Round:
        """A few steps from `network`, on rows that are drawn with the round's `number` as the seed."""
        from sklearn.neural_network import MLPRegressor

        drawn = self._train.take(np.random.default_rng(number).choice(len(self._train.target), _STEPS * _BATCH_ROWS))
        if self._model is None:
            plain = {"solver": "sgd", "momentum": 0, "shuffle": False, "random_state": 0}
            rates = {"batch_size": _BATCH_ROWS, "learning_rate_init": _STEP_RATE, "alpha": _WEIGHT_DECAY}
            self._model = MLPRegressor(hidden_layer_sizes=network.sizes[1:-1], **plain, **rates)
            self._model.partial_fit(drawn.inputs, drawn.target)  # It takes weights only once it has some.
        model, layers = self._model, network.layers()
        model.coefs_, model.intercepts_ = [layer[:-1] for layer in layers], [layer[-1] for layer in layers]
        losses = [float(np.mean((model.predict(one.inputs) - one.target) ** 2)) for one in (drawn, self._validation)]
        model.partial_fit(drawn.inputs, drawn.target)
        return Round(Network.of(map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))), *losses)


def descend(
    network: Network, take_round: Callable[[Network, int], Round], stopping: Stopping
) -> tuple[Network, list[tuple[float, float]]]:
    """Train a network by FedAdam.

    Args:
        network: Where to start.
        take_round: Takes a network and the round's number.
        stopping: When to stop.

    Returns:
        The network that was best in validation, and each round's RMSE in training and validation.
    """
    best, losses, lowest = network, list[tuple[float, float]](), list[float]()
    first_moment, second_moment = np.zeros((2, len(network.weights)))
    for number in range(stopping.rounds + 1):
        done = take_round(network, number)
        losses.append((done.training_mse**0.5, done.validation_mse**0.5))
        lowest.append(np.min([losses[-1][1], *lowest[-1:]]))
        best = network if losses[-1][1] <= lowest[-1] else best
        if number >= PLATEAU_ROUNDS and lowest[-1] > (1 - stopping.tolerance) * lowest[-1 - PLATEAU_ROUNDS]:
            break
        move = np.subtract(done.network.weights, network.weights)
        first_moment += (move - first_moment) * (1 - _BETA_1) / (1 - _BETA_1 ** (number + 1))
        second_moment += (move**2 - second_moment) * (1 - _BETA_2) / (1 - _BETA_2 ** (number + 1))
        step = _FIRST_ROUND_RATE * (1 - number / stopping.rounds) * first_moment / (np.sqrt(second_moment) + 1e-7)
        network = Network(network.sizes, (network.weights + step).tolist())
    return best, losses

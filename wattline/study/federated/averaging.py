"""Federated averaging, and the paper's other rule for a global model."""

from collections.abc import Mapping
from typing import Generic, TypeVar

import msgspec
import numpy as np

from wattline.models.learners.descent import Round, descend
from wattline.models.network import Network
from wattline.models.stopping import Stopping
from wattline.study.federated.client import Client, Errors
from wattline.study.federated.client_pool import ClientPool

Model = TypeVar("Model")

_MAX_STEP = 3
"""Times the median client's step. Chosen to leave ordinary clients alone, while none can throw the average far."""


class Candidate(msgspec.Struct, Generic[Model]):
    """A model that one client trained alone."""

    learner: str
    model: Model
    validation: Errors
    test: Errors


def best_of(candidates: Mapping[str, Candidate[Model]]) -> str:
    """The name of the one of `candidates` with the best R² on its own validation rows: the federated paper's Eq. 2."""
    return max(candidates, key=lambda name: candidates[name].validation.scores()["r2"] or -np.inf)


def average(pool: ClientPool, start: Network, stopping: Stopping) -> tuple[Network, list[tuple[float, float]]]:
    """Train the network `start` across a `pool` of clients whose trainers are ready, until `stopping` says to end.

    Returns the best network, and each round's RMSE in training and validation.
    """

    def is_sound(done: Round) -> bool:
        return done.network.sizes == start.sizes and min(done.training_mse, done.validation_mse) >= 0

    def take_round(network: Network, number: int) -> Round:
        rounds = pool.ask(Client.take_round, is_sound)(network, number)
        moves = {name: np.subtract(done.network.weights, network.weights) for name, done in rounds.items()}
        with np.errstate(over="ignore"):
            lengths = {name: np.linalg.norm(move) + 1e-12 for name, move in moves.items()}
        longest = _MAX_STEP * sorted(lengths.values())[(len(lengths) - 1) // 2]
        move = pool.mean({name: move * min(longest / lengths[name], 1) for name, move in moves.items()})
        losses = pool.mean({name: (done.training_mse, done.validation_mse) for name, done in rounds.items()})
        return Round(Network(network.sizes, (network.weights + move).tolist()), *losses.tolist())

    return descend(start, take_round, stopping)

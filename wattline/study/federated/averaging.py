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

_LONGEST_STEP = 3
"""Times the median client's. No one client can throw the average far."""


class Candidate(msgspec.Struct, Generic[Model]):
    """A model that one client trained alone."""

    learner: str
    model: Model
    validation: Errors
    test: Errors


def best_of(candidates: Mapping[str, Candidate[Model]]) -> str:
    """Eq. 2: whose does best on its own validation rows."""
    return max(candidates, key=lambda name: candidates[name].validation.scores()["r2"] or -np.inf)


def average(pool: ClientPool, start: Network, stopping: Stopping) -> tuple[Network, list[tuple[float, float]]]:
    """The clients must have their trainers ready."""

    def is_sound(done: Round) -> bool:
        return done.network.sizes == start.sizes and min(done.training_mse, done.validation_mse) >= 0

    def take_round(network: Network, number: int) -> Round:
        rounds = pool.ask(Client.take_round, is_sound)(network, number)
        moves = {name: np.subtract(done.network.weights, network.weights) for name, done in rounds.items()}
        with np.errstate(over="ignore"):
            lengths = {name: np.linalg.norm(move) + 1e-12 for name, move in moves.items()}
        longest = _LONGEST_STEP * sorted(lengths.values())[(len(lengths) - 1) // 2]
        move = pool.mean({name: move * min(longest / lengths[name], 1) for name, move in moves.items()})
        losses = pool.mean({name: (done.training_mse, done.validation_mse) for name, done in rounds.items()})
        return Round(Network(network.sizes, (network.weights + move).tolist()), *losses.tolist())

    return descend(start, take_round, stopping)

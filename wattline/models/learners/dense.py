"""scikit-learn's linear models and its MLP, kept as their weights."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.models.learners.contract import LARGE_ROWS, Model, Samples
from wattline.models.learners.descent import Trainer, descend
from wattline.models.network import Network
from wattline.models.stopping import Stopping

HIDDEN = (64, 64)
"""The widths of the MLP's hidden layers. Chosen small enough to send as JSON in each round of a federation."""
_OPTIONS = {"RidgeCV": {"alphas": np.logspace(-3, 4, 29)}}
"""Ridge's penalties are chosen to run from next to none to overwhelming, at four to a decade."""
_PENALTY_ROWS = 10_000
"""Of a large table, to choose ridge's penalty on. The best one hardly depends on the number of rows."""


@dataclass(frozen=True)
class Dense(Model):
    """A linear model or an MLP."""

    kind = "network"
    suffix = ".json"
    network: Network

    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of `inputs`."""
        return self.network.predict(inputs)

    def save(self, path: Path) -> None:
        """Write its weights to the JSON file at `path`."""
        path.write_bytes(msgspec.json.encode(self.network))

    @classmethod
    def load(cls, path: Path) -> Self:
        """The model in the JSON file at `path`."""
        return cls(msgspec.json.decode(path.read_bytes(), type=Network))


def fit_linear(train: Samples, _: Samples | None, kind: str) -> Dense:
    """The model of this `kind`, which names a class in `sklearn.linear_model`, fitted to `train`."""
    from sklearn import linear_model

    # Pursuit has nothing to choose from with one input, and refuses it.
    kind = "LinearRegression" if train.inputs.shape[1] == 1 and kind.startswith("Orthogonal") else kind
    options = {"max_iter": train.inputs.shape[1]} if kind.startswith("Orthogonal") else _OPTIONS.get(kind, {})
    # One-hot columns depend on each other, which the solvers remark on and cope with.
    with warnings.catch_warnings(action="ignore"):
        step = len(train.target) // _PENALTY_ROWS if kind == "RidgeCV" and len(train.target) > LARGE_ROWS else 1
        model = getattr(linear_model, kind)(**options).fit(train.inputs[::step], train.target[::step])
    chosen = {name[:-1]: float(getattr(model, name)) for name in ("alpha_", "n_nonzero_coefs_") if hasattr(model, name)}
    if step > 1:
        model = linear_model.Ridge(model.alpha_).fit(train.inputs, train.target)
    return Dense(Network.of([np.append(model.coef_, model.intercept_)[:, None]]), details={"settings": chosen})


def fit_mlp(train: Samples, validation: Samples | None, _: None) -> Dense:
    """An MLP fitted to `train`, as it was in the round that did best on `validation`."""
    matrix, count = np.column_stack([train.inputs, train.target]), train.inputs.shape[1]
    centres, scales = matrix.mean(axis=0), np.where(np.ptp(matrix, axis=0) > 0, matrix.std(axis=0), 1)
    scales[count - sum(train.categories) : count] = 1  # Scaled, a rare word would outweigh every number.

    def standardised(samples: Samples) -> Samples:
        inputs = (samples.inputs - centres[:-1]) / scales[:-1]
        return replace(samples, inputs=inputs, target=(samples.target - centres[-1]) / scales[-1])

    trainer = Trainer(standardised(train), standardised(validation or train))
    network, losses = descend(Network.random(count, HIDDEN), trainer.take_round, Stopping())
    return Dense(network.unscaled(centres, scales), details={"losses": (scales[-1] * np.array(losses)).tolist()})

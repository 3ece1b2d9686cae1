"""The interface of every learner and of every fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from wattline.arrays import Array
from wattline.models.forest import Forest
from wattline.state.migrations.learners import arrays_from_skops

EARLY_STOPPING_ROUNDS = 30
"""Trees that may fail to help before a booster stops. Chosen: at the rates used here, a real gain shows in fewer."""
LARGE_ROWS = 50_000
"""A table with more training rows is fitted in cheaper ways. Chosen as about where a comparison passes a minute."""


@dataclass(frozen=True)
class Boosting:
    """Hyperparameters of boosted trees. A learner ignores those that it has no use for."""

    trees: int
    learning_rate: float
    depth: int
    subsample: float = 1
    l1: float = 0
    l2: float = 0
    leaves: int | None = None
    """None leaves this to the library, as does `min_leaf_rows`."""
    min_leaf_rows: int | None = None
    column_share: float = 1


@dataclass(frozen=True)
class Samples:
    """Rows to learn from: a matrix of inputs, its columns' names, and the target."""

    inputs: Array
    """A row for each sample."""
    target: Array
    names: list[str]
    categories: tuple[int, ...] = ()
    """The last columns are one-hot, in groups of these widths."""

    def take(self, rows: Array | slice) -> "Samples":
        """The samples at these `rows`."""
        return Samples(self.inputs[rows], self.target[rows], self.names, self.categories)


@dataclass(frozen=True)
class Model(ABC):
    """A fitted learner. Its file holds nothing that runs on load."""

    kind: ClassVar[str]
    """What a saved learner's metadata calls this class."""
    suffix: ClassVar[str]
    """Of its file."""
    details: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """What fitting found, such as `settings` and `losses`. It is not saved."""

    @abstractmethod
    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of the matrix `inputs`."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write it to the file at `path`."""

    @classmethod
    @abstractmethod
    def load(cls, path: Path) -> Self:
        """The model in the file at `path`."""


@dataclass(frozen=True)
class ArrayModel(Model):
    """A model that is saved as named NumPy arrays, so that it opens under any version of the library that fitted it."""

    suffix = ".npz"

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """All that it needs to predict, by name."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The model with these `arrays`."""

    def save(self, path: Path) -> None:
        """Write its arrays to the file at `path`."""
        np.savez_compressed(path, **self.arrays())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> Self:
        """The model in the file at `path`, which may be a skops file of format 1."""
        if path.suffix == ".skops":
            return cls.from_arrays(arrays_from_skops(path))
        with np.load(path) as stored:
            return cls.from_arrays(stored)


@dataclass(frozen=True)
class TreeModel(ArrayModel):
    """A decision tree, a random forest or boosted trees."""

    kind = "trees"
    forest: Forest
    native: bytes | None = None
    """The library's own model file, if it has one that runs no code on load."""

    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of `inputs`."""
        return self.forest.predict(inputs.T)

    def arrays(self) -> dict[str, Array]:
        """Those of its forest."""
        return self.forest.arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The model whose forest has these `arrays`."""
        return cls(Forest.from_arrays(arrays))


Fitted = TypeVar("Fitted", bound=Model, covariant=True)


@dataclass(frozen=True)
class Learner(Generic[Fitted]):
    """A learning algorithm: its title, how it is fitted, and its limits."""

    title: str
    fit: Callable[[Samples, Samples | None, Any], Fitted]
    """Takes training samples, validation samples for early stopping (or None), and settings."""
    settings: Any = None
    """Those that `fit` is given for a table."""
    stops_early: bool = False
    """It uses validation samples."""
    max_rows: int | None = None
    """For a library that would take hours on a million."""
    needs: tuple[str, str] | None = None
    """A package that the core leaves out, and the extra that has it."""


@dataclass(frozen=True, kw_only=True)
class BoostingLearner(Learner[TreeModel]):
    """A learner of boosted trees, which a bundle can hold."""

    paper: Boosting
    """The settings in the power paper's Table 3."""
    ranges: Mapping[str, tuple[float, float]]
    """What that paper's random search covers."""
    suffix: str = ""
    """Of its native model file."""

"""What every learner takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from wattline.arrays import Array
from wattline.models.forest import Forest

EARLY_STOPPING_ROUNDS = 30
"""Trees that may fail to help before a learner stops early."""


@dataclass(frozen=True)
class Boosting:
    """A learner ignores those that it has no use for."""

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
    inputs: Array
    """A row for each sample."""
    target: Array
    names: list[str]
    categories: tuple[int, ...] = ()
    """The last columns are one-hot, in groups of these widths."""

    def take(self, rows: Array | slice) -> "Samples":
        return Samples(self.inputs[rows], self.target[rows], self.names, self.categories)


@dataclass(frozen=True)
class Model(ABC):
    """A fitted learner. Its file holds nothing that runs on load."""

    suffix: ClassVar[str]
    details: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """What fitting found, such as `settings` and `losses`. It is not saved."""

    @abstractmethod
    def predict(self, inputs: Array) -> Array: ...

    @abstractmethod
    def save(self, path: Path) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, path: Path) -> Self: ...


@dataclass(frozen=True)
class Booster(Model):
    suffix = ".npz"
    forest: Forest
    native: bytes | None = None
    """The library's own model file, if it has one that runs no code on load."""

    def predict(self, inputs: Array) -> Array:
        return self.forest.predict(inputs.T)

    def save(self, path: Path) -> None:
        self.forest.save(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(Forest.load(path))


Fitted = TypeVar("Fitted", bound=Model, covariant=True)


@dataclass(frozen=True)
class Learner(Generic[Fitted]):
    title: str
    fit: Callable[[Samples, Samples | None, Any], Fitted]
    """Takes samples to fit, samples to watch, and settings."""
    settings: Any = None
    """For tables."""
    stops_early: bool = False
    """It has a use for samples to watch."""
    max_rows: int | None = None
    """For a library that would take hours on a million."""
    needs: tuple[str, str] | None = None
    """A package that the core leaves out, and the extra that has it."""


@dataclass(frozen=True, kw_only=True)
class BoostingLearner(Learner[Booster]):
    """One that a bundle can hold."""

    paper: Boosting
    """The settings in the power paper's Table 3."""
    ranges: Mapping[str, tuple[float, float]]
    """What that paper's random search covers."""
    suffix: str = ""
    """Of its native model file."""

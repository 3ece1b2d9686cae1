"""What every learner takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wattline.kernels import Array
from wattline.models.forest import Forest

PATIENCE = 30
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


@dataclass(frozen=True)
class Booster:
    forest: Forest
    native: bytes | None = None
    """The library's own model file, if it has one that runs no code on load."""


@dataclass(frozen=True)
class Learner:
    title: str
    fit: Callable[[Samples, Samples | None, Boosting], Booster]
    """Given samples to watch, it keeps only the trees that help on those."""
    paper: Boosting
    """Table 3's settings."""
    ranges: Mapping[str, tuple[float, float]]
    """What the paper's random search covers."""
    suffix: str = ""
    """Of its native model file."""
    max_rows: int | None = None
    """For a library that would take hours on a million."""
    extra: str | None = None
    """The package that it needs, if the core leaves that out."""

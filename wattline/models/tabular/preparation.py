"""Inputs into a matrix: imputed, winsorised, scaled and encoded, by figures taken from training rows alone."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.models.learners.contract import Samples
from wattline.models.tabular.inputs import Inputs, is_number

_MAX_CATEGORIES = 64
"""Chosen to bound the width of the matrix."""
_SKEWED = 1.0
"""The usual rule of thumb for high skewness."""
_MIN_CORRELATION_GAIN = 0.005
"""What clipping or a log must add to the correlation with the target. Chosen so that a tie leaves an input alone."""


@dataclass(frozen=True)
class Preparing:
    """Which steps of preparation to take."""

    winsorise: bool = True
    """Clip outliers at Tukey's fences, or take the log of a skewed input, where that helps."""
    scale: bool = True
    select: bool = False
    """Add ratios, and then drop inputs that say nothing of the target, or that others imply."""


class Number(msgspec.Struct):
    """How one numeric input becomes a column of the matrix."""

    name: str
    over: str | None = None
    """The input that it is divided by, if it is a ratio."""
    fill: float = 0
    """Stands in for a blank."""
    fences: tuple[float, float] | None = None
    """What it is clipped to."""
    log_unit: float | None = None
    """Values much larger than this are taken by their logarithm."""
    centre: float = 0
    scale: float = 1

    @property
    def title(self) -> str:
        """Its name in reports."""
        return f"{self.name} / {self.over}" if self.over else self.name

    def raw(self, inputs: Inputs) -> Array:
        """Its values among `inputs`, before any preparation."""
        with np.errstate(all="ignore"):
            return inputs[self.name] / inputs[self.over] if self.over else inputs[self.name]

    def values(self, inputs: Inputs) -> Array:
        """Its column of the matrix, from `inputs`."""
        values = self.raw(inputs)
        values = np.where(np.isfinite(values), values, self.fill)
        if self.fences:
            values = values.clip(*self.fences)
        if self.log_unit:
            values = np.arcsinh(values / self.log_unit)
        return (values - self.centre) / self.scale

    def fitted(self, inputs: Inputs, target: Array, preparing: Preparing) -> "Number | None":
        """A copy that is fitted to `inputs` and `target` by the steps in `preparing`. None if it does not vary."""
        known = self.raw(inputs)
        known = known[np.isfinite(known)]
        if not len(known) or known.min() == known.max():
            return None
        low, median, high = np.percentile(known, [25, 50, 75]).tolist()
        plain, ways = Number(self.name, self.over, median), []
        if preparing.winsorise and high > low:
            fences = ((low - reach * (high - low), high + reach * (high - low)) for reach in (3, 1.5))
            ways = [Number(self.name, self.over, median, one) for one in fences]
            if abs(np.mean((known - known.mean()) ** 3)) > _SKEWED * known.std() ** 3:
                ways.append(Number(self.name, self.over, median, log_unit=(high - low) / 4))
        best = max(
            (plain, *ways),
            key=lambda way: abs(correlation(way.values(inputs), target)) + _MIN_CORRELATION_GAIN * (way is plain),
        )
        if preparing.scale:
            values = best.values(inputs)
            best.centre, best.scale = float(values.mean()), float(values.std()) or 1.0
        return best


class Category(msgspec.Struct):
    """How one input of words is one-hot encoded."""

    name: str
    words: list[str]
    """Each has a column. Any other word is none of them."""

    def values(self, inputs: Inputs) -> Array:
        """Its columns of the matrix, from `inputs`."""
        place = {_folded(word): index for index, word in enumerate(self.words)}
        own = {word: place.get(_folded(word), -1) for word in set(inputs[self.name])}
        return np.eye(len(self.words) + 1)[np.fromiter(map(own.__getitem__, inputs[self.name]), int), :-1]

    @classmethod
    def commonest(cls, name: str, counts: Counter[str]) -> Self:
        """The encoding of the input `name`, for the commonest words in `counts`, each in its usual spelling."""
        spellings, totals = dict[str, str](), Counter[str]()
        for word, count in counts.most_common():
            totals[spellings.setdefault(_folded(word), word)] += count
        return cls(name, sorted(word for word, _ in totals.most_common(_MAX_CATEGORIES)))


def _folded(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


class Preparation(msgspec.Struct):
    """How inputs become the matrix that a model takes: the numbers in this order, and then the categories.

    >>> inputs = {"km": np.array([10, np.nan, 30]), "route": np.array(["a", "b", "A"], object)}
    >>> preparation = Preparation.fitted(inputs, np.array([12, 24, 36]), Preparing(scale=False))
    >>> preparation.titles, preparation.matrix(inputs).tolist()
    (['km', 'route = a', 'route = b'], [[10.0, 1.0, 0.0], [20.0, 0.0, 1.0], [30.0, 1.0, 0.0]])
    """

    numbers: list[Number]
    categories: list[Category]

    @classmethod
    def fitted(cls, inputs: Inputs, target: Array, preparing: Preparing) -> Self:
        """One for those `inputs` that vary, fitted to them and their `target` by the steps in `preparing`."""
        numbers = [Number(name).fitted(inputs, target, preparing) for name in inputs if is_number(inputs[name])]
        categories = [
            Category.commonest(name, counts)
            for name, values in inputs.items()
            if not is_number(values) and len(counts := Counter(values)) > 1
        ]
        return cls([number for number in numbers if number], categories)

    @property
    def titles(self) -> list[str]:
        """The names of the matrix's columns."""
        one_hot = [f"{category.name} = {word or '(blank)'}" for category in self.categories for word in category.words]
        return [number.title for number in self.numbers] + one_hot

    @property
    def names(self) -> list[str]:
        """The names of the inputs that it uses."""
        numbers = (name for number in self.numbers for name in (number.name, number.over) if name)
        return list(dict.fromkeys([*numbers, *(category.name for category in self.categories)]))

    def matrix(self, inputs: Inputs) -> Array:
        """The matrix for these `inputs`, with a row for each of theirs."""
        parts = [one.values(inputs) for one in self.numbers] + [one.values(inputs) for one in self.categories]
        # Where nothing varied, a learner is left to predict the mean.
        return np.column_stack(parts or [np.zeros(len(next(iter(inputs.values()))))])

    def samples(self, inputs: Inputs, target: Array) -> Samples:
        """The matrix for these `inputs` with their `target`, as a learner takes them."""
        matrix, widths = self.matrix(inputs), tuple(len(category.words) for category in self.categories)
        # The boosting libraries refuse many of the names that people give columns.
        return Samples(matrix, target, [f"x{index}" for index in range(matrix.shape[1])], widths)


def correlation(one: Array, other: Array) -> float:
    """Pearson's correlation of `one` with `other`, or 0 if either is constant."""
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) > 0 and np.ptp(other) > 0 else 0.0

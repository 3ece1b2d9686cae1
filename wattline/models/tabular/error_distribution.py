"""The distribution of a learner's errors, from sums and counts that the clients of a federation can add up."""

from typing import Self

import msgspec
import numpy as np

from wattline.arrays import Array

BINS = 400
"""Chosen so that near zero a bin is 2% of the usual error."""


class ErrorDistribution(msgspec.Struct):
    """A histogram of errors, scaled by a usual size that grows with the prediction.

    >>> errors = ErrorDistribution.of(predicted=np.full(100, 50.0), actual=np.linspace(40, 60, 100))
    >>> errors.chance_over(np.array([50.0]), budget=np.array([56.0])).round(1).tolist()
    [0.2]
    """

    floor: float
    share: float
    """An error's usual size is the floor, and this share of the prediction."""
    counts: list[int] = []
    """Of held-out errors, in units of their usual size."""
    span: float = 4.0
    """The bins are even in the arcsinh of an error, up to this either way. The default reaches 27 usual sizes."""

    @staticmethod
    def sums(predicted: Array, actual: Array) -> list[float]:
        """The sums that `from_sums` needs, over rows with these `predicted` and `actual` values."""
        size, error = np.abs(predicted), np.abs(actual - predicted)
        return [len(size), *(float(one.sum()) for one in (size, size**2, error, size * error))]

    @classmethod
    def from_sums(cls, sums: list[float]) -> Self:
        """One with no counts yet, whose usual size is the least-squares line that these `sums` give."""
        size, square, error, product = np.divide(sums[1:], sums[0]).tolist()
        slope = (product - size * error) / (square - size**2) if square > size**2 else 0.0
        share = min(max(slope, 0), 0.9 * error / size) if size else 0.0
        return cls(max(error - share * size, 1e-12), share)

    @classmethod
    def of(cls, predicted: Array, actual: Array) -> Self:
        """That of held-out rows with these `predicted` and `actual` values."""
        distribution = cls.from_sums(cls.sums(predicted, actual))
        distribution.counts = distribution.count(predicted, actual)
        return distribution

    def count(self, predicted: Array, actual: Array) -> list[int]:
        """How many of the errors between `predicted` and `actual` fall in each of `BINS` bins."""
        errors = (actual - predicted) / self._usual(predicted)
        edges = self._edges(BINS)
        return np.histogram(errors.clip(edges[0], edges[-1]), edges)[0].tolist()

    def chance_over(self, predicted: Array, budget: Array) -> Array:
        """For each of `predicted`, the probability that the true value exceeds its `budget`.

        It is never quite 0 or 1, since a finite sample cannot show that.
        """
        below = (np.cumsum([0, *self.counts]) + 0.5) / (sum(self.counts) + 1)
        return 1 - np.interp((budget - predicted) / self._usual(predicted), self._edges(len(self.counts)), below)

    def _edges(self, bins: int) -> Array:
        return np.sinh(np.linspace(-self.span, self.span, bins + 1))

    def _usual(self, predicted: Array) -> Array:
        return self.floor + self.share * np.abs(predicted)

"""Feature selection: how much each input says of the target, and which are worth keeping."""

from itertools import permutations

import numpy as np

from wattline.arrays import Array
from wattline.models.tabular.inputs import Inputs
from wattline.models.tabular.preparation import Number, Preparation, Preparing, correlation

_MAX_VIF = 10
"""As in the FT-Transformer paper."""
_MIN_INFORMATION = 0.02
"""In nats. Chosen as about the noise of the estimate on a small table."""
_INFORMATION_ROWS = 5000
"""Chosen to bound the time of the estimate."""
_SIGNIFICANT, _SIGNIFICANT_RATIO = 2.0, 3.5
"""Standard errors: the usual 5% level, and a stricter one for ratios, which are picked from twenty."""
_RATIO_PARTS, _MAX_RATIOS = 5, 3
"""How many of the strongest inputs are paired, and how many ratios are kept. Chosen to keep the search small."""


def prepare(inputs: Inputs, target: Array, preparing: Preparing) -> Preparation:
    """A preparation fitted to `inputs` and `target`, with features selected if `preparing` asks for that."""
    preparation = Preparation.fitted(inputs, target, preparing)
    if not (preparing.select and preparation.numbers):
        return preparation
    numbers = preparation.numbers + _ratios(preparation, inputs, target, preparing)
    matrix = np.column_stack([number.values(inputs) for number in numbers])
    pearson = np.abs([correlation(column, target) for column in matrix.T])
    # An input with a small effect shows only once the large effects are taken out.
    partial = np.abs(
        [correlation(column, _residual(np.delete(matrix, at, 1), target)) for at, column in enumerate(matrix.T)]
    )
    is_significant = np.maximum(pearson, partial) * len(target) ** 0.5 > _SIGNIFICANT
    kept = np.flatnonzero(is_significant | (information(matrix, target) > _MIN_INFORMATION))
    while len(kept) > 1 and len(implied := kept[inflation(matrix[:, kept]) > _MAX_VIF]):
        kept = kept[kept != implied[pearson[implied].argmin()]]
    return Preparation([numbers[index] for index in kept], preparation.categories)


def information(matrix: Array, target: Array) -> Array:
    """The mutual information of each column of `matrix` with `target`, in nats."""
    from sklearn.feature_selection import mutual_info_regression

    step = -(-len(target) // _INFORMATION_ROWS)
    return mutual_info_regression(matrix[::step], target[::step], random_state=0)


def inflation(matrix: Array) -> Array:
    """The variance inflation factor of each column of `matrix`."""
    correlations = np.atleast_2d(np.corrcoef(matrix.T))
    return np.diag(np.linalg.inv(correlations + 1e-9 * np.eye(len(correlations))))


def _residual(matrix: Array, target: Array) -> Array:
    """What a linear fit leaves of the target."""
    matrix = np.column_stack([matrix, np.ones(len(target))])
    return target - matrix @ np.linalg.lstsq(matrix, target)[0]


def _ratios(preparation: Preparation, inputs: Inputs, target: Array, preparing: Preparing) -> list[Number]:
    """Ratios of the strongest inputs, such as distance over speed, that explain the residual of a linear fit."""
    strongest = sorted(preparation.numbers, key=lambda one: -abs(correlation(one.values(inputs), target)))
    left = _residual(preparation.matrix(inputs), target)
    ratios = (
        Number(one.name, other.name).fitted(inputs, target, preparing)
        for one, other in permutations(strongest[:_RATIO_PARTS], 2)
        if np.nanmin(inputs[other.name]) > 0
    )
    scored = [(abs(correlation(ratio.values(inputs), left)), ratio) for ratio in ratios if ratio]
    best = sorted(scored, key=lambda pair: -pair[0])[:_MAX_RATIOS]
    return [ratio for score, ratio in best if score * len(target) ** 0.5 > _SIGNIFICANT_RATIO]

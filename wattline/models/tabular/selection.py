"""How much each input says of the target, and keeping those that are worth having."""

from itertools import permutations

import numpy as np

from wattline.arrays import Array
from wattline.models.tabular.inputs import Inputs
from wattline.models.tabular.preparation import Number, Preparation, Preparing, correlation

_MOST_VIF = 10
_LEAST_INFORMATION = 0.02
_INFORMATION_ROWS = 5000
_SIGNIFICANT, _UNMISTAKABLE = 2.0, 3.5
"""Standard errors. Ratios are picked from many, and so must show more."""
_RATIO_PARTS, _MOST_RATIOS = 5, 3


def prepare(inputs: Inputs, target: Array, preparing: Preparing) -> Preparation:
    preparation = Preparation.fitted(inputs, target, preparing)
    if not (preparing.select and preparation.numbers):
        return preparation
    numbers = preparation.numbers + _ratios(preparation, inputs, target, preparing)
    matrix = np.column_stack([number.values(inputs) for number in numbers])
    pearson = np.abs([correlation(column, target) for column in matrix.T])
    # An input with a small effect shows only once the large effects are taken out.
    partial = np.abs(
        [correlation(column, _left(np.delete(matrix, at, 1), target)) for at, column in enumerate(matrix.T)]
    )
    is_telling = np.maximum(pearson, partial) * len(target) ** 0.5 > _SIGNIFICANT
    kept = np.flatnonzero(is_telling | (information(matrix, target) > _LEAST_INFORMATION))
    while len(kept) > 1 and len(implied := kept[inflation(matrix[:, kept]) > _MOST_VIF]):
        kept = kept[kept != implied[pearson[implied].argmin()]]
    return Preparation([numbers[index] for index in kept], preparation.categories)


def information(matrix: Array, target: Array) -> Array:
    """Each column's mutual information with the target, in nats."""
    from sklearn.feature_selection import mutual_info_regression

    step = -(-len(target) // _INFORMATION_ROWS)
    return mutual_info_regression(matrix[::step], target[::step], random_state=0)


def inflation(matrix: Array) -> Array:
    """Each column's variance inflation factor."""
    correlations = np.atleast_2d(np.corrcoef(matrix.T))
    return np.diag(np.linalg.inv(correlations + 1e-9 * np.eye(len(correlations))))


def _left(matrix: Array, target: Array) -> Array:
    """What a linear fit leaves of the target."""
    matrix = np.column_stack([matrix, np.ones(len(target))])
    return target - matrix @ np.linalg.lstsq(matrix, target)[0]


def _ratios(preparation: Preparation, inputs: Inputs, target: Array, preparing: Preparing) -> list[Number]:
    """Of the strongest inputs, such as distance over speed, where they explain what those leave."""
    strongest = sorted(preparation.numbers, key=lambda one: -abs(correlation(one.values(inputs), target)))
    left = _left(preparation.matrix(inputs), target)
    ratios = (
        Number(one.name, other.name).fitted(inputs, target, preparing)
        for one, other in permutations(strongest[:_RATIO_PARTS], 2)
        if np.nanmin(inputs[other.name]) > 0
    )
    scored = [(abs(correlation(ratio.values(inputs), left)), ratio) for ratio in ratios if ratio]
    best = sorted(scored, key=lambda pair: -pair[0])[:_MOST_RATIOS]
    return [ratio for score, ratio in best if score * len(target) ** 0.5 > _UNMISTAKABLE]

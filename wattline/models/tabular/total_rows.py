"""Finding the rows of a report that are totals of its other rows."""

import re
from collections.abc import Iterable

import numpy as np

from wattline.arrays import Array

_TOTAL = re.compile(r"\b(sub-?)?(totals?|totale?|totaal|sum|summe|gesamt\w*|all)\b|[合总小]计", re.IGNORECASE)
_ROUNDING = 0.01
"""Chosen to allow for a report's rounding, and for a few rows that cannot be read."""
_LEAST_GROUP = 2
"""The fewest rows, on average, that a total must stand for."""


def total_rows(target: Array, categories: Iterable[Array]) -> Array:
    """Find grand totals and subtotals. A word such as "Total" is not enough: the numbers must add up too.

    Args:
        target: The column to predict, with NaN or infinity where it has no number.
        categories: The columns of words.

    Returns:
        Whether each row is a total.

    >>> total_rows(np.array([1.0, 2, 3, 4, 5, 9]), [np.array(["a", "b", "Total"] * 2)]).tolist()
    [False, False, True, False, False, True]
    """
    values, is_total = np.where(np.isfinite(target), target, 0), np.zeros(len(target), bool)
    if len(values) > 3 and any(np.isclose(values[-1] * times, values[:-1].sum(), 1e-3, 0) for times in (1, 2)):
        is_total[-1], values[-1] = True, 0
    for column in categories:
        words, which = np.unique(column.astype(str), return_inverse=True)
        is_named = np.array([_TOTAL.search(word) is not None for word in words], bool)[which]
        named_sum, others_sum = values[is_named].sum(), values[~is_named].sum()
        if _is_few(is_named) and abs(named_sum) >= (1 - _ROUNDING) * abs(others_sum) > 0:
            return is_total | is_named
        # In any other language, or with no label: one word's rows that are each the sum of those beside them.
        for word in np.flatnonzero(np.isclose(2 * np.bincount(which, values), values.sum(), _ROUNDING, 0))[:3]:
            rows = (which == word) & ~is_total
            if _is_few(rows) and (_sums_up(values, rows) or _sums_up(values[::-1], rows[::-1])):
                return is_total | rows
    return is_total


def _is_few(rows: Array) -> bool:
    return bool(0 < _LEAST_GROUP * rows.sum() <= (~rows).sum())


def _sums_up(values: Array, rows: Array) -> bool:
    """Whether nearly each of these `rows` is the sum of the others since the last of them."""
    sums = np.diff(np.where(rows, 0, values).cumsum()[rows], prepend=0)
    return bool(np.isclose(values[rows], sums, _ROUNDING, 0).mean() >= 0.9)

"""How wrong predictions are, and whether one model is less wrong than another by more than chance."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from wattline.arrays import Array

_NEARLY_ZERO = 0.01
"""Of the target's mean size. Chosen: smaller targets would swamp the percentage error, and are left out of it."""


def scores(actual: Array, predicted: Array) -> dict[str, float | None]:
    """The error metrics of `predicted` against `actual`, by name. One that is undefined is None.

    >>> found = scores(np.array([10.0, 20.0]), np.array([12.0, 18.0]))
    >>> found["rmse"], found["r2"]
    (2.0, 0.84)
    """
    error = predicted - actual
    bias, mae, mse = (float(values.mean()) for values in (error, np.abs(error), error**2))
    return scores_from(bias, mae, mse, float(actual.var()), relative_errors(actual, predicted))


def relative_errors(actual: Array, predicted: Array) -> Array:
    """Each error of `predicted` as a share of `actual`, wherever that is not nearly zero."""
    size = np.abs(actual)
    sizeable = size > _NEARLY_ZERO * size.sum() / max(len(size), 1)
    return (predicted - actual)[sizeable] / size[sizeable]


def scores_from(bias: float, mae: float, mse: float, variance: float, relative: Array) -> dict[str, float | None]:
    """The result of `scores`, from the errors' `bias`, `mae` and `mse`, the target's `variance` and `relative` ones."""
    mare, msre = (float(np.mean(np.abs(relative) ** power)) if len(relative) else None for power in (1, 2))
    return {
        "rmse": mse**0.5,
        "mae": mae,
        "mape_pct": mare and 100 * mare,
        "r2": 1 - mse / variance if variance > 0 else None,
        "explained_variance": 1 - (mse - bias**2) / variance if variance > 0 else None,
        "mse": mse,
        "mare": mare,
        "msre": msre,
        "rmsre": msre and msre**0.5,
        "rmspe_pct": msre and 100 * msre**0.5,
    }


def paired_test(one: Array, other: Array, groups: Array | None = None) -> dict[str, Any]:
    """A paired t-test on two models' losses, `one` and `other`, or on their means within `groups`.

    Returns the `count` of pairs, `t` and `p`. A negative `t` favours the first, and too few pairs give None.
    """
    gaps = one - other if groups is None else pd.Series(one - other).groupby(groups).mean().to_numpy()
    if len(gaps) < 3 or not gaps.std() > 0:
        return {"count": len(gaps), "t": None, "p": None}
    result = stats.ttest_1samp(gaps, 0)
    return {"count": len(gaps), "t": float(result.statistic), "p": float(result.pvalue)}

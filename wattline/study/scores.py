"""How wrong predictions are, and whether one model is less wrong than another by more than chance."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from wattline.kernels import Array

_NEARLY_ZERO = 0.01
"""Of the target's mean size. Smaller targets are left out of the percentage error, which they would swamp."""


def scores(actual: Array, predicted: Array) -> dict[str, float | None]:
    error, size = predicted - actual, np.abs(actual)
    sizeable = size > _NEARLY_ZERO * size.mean()
    return {
        "rmse": float(np.sqrt(np.mean(error**2))),
        "mae": float(np.abs(error).mean()),
        "mape_pct": float(100 * np.mean(np.abs(error[sizeable]) / size[sizeable])) if sizeable.any() else None,
        "r2": float(1 - np.mean(error**2) / actual.var()) if actual.var() > 0 else None,
    }


def paired_test(one: Array, other: Array, groups: Array | None = None) -> dict[str, Any]:
    """A paired t-test on two models' losses, or on their means within groups. Negative `t` favours the first."""
    gaps = one - other if groups is None else pd.Series(one - other).groupby(groups).mean().to_numpy()
    if len(gaps) < 3 or not gaps.std() > 0:
        return {"count": len(gaps), "t": None, "p": None}
    result = stats.ttest_1samp(gaps, 0)
    return {"count": len(gaps), "t": float(result.statistic), "p": float(result.pvalue)}

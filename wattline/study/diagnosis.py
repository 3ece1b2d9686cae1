"""Where models go wrong."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wattline.features.calendar import PERIODS
from wattline.features.rows import MODES
from wattline.study.model_errors import BLOCK_S, ModelErrors
from wattline.study.scores import paired_test

Rows = list[dict[str, Any]]

_Z_95 = 1.96
"""The normal quantile in the power paper's Eq. 16."""
_BINS = 16
"""Of a plot of residuals. Chosen to be legible."""
_AGAINST = {"speed_kmh": ("speed_ms", 3.6), "accel_ms2": ("accel_ms2", 1), "ambient_temp_c": ("ambient_temp_c", 1)}
"""What residuals are plotted against: the column, and the factor to the unit shown."""
_DAY_COUNTS = (1, 2, 5, 10, 15, 20, 25, 30)
"""Round numbers of days to report accuracy at."""
_FLEET_SIZES = (1, 2, 3, 4, 5, 10, 20)
"""Round numbers of vehicles to report accuracy at."""


def steps(usual: Sequence[int], most: int) -> list[int]:
    """The `usual` counts that are below `most`, and then `most`."""
    return [*(count for count in usual if count < most), most]


def day_counts(most: int) -> list[int]:
    """The numbers of days to report accuracy at, up to `most`."""
    return steps(_DAY_COUNTS, most)


def diagnose(test: ModelErrors, models: list[str], peers: list[str], trips: set[str]) -> dict[str, Any]:
    """Break accuracy down by mode, period, days of data, trip and input.

    Args:
        test: The readings.
        models: Those to score.
        peers: The models whose disagreement is Eq. 16's model variance.
        trips: The ids of the trips whose energy is scored.

    Returns:
        Those sections of `evaluation.json`.
    """
    days, periods = test.values("day"), sorted(test.sums.groupby(["rest_day", "period"]).groups)
    return {
        "test": test.scored(models),
        "by_mode": [
            {"mode": MODES[mode], **test.among("mode_code", [mode]).scored(models)} for mode in test.values("mode_code")
        ],
        "by_period": [
            {"days": "rest" if rest else "working", "period": PERIODS[int(period)]}
            | test.among("rest_day", [rest]).among("period", [period]).scored(models)
            for rest, period in periods
        ],
        "by_test_days": [
            {"days": count, **test.among("day", days[:count]).scored(models)} for count in day_counts(len(days))
        ],
        "scored_trips": len(trips),
        "trip_error_pct": _trip_errors(test.among("trip_id", trips).by_trip(), models),
        "eq16": _eq16(test.rows, models, peers),
        "residuals": {name: _binned(test.rows, *source) for name, source in _AGAINST.items()},
    }


def by_fleet_size(test: ModelErrors, models: list[str], first: str) -> Rows:
    """The scores of `models` on the `test` readings of the vehicle `first`, and then of more and more others."""
    vehicles = sorted(test.values("vehicle_id"), key=lambda vehicle: vehicle != first)
    return [
        {"vehicles": count, **test.among("vehicle_id", vehicles[:count]).scored(models)}
        for count in steps(_FLEET_SIZES, len(vehicles))
    ]


def compare(test: ModelErrors, model: str, others: Iterable[str], trips: set[str]) -> Rows:
    """Paired t-tests of `model` against each of `others`, on their squared errors in `test`.

    Each is by seconds, blocks and `trips`. Neighbouring seconds are alike, so by seconds everything is significant.
    """
    rows, sums = test.rows, test.among("trip_id", trips).by_trip()
    blocks = pd.factorize(rows["vehicle_id"])[0] * 10**9 + rows["time"].to_numpy() // BLOCK_S

    def by_second(name: str) -> Any:
        return (rows[f"{name}_kw"] - rows["measured_kw"]).to_numpy() ** 2

    def by_trip(name: str) -> Any:
        return (sums[f"{name}_square"] / sums["readings"]).to_numpy()

    return [
        {
            "model": model,
            "against": other,
            "seconds": paired_test(by_second(model), by_second(other)),
            "blocks": paired_test(by_second(model), by_second(other), blocks),
            "trips": paired_test(by_trip(model), by_trip(other)),
        }
        for other in others
        if other != model
    ]


def _trip_errors(trips: pd.DataFrame, models: list[str]) -> dict[str, float | None]:
    # The correction follows the meter, so its sum over a trip says nothing of accuracy.
    return {
        name: 100 * float((trips[f"{name}_error_kj"] / trips["measured_kj"]).abs().mean()) if len(trips) else None
        for name in models
        if name != "adapted"
    }


def _eq16(test: pd.DataFrame, models: list[str], peers: list[str]) -> dict[str, dict[str, float]]:
    """As in the paper, the mean squared error is that of the test data itself."""
    model_variance = test[[f"{name}_kw" for name in peers]].var(axis=1, ddof=0).mean()
    intervals = {}
    for name in models:
        error = (test[f"{name}_kw"] - test["measured_kw"]).abs()
        half_width_kw = _Z_95 * float(np.sqrt((error**2).mean() + model_variance))
        intervals[name] = {"half_width_kw": half_width_kw, "coverage": float((error <= half_width_kw).mean())}
    return intervals


def _binned(test: pd.DataFrame, column: str, scale: float) -> Rows:
    """The bundle's measured less predicted power, in even steps of one input."""
    values, residual = scale * test[column], test["measured_kw"] - test["predicted_kw"]
    if values.nunique() < 2:
        return []
    bins = pd.cut(values.clip(*values.quantile([0.002, 0.998])), _BINS)
    return [
        {"at": float(values[rows.index].mean()), "readings": len(rows), "mean_kw": float(rows.mean())}
        | dict(zip(("low_kw", "high_kw"), rows.quantile([0.05, 0.95]).tolist(), strict=True))
        for _, rows in residual.groupby(bins, observed=True)
    ]

"""Where models go wrong. A model is a column `NAME_kw` in a table of readings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wattline.features.calendar import PERIODS
from wattline.features.rows import MODES
from wattline.io.times import DAY_S, to_local
from wattline.study.scores import paired_test, scores

Rows = list[dict[str, Any]]

BLOCK_S = 600
"""The blocks of the t-test. Chosen to span several stops, so that neighbouring blocks are nearly independent."""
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


def scored(table: pd.DataFrame, models: Iterable[str]) -> dict[str, Any]:
    """The count of readings in `table`, and the `scores` of each of `models` on them."""
    measured_kw = table["measured_kw"].to_numpy()
    return {
        "readings": len(table),
        "models": {name: scores(measured_kw, table[f"{name}_kw"].to_numpy()) for name in models},
    }


def steps(usual: Sequence[int], most: int) -> list[int]:
    """The `usual` counts that are below `most`, and then `most`."""
    return [*(count for count in usual if count < most), most]


def day_numbers(table: pd.DataFrame, zone: str) -> Any:
    """For each reading in `table`, how many of the table's days in the time `zone` come before its own."""
    return np.unique(to_local(table["time"].to_numpy(), zone) // DAY_S, return_inverse=True)[1]


def day_counts(days: Any) -> list[int]:
    """The numbers of days to report accuracy at, for readings with these `days` from `day_numbers`."""
    return steps(_DAY_COUNTS, int(days.max()) + 1)


def diagnose(test: pd.DataFrame, models: list[str], peers: list[str], trips: set[str], zone: str) -> dict[str, Any]:
    """Break accuracy down by mode, period, days of data, trip and input.

    Args:
        test: The readings.
        models: Those to score.
        peers: The models whose disagreement is Eq. 16's model variance.
        trips: The ids of the trips whose energy is scored.
        zone: The fleet's time zone.

    Returns:
        Those sections of `evaluation.json`.
    """
    days = day_numbers(test, zone)
    return {
        "test": scored(test, models),
        "by_mode": [{"mode": MODES[mode], **scored(rows, models)} for mode, rows in test.groupby("mode_code")],
        "by_period": [
            {"days": "rest" if rest else "working", "period": PERIODS[int(period)], **scored(rows, models)}
            for (rest, period), rows in test.groupby(["rest_day", "period"])
        ],
        "by_test_days": [{"days": count, **scored(test[days < count], models)} for count in day_counts(days)],
        "scored_trips": len(trips),
        "trip_error_pct": _trip_errors(test[test["trip_id"].isin(trips)], models),
        "eq16": _eq16(test, models, peers),
        "residuals": {name: _binned(test, *source) for name, source in _AGAINST.items()},
    }


def by_fleet_size(test: pd.DataFrame, models: list[str], first: str) -> Rows:
    """The scores of `models` on the `test` readings of the vehicle `first`, and then of more and more others."""
    vehicles = sorted(test["vehicle_id"].unique(), key=lambda vehicle: (vehicle != first, vehicle))
    return [
        {"vehicles": count, **scored(test[test["vehicle_id"].isin(vehicles[:count])], models)}
        for count in steps(_FLEET_SIZES, len(vehicles))
    ]


def compare(test: pd.DataFrame, model: str, others: Iterable[str]) -> Rows:
    """Paired t-tests of `model` against each of `others`, on their squared errors in `test`.

    Each is by seconds, blocks and trips. Neighbouring seconds are alike, so by seconds everything is significant.
    """
    vehicle = pd.factorize(test["vehicle_id"])[0]
    groups = {
        "seconds": None,
        "blocks": vehicle * 10**9 + test["time"].to_numpy() // BLOCK_S,
        "trips": pd.factorize(test["trip_id"])[0],
    }

    def loss(name: str) -> Any:
        return (test[f"{name}_kw"] - test["measured_kw"]).to_numpy() ** 2

    return [
        {"model": model, "against": other}
        | {unit: paired_test(loss(model), loss(other), within) for unit, within in groups.items()}
        for other in others
        if other != model
    ]


def _trip_errors(test: pd.DataFrame, models: list[str]) -> dict[str, float | None]:
    # The correction follows the meter, so its sum over a trip says nothing of accuracy.
    models = [name for name in models if name != "adapted"]
    columns = [f"{name}_kw" for name in ("measured", *models)]
    energy = test[columns].mul(test["dt_s"], axis=0).groupby(test["trip_id"]).sum()
    errors = 100 * (energy.div(energy["measured_kw"], axis=0) - 1).abs().mean()
    return {name: float(errors[f"{name}_kw"]) if len(energy) else None for name in models}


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

"""Why a trip used more or less energy than the other trips of its recordings, with each reason's uncertainty."""

from itertools import product
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from wattline.arrays import Array, Columns
from wattline.features.calendar import WEATHER_FEATURES
from wattline.features.rows import FEATURES, OPTIONAL_SIGNALS, Features
from wattline.models.predictor import Predictor
from wattline.study.readings import features_of, mixed_power_kw

# Torque would explain every trip and say nothing, so trips are explained by what calls for torque.
_FACTORS = {
    "driving": (),  # Every column that the others leave.
    "hills": ("grade",),
    "passengers": ("passengers",),
    "climate": ("ambient_temp_c", "cabin_temp_c", "running_s", *OPTIONAL_SIGNALS, *WEATHER_FEATURES),
    "calendar": ("period", "rest_day"),
}
_REASONS = (*_FACTORS, "extra_force", "unexplained")
_PAIRS = 10_000
"""Of a trip's reading with one of the reference. Chosen so that sampling adds little to the uncertainty."""
_BLOCK_S = 600
"""Chosen to span several stops, so that the reference's blocks are nearly independent."""
_Z_95 = 1.96


def trip_totals(predictor: Predictor, readings: Columns) -> pd.DataFrame:
    """For each trip among some `readings`, by its id: the sums that are needed to explain it by `predictor`."""
    hours = readings["dt_s"] / 3600
    terms = {name: rate * hours for name, rate in _rates(predictor, readings).items()} | {"hours": hours}
    return pd.DataFrame(terms).groupby(pd.Index(readings["trip_id"], name="trip_id")).sum()


def _rates(predictor: Predictor, readings: Columns) -> Columns:
    stage, measured_kw, predicted_kw = predictor.stages[-1], readings["measured_kw"], readings["predicted_kw"]
    filled = predictor.inputs.filled({name: readings[name] for name in FEATURES}, stage.effort)
    return {
        "kwh": measured_kw,
        "km": np.nan_to_num(readings["speed_ms"]) * 3.6,
        "extra_force": predicted_kw - predictor.score(stage, filled)["predicted"],
        "unexplained": measured_kw - predicted_kw,
    }


class TripExplainer:
    """Explains trips by the road-load stage of a `predictor`.

    Args:
        predictor: The model.
        table: Readings, or a uniform sample of them, from `ReadingSample.table`.
        totals: The `trip_totals` of every reading.
        usual: The ids of the trips that may serve as the reference.
    """

    def __init__(self, predictor: Predictor, table: pd.DataFrame, totals: pd.DataFrame, usual: set[str]) -> None:
        self._predictor, self._table, self._totals, self._usual = predictor, table, totals, usual

    def ranked(self, wanted: set[str], most: int) -> list[str]:
        """The ids of the trips `wanted`, or with none, of the `most` that are most unusual; most unusual first."""
        fleet = self._totals[self._totals.index.isin(self._usual)].sum()
        if not fleet["km"] > 0:
            return []
        excess_kwh = self._totals["kwh"] - self._totals["km"] * fleet["kwh"] / fleet["km"]
        excess_kwh = excess_kwh[excess_kwh.index.isin(wanted or self._usual)]
        return excess_kwh.abs().sort_values(ascending=False, kind="stable").index[: len(wanted) or most].tolist()

    def explain(self, trip_id: str, readings: pd.DataFrame) -> dict[str, Any]:
        """Explain the trip with this `trip_id`, from a table of `readings` that has its own.

        Returns:
            Its distance, its measured and usual energy, the reference's trips and kWh/km, `reasons_kwh` that add up to
            the difference, and `uncertainty_kwh`, the half-width of each one's 95% interval.
        """
        other_ids = self._usual - {trip_id}
        others, trip = self._totals.index.isin(other_ids), self._totals.loc[trip_id]
        fleet = self._totals[others].sum() if others.any() else trip
        rate = fleet["kwh"] / fleet["km"]
        reasons, uncertainty = dict.fromkeys(_REASONS, 0.0), dict.fromkeys(_REASONS, 0.0)
        if (is_reference := self._table["trip_id"].isin(other_ids)).any():
            own = readings.take(_even_steps(readings, readings["trip_id"] == trip_id))
            reference = self._table.take(np.random.default_rng(0).permutation(_even_steps(self._table, is_reference)))
            rates = _rates(self._predictor, {name: values.to_numpy() for name, values in reference.items()})
            pairs = features_of(pd.concat([reference, own]))
            by_pair = {name: kw * trip["hours"] for name, kw in self._shapley_kw(pairs).items()}
            reasons |= {name: kwh.mean() for name, kwh in by_pair.items()}
            for name in ("extra_force", "unexplained"):
                reasons[name] = trip[name] - fleet[name] * trip["hours"] / fleet["hours"]
                by_pair[name] = -rates[name] * trip["hours"]
            # Driving also takes the effect of pace: a slow trip runs its heater for longer over the same road.
            reasons["driving"] += trip["kwh"] - trip["km"] * rate - sum(reasons.values())
            beyond_rate_kw = rates["kwh"] - rate * rates["km"]
            by_pair["driving"] -= beyond_rate_kw * trip["km"] * fleet["hours"] / fleet["km"] + sum(by_pair.values())
            blocks = pd.factorize(reference["trip_id"])[0] * 10**9 + reference["time"].to_numpy() // _BLOCK_S
            uncertainty = {name: _half_width(kwh, blocks) for name, kwh in by_pair.items()}
        return {
            "trip_id": trip_id,
            "distance_km": float(trip["km"]),
            "measured_kwh": float(trip["kwh"]),
            "usual_kwh": float(trip["km"] * rate),
            "reference_trips": int(others.sum()),
            "reference_kwh_per_km": float(rate),
            "reasons_kwh": {name: float(kwh) for name, kwh in reasons.items()},
            "uncertainty_kwh": uncertainty,
        }

    def _shapley_kw(self, rows: Features) -> dict[str, Array]:
        """Each factor's exact Shapley value of the rise in power, from each row in the first half to its pair."""
        pairs, count = np.arange(2 * _PAIRS).reshape(2, -1), len(_FACTORS)
        values = np.zeros((count, _PAIRS))
        for sides in product((0, 1), repeat=count):
            kw = mixed_power_kw(self._predictor, self._predictor.stages[-1], rows, _FACTORS, pairs[list(sides)].T)
            for factor, is_own in enumerate(sides):
                values[factor] += (kw if is_own else -kw) / (count * comb(count - 1, sum(sides) - is_own))
        return dict(zip(_FACTORS, values, strict=True))


def _even_steps(table: pd.DataFrame, mask: pd.Series) -> Array:
    """The indices of `_PAIRS` of the rows in the mask, at even steps of time."""
    rows = np.flatnonzero(mask)
    elapsed = (table["dt_s"].to_numpy()[rows] / 3600).cumsum()
    return rows[np.searchsorted(elapsed, (np.arange(_PAIRS) + 0.5) / _PAIRS * elapsed[-1])]


def _half_width(values: Array, blocks: Array) -> float:
    """Of the 95% interval of the mean of `values`, which are alike within `blocks`."""
    _, block = np.unique(blocks, return_inverse=True)
    if not block.max():  # One block cannot show the scatter between blocks, which is at most that of the values.
        return float(_Z_95 * values.std())
    sums = np.bincount(block, values - values.mean())
    return float(_Z_95 * np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(values))

"""Why a trip used more or less energy than the other trips of its recordings, with each reason's uncertainty."""

from itertools import product
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from wattline.arrays import Array
from wattline.features.calendar import WEATHER_FEATURES
from wattline.features.rows import OPTIONAL_SIGNALS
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


class TripExplainer:
    """Explains trips by the road-load stage of a `predictor`.

    Args:
        predictor: The model.
        table: Readings, from `Readings.table`.
        usual: The ids of the trips that may serve as the reference.
    """

    def __init__(self, predictor: Predictor, table: pd.DataFrame, usual: set[str]) -> None:
        self._predictor, self._rows, self._usual = predictor, features_of(table), usual
        road_kw = mixed_power_kw(predictor, predictor.stages[-1], self._rows, {}, np.arange(len(table))[:, None])
        self._rates = {
            "kwh": table["measured_kw"].to_numpy(),
            "km": table["speed_ms"].fillna(0).to_numpy() * 3.6,
            "extra_force": table["predicted_kw"].to_numpy() - road_kw,
            "unexplained": (table["measured_kw"] - table["predicted_kw"]).to_numpy(),
        }
        self._hours = table["dt_s"].to_numpy() / 3600
        self._trip, self._ids = pd.factorize(table["trip_id"])
        self._block = self._trip * 10**9 + table["time"].to_numpy() // _BLOCK_S
        sums = {name: np.bincount(self._trip, rate * self._hours) for name, rate in self._rates.items()}
        self._totals = pd.DataFrame(sums | {"hours": np.bincount(self._trip, self._hours)}, index=self._ids)

    def explain(self, wanted: set[str], most: int) -> list[dict[str, Any]]:
        """Explain the trips `wanted`, or with none, the `most` that are most unusual.

        Returns:
            For each trip: its distance, its measured and usual energy, the reference's trips and kWh/km, `reasons_kwh`
            that add up to the difference, and `uncertainty_kwh`, the half-width of each one's 95% interval.
        """
        fleet = self._totals[self._ids.isin(self._usual)].sum()
        if not fleet["km"] > 0:
            return []
        excess_kwh = self._totals["kwh"] - self._totals["km"] * fleet["kwh"] / fleet["km"]
        ranked = excess_kwh[self._ids.isin(wanted or self._usual)].abs().sort_values(ascending=False, kind="stable")
        return [self._explain(trip_id) for trip_id in ranked.index[: len(wanted) or most]]

    def _explain(self, trip_id: str) -> dict[str, Any]:
        others, trip = self._ids.isin(self._usual - {trip_id}), self._totals.loc[trip_id]
        fleet = self._totals[others].sum() if others.any() else trip
        rate = fleet["kwh"] / fleet["km"]
        reasons, uncertainty = dict.fromkeys(_REASONS, 0.0), dict.fromkeys(_REASONS, 0.0)
        if others.any():
            own = self._sample(self._trip == self._ids.get_loc(trip_id))
            reference = np.random.default_rng(0).permutation(self._sample(others[self._trip]))
            by_pair = {name: kw * trip["hours"] for name, kw in self._shapley_kw(reference, own).items()}
            reasons |= {name: kwh.mean() for name, kwh in by_pair.items()}
            for name in ("extra_force", "unexplained"):
                reasons[name] = trip[name] - fleet[name] * trip["hours"] / fleet["hours"]
                by_pair[name] = -self._rates[name][reference] * trip["hours"]
            # Driving also takes the effect of pace: a slow trip runs its heater for longer over the same road.
            reasons["driving"] += trip["kwh"] - trip["km"] * rate - sum(reasons.values())
            beyond_rate_kw = self._rates["kwh"][reference] - rate * self._rates["km"][reference]
            by_pair["driving"] -= beyond_rate_kw * trip["km"] * fleet["hours"] / fleet["km"] + sum(by_pair.values())
            uncertainty = {name: _half_width(kwh, self._block[reference]) for name, kwh in by_pair.items()}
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

    def _sample(self, mask: Array) -> Array:
        """Rows at even steps of time."""
        rows = np.flatnonzero(mask)
        elapsed = self._hours[rows].cumsum()
        return rows[np.searchsorted(elapsed, (np.arange(_PAIRS) + 0.5) / _PAIRS * elapsed[-1])]

    def _shapley_kw(self, reference: Array, own: Array) -> dict[str, Array]:
        """For each pair of rows, each factor's exact Shapley value of the difference in power."""
        pairs, count = np.array([reference, own]), len(_FACTORS)
        values = np.zeros((count, len(own)))
        for sides in product((0, 1), repeat=count):
            kw = mixed_power_kw(self._predictor, self._predictor.stages[-1], self._rows, _FACTORS, pairs[list(sides)].T)
            for factor, is_own in enumerate(sides):
                values[factor] += (kw if is_own else -kw) / (count * comb(count - 1, sum(sides) - is_own))
        return dict(zip(_FACTORS, values, strict=True))


def _half_width(values: Array, blocks: Array) -> float:
    """Of the 95% interval of the mean of `values`, which are alike within `blocks`."""
    _, block = np.unique(blocks, return_inverse=True)
    if not block.max():  # One block cannot show the scatter between blocks, which is at most that of the values.
        return float(_Z_95 * values.std())
    sums = np.bincount(block, values - values.mean())
    return float(_Z_95 * np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(values))

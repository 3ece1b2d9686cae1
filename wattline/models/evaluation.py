"""Accuracy, added up a batch at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.features.rows import CHARGING, MODES
from wattline.models.predictor import MODELS

SCORED = (*MODELS, "adapted")


class Scorecard:
    """Running errors in power, by model and operating mode, over the measured readings off the charger."""

    def __init__(self) -> None:
        # By mode: the count, the sums of power and of its square, and how many lay within their interval.
        self._measured = np.zeros((4, CHARGING))
        # By model and mode: the sums of the error, of its size and of its square.
        self._errors = np.zeros((len(SCORED), 3, CHARGING))

    @property
    def readings(self) -> int:
        """How many readings have been scored."""
        return int(self._measured[0].sum())

    def add(self, power: Mapping[str, Array], mode: Array, chosen: Array) -> None:
        """Score a batch.

        Args:
            power: Columns of the `power` output.
            mode: Each row's operating mode, as an index into `MODES`.
            chosen: A mask of the rows to count.
        """
        rows = np.flatnonzero(chosen & (mode != CHARGING) & np.isfinite(power["measured_kw"]))
        measured, mode = power["measured_kw"][rows], mode[rows]

        def sums(*weights: Array) -> Array:
            return np.array([np.bincount(mode, weight, CHARGING) for weight in weights])

        inside = (power["lower_kw"][rows] <= measured) & (measured <= power["upper_kw"][rows])
        self._measured += sums(np.ones(len(rows)), measured, measured**2, inside)
        for index, model in enumerate(SCORED):
            error = power[f"{model}_kw"][rows] - measured
            self._errors[index] += sums(error, np.abs(error), error**2)

    def as_dict(self) -> dict[str, Any]:
        """Each model's RMSE, MAE, bias and R², and the interval's coverage: overall, and under `by_mode`."""
        by_mode = {MODES[mode]: self._scores([mode]) for mode in range(CHARGING) if self._measured[0, mode]}
        return self._scores(list(range(CHARGING))) | {"by_mode": by_mode}

    def _scores(self, modes: list[int]) -> dict[str, Any]:
        count, total, squares, inside = self._measured[:, modes].sum(axis=1).tolist()
        if not count:
            return {"readings": 0, "interval_coverage": None, "models": {}}
        spread = squares - total**2 / count
        models = {
            model: {
                "rmse_kw": (squared / count) ** 0.5,
                "mae_kw": size / count,
                "bias_kw": error / count,
                "r2": 1 - squared / spread if spread > 1e-9 else None,
            }
            for model, (error, size, squared) in zip(
                SCORED, self._errors[:, :, modes].sum(axis=2).tolist(), strict=True
            )
        }
        return {"readings": int(count), "interval_coverage": inside / count, "models": models}


def is_scorable(trip: Any) -> bool:
    """Whether `trip` was measured throughout and is at least a kilometre long, so that a percentage error is fair."""
    return trip.coverage >= 0.99 and trip.distance_km >= 1 and abs(trip.measured_kwh) > 0.01


def trip_errors(trips: Iterable[Any]) -> dict[str, Any]:
    """How many of `trips` are scorable, and the mean absolute percentage error in their energy, by model."""
    scored = list(filter(is_scorable, trips))
    errors = {
        f"{model}_error_pct": float(
            np.mean([100 * abs(getattr(trip, f"{model}_kwh") / trip.measured_kwh - 1) for trip in scored])
        )
        if scored
        else None
        for model in ("predicted", "physics")
    }
    return {"count": len(scored), **errors}

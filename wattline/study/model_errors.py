"""Models' errors on a replay's readings: sums that cover every reading, and rows for what sums cannot give."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from wattline.io.times import DAY_S, to_local
from wattline.models.evaluation import SCORED
from wattline.schemas.batch import Batch
from wattline.study.readings import ReadingSample, Totals, readings_in
from wattline.study.scores import relative_errors, scores_from

BLOCK_S = 600
"""The blocks of the t-test. Chosen to span several stops, so that neighbouring blocks are nearly independent."""
_GROUPS = ["vehicle_id", "trip_id", "seen", "day", "rest_day", "period", "mode_code"]
"""All that scores are broken down by."""


@dataclass
class ModelErrors:
    """Readings, in which a model is a column `NAME_kw`."""

    rows: pd.DataFrame
    """All of them, or a sample of whole blocks of `BLOCK_S`."""
    sums: pd.DataFrame
    """Over all of them, with a row for each vehicle, trip, local day, period and mode."""

    @classmethod
    def of(cls, rows: pd.DataFrame, models: Iterable[str]) -> Self:
        """The errors of these `models` on just these `rows`."""
        return cls(rows, _sums(rows, models).reset_index())

    def __len__(self) -> int:
        return int(self.sums["readings"].sum())

    def among(self, column: str, values: Collection[Any]) -> Self:
        """The readings whose `column`, which is one that the sums are grouped by, has one of these `values`."""
        # Without the features, which would be most of the copy.
        rows = self.rows[[name for name in self.rows if name in _GROUPS or name.endswith("_kw")]]
        return type(self)(rows[rows[column].isin(values)], self.sums[self.sums[column].isin(values)])

    def values(self, column: str) -> list[Any]:
        """The distinct values of such a `column`, in order."""
        return sorted(self.sums[column].unique().tolist())

    def scored(self, models: Iterable[str]) -> dict[str, Any]:
        """The count of readings, and the scores of each of `models` on them."""
        mean = (self.sums.drop(columns=_GROUPS).sum() / len(self)).to_dict()
        variance, measured_kw = mean["measured_square"] - mean["measured"] ** 2, self.rows["measured_kw"].to_numpy()
        variance *= variance > 1e-9 * mean["measured_square"]  # What is left of a constant is rounding.
        scores = {}
        for name in models:
            bias, mae, mse = (mean[f"{name}_{moment}"] for moment in ("error", "size", "square"))
            relative = relative_errors(measured_kw, self.rows[f"{name}_kw"].to_numpy())
            scores[name] = scores_from(bias, mae, mse, variance, relative)
        return {"readings": len(self), "models": scores}

    def by_trip(self) -> pd.DataFrame:
        """The sums for each trip, by its id."""
        return self.sums.drop(columns=_GROUPS).groupby(self.sums["trip_id"]).sum()


class ErrorSink:
    """A sink that gathers the bundle's errors, with local days in the time `zone`."""

    def __init__(self, zone: str) -> None:
        # Apart, so that neither kind can crowd the other out.
        self._zone, self._totals, self._samples = zone, Totals(), [ReadingSample(BLOCK_S) for _ in range(2)]

    def write(self, output: Batch) -> None:
        """Take the readings of one batch of `output`."""
        if readings := readings_in(output):
            readings["day"] = to_local(readings["time"], self._zone) // DAY_S
            self._totals.add(_sums(pd.DataFrame(readings, copy=False), SCORED))
            for is_seen, sample in enumerate(self._samples):
                sample.add(readings, readings["seen"] == is_seen)

    def unseen_and_seen(self) -> tuple[ModelErrors, ModelErrors]:
        """The errors on readings that the bundle was not trained on, and on those that it was. Call it once."""
        sums = self._totals.table().reset_index()
        unseen, seen = (
            ModelErrors(sample.table(), sums[sums["seen"] == is_seen]) for is_seen, sample in enumerate(self._samples)
        )
        return unseen, seen


def _sums(rows: pd.DataFrame, models: Iterable[str]) -> pd.DataFrame:
    measured_kw, dt_s = rows["measured_kw"].to_numpy(), rows["dt_s"].to_numpy()
    terms = {"readings": np.ones(len(rows)), "distance_m": rows["speed_ms"].to_numpy() * dt_s}
    terms |= {"measured": measured_kw, "measured_square": measured_kw**2, "measured_kj": measured_kw * dt_s}
    for name in models:
        error = rows[f"{name}_kw"].to_numpy() - measured_kw
        terms |= {f"{name}_error": error, f"{name}_size": np.abs(error), f"{name}_square": error**2}
        terms[f"{name}_error_kj"] = error * dt_s
    keys = [rows[name] for name in _GROUPS]
    return pd.DataFrame(terms, rows.index, copy=False).groupby(keys, dropna=False).sum()

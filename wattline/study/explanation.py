"""SHAP values for a whole bundle, physics and trees together: for seconds in kW, and for trips in kWh.

Inputs that belong together, such as torque and its change, are one player.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from wattline.arrays import Array
from wattline.features.calendar import WEATHER_FEATURES
from wattline.features.rows import Features, take
from wattline.io.times import as_stamp
from wattline.models.predictor import Predictor, Stage
from wattline.study.readings import features_of
from wattline.study.shapley import shapley

Players = Mapping[str, tuple[str, ...]]

_ACCELERATION = ("accel_ms2", "speed_change_ms2", "jerk_ms3")
_CALENDAR = ("period", "rest_day")
# Each is named after its first column, which is the one that plots show.
_INPUTS: Players = {
    columns[0]: columns
    for columns in (
        ("motor_torque_nm", "torque_change_nm"),
        ("traction_force_n", "force_change_n"),
        ("motor_speed_rpm", "rpm_change"),
        ("speed_ms", "standing_s"),
        _ACCELERATION,
        ("ambient_temp_c", *WEATHER_FEATURES),
        _CALENDAR,
        *((name,) for name in ("grade", "passengers", "cabin_temp_c", "heating_kw", "running_s")),
    )
}
# Torque would explain every trip and say nothing, so trips are explained by what calls for torque.
_TRIP_FACTORS: Players = {
    "driving": ("speed_ms", "standing_s", "motor_speed_rpm", *_ACCELERATION),
    "hills": ("grade",),
    "passengers": ("passengers",),
    "climate": ("ambient_temp_c", "cabin_temp_c", "heating_kw", "running_s", *WEATHER_FEATURES),
    "calendar": _CALENDAR,
}
_EXPLAINED, _BACKGROUND = 300, 20
"""Readings to explain, and to take the baseline from. Chosen to keep exact SHAP values to seconds."""
_MAX_TRIP_ROWS = 20_000
"""Chosen to bound the time that a long trip takes."""


@dataclass
class Explainer:
    """Explains a `predictor` on a `table` of readings from `Readings.table`."""

    predictor: Predictor
    table: pd.DataFrame

    def __post_init__(self) -> None:
        self._rows = features_of(self.table)
        self._random = np.random.default_rng(0)

    def seconds(self, chosen: int | None) -> dict[str, Any]:
        """SHAP values in kW for a sample of readings, and for the row `chosen`, or else that of the most power."""
        inputs = self.predictor.inputs
        for stage in self.predictor.stages:
            can_score = inputs.suffice(self._rows, stage.effort)
            if can_score.mean() >= 0.5 if chosen is None else can_score[chosen]:
                break
        usable = np.flatnonzero(can_score)
        if chosen is None:
            chosen = int(usable[self.table["measured_kw"].to_numpy()[usable].argmax()])
        explained = np.append(self._random.permutation(usable)[:_EXPLAINED], chosen)
        by_power = usable[np.argsort(self.table["predicted_kw"].to_numpy()[usable])]
        background = by_power[((np.arange(_BACKGROUND) + 0.5) / _BACKGROUND * len(usable)).astype(int)]
        players = self._influential(stage, _INPUTS, explained)
        baseline_kw, values = shapley(lambda rows: self._power_kw(stage, players, rows), players, background, explained)

        shown = inputs.filled(take(self._rows, explained), stage.effort)
        ranked = sorted(players, key=lambda name: -np.abs(values[name][:-1]).mean())
        second = self.table.iloc[chosen]
        return {
            "driven_by": stage.name,
            "baseline_kw": baseline_kw,
            "importance_kw": {name: float(np.abs(values[name][:-1]).mean()) for name in ranked},
            "sample": {
                name: {"value": shown[name][:-1].round(4).tolist(), "shap_kw": values[name][:-1].round(3).tolist()}
                for name in ranked
            },
            "second": {
                "vehicle_id": second["vehicle_id"],
                "time": as_stamp(second["time"]),
                **{name: float(second[name]) for name in ("measured_kw", "predicted_kw")},
                "values": {name: float(shown[name][-1]) for name in ranked},
                "shap_kw": {name: float(values[name][-1]) for name in ranked},
            },
        }

    def trips(self, usual: set[str], wanted: set[str] | None, most: int) -> list[dict[str, Any]]:
        """Explain why trips used more or less energy than usual.

        Args:
            usual: The ids of the trips whose kWh/km is the baseline.
            wanted: The ids of those to explain. With none, the most unusual are.
            most: How many to explain when none is wanted.

        Returns:
            For each trip, its distance, its measured and usual energy, and `reasons_kwh` that add up to the difference.
        """
        table, road_stage = self.table, self.predictor.stages[-1]
        road_kw = self._power_kw(road_stage, {}, np.arange(len(table))[:, None])
        hours = table["dt_s"] / 3600
        parts = {
            "kwh": table["measured_kw"] * hours,
            "km": table["speed_ms"] * 3.6 * hours,
            "hours": hours,
            "extra_force": (table["predicted_kw"] - road_kw) * hours,
            "unexplained": (table["measured_kw"] - table["predicted_kw"]) * hours,
        }
        totals = pd.DataFrame(parts).groupby(table["trip_id"]).sum()
        fleet = totals[totals.index.isin(usual)].sum()
        if not fleet["km"] > 0:
            return []
        totals["usual_kwh"] = totals["km"] * fleet["kwh"] / fleet["km"]
        excess_kwh = (totals["kwh"] - totals["usual_kwh"])[totals.index.isin(wanted or usual)]
        ordinary, rows_of = np.flatnonzero(table["trip_id"].isin(usual)), table.groupby("trip_id").indices

        explained = []
        for trip_id in excess_kwh.abs().sort_values(ascending=False).index[: len(wanted) if wanted else most]:
            trip = totals.loc[trip_id]
            reasons = {name: kw * trip["hours"] for name, kw in self._trip_factors(rows_of[trip_id], ordinary).items()}
            for name in ("extra_force", "unexplained"):
                reasons[name] = trip[name] - fleet[name] * trip["hours"] / fleet["hours"]
            # Driving also takes the effect of pace: a slow trip runs its heater for longer over the same road.
            reasons["driving"] += excess_kwh[trip_id] - sum(reasons.values())
            figures = {"distance_km": trip["km"], "measured_kwh": trip["kwh"], "usual_kwh": trip["usual_kwh"]}
            explained.append({"trip_id": trip_id, **_plain(figures), "reasons_kwh": _plain(reasons)})
        return explained

    def _trip_factors(self, own: Array, ordinary: Array) -> dict[str, float]:
        """Each factor's share of the mean power in the rows `own`, against the rows `ordinary`."""
        own = np.resize(self._random.permutation(own), min(len(own) * 4, _MAX_TRIP_ROWS))
        pairs = np.array([self._random.choice(ordinary, len(own)), own])
        stage = self.predictor.stages[-1]

        def mean_kw(sides: Array) -> Array:
            return np.array([self._power_kw(stage, _TRIP_FACTORS, pairs[side.astype(int)].T).mean() for side in sides])

        _, values = shapley(mean_kw, _TRIP_FACTORS, np.zeros(1), np.ones(1))
        return {name: float(value[0]) for name, value in values.items()}

    def _power_kw(self, stage: Stage, players: Players, numbers: Array) -> Array:
        """Predict from row `numbers`, which has a row for each prediction and a column for each player."""
        numbers = numbers.astype(np.int64)
        source = {column: index for index, columns in enumerate(players.values()) for column in columns}
        rows: Features = {name: values[numbers[:, source.get(name, 0)]] for name, values in self._rows.items()}
        return self.predictor.score(stage, self.predictor.inputs.filled(rows, stage.effort))["predicted"]

    def _influential(self, stage: Stage, players: Players, rows: Array) -> Players:
        unchanged = np.repeat(rows[:, None], len(players), axis=1)
        usual_kw, kept = self._power_kw(stage, players, unchanged), {}
        for index, (name, columns) in enumerate(players.items()):
            swapped = unchanged.copy()
            swapped[:, index] = rows[::-1]
            if not np.array_equal(self._power_kw(stage, players, swapped), usual_kw):
                kept[name] = columns
        return kept or {"speed_ms": players["speed_ms"]}


def _plain(numbers: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in numbers.items()}

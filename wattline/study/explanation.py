"""SHAP values for a whole bundle, physics and trees together, for single seconds.

Inputs that belong together, such as torque and its change, are one player.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from wattline.arrays import Array
from wattline.features.calendar import WEATHER_FEATURES
from wattline.features.rows import AHEAD_FEATURES, OPTIONAL_SIGNALS, take
from wattline.io.times import as_stamp
from wattline.models.predictor import Predictor, Stage
from wattline.study.readings import features_of, mixed_power_kw
from wattline.study.shapley import shapley

Players = Mapping[str, tuple[str, ...]]

# Each is named after its first column, which is the one that plots show.
_INPUTS: Players = {
    columns[0]: columns
    for columns in (
        ("motor_torque_nm", "torque_change_nm"),
        ("traction_force_n", "force_change_n"),
        ("motor_speed_rpm", "rpm_change"),
        ("speed_ms", "standing_s", "doors_open", "ignition"),
        ("accel_ms2", "speed_change_ms2", "jerk_ms3", *AHEAD_FEATURES, "brake"),
        ("ambient_temp_c", *WEATHER_FEATURES),
        ("period", "rest_day"),
        *((name,) for name in ("grade", "passengers", "cabin_temp_c", "running_s", *OPTIONAL_SIGNALS)),
    )
}
_EXPLAINED, _BACKGROUND = 300, 20
"""Readings to explain, and to take the baseline from. Chosen to keep exact SHAP values to seconds."""


@dataclass
class Explainer:
    """Explains a `predictor` on a `table` of readings from `ReadingSample.table`."""

    predictor: Predictor
    table: pd.DataFrame

    def __post_init__(self) -> None:
        self._rows = features_of(self.table)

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
        explained = np.append(np.random.default_rng(0).permutation(usable)[:_EXPLAINED], chosen)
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

    def _power_kw(self, stage: Stage, players: Players, numbers: Array) -> Array:
        return mixed_power_kw(self.predictor, stage, self._rows, players, numbers)

    def _influential(self, stage: Stage, players: Players, rows: Array) -> Players:
        unchanged = np.repeat(rows[:, None], len(players), axis=1)
        usual_kw, kept = self._power_kw(stage, players, unchanged), {}
        for index, (name, columns) in enumerate(players.items()):
            swapped = unchanged.copy()
            swapped[:, index] = rows[::-1]
            if not np.array_equal(self._power_kw(stage, players, swapped), usual_kw):
                kept[name] = columns
        return kept or {"speed_ms": players["speed_ms"]}

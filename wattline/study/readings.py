"""A replay's measured readings in one table, each with its predictions and what they were made from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from wattline.arrays import Array
from wattline.features.rows import CHARGING, FEATURES, Features
from wattline.models.evaluation import SCORED
from wattline.models.predictor import Predictor, Stage
from wattline.schemas.batch import Batch
from wattline.schemas.flags import Flag

_KEPT = ("vehicle_id", "trip_id", "model", "dt_s", "mode_code", "measured_kw", *(f"{name}_kw" for name in SCORED))


class Readings:
    """A sink that collects the measured readings off the charger."""

    def __init__(self) -> None:
        self._parts: list[pd.DataFrame] = []

    def write(self, output: Batch) -> None:
        """Keep the readings of one batch of `output`."""
        if not (power := output.columns.get("power")):
            return
        columns = {name: power[name] for name in _KEPT} | {name: output.features[name] for name in FEATURES}
        columns |= {"time": power["time"].astype(float), "seen": power["flag_bits"] & Flag.seen_in_training.value > 0}
        usable = np.isfinite(power["measured_kw"]) & (power["mode_code"] != CHARGING)
        self._parts.append(pd.DataFrame({name: values[usable] for name, values in columns.items()}))

    def table(self) -> pd.DataFrame:
        """All that were kept, in time order. It can be called only once."""
        parts, self._parts = self._parts, []
        return pd.concat(parts).sort_values(["time", "vehicle_id"], ignore_index=True)


def features_of(table: pd.DataFrame) -> Features:
    """The feature columns of a `table` of readings."""
    return {name: table[name].to_numpy() for name in FEATURES}


def mixed_power_kw(
    predictor: Predictor, stage: Stage, rows: Features, players: Mapping[str, tuple[str, ...]], numbers: Array
) -> Array:
    """Predict from readings that are pieced together, as Shapley values need.

    Args:
        predictor: The model.
        stage: The one of its stages to use.
        rows: The features of every reading.
        players: Groups of columns. The first also has any that none names.
        numbers: For each prediction, the reading that each player's columns come from.
    """
    numbers = numbers.astype(np.int64)
    source = {column: index for index, columns in enumerate(players.values()) for column in columns}
    mixed = {name: values[numbers[:, source.get(name, 0)]] for name, values in rows.items()}
    return predictor.score(stage, predictor.inputs.filled(mixed, stage.effort))["predicted"]

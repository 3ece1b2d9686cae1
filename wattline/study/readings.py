"""A replay's measured readings as tables, each with its predictions and what they were made from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from wattline.arrays import Array, Columns
from wattline.features.rows import CHARGING, FEATURES, Features, take
from wattline.models.evaluation import SCORED
from wattline.models.predictor import Predictor, Stage
from wattline.models.sampling import Sampler, draws
from wattline.schemas.batch import Batch
from wattline.schemas.flags import Flag

MAX_READINGS = 400_000
"""In one table. Chosen to bound memory, at about 150 MB."""
_KEPT = ("vehicle_id", "trip_id", "model", "dt_s", "mode_code", "measured_kw", *(f"{name}_kw" for name in SCORED))


def readings_in(output: Batch) -> Columns:
    """The columns of the measured readings off the charger in one batch of `output`. With no power, there are none."""
    if not (power := output.columns.get("power")):
        return {}
    columns = {name: power[name] for name in _KEPT} | {name: output.features[name] for name in FEATURES}
    columns |= {"time": power["time"].astype(float), "seen": power["flag_bits"] & Flag.seen_in_training.value > 0}
    usable = np.isfinite(power["measured_kw"]) & (power["mode_code"] != CHARGING)
    return columns if usable.all() else take(columns, usable)


class ReadingSample:
    """Gathers readings. Of more than `MAX_READINGS` it keeps a uniform sample, in whole stretches of `span_s`."""

    def __init__(self, span_s: int = 1) -> None:
        self._span_s, self._sampler = span_s, Sampler(MAX_READINGS)

    @property
    def is_whole(self) -> bool:
        """Whether it keeps every reading that it has been given."""
        return self._sampler.is_whole

    def add(self, readings: Columns, chosen: Array | None = None) -> None:
        """Offer these `readings`, or those in the mask `chosen`."""
        self._sampler.add(readings, draws(readings["vehicle_id"], readings["time"], self._span_s), chosen)

    def table(self) -> pd.DataFrame:
        """All that were kept, in time order. It can be called only once."""
        columns = self._sampler.columns()
        order = np.lexsort((pd.factorize(columns["vehicle_id"], sort=True)[0], columns["time"]))
        return pd.DataFrame({name: columns.pop(name)[order] for name in list(columns)}, copy=False)


class Totals:
    """Adds up tables of sums, each of which has a row for each group in its index."""

    def __init__(self) -> None:
        self._parts: list[pd.DataFrame] = []

    def add(self, sums: pd.DataFrame) -> None:
        """Add the `sums` of one batch."""
        self._parts.append(sums)
        # Only once the later parts outweigh the first, so that the time taken stays linear.
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]):
            self._parts = [self.table()]

    def table(self) -> pd.DataFrame:
        """A row for each group, with its sums so far."""
        parts = pd.concat(self._parts)
        return parts.groupby(level=parts.index.names, dropna=False).sum()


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

"""What an explanation keeps of a replay: a sample of readings, the second to explain, and every trip's totals."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from wattline.arrays import Array, Columns
from wattline.features.rows import take
from wattline.models.bundle import Bundle
from wattline.schemas.batch import Batch
from wattline.study.readings import ReadingSample, Totals, readings_in
from wattline.study.trip_reasons import trip_totals


@dataclass
class ExplainedReadings:
    """A sink for the readings that a `bundle` predicted.

    Whatever the sample, it keeps the readings at the Unix `time`, or with none, that of the most power. With a
    `vehicle`, those are that one's.
    """

    bundle: Bundle
    time: float | None
    vehicle: str | None
    sample: ReadingSample = field(default_factory=ReadingSample)
    trips: Totals = field(default_factory=Totals)
    """Of `trip_totals`."""
    vehicles: set[str] = field(default_factory=set)
    """The ids of all that have a reading."""
    seconds: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The readings that were asked for."""

    def write(self, output: Batch) -> None:
        """Take the readings of one batch of `output`."""
        readings = readings_in(output)
        if not readings or not (own := readings["model"] == self.bundle.id).any():
            return
        readings = readings if own.all() else take(readings, own)
        self.sample.add(readings)
        self.trips.add(trip_totals(self.bundle.predictor, readings))
        self.vehicles.update(readings["vehicle_id"])
        if len(rows := self._asked_for(readings)):
            self.seconds = pd.concat([self.seconds, pd.DataFrame(take(readings, rows))], ignore_index=True)
        if len(rows) and self.time is None:
            self.seconds = self.seconds.sort_values(
                ["measured_kw", "time", "vehicle_id"], ascending=[False, True, True]
            )[:1]

    def _asked_for(self, readings: Columns) -> Array:
        time, power_kw = readings["time"], readings["measured_kw"]
        asked = np.ones(len(time), bool) if self.vehicle is None else readings["vehicle_id"] == self.vehicle
        if self.time is None:
            return np.flatnonzero(asked & (power_kw == power_kw.max(initial=-np.inf, where=asked)))
        return np.flatnonzero(asked & (time - readings["dt_s"] < self.time) & (self.time <= time))


def readings_of_trips(outputs: Iterable[Batch], trips: Collection[str]) -> pd.DataFrame:
    """The table of the readings among `outputs` that belong to the `trips` with these ids."""
    sample = ReadingSample()
    for readings in filter(None, map(readings_in, outputs)):
        sample.add(readings, pd.Series(readings["trip_id"]).isin(trips).to_numpy())
    return sample.table()

"""The inputs that a table's columns give. A time gives a calendar, and each later time a duration."""

from collections.abc import Mapping
from typing import Literal

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.io.times import DAY_S, to_local

Inputs = dict[str, Array]
"""Floats, with NaN for what is missing; or words, with ''."""

TRIP_COLUMNS = ("start", "end", "distance_km", "climb_m", "ambient_temp_c", "route_id", "vehicle_id")
"""What a timetable and a weather forecast say of a trip in Wattline's trips.csv."""
SESSION_COLUMNS = ("start", "soc_start_pct", "vehicle_id")
"""What is known at plug-in of a session in Wattline's sessions.csv."""


class InputColumn(msgspec.Struct, frozen=True):
    """A column of a table that a learner uses, and how it is read."""

    name: str
    kind: Literal["number", "duration", "time", "category"]
    after: str | None = None
    """For a time: the column with the start of its row, unless it is that."""

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs that it gives."""
        if self.kind != "time":
            return [self.name]
        return [f"{self.name}: {part}" for part in (["hours later"] if self.after else ["hour", "weekday", "month"])]


def derive(columns: list[InputColumn], values: Mapping[str, Array], zone: str) -> Inputs:
    """The inputs that these `columns` give, from their `values` by name. Calendars are in the time `zone`."""
    inputs: Inputs = {}
    for column in columns:
        own = values[column.name]
        parts = [own]
        if column.kind == "time":
            parts = [(own - values[column.after]) / 3600] if column.after else _calendar(own, zone)
        inputs |= dict(zip(column.inputs, parts, strict=True))
    return inputs


def _calendar(seconds: Array, zone: str) -> list[Array]:
    days, time_of_day = np.divmod(to_local(np.nan_to_num(seconds), zone), DAY_S)
    month = days.astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64) % 12 + 1
    return [np.where(np.isnan(seconds), np.nan, part) for part in (time_of_day // 3600, (days + 3) % 7, month)]


def is_number(values: Array) -> bool:
    """Whether `values` are numbers, and not words."""
    return values.dtype != object


def take(inputs: Inputs, rows: Array | slice) -> Inputs:
    """The `inputs` at these `rows`."""
    return {name: values[rows] for name, values in inputs.items()}

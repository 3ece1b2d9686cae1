"""What the engine gives out. Files and topics have the same fields, which are declared here."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from wattline.charging.request import Request
from wattline.fields import Flags, Model, Revision, Time, about, one_of
from wattline.kernels import Array
from wattline.telemetry.records import Rejection

FORMAT = 1

Columns = dict[str, Array]


class Power(msgspec.Struct, gc=False):
    """One reading of one vehicle. It covers the dt_s seconds that end one second after its time."""

    vehicle_id: str
    time: Time
    dt_s: float
    trip_id: Annotated[str, about("The trip, idle spell or charging session that it belongs to")]
    mode: Literal["driving", "regenerating", "standing", "charging"]
    measured_kw: Annotated[float | None, about("Discharge is positive")]
    predicted_kw: Annotated[float, about("The vehicle's own demand, predicted without the meter")]
    physics_kw: float
    lightgbm_kw: float
    xgboost_kw: float
    lower_kw: Annotated[float, about("With upper_kw, the range that holds 95% of measurements")]
    upper_kw: float
    adapted_kw: Annotated[float, about("predicted_kw, corrected by measurements at least 60 s old")]
    grade: Annotated[float | None, about("Rise over run in the direction of travel")]
    speed_kmh: float | None
    latitude: float | None
    longitude: float | None
    flags: Flags
    model: Model


class Segment(msgspec.Struct, gc=False):
    """A trip, an idle spell or a charging session, with its totals so far."""

    vehicle_id: str
    trip_id: str
    revision: Revision
    closed: bool
    kind: Literal["trip", "idle", "charging"]
    start: Time
    end: Annotated[Time, about("The end of its last second")]
    arrived: Annotated[Time | None, about("When the vehicle last moved")]
    route_id: str | None
    distance_km: float
    climb_m: Annotated[float, about("Height gained less height lost, where the grade is known")]
    ambient_temp_c: float | None
    measured_kwh: Annotated[float | None, about("Over the measured seconds only")]
    predicted_kwh: float
    physics_kwh: float
    energy_kwh: Annotated[float, about("The best estimate; the sum of the next four")]
    traction_kwh: float
    regeneration_kwh: Annotated[float, about("Zero or negative")]
    standstill_kwh: float
    charging_kwh: Annotated[float, about("Negative into the battery")]
    estimated_km: Annotated[float, about("The part of distance_km that the odometer shows inside gaps")]
    estimated_kwh: Annotated[float, about("The part of energy_kwh that is estimated for gaps")]
    coverage: Annotated[float, about("The share of its duration that has measured power")]
    soc_start_pct: float | None
    soc_end_pct: float | None
    superseded_by: Annotated[str | None, about("What late data merged it into; its own totals are then zero")]
    flags: Flags
    model: Model


class Drift(msgspec.Struct, gc=False):
    """A vehicle, or the whole fleet, has begun or ceased to use other than what is predicted."""

    vehicle_id: Annotated[str | None, about("Null for the fleet")]
    time: Time
    scope: Annotated[str, one_of("vehicle", "fleet")]
    kind: Annotated[str, one_of("load", "gain", "drag", "frozen")]
    event: Annotated[str, one_of("raised", "cleared")]
    size_kw: Annotated[float | None, about("What it adds to the mean power in service")]
    size_pct: Annotated[float | None, about("Of the mean power in service")]
    likely_cause: str | None
    model: Model


ROW_TYPES: dict[str, Any] = {
    "power": Power,
    "trips": Segment,
    "stops": Segment,
}


@dataclass
class Output:
    tables: dict[str, Columns] = field(default_factory=dict)
    """By the names in `ROW_TYPES`; one with no rows is left out. They may hold further columns."""
    features: Columns = field(default_factory=dict)
    """What each row of power was predicted from."""
    summaries: dict[str, Columns] = field(default_factory=dict)
    """For the fleet stage, by the names in `SUMMARY_TYPES`."""
    drift: list[Drift] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)

    def add(self, name: str, columns: Columns) -> None:
        if len(columns["vehicle_id"]):
            self.tables[name] = columns

    def rows(self, name: str, last_by: str | None = None) -> list[Any]:
        """A table's rows, or only the last for each value of the column `last_by`."""
        if name not in self.tables:
            return []
        row_type, columns = ROW_TYPES[name], self.tables[name]
        if last_by:
            last = list({key: row for row, key in enumerate(columns[last_by].tolist())}.values())
            columns = {column: values[last] for column, values in columns.items()}
        return as_rows(row_type, columns)


def as_rows(row_type: Any, columns: Columns) -> list[Any]:
    return list(map(row_type, *(_as_list(columns[column]) for column in row_type.__struct_fields__)))


def known(values: Array) -> Array:
    """With None for NaN, which is what a reader of the JSON will see."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None))


def as_times(seconds: Array) -> Array:
    return np.where(np.isfinite(seconds), seconds, np.iinfo(np.int64).min).astype(np.int64).view("M8[s]")


def _as_list(column: Array) -> list[Any]:
    if column.dtype.kind != "M":
        return column.tolist()
    seconds = column.view(np.int64).tolist()
    distinct = list(set(seconds))
    texts = np.datetime_as_string(np.array(distinct).view("M8[s]"), timezone="UTC").tolist()
    text_of = {second: None if text == "NaT" else text for second, text in zip(distinct, texts, strict=True)}
    return list(map(text_of.__getitem__, seconds))


def json_schemas() -> dict[str, dict[str, Any]]:
    row_types = {**ROW_TYPES, "drift": Drift, "charging": Request, "rejected": Rejection}
    return {name: msgspec.json.schema(row_type) for name, row_type in row_types.items()}

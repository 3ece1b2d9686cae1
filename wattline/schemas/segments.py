"""Trips, idle spells and charging sessions."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from wattline.schemas.fields import Flags, Model, Revision, Time, about

IS_TOTAL = "total"
"""Marks a field as a sum over a segment's seconds, which gives it a place in the stored state."""
Total = Annotated[float, IS_TOTAL]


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
    distance_km: Annotated[Total, about("By the odometer where that can be trusted, and otherwise by speed")]
    climb_m: Annotated[Total, about("Height gained less height lost, where the grade is known")]
    ambient_temp_c: float | None
    measured_kwh: Annotated[float | None, IS_TOTAL, about("Over the measured seconds only")]
    predicted_kwh: Total
    physics_kwh: Total
    energy_kwh: Annotated[float, about("The best estimate; the sum of the next four")]
    traction_kwh: Total
    regeneration_kwh: Annotated[Total, about("Zero or negative")]
    standstill_kwh: Total
    charging_kwh: Annotated[Total, about("Negative into the battery")]
    estimated_km: Annotated[Total, about("The part of distance_km that is estimated for gaps")]
    estimated_kwh: Annotated[Total, about("The part of energy_kwh that is estimated for gaps")]
    coverage: Annotated[float, about("The share of its duration that has measured power")]
    soc_start_pct: float | None
    soc_end_pct: float | None
    superseded_by: Annotated[str | None, about("What it was merged into; its own totals are then zero")]
    flags: Flags
    model: Model
    auxiliary_kwh: Annotated[Total, about("Heating, cooling and all else but the drivetrain, outside gaps")] = 0
    uncertainty_kwh: Annotated[
        float | None, about("energy_kwh is within this of what the meter would have shown, 19 times in 20")
    ] = None

    @property
    def category(self) -> str:
        """Its kind, but `shunting` or `unobserved` for driving that is not counted as a trip."""
        flags = self.flags.split() if self.kind == "trip" else ()
        return "unobserved" if "gap" in flags else "shunting" if "shunting" in flags else self.kind


class Session(msgspec.Struct):
    """A charging session, as a charger's own log would give it."""

    vehicle_id: str
    session_id: str
    start: Time
    end: Time
    hours: float
    charged_kwh: float
    mean_kw: Annotated[float | None, about("Over its measured time; null where it has none")]
    soc_start_pct: float | None
    soc_end_pct: float | None
    estimated_kwh: float
    flags: str

    @classmethod
    def among(cls, stops: list[Segment]) -> list["Session"]:
        """The sessions that these `stops` hold."""
        return [cls.of(stop) for stop in stops if stop.kind == "charging" and not stop.superseded_by]

    @classmethod
    def of(cls, stop: Segment) -> "Session":
        """The session that a stop of the kind `charging` is."""
        hours = (datetime.fromisoformat(stop.end) - datetime.fromisoformat(stop.start)).total_seconds() / 3600
        measured_hours = stop.coverage * hours
        mean_kw = round(-(stop.measured_kwh or 0) / measured_hours, 3) if measured_hours else None
        figures = (
            round(hours, 4),
            -stop.charging_kwh,
            mean_kw,
            stop.soc_start_pct,
            stop.soc_end_pct,
            abs(stop.estimated_kwh),
        )
        return cls(stop.vehicle_id, stop.trip_id, stop.start, stop.end, *figures, stop.flags)

"""A row of `days.csv`."""

from typing import Annotated

import msgspec
from msgspec import Meta

from wattline.schemas.fields import about


class Day(msgspec.Struct):
    """What one bus did on one service day, which begins at 03:00 in the fleet's time zone."""

    vehicle_id: str
    service_day: Annotated[str, Meta(extra_json_schema={"format": "date"})]
    distance_km: Annotated[float, about("On trips, in shunting and inside gaps")]
    energy_kwh: Annotated[float, about("Used, moving or idle, less what was regenerated")]
    charged_kwh: Annotated[float, about("Into the battery")]
    estimated_share: Annotated[float | None, about("Of energy_kwh, from 0 to 1, that no meter showed")]
    estimated_km: Annotated[float, about("The part of distance_km inside gaps")]
    estimated_charged_kwh: Annotated[float, about("The part of charged_kwh that no meter showed")]
    uncertainty_kwh: Annotated[float, about("Of energy_kwh: the sum of its trips' and idle spells' own")]
    trips: Annotated[int, about("How many began on this day")]
    trip_km: float
    trip_kwh: float
    kwh_per_km: Annotated[float | None, about("trip_kwh over trip_km")]
    regenerated_kwh: Annotated[float, about("On trips")]
    idle_h: Annotated[float, about("Between trips, reporting and not charging")]
    idle_kwh: float
    ambient_temp_c: Annotated[float | None, about("The mean over its trips, by distance")]

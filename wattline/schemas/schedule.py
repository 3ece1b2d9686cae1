"""A bus's part of its depot's charging plan."""

from typing import Annotated

import msgspec

from wattline.schemas.fields import Flags, Time, about


class Period(msgspec.Struct, gc=False):
    """A quarter of an hour with power, or the part of one for which the bus is there."""

    start: Time
    end: Time
    kw: Annotated[float, about("From the grid")]


class BusSchedule(msgspec.Struct, kw_only=True):
    """What one bus is to draw from the grid, and when. It replaces the last for that bus."""

    vehicle_id: str
    depot: str | None
    issued: Time
    start: Annotated[Time, about("Of the first period; with none, the time of issue")]
    end: Annotated[Time, about("Of the first period; with none, the time of issue")]
    kw: Annotated[float, about("In the first period; with none, 0")]
    periods: Annotated[list[Period], about("In order. Outside them, the bus is to draw nothing")]
    arrival: Time
    departure: Time
    needed_kwh: Annotated[float, about("From the grid")]
    shortfall_kwh: Annotated[float, about("The part of `needed_kwh` that the plan cannot give")]
    metered_kw: Annotated[float | None, about("What it has lately drawn from the grid, if that is known")] = None
    site_limit_kw: Annotated[float | None, about("Of its depot, for the buses and the other load together")] = None
    planned_peak_kw: Annotated[float, about("Its depot's highest quarter of an hour in this plan, with other load")] = 0
    period_peak_kw: Annotated[float, about("The same, so far in the billing period of `issued`")] = 0
    flags: Flags = ""

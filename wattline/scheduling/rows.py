"""A plan as the rows that are published."""

import math

from wattline.io.times import as_stamp
from wattline.scheduling.plan import DepotPlan
from wattline.schemas.schedule import BusSchedule, Period


def bus_schedules(plan: DepotPlan, issued: float) -> list[BusSchedule]:
    """Return a row for each of the stays of `plan`, in their order, as issued at that Unix time."""
    slots, stamp = plan.slots, as_stamp(issued)
    stamps = {time: as_stamp(time) for time in {*slots.start.tolist(), *slots.end.tolist()}}
    periods: list[list[Period]] = [[] for _ in plan.stays]
    for index, start, end, kw in zip(
        *(one.tolist() for one in (slots.stay, slots.start, slots.end, plan.kw)), strict=True
    ):
        # Rounded down, so that the sum stays within the site's limit.
        if rounded_kw := math.floor(kw * 1e4 + 1e-6) / 1e4:
            periods[index].append(Period(stamps[start], stamps[end], rounded_kw))
    rows, peak_kw = [], round(plan.peak_kw, 1)
    for stay, own, short_kwh in zip(plan.stays, periods, plan.shortfall_kwh.tolist(), strict=True):
        first = own[0] if own else Period(stamp, stamp, 0.0)
        row = BusSchedule(
            vehicle_id=stay.vehicle_id,
            depot=stay.depot,
            issued=stamp,
            start=first.start,
            end=first.end,
            kw=first.kw,
            periods=own,
            arrival=as_stamp(stay.arrival),
            departure=as_stamp(stay.departure),
            needed_kwh=round(stay.grid_kwh, 2),
            shortfall_kwh=round(short_kwh, 2),
            site_limit_kw=plan.site.supply.site_limit_kw,
            planned_peak_kw=peak_kw,
            flags="will_miss_target" if short_kwh else "",
        )
        rows.append(row)
    return rows

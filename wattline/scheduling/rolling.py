"""Stays planned as they would have been live, and the baseline of charging on arrival."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wattline.arrays import Array
from wattline.io.times import DAY_S
from wattline.scheduling.plan import NEGLIGIBLE_KWH, DepotPlan
from wattline.scheduling.planner import plan_depot
from wattline.scheduling.site import STEP_S, PeakLedger, Site
from wattline.scheduling.stays import Slots, Stay, column, most_kw_of

_HISTORY_DAYS = 14
"""Chosen as whole weeks, and few enough to follow the seasons."""
_HOUR_S = 3600
_FORECAST_SCALE = 1.25
"""The peak is set by a heavy day, not the mean one. On four-day spells drawn from the first nine Utah days, 1 and 1.25
were level and 1.5 was worse; the higher was taken, since a billing period is longer."""


class ArrivalForecast:
    """The stays to expect in the next day: the mean of the last two weeks, by hour of arrival and of departure.

    On the first nine days of the Utah stays, this gave lower peaks than planning for the median day or the heaviest, or
    than taking a quantile of past days' peaks as already paid for.

    Args:
        stays: All of a depot's. Each is used only after it has arrived.
    """

    def __init__(self, stays: Sequence[Stay]) -> None:
        names = "arrival", "departure", "grid_kwh", "max_charge_kw"
        self._columns = np.array([column(stays, name) for name in names])

    def after(self, now: float) -> list[Stay]:
        """Return what is expected to arrive within a day of the Unix time `now`."""
        arrival = self._columns[0]
        days = min(max((now - arrival.min()) // DAY_S, 1), _HISTORY_DAYS)
        arrival, departure, kwh, kw = self._columns[:, (arrival <= now) & (arrival > now - days * DAY_S)]
        shift_s = ((now - arrival) // DAY_S + 1) * DAY_S
        arrival, departure = arrival + shift_s, departure + shift_s
        _, group, counts = np.unique(
            np.array([arrival, departure]) // _HOUR_S, axis=1, return_inverse=True, return_counts=True
        )
        means = (np.bincount(group, values) / counts for values in (arrival, departure, kwh, kw))
        return [
            Stay("", start, end, buses * each_kwh, each_kw, is_guess=True, buses=buses)
            for start, end, each_kwh, each_kw, buses in zip(*means, _FORECAST_SCALE * counts / days, strict=True)
        ]


def plan_rolling(stays: Sequence[Stay], history: Sequence[Stay], site: Site, margin_s: float = 0) -> DepotPlan:
    """Plan again at each arrival and each hour, knowing only the stays that have arrived, and follow each plan.

    Args:
        stays: Those to serve.
        history: Earlier ones, which only inform the forecast of arrivals.
        site: The depot's limits and tariff. Its prices and other load are taken as known a day ahead.
        margin_s: How long before its departure a bus should be ready.

    Returns:
        What was drawn.
    """
    forecast, ledger = ArrivalForecast([*history, *stays]), PeakLedger(site)
    arrival, departure, needed_kwh = (column(stays, name) for name in ("arrival", "departure", "grid_kwh"))
    drawn_kwh, parts = np.zeros(len(stays)), [(np.zeros(0, np.int64), *np.zeros((3, 0)))]
    for now, until in pairwise(_planning_times(stays, site).tolist()):
        (present,) = np.nonzero((arrival <= now) & (now < departure) & (needed_kwh - drawn_kwh > NEGLIGIBLE_KWH / 2))
        if not len(present):
            continue
        known = [stays[index].rest(now, drawn_kwh[index]) for index in present.tolist()]
        plan = plan_depot([*known, *forecast.after(now)], site, margin_s, ledger.peaks_kw)
        is_followed = (plan.slots.stay < len(known)) & (plan.slots.start < until)
        slots, kw = plan.slots[is_followed], plan.kw[is_followed]
        slots = Slots(present[slots.stay], slots.start, np.minimum(slots.end, until))
        np.add.at(drawn_kwh, slots.stay, kw * slots.hours)
        ledger.add(slots.step, kw * slots.hours)
        parts.append((slots.stay, slots.start, slots.end, kw))
    stay, start, end, kw = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((start, stay))
    return DepotPlan(stays, site, Slots(stay, start, end)[order], kw[order])


def _planning_times(stays: Sequence[Stay], site: Site) -> Array:
    """A bus with hours to spare waits for the next step, so that a large fleet does not need a plan for each bus."""
    arrival, departure, kwh = (column(stays, name) for name in ("arrival", "departure", "grid_kwh"))
    can_wait = departure - arrival > 2 * 3600 * kwh / most_kw_of(stays, site) + 2 * _HOUR_S
    hours = np.unique(Slots.of(stays).start // _HOUR_S) * _HOUR_S
    noticed = np.where(can_wait, np.ceil(arrival / STEP_S) * STEP_S, arrival)
    return np.unique([*noticed, *hours, departure.max()])


def charge_on_arrival(stays: Sequence[Stay], site: Site) -> DepotPlan:
    """Return what the `stays` draw at `site` with no plan: full power from arrival, whatever the site's limits."""
    slots, most_kw, needed_kwh = Slots.of(stays), most_kw_of(stays, site), column(stays, "grid_kwh")
    kw, drawn_kwh = np.zeros(len(slots)), np.zeros(len(stays))
    for slot, (index, hours) in enumerate(zip(slots.stay.tolist(), slots.hours.tolist(), strict=True)):
        kw[slot] = min(most_kw[index], max(needed_kwh[index] - drawn_kwh[index], 0) / hours)
        if taper := stays[index].taper:
            at_start_kw = stays[index].max_charge_kw - taper.kw_per_kwh * (drawn_kwh[index] - taper.after_kwh)
            kw[slot] = min(kw[slot], max(at_start_kw, 0) / (1 + taper.kw_per_kwh * hours))
        drawn_kwh[index] += kw[slot] * hours
    return DepotPlan(stays, site, slots[kw > 0], kw[kw > 0])

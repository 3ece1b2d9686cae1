"""The planner: the cheapest way to serve a depot's stays, all of which are known."""

from collections.abc import Mapping, Sequence

import numpy as np

from wattline.scheduling.chargers import assign_chargers
from wattline.scheduling.plan import DepotPlan
from wattline.scheduling.programme import Programme
from wattline.scheduling.site import Site
from wattline.scheduling.stays import Slots, Stay, column


def plan_depot(
    stays: Sequence[Stay], site: Site, margin_s: float = 0, paid_peaks_kw: Mapping[int, float] | None = None
) -> DepotPlan:
    """Plan one depot's charging for the least cost, or with no tariff, for the lowest peak.

    Args:
        stays: What the buses need, and when they are there.
        site: The depot's limits and tariff.
        margin_s: How long before its departure a bus should be ready. It is used only to avoid a shortfall.
        paid_peaks_kw: By billing period, the peak so far. Power up to it adds no demand charge.

    Returns:
        The plan, which keeps to every limit, and has shortfalls where not everything fits.

    Raises:
        SolveError: If the solver fails.

    >>> stays = [Stay("a", 0, 4 * 3600, 200, 150), Stay("b", 0, 2 * 3600, 100, 150)]
    >>> round(plan_depot(stays, Site()).peak_kw)
    75
    """
    slots, chargers = Slots.of(stays), site.supply.chargers
    if not len(slots):
        return DepotPlan(stays, site, slots, np.zeros(0))
    programme = Programme(stays, site, slots, margin_s, paid_peaks_kw or {})
    kw = programme.solve()
    is_bus = (column(stays, "buses") == 1)[slots.stay]
    if chargers and np.unique(slots.step[is_bus & (kw > 0)], return_counts=True)[1].max(initial=0) > chargers:
        may_draw = ~is_bus
        may_draw[is_bus] = assign_chargers(stays, slots[is_bus], programme.most_kw[is_bus], kw[is_bus], chargers)
        slots = slots[may_draw]
        kw = Programme(stays, site, slots, margin_s, paid_peaks_kw or {}).solve()
    return DepotPlan(stays, site, slots[kw > 0], kw[kw > 0])

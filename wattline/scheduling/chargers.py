"""Which buses have a charger in each step, where there are fewer chargers than buses."""

from collections.abc import Sequence

import numpy as np

from wattline.arrays import Array
from wattline.scheduling.plan import NEGLIGIBLE_KWH
from wattline.scheduling.stays import Slots, Stay, column


def assign_chargers(stays: Sequence[Stay], slots: Slots, most_kw: Array, wanted_kw: Array, chargers: int) -> Array:
    """Round a plan in which buses share chargers to one in which they do not.

    Step by step, chargers go first to the buses that cannot wait, and then to those that are behind the plan. Within
    each group the least laxity, which is the time that a bus has to spare, goes first.

    Args:
        stays: What the buses need.
        slots: When they are there.
        most_kw: What each slot can take.
        wanted_kw: The plan to follow, for each slot.
        chargers: How many buses can draw at once.

    Returns:
        Whether each slot has a charger.
    """
    left_kwh, departure, is_guess = (column(stays, name) for name in ("grid_kwh", "departure", "is_guess"))
    behind_kwh, has_charger = np.zeros(len(stays)), np.zeros(len(slots), bool)
    hours, step = slots.hours, slots.step
    order = np.argsort(step, kind="stable")
    for present in np.split(order, np.flatnonzero(np.diff(step[order])) + 1):
        stay = slots.stay[present]
        behind_kwh[stay] += wanted_kw[present] * hours[present]
        laxity_h = (departure[stay] - slots.end[present]) / 3600 - left_kwh[stay] / most_kw[present]
        is_done, is_ahead = left_kwh[stay] < NEGLIGIBLE_KWH, behind_kwh[stay] < NEGLIGIBLE_KWH
        chosen = present[np.lexsort((laxity_h, is_ahead, laxity_h >= 0, is_guess[stay], is_done))[:chargers]]
        has_charger[chosen] = True
        served = slots.stay[chosen]
        given_kwh = np.minimum(most_kw[chosen] * hours[chosen], behind_kwh[served])
        behind_kwh[served] -= given_kwh
        left_kwh[served] -= given_kwh
    return has_charger

"""The duty that a bus with no roster is planned for: its early departure and its heavy day.

The constants were chosen on the two SCUT buses' nights up to 15 April. docs/accuracy.md scores the later nights.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from operator import or_
from statistics import fmean, median
from typing import NamedTuple

import msgspec

from wattline.charging.duties import Block, Leg, moment_at
from wattline.io.times import DAY_S

KEPT_DAYS = 28
"""The next day is then earlier, or heavier, than all of them about one time in thirty."""
ENOUGH_DAYS = 3
"""With fewer, the usual duty is a guess: the bus asks for a full charge, and no alert rests on it."""
_OWN_DAYS = 7
"""Until it has this many, a bus borrows two of the fleet's days for each that it lacks."""
_HEAVIER_SHARE = 1.0
"""Divided by the count of days: how much heavier than the heaviest of them the next may be."""
_SCATTERS_EARLIER, _FIRST_EARLIER_S, MOST_EARLIER_S = 1.5, 1800, 3600
"""How far the departure is put before the earliest known: for their scatter, after only one day, and at most."""
_USUAL_BOUNDARY_S, _SHORTEST_NIGHT_S = 3 * 3600, 3 * 3600
"""Timetables commonly begin their service day at 03:00."""
_SLOT_S = 1800
_SLOTS = DAY_S // _SLOT_S


class DutyPattern(msgspec.Struct, gc=False, frozen=True):
    """When a bus left on one service day, for how long, and the driving that the night's charge had to cover."""

    departure_s: float
    """By the local clock, from midnight."""
    duration_s: float
    km: float
    hours: float
    kwh: float | None = None
    temp_c: float | None = None


class UsualDuty(NamedTuple):
    """A `block` whose times are by the local clock from midnight, and the count of `days` that it was learnt from."""

    block: Block
    days: int

    def on(self, day: int, zone: str) -> Block:
        """The block on the service `day` in `zone`, with Unix times."""
        return self.block.shifted(moment_at(day, self.block.departure, zone) - self.block.departure)


def with_borrowed(own: list[DutyPattern], fleet: list[DutyPattern]) -> list[DutyPattern]:
    """A bus's `own` days, and as many of the latest in `fleet` as its short history calls for."""
    count = 2 * (_OWN_DAYS - len(own))
    return own if count <= 0 else [day for day in fleet if day not in own][-count:] + own


def day_boundary_s(days: Iterable[DutyPattern]) -> float:
    """The time of day at which one service day gives way to the next, going by past `days`.

    It is 03:00, unless the bus rests for much longer at another time: a night bus, or a fleet whose zone is not set.

    >>> day_boundary_s([DutyPattern(6 * 3600, 8 * 3600, km=150, hours=8)]) / 3600
    3.0
    >>> day_boundary_s([DutyPattern(22 * 3600, 8 * 3600, km=150, hours=8)]) / 3600
    14.0
    """
    masks = sorted(map(_busy_slots, days), key=int.bit_count)
    while masks:
        if (boundary_s := _boundary_within(reduce(or_, masks))) is not None:
            return boundary_s
        masks.pop()  # The longest day leaves no night.
    return _USUAL_BOUNDARY_S


def usual_duty(days: Sequence[DutyPattern]) -> UsualDuty:
    """The duty that past `days` suggest. There must be at least one.

    Its energy is the median day's, and its spread reaches a little beyond the heaviest.

    >>> days = tuple(DutyPattern(6 * 3600, 8 * 3600, km, hours=8, kwh=km) for km in (90, 100, 100, 100, 120))
    >>> block = usual_duty(days).block
    >>> round(block.departure / 3600, 1), block.legs[0].km, round(block.spread, 2)
    (6.0, 100, 0.44)
    """
    boundary_s = day_boundary_s(days)
    departures = [boundary_s + (day.departure_s - boundary_s) % DAY_S for day in days]
    start = _early_departure_s(sorted(departures), boundary_s)
    end = median(departure + day.duration_s for departure, day in zip(departures, days, strict=True))
    km, hours = median(day.km for day in days), median(day.hours for day in days)
    leg = Leg(start, min(max(end, start + 60), start + DAY_S - 3600), km, hours=hours)

    metered = [day for day in days if day.kwh]
    if len(metered) < min(len(days), ENOUGH_DAYS):
        metered = []
    sizes = [day.kwh for day in metered if day.kwh] or [day.km for day in days]
    spread = max(sizes) * (1 + _HEAVIER_SHARE / len(sizes)) / median(sizes) - 1
    temps_c = [day.temp_c for day in metered if day.temp_c is not None]
    kwh_per_km = median(sizes) / km if metered else None
    return UsualDuty(Block("usual", (leg,), spread, kwh_per_km, fmean(temps_c) if temps_c else None), len(days))


def _early_departure_s(departures: list[float], boundary_s: float) -> float:
    """Before the earliest, by more where they are few and scattered: a charge that is ready too soon harms nobody."""
    scatter_s = _SCATTERS_EARLIER * (median(departures) - departures[0]) / math.sqrt(len(departures))
    margin_s = min(scatter_s + _FIRST_EARLIER_S / len(departures) ** 2, MOST_EARLIER_S)
    # It takes two days to show that a bus leaves in the dead of night.
    return max(departures[0] - margin_s, min(boundary_s + 3600, departures[:2][-1]))


def _busy_slots(day: DutyPattern) -> int:
    """A bit for each half hour of the clock in which the bus was out."""
    first, end = int(day.departure_s // _SLOT_S), math.ceil((day.departure_s + day.duration_s) / _SLOT_S)
    bits = ((1 << min(end - first, _SLOTS)) - 1) << first % _SLOTS
    return (bits | bits >> _SLOTS) & ((1 << _SLOTS) - 1)


@lru_cache(1024)
def _boundary_within(busy: int) -> float | None:
    rests = []
    for first in (slot for slot in range(_SLOTS) if busy >> (slot - 1) % _SLOTS & 1):
        length = next(step for step in range(_SLOTS) if busy >> (first + step) % _SLOTS & 1)
        rests.append((length * _SLOT_S, first * _SLOT_S))
    longest_s, start_s = max(rests, default=(0, 0))
    if longest_s < _SHORTEST_NIGHT_S:
        return None
    if any(length_s > 0.6 * longest_s and (_USUAL_BOUNDARY_S - own_s) % DAY_S < length_s for length_s, own_s in rests):
        return float(_USUAL_BOUNDARY_S)
    return (start_s + longest_s / 2) % DAY_S

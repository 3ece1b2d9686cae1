"""How many battery buses a day's blocks take, and when each is in the depot with what to recharge."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from wattline.charging.duties import Block, Leg
from wattline.charging.gtfs_blocks import EMPTY_KMH, LONGEST_LAYOVER_S
from wattline.charging.soc_projection import EnergyEstimator, SocProjection
from wattline.io.times import DAY_S

_SHORTEST_CHARGE_S = 1800
"""Chosen as the least time on a charger that clearly repays the drive to the depot and back."""
_MOST_PARTS = 12
"""A block that needs more buses than this in turn is taken as impossible. It is about one an hour."""


class Recharge(NamedTuple):
    """A bus's stay in the depot, in Unix times, and the energy that its battery is expected to take."""

    arrival: float
    departure: float
    battery_kwh: float


def _ending_at_depot(legs: list[Leg], run_km: float) -> list[Leg]:
    return [*legs, Leg(legs[-1].end, legs[-1].end + 3600 * run_km / EMPTY_KMH, run_km, legs[-1].route)]


def _starting_at_depot(legs: list[Leg], run_km: float) -> list[Leg]:
    return [Leg(legs[0].start - 3600 * run_km / EMPTY_KMH, legs[0].start, run_km, legs[0].route), *legs]


def split_at_breaks(block: Block, run_km: float) -> list[Block]:
    """The outings of a `block` whose bus spends each long break in a depot that is `run_km` away.

    >>> split = Block("A", (Leg(0, 3600, km=20), Leg(4 * 3600, 5 * 3600, km=20)))
    >>> [[leg.km for leg in outing.legs] for outing in split_at_breaks(split, run_km=5)]
    [[20, 5], [5, 20]]
    """
    shortest_s = max(LONGEST_LAYOVER_S, _SHORTEST_CHARGE_S + 2 * 3600 * run_km / EMPTY_KMH)
    outings = [[block.legs[0]]]
    for leg, following in pairwise(block.legs):
        if following.start - leg.end > shortest_s and not leg.charger_kw:
            outings[-1:] = _ending_at_depot(outings[-1], run_km), _starting_at_depot([following], run_km)
        else:
            outings[-1].append(following)
    return [replace(block, legs=tuple(legs)) for legs in outings]


def split_evenly(block: Block, parts: int, run_km: float) -> list[Block]:
    """A `block` as so many `parts` of equal distance, each for a bus from a depot that is `run_km` away."""
    ends_km = list(accumulate(leg.km for leg in block.legs))
    if parts == 1 or not ends_km[-1]:
        return [block]

    def between(first_km: float, last_km: float) -> Iterator[Leg]:
        for leg, end_km in zip(block.legs, ends_km, strict=True):
            low, high = (min(max(1 - (end_km - km) / (leg.km or 1e-9), 0), 1) for km in (first_km, last_km))
            if (share := high - low) > 1e-6:
                start, end = (leg.start + at * (leg.end - leg.start) for at in (low, high))
                hours = leg.hours and share * leg.hours
                yield replace(leg, start=start, end=end, km=share * leg.km, climb_m=share * leg.climb_m, hours=hours)

    found = []
    for part in range(parts):
        legs = list(between(ends_km[-1] * part / parts, ends_km[-1] * (part + 1) / parts))
        legs = _starting_at_depot(legs, run_km) if part else legs
        found.append(replace(block, legs=tuple(_ending_at_depot(legs, run_km) if part < parts - 1 else legs)))
    return found


def most_at_once(blocks: list[Block]) -> int:
    """The most of the `blocks` that are out at one time, which is how many buses of unlimited range they take."""
    changes = sorted(change for block in blocks for change in ((block.departure, 1), (block.arrival, -1)))
    return max(accumulate(step for _, step in changes), default=0)


@dataclass
class _Bus:
    """Levels are counted from full, so they are never positive."""

    first_departure: float
    free_from: float = -math.inf
    cautious_kwh: float = 0
    expected_kwh: float = 0
    recharges: list[Recharge] = field(default_factory=list)


@dataclass
class Pool:
    """Buses of one type in one depot, of which there are as many as the blocks take. Each starts its day full.

    Args:
        estimator: How their energy is forecast.
        usable_kwh: Between the reserve and full.
        charge_kw: Into a battery, in the depot.
        run_km: From the depot to where one bus relieves another.
    """

    estimator: EnergyEstimator
    usable_kwh: float
    charge_kw: float
    run_km: float

    def cover(self, blocks: list[Block]) -> tuple[list[list[Recharge]], list[Block]]:
        """Share out a day's `blocks`, splitting any that one battery cannot finish.

        Each goes, in order of departure, to the fullest bus that is back and can finish it, or else to a new one.

        Returns:
            Each bus's stays, of which the last ends when the same day begins again; and the blocks that no split helps.
        """
        parts = [(block, self._parts(block)) for block in blocks]
        buses: list[_Bus] = []
        for part, projection in sorted((one for _, own in parts for one in own), key=lambda one: one[0].departure):
            free = (bus for bus in buses if bus.free_from <= part.departure < bus.first_departure + DAY_S)
            bus = max(free, key=lambda bus: self._charged_kwh(bus.cautious_kwh, bus, part.departure), default=None)
            if bus is None or not self._finishes(projection, self._charged_kwh(bus.cautious_kwh, bus, part.departure)):
                buses.append(bus := _Bus(part.departure))
            else:
                self._recharge(bus, part.departure)
            bus.cautious_kwh, _ = projection.levels_kwh(bus.cautious_kwh, 0, cautiously=True)
            bus.expected_kwh, _ = projection.levels_kwh(bus.expected_kwh, 0, cautiously=False)
            bus.free_from = part.arrival
        for bus in buses:
            bus.recharges.append(Recharge(bus.free_from, bus.first_departure + DAY_S, -bus.expected_kwh))
        return [bus.recharges for bus in buses], [block for block, own in parts if not own]

    def _parts(self, block: Block) -> list[tuple[Block, SocProjection]]:
        for count in range(1, _MOST_PARTS + 1):
            parts = [(one, SocProjection.of(one, self.estimator)) for one in split_evenly(block, count, self.run_km)]
            if all(self._finishes(projection, 0) for _, projection in parts):
                return parts
        return []

    def _finishes(self, projection: SocProjection, level_kwh: float) -> bool:
        return projection.levels_kwh(level_kwh, 0, cautiously=True)[1] >= -self.usable_kwh

    def _charged_kwh(self, level_kwh: float, bus: _Bus, until: float) -> float:
        return min(level_kwh + self.charge_kw * (until - bus.free_from) / 3600, 0)

    def _recharge(self, bus: _Bus, until: float) -> None:
        expected_kwh = self._charged_kwh(bus.expected_kwh, bus, until)
        bus.recharges.append(Recharge(bus.free_from, until, expected_kwh - bus.expected_kwh))
        bus.expected_kwh, bus.cautious_kwh = expected_kwh, self._charged_kwh(bus.cautious_kwh, bus, until)

"""Grouping a feed's trips into blocks: as the feed says, or else by chaining them."""

import logging
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from itertools import count, pairwise

import numpy as np

from wattline.charging.gtfs_shapes import length_km
from wattline.charging.gtfs_trips import Trip
from wattline.config import Place

log = logging.getLogger(__name__)

LONGEST_LAYOVER_S = 3600
"""After a longer wait a bus is taken to be switched off. Chosen as the headway of a thin service."""
_DETOUR = 1.35
"""Road distance over the straight line. It is a rule of thumb for towns, not a fit."""
EMPTY_KMH = 25.0
"""Chosen a little above a town's speed in service, since an empty bus calls nowhere."""
_SAME_PLACE_KM = 0.3
"""Chosen as the size of a terminus, whose arrival and departure stops often differ."""


@lru_cache(1 << 16)
def road_km(one: Place, other: Place) -> float:
    """Return the likely distance by road from `one` place to the `other`."""
    return _DETOUR * length_km(np.array([[one.latitude, one.longitude], [other.latitude, other.longitude]]))


def empty_run_km(trip: Trip, following: Trip) -> float:
    """Return how far a bus drives empty from the end of `trip` to the start of the `following`. In a terminus, 0."""
    km = road_km(trip.destination, following.origin)
    return km if km > _DETOUR * _SAME_PLACE_KM else 0


def blocks_of(trips: list[Trip], assigned: Collection[str]) -> dict[str, dict[str, list[Trip]]]:
    """Group trips into blocks.

    Args:
        trips: All of a feed's.
        assigned: The blocks that buses are assigned to. One that is the id of a trip with no block is just that trip.

    Returns:
        The trips, by block and then by service. Chained blocks are named ROUTE/SERVICE/NUMBER.
    """
    given, named = defaultdict(list), {trip.block for trip in trips}
    for trip in sorted(trips, key=lambda trip: trip.leg.start):
        is_alone = trip.id in assigned and trip.id not in named and not trip.is_by_headway
        given[trip.block or trip.id * is_alone, trip.service].append(trip)

    blocks: dict[str, dict[str, list[Trip]]] = {}
    loose = defaultdict(list)
    for (name, service), own in given.items():
        # A headway shorter than the round trip takes several buses, whatever block its one row names.
        is_shared = any(one.is_by_headway for one in own) and any(b.leg.start < a.leg.end for a, b in pairwise(own))
        if name and not is_shared:
            blocks.setdefault(name, {})[service] = own
            continue
        for trip in own:
            loose[trip.leg.route, service].append(trip)

    before = len(blocks)
    for (route, service), own in loose.items():
        names = (name for number in count(1) if (name := f"{route}/{service}/{number}") not in blocks)
        for chain in _chains(own):
            blocks[next(names)] = {service: chain}
    if loose:
        counts = sum(map(len, loose.values())), len(blocks) - before
        log.warning("%d trip(s) have no block of one bus, and were chained into %d, route by route.", *counts)
    return blocks


def _chains(trips: list[Trip]) -> list[list[Trip]]:
    """Give each trip to the nearest bus that can reach it in time, and of those to the one that has waited longest."""
    chains: list[list[Trip]] = []
    out: list[list[Trip]] = []
    for trip in sorted(trips, key=lambda trip: trip.leg.start):
        out = [chain for chain in out if trip.leg.start - chain[-1].leg.end <= LONGEST_LAYOVER_S]
        free = [
            (km, chain[-1].leg.end, at)
            for at, chain in enumerate(out)
            if (wait_s := trip.leg.start - chain[-1].leg.end) >= 0
            and (km := empty_run_km(chain[-1], trip)) <= EMPTY_KMH * wait_s / 3600
        ]
        if free:
            out[min(free)[2]].append(trip)
        else:
            chains.append([trip])
            out.append(chains[-1])
    return chains

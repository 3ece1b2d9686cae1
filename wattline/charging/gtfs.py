"""Blocks from a GTFS feed, with the depot runs and the chargers that a feed leaves out."""

import logging
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from wattline.charging.duties import Block, Days, Duty, Leg, Schedule
from wattline.charging.gtfs_blocks import EMPTY_KMH, LONGEST_LAYOVER_S, blocks_of, empty_run_km, road_km
from wattline.charging.gtfs_feed import Feed, unpacked
from wattline.charging.gtfs_trips import Trip, read_trips
from wattline.charging.roster import BUS_COLUMNS, duty_sheet
from wattline.config import Charging, Fleet, Place
from wattline.errors import WattlineError, did_you_mean

log = logging.getLogger(__name__)


def read_gtfs(charging: Charging, fleet: Fleet) -> Schedule:
    """The duties in the feed and assignments that `charging` names, with each bus's depot taken from `fleet`."""
    assert charging.gtfs
    with unpacked(charging.gtfs) as folder:
        feed = Feed(folder, charging.gtfs)
        zone, calendars = feed.zone(), feed.calendars()
        trips = read_trips(feed, calendars, charging.stop_chargers_kw)
    if not trips:
        raise WattlineError(f"{charging.gtfs}: the feed has no trip that a bus drives to a timetable.")
    columns, path = charging.roster_columns, charging.assignments
    sheet = duty_sheet(path, BUS_COLUMNS, ("bus", "block"), columns) if path else None
    blocks = blocks_of(trips, set(sheet.words("block")) if sheet else ())

    schedule = Schedule(zone)

    def assign(bus: str, name: str, day: float, place: str) -> None:
        home = fleet.vehicle(bus).depot
        if home and charging.depots and home not in charging.depots:
            raise WattlineError(
                f"{bus}'s depot {home!r} is not in charging.depots.{did_you_mean(home, charging.depots)}"
            )
        depot = charging.depots.get(home or "") or next(iter(charging.depots.values()), None)
        # Several services may run on one day, and a block is all of their trips on that day.
        for days, services in _combinations(blocks[name], calendars, day):
            trips = sorted((trip for one in services for trip in blocks[name][one]), key=lambda trip: trip.leg.start)
            for earlier, later in pairwise(trips):
                if later.leg.start < earlier.leg.end:
                    fault = f"{later.place}: in block {name}, this trip starts before the one before it ends."
                    if bus:
                        raise WattlineError(fault)
                    log.warning("%s", fault)
            block = Block(name, tuple(_merged(_with_empty_runs(trips, depot, charging.depot_run_km))))
            schedule.duties.setdefault(bus, []).append(Duty(block, days, place))

    assigned = set()
    if sheet:
        rows = zip(sheet.filled_words("bus"), sheet.filled_words("block"), sheet.days("date"), strict=True)
        for row, (bus, name, day) in enumerate(rows):
            if name not in blocks:
                raise WattlineError(f"{sheet.place(row)}: {charging.gtfs.name} has no block {name!r}.")
            if not np.isnan(day) and not any(int(day) in calendars[service] for service in blocks[name]):
                raise WattlineError(f"{sheet.place(row)}: block {name} does not run on that date.")
            assign(bus, name, day, sheet.place(row))
            assigned.add(name)
    for name in sorted(blocks.keys() - assigned):
        assign("", name, np.nan, str(charging.gtfs))
    schedule.check_no_overlap()
    return schedule


def _combinations(services: Collection[str], calendars: dict[str, Days], day: float) -> list[tuple[Days, list[str]]]:
    """Each set of the services that run together, with the days on which just those do."""
    if not np.isnan(day):
        return [(Days.only(int(day)), [one for one in services if int(day) in calendars[one]])]
    if len(services) == 1:
        return [(calendars[one], [one]) for one in services]
    spans = {one: calendars[one] for one in services}
    exceptions = frozenset(each for days in spans.values() for each in days.added | days.removed)

    def by_services(days: Iterable[int]) -> list[tuple[list[str], list[int]]]:
        found: dict[tuple[str, ...], list[int]] = {}
        for each in sorted(days):
            found.setdefault(tuple(one for one in services if each in spans[one]), []).append(each)
        return [(list(running), own) for running, own in found.items() if running]

    combinations = [(Days(frozenset(), added=frozenset(own)), running) for running, own in by_services(exceptions)]
    # Between the days on which some service starts or ends, every ordinary week is alike.
    for first, end in pairwise(sorted({edge for days in spans.values() for edge in (days.first, days.last + 1)})):
        ordinary = set(range(first, end)[: 7 * len(exceptions) + 7]) - exceptions
        for running, own in by_services(ordinary):
            weekdays = frozenset((one + 3) % 7 for one in own)
            combinations.append((Days(weekdays, first, end - 1, removed=exceptions), running))
    return combinations


def _with_empty_runs(trips: list[Trip], depot: Place | None, default_km: float) -> Iterator[Leg]:
    def depot_run(stop: Place) -> tuple[float, float]:
        km = road_km(depot, stop) if depot else default_km
        return km, 3600 * km / EMPTY_KMH

    km, seconds = depot_run(trips[0].origin)
    yield Leg(trips[0].leg.start - seconds, trips[0].leg.start, km, trips[0].leg.route)
    for trip, following in zip(trips, [*trips[1:], None], strict=True):
        yield trip.leg
        if following and (km := empty_run_km(trip, following)):
            start = max(following.leg.start - 3600 * km / EMPTY_KMH, trip.leg.end)
            yield Leg(start, max(following.leg.start, start), km, following.leg.route)
    km, seconds = depot_run(trips[-1].destination)
    end = max(trip.leg.end for trip in trips)
    yield Leg(end, end + seconds, km, trips[-1].leg.route)


def _merged(legs: Iterator[Leg]) -> Iterator[Leg]:
    """Short layovers count as driving, since the heater runs through them."""
    current = next(legs)
    for leg in legs:
        wait_s = leg.start - current.end
        if (current.charger_kw and wait_s > 0) or leg.route != current.route or wait_s > LONGEST_LAYOVER_S:
            yield current
            current = leg
        else:
            current = replace(current, end=max(leg.end, current.end), km=current.km + leg.km, charger_kw=leg.charger_kw)
    yield current

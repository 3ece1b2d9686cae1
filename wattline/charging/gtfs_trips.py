"""The bus trips of a GTFS feed, each with its times and its distance."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from wattline.arrays import Array
from wattline.charging.duties import Leg
from wattline.charging.gtfs_feed import Feed, in_sequence
from wattline.charging.gtfs_shapes import trip_km
from wattline.charging.roster import clock_seconds
from wattline.config import Place
from wattline.errors import WattlineError

log = logging.getLogger(__name__)

_BUS_ROUTE_TYPES = {3, 11, *range(200, 300), *range(700, 900)}
"""The reference's bus and trolleybus, and the extended route types for coaches, buses and trolleybuses."""
_ON_DEMAND = ("location_id", "location_group_id", "start_pickup_drop_off_window")
"""A row of stop_times.txt with any of these is a call on demand (GTFS-Flex), and has no time."""
_MAX_DEPARTURES = 1_000_000
"""From frequencies.txt. Chosen above the trips of any city's feed, to bound memory."""


@dataclass(frozen=True)
class Trip:
    """One timetabled trip, with its first and last stop, and the `place` in trips.txt that it came from."""

    id: str
    service: str
    block: str
    """Empty if the feed gives none."""
    leg: Leg
    origin: Place
    destination: Place
    place: str
    is_by_headway: bool = False


def read_trips(feed: Feed, services: Collection[str], chargers_kw: Mapping[str, float]) -> list[Trip]:
    """Read the trips that buses drive to a timetable. A warning counts those of other modes, and those on demand.

    Args:
        feed: The open feed.
        services: The ids of those that have a calendar. Other services' trips never run.
        chargers_kw: The power of the charger at each stop or station that has one.

    Returns:
        The trips, with one for each departure of a trip in frequencies.txt.
    """
    calls, shapes, departures = _Calls(feed, chargers_kw), feed.shapes(), _departures_by_headway(feed)
    other_modes, left_out, trips = _other_modes(feed), Counter[str](), []
    patterns_km: dict[tuple[str, bytes], float] = {}
    sheet = feed.sheet("trips", "trip_id", "service_id", "route_id", optional=("block_id", "shape_id"))
    columns = map(sheet.words, ("trip_id", "service_id", "route_id", "block_id", "shape_id"))
    for row, (trip, service, route, block, shape) in enumerate(zip(*columns, strict=True)):
        if service not in services or len(rows := calls.of_trip.get(trip, np.empty(0))) < 2:
            continue  # It never runs.
        if route in other_modes or calls.is_on_demand[rows[[0, -1]]].any():
            left_out["of other modes than bus" if route in other_modes else "on demand"] += 1
            continue
        start, end = calls.span(rows)
        stops = calls.points[rows[~calls.is_on_demand[rows]]]
        if (pattern := (shape, stops.tobytes())) not in patterns_km:
            patterns_km[pattern] = trip_km(stops, shapes.get(shape))
        origin, destination = (Place(latitude=latitude, longitude=longitude) for latitude, longitude in stops[[0, -1]])
        for leaves in departures.get(trip, [start]):
            leg = Leg(leaves, leaves + end - start, patterns_km[pattern], route, charger_kw=calls.charger_kw(rows[-1]))
            trips.append(Trip(trip, service, block, leg, origin, destination, sheet.place(row), trip in departures))
    for reason, count in left_out.items():
        log.warning("%s: leaving out %d trip(s) %s.", feed.path, count, reason)
    return trips


class _Calls:
    """The rows of stop_times.txt, with their stops' positions and chargers."""

    def __init__(self, feed: Feed, chargers_kw: Mapping[str, float]) -> None:
        stops = feed.sheet("stops", "stop_id", "stop_lat", "stop_lon", optional=("parent_station",))
        ids, stations = stops.words("stop_id"), stops.words("parent_station")
        for stop in chargers_kw.keys() - set(ids):
            raise WattlineError(f"charging.stop_chargers_kw: {feed.path.name} has no stop {stop!r}.")
        self._stop_kw = [chargers_kw.get(one, chargers_kw.get(own, 0)) for one, own in zip(ids, stations, strict=True)]

        optional = ("stop_id", "arrival_time", "departure_time", *_ON_DEMAND)
        self._sheet = sheet = feed.sheet("stop_times", "trip_id", "stop_sequence", optional=optional)
        self.of_trip = in_sequence(sheet, "trip_id", "stop_sequence")
        self.is_on_demand: Array = np.any([sheet.words(column) != "" for column in _ON_DEMAND], axis=0)
        self._arrivals, self._departures = sheet.words("arrival_time"), sheet.words("departure_time")
        stop_row = {stop: row for row, stop in enumerate(ids)}
        self._stop = np.array([stop_row.get(stop, -1) for stop in sheet.words("stop_id")], int)
        sheet.refuse((self._stop < 0) & ~self.is_on_demand, "stops.txt has no such stop")
        positions = np.column_stack([stops.numbers("stop_lat", -90, 90), stops.numbers("stop_lon", -180, 180)])
        self.points = np.vstack([positions, [np.nan, np.nan]])[self._stop]
        sheet.refuse(np.isnan(self.points).any(axis=1) & ~self.is_on_demand, "its stop has no position")

    def charger_kw(self, row: int) -> float:
        """The power of the charger at the stop of this `row`, or else at its station; 0 if there is none."""
        return self._stop_kw[self._stop[row]]

    def span(self, rows: Array) -> tuple[float, float]:
        """When the trip with these `rows` starts and ends, in seconds of its service day."""
        first, last = rows[0], rows[-1]
        start = clock_seconds(self._departures[first] or self._arrivals[first])
        end = clock_seconds(self._arrivals[last] or self._departures[last])
        if not start <= end:
            place = self._sheet.place(last if start >= 0 else first)
            raise WattlineError(f"{place}: a trip's first and last stops need times, in order.")
        return start, end


def _other_modes(feed: Feed) -> set[str]:
    """The routes of trains, trams, ferries and the like."""
    if not feed.has("routes"):
        return set()
    sheet = feed.sheet("routes", "route_id", optional=("route_type",))
    kinds = sheet.numbers("route_type", 0, 9999, blank=3)
    return set(sheet.words("route_id")[~np.isin(kinds, list(_BUS_ROUTE_TYPES))])


def _departures_by_headway(feed: Feed) -> dict[str, list[float]]:
    """When each trip in frequencies.txt leaves: every headway from `start_time`, up to but not at `end_time`."""
    if not feed.has("frequencies"):
        return {}
    sheet = feed.sheet("frequencies", "trip_id", "start_time", "end_time", "headway_secs")
    start, end = (np.array(list(map(clock_seconds, sheet.words(name))), float) for name in ("start_time", "end_time"))
    sheet.refuse(~(start <= end), "start_time and end_time must be times, in order")
    headway_s = sheet.numbers("headway_secs", 1, 1e6, blank=None)
    sheet.refuse(((end - start) / headway_s).cumsum() > _MAX_DEPARTURES, f"more than {_MAX_DEPARTURES:,} departures")
    departures: dict[str, list[float]] = defaultdict(list)
    for trip, *span in zip(sheet.filled_words("trip_id"), start, end, headway_s, strict=True):
        departures[trip] += np.arange(*span).tolist()
    return dict(departures)

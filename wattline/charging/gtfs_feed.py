"""The tables of a GTFS feed."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from wattline.arrays import Array
from wattline.charging.duties import Days, Leg
from wattline.charging.roster import clock_seconds
from wattline.config import Place, known_zone
from wattline.errors import WattlineError
from wattline.io import archives
from wattline.io.sheets import Sheet
from wattline.telemetry.signals import METRES_PER_DEGREE

_FILES = ("agency", "calendar", "calendar_dates", "frequencies", "shapes", "stop_times", "stops", "trips")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_STOP_TO_STOP_DETOUR = 1.15
"""Road distance over straight lines between stops, for a trip with no shape. It is a rule of thumb."""


@dataclass(frozen=True)
class Trip:
    """One timetabled trip, with its first and last stop, and the `place` in trips.txt that it came from."""

    leg: Leg
    origin: Place
    destination: Place
    place: str


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield a folder with the tables of the feed at `path`, which is a folder or a zip file."""
    if path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        files = archives.unpack(path, Path(scratch), lambda member: member.name.removesuffix(".txt") in _FILES)
        yield files[0].parent if files else Path(scratch)


def _in_sequence(sheet: Sheet, owner: str, sequence: str) -> dict[str, Array]:
    """The row numbers for each value of the column `owner`, in the order of the column `sequence`."""
    owners = sheet.filled_words(owner).astype(str)
    order = np.lexsort((sheet.numbers(sequence, 0, 1e12, blank=None), owners))
    names, starts = np.unique(owners[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=False))


def length_km(latitude: Array, longitude: Array) -> float:
    """The length of the line through the points with this `latitude` and `longitude`, in degrees.

    >>> round(length_km(np.array([47.0, 47.1]), np.array([8.0, 8.0])), 1)
    11.1
    """
    east = np.diff(longitude) * np.cos(np.radians(latitude[1:]))
    return float(np.hypot(np.diff(latitude), east).sum()) * METRES_PER_DEGREE / 1000


@dataclass
class Feed:
    """A feed whose tables are in `folder`. Errors name it by `path`, as the user gave it."""

    folder: Path
    path: Path

    def has(self, name: str) -> bool:
        """Whether the feed has the table with this `name`, such as "shapes"."""
        return (self.folder / f"{name}.txt").is_file()

    def sheet(self, name: str, *required: str, optional: tuple[str, ...] = ()) -> Sheet:
        """The table with this `name`, with its `required` columns and any of its `optional` ones."""
        if not self.has(name):
            raise WattlineError(f"{self.path}: the feed has no {name}.txt.")
        columns = dict.fromkeys((*required, *optional), ())
        return Sheet(self.folder / f"{name}.txt", columns, required, f"{self.path}, {name}.txt")

    def zone(self) -> str:
        """The agency's time zone."""
        try:
            return known_zone("".join(self.sheet("agency", "agency_timezone").words("agency_timezone")[:1]))
        except ValueError as error:
            raise WattlineError(f"{self.path}, agency.txt: {error}.") from None

    def calendars(self) -> dict[str, Days]:
        """The days on which each service runs, by its id."""
        calendars: dict[str, Days] = {}
        if self.has("calendar") or not self.has("calendar_dates"):
            sheet = self.sheet("calendar", "service_id", "start_date", "end_date", *_WEEKDAYS)
            runs = np.array([sheet.numbers(name, 0, 1, blank=None) for name in _WEEKDAYS]).T
            first, last = sheet.days("start_date"), sheet.days("end_date")
            sheet.refuse(np.isnan(first + last), "a service needs a start_date and an end_date")
            for row, service in enumerate(sheet.words("service_id")):
                calendars[service] = Days(
                    frozenset(np.flatnonzero(runs[row]).tolist()), int(first[row]), int(last[row])
                )
        if self.has("calendar_dates"):
            sheet = self.sheet("calendar_dates", "service_id", "date", "exception_type")
            services, is_added = (
                sheet.filled_words("service_id"),
                sheet.numbers("exception_type", 1, 2, blank=None) == 1,
            )
            sheet.filled_words("date")
            days = sheet.days("date").astype(int)
            for service in set(services):
                added, removed = (
                    frozenset(days[(services == service) & kind].tolist()) for kind in (is_added, ~is_added)
                )
                calendars[service] = replace(
                    calendars.get(service, Days(frozenset(), 0, 0)), added=added, removed=removed
                )
        return calendars

    def shape_lengths_km(self) -> dict[str, float]:
        """Each shape's length, by its id. It is measured, since a feed does not give its distances' unit."""
        if not self.has("shapes"):
            return {}
        sheet = self.sheet("shapes", "shape_id", "shape_pt_lat", "shape_pt_lon", "shape_pt_sequence")
        latitude, longitude = (sheet.numbers(name, -180, 180, blank=None) for name in ("shape_pt_lat", "shape_pt_lon"))
        shapes = _in_sequence(sheet, "shape_id", "shape_pt_sequence")
        return {name: length_km(latitude[rows], longitude[rows]) for name, rows in shapes.items()}

    def blocks(self, services: Collection[str], chargers_kw: dict[str, float]) -> dict[str, dict[str, list[Trip]]]:
        """Read the trips.

        Args:
            services: The ids of those that have a calendar. Other services' trips never run.
            chargers_kw: The power of the charger at each stop that has one.

        Returns:
            The trips, by block and then by service. A trip that belongs to no block is one of its own.
        """
        stops = self.sheet("stops", "stop_id", "stop_lat", "stop_lon")
        stop_row = {stop: row for row, stop in enumerate(stops.words("stop_id"))}
        for stop in chargers_kw.keys() - stop_row.keys():
            raise WattlineError(f"charging.stop_chargers_kw: {self.path.name} has no stop {stop!r}.")
        calls = self.sheet("stop_times", "trip_id", "stop_id", "stop_sequence", "arrival_time", "departure_time")
        called, arrivals, departures = map(calls.words, ("stop_id", "arrival_time", "departure_time"))
        places = np.array([stop_row.get(stop, -1) for stop in called], int)
        calls.refuse(places < 0, "stops.txt has no such stop")
        latitude, longitude = (
            stops.numbers(name, -most, most)[places] for name, most in (("stop_lat", 90), ("stop_lon", 180))
        )
        calls.refuse(np.isnan(latitude + longitude), "its stop has no position")
        calls_of, shapes_km = _in_sequence(calls, "trip_id", "stop_sequence"), self.shape_lengths_km()
        repeated = set(self.sheet("frequencies", "trip_id").words("trip_id")) if self.has("frequencies") else set()

        blocks: dict[str, dict[str, list[Trip]]] = {}
        sheet = self.sheet("trips", "trip_id", "service_id", "route_id", optional=("block_id", "shape_id"))
        columns = map(sheet.words, ("trip_id", "service_id", "route_id", "block_id", "shape_id"))
        for row, (trip, service, route, block, shape) in enumerate(zip(*columns, strict=True)):
            if service not in services or len(rows := calls_of.get(trip, np.empty(0))) < 2:
                continue  # It never runs.
            if trip in repeated:
                if block:
                    raise WattlineError(f"{sheet.place(row)}: a trip in frequencies.txt has no times of its own.")
                continue
            first, last = rows[0], rows[-1]
            start, end = (
                clock_seconds(departures[first] or arrivals[first]),
                clock_seconds(arrivals[last] or departures[last]),
            )
            if not start <= end:
                raise WattlineError(
                    f"{calls.place(last if start >= 0 else first)}: a trip's first and last stops need times, in order."
                )
            km = shapes_km.get(shape) or _STOP_TO_STOP_DETOUR * length_km(latitude[rows], longitude[rows])
            leg = Leg(start, end, km, route, charger_kw=chargers_kw.get(called[last], 0))
            origin, destination = (Place(latitude=latitude[call], longitude=longitude[call]) for call in (first, last))
            blocks.setdefault(block or trip, {}).setdefault(service, []).append(
                Trip(leg, origin, destination, sheet.place(row))
            )
        return blocks

"""The tables of a GTFS feed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from wattline.arrays import Array
from wattline.charging.duties import Days
from wattline.config import known_zone
from wattline.errors import WattlineError
from wattline.io import archives
from wattline.io.sheets import Sheet

_FILES = ("agency", "calendar", "calendar_dates", "frequencies", "routes", "shapes", "stop_times", "stops", "trips")
_EMPTY_BYTES = 5
"""A byte-order mark and a line end."""
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield a folder with the tables of the feed at `path`, which is a folder or a zip file."""
    if path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        files = archives.unpack(path, Path(scratch), lambda member: member.name.removesuffix(".txt") in _FILES)
        yield files[0].parent if files else Path(scratch)


def in_sequence(sheet: Sheet, owner: str, sequence: str) -> dict[str, Array]:
    """The row numbers in `sheet` for each value of the column `owner`, in the order of the column `sequence`."""
    owners = sheet.filled_words(owner).astype(str)
    order = np.lexsort((sheet.numbers(sequence, 0, 1e12, blank=None), owners))
    names, starts = np.unique(owners[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=False))


@dataclass
class Feed:
    """A feed whose tables are in `folder`. Errors name it by `path`, as the user gave it."""

    folder: Path
    path: Path

    def has(self, name: str) -> bool:
        """Whether the feed has the table with this `name`, such as "shapes". An empty file is none."""
        path = self.folder / f"{name}.txt"
        return path.is_file() and path.stat().st_size > _EMPTY_BYTES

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

    def shapes(self) -> dict[str, Array]:
        """Each shape's points in order, as rows of latitude and longitude, by its id."""
        if not self.has("shapes"):
            return {}
        sheet = self.sheet("shapes", "shape_id", "shape_pt_lat", "shape_pt_lon", "shape_pt_sequence")
        columns = [sheet.numbers(name, -180, 180, blank=None) for name in ("shape_pt_lat", "shape_pt_lon")]
        points = np.column_stack(columns)
        return {name: points[rows] for name, rows in in_sequence(sheet, "shape_id", "shape_pt_sequence").items()}

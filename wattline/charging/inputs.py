"""What requests are planned from, besides telemetry: duties, availability and weather."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Self

import msgspec

from wattline.charging.duties import Schedule
from wattline.config import Settings
from wattline.errors import WattlineError, did_you_mean
from wattline.features.calendar import read_weather

log = logging.getLogger(__name__)

_STATUSES = ("in_service", "spare", "workshop", "retired")


class PlanningInputs(msgspec.Struct):
    """The duties, availability, weather and time zone that requests are planned from.

    They are saved with the service's state, so that messages which are read again give the same requests.
    """

    schedule: Schedule = msgspec.field(default_factory=Schedule)
    temps_c: dict[int, float] = {}
    """By local day."""
    zone: str = "UTC"
    unknown: dict[str, str] = {}
    """The buses that a file names and `fleet.vehicles` lacks, each with a sentence that says so."""
    availability: dict[str, str] = {}
    """Each bus that is `spare`, in the `workshop` or `retired`."""

    @classmethod
    def read(cls, settings: Settings, zone: str) -> Self:
        """Read the duties, availability and weather that `settings` name, with local times in `zone`."""
        charging, schedule = settings.charging, Schedule(zone)
        if charging.roster:
            from wattline.charging.roster import read_roster

            schedule = read_roster(charging.roster, zone, charging.roster_columns)
        elif charging.gtfs:
            from wattline.charging.gtfs import read_gtfs

            schedule = read_gtfs(charging, settings.fleet)
        statuses = _read_availability(charging.availability) if charging.availability else {}
        # A retired bus may well have left the settings too.
        places = {bus: duties[0].place for bus, duties in schedule.duties.items() if bus} | {
            bus: str(charging.availability) for bus, status in statuses.items() if status != "retired"
        }
        unknown = _unknown_buses(places, settings.fleet.vehicles)
        return cls(schedule, read_weather(settings.fleet.weather).temps_c(), zone, unknown, statuses)


def check_zone(settings: Settings, zone: str, bundle_zone: str, *, is_live: bool) -> None:
    """Warn if the `zone` in use is UTC only because `settings` give none, though the bundle's is `bundle_zone`.

    If it `is_live` and has a roster, raise a `WattlineError`, since buses would be charged for the wrong hour.
    """
    if settings.fleet.timezone or zone != "UTC" or bundle_zone == "UTC":
        return
    problem = (
        f"fleet.timezone is not set, so duties and days are in UTC, but the bundle was trained in {bundle_zone}. "
        f'Set timezone = "{bundle_zone}" or "UTC" under [fleet].'
    )
    if is_live and settings.charging.roster:
        raise WattlineError(problem)
    log.warning("%s", problem)


def _read_availability(path: Path) -> dict[str, str]:
    from wattline.charging.roster import BUS_COLUMNS
    from wattline.io.sheets import Sheet

    sheet = Sheet(path, {"bus": BUS_COLUMNS["bus"], "status": ("availability", "state")}, ("bus", "status"))
    statuses: dict[str, str] = {}
    for row, (bus, text) in enumerate(zip(sheet.filled_words("bus"), sheet.words("status"), strict=True)):
        status = "_".join(text.lower().split()) or "in_service"
        if status not in _STATUSES:
            raise WattlineError(f"{sheet.place(row)}: the status {text!r} is none of {', '.join(_STATUSES)}.")
        if statuses.setdefault(bus, status) != status:
            raise WattlineError(f"{sheet.place(row)}: bus {bus!r} already has another status.")
    return {bus: status for bus, status in statuses.items() if status != "in_service"}


def _unknown_buses(places: dict[str, str], listed: Collection[str]) -> dict[str, str]:
    unknown = {
        bus: f"{place}: bus {bus!r} is not in fleet.vehicles.{did_you_mean(bus, listed)}"
        for bus, place in places.items()
        if listed and bus not in listed
    }
    for sentence in unknown.values():
        log.warning("%s", sentence)
    return unknown

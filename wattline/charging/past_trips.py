"""Past trips from a table: Wattline's trips.csv, ZTBus's metaData.csv, or any with the same names."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wattline.charging.forecast import is_plausible
from wattline.charging.terms import Drive
from wattline.errors import WattlineError
from wattline.io.sheets import Sheet
from wattline.io.tables import open_table, plain_name
from wattline.io.times import to_local

log = logging.getLogger(__name__)

_COLUMNS = {
    "start": ("startTime_iso", "start_time", "departure"),
    "end": ("endTime_iso", "end_time", "arrival"),
    "distance_km": ("drivenDistance", "km"),
    "energy_kwh": ("energyConsumption", "measured_kwh", "actual_kwh", "kwh"),
    "ambient_temp_c": ("temperature_ambient_mean", "temp_c", "temperature_c"),
    "vehicle_id": ("busNumber", "bus", "vehicle"),
    "route_id": ("busRoute", "route"),
    **dict.fromkeys(("climb_m", "coverage", "soc_start_pct", "soc_end_pct", "superseded_by"), ()),
}
# ZTBus has metres, joules and kelvin.
_UNITS = {"drivendistance": (1e-3, 0), "energyconsumption": (1 / 3.6e6, 0), "temperatureambientmean": (1, -273.15)}
_SHORTEST_KM = 1.0
_MIN_COVERAGE = 0.9
"""Both are the limits under which the live service does not learn from a trip either."""


class PastTrip(NamedTuple):
    """A finished trip: its Unix times, its conditions, and the energy that it used."""

    start: float
    end: float
    drive: Drive
    kwh: float
    soc_start_pct: float
    soc_end_pct: float
    """NaN unless the table has both, and the whole trip was measured."""


def is_trip_table(path: Path) -> bool:
    """Whether the file at `path` is a table with a trip's start and end, and so not a recording."""
    spellings = [{plain_name(name) for name in (column, *_COLUMNS[column])} for column in ("start", "end")]

    def is_header(names: set[str]) -> bool:
        return all(names & own for own in spellings)

    try:
        return is_header(set(map(plain_name, open_table(path, is_header).header)))
    except WattlineError:
        return False


def read_trips(path: Path, zone: str, name: str | None = None) -> list[PastTrip]:
    """The trips in the table at `path`, in order of start. Times with no offset are in `zone`.

    Those that cannot be learnt from are left out, and counted in the log under `name`, or else the path.
    """
    sheet = Sheet(path, _COLUMNS, ("start", "end", "distance_km", "energy_kwh"), name := name or str(path))

    def numbers(column: str) -> np.ndarray:
        scale, offset = _UNITS.get(sheet.spelling.get(column, ""), (1, 0))
        values = sheet.loose_numbers(column) * scale + offset
        return np.where(np.isfinite(values), values, np.nan)

    start, end = sheet.times("start", zone), sheet.times("end", zone)
    km, kwh, temp_c, coverage = map(numbers, ("distance_km", "energy_kwh", "ambient_temp_c", "coverage"))
    faults = {
        "merged into another": sheet.words("superseded_by") != "",
        "with no readable start and end": ~(start < end),
        f"shorter than {_SHORTEST_KM:g} km": ~(km >= _SHORTEST_KM),
        "with no plausible energy": ~is_plausible(kwh, km),
        "with no plausible temperature": np.abs(temp_c) > 65,
        f"less than {_MIN_COVERAGE:.0%} measured": coverage < _MIN_COVERAGE,
    }
    usable, left_out = np.ones(len(sheet), bool), []
    for reason, faulty in faults.items():
        if len(rows := np.flatnonzero(usable & faulty)):
            left_out.append(f"{len(rows):,} {reason} (first on line {sheet.lines[rows[0]]})")
        usable &= ~faulty
    if not usable.any():
        raise WattlineError(f"{name}: holds no trip to learn from{': ' if left_out else ''}{'; '.join(left_out)}.")
    if left_out:
        log.warning("%s: trips left out: %s.", name, "; ".join(left_out))

    coverage = np.nan_to_num(coverage, nan=1)
    soc = [np.where(coverage >= 0.98, numbers(name), np.nan) for name in ("soc_start_pct", "soc_end_pct")]
    hours, climb_m, clock_s = (end - start) * coverage / 3600, np.nan_to_num(numbers("climb_m")), to_local(start, zone)
    route, vehicle = (
        np.where(words == "", np.array(None), words) for words in map(sheet.words, ("route_id", "vehicle_id"))
    )
    known_temp_c = np.where(np.isnan(temp_c), np.array(None), temp_c)
    order = np.flatnonzero(usable)[np.argsort(start[usable], kind="stable")]
    drives = map(Drive, *(one[order].tolist() for one in (km, hours, known_temp_c, climb_m, clock_s, route, vehicle)))
    return list(
        map(PastTrip, start[order].tolist(), end[order].tolist(), drives, *(one[order].tolist() for one in (kwh, *soc)))
    )

"""Reading a table of stays, and a depot's tables of prices and other load."""

import re
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.sheets import Sheet
from wattline.io.tables import open_table, plain_name
from wattline.io.times import DAY_S
from wattline.scheduling.site import STEP_S, Series, Site
from wattline.scheduling.stays import LONGEST_STAY_S, Stay, taper_of

_STAY_COLUMNS = {
    "vehicle_id": ("bus", "vehicle", "bus_id"),
    **dict.fromkeys(("arrival", "departure", "grid_kwh", "max_charge_kw"), ()),
    **dict.fromkeys(("depot", "capacity_kwh", "arrival_soc_pct"), ()),
}
_MOST_SLOTS = 1_500_000
"""Bounds the solver's memory. Chosen to admit a month of nights for 1,000 buses."""
_MOST_KW, _MOST_KWH, _MOST_PRICE = 5000, 5000, 1e9
"""Chosen as above any charger, any bus's battery, and any price in any currency."""
_TIME = re.compile("time|start|hour|^date$|^from$")
_PRICE, _LOAD = re.compile("price"), re.compile("kw$|^load$")


def read_stays(path: Path, settings: Settings) -> list[Stay]:
    """Read the table of stays at `path`. The `settings` give its time zone, and what it leaves out.

    Raises:
        WattlineError: If a row is unreadable or overlaps another. The message gives its line.
    """
    sheet = Sheet(path, _STAY_COLUMNS, ("vehicle_id", "arrival", "departure", "grid_kwh"))
    if not len(sheet):
        raise WattlineError(f"{path}: the table holds no stays.")
    buses, zone = sheet.filled_words("vehicle_id"), settings.fleet.zone
    arrival, departure = np.ceil(_times(sheet, "arrival", zone)), np.floor(_times(sheet, "departure", zone))
    sheet.refuse(departure <= arrival, "the departure is not after the arrival")
    sheet.refuse(departure - arrival > LONGEST_STAY_S, f"the stay is longer than {LONGEST_STAY_S // DAY_S} days")
    if (departure - arrival).sum() > _MOST_SLOTS * STEP_S:
        raise WattlineError(f"{path}: the stays last over {_MOST_SLOTS // 4:,} hours in all. Plan a month at a time.")
    order = np.lexsort((arrival, np.unique(buses, return_inverse=True)[1]))
    earlier, later = order[:-1], order[1:]
    for pair in np.flatnonzero((buses[earlier] == buses[later]) & (arrival[later] < departure[earlier])):
        raise WattlineError(f"{sheet.place(later[pair])}: the stay overlaps that of line {sheet.lines[earlier[pair]]}.")
    grid_kwh = sheet.numbers("grid_kwh", 0, _MOST_KWH, blank=None)
    most_kw = sheet.numbers("max_charge_kw", 0.1, _MOST_KW)
    capacity_kwh, soc_pct = sheet.numbers("capacity_kwh", 1, _MOST_KWH), sheet.numbers("arrival_soc_pct", 0, 100)

    stays = []
    for row, (bus, depot) in enumerate(zip(buses, sheet.words("depot"), strict=True)):
        vehicle = settings.fleet.vehicle(bus)
        kw = float(np.nan_to_num(most_kw[row])) or settings.charging.charge_kw(vehicle)
        capacity = float(np.nan_to_num(capacity_kwh[row])) or vehicle.capacity_kwh
        taper = taper_of(soc_pct[row], capacity, kw, settings) if capacity and np.isfinite(soc_pct[row]) else None
        start, end, kwh = float(arrival[row]), float(departure[row]), float(grid_kwh[row])
        stays.append(Stay(bus, start, end, kwh, kw, depot or vehicle.depot, taper))
    return stays


def read_site(settings: Settings, depot: str | None) -> Site:
    """Return the site of `depot`, with the tables that the `settings` name for it."""
    supply, zone = settings.schedule.supply(depot), settings.fleet.zone
    prices = _read_series(supply.prices, zone, _PRICE, "price_per_kwh") if supply.prices else None
    other_load = _read_series(supply.other_load, zone, _LOAD, "kw") if supply.other_load else None
    return Site(supply, zone, prices, other_load)


def _read_series(path: Path, zone: str, heading: re.Pattern[str], name: str) -> Series:
    """Markets and meters head their columns in many ways, so these are found by a word, with UTC and MWh heeded."""
    header = open_table(path, lambda names: any(map(heading.search, names)) and any(map(_TIME.search, names))).header
    values = [one for one in header if heading.search(plain_name(one))]
    times = [one for one in header if _TIME.search(plain_name(one)) and one not in values]
    if not times or len(values) != 1:
        raise WattlineError(f"{path}: needs a column of times and one of values. Head them time and {name}.")
    in_utc = [one for one in times if "utc" in plain_name(one)]
    sheet = Sheet(path, {"time": (), name: ()}, ("time", name), mapped={"time": (in_utc or times)[0], name: values[0]})
    if not len(sheet):
        raise WattlineError(f"{path}: the table has no rows.")
    seconds = _times(sheet, "time", "UTC" if in_utc else zone)
    numbers = sheet.numbers(name, -_MOST_PRICE, _MOST_PRICE, blank=None)
    distinct, first, which = np.unique(seconds, return_index=True, return_inverse=True)
    sheet.refuse(numbers != numbers[first][which], "an earlier line gives another value for this time")
    return Series(distinct, numbers[first] / (1000 if "mwh" in plain_name(values[0]) else 1))


def _times(sheet: Sheet, column: str, zone: str) -> Array:
    seconds = sheet.times(column, zone)
    # A bare number such as 630 is no Unix time.
    sheet.refuse(~(seconds > 10_000 * DAY_S), f"the {column} cannot be read; write it as 2024-01-31 06:30")
    return seconds

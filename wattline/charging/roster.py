"""A duty roster: a row for each block, or for each leg of one."""

import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from wattline.arrays import Array
from wattline.charging.duties import LONGEST_BLOCK_S, MAX_BLOCK_KM, Block, Days, Duty, Leg, Schedule, day_of
from wattline.config import RosterColumns
from wattline.errors import WattlineError
from wattline.io.sheets import Sheet
from wattline.io.times import DAY_S, clock_at
from wattline.telemetry.signals import CONVERSIONS

_MILES = ("distancemi", "distancemiles", "miles")
_UNIT_KM = {"km": 1.0} | {unit: scale for unit, (scale, _) in CONVERSIONS["km"].items()}
BUS_COLUMNS = {"bus": ("vehicle_id", "vehicle", "bus_id"), "block": ("block_id", "duty"), "date": ("service_date",)}
_COLUMNS = BUS_COLUMNS | {
    "departure": ("departure_time", "start"),
    "arrival": ("arrival_time", "end"),
    "distance": ("distance_km", "km", *_MILES),
    "route": ("route_id",),
    **dict.fromkeys(("days", "climb_m", "charger_kw"), ()),
}
_LONGEST_LAYOVER_S = 2 * 3600
"""Chosen as more than a layover and less than a night. A leg this soon after yesterday's last continues it."""
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d))?\s*([ap]m)?", re.IGNORECASE)


def clock_seconds(text: str) -> float:
    """The seconds since midnight of a time of day in `text`, which may pass 24:00. Anything else is NaN.

    >>> clock_seconds("25:10"), clock_seconds("6:30 PM"), clock_seconds("soon")
    (90600, 66600, nan)
    """
    if not (found := _CLOCK.fullmatch(text)):
        return np.nan
    hours = int(found[1]) % 12 + 12 * (found[4].lower() == "pm") if found[4] else int(found[1])
    return 3600 * hours + 60 * int(found[2]) + int(found[3] or 0)


def duty_sheet(
    path: Path, columns: Mapping[str, tuple[str, ...]], required: tuple[str, ...], mapped: RosterColumns
) -> Sheet:
    """Open the table of duties at `path`, as `Sheet` does with its `columns`, `required` and the `mapped` names."""
    own = mapped.model_dump(include=set(columns), exclude_none=True)
    return Sheet(path, columns, required, mapped=own, cure="Name its columns under [charging.roster_columns].")


def read_roster(path: Path, zone: str, mapped: RosterColumns) -> Schedule:
    """Read a roster.

    Args:
        path: The table, with the columns that docs/duties.md gives.
        zone: The time zone of times that have no offset.
        mapped: The names of those columns that go by others.

    Returns:
        Every bus's duties. A row that is unreadable or overlaps another raises a `WattlineError` with its line.
    """
    sheet = duty_sheet(path, _COLUMNS, ("bus", "block", "departure", "arrival", "distance"), mapped)
    if not len(sheet):
        raise WattlineError(f"{path}: the roster holds no duties.")
    buses, names = sheet.filled_words("bus"), sheet.filled_words("block")
    day, departure, arrival = _times(sheet, zone)
    unit_km = _UNIT_KM[mapped.distance_unit or ("mi" if sheet.spelling["distance"] in _MILES else "km")]
    km = unit_km * sheet.numbers("distance", 0, MAX_BLOCK_KM / unit_km, blank=None)
    climb_m, charger_kw = sheet.numbers("climb_m", -5000, 5000, blank=0), sheet.numbers("charger_kw", 0, 2000, blank=0)

    legs: dict[tuple[str, str, Days], list[tuple[Leg, int]]] = {}
    for row, (route, weekdays) in enumerate(zip(sheet.words("route"), sheet.words("days"), strict=True)):
        days = Days(_weekdays(weekdays, sheet.place(row))) if np.isnan(day[row]) else Days.only(int(day[row]))
        start, end, length_km, rise_m, kw = (float(one[row]) for one in (departure, arrival, km, climb_m, charger_kw))
        leg = Leg(start, end, length_km, route or None, rise_m, kw)
        eve = None if np.isnan(day[row]) else legs.get((buses[row], names[row], Days.only(int(day[row]) - 1)))
        own = legs.get(key := (buses[row], names[row], days))
        if not own and eve and 0 <= start + DAY_S - eve[-1][0].end <= _LONGEST_LAYOVER_S and _is_next_day(leg, eve):
            own = eve
        if own and (own is eve or _is_next_day(leg, own)):
            leg = replace(leg, start=start + DAY_S, end=end + DAY_S)
        (own or legs.setdefault(key, [])).append((leg, row))

    schedule = Schedule(zone, is_by_clock=True)
    for (bus, name, days), own in legs.items():
        own.sort(key=lambda pair: (pair[0].start, pair[0].end))
        for (earlier, first_row), (later, row) in pairwise(own):
            if later.start < earlier.end:
                raise WattlineError(
                    f"{sheet.place(row)}: {bus}'s times overlap those of line {sheet.lines[first_row]}."
                )
        block = Block(name, tuple(leg for leg, _ in own))
        if block.arrival == block.departure:  # A short leg may take no time in a roster of whole minutes.
            raise WattlineError(f"{sheet.place(own[0][1])}: the arrival is not after the departure.")
        schedule.duties.setdefault(bus, []).append(Duty(block, days, sheet.place(own[0][1])))
    schedule.check_no_overlap()
    return schedule


def _is_next_day(leg: Leg, listed_before: list[tuple[Leg, int]]) -> bool:
    """The leg after 23:50 is at 00:10. One that is nearer to the block's start than to its end is just out of order."""
    first, last = min(one.start for one, _ in listed_before), max(one.end for one, _ in listed_before)
    return leg.start + DAY_S - last < first - leg.end


def _times(sheet: Sheet, zone: str) -> tuple[Array, Array, Array]:
    """Each row's day, or NaN if it repeats, and its two times in seconds from midnight by the local clock."""
    day, times = sheet.days("date"), []
    for column in ("departure", "arrival"):
        seconds = np.array([clock_seconds(word) for word in sheet.words(column)])
        is_clock, moments = np.isfinite(seconds), sheet.times(column, zone)
        # A bare number such as 630 is no Unix time.
        sheet.refuse(
            ~is_clock & ~(moments > 10_000 * DAY_S), f"the {column} cannot be read; write 06:30 or 2024-01-31 06:30"
        )
        for row in np.flatnonzero(~is_clock).tolist():
            if np.isnan(day[row]):
                if column == "arrival":
                    raise WattlineError(f"{sheet.place(row)}: the arrival has a date, so the departure needs one too.")
                day[row] = day_of(moments[row], zone)
            seconds[row] = clock_at(moments[row], zone) - day[row] * DAY_S
        times.append(seconds)
    departure, arrival = times
    arrival += DAY_S * (is_clock & (arrival < departure))  # After midnight.
    sheet.refuse(arrival < departure, "the arrival is not after the departure")
    sheet.refuse(arrival > LONGEST_BLOCK_S, "the arrival is more than a day after the day of departure")
    return day, departure, arrival


def _weekdays(text: str, place: str) -> frozenset[int]:
    """The weekdays, with Monday as 0, in text such as "Mon-Fri" or "Sat Sun"."""
    days: set[int] = set()
    for part in re.sub(r"\s*(?:[-\u2010-\u2015]|\bto\b)\s*", "-", text.lower()).replace(",", " ").split():
        names = [name[:3] if name.isalpha() else "" for name in part.split("-")]
        if len(names) > 2 or not set(names) <= set(_WEEKDAYS):
            raise WattlineError(f"{place}: days cannot be read; write such as Mon-Fri or Sat Sun.")
        first, last = _WEEKDAYS.index(names[0]), _WEEKDAYS.index(names[-1])
        days |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return frozenset(days or range(7))

"""The terms of the energy forecast's regression, with their priors."""

import math
from typing import NamedTuple

from wattline.features.calendar import PERIOD_STARTS_S
from wattline.io.times import DAY_S


class Drive(NamedTuple):
    """What is known of a drive beforehand."""

    km: float
    hours: float
    temp_c: float | None = None
    climb_m: float = 0.0
    """Height gained less height lost."""
    clock_s: float | None = None
    """The local clock at its start, as seconds since its own 1970."""
    route: str | None = None
    vehicle: str | None = None


class Term(NamedTuple):
    """One term of the regression. The mean and standard deviation of its weight's prior are in kWh for each `unit`."""

    name: str
    """What is learnt is saved under this, so a term whose meaning changes needs a new one."""
    unit: str
    prior_mean: float
    prior_spread: float


_COLD_KNOTS_C = {f"below_{knot}_c": knot for knot in (20, 12, 8, 4, 0, -5, -10, -15)}
_HOT_KNOTS_C = {f"above_{knot}_c": knot for knot in (18, 26)}

TERMS = (
    # With the next, 1.05 kWh/km at 20 km/h in mild weather.
    Term("distance", "km", 0.85, 0.4),
    Term("duration", "h", 4.0, 4.0),
    # Lifting 14.5 t by a metre takes 0.04 kWh. Losses add to that uphill, and take from it downhill.
    Term("ascent", "m", 0.045, 0.01),
    Term("descent", "m", 0.035, 0.01),
    # About 10 kW of heating at 0 C.
    Term("heating", "K h", 0.6, 0.5),
    Term("cooling", "K h", 0.6, 0.5),
    # The rest start at nothing. The knots let the response to temperature bend.
    *(Term(name, "K h", 0.0, 0.3) for name in (*_COLD_KNOTS_C, *_HOT_KNOTS_C)),
    Term("peak", "km", 0.0, 0.2),
    Term("weekend", "km", 0.0, 0.1),
    Term("daytime", "h", 0.0, 2.0),
    Term("daytime_heating", "K h", 0.0, 0.2),
    Term("season_cos", "h", 0.0, 1.0),
    Term("season_sin", "h", 0.0, 1.0),
    Term("daytime_season", "h", 0.0, 1.0),
)
"""The priors are round figures for a 12 m bus, not a fit. The spreads are wide, so a fleet's own trips soon prevail."""

_HEATING_BELOW_C, _MILD_C, _COOLING_ABOVE_C = 16, 18.0, 22
"""Chosen around a cabin's comfort. A drive with no temperature is taken as mild, and has neither load."""
_USUAL_PEAK_SHARE, _USUAL_WEEKEND_SHARE = 0.2, 2 / 7
"""Roughly their shares of a week."""
_YEAR_S = 365.25 * DAY_S
_MORNING, _DAYTIME, _EVENING, _NIGHT = PERIOD_STARTS_S.tolist()


def term_values(drive: Drive) -> dict[str, float]:
    """How many units of each term a `drive` has, by name. The terms of time are left out if it has no clock.

    >>> values = term_values(Drive(km=20, hours=2, temp_c=6))
    >>> values["distance"], values["heating"], "weekend" in values
    (20, 20, False)
    """
    km, hours, temp_c = drive.km, drive.hours, _MILD_C if drive.temp_c is None else drive.temp_c
    chill_k = max(_HEATING_BELOW_C - temp_c, 0)
    values = {
        "distance": km,
        "duration": hours,
        "ascent": max(drive.climb_m, 0),
        "descent": min(drive.climb_m, 0),
        "heating": hours * chill_k,
        "cooling": hours * max(temp_c - _COOLING_ABOVE_C, 0),
    }
    for name, knot in _COLD_KNOTS_C.items():
        values[name] = hours * max(knot - temp_c, 0)
    for name, knot in _HOT_KNOTS_C.items():
        values[name] = hours * max(temp_c - knot, 0)
    if drive.clock_s is None or not hours:
        return values
    is_weekend = (drive.clock_s // DAY_S + 3) % 7 >= 5
    peak = (_hours_within(drive, _MORNING, _DAYTIME) + _hours_within(drive, _EVENING, _NIGHT)) / hours
    # About their means, so that a drive at no particular time is an average one.
    daytime = _hours_within(drive, _DAYTIME, _NIGHT) - hours / 2
    season = 2 * math.pi * drive.clock_s / _YEAR_S
    return values | {
        "peak": km * (peak * (not is_weekend) - _USUAL_PEAK_SHARE),
        "weekend": km * (is_weekend - _USUAL_WEEKEND_SHARE),
        "daytime": daytime,
        "daytime_heating": daytime * chill_k,
        "season_cos": hours * math.cos(season),
        "season_sin": hours * math.sin(season),
        "daytime_season": daytime * math.cos(season),
    }


def _hours_within(drive: Drive, start_s: float, end_s: float) -> float:
    """The drive's hours between two times of day, over all the days that it spans."""

    def before(clock_s: float) -> float:
        days, time_of_day = divmod(clock_s, DAY_S)
        return days * (end_s - start_s) + min(max(time_of_day - start_s, 0), end_s - start_s)

    assert drive.clock_s is not None
    return (before(drive.clock_s + 3600 * drive.hours) - before(drive.clock_s)) / 3600

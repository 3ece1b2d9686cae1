"""The terms of the energy forecast's regression, with their priors."""

import math
from typing import NamedTuple

import numpy as np

from wattline.arrays import Array
from wattline.features.calendar import PERIOD_STARTS_S
from wattline.io.times import DAY_S
from wattline.state.kernels import helper, kernel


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

    def at(self, temp_c: float) -> "Drive":
        """The same drive at another temperature, `temp_c`."""
        return Drive(self.km, self.hours, temp_c, self.climb_m, self.clock_s, self.route, self.vehicle)


class Term(NamedTuple):
    """One term of the regression. The mean and standard deviation of its weight's prior are in kWh for each `unit`."""

    name: str
    """What is learnt is saved under this, so a term whose meaning changes needs a new one."""
    unit: str
    prior_mean: float
    prior_spread: float


_COLD_KNOTS_C, _HOT_KNOTS_C = (20, 12, 8, 4, 0, -5, -10, -15), (18, 26)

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
    *(Term(f"below_{knot}_c", "K h", 0.0, 0.3) for knot in _COLD_KNOTS_C),
    *(Term(f"above_{knot}_c", "K h", 0.0, 0.3) for knot in _HOT_KNOTS_C),
    Term("peak", "km", 0.0, 0.2),
    Term("weekend", "km", 0.0, 0.1),
    Term("daytime", "h", 0.0, 2.0),
    Term("daytime_heating", "K h", 0.0, 0.2),
    Term("season_cos", "h", 0.0, 1.0),
    Term("season_sin", "h", 0.0, 1.0),
    Term("daytime_season", "h", 0.0, 1.0),
)
"""The priors are round figures for a 12 m bus, not a fit. The spreads are wide, so a fleet's own trips soon prevail."""
TERM_NAMES = tuple(term.name for term in TERMS)
_TERM_ROW = np.dtype([(name, float) for name in TERM_NAMES])
_FIRST_COLD, _FIRST_HOT = map(TERM_NAMES.index, (f"below_{_COLD_KNOTS_C[0]}_c", f"above_{_HOT_KNOTS_C[0]}_c"))

_HEATING_BELOW_C, _MILD_C, _COOLING_ABOVE_C = 16, 18.0, 22
"""Chosen around a cabin's comfort. A drive with no temperature is taken as mild, and has neither load."""
_USUAL_PEAK_SHARE, _USUAL_WEEKEND_SHARE = 0.2, 2 / 7
"""Roughly their shares of a week."""
_YEAR_S = 365.25 * DAY_S
_MORNING, _DAYTIME, _EVENING, _NIGHT = map(float, PERIOD_STARTS_S)


def term_values(drive: Drive) -> dict[str, float]:
    """How many units of each term a `drive` has, by name. The terms of time are 0 if it has no clock.

    >>> values = term_values(Drive(km=20, hours=2, temp_c=6))
    >>> values["distance"], values["heating"], values["weekend"]
    (20.0, 20.0, 0.0)
    """
    return dict(zip(TERM_NAMES, term_matrix([drive])[0].tolist(), strict=True))


def term_matrix(drives: list[Drive]) -> Array:
    """The same for many `drives`, with a row for each and a column for each of `TERM_NAMES`."""
    matrix = np.zeros((len(drives), len(TERM_NAMES)))
    _fill_terms(np.array([number for drive in drives for number in drive[:5]], float), matrix, matrix.view(_TERM_ROW))
    return matrix


@kernel
def _fill_terms(drives: Array, matrix: Array, by_name: Array) -> None:
    """`drives` holds the five numbers of each in turn, with NaN for None. `by_name` is a view of `matrix`."""
    for row in range(len(matrix)):
        at, values = 5 * row, by_name[row, 0]
        km, hours, temp_c, climb_m, clock_s = drives[at], drives[at + 1], drives[at + 2], drives[at + 3], drives[at + 4]
        temp_c = _MILD_C if math.isnan(temp_c) else temp_c
        chill_k = max(_HEATING_BELOW_C - temp_c, 0.0)
        values.distance, values.duration = km, hours
        values.ascent, values.descent = max(climb_m, 0.0), min(climb_m, 0.0)
        values.heating, values.cooling = hours * chill_k, hours * max(temp_c - _COOLING_ABOVE_C, 0.0)
        for place in range(len(_COLD_KNOTS_C)):
            matrix[row, _FIRST_COLD + place] = hours * max(_COLD_KNOTS_C[place] - temp_c, 0.0)
        for place in range(len(_HOT_KNOTS_C)):
            matrix[row, _FIRST_HOT + place] = hours * max(temp_c - _HOT_KNOTS_C[place], 0.0)
        if math.isnan(clock_s) or not hours:
            continue
        is_weekend = (clock_s // DAY_S + 3) % 7 >= 5
        peak_hours = _hours_within(clock_s, hours, _MORNING, _DAYTIME) + _hours_within(clock_s, hours, _EVENING, _NIGHT)
        # About their means, so that a drive at no particular time is an average one.
        daytime = _hours_within(clock_s, hours, _DAYTIME, _NIGHT) - hours / 2
        season = 2 * math.pi * clock_s / _YEAR_S
        values.peak = km * ((0.0 if is_weekend else peak_hours / hours) - _USUAL_PEAK_SHARE)
        values.weekend = km * (is_weekend - _USUAL_WEEKEND_SHARE)
        values.daytime, values.daytime_heating = daytime, daytime * chill_k
        values.season_cos, values.season_sin = hours * math.cos(season), hours * math.sin(season)
        values.daytime_season = daytime * math.cos(season)


@helper
def _hours_within(clock_s: float, hours: float, start_s: float, end_s: float) -> float:
    """How many of the `hours` from `clock_s` are between two times of day, over all the days that they span."""
    return (_seconds_before(clock_s + 3600 * hours, start_s, end_s) - _seconds_before(clock_s, start_s, end_s)) / 3600


@helper
def _seconds_before(clock_s: float, start_s: float, end_s: float) -> float:
    return clock_s // DAY_S * (end_s - start_s) + min(max(clock_s % DAY_S - start_s, 0.0), end_s - start_s)

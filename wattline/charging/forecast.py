"""The energy of a drive from what is known beforehand, learnt online from the fleet's own trips.

It is a Bayesian linear regression that starts from a typical bus and slowly forgets. Factors for the vehicle,
the route and the last few trips follow what it leaves over. The upper bound comes from its own past errors.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.features.calendar import PERIOD_STARTS_S
from wattline.io.times import DAY_S

_MILD_C = 18.0
_YEAR_S = 365.25 * DAY_S
_HALF_LIFE_S = 180 * DAY_S
_COLD_KNOTS_C, _HOT_KNOTS_C = (20, 12, 8, 4, 0), (18, 26)
# The guess and its spread for each of `_features`, in kWh for each unit, for a 12 m bus.
_PRIOR = np.array(
    [
        *((0.85, 0.4), (4.0, 4.0), (0.045, 0.01), (0.035, 0.01), (0.6, 0.5), (0.6, 0.5)),
        *[(0.0, 0.3)] * (len(_COLD_KNOTS_C) + len(_HOT_KNOTS_C)),
        *((0.0, 0.2), (0.0, 0.1), (0.0, 2.0), (0.0, 0.2), (0.0, 1.0), (0.0, 1.0), (0.0, 1.0)),
    ]
)
_GUESS, _PRECISION = _PRIOR[:, 0], np.diag(_PRIOR[:, 1] ** -2)
_NOISE = 0.15
_SHORT_KWH = 10.0
"""A drive this small is twice as uncertain, in variance, as a long one."""
_WILDEST = 0.3
# For each kind of factor: how many trips it remembers, and how many trips' worth of doubt it starts with.
_FACTORS = {"recent": (10, 10), "route": (100, 3), "vehicle": (15, 3)}
_MOST_FACTORS = 100_000
_KEPT_ERRORS = 200
_MISS_RATE, _CAUTION_STEP = 0.05, 0.01
_FIRST_MARGIN, _FIRST_TRIPS = 0.35, 10
_SAFE_MARGIN = 0.02
_MOST_APART = 10
_LEAST_KWH_PER_KM, _MOST_KWH_PER_KM = 0.02, 50


class Drive(NamedTuple):
    km: float
    hours: float
    temp_c: float | None = None
    climb_m: float = 0.0
    """Height gained less height lost."""
    clock_s: float | None = None
    """The local clock at its start, as seconds since its own 1970."""
    route: str | None = None
    vehicle: str | None = None


class Forecast(NamedTuple):
    kwh: float
    upper_kwh: float


class ForecasterState(msgspec.Struct):
    """All that a forecaster has learnt."""

    trips: int = 0
    time: float = 0
    gram: list[float] = []
    moments: list[float] = []
    factors: dict[str, tuple[float, float]] = {}
    """The sum of the errors that each has seen, and their count, both fading."""
    errors: list[float] = []
    caution: float = 0
    ranges: dict[str, tuple[float, float]] = {}
    """Of the temperatures, speeds and inclines that it has seen."""


def _hours_within(drive: Drive, start_s: float, end_s: float) -> float:
    """Of each day."""

    def before(clock_s: float) -> float:
        days, time_of_day = divmod(clock_s, DAY_S)
        return days * (end_s - start_s) + min(max(time_of_day - start_s, 0), end_s - start_s)

    assert drive.clock_s is not None
    return (before(drive.clock_s + 3600 * drive.hours) - before(drive.clock_s)) / 3600


_MORNING, _DAYTIME, _EVENING, _NIGHT = PERIOD_STARTS_S.tolist()


def _features(drive: Drive) -> list[float]:
    km, hours, temp_c = drive.km, drive.hours, _MILD_C if drive.temp_c is None else drive.temp_c
    chill = max(16 - temp_c, 0)
    features = [km, hours, max(drive.climb_m, 0), min(drive.climb_m, 0), hours * chill, hours * max(temp_c - 22, 0)]
    features += [hours * max(knot - temp_c, 0) for knot in _COLD_KNOTS_C]
    features += [hours * max(temp_c - knot, 0) for knot in _HOT_KNOTS_C]
    if drive.clock_s is None or not hours:
        return features + [0.0] * (len(_GUESS) - len(features))
    is_weekend = (drive.clock_s // DAY_S + 3) % 7 >= 5
    peak = (_hours_within(drive, _MORNING, _DAYTIME) + _hours_within(drive, _EVENING, _NIGHT)) / hours
    # About their means, so that a drive at no particular time is an average one.
    daytime = _hours_within(drive, _DAYTIME, _NIGHT) - hours / 2
    season = 2 * math.pi * drive.clock_s / _YEAR_S
    features += [km * (peak * (not is_weekend) - 0.2), km * (is_weekend - 2 / 7), daytime, daytime * chill]
    return [*features, hours * math.cos(season), hours * math.sin(season), daytime * math.cos(season)]


def is_plausible(kwh: Any, km: Any) -> Any:
    """For one trip, or arrays of them. A dead or reversed meter's trips would lower every bus's forecast."""
    return (kwh > _LEAST_KWH_PER_KM * km) & (kwh < _MOST_KWH_PER_KM * km)


def _roughness(kwh: float) -> float:
    return math.sqrt(1 + _SHORT_KWH / max(kwh, 1))


Expert = Callable[[list[Drive]], list[tuple[Drive, float]]]
"""A model that stands in for the regression. For each drive, it gives the nearest that it knows, and that one's kWh."""


class Forecaster:
    def __init__(self, knowledge: ForecasterState | None = None, expert: Expert | None = None) -> None:
        self.knowledge, self._expert = knowledge or ForecasterState(), expert
        self._settle()

    @property
    def is_prior(self) -> bool:
        return self.knowledge.trips < _FIRST_TRIPS

    def energy_kwh(self, drive: Drive) -> float:
        return self.energies_kwh([drive])[0]

    def energies_kwh(self, drives: list[Drive]) -> list[float]:
        factors = (1 + sum(self._factors(drive).values()) for drive in drives)
        return [kwh * factor for kwh, factor in zip(self._plain_kwh(drives), factors, strict=True)]

    def margin(self, kwh: float) -> float:
        """The share to add to a forecast of this size for it to hold nineteen times in twenty."""
        return self._margin * _roughness(kwh)

    def forecast(self, drive: Drive) -> Forecast:
        kwh = self.energy_kwh(drive)
        return Forecast(kwh, kwh + abs(kwh) * self.margin(kwh))

    def learn(self, drive: Drive, kwh: float, time: float) -> None:
        if not is_plausible(kwh, drive.km):
            return
        known, features = self.knowledge, np.array(_features(drive))
        factors, plain_kwh = self._factors(drive), max(self._plain_kwh([drive])[0], 0.1)
        expected_kwh = plain_kwh * (1 + sum(factors.values()))
        error = (kwh / expected_kwh - 1) / _roughness(expected_kwh)
        if known.trips >= _FIRST_TRIPS // 2:
            known.errors = [*known.errors[1 - _KEPT_ERRORS :], error]
            known.caution = min(max(known.caution + _CAUTION_STEP * ((error > self._margin) - _MISS_RATE), -0.04), 0.05)
        if not self.is_prior:
            # One trip with a faulty meter must not set the fleet's forecast.
            kwh = min(max(kwh, expected_kwh * (1 - 2 * _WILDEST)), expected_kwh * (1 + 2 * _WILDEST))
            self._follow(factors, min(max(kwh / plain_kwh - 1, -_WILDEST), _WILDEST))

        size_kwh = max((kwh + expected_kwh) / 2 if known.trips else max(kwh, expected_kwh / 3), 0.1)
        weight = (_NOISE * size_kwh * _roughness(size_kwh)) ** -2
        own_kwh = kwh / (1 + sum(factor for key, factor in factors.items() if key != "recent:"))
        kept = 0.5 ** (max(time - known.time, 0) / _HALF_LIFE_S)
        gram, moments = self._sums()
        known.gram = (kept * gram + weight * np.outer(features, features)).ravel().tolist()
        known.moments = (kept * moments + weight * features * (own_kwh - _GUESS @ features)).tolist()
        known.trips, known.time = known.trips + 1, max(time, known.time)
        for name, value in conditions(drive).items():
            low, high = known.ranges.get(name, (value, value))
            known.ranges[name] = (min(low, value), max(high, value))
        self._settle()

    def has_seen(self, drive: Drive) -> bool:
        """Whether its trips reach to these conditions, give or take a little."""
        slack, ranges = {"temp_c": 2.0, "speed_kmh": 2.0, "incline": 0.002}, self.knowledge.ranges
        return all(
            name in ranges and ranges[name][0] - slack[name] <= value <= ranges[name][1] + slack[name]
            for name, value in conditions(drive).items()
        )

    def _plain_kwh(self, drives: list[Drive]) -> list[float]:
        def regressed_kwh(drive: Drive) -> float:
            return float(self._weights @ _features(drive))

        if not (self._expert and drives):
            return list(map(regressed_kwh, drives))
        # Trees cannot extrapolate, so the regression carries an expert's figure from its drive to the real one.
        return [
            regressed_kwh(drive) * min(max(kwh / max(regressed_kwh(known), 0.1), 1 / _MOST_APART), _MOST_APART)
            for drive, (known, kwh) in zip(drives, self._expert(drives), strict=True)
        ]

    def _sums(self) -> tuple[Array, Array]:
        known, count = self.knowledge, len(_GUESS)
        if not known.gram:
            return np.zeros((count, count)), np.zeros(count)
        return np.reshape(known.gram, (count, count)), np.array(known.moments)

    def _settle(self) -> None:
        known = self.knowledge
        gram, moments = self._sums()
        self._weights = _GUESS + np.linalg.solve(gram + _PRECISION, moments)
        errors = sorted(known.errors)
        rank = math.ceil((1 - _MISS_RATE + known.caution) * (len(errors) + 1))
        # Too few errors cannot show a 95th percentile, so a first guess stands in, and fades.
        guess = _FIRST_MARGIN * _FIRST_TRIPS / (_FIRST_TRIPS + len(errors))
        self._margin = max(errors[rank - 1], _SAFE_MARGIN) if rank <= len(errors) else max([guess, *errors[-1:]])

    def _factors(self, drive: Drive) -> dict[str, float]:
        names = {"recent": "", "route": drive.route, "vehicle": drive.vehicle}
        factors = {}
        for kind, name in names.items():
            if name is not None:
                total, count = self.knowledge.factors.get(f"{kind}:{name}", (0.0, 0.0))
                factors[f"{kind}:{name}"] = total / (count + _FACTORS[kind][1])
        return factors

    def _follow(self, factors: dict[str, float], error: float) -> None:
        known = self.knowledge.factors
        for key, factor in factors.items():
            total, count = known.pop(key, (0.0, 0.0))
            kept = 1 - 1 / _FACTORS[key.partition(":")[0]][0]
            known[key] = (kept * total + error - sum(factors.values()) + factor, kept * count + 1)
        while len(known) > _MOST_FACTORS:
            del known[next(iter(known))]


def conditions(drive: Drive) -> dict[str, float]:
    found = {"speed_kmh": drive.km / max(drive.hours, 1e-6), "incline": drive.climb_m / max(1000 * drive.km, 1)}
    return found if drive.temp_c is None else found | {"temp_c": drive.temp_c}

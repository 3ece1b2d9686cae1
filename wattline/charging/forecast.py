"""The energy of a drive from what is known beforehand, learnt online from the fleet's own trips.

It is a Bayesian linear regression that starts from a typical bus and slowly forgets. Factors for the vehicle,
the route and the last few trips follow its residuals. The upper bound comes from its own past errors.

The constants are chosen, not fitted. docs/accuracy.md gives the errors of back-tests with them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.charging.terms import TERM_NAMES, TERMS, Drive, term_matrix, term_values
from wattline.io.times import DAY_S

_HALF_LIFE_S = 180 * DAY_S
"""Long enough to remember last winter, and short enough to follow an ageing fleet."""
_NOISE = 0.15
"""A long trip's scatter, as a share of its energy. It sets how fast trips outweigh the priors."""
_SHORT_KWH = 10.0
"""A drive this small is twice as uncertain, in variance, as a long one."""
_MAX_ERROR = 0.3
"""Twice the noise. A trip's relative error is winsorised to this for the factors, and to twice this otherwise."""
_FACTORS = {"recent": (10, 10), "route": (100, 3), "vehicle": (15, 3)}
"""For each kind of factor: how many trips it remembers, and how many trips of no error it starts from."""
_MAX_FACTORS = 100_000
"""Far more than a fleet has vehicles and routes. It bounds the state if a feed's route ids never repeat."""
_KEPT_ERRORS = 200
"""Enough that ten of them lie beyond the 95th percentile."""
_MISS_RATE, _QUANTILE_STEP = 0.05, 0.01
"""How often the upper bound may be exceeded, and how far each miss moves the quantile that gives it."""
_FIRST_MARGIN, _FIRST_TRIPS = 0.35, 10
"""The margin before any error is known, a little over twice the noise, and the trips in which it halves."""
_MIN_MARGIN = 0.02
"""A run of steady trips must not close the margin altogether."""
_UNSEEN_FROST_PER_K = 0.02
"""A heat pump's efficiency falls with the temperature, so a line carried on from milder days falls short. This covers
what it fell short by in a simulated cold snap, of another seed than the benchmark's."""
_MAX_RATIO = 10
"""A saved model is held within this factor of the regression, in case it was trained in other units."""
_MIN_KWH_PER_KM, _MAX_KWH_PER_KM = 0.02, 50
"""Far outside what any road vehicle uses, so that only a broken meter is refused."""


class Forecast(NamedTuple):
    """The expected energy of a drive, and a bound that it should keep within nineteen times in twenty."""

    kwh: float
    upper_kwh: float


class Factor(msgspec.Struct, gc=False, frozen=True):
    """The relative errors that a vehicle, a route or the recent trips have shown. Both sums fade."""

    error_sum: float = 0
    trips: float = 0


class ForecasterState(msgspec.Struct):
    """All that a forecaster has learnt."""

    trips: int = 0
    time: float = 0
    terms: list[str] = []
    """The names of the rows and columns of `gram`, and of the places in `prior_means` and `moments`."""
    prior_means: list[float] = []
    gram: list[float] = []
    """The weighted sums of the products of the terms, row after row."""
    moments: list[float] = []
    """The weighted sums of each term times the energy that `prior_means` leave unexplained."""
    factors: dict[str, Factor] = {}
    """By kind and name, such as `route:49`."""
    errors: list[float] = []
    quantile_shift: float = 0
    """Added to the quantile of the errors that gives the upper bound. It grows when the bound is missed."""
    ranges: dict[str, tuple[float, float]] = {}
    """The lowest and highest temperature, speed and incline that it has seen."""


def is_plausible(kwh: Any, km: Any) -> Any:
    """Whether a vehicle could use `kwh` over `km`, for one trip or for arrays of them.

    A dead or reversed meter's trips would lower every bus's forecast.
    """
    return (kwh > _MIN_KWH_PER_KM * km) & (kwh < _MAX_KWH_PER_KM * km)


def _error_scale(kwh: float) -> float:
    """How many times a long drive's relative error one of this size has."""
    return math.sqrt(1 + _SHORT_KWH / max(kwh, 1))


TripModel = Callable[[list[Drive]], list[tuple[Drive, float]]]
"""A saved model that stands in for the regression.

For each drive, it gives the nearest drive within its training range, and that one's kWh.
"""


class Forecaster:
    """Forecasts the energy of one vehicle type's drives.

    Args:
        state: What it has learnt, which it keeps up to date. It may have been saved with other terms.
        trip_model: A saved model to use in place of the regression.

    >>> forecaster, drive = Forecaster(), Drive(km=20, hours=1)
    >>> round(forecaster.forecast(drive).kwh)
    21
    >>> for hour in range(30):
    ...     forecaster.learn(drive, kwh=30, time=3600 * hour)
    >>> round(forecaster.forecast(drive).kwh)
    30
    """

    def __init__(self, state: ForecasterState | None = None, trip_model: TripModel | None = None) -> None:
        self.state, self._trip_model = state or ForecasterState(), trip_model
        self._prior_means = np.array([term.prior_mean for term in TERMS])
        self._precision = np.diag(np.array([term.prior_spread for term in TERMS]) ** -2)
        self._align_terms()
        self._solve()

    @property
    def is_prior(self) -> bool:
        """Whether it has learnt from so few trips that it still speaks mostly for a typical bus."""
        return self.state.trips < _FIRST_TRIPS

    def energy_kwh(self, drive: Drive) -> float:
        """The expected energy of a `drive`."""
        return self.energies_kwh([drive])[0]

    def energies_kwh(self, drives: list[Drive]) -> list[float]:
        """The expected energy of each of the `drives`, with one call to any saved model."""
        factors = {who: 1 + sum(self._factors(*who).values()) for who in {(one.route, one.vehicle) for one in drives}}
        return [kwh * factors[one.route, one.vehicle] for one, kwh in zip(drives, self._base_kwh(drives), strict=True)]

    def margin(self, kwh: float) -> float:
        """The share to add to a forecast of `kwh` for it to hold nineteen times in twenty."""
        return self._margin * _error_scale(kwh)

    def cold_margin(self, temp_c: float | None) -> float:
        """A further share to add at `temp_c`, for frost that is harder than any that it has learnt from."""
        coldest_c = min(self.state.ranges.get("temp_c", (0, 0))[0], 0)
        return 0 if temp_c is None else _UNSEEN_FROST_PER_K * max(coldest_c - temp_c, 0)

    def forecast(self, drive: Drive) -> Forecast:
        """The expected energy of a `drive`, with its upper bound."""
        kwh = self.energy_kwh(drive)
        return Forecast(kwh, kwh + abs(kwh) * self.margin(kwh))

    def learn(self, drive: Drive, kwh: float, time: float, *, is_faulty: bool = False) -> None:
        """Learn that a `drive` which ended at the Unix `time` used `kwh`, unless that is not plausible.

        The error of a bus that `is_faulty` does not widen the others' bounds. Its own alarm widens its own.
        """
        if not is_plausible(kwh, drive.km):
            return
        state, features = self.state, np.array(self._features(drive))
        factors, base_kwh = self._factors(drive.route, drive.vehicle), max(self._base_kwh([drive])[0], 0.1)
        expected_kwh = base_kwh * (1 + sum(factors.values()))
        error = (kwh / expected_kwh - 1) / _error_scale(expected_kwh)
        if state.trips >= _FIRST_TRIPS // 2 and not is_faulty:
            state.errors = [*state.errors[1 - _KEPT_ERRORS :], error]
            state.quantile_shift = min(
                max(state.quantile_shift + _QUANTILE_STEP * ((error > self._margin) - _MISS_RATE), -0.04), 0.05
            )
        if not self.is_prior:
            # One trip with a faulty meter must not set the fleet's forecast.
            kwh = min(max(kwh, expected_kwh * (1 - 2 * _MAX_ERROR)), expected_kwh * (1 + 2 * _MAX_ERROR))
            self._update_factors(factors, min(max(kwh / base_kwh - 1, -_MAX_ERROR), _MAX_ERROR))

        size_kwh = max((kwh + expected_kwh) / 2 if state.trips else max(kwh, expected_kwh / 3), 0.1)
        weight = (_NOISE * size_kwh * _error_scale(size_kwh)) ** -2
        own_kwh = kwh / (1 + sum(factor for key, factor in factors.items() if key != "recent:"))
        kept = 0.5 ** (max(time - state.time, 0) / _HALF_LIFE_S)
        gram, moments = self._sums()
        state.gram = (kept * gram + weight * np.outer(features, features)).ravel().tolist()
        state.moments = (kept * moments + weight * features * (own_kwh - self._prior_means @ features)).tolist()
        state.trips, state.time = state.trips + 1, max(time, state.time)
        for name, value in _conditions(drive).items():
            low, high = state.ranges.get(name, (value, value))
            state.ranges[name] = (min(low, value), max(high, value))
        self._solve()

    def has_seen(self, drive: Drive) -> bool:
        """Whether its trips span the temperature, speed and incline of a `drive`, give or take a little."""
        slack, ranges = {"temp_c": 2.0, "speed_kmh": 2.0, "incline": 0.002}, self.state.ranges
        return all(
            name in ranges and ranges[name][0] - slack[name] <= value <= ranges[name][1] + slack[name]
            for name, value in _conditions(drive).items()
        )

    def _base_kwh(self, drives: list[Drive]) -> list[float]:
        regressed_kwh = self._regressed_kwh(drives)
        if not (self._trip_model and drives):
            return regressed_kwh
        # Trees cannot extrapolate, so the regression carries a saved model's figure from its drive to the real one.
        saved = self._trip_model(drives)
        nearest_kwh = self._regressed_kwh([nearest for nearest, _ in saved])
        return [
            own_kwh * min(max(kwh / max(near_kwh, 0.1), 1 / _MAX_RATIO), _MAX_RATIO)
            for own_kwh, near_kwh, (_, kwh) in zip(regressed_kwh, nearest_kwh, saved, strict=True)
        ]

    def _regressed_kwh(self, drives: list[Drive]) -> list[float]:
        return term_matrix(drives).dot(self._weights).tolist()

    def _features(self, drive: Drive) -> list[float]:
        values = term_values(drive)
        return [values.get(name, 0.0) for name in self.state.terms]

    def _sums(self) -> tuple[Array, Array]:
        count = len(self.state.terms)
        return np.reshape(self.state.gram, (count, count)), np.array(self.state.moments)

    def _align_terms(self) -> None:
        """Restate the sums for today's terms and priors. Past trips count as having had none of a new term."""
        state, names = self.state, [term.name for term in TERMS]
        gram, moments = self._sums()
        mean_of = {term.name: term.prior_mean for term in TERMS}
        moments = moments + gram @ np.subtract(state.prior_means, [mean_of.get(name, 0) for name in state.terms])
        # A new term takes the row and column of zeros that padding adds.
        places = [state.terms.index(name) if name in state.terms else -1 for name in names]
        state.gram = np.pad(gram, (0, 1))[np.ix_(places, places)].ravel().tolist()
        state.moments = np.pad(moments, (0, 1))[places].tolist()
        state.terms, state.prior_means = names, list(mean_of.values())

    def _solve(self) -> None:
        state = self.state
        gram, moments = self._sums()
        weights = self._prior_means + np.linalg.solve(gram + self._precision, moments)
        weight_of = dict(zip(state.terms, weights.tolist(), strict=True))
        self._weights = np.array([weight_of.get(name, 0.0) for name in TERM_NAMES])
        errors = sorted(state.errors)
        rank = math.ceil((1 - _MISS_RATE + state.quantile_shift) * (len(errors) + 1))
        # Too few errors cannot show a 95th percentile, so a first guess stands in, and fades.
        guess = _FIRST_MARGIN * _FIRST_TRIPS / (_FIRST_TRIPS + len(errors))
        self._margin = max(errors[rank - 1], _MIN_MARGIN) if rank <= len(errors) else max([guess, *errors[-1:]])

    def _factors(self, route: str | None, vehicle: str | None) -> dict[str, float]:
        names = {"recent": "", "route": route, "vehicle": vehicle}
        factors = {}
        for kind, name in names.items():
            if name is not None:
                past = self.state.factors.get(f"{kind}:{name}", Factor())
                factors[f"{kind}:{name}"] = past.error_sum / (past.trips + _FACTORS[kind][1])
        return factors

    def _update_factors(self, factors: dict[str, float], error: float) -> None:
        stored = self.state.factors
        for key, factor in factors.items():
            past = stored.pop(key, Factor())
            kept = 1 - 1 / _FACTORS[key.partition(":")[0]][0]
            stored[key] = Factor(kept * past.error_sum + error - sum(factors.values()) + factor, kept * past.trips + 1)
        while len(stored) > _MAX_FACTORS:
            del stored[next(iter(stored))]


def _conditions(drive: Drive) -> dict[str, float]:
    found = {"speed_kmh": drive.km / max(drive.hours, 1e-6), "incline": drive.climb_m / max(1000 * drive.km, 1)}
    return found if drive.temp_c is None else found | {"temp_c": drive.temp_c}

"""A battery's level along a block: what each leg takes, and what chargers on the way put back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import msgspec

from wattline.charging.duties import Block, Leg
from wattline.charging.forecast import Forecaster
from wattline.charging.terms import Drive
from wattline.io.times import clock_at

_CONNECTING_S = 60
"""Chosen as an allowance for positioning the bus and starting the charge."""


class Temperature(NamedTuple):
    """The expected ambient temperature, if any, and the kelvins by which it may be harsher."""

    temp_c: float | None
    uncertainty_k: float = 0


class Step(msgspec.Struct, gc=False):
    """One leg's expected energy, and its upper bound."""

    kwh: float
    upper_kwh: float
    offered_kwh: float
    """What a charger at its end can put into the battery."""


@dataclass(frozen=True)
class EnergyEstimator:
    """The forecaster and the conditions that one vehicle's blocks are forecast with."""

    forecaster: Forecaster
    vehicle: str | None
    zone: str
    efficiency: float
    """Of a charger, from the grid to the battery."""
    weather_at: Callable[[float], Temperature]
    """Takes a Unix time."""
    widening: float = 0
    """A share to add to upper bounds."""


@dataclass(frozen=True)
class SocProjection:
    """The energy that a block takes and is offered, leg by leg.

    >>> projection = SocProjection([Step(50, 60, offered_kwh=20), Step(50, 60, offered_kwh=0)])
    >>> projection.needs_kwh(at_end_kwh=0, reserve_kwh=30)
    130
    >>> projection.levels_kwh(130, full_kwh=300, cautiously=True)
    (30, 30)
    """

    steps: list[Step]

    @classmethod
    def of(cls, block: Block, estimator: EnergyEstimator, start: float | None = None, factor: float = 1) -> Self:
        """Forecast a block.

        Args:
            block: With Unix times.
            estimator: How its legs are forecast.
            start: For a block that has begun, the time from which to count.
            factor: Scales what the forecaster says, unless the block has its own kWh/km.

        Returns:
            A step for each leg. One that is over takes nothing.
        """
        forecaster, drives = estimator.forecaster, _drives(block, estimator, start)
        usual = [drive for drive, _ in drives.values()]
        harsher = [_harsher(drive, uncertainty_k) for drive, uncertainty_k in drives.values()]
        past = usual if block.temp_c is None else [drive.at(block.temp_c) for drive in usual]
        count, forecasts = len(usual), forecaster.energies_kwh(usual + harsher + (past if block.kwh_per_km else []))
        extra_kwh = sum([max(forecasts[count + place] - forecasts[place], 0) for place in range(count)])
        if block.kwh_per_km and drives:
            # Past days give its size and scatter, and the forecaster only the difference that the weather makes.
            scale = block.kwh_per_km * sum([drive.km for drive in past]) / max(sum(forecasts[2 * count :]), 1e-9)
            factor, extra_kwh = scale, scale * extra_kwh * (block.temp_c is not None)
        usual_kwh = dict(zip(drives, forecasts, strict=False))
        legs_kwh = [factor * usual_kwh.get(index, 0.0) for index in range(len(block.legs))]

        # The errors of the forecaster, the weather and the length are independent. A fault or new frost comes on top.
        total_kwh = max(sum(map(abs, legs_kwh)), 1e-9)
        shares = (0 if block.kwh_per_km else forecaster.margin(total_kwh), extra_kwh / total_kwh, block.spread)
        coldest_c = min([drive.temp_c for drive in usual if drive.temp_c is not None], default=None)
        margin = math.hypot(*shares) + estimator.widening + forecaster.cold_margin(coldest_c)
        offered_kwh = [
            leg.charger_kw and leg.charger_kw * estimator.efficiency * _wait_s(leg, following, start) / 3600
            for leg, following in pairwise(block.legs)
        ]
        steps = zip(legs_kwh, [*offered_kwh, 0], strict=True)
        return cls([Step(kwh, kwh + margin * abs(kwh), offered) for kwh, offered in steps])

    @property
    def kwh(self) -> float:
        """The expected energy of all the legs."""
        return sum(step.kwh for step in self.steps)

    @property
    def upper_kwh(self) -> float:
        """The upper bound of that energy."""
        return sum(step.upper_kwh for step in self.steps)

    def levels_kwh(self, level_kwh: float, full_kwh: float, *, cautiously: bool) -> tuple[float, float]:
        """Follow the battery through the block.

        Args:
            level_kwh: What it leaves with.
            full_kwh: The level at which charging stops.
            cautiously: Whether each leg takes its upper bound.

        Returns:
            The level at the end, and the lowest on the way. They may be negative.
        """
        lowest_kwh = level_kwh
        for step in self.steps:
            kwh = step.upper_kwh if cautiously else step.kwh
            level_kwh = level_kwh - kwh if kwh > 0 else min(level_kwh - kwh, max(full_kwh, level_kwh))
            lowest_kwh = min(lowest_kwh, level_kwh)
            if step.offered_kwh:
                level_kwh = max(min(level_kwh + step.offered_kwh, full_kwh), level_kwh)
        return level_kwh, lowest_kwh

    def needs_kwh(self, at_end_kwh: float, reserve_kwh: float) -> float:
        """The level to leave with, so as to end with `at_end_kwh` and never go below `reserve_kwh`."""
        for step in reversed(self.steps):
            at_end_kwh = max(at_end_kwh - step.offered_kwh, reserve_kwh) + step.upper_kwh
        return max(at_end_kwh, reserve_kwh)


def _drives(block: Block, estimator: EnergyEstimator, start: float | None) -> dict[int, tuple[Drive, float]]:
    """By its index, what is left of each leg that is not over at `start`, and the uncertainty of its temperature."""
    drives = {}
    for index, leg in enumerate(block.legs):
        seconds = leg.end - leg.start
        left = 1.0 if start is None or start <= leg.start else min(max((leg.end - start) / max(seconds, 1), 0), 1)
        began, hours = leg.end - left * seconds, left * (seconds / 3600 if leg.hours is None else leg.hours)
        temp_c, uncertainty_k = estimator.weather_at((began + leg.end) / 2)
        if left:
            clock_s = clock_at(began, estimator.zone)
            drive = Drive(left * leg.km, hours, temp_c, left * leg.climb_m, clock_s, leg.route, estimator.vehicle)
            drives[index] = drive, uncertainty_k
    return drives


def _harsher(drive: Drive, by_k: float) -> Drive:
    return drive if drive.temp_c is None else drive.at(drive.temp_c + (by_k if drive.temp_c > 19 else -by_k))


def _wait_s(leg: Leg, following: Leg, start: float | None) -> float:
    """For how long, from `start` on, a bus can charge between two legs."""
    return max(following.start - max(leg.end + _CONNECTING_S, start or 0), 0)

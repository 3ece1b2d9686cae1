"""A depot's prices, other load and billing periods, at any time."""

from dataclasses import dataclass, field
from datetime import time
from typing import get_args

import numpy as np

from wattline.arrays import Array
from wattline.config.schedule import Supply, Weekday
from wattline.io.times import DAY_S, to_local

STEP_S = 900
"""A quarter of an hour, over which utilities commonly meter demand."""
STEP_H = STEP_S / 3600
_THURSDAY = 3
"""The weekday of 1 January 1970."""


@dataclass(frozen=True)
class Series:
    """`values` that each hold from one of the rising Unix `times` until the next.

    Beyond its ends, its first or last day repeats, which is the usual naive forecast of a price or a load.

    >>> Series(np.array([0, 43_200]), np.array([1.0, 2.0])).at(np.array([50_000, 90_000]))
    array([2., 1.])
    """

    times: Array
    values: Array

    @property
    def end(self) -> float:
        """When the last value stops holding: it lasts as long as the one before it."""
        return float(2 * self.times[-1] - self.times[-2] if len(self.times) > 1 else self.times[0] + DAY_S)

    def at(self, times: Array) -> Array:
        """Return the value at each of the Unix `times`."""
        days_early = np.ceil((self.times[0] - times) / DAY_S).clip(0)
        days_late = (np.floor((times - self.end) / DAY_S) + 1).clip(0)
        within = times + DAY_S * (days_early - days_late)
        return self.values[(np.searchsorted(self.times, within, "right") - 1).clip(0)]


@dataclass(frozen=True)
class Site:
    """One depot's `supply`, with its tables read and the time `zone` of its tariff.

    Each method takes an array of steps, which are counted from the Unix epoch, and gives a value for each.
    """

    supply: Supply = field(default_factory=Supply)
    zone: str = "UTC"
    prices: Series | None = None
    other_load: Series | None = None
    uncontrolled: tuple[tuple[float, float], ...] = ()
    """For each charger that ignores its plan: until what Unix time it counts as other load, and its kW."""

    @property
    def has_tariff(self) -> bool:
        """Whether anything has a price. If not, the peak is what is minimised."""
        supply = self.supply
        return bool(supply.demand_charge_per_kw or supply.price_per_kwh or supply.time_of_use or self.prices)

    def price_per_kwh(self, steps: Array) -> Array:
        """Return the price of energy."""
        price = np.full(len(steps), float(self.supply.price_per_kwh))
        clock = self._clock(steps)
        for rate in self.supply.time_of_use:
            day, since_start_s = np.divmod(clock - _seconds(rate.start), DAY_S)
            applies = since_start_s < ((_seconds(rate.end) - _seconds(rate.start)) % DAY_S or DAY_S)
            if rate.days:
                applies &= np.isin((day + _THURSDAY) % 7, [get_args(Weekday).index(name) for name in rate.days])
            price[applies] = rate.price_per_kwh
        return price + self.prices.at(steps * STEP_S) if self.prices else price

    def other_load_kw(self, steps: Array) -> Array:
        """Return what the rest of the site draws."""
        varying = self.other_load.at(steps * STEP_S) if self.other_load else np.zeros(len(steps))
        ignoring = sum(kw * (steps * STEP_S < until) for until, kw in self.uncontrolled)
        return varying + ignoring + self.supply.other_load_kw

    def billing_period(self, steps: Array) -> Array:
        """Return the number of the billing period, in months from 1970."""
        shifted = self._clock(steps) - (self.supply.billing_day - 1) * DAY_S
        return shifted.astype("M8[s]").astype("M8[M]").astype(np.int64)

    def period_at(self, unix_time: float) -> int:
        """Return the billing period of one `unix_time`."""
        return int(self.billing_period(np.array([unix_time // STEP_S]))[0])

    def _clock(self, steps: Array) -> Array:
        return to_local(steps * float(STEP_S), self.zone).astype(np.int64)


def _seconds(clock: time) -> int:
    return 3600 * clock.hour + 60 * clock.minute + clock.second


class PeakLedger:
    """The energy that buses have drawn at a `site` in each step, and so the peak of each billing period."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.peaks_kw: dict[int, float] = {}
        """By billing period, with the other load."""
        self._kwh: dict[int, float] = {}

    def add(self, steps: Array, kwh: Array) -> None:
        """Book `kwh` in these `steps`, which may repeat. Steps more than a day older are then forgotten."""
        if not len(steps):
            return
        for step, energy in zip(steps.tolist(), kwh.tolist(), strict=True):
            self._kwh[step] = self._kwh.get(step, 0) + energy
        steps = np.unique(steps)
        load_kw = np.array([self._kwh[step] for step in steps.tolist()]) / STEP_H + self.site.other_load_kw(steps)
        for period, kw in zip(self.site.billing_period(steps).tolist(), load_kw.tolist(), strict=True):
            self.raise_peak(period, kw)
        oldest = int(steps[0]) - DAY_S // STEP_S
        self._kwh = {step: energy for step, energy in self._kwh.items() if step >= oldest}

    def raise_peak(self, period: int, kw: float) -> None:
        """Record that the load has reached `kw` in this billing `period`."""
        self.peaks_kw[period] = max(self.peaks_kw.get(period, 0), kw)

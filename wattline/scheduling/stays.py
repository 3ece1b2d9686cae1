"""A bus's stay at a depot, and the slots into which the quarters of an hour cut stays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from wattline.arrays import Array
from wattline.config import Settings
from wattline.io.times import DAY_S
from wattline.scheduling.site import STEP_S, Site

LONGEST_STAY_S = 10 * DAY_S
"""Its steps fit in the 1,024 periods of an OCPP 2.0.1 schedule."""


class Taper(NamedTuple):
    """Once a bus has drawn `after_kwh`, each further kWh lowers the most that it takes by `kw_per_kwh`.

    `after_kwh` is negative for a bus that arrives within its taper.
    """

    after_kwh: float
    kw_per_kwh: float


@dataclass(frozen=True, slots=True)
class Stay:
    """A bus is at its depot between two Unix times, and needs `grid_kwh` at no more than `max_charge_kw`."""

    vehicle_id: str
    arrival: float
    departure: float
    grid_kwh: float
    max_charge_kw: float
    depot: str | None = None
    taper: Taper | None = None
    is_guess: bool = False
    """It only keeps room for a bus that may come, and so gives way to the others."""
    buses: float = 1
    """How many a forecast stands for. `grid_kwh` is for them all, and `max_charge_kw` for each."""

    def rest(self, now: float, drawn_kwh: float = 0) -> Self:
        """Return what is left of the stay at the Unix time `now`, when the bus has had `drawn_kwh`."""
        taper = self.taper and self.taper._replace(after_kwh=self.taper.after_kwh - drawn_kwh)
        return replace(self, arrival=max(self.arrival, now), grid_kwh=max(self.grid_kwh - drawn_kwh, 0), taper=taper)


@dataclass(frozen=True)
class Slots:
    """The parts of steps in which buses are there, as columns, in order of stay and then of time."""

    stay: Array
    """The stay's position in its list."""
    start: Array
    end: Array

    @classmethod
    def of(cls, stays: Sequence[Stay]) -> Self:
        """Cut up those of the `stays` that need energy."""
        arrival, departure = column(stays, "arrival"), column(stays, "departure")
        first = (arrival // STEP_S).astype(np.int64)
        is_wanted = (departure > arrival) & (column(stays, "grid_kwh") > 0)
        counts = np.where(is_wanted, np.ceil(departure / STEP_S) - first, 0).astype(np.int64)
        stay = np.repeat(np.arange(len(stays)), counts)
        step = first[stay] + np.arange(len(stay)) - (np.cumsum(counts) - counts)[stay]
        return cls(stay, np.maximum(step * STEP_S, arrival[stay]), np.minimum((step + 1) * STEP_S, departure[stay]))

    def __len__(self) -> int:
        return len(self.stay)

    def __getitem__(self, chosen: Array) -> "Slots":
        return Slots(self.stay[chosen], self.start[chosen], self.end[chosen])

    @property
    def step(self) -> Array:
        """Each slot's step, counted from the Unix epoch."""
        return (self.start // STEP_S).astype(np.int64)

    @property
    def hours(self) -> Array:
        """Each slot's length."""
        return (self.end - self.start) / 3600


def taper_of(soc_pct: float, capacity_kwh: float, max_charge_kw: float, settings: Settings) -> Taper | None:
    """Return the taper that the `settings` give a battery of this capacity and power, which arrives at `soc_pct`."""
    rules, kwh_per_pct = settings.schedule, capacity_kwh / 100 / settings.charging.efficiency
    if rules.taper_from_pct == 100:
        return None
    kw_per_pct = max_charge_kw * (1 - rules.taper_end_share) / (100 - rules.taper_from_pct)
    return Taper((rules.taper_from_pct - soc_pct) * kwh_per_pct, kw_per_pct / kwh_per_pct)


def most_kw_of(stays: Sequence[Stay], site: Site) -> Array:
    """Return the most that each of the `stays` can draw from the chargers of `site`."""
    return np.minimum(column(stays, "max_charge_kw"), site.supply.charger_kw or np.inf) * column(stays, "buses")


def column(stays: Sequence[Stay], name: str) -> Array:
    """Return the field `name` of each of the `stays`, as floats."""
    return np.array([getattr(stay, name) for stay in stays], float)

"""A bus's stay at a depot, and the slots into which the quarters of an hour cut stays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from wattline.arrays import Array
from wattline.scheduling.site import STEP_S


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


def column(stays: Sequence[Stay], name: str) -> Array:
    """Return the field `name` of each of the `stays`, as floats."""
    return np.array([getattr(stay, name) for stay in stays], float)

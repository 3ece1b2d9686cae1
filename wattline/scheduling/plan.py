"""A depot's plan, and what follows from it: load, peaks, cost and shortfalls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wattline.arrays import Array
from wattline.scheduling.site import STEP_H, Site
from wattline.scheduling.stays import Slots, Stay, column

NEGLIGIBLE_KWH = 0.01
"""A smaller shortfall is the solver's rounding."""


@dataclass(frozen=True)
class DepotPlan:
    """The `kw` that each of the `stays` draws from the grid in each of its `slots`, at one `site`."""

    stays: Sequence[Stay]
    site: Site
    slots: Slots
    kw: Array

    @cached_property
    def delivered_kwh(self) -> Array:
        """For each stay."""
        return np.bincount(self.slots.stay, self.kw * self.slots.hours, len(self.stays))

    @cached_property
    def shortfall_kwh(self) -> Array:
        """For each stay, what it needs and does not get."""
        short_kwh = column(self.stays, "grid_kwh") - self.delivered_kwh
        return np.where(short_kwh > NEGLIGIBLE_KWH, short_kwh, 0.0)

    @cached_property
    def steps(self) -> Array:
        """Every step from the first arrival to the last departure of the buses that need energy."""
        step = Slots.of(self.stays).step
        return np.arange(step.min(), step.max() + 1) if len(step) else step

    @cached_property
    def charging_kw(self) -> Array:
        """The buses' mean power in each of `steps`."""
        return np.bincount(self.slots.step - self.steps[:1], self.kw * self.slots.hours / STEP_H, len(self.steps))

    @property
    def load_kw(self) -> Array:
        """The site's mean power in each of `steps`, with its other load."""
        return self.charging_kw + self.site.other_load_kw(self.steps)

    @property
    def peak_kw(self) -> float:
        """The site's highest load."""
        return float(self.load_kw.max(initial=0))

    @property
    def cost(self) -> float:
        """The price of the buses' energy, and the whole demand charge of each billing period that the plan touches."""
        periods, load_kw = self.site.billing_period(self.steps), self.load_kw
        peaks_kw = sum(load_kw[periods == period].max() for period in np.unique(periods))
        energy = STEP_H * self.charging_kw @ self.site.price_per_kwh(self.steps)
        return float(energy + self.site.supply.demand_charge_per_kw * peaks_kw)

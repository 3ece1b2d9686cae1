"""A battery's usable capacity, from the energy used for each point of SOC. The constants are chosen, not fitted."""

import math

import msgspec

from wattline.config import TYPICAL_CAPACITY_KWH

_MEMORY_PCT = 1000.0
"""About ten full cycles. Older readings fade, so that the estimate follows an ageing battery."""
_ROUGH_PCT = 3.0
"""The least fall that gives a rough figure: a step of whole-percent SOC is a third of it."""
_ENOUGH_PCT = 30.0
"""The fall at which such a step is an error of about 3%, and the estimate replaces the configured one."""
_MAX_OVER_NEW = 1.1
"""A battery does not grow, so much more than the configured capacity means a faulty signal."""


class Capacity(msgspec.Struct, gc=False):
    """The energy that a battery has given, and the SOC that it has lost in doing so.

    SOC comes in coarse steps. Their errors cancel from one reading to the next, so only sums are kept.

    >>> capacity = Capacity()
    >>> capacity.learn(used_kwh=100, fall_pct=40)
    >>> capacity.estimate(configured_kwh=300)
    (250.0, 'learnt')
    """

    kwh: float = 0
    soc_pct: float = 0

    def learn(self, used_kwh: float, fall_pct: float) -> None:
        """Add an interval in which `used_kwh` lowered the SOC by `fall_pct` points."""
        self.kwh, self.soc_pct = self.kwh + used_kwh, self.soc_pct + fall_pct
        if self.soc_pct > _MEMORY_PCT:
            self.kwh, self.soc_pct = 0.9 * self.kwh, 0.9 * self.soc_pct

    def estimate(self, configured_kwh: float | None) -> tuple[float, str]:
        """The capacity in kWh and a request's `capacity_source`, given the settings' `configured_kwh`, if any."""
        guess_kwh = configured_kwh or TYPICAL_CAPACITY_KWH
        if self.soc_pct >= _ENOUGH_PCT and self.kwh > 0:
            return min(100 * self.kwh / self.soc_pct, _MAX_OVER_NEW * (configured_kwh or math.inf)), "learnt"
        if configured_kwh or self.soc_pct < _ROUGH_PCT or self.kwh <= 0:
            return guess_kwh, "configured" if configured_kwh else "assumed"
        # The true fall may be one step of SOC more, which gives the smaller and safer capacity.
        return 100 * self.kwh / (self.soc_pct + 1), "rough"

"""A battery's usable capacity, from the energy that its SOC falls by."""

import math

import msgspec

from wattline.config import TYPICAL_CAPACITY_KWH

_MEMORY_PCT = 1000.0
_ROUGH_PCT = 3.0
_ENOUGH_PCT = 30.0
_MAX_OVER_NEW = 1.1


class Capacity(msgspec.Struct, gc=False):
    """SOC comes in coarse steps. Their errors cancel from one reading to the next, so only sums are kept."""

    kwh: float = 0
    soc_pct: float = 0

    def learn(self, used_kwh: float, fall_pct: float) -> None:
        self.kwh, self.soc_pct = self.kwh + used_kwh, self.soc_pct + fall_pct
        if self.soc_pct > _MEMORY_PCT:
            self.kwh, self.soc_pct = 0.9 * self.kwh, 0.9 * self.soc_pct

    def estimate(self, configured_kwh: float | None) -> tuple[float, str]:
        """In kWh, with its source."""
        guess_kwh = configured_kwh or TYPICAL_CAPACITY_KWH
        if self.soc_pct >= _ENOUGH_PCT and self.kwh > 0:
            return min(100 * self.kwh / self.soc_pct, _MAX_OVER_NEW * (configured_kwh or math.inf)), "learnt"
        if configured_kwh or self.soc_pct < _ROUGH_PCT or self.kwh <= 0:
            return guess_kwh, "configured" if configured_kwh else "assumed"
        # Until it is sure, take a step of SOC to be in doubt, on the cautious side.
        return 100 * self.kwh / (self.soc_pct + 1), "rough"

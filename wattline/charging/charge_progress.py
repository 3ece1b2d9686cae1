"""Whether a bus that is plugged in is getting power, and how much. The constants are chosen, not fitted."""

import msgspec

from wattline.schemas.summaries import Status

_LEAST_KWH, _LEAST_RISE_PCT = 0.25, 0.5
"""Signs of power. The first is 1.5 kW for ten minutes, which would not fill a tenth of a bus's battery overnight."""
_METERED_WAIT_S, _UNMETERED_WAIT_S = 600, 840
"""Both are within a quarter of an hour. With no meter, a step of whole-percent SOC takes 12 minutes at 15 kW."""
_LONGEST_STEP_S = 420
"""A longer silence counts as only this much, since a bus on a timer sleeps until its power comes."""
_RATE_WINDOW_S = 600


class ChargeProgress(msgspec.Struct, gc=False):
    """A bus's charging since it last moved."""

    charged_kwh: float = 0
    soc_pct: float | None = None
    """The counter and the SOC at the last sign of power."""
    has_had_power: bool = False
    unpowered_s: float = 0
    """Seen plugged in since that sign."""
    is_unpowered: bool = False
    """Whether that is too long for a pause."""
    window_start: tuple[float, float] | None = None
    """The time and the counter from which the next `kw` is measured."""
    kw: float | None = None
    """Into the battery, over ten minutes or so. It is None until the charge has been metered for that long."""

    def update(self, before: Status, now: Status) -> None:
        """Follow the bus from its status `before` to its status `now`."""
        has_moved = before is now or now.moved_at != before.moved_at
        has_power = now.charged_kwh - self.charged_kwh >= _LEAST_KWH or (
            now.soc_pct is not None and self.soc_pct is not None and now.soc_pct - self.soc_pct >= _LEAST_RISE_PCT
        )
        is_plugged_in = before.activity == now.activity == "charging"
        is_metered = now.measured_s - before.measured_s >= (now.time - before.time) / 2
        if has_moved or has_power:
            self.charged_kwh, self.soc_pct, self.has_had_power = now.charged_kwh, now.soc_pct, not has_moved
            self.unpowered_s, self.is_unpowered = 0, False
        elif is_plugged_in:
            self.unpowered_s += min(now.time - before.time, _LONGEST_STEP_S)
            self.is_unpowered |= self.unpowered_s >= (_METERED_WAIT_S if is_metered else _UNMETERED_WAIT_S)

        if not (is_plugged_in and is_metered and self.window_start):
            self.window_start, self.kw = (now.time, now.charged_kwh), None
        elif (seconds := now.time - self.window_start[0]) >= _RATE_WINDOW_S:
            self.kw = 3600 * (now.charged_kwh - self.window_start[1]) / seconds
            self.window_start = (now.time, now.charged_kwh)

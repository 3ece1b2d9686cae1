"""What each partition's engine tells the fleet stage. They are small, and say nothing of single seconds."""

from typing import Literal

import msgspec


class Summary(msgspec.Struct, tag=True, array_like=True, gc=False):
    vehicle_id: str
    time: float
    model: str


class ResidualWindow(Summary, tag="Stretch"):
    """A few minutes of driving. The symptoms and their noise are shares of the usual power."""

    load: float | None
    gain: float | None
    drag: float | None
    load_noise: float
    gain_noise: float
    drag_noise: float
    standing_load: float | None
    """Given only where there is no effort signal, to tell a load that rests when the bus does."""
    frozen: int
    usual_kw: float


class Status(Summary):
    """A vehicle now. The counters run from `since`, over the seconds that arrived on time."""

    since: float
    activity: Literal["trip", "idle", "charging"]
    began: float
    """When that activity did."""
    is_silent: bool
    moved_at: float | None
    route_id: str | None
    soc_pct: float | None
    soc_as_of: float | None
    used_kwh: float
    """Since it last charged."""
    covered_s: float
    measured_s: float
    km: float
    kwh: float
    """Off the charger."""
    charged_kwh: float
    climb_m: float
    degree_s: float
    thermometer_s: float

    @property
    def net_kwh(self) -> float:
        return self.kwh - self.charged_kwh

    @property
    def unheard_s(self) -> float:
        return self.time - self.since - self.covered_s

    @property
    def has_fresh_soc(self) -> bool:
        return self.soc_as_of is not None and self.soc_as_of >= self.time - 1


AnySummary = ResidualWindow | Status

"""The messages that each partition's engine sends to the fleet stage: about one a minute for each vehicle.

They are read by field name. A field that is added needs a default, for the messages that were sent without it.
"""

from typing import Literal

import msgspec

FORMAT = 2


class _Versioned(msgspec.Struct, kw_only=True, gc=False):
    format: int = FORMAT


class Summary(_Versioned, tag=True):
    """What every message has: its vehicle, its time in Unix seconds, and the id of the model in use."""

    vehicle_id: str
    time: float
    model: str


class ResidualWindow(Summary):
    """The drift symptoms of a few minutes of driving, and their noise, as shares of `usual_kw`.

    A symptom that the window cannot tell is None.
    """

    usual_kw: float
    load: float | None = None
    gain: float | None = None
    drag: float | None = None
    load_noise: float = 0
    gain_noise: float = 0
    drag_noise: float = 0
    standing_load: float | None = None
    """The error at stops. It is given only where there is no effort signal, to tell a brake from a heater."""
    frozen: str | None = None
    """The name of a signal that never changed."""
    load_may_fall: float = 0
    """How far `load` may fall, and `load_may_rise` rise, by heating or cooling that the model cannot see."""
    load_may_rise: float = 0
    gain_may_move: float = 0
    """How far `gain` may move either way, by a payload that it cannot see."""
    load_alike_windows: float = 0
    """How many windows in a row share one error of `load` by chance, or 0 if that was not measured."""


class Status(Summary):
    """A vehicle's present state. The counters run from `since`, over the seconds that arrived on time.

    The distance and the energies are reconciled with its meters, and include the estimates for its gaps.
    """

    since: float
    activity: Literal["trip", "idle", "charging"]
    began: float
    """When that activity began."""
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
    """Used while off the charger."""
    charged_kwh: float
    climb_m: float
    degree_s: float
    """The ambient temperature, summed over the `thermometer_s` seconds that had one."""
    thermometer_s: float
    suspect: str = ""
    """The flags of the checks that its signals fail. Nothing should be learnt while there are any."""
    matched_kwh: float = 0
    """Measured off the charger between steps of SOC, over which SOC fell by `matched_pct`."""
    matched_pct: float = 0

    @property
    def net_kwh(self) -> float:
        """The energy used less the energy charged."""
        return self.kwh - self.charged_kwh

    @property
    def gap_s(self) -> float:
        """The time in gaps, which the counters do not cover."""
        return self.time - self.since - self.covered_s

    @property
    def is_standing(self) -> bool:
        """Whether it stood still at the last reading."""
        return self.moved_at is None or self.moved_at < self.time - 1

    @property
    def has_fresh_soc(self) -> bool:
        """Whether `soc_pct` is of this second or the one before."""
        return self.soc_as_of is not None and self.soc_as_of >= self.time - 1


class ChargerReport(_Versioned, tag=True):
    """What a depot's charging system said of a bus at the Unix `time`. Each replaces the last for that bus."""

    vehicle_id: str
    time: float
    soc_pct: float | None = None
    """As the charger read it. It stands in for the bus's own while the bus is silent."""
    is_charging: bool = False
    is_queued: bool = False
    """It is plugged in, and the depot's plan says that it should wait."""
    ready_at: float | None = None
    """When the depot expects it to reach its minimum target."""
    fault: str | None = None
    """What is wrong with its charger. A `charger_fault` alert is in force for as long as there is one."""
    refusal: str | None = None
    """Why its request was refused. A `request_refused` alert is in force for as long as there is one."""
    depot: str | None = None
    """Given only with an empty `vehicle_id`, where `fault` is of that depot's chargers that have no bus."""


class ChargePlan(_Versioned, tag=True):
    """When a scheduler means a bus to charge, as planned at the Unix `time`. Each replaces the last for that bus."""

    vehicle_id: str
    time: float
    windows: list[tuple[float, float]] = []
    """The Unix start and end of each spell with power. Outside them, the bus is meant to wait."""
    valid_until: float = 0
    """After this Unix time, the plan excuses nothing."""
    shortfall_kwh: float = 0
    """What the plan leaves the battery short of its minimum target."""


AnySummary = ResidualWindow | Status | ChargerReport | ChargePlan


def summary_order(summary: AnySummary) -> tuple[float, str, bool]:
    """The key that a replay sorts a `summary` by, so that the order of its files does not matter."""
    return summary.time, summary.vehicle_id, type(summary) is Status

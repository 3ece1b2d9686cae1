"""What the charging service has learnt, in the form that a bundle carries from training to a new worker."""

import msgspec
from msgspec.structs import replace

from wattline.charging.capacity import Capacity
from wattline.charging.forecast import ForecasterState
from wattline.charging.usual_duty import DutyPattern
from wattline.io.times import DAY_S, clock_at


class LearntVehicle(msgspec.Struct):
    """One bus's battery and working days, as they were known at the Unix time `until`."""

    until: float
    capacity: Capacity
    patterns: list[DutyPattern]


class Learnt(msgspec.Struct):
    """A fleet's forecasters, batteries and working days. The days are by the clocks of `zone` at the time `until`."""

    zone: str = "UTC"
    until: float = 0
    forecasters: dict[str, ForecasterState] = {}
    fleet_patterns: dict[str, list[DutyPattern]] = {}
    """Both are by vehicle type."""
    vehicles: dict[str, LearntVehicle] = {}

    def in_zone(self, patterns: list[DutyPattern], zone: str) -> list[DutyPattern]:
        """Some of its `patterns`, by the clocks of another `zone`."""
        ahead_s = clock_at(self.until, zone) - clock_at(self.until, self.zone)
        return [replace(day, departure_s=(day.departure_s + ahead_s) % DAY_S) for day in patterns]

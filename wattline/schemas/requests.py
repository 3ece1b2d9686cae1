"""A charging request."""

from typing import Annotated

import msgspec

from wattline.schemas.fields import Flags, Model, Revision, Time, about, one_of

VALID_S = 1800


class FailingBlock(msgspec.Struct, gc=False):
    block_id: str
    departure: Time
    shortfall_kwh: Annotated[float, about("How far below the reserve its upper-bound energy would take the battery")]


class Request(msgspec.Struct, kw_only=True):
    """What one bus needs from the depot, and by when."""

    vehicle_id: str
    revision: Revision = 0
    depot: str | None
    state: Annotated[str, one_of("in_service", "at_depot", "charging")]
    issued: Time
    telemetry_as_of: Time | None
    valid_until: Annotated[Time, about("A newer request comes before this. If none has, charge to the maximum")]
    soc_pct: float | None
    soc_source: Annotated[str, one_of("measured", "counted", "unknown")]
    capacity_kwh: Annotated[float, about("Usable, from 100% to 0%")]
    capacity_source: Annotated[str, one_of("learnt", "rough", "configured", "assumed")]
    energy_used_kwh: Annotated[float | None, about("Since it last charged, or was first seen")]
    block_id: Annotated[str | None, about("The block that it is on")]
    expected_arrival: Annotated[Time, about("At the depot; for a bus that is there, when it came")]
    arrival_soc_pct: float | None
    arrival_soc_lower_pct: float | None
    lowest_soc_pct: Annotated[float | None, about("The lower bound at the worst point of the rest of its block")]
    next_block_id: str | None
    next_departure: Time | None
    next_energy_kwh: float | None
    next_energy_upper_kwh: float | None
    min_target_soc_pct: Annotated[float, about("The reserve, and the upper-bound energy until it can next charge")]
    max_target_soc_pct: float
    battery_kwh: Annotated[float, about("From the lower bound on arrival to the minimum target")]
    grid_kwh: float
    session_kwh: Annotated[float | None, about("What the session model says that it will take, if there is one")] = None
    max_charge_kw: float
    charging_minutes: float
    feasible: Annotated[bool, about("This block and the next can both be finished with the reserve in hand")]
    shortfall_kwh: float
    failing_blocks: Annotated[list[FailingBlock], about("Every block of the next two days that cannot")]
    flags: Flags
    model: Model | None

    @property
    def is_withdrawn(self) -> bool:
        """Whether the bus has left the fleet. This is then its last request, and both its targets are 0."""
        return "withdrawn" in self.flags.split()

    @property
    def is_not_charging(self) -> bool:
        """Whether the bus is at its depot, and a `not_charging` alert stands for it."""
        return self.state != "in_service" and "not_charging" in self.flags.split()

    def withdrawn(self) -> "Request":
        """The request that takes this one back. It asks for nothing, so a reader that ignores flags does no harm."""
        no_duty = dict.fromkeys(
            ("block_id", "next_block_id", "next_departure", "next_energy_kwh", "next_energy_upper_kwh", "session_kwh")
        )
        no_need = dict.fromkeys(
            ("min_target_soc_pct", "max_target_soc_pct", "battery_kwh", "grid_kwh", "charging_minutes"), 0.0
        )
        rest = {"state": "at_depot", "feasible": True, "shortfall_kwh": 0.0, "failing_blocks": [], "flags": "withdrawn"}
        return msgspec.structs.replace(self, **no_duty, **no_need, **rest)

    def expired(self) -> "Request":
        """What to ask for once nobody has kept it current."""
        return msgspec.structs.replace(self, min_target_soc_pct=self.max_target_soc_pct, arrival_soc_pct=None)

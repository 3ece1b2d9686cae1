"""All that the charging service saves. Every part is read by name."""

import msgspec

from wattline.charging.alerts import AlertLog
from wattline.charging.dispatch import Swap
from wattline.charging.duties import Block
from wattline.charging.forecast import ForecasterState
from wattline.charging.inputs import PlanningInputs
from wattline.charging.learnt import LearntVehicle
from wattline.charging.relief import Standing
from wattline.charging.usual_duty import DutyPattern
from wattline.charging.vehicle_history import VehicleHistory
from wattline.schemas.requests import Request
from wattline.schemas.summaries import ChargePlan, ChargerReport

_REAL_S, _REAL_STATUSES = 45, 5
"""Chosen as more seconds and statuses than a couple of records give, and fewer than a bus's first minute or two."""


class RequestState(msgspec.Struct, gc=False):
    """One bus's history, and its last published `request`."""

    history: VehicleHistory = msgspec.field(default_factory=VehicleHistory)
    statuses: int = 0
    """How many it has sent."""
    heard_at: float | None = None
    """By the wall clock: the first tick after its latest status."""
    block_check_at: float = 0
    """When to look again for a block that is about to begin."""
    planned_at: float = 0
    published_at: float = 0
    request: Request | None = None
    report: ChargerReport | None = None
    charge_plan: ChargePlan | None = None
    """The depot's and the scheduler's last word on it."""
    is_off_roster: bool = False
    """Whether it was taken off the roster, and has not begun a working day since."""
    standing: Standing | None = None
    abandoned: Block | None = None
    """The rostered block that it should be on, and is not."""
    astray_since: tuple[float, float] | None = None
    """The time and its distance counter when it was first found driving off its block."""
    relief: str | None = None
    """The bus that its alerts in force have advised to take its place."""

    @property
    def has_sent_enough(self) -> bool:
        """Whether its id is a bus's and not a stray one, going by its telemetry alone."""
        status = self.history.status
        return self.statuses >= _REAL_STATUSES or (status is not None and status.covered_s >= _REAL_S)


class ChargingState(msgspec.Struct):
    """The fleet's part of the state, with each bus's under `vehicles`."""

    inputs: PlanningInputs = msgspec.field(default_factory=PlanningInputs)
    vehicles: dict[str, RequestState] = {}
    forecasters: dict[str, ForecasterState] = {}
    fleet_patterns: dict[str, list[DutyPattern]] = {}
    """Both are by vehicle type."""
    trained_vehicles: dict[str, LearntVehicle] = {}
    """What a bundle knows of the buses that have not yet been heard."""
    swaps: dict[str, Swap] = {}
    alerts: AlertLog = msgspec.field(default_factory=AlertLog)
    depots_with_faults: list[str | None] = []
    """Those that have a faulty charger with no bus at it."""
    latest_time: float = 0
    """The fleet's newest status, by the data's clock."""
    latest_heard_at: float | None = None
    """By the wall clock: the first tick after that status."""
    any_heard_at: float | None = None
    """Likewise, after any status of a bus that is reporting, whatever its clock says."""
    fleet_checked_at: float = 0
    wall_time: float = 0

    def entry(self, vehicle: str) -> RequestState:
        """The state of `vehicle`, which is added if it is new."""
        return self.vehicles.get(vehicle) or self.vehicles.setdefault(vehicle, RequestState())

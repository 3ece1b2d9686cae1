"""The charging service: it keeps every bus's history, trains the forecasters, and issues requests.

The constants are chosen, not fitted.
"""

import logging
from collections.abc import Callable, Iterator
from typing import Self

import msgspec

from wattline.charging.dead_band import differs
from wattline.charging.duties import Schedule, day_of
from wattline.charging.forecast import Forecaster, ForecasterState
from wattline.charging.planning import Planner
from wattline.charging.saved_models import SavedModels
from wattline.charging.soc_projection import EnergyEstimator, Temperature
from wattline.charging.vehicle_history import BlockStart, VehicleHistory
from wattline.config import Settings
from wattline.errors import did_you_mean
from wattline.features.calendar import read_weather
from wattline.schemas.requests import VALID_S, Request
from wattline.schemas.summaries import Status

log = logging.getLogger(__name__)

_REPLAN_S = 300
"""A bus in service uses up to a point of SOC in this time, which is the default dead band."""
_PLANS_PER_TICK = 300
"""It bounds the time that one tick takes when a large fleet falls silent at once."""
_EARLY_S = 900
"""A bus may leave this long before its block, or be first heard this long into it, and still be followed."""
_NOW_S = 3 * 3600
"""For this long, the bus's own thermometer is taken to say more than a forecast of the day's mean."""
_FORECAST_UNCERTAINTY_K, _PERSISTENCE_UNCERTAINTY_K = 3.0, 6.0
"""Allowances for a forecast's error, and for taking the last few hours' temperature to last."""


class PlanningInputs(msgspec.Struct):
    """The duties, weather and time zone that requests are planned from.

    They are saved with the service's state, so that messages which are read again give the same requests.
    """

    schedule: Schedule = msgspec.field(default_factory=Schedule)
    temps_c: dict[int, float] = {}
    """By local day."""
    zone: str = "UTC"
    unknown: dict[str, str] = {}
    """The buses with duties that `fleet.vehicles` lacks, each with a sentence that says so."""

    @classmethod
    def read(cls, settings: Settings, zone: str) -> Self:
        """Read the roster or GTFS feed and the weather that `settings` name, with local times in `zone`."""
        charging, schedule = settings.charging, Schedule(zone)
        if charging.roster:
            from wattline.charging.roster import read_roster

            schedule = read_roster(charging.roster, zone, charging.roster_columns)
        elif charging.gtfs:
            from wattline.charging.gtfs import read_gtfs

            schedule = read_gtfs(charging, settings.fleet)
        listed, unknown = settings.fleet.vehicles, {}
        for bus in (bus for bus in schedule.duties if listed and bus and bus not in listed):
            place = schedule.duties[bus][0].place
            unknown[bus] = f"{place}: bus {bus!r} is not in fleet.vehicles.{did_you_mean(bus, listed)}"
            log.warning("%s", unknown[bus])
        return cls(schedule, read_weather(settings.fleet.weather).temps_c(), zone, unknown)


class RequestState(msgspec.Struct, gc=False):
    """One bus's history, and its last published `request`."""

    history: VehicleHistory = msgspec.field(default_factory=VehicleHistory)
    heard_at: float | None = None
    """By the wall clock: the first tick after its latest status."""
    block_check_at: float = 0
    """When to look again for a block that is about to begin."""
    planned_at: float = 0
    published_at: float = 0
    request: Request | None = None


class ChargingState(msgspec.Struct):
    """All that the service saves."""

    inputs: PlanningInputs = msgspec.field(default_factory=PlanningInputs)
    vehicles: dict[str, RequestState] = {}
    forecasters: dict[str, ForecasterState] = {}
    """By vehicle type."""
    latest_time: float = 0
    """The fleet's newest status, by the data's clock."""
    latest_heard_at: float | None = None
    """By the wall clock: the first tick after that status."""
    wall_time: float = 0


class ChargingService:
    """Keeps a current charging request for every bus.

    Args:
        state: What it carries on from, and keeps up to date.
        settings: The fleet's vehicles, and the rules for charging.
        saved_models: Learners that serve in place of the built-in forecast.
        excess_of: Gives the share by which a vehicle's drift alarms say that it uses more than it should.
    """

    def __init__(
        self, state: ChargingState, settings: Settings, saved_models: SavedModels, excess_of: Callable[[str], float]
    ) -> None:
        self._state, self._settings, self._saved_models, self._excess_of = state, settings, saved_models, excess_of
        self._forecasters: dict[str, Forecaster] = {}

    def take(self, inputs: PlanningInputs) -> None:
        """Plan from these `inputs` from now on, and mark every request as due to be worked out again."""
        self._state.inputs, self._forecasters = inputs, {}
        for vehicle in filter(None, (*inputs.schedule.duties, *self._settings.fleet.vehicles)):
            self._state.vehicles.setdefault(vehicle, RequestState())
        for entry in self._state.vehicles.values():
            entry.planned_at = entry.block_check_at = 0

    def update(self, status: Status) -> bool:
        """Learn from a `status`, and return whether its bus's request should be worked out again."""
        state = self._state
        entry = state.vehicles.get(status.vehicle_id) or state.vehicles.setdefault(status.vehicle_id, RequestState())
        before, entry.heard_at = entry.history.status, None
        if status.time > state.latest_time:
            state.latest_time, state.latest_heard_at = status.time, None
        capacity_kwh, _ = entry.history.capacity.estimate(self._settings.fleet.vehicle(status.vehicle_id).capacity_kwh)
        if trip := entry.history.update(status, state.inputs.zone, capacity_kwh):
            self._forecaster(status.vehicle_id).learn(*trip, status.time)
        if status.time >= entry.block_check_at and status.vehicle_id in state.inputs.schedule.duties:
            self._record_block_start(entry, status)
        if before is None or entry.request is None or status.is_silent or before.is_silent:
            return True
        return before.activity != status.activity or abs(status.time - entry.planned_at) >= _REPLAN_S

    def issue(self, vehicle: str, *, always: bool = False) -> list[Request]:
        """The new request of `vehicle`, or none if it is within the dead band and `always` is not set."""
        entry = self._state.vehicles[vehicle]
        entry.planned_at = now = self._now(entry)
        request, last = self._plan(vehicle, entry.history, now), entry.request
        is_due = always or abs(now - entry.published_at) >= VALID_S / 2
        if last and not is_due and not differs(request, last, self._settings.charging.dead_band_pct):
            return []
        request.session_kwh = self._saved_models.session_kwh(request)
        request.revision = last.revision + 1 if last else 1
        entry.request, entry.published_at = request, now
        return [request]

    def tick(self, wall_time: float) -> Iterator[Request]:
        """Move the clock to `wall_time`, and yield the renewed requests of silent buses, a few at a time."""
        state, due = self._state, []
        state.wall_time = wall_time
        state.latest_heard_at = state.latest_heard_at or wall_time
        for vehicle, entry in list(state.vehicles.items()):
            entry.heard_at = entry.heard_at or wall_time
            if wall_time - entry.heard_at >= self._settings.worker.evict_after_s and not self._is_listed(vehicle):
                del state.vehicles[vehicle]
            elif abs(self._now(entry) - entry.planned_at) >= _REPLAN_S + 90:
                due.append((entry.planned_at, vehicle))
        for _, vehicle in sorted(due)[:_PLANS_PER_TICK]:
            yield from self.issue(vehicle)

    def issue_all(self) -> list[Request]:
        """Every bus's request, whether or not it has changed."""
        return [request for vehicle in sorted(self._state.vehicles) for request in self.issue(vehicle, always=True)]

    def _record_block_start(self, entry: RequestState, now: Status) -> None:
        """Note the counters as each block is about to begin, which is what its progress is measured from."""
        entry.block_check_at, free_from = now.time + 3600, 0.0
        for block in self._state.inputs.schedule.blocks(now.vehicle_id, now.time, now.time + 3600 + _EARLY_S):
            record_at, free_from = max(block.departure - _EARLY_S, free_from), block.arrival
            if record_at > now.time:
                entry.block_check_at = min(entry.block_check_at, record_at)
            elif not (entry.history.block_start and entry.history.block_start.departure == block.departure):
                is_in_time = now.time <= block.departure + _EARLY_S or (now.moved_at or 0) < block.departure
                entry.history.block_start = BlockStart(block.departure, now.km, now.gap_s) if is_in_time else None

    def _is_listed(self, vehicle: str) -> bool:
        return vehicle in self._state.inputs.schedule.duties or vehicle in self._settings.fleet.vehicles

    def _now(self, entry: RequestState) -> float:
        """By the data's clock, which a replay runs at its own pace: the last that was heard, and the silence since."""
        state, status = self._state, entry.history.status
        fleet_now = state.wall_time
        if state.latest_time:
            # One bus whose clock runs ahead must not make the others look stale.
            fleet_now = min(
                state.latest_time + state.wall_time - (state.latest_heard_at or state.wall_time),
                state.wall_time or state.latest_time,
            )
        if status is None:
            return fleet_now
        own_now = status.time + state.wall_time - (entry.heard_at or state.wall_time)
        return max(own_now, fleet_now) if status.is_silent else own_now

    def _forecaster(self, vehicle: str) -> Forecaster:
        kind = self._settings.fleet.vehicle(vehicle).type
        if kind not in self._forecasters:
            learnt = self._state.forecasters.setdefault(kind, ForecasterState())
            self._forecasters[kind] = Forecaster(learnt, self._saved_models.trip_model(self._state.inputs.zone))
        return self._forecasters[kind]

    def _plan(self, vehicle: str, history: VehicleHistory, now: float) -> Request:
        inputs, rules, flags = self._state.inputs, self._settings.charging, set()
        heard = history.status.time if history.status else now

        def weather_at(time: float) -> Temperature:
            if abs(time - heard) < _NOW_S and history.temp_c is not None:
                return Temperature(history.temp_c, _FORECAST_UNCERTAINTY_K)
            if (temp_c := inputs.temps_c.get(day_of(time, inputs.zone))) is not None:
                return Temperature(temp_c, _FORECAST_UNCERTAINTY_K)
            if time - now < 86_400:
                flags.add("no_weather")
            if history.day_temp_c is None:
                # The coldest that the fleet has known, or a cold day.
                seen = self._forecaster(vehicle).state
                return Temperature(seen.ranges["temp_c"][0] if "temp_c" in seen.ranges else None if seen.trips else 5.0)
            return Temperature(history.day_temp_c, _PERSISTENCE_UNCERTAINTY_K)

        excess = self._excess_of(vehicle)
        estimator = EnergyEstimator(
            self._forecaster(vehicle), vehicle, inputs.zone, rules.efficiency, weather_at, excess
        )
        listed = self._settings.fleet.vehicle(vehicle)
        flags |= {"drift"} if excess else set()
        return Planner(vehicle, listed, history, inputs.schedule, estimator, rules, now, flags).request()

"""The charging desk: it keeps every bus's diary, teaches the forecasters, and issues requests."""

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
from wattline.features.calendar import read_weather
from wattline.schemas.requests import VALID_S, Request
from wattline.schemas.summaries import Status

_REPLAN_S = 300
_PLANS_PER_TICK = 300
_EARLY_S = 900
_NOW_S = 3 * 3600
_FORECAST_DOUBT_K, _PERSISTENCE_DOUBT_K = 3.0, 6.0


class PlanningInputs(msgspec.Struct):
    """What the desk is told, as against what it learns. They are saved with it, so that a rerun has the same."""

    schedule: Schedule = msgspec.field(default_factory=Schedule)
    temps_c: dict[int, float] = {}
    """By local day."""
    zone: str = "UTC"

    @classmethod
    def read(cls, settings: Settings, zone: str) -> Self:
        charging, schedule = settings.charging, Schedule(zone)
        if charging.roster:
            from wattline.charging.roster import read_roster

            schedule = read_roster(charging.roster, zone, settings.fleet.vehicles)
        elif charging.gtfs:
            from wattline.charging.gtfs import read_gtfs

            schedule = read_gtfs(charging, settings.fleet)
        return cls(schedule, read_weather(settings.fleet.weather).temps_c(), zone)


class RequestState(msgspec.Struct, array_like=True):
    diary: VehicleHistory = msgspec.field(default_factory=VehicleHistory)
    heard_at: float | None = None
    """By the wall clock: the first tick after its latest status."""
    mark_at: float = 0
    planned_at: float = 0
    published_at: float = 0
    request: Request | None = None


class ChargingState(msgspec.Struct):
    orders: PlanningInputs = msgspec.field(default_factory=PlanningInputs)
    accounts: dict[str, RequestState] = {}
    knowledge: dict[str, ForecasterState] = {}
    """By vehicle type."""
    latest: float = 0
    """The fleet's newest status, by the data's clock."""
    latest_heard_at: float | None = None
    wall_time: float = 0


class ChargingService:
    def __init__(
        self, state: ChargingState, settings: Settings, experts: SavedModels, excess_of: Callable[[str], float]
    ) -> None:
        """`excess_of` gives the share by which a vehicle's drift alarms say that it uses more than it should."""
        self._state, self._settings, self._experts, self._excess_of = state, settings, experts, excess_of
        self._forecasters: dict[str, Forecaster] = {}

    def take(self, orders: PlanningInputs) -> None:
        self._state.orders, self._forecasters = orders, {}
        for vehicle in filter(None, (*orders.schedule.duties, *self._settings.fleet.vehicles)):
            self._state.accounts.setdefault(vehicle, RequestState())
        for account in self._state.accounts.values():
            account.planned_at = account.mark_at = 0

    def note(self, status: Status) -> bool:
        """Learn from a status. Is its bus's request worth working out again?"""
        state = self._state
        account = state.accounts.get(status.vehicle_id) or state.accounts.setdefault(status.vehicle_id, RequestState())
        before, account.heard_at = account.diary.status, None
        if status.time > state.latest:
            state.latest, state.latest_heard_at = status.time, None
        capacity_kwh, _ = account.diary.capacity.estimate(self._settings.fleet.vehicle(status.vehicle_id).capacity_kwh)
        if trip := account.diary.note(status, state.orders.zone, capacity_kwh):
            self._forecaster(status.vehicle_id).learn(*trip, status.time)
        if status.time >= account.mark_at and status.vehicle_id in state.orders.schedule.duties:
            self._mark(account, status)
        if before is None or account.request is None or status.is_silent or before.is_silent:
            return True
        return before.activity != status.activity or abs(status.time - account.planned_at) >= _REPLAN_S

    def issue(self, vehicle: str, *, always: bool = False) -> list[Request]:
        """The bus's request, unless it is within the dead band of the last."""
        account = self._state.accounts[vehicle]
        account.planned_at = now = self._now(account)
        request, last = self._plan(vehicle, account.diary, now), account.request
        is_due = always or abs(now - account.published_at) >= VALID_S / 2
        if last and not is_due and not differs(request, last, self._settings.charging.dead_band_pct):
            return []
        request.session_kwh = self._experts.session_kwh(request)
        request.revision = last.revision + 1 if last else 1
        account.request, account.published_at = request, now
        return [request]

    def tick(self, wall_time: float) -> Iterator[Request]:
        """Keep the requests of silent buses current, a few at a time."""
        state, due = self._state, []
        state.wall_time = wall_time
        state.latest_heard_at = state.latest_heard_at or wall_time
        for vehicle, account in list(state.accounts.items()):
            account.heard_at = account.heard_at or wall_time
            if wall_time - account.heard_at >= self._settings.worker.evict_after_s and not self._is_listed(vehicle):
                del state.accounts[vehicle]
            elif abs(self._now(account) - account.planned_at) >= _REPLAN_S + 90:
                due.append((account.planned_at, vehicle))
        for _, vehicle in sorted(due)[:_PLANS_PER_TICK]:
            yield from self.issue(vehicle)

    def close(self) -> list[Request]:
        """Every bus's request at the end of a replay."""
        return [request for vehicle in sorted(self._state.accounts) for request in self.issue(vehicle, always=True)]

    def _mark(self, account: RequestState, now: Status) -> None:
        """Note the counters as each block is about to begin, which is what its progress is measured from."""
        account.mark_at, free_from = now.time + 3600, 0.0
        for block in self._state.orders.schedule.blocks(now.vehicle_id, now.time, now.time + 3600 + _EARLY_S):
            mark_at, free_from = max(block.departure - _EARLY_S, free_from), block.arrival
            if mark_at > now.time:
                account.mark_at = min(account.mark_at, mark_at)
            elif not (account.diary.mark and account.diary.mark.departure == block.departure):
                is_in_time = now.time <= block.departure + _EARLY_S or (now.moved_at or 0) < block.departure
                account.diary.mark = BlockStart(block.departure, now.km, now.unheard_s) if is_in_time else None

    def _is_listed(self, vehicle: str) -> bool:
        return vehicle in self._state.orders.schedule.duties or vehicle in self._settings.fleet.vehicles

    def _now(self, account: RequestState) -> float:
        """By the data's clock, which a replay runs at its own pace: the last that was heard, and the silence since."""
        state, status = self._state, account.diary.status
        fleet_now = state.wall_time
        if state.latest:
            # One bus whose clock runs ahead must not make the others look stale.
            fleet_now = min(
                state.latest + state.wall_time - (state.latest_heard_at or state.wall_time),
                state.wall_time or state.latest,
            )
        if status is None:
            return fleet_now
        own_now = status.time + state.wall_time - (account.heard_at or state.wall_time)
        return max(own_now, fleet_now) if status.is_silent else own_now

    def _forecaster(self, vehicle: str) -> Forecaster:
        kind = self._settings.fleet.vehicle(vehicle).type
        if kind not in self._forecasters:
            knowledge = self._state.knowledge.setdefault(kind, ForecasterState())
            self._forecasters[kind] = Forecaster(knowledge, self._experts.on_drives(self._state.orders.zone))
        return self._forecasters[kind]

    def _plan(self, vehicle: str, diary: VehicleHistory, now: float) -> Request:
        orders, rules, flags = self._state.orders, self._settings.charging, set()
        heard = diary.status.time if diary.status else now

        def weather_at(time: float) -> Temperature:
            if abs(time - heard) < _NOW_S and diary.temp_c is not None:
                return Temperature(diary.temp_c, _FORECAST_DOUBT_K)
            if (temp_c := orders.temps_c.get(day_of(time, orders.zone))) is not None:
                return Temperature(temp_c, _FORECAST_DOUBT_K)
            if time - now < 86_400:
                flags.add("no_weather")
            if diary.day_temp_c is None:
                # The coldest that the fleet has known, or a cold day.
                seen = self._forecaster(vehicle).knowledge
                return Temperature(seen.ranges["temp_c"][0] if "temp_c" in seen.ranges else None if seen.trips else 5.0)
            return Temperature(diary.day_temp_c, _PERSISTENCE_DOUBT_K)

        excess = self._excess_of(vehicle)
        outlook = EnergyEstimator(self._forecaster(vehicle), vehicle, orders.zone, rules.efficiency, weather_at, excess)
        entry = self._settings.fleet.vehicle(vehicle)
        flags |= {"drift"} if excess else set()
        return Planner(vehicle, entry, diary, orders.schedule, outlook, rules, now, flags).request()

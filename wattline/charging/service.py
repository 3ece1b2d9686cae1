"""The charging service: it follows each bus and the clock, and issues requests and alerts.

The constants are chosen, not fitted.
"""

from collections.abc import Callable

from msgspec.structs import replace

from wattline.charging.dead_band import differs
from wattline.charging.dispatch import Dispatch
from wattline.charging.duties import Schedule
from wattline.charging.inputs import PlanningInputs
from wattline.charging.itinerary import LOST_AFTER_S, Itinerary
from wattline.charging.learning import FleetLearner
from wattline.charging.monitor import AlertMonitor
from wattline.charging.planning import Plan
from wattline.charging.saved_models import SavedModels
from wattline.charging.soc_projection import EnergyEstimator
from wattline.charging.state import ChargingState, RequestState
from wattline.charging.usual_duty import ENOUGH_DAYS
from wattline.charging.vehicle_history import EARLY_S, BlockStart
from wattline.charging.weather import Weather
from wattline.config import Settings
from wattline.io.times import as_stamp
from wattline.schemas.batch import Batch
from wattline.schemas.requests import VALID_S, Request
from wattline.schemas.summaries import ChargePlan, ChargerReport, Status

_REPLAN_S = 300
"""A bus in service uses up to a point of SOC in this time, which is the default dead band."""
_PLANS_PER_TICK, _TICKS_PER_ROUND = 300, 60
"""The first bounds the time that one tick takes when a large fleet falls silent at once. A fleet that would then need
more ticks than the second, five minutes' worth by default, gets more plans in each, or its requests would expire."""
_FLEET_CHECK_S = 60
_STRAY_KEPT_S = 3600
"""For how long an id that has sent too little to be a bus is remembered."""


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
        self.learner = FleetLearner(state, settings.fleet, saved_models, excess_of)
        self._monitor = AlertMonitor(state, settings)
        self._recorded_time: float | None = None
        """Set in a replay, whose clock is that of its data."""
        self._recently_heard: dict[str, RequestState] = {}

    def take(self, inputs: PlanningInputs) -> None:
        """Plan from these `inputs` from now on, and mark every request as due to be worked out again."""
        state, rostered = self._state, self._state.inputs.schedule.duties
        state.inputs, state.fleet_checked_at, self._monitor.dispatch.schedule = inputs, 0, inputs.schedule
        for vehicle in (*inputs.schedule.duties, *self._settings.fleet.vehicles, *inputs.availability):
            if self._is_listed(vehicle) and inputs.availability.get(vehicle) != "retired":
                state.entry(vehicle)
        duties = inputs.schedule.duties
        for vehicle, entry in state.vehicles.items():
            entry.planned_at = entry.block_check_at = 0
            was_rostered = entry.is_off_roster or vehicle in rostered
            entry.is_off_roster = was_rostered and bool(duties) and vehicle not in duties

    def update(self, status: Status, output: Batch) -> None:
        """Learn from a `status`, and add the alerts and the request that follow to `output`."""
        state, vehicle = self._state, status.vehicle_id
        if state.inputs.availability.get(vehicle) == "retired":
            return
        entry = state.entry(vehicle)
        history, before = entry.history, entry.history.status
        if not status.is_silent:
            state.any_heard_at = None
        if self._recorded_time is not None:
            self._recently_heard[vehicle] = entry
        was_unpowered = history.charge.is_unpowered
        self.learner.learn(status)
        if status.time >= entry.block_check_at and self._monitor.dispatch.has_duties(vehicle):
            self._record_block_start(entry, status)
        if status.suspect != (before.suspect if before else ""):
            output.add("alerts", self._monitor.check_signals(status, status.time))
        has_changed = before is None or before.activity != status.activity or before.is_silent or status.is_silent
        is_due = abs(status.time - entry.planned_at) >= _REPLAN_S or was_unpowered != history.charge.is_unpowered
        if has_changed or is_due:
            self._review(vehicle, output, always=status.is_silent)

    def hear(self, message: ChargerReport | ChargePlan, output: Batch) -> None:
        """Take a depot's or a scheduler's `message`, and add what follows to `output`. An unknown bus is ignored."""
        vehicle = message.vehicle_id
        if isinstance(message, ChargerReport) and not vehicle:
            output.add("alerts", self._monitor.check_idle_chargers(message))
        entry = self._state.vehicles.get(vehicle)
        if entry is None or self._state.inputs.availability.get(vehicle) == "retired":
            return
        if isinstance(message, ChargePlan):
            entry.charge_plan = message
            return
        entry.report = message
        output.add("alerts", self._monitor.check_report(message, message.time))
        if message.soc_pct is not None and 0 <= message.soc_pct <= 100:
            entry.history.charger = message
            if entry.history.newer_charger_report:
                self._review(vehicle, output)

    def tick(self, wall_time: float, output: Batch) -> None:
        """Move the clock to `wall_time`, and add to `output` what follows for silent buses, a few at a time."""
        state, due = self._state, []
        state.wall_time = wall_time
        state.latest_heard_at = state.latest_heard_at or wall_time
        state.any_heard_at = state.any_heard_at or wall_time
        if abs(wall_time - state.fleet_checked_at) >= _FLEET_CHECK_S:
            state.fleet_checked_at = wall_time
            output.add("alerts", self._monitor.check_fleet(self._fleet_now(), wall_time - state.any_heard_at))
        for vehicle, entry in list(state.vehicles.items()):
            entry.heard_at = entry.heard_at or wall_time
            kept_s = self._settings.worker.evict_after_s if entry.request else _STRAY_KEPT_S
            if (wall_time - entry.heard_at >= kept_s or not entry.history.status) and not self._is_listed(vehicle):
                self._withdraw(vehicle, output)
                self.learner.forget(vehicle)
            elif abs(self._now(entry) - entry.planned_at) >= _REPLAN_S + 90 and self._is_real(vehicle):
                due.append((entry.planned_at, vehicle))
        for _, vehicle in sorted(due)[: max(_PLANS_PER_TICK, len(state.vehicles) // _TICKS_PER_ROUND)]:
            self._review(vehicle, output)

    def run_clock(self, time: float, output: Batch) -> None:
        """Run a replay's clock on to the Unix `time`, and add the alerts on the way to `output`.

        From then on, only `issue_all` gives requests.
        """
        if self._recorded_time is None:
            self._recorded_time = self._state.latest_time or time
            self._recently_heard = {bus: one for bus, one in self._state.vehicles.items() if one.history.status}
        while self._recently_heard and (now := (self._recorded_time // _REPLAN_S + 1) * _REPLAN_S) <= time:
            self._recorded_time = now
            output.add("alerts", self._monitor.check_fleet(now, now - self._state.latest_time))
            for vehicle, entry in list(self._recently_heard.items()):
                silent_s = now - (entry.history.heard_at or 0)
                if now - entry.planned_at >= _REPLAN_S and silent_s > _REPLAN_S / 2:
                    self._review(vehicle, output)
                if silent_s > (LOST_AFTER_S + _REPLAN_S if self._is_real(vehicle) else 0):
                    del self._recently_heard[vehicle]
        self._recorded_time = max(self._recorded_time, time)

    def issue_all(self, output: Batch) -> None:
        """Add every bus's request to `output`, whether or not it has changed, with the alerts that follow."""
        state, now = self._state, self._fleet_now()
        output.add("alerts", self._monitor.check_fleet(now, now - state.latest_time))
        # A recording that is only a snippet has nothing to tell stray ids from.
        for vehicle in sorted([bus for bus in state.vehicles if self._is_real(bus)] or state.vehicles):
            self._issue(vehicle, output, always=True)

    def preview(self, vehicle: str) -> Request:
        """The request of `vehicle`, which has been heard, as it would be now. Nothing is published or changed."""
        return self._request(self._plan(vehicle, self._now(self._state.vehicles[vehicle])))

    def _review(self, vehicle: str, output: Batch, *, always: bool = False) -> None:
        state, entry = self._state, self._state.vehicles[vehicle]
        if not self._is_real(vehicle):
            return
        if self._recorded_time is None:
            self._issue(vehicle, output, always=always)
            return
        # A replay plans only for the sake of alerts, and most kinds need a duty.
        has_pattern = any(len(days) >= ENOUGH_DAYS for days in state.fleet_patterns.values())
        if has_pattern or state.inputs.schedule.duties or entry.history.charge.is_unpowered or state.alerts.of(vehicle):
            self._checked_plan(vehicle, output)

    def _checked_plan(self, vehicle: str, output: Batch) -> Plan:
        entry = self._state.vehicles[vehicle]
        entry.planned_at = now = self._now(entry)
        plan = self._plan(vehicle, now)
        if self._monitor.follow_dispatch(entry, plan):
            plan, entry.block_check_at = self._plan(vehicle, now), 0
        output.add("alerts", self._monitor.check_plan(entry, plan))
        return plan

    def _request(self, plan: Plan) -> Request:
        # A scheduler reads only requests, and must know of a bus that takes no power.
        if "not_charging" in self._state.alerts.of(plan.itinerary.vehicle):
            plan.flags.add("not_charging")
        return plan.request()

    def _issue(self, vehicle: str, output: Batch, *, always: bool) -> None:
        entry = self._state.vehicles[vehicle]
        if self._state.inputs.availability.get(vehicle) == "retired":
            self._withdraw(vehicle, output)
            return
        request, last = self._request(self._checked_plan(vehicle, output)), entry.request
        is_due = always or abs(entry.planned_at - entry.published_at) >= VALID_S / 2
        if not last or is_due or differs(request, last, self._settings.charging.dead_band_pct):
            request.session_kwh = self._saved_models.session_kwh(request)
            self._publish(entry, request, output)

    def _withdraw(self, vehicle: str, output: Batch) -> None:
        entry = self._state.vehicles[vehicle]
        entry.planned_at = now = self._now(entry)
        entry.standing = entry.abandoned = None
        output.add("alerts", self._monitor.close(vehicle, now))
        if entry.request and not entry.request.is_withdrawn:
            times = {"issued": as_stamp(now), "valid_until": as_stamp(now + VALID_S)}
            self._publish(entry, replace(entry.request.withdrawn(), **times), output)

    @staticmethod
    def _publish(entry: RequestState, request: Request, output: Batch) -> None:
        request.revision = entry.request.revision + 1 if entry.request else 1
        entry.request, entry.published_at = request, entry.planned_at
        output.add("charging", [request])

    def _record_block_start(self, entry: RequestState, now: Status) -> None:
        """Note the counters as each block is about to begin, which is what its progress is measured from."""
        entry.block_check_at, free_from = now.time + 3600, 0.0
        for block in self._monitor.dispatch.blocks(now.vehicle_id, now.time, now.time + 3600 + EARLY_S):
            record_at, free_from = max(block.departure - EARLY_S, free_from), block.arrival
            if record_at > now.time:
                entry.block_check_at = min(entry.block_check_at, record_at)
            elif not (entry.history.block_start and entry.history.block_start.departure == block.departure):
                is_in_time = now.time <= block.departure + EARLY_S or (now.moved_at or 0) < block.departure
                entry.history.block_start = BlockStart(block.departure, now.km, now.gap_s) if is_in_time else None

    def _is_listed(self, vehicle: str) -> bool:
        inputs = self._state.inputs
        is_named = vehicle in inputs.schedule.duties or vehicle in inputs.availability
        return vehicle in self._settings.fleet.vehicles or bool(vehicle and is_named and vehicle not in inputs.unknown)

    def _is_real(self, vehicle: str) -> bool:
        entry = self._state.vehicles[vehicle]
        return bool(entry.request or entry.has_sent_enough) or self._is_listed(vehicle)

    def _fleet_now(self) -> float:
        state = self._state
        if self._recorded_time is not None or not state.latest_time:
            return self._recorded_time or state.wall_time
        # One bus whose clock runs ahead must not make the others look stale.
        silent_s = state.wall_time - (state.latest_heard_at or state.wall_time)
        return min(state.latest_time + silent_s, state.wall_time or state.latest_time)

    def _now(self, entry: RequestState) -> float:
        """By the data's clock, which a replay runs at its own pace: the last that was heard, and the silence since."""
        status, wall_time = entry.history.status, self._state.wall_time
        if status is None or self._recorded_time is not None:
            return max(self._fleet_now(), entry.history.heard_at or 0)
        own_now = max(status.time + wall_time - (entry.heard_at or wall_time), entry.history.heard_at or 0)
        return max(own_now, self._fleet_now()) if status.is_silent else own_now

    def _plan(self, vehicle: str, now: float) -> Plan:
        inputs, rules, entry = self._state.inputs, self._settings.charging, self._state.vehicles[vehicle]
        history, listed = entry.history, self._settings.fleet.vehicle(vehicle)
        dispatch, availability = self._monitor.dispatch, inputs.availability.get(vehicle)
        excess = self._excess_of(vehicle)
        checks = {"drift": excess, "off_roster": entry.is_off_roster, "swapped": vehicle in dispatch.swaps}
        flags = {name for name, holds in checks.items() if holds} | ({availability} if availability else set())

        usual = None if availability or entry.is_off_roster else self.learner.usual_duty(vehicle, now)
        if availability == "workshop":
            dispatch = Dispatch(Schedule(), {})
        itinerary = Itinerary(vehicle, history, dispatch, usual, inputs.zone, now, rules.stale_after_s)
        forecaster = self.learner.forecaster(listed.type)
        weather = Weather(history, inputs, forecaster.state, now)
        estimator = EnergyEstimator(forecaster, vehicle, inputs.zone, rules.efficiency, weather.at, excess)
        is_resting = availability == "workshop" or (entry.is_off_roster and not availability)
        return Plan(itinerary, listed, estimator, weather, rules, flags, is_resting)

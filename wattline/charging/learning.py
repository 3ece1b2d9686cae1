"""Learning from statuses: each bus's history, and each vehicle type's forecaster and working days."""

import copy
import math
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from wattline.charging.forecast import Forecaster, ForecasterState
from wattline.charging.learnt import Learnt, LearntVehicle
from wattline.charging.saved_models import SavedModels
from wattline.charging.state import ChargingState
from wattline.charging.usual_duty import KEPT_DAYS, DutyPattern, UsualDuty, usual_duty, with_borrowed
from wattline.config import Fleet
from wattline.schemas.summaries import Status


class FleetLearner:
    """Keeps the learnt parts of the charging service's state up to date.

    Args:
        state: What it carries on from.
        fleet: Gives each vehicle's type and capacity.
        saved_models: Learners that serve in place of the built-in forecast.
        excess_of: Gives the share by which a vehicle's drift alarms say that it uses more than it should.
    """

    def __init__(
        self, state: ChargingState, fleet: Fleet, saved_models: SavedModels, excess_of: Callable[[str], float]
    ) -> None:
        self._state, self._fleet, self._saved_models, self._excess_of = state, fleet, saved_models, excess_of
        self._forecasters: dict[tuple[str, str], Forecaster] = {}
        self._usual: dict[str, tuple[list[DutyPattern], UsualDuty]] = {}
        """Each bus's usual duty, after the days that it was last worked out from. They seldom change."""

    def forecaster(self, kind: str) -> Forecaster:
        """The forecaster for a `kind` of vehicle."""
        if (key := (kind, self._state.inputs.zone)) not in self._forecasters:
            learnt = self._state.forecasters.setdefault(kind, ForecasterState())
            self._forecasters[key] = Forecaster(learnt, self._saved_models.trip_model(self._state.inputs.zone))
        return self._forecasters[key]

    def usual_duty(self, vehicle: str, now: float) -> UsualDuty | None:
        """What `vehicle` usually does, as of the Unix time `now`, or None if it or its type has shown nothing."""
        history, state = self._state.vehicles[vehicle].history, self._state
        others = state.fleet_patterns.get(self._fleet.vehicle(vehicle).type, [])
        days = with_borrowed(history.working_days(state.inputs.zone, now), others)
        if not (days and history.status):
            return None
        if vehicle not in self._usual or self._usual[vehicle][0] != days:
            self._usual[vehicle] = days, usual_duty(days)
        return self._usual[vehicle][1]

    def forget(self, vehicle: str) -> None:
        """Drop all that is known of `vehicle`."""
        del self._state.vehicles[vehicle]
        self._usual.pop(vehicle, None)

    def learn(self, status: Status) -> None:
        """Add a `status` to its bus's history, and any trip or day that it ends to the fleet's."""
        state, entry = self._state, self._state.entry(status.vehicle_id)
        history, entry.heard_at, entry.statuses = entry.history, None, entry.statuses + 1
        if status.time > state.latest_time:
            state.latest_time, state.latest_heard_at = status.time, None
        if (trained := state.trained_vehicles.pop(status.vehicle_id, None)) and history.status is None:
            # Days that come after this status would be hindsight.
            history.capacity, history.patterns = trained.capacity, trained.patterns * (trained.until <= status.time)
        listed, patterns, today = self._fleet.vehicle(status.vehicle_id), history.patterns, history.today
        if trip := history.update(status, state.inputs.zone):
            self.forecaster(listed.type).learn(*trip, status.time, is_faulty=self._excess_of(status.vehicle_id) > 0)
        if history.patterns is not patterns:
            earlier = state.fleet_patterns.get(listed.type, [])
            state.fleet_patterns[listed.type] = [*earlier[1 - KEPT_DAYS :], history.patterns[-1]]
        if history.today and history.today is not today:
            entry.is_off_roster = False

    def learnt(self) -> Learnt:
        """What it has learnt, for `start_from`."""
        state, zone = self._state, self._state.inputs.zone
        vehicles = {
            vehicle: LearntVehicle(history.status.time, history.capacity, history.working_days(zone, math.inf))
            for vehicle, entry in state.vehicles.items()
            if (history := entry.history).status and entry.has_sent_enough
        }
        return Learnt(zone, state.latest_time, state.forecasters, state.fleet_patterns, vehicles)

    def start_from(self, learnt: Learnt, kinds: Iterable[str]) -> None:
        """Take up what was `learnt` in training, for the vehicle types in `kinds`, where it knows less."""
        state, zone = self._state, self._state.inputs.zone
        for kind in kinds:
            source = kind if kind in learnt.forecasters else "default"
            if (given := learnt.forecasters.get(source)) and given.trips > self.forecaster(kind).state.trips:
                state.forecasters[kind], self._forecasters = copy.deepcopy(given), {}
            if not state.fleet_patterns.get(kind):
                state.fleet_patterns[kind] = learnt.in_zone(learnt.fleet_patterns.get(source, []), zone)
        for vehicle, own in learnt.vehicles.items():
            if not (vehicle in state.vehicles and state.vehicles[vehicle].history.status):
                state.trained_vehicles[vehicle] = replace(own, patterns=learnt.in_zone(own.patterns, zone))

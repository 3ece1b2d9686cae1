"""The alert monitor: it runs the checks on each bus's plan, follows swaps, and watches the feed."""

from collections.abc import Iterable, Iterator
from functools import partial

from wattline.charging.alerts import EnergyChecks, Finding, clock_text
from wattline.charging.dispatch import LAYOVER_S, OFF_ROUTE_KM, OFF_ROUTE_S, Dispatch, is_off_route
from wattline.charging.duties import Block
from wattline.charging.itinerary import LOST_AFTER_S, UNPLANNED
from wattline.charging.planning import Plan
from wattline.charging.relief import Standing, find_relief
from wattline.charging.state import ChargingState, RequestState
from wattline.config import Settings
from wattline.schemas.alerts import Alert
from wattline.schemas.summaries import ChargerReport, Status

_LEAST_OUT = 2
"""One bus that goes quiet on the road is in a tunnel, or has a bad modem."""
_TOGETHER_S = 120
"""Buses whose last statuses are within two reports of each other went quiet at once."""
_ADVISING = ("will_miss_target", "will_not_finish")
_OF_DUTY = ("not_charging", "not_plugged_in", "wrong_block", *_ADVISING)


class AlertMonitor:
    """Raises and clears alerts. Each method takes the Unix time as `now`, and returns the alerts that follow.

    Args:
        state: What it carries on from, and keeps up to date.
        settings: The fleet's vehicles, and the rules for charging.
    """

    def __init__(self, state: ChargingState, settings: Settings) -> None:
        self._state, self._settings = state, settings
        self.dispatch = Dispatch(state.inputs.schedule, state.swaps)
        """The duties, with the swaps that it has noticed."""

    def check_signals(self, status: Status, now: float) -> list[Alert]:
        """Judge the signals of a bus by its `status`."""
        message = (
            f"The signals of {status.vehicle_id} are at odds ({status.suspect}), so its figures are wrong and nothing "
            "is learnt from it. Check its signals' signs and units, and that no other bus has its id."
        )
        return self._log(status.vehicle_id, now, [Finding("suspect_signal", (status.suspect and message) or None)])

    def check_report(self, report: ChargerReport, now: float) -> list[Alert]:
        """Pass on the fault or the refusal in a depot's `report`."""
        bus, fault, refusal = report.vehicle_id, report.fault, report.refusal
        findings = (
            Finding("charger_fault", fault and f"The charger of {bus} has a fault: {fault}. Move it to another."),
            Finding("request_refused", refusal and f"No request stands for {bus}: {refusal}. Charge it by hand."),
        )
        return self._log(bus, now, findings)

    def check_idle_chargers(self, report: ChargerReport) -> list[Alert]:
        """Pass on a depot's `report` of its chargers that have no bus. All depots share the one alert."""
        depots = self._state.depots_with_faults
        others = [depot for depot in depots if depot != report.depot]
        depots[:] = [*others, report.depot] if report.fault else others
        message = f"Chargers at {report.depot or 'the depot'} have faults: {report.fault}. Park no bus at them."
        return self._log("", report.time, [Finding("charger_fault", message if depots else None, "warning")])

    def follow_dispatch(self, entry: RequestState, plan: Plan) -> bool:
        """Work out which block the bus of this `entry` and `plan` is really on, and return whether that has changed."""
        itinerary, status, dispatch = plan.itinerary, entry.history.status, self.dispatch
        if status is None or not dispatch.schedule.duties:
            return False
        vehicle, now, block = itinerary.vehicle, itinerary.now, itinerary.current
        entry.abandoned = dispatch.abandoned_block(vehicle, status, now)
        has_block = block is not None and block.id != UNPLANNED and not block.is_inferred
        is_on_it = block and has_block and not is_off_route(status, block)
        if is_on_it or status.activity != "trip" or itinerary.is_silent:
            entry.astray_since = None
            return self._is_handed_back(vehicle, status, now)
        since, km = entry.astray_since = entry.astray_since or (status.time, status.km)
        if status.time - since < OFF_ROUTE_S or status.km - km < OFF_ROUTE_KM:
            return False
        # A bus outside the roster has work of its own, so it counts only if it set out as the other gave up.
        is_rostered, set_out = dispatch.has_duties(vehicle), (entry.history.outing_start or status).time
        abandoned = (
            (bus, other.abandoned)
            for bus, other in self._state.vehicles.items()
            if other.abandoned and (is_rostered or set_out >= _given_up_at(other.abandoned, other) - LAYOVER_S)
        )
        return dispatch.reassign(status, abandoned, now, by_motion=not has_block and status.time - since >= LAYOVER_S)

    def check_plan(self, entry: RequestState, plan: Plan) -> list[Alert]:
        """Judge the charging, range and block of the bus with this `entry` and `plan`."""
        vehicle, now, rules = plan.itinerary.vehicle, plan.itinerary.now, self._settings.charging
        if "workshop" in plan.flags or plan.itinerary.is_lost:
            entry.standing = entry.relief = None
            return self._log(vehicle, now, map(Finding, _OF_DUTY))
        entry.standing = Standing.of(plan, rules.efficiency)
        if "feed_down" in self._state.alerts.of("") or plan.is_suspect:
            return []
        checks = EnergyChecks(plan, entry.charge_plan, entry.report, rules, partial(self._advise, vehicle, now))
        alerts = self._log(vehicle, now, [*self._block_findings(entry, plan), *checks.findings()])
        if not set(_ADVISING) & set(self._state.alerts.of(vehicle)):
            entry.relief = None
        return alerts

    def check_fleet(self, now: float, quiet_s: float) -> list[Alert]:
        """Judge the files that were read, and the feed, which has been silent for `quiet_s`."""
        state, alerts = self._state, []
        self.dispatch.forget_swaps(now)
        named = [bus for bus, kinds in state.alerts.in_force.items() if "unknown_bus" in kinds]
        for bus in dict.fromkeys([*named, *state.inputs.unknown]):
            problem = state.inputs.unknown.get(bus)
            cure = problem and f"{problem} Correct the name, or list the bus. It has no request until it is heard."
            alerts += self._log(bus, now, [Finding("unknown_bus", cure)])
        if quiet_s < self._settings.charging.stale_after_s:
            return alerts + self._log("", now, [Finding("feed_down")])
        if "feed_down" not in state.alerts.of("") and (count := self._count_out(now)) >= _LEAST_OUT:
            message = (
                f"No bus has been heard since {clock_text(now - quiet_s, state.inputs.zone)}, though {count} are in "
                "service. Check the telemetry's source and its bridge."
            )
            alerts += self._log("", now, [Finding("feed_down", message)])
        return alerts

    def close(self, vehicle: str, now: float) -> list[Alert]:
        """Clear the alerts of a `vehicle` that has left the fleet."""
        kinds = (kind for kind in self._state.alerts.of(vehicle) if kind != "unknown_bus")
        return self._log(vehicle, now, map(Finding, kinds))

    def _log(self, vehicle: str, now: float, findings: Iterable[Finding]) -> list[Alert]:
        depot = self._settings.fleet.vehicle(vehicle).depot
        return [alert for finding in findings for alert in self._state.alerts.update(vehicle, depot, now, finding)]

    def _is_handed_back(self, vehicle: str, status: Status, now: float) -> bool:
        """Whether a bus that took a block has parked, and the block's own bus is on it after all."""
        swap = self._state.swaps.get(vehicle)
        if swap is None or now >= swap.block.arrival or status.time - (status.moved_at or 0) < LAYOVER_S:
            return False
        owner = self._state.vehicles.get(swap.owner)
        if is_back := owner is not None and owner.abandoned is None:
            del self._state.swaps[vehicle]
        return is_back

    def _block_findings(self, entry: RequestState, plan: Plan) -> Iterator[Finding]:
        itinerary, status = plan.itinerary, entry.history.status
        vehicle, block, swap = itinerary.vehicle, itinerary.current, self._state.swaps.get(itinerary.vehicle)
        if swap and itinerary.now < swap.block.arrival:
            problem = f"{vehicle} is running block {swap.block.id}, which the roster gives to {swap.owner}."
            yield Finding("wrong_block", f"{problem} Its forecast now follows that block. Update the roster.")
        elif not (block and status and entry.astray_since):
            if block is None or (status and status.activity == "trip"):
                yield Finding("wrong_block")
        elif status.time - entry.astray_since[0] >= LAYOVER_S and is_off_route(status, block):
            # A route that no duty names is a sign such as "Depot", or the feed's own way of writing them.
            duties = self._state.inputs.schedule.duties.values()
            if any(status.route_id in duty.block.routes for own in duties for duty in own):
                problem = f"{vehicle} is on route {status.route_id}, which is no part of its block {block.id}."
                yield Finding("wrong_block", f"{problem} Ask its driver, and update the roster.")

    def _advise(self, vehicle: str, now: float, kind: str, block: Block) -> str:
        state, fleet = self._state, self._settings.fleet
        entry = state.vehicles[vehicle]
        if entry.standing is None or kind in state.alerts.of(vehicle):
            return ""
        taken = {other.relief for bus, other in state.vehicles.items() if bus != vehicle}
        others = (
            (bus, other.standing)
            for bus, other in state.vehicles.items()
            if other.standing and bus != vehicle and bus not in taken
            if fleet.vehicle(bus).depot == fleet.vehicle(vehicle).depot
        )
        found = find_relief(block, entry.standing, others, now)
        entry.relief, advice = found or (
            None,
            "No bus can take over: cut it short, or charge on the way.",
        )
        return advice

    def _count_out(self, now: float) -> int:
        """How many silent buses were on the move when the feed stopped, or should by now be on a rostered block."""
        count, since = 0, now - self._settings.charging.stale_after_s
        for vehicle, entry in self._state.vehicles.items():
            if (status := entry.history.status) and now - status.time < LOST_AFTER_S:
                was_moving = not entry.history.has_stopped and status.time >= self._state.latest_time - _TOGETHER_S
                is_due_out = any(block.arrival > now for block in self.dispatch.blocks(vehicle, since, since))
                count += was_moving or is_due_out
        return count


def _given_up_at(block: Block, entry: RequestState) -> float:
    status = entry.history.status
    return max(block.departure, (status.moved_at or 0) if status and status.is_standing else 0)

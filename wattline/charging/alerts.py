"""The conditions that a person must be told of, and the log that raises and clears each of them once.

The constants are chosen, and were checked on the two SCUT buses' nights up to 15 April.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from wattline.charging.duties import Block
from wattline.charging.itinerary import UNPLANNED
from wattline.charging.planning import Plan
from wattline.charging.usual_duty import ENOUGH_DAYS, MOST_EARLIER_S
from wattline.config import Charging
from wattline.io.times import DAY_S, as_stamp, clock_at
from wattline.schemas.alerts import SEVERITY_OF, Alert
from wattline.schemas.summaries import ChargePlan, ChargerReport

_NEARLY_FULL_PCT = 5.0
"""Chargers taper and stop short of the maximum: the SCUT buses' at 98%."""
_NEGLIGIBLE_SHARE = 0.02
"""Of a battery: two steps of whole-percent SOC. It is also the margin between raising an alert and clearing it."""
_PLUGGING_IN_S = 900
"""The time that a driver is given to park and plug in."""
_STARTING_S = 600
"""The time that a charger is given to follow its plan."""
_INFERRED_LEAD_S = 2700
"""The most warning that is given for an inferred duty, whose departure is already earlier than any known."""
_NOTICE_S = DAY_S / 2
"""A block that no battery could finish is reported from the evening before."""
_UNHEARD_CHARGES_S = 28 * DAY_S
"""For this long after a bus has charged in silence, its silence is no sign that it is not charging."""


class Finding(NamedTuple):
    """An alert of this `kind` should be in force with this `message`, or with none, should not."""

    kind: str
    message: str | None = None
    severity: str | None = None
    """In place of its kind's."""


class AlertLog(msgspec.Struct):
    """The alerts in force, as the severity of each kind for each vehicle. The fleet's are under ''.

    >>> log, dead = AlertLog(), Finding("not_charging", "Check its charger.")
    >>> findings = [dead, dead, Finding("not_charging")]
    >>> [alert.event for finding in findings for alert in log.update("bus-7", None, 0, finding)]
    ['raised', 'cleared']
    """

    in_force: dict[str, dict[str, str]] = {}

    def of(self, vehicle: str) -> list[str]:
        """The kinds that are in force for `vehicle`."""
        return list(self.in_force.get(vehicle, ()))

    def update(self, vehicle: str, depot: str | None, time: float, finding: Finding) -> list[Alert]:
        """The alert, if any, that a `finding` at the Unix `time` raises or clears for a `vehicle` of `depot`."""
        kind, message = finding.kind, finding.message
        if (kind in self.in_force.get(vehicle, ())) == (message is not None):
            return []
        if message is None:
            severity = self.in_force[vehicle].pop(kind)
            if not self.in_force[vehicle]:
                del self.in_force[vehicle]
        else:
            severity = self.in_force.setdefault(vehicle, {})[kind] = finding.severity or SEVERITY_OF[kind]
        alert = Alert(
            vehicle_id=vehicle or None,
            time=as_stamp(time),
            kind=kind,
            event="cleared" if message is None else "raised",
            severity=severity,
            depot=depot,
            message=message or f"The alert '{kind.replace('_', ' ')}' has cleared for {vehicle or 'the fleet'}.",
        )
        return [alert]


def clock_text(time: float, zone: str) -> str:
    """The Unix `time` as a time of day in `zone`, which is named.

    >>> clock_text(1_700_000_040, "Europe/Zurich")
    '23:14 Europe/Zurich'
    """
    return f"{as_stamp(clock_at(time, zone))[11:16]} {zone}"


@dataclass
class EnergyChecks:
    """Judges one bus's charging and range. Where the evidence is unclear there is no finding, so nothing changes.

    Args:
        plan: The bus's, at this moment.
        schedule: What a scheduler has planned for it, if anything.
        report: What the depot last said of it, if anything.
        rules: The limits, and how much warning to give.
        advise: Gives a sentence, for an alert of some kind, on which bus could take over a block.
    """

    plan: Plan
    schedule: ChargePlan | None
    report: ChargerReport | None
    rules: Charging
    advise: Callable[[str, Block], str]

    def __post_init__(self) -> None:
        self._itinerary = self.plan.itinerary
        self._history, self._now = self._itinerary.history, self._itinerary.now
        self._negligible_kwh = _NEGLIGIBLE_SHARE * self.plan.capacity_kwh
        soc_pct = self.plan.soc_pct
        self._subject = self._itinerary.vehicle + ("" if soc_pct is None else f", at {soc_pct:.0f}%,")
        if self.schedule and self._now >= self.schedule.valid_until:
            self.schedule = None
        if self.report and self._now - self.report.time >= self.rules.stale_after_s:
            self.report = None

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each kind of alert that the evidence settles."""
        yield from self._power()
        if self.plan.soc_pct is not None and not self._itinerary.is_stale:
            yield from self._readiness()
            yield from self._range()

    def _is_told_to_wait(self) -> bool:
        if self.report and self.report.is_queued:
            return True
        plan = self.schedule
        return plan is not None and not any(start + _STARTING_S <= self._now < end for start, end in plan.windows)

    def _power(self) -> Iterator[Finding]:
        charge, soc_pct = self._history.charge, self.plan.soc_pct
        is_full = charge.has_had_power if soc_pct is None else soc_pct >= self.rules.max_soc_pct - _NEARLY_FULL_PCT
        report = self._history.newer_charger_report
        if not charge.is_unpowered or is_full or (report and report.is_charging):
            yield Finding("not_charging")
        elif self.plan.state == "charging" and not self._is_told_to_wait():
            message = f"{self._subject} is plugged in but gets no power. Check its charger, or move it to another."
            yield Finding("not_charging", message, None if round(self.plan.battery_kwh, 1) else "warning")

    def _readiness(self) -> Iterator[Finding]:
        itinerary, plan, history = self._itinerary, self.plan, self._history
        has_left = itinerary.current is not None and itinerary.current.id != UNPLANNED
        if has_left or not itinerary.coming or not (needed_kwh := plan.needed_kwh):
            yield from map(Finding, ("not_plugged_in", "will_miss_target"))
            return
        is_plugged_in = plan.state == "charging" or history.charge.is_unpowered
        is_plugged_in |= self.report is not None and (self.report.is_queued or self.report.is_charging)
        if is_plugged_in:
            yield Finding("not_plugged_in")
        block = itinerary.coming[0]
        is_vague = itinerary.is_waiting or itinerary.is_guess(block)
        if needed_kwh < self._negligible_kwh or is_vague or not self._is_seen_standing(block):
            return
        departure = block.departure
        leaves = f"{'may leave' if block.is_inferred else 'leaves'} at {clock_text(departure, itinerary.zone)}"
        most_kw = plan.charge_kw * self.rules.efficiency
        latest_start = departure - 3600 * needed_kwh / most_kw
        lead_s = min(self.rules.alert_lead_s, _INFERRED_LEAD_S) if block.is_inferred else self.rules.alert_lead_s
        is_urgent = self._now >= latest_start - lead_s
        is_excused = self._is_told_to_wait() and history.charge.has_had_power
        if is_urgent and not is_plugged_in and not is_excused:
            by = f"by {clock_text(latest_start, itinerary.zone)}" if latest_start > self._now else "now"
            message = f"{self._subject} is not charging. It {leaves} and needs {needed_kwh:.0f} kWh. Plug it in {by}."
            yield Finding("not_plugged_in", message)

        is_slow = is_urgent and plan.state == "charging" and not (self.schedule or history.charge.is_unpowered)
        kw = history.charge.kw if is_slow and history.charge.kw else most_kw
        # An inferred departure is put early on purpose, so a bus is not late for missing it by that much.
        short_kwh = needed_kwh - kw * (departure + block.is_inferred * MOST_EARLIER_S - self._now) / 3600
        # The plan aims at the minimum target, which for an inferred duty is more than it is judged to need.
        beyond_need_kwh = round(plan.battery_kwh, 1) - needed_kwh
        planned_short_kwh = self.schedule.shortfall_kwh - beyond_need_kwh if self.schedule else 0
        if self.report and (ready_at := self.report.ready_at) and ready_at > departure + _STARTING_S:
            late = f"the depot expects it to be ready only at {clock_text(ready_at, itinerary.zone)}"
            yield Finding("will_miss_target", f"{self._subject} {leaves}, but {late}. Give it priority.")
        elif short_kwh > self._negligible_kwh:
            cure = "Move it to a faster charger."
            if latest_start <= self._now:
                cure = self.advise("will_miss_target", block)
            message = f"{self._subject} {leaves}, and at {kw:.0f} kW will be {short_kwh:.0f} kWh short. {cure}"
            yield Finding("will_miss_target", message)
        elif planned_short_kwh > self._negligible_kwh:
            problem = f"{self._subject} {leaves}, and the depot's plan leaves it {planned_short_kwh:.0f} kWh short."
            yield Finding("will_miss_target", f"{problem} {self.advise('will_miss_target', block)}")
        elif short_kwh < -self._negligible_kwh and (
            not self.schedule.shortfall_kwh if self.schedule else history.charge.kw or not is_urgent
        ):
            yield Finding("will_miss_target")

    def _is_seen_standing(self, block: Block) -> bool:
        """Whether it has had time to be plugged in, and would have been heard if it were charging."""
        status, unheard_at = self._history.status, self._history.charged_unheard_at
        if self._itinerary.current or (status and self._now - (status.moved_at or status.since) < _PLUGGING_IN_S):
            return False
        if not self._itinerary.is_silent:
            return True
        is_new = block.is_inferred and len(self._history.patterns) < ENOUGH_DAYS
        was_charging = status is not None and status.activity == "charging" and not self._history.charge.is_unpowered
        return not (is_new or was_charging or (unheard_at and self._now - unheard_at < _UNHEARD_CHARGES_S))

    def _range(self) -> Iterator[Finding]:
        itinerary, short_kwh = self._itinerary, -self.plan.spare_kwh
        block = itinerary.current or next(iter(itinerary.coming), None)
        if (block and block.id == UNPLANNED) or (itinerary.is_waiting and self.plan.state != "charging"):
            return
        is_near = block is itinerary.current or (
            block is not None and not block.is_inferred and block.departure - self._now < _NOTICE_S
        )
        if block is None or not is_near or short_kwh < -self._negligible_kwh:
            yield Finding("will_not_finish")
        elif short_kwh > self._negligible_kwh and not itinerary.is_guess(block):
            name = "its usual day" if block.is_inferred else f"block {block.id}"
            when = f"before {clock_text(block.arrival, itinerary.zone)}" if itinerary.current else "even if it is full"
            problem = f"{self._subject} will go {short_kwh:.0f} kWh below its reserve on {name}, {when}."
            yield Finding("will_not_finish", f"{problem} {self.advise('will_not_finish', block)}")

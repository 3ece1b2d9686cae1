"""One bus as the scheduler sees it: what it asks for, and whether it draws what it is given.

The meter is the rise in the SOC of its requests. The constants are chosen, not fitted.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from wattline.config import Settings
from wattline.io.times import from_stamp
from wattline.scheduling.site import STEP_S
from wattline.scheduling.stays import LONGEST_STAY_S, Stay, taper_of
from wattline.schemas.requests import VALID_S, Request
from wattline.schemas.schedule import BusSchedule
from wattline.schemas.summaries import ChargePlan

_METERING_S = 600
"""The least time over which the plan is compared with the meter."""
_METER_ERROR_PCT, _METER_ERROR_SHARE = 2.0, 0.2
"""Two steps of whole-percent SOC; and an allowance for the battery's capacity and the charger's efficiency."""
_PLUGGING_IN_S = 900
_RETRY_S = 2700
"""A bus that is not drawing is offered power again after this long, since a charger held at 0 kW cannot recover."""
_NO_DUTY_S = 12 * 3600
"""A bus with no departure is charged within about a night."""
_LEAST_SEEN_KW = 3.0
"""Twice what the `not_charging` alert takes as a sign of power."""
_UNHEARD = frozenset({"parked", "stale", "no_telemetry"})

StepEnergy = dict[int, float]
"""kWh from the grid, by step."""


@dataclass
class TrackedBus:
    """A bus with its latest `request`, under these `settings`. All times are Unix seconds of the data's clock."""

    request: Request
    settings: Settings
    schedule: BusSchedule | None = None
    metered_kw: float | None = None
    finding: str = ""
    """The flag for how it last differed from its plan: `not_drawing`, `under_plan`, `over_plan`, or none."""
    _held_until: float = 0
    _followed_until: float = 0
    _powered_since: float | None = None
    _reading: tuple[float, float] | None = None
    """The time and the SOC from which it is being metered."""
    _offered: StepEnergy = field(default_factory=lambda: defaultdict(float))
    """Since that reading."""
    _unreported_kwh: float = 0
    """Offered since its request's telemetry."""

    def __post_init__(self) -> None:
        self._start_afresh()
        if self.request.is_not_charging:
            self._hold()

    @property
    def is_unplugged(self) -> bool:
        """Whether it is heard, and is not charging. A silent bus may well be plugged in."""
        return self.request.state == "at_depot" and _UNHEARD.isdisjoint(self.request.flags.split())

    def take(self, request: Request) -> StepEnergy:
        """Take its next `request`, and return the energy that it is now known to have drawn."""
        self.follow(from_stamp(request.issued))
        before, self.request = self.request, request
        if request.telemetry_as_of != before.telemetry_as_of or request.state == "in_service":
            self._unreported_kwh = 0
        drawn = self._compare_with_meter()
        # One alert is one hold, however often the bus sleeps and wakes, or its next try would never come.
        is_new_spell = not request.is_not_charging if before.is_not_charging else request.state != before.state
        if is_new_spell:
            drawn = drawn or self._settle()
            self._start_afresh()
        if request.is_not_charging and not before.is_not_charging and self.finding != "not_drawing":
            self._hold()
        return drawn

    def resume(self, row: BusSchedule) -> None:
        """Take up `not_drawing` and the next try from a `row` that was published before a restart, in the same stay."""
        request = self.request
        has_stayed = request.state != "in_service" and from_stamp(request.expected_arrival) <= from_stamp(row.issued)
        # With no alert, the finding was the meter's, or else its alert has cleared.
        holds = request.is_not_charging or (has_stayed and row.metered_kw == 0 and not self.is_unplugged)
        if holds and "not_drawing" in row.flags.split() and from_stamp(row.departure) > from_stamp(request.issued):
            self.finding, self.metered_kw, self._held_until = "not_drawing", row.metered_kw, from_stamp(row.arrival)

    def follow(self, now: float) -> None:
        """Count what its schedule has offered it up to `now`."""
        since, self._followed_until = self._followed_until, max(now, self._followed_until)
        if self.schedule is None or self.request.state == "in_service":
            return
        for period in self.schedule.periods:
            if (start := max(from_stamp(period.start), since)) >= now:
                break
            if (kwh := period.kw * (min(from_stamp(period.end), now) - start) / 3600) > 0:
                self._offered[int(start // STEP_S)] += kwh
                self._unreported_kwh += kwh

    def unmetered(self, now: float) -> StepEnergy:
        """Return what it was offered, as drawn, if by `now` no reading has come to say otherwise."""
        if not self._offered or now - STEP_S * min(self._offered) < VALID_S + STEP_S:
            return {}
        self._reading = None
        return self._settle()

    def stay(self, now: float) -> Stay:
        """Return what is left at `now` of its present or coming stay."""
        request, efficiency = self.request, self.settings.charging.efficiency
        soc_pct = request.min_target_soc_pct - 100 * request.battery_kwh / request.capacity_kwh
        grid_kwh = request.grid_kwh
        if now > from_stamp(request.valid_until) and not request.is_withdrawn:
            soc_pct = max(soc_pct, request.arrival_soc_lower_pct or 0)
            grid_kwh = max(request.max_target_soc_pct - soc_pct, 0) / 100 * request.capacity_kwh / efficiency
        came = from_stamp(request.expected_arrival)
        # A bus that is overdue keeps its room, but has no power until it is here.
        arrival = max(came, now + STEP_S / 3) if request.state == "in_service" else max(now, self._held_until)
        departure = from_stamp(request.next_departure) if request.next_departure else -math.inf
        if departure <= now:
            # Twice the time at full power leaves room for the taper.
            soonest = arrival + 2 * 3600 * max(grid_kwh - self._unreported_kwh, 0) / request.max_charge_kw + 2 * STEP_S
            by_night = came + _NO_DUTY_S * math.ceil((soonest - came) / _NO_DUTY_S)
            departure = math.ceil(soonest if request.next_departure else by_night)
        taper = taper_of(soc_pct, request.capacity_kwh, request.max_charge_kw, self.settings)
        is_guess = self.is_unplugged or self.finding == "not_drawing"
        departure = min(departure, now + LONGEST_STAY_S)
        times = min(arrival, departure), departure
        whole = Stay(request.vehicle_id, *times, grid_kwh, request.max_charge_kw, request.depot, taper, is_guess)
        return whole.rest(now, self._unreported_kwh)

    def uncontrolled(self, now: float) -> tuple[float, float] | None:
        """If at `now` its charger ignores the plan: until when, and how many kW, to set aside for it."""
        is_ignoring = self.finding == "over_plan" and self._held_until > now
        return (self._held_until, self.metered_kw or 0) if is_ignoring else None

    def charge_plan(self, row: BusSchedule) -> ChargePlan:
        """Return its new schedule `row` as a summary for the fleet stage's alerts."""
        now, windows = from_stamp(row.issued), list[tuple[float, float]]()
        for period in row.periods:
            start, end = from_stamp(period.start), from_stamp(period.end)
            if period.kw >= _LEAST_SEEN_KW:
                windows.append((windows.pop()[0] if windows and windows[-1][1] == start else start, end))
        # A charger has some minutes to start. They must not begin again with each plan.
        self._powered_since = (self._powered_since or now) if windows and windows[0][0] <= now else None
        if self._powered_since:
            windows[0] = self._powered_since, windows[0][1]
        valid_until = now if self.finding == "not_drawing" else from_stamp(row.departure)
        short_kwh = row.shortfall_kwh * self.settings.charging.efficiency
        return ChargePlan(row.vehicle_id, now, windows, valid_until, short_kwh)

    def _start_afresh(self) -> None:
        self.finding, self.metered_kw, self._reading = "", None, self._read_meter()
        self._held_until = from_stamp(self.request.issued) + _PLUGGING_IN_S if self.is_unplugged else 0

    def _hold(self) -> None:
        self.finding, self._held_until = "not_drawing", from_stamp(self.request.issued) + _RETRY_S

    def _read_meter(self) -> tuple[float, float] | None:
        request = self.request
        if request.soc_pct is None or request.telemetry_as_of is None or request.state == "in_service":
            return None
        return from_stamp(request.telemetry_as_of), request.soc_pct

    def _settle(self) -> StepEnergy:
        offered, self._offered = self._offered, defaultdict(float)
        return offered

    def _compare_with_meter(self) -> StepEnergy:
        reading = self._read_meter()
        if reading is None or self._reading is None:
            self._reading = reading
            return self._settle()
        (start, soc_before), (end, soc_pct) = self._reading, reading
        kwh_per_pct = self.request.capacity_kwh / 100 / self.settings.charging.efficiency
        metered_kwh, offered_kwh = max(soc_pct - soc_before, 0) * kwh_per_pct, sum(self._offered.values())
        is_too_little_to_see = not metered_kwh and 0 < offered_kwh <= _METER_ERROR_PCT * kwh_per_pct
        if end - start < _METERING_S or is_too_little_to_see:
            return {}
        offered, self._reading = self._settle(), reading
        self.metered_kw = round(3600 * metered_kwh / (end - start), 1)
        if abs(metered_kwh - offered_kwh) <= max(_METER_ERROR_PCT * kwh_per_pct, _METER_ERROR_SHARE * offered_kwh):
            if metered_kwh or self.finding != "not_drawing":
                self.finding, self._held_until = "", self._held_until if self.is_unplugged else 0
            return offered
        if metered_kwh < offered_kwh:
            self.finding = "under_plan" if metered_kwh else "not_drawing"
            self._held_until = 0 if metered_kwh else end + _RETRY_S
            return {step: kwh * metered_kwh / offered_kwh for step, kwh in offered.items()}
        self.finding, self._held_until = "over_plan", end + VALID_S
        steps = range(int(start // STEP_S), math.ceil(end / STEP_S))
        seconds = {step: min(end, (step + 1) * STEP_S) - max(start, step * STEP_S) for step in steps}
        return {step: metered_kwh * part / (end - start) for step, part in seconds.items()}

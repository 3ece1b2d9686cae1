"""What one bus's statuses add up to: its trips, its battery, and the days that it usually works.

The constants are chosen from how buses run, and are not fitted.
"""

import msgspec

from wattline.charging.capacity import Capacity
from wattline.charging.charge_progress import ChargeProgress
from wattline.charging.forecast import is_plausible
from wattline.charging.terms import Drive
from wattline.charging.usual_duty import KEPT_DAYS, DutyPattern, day_boundary_s
from wattline.io.times import DAY_S, clock_at
from wattline.schemas.summaries import ChargerReport, Status

_NIGHT_REST_S, _LONG_REST_S = 3 * 3600, 8 * 3600
"""A day ends with a rest of 3 hours that spans the day's boundary, or any of 8 hours. So a split shift is one day."""
_STUCK_SHARE = 0.05
"""SOC that has not changed while this much of the battery was used, five whole-percent steps, is stuck."""
LONG_GAP_S = 600
"""After this much time in gaps, a bus may have used or charged several points of SOC unseen."""
EARLY_S = 900
"""A bus may leave this long before its block, or be first heard this long into it, and still be followed."""
YARD_KM = 1.0
_SHORTEST_OUTING_KM = 3.0
_SHORTEST_DAY_KM = 5.0
"""A trip, a run of trips or a day that is shorter than these is shunting in the depot, or a drive to its chargers."""
_BETWEEN_OUTINGS_S = 1800
"""Longer than a layover."""
_CREEPING_KMH = 15.0
"""A usual limit in a yard. A feed's last reading before the bus is switched off often finds it still rolling."""
_UNHEARD_CHARGE_PCT = 5.0
"""More than a battery's SOC recovers by at rest."""
_MIN_MEASURED_SHARE = 0.9
"""A trip with less of its power measured would teach the forecaster an estimate."""


class Workday(msgspec.Struct, gc=False):
    """The running totals of a bus's present working day."""

    first: Status
    """The status at which it left."""
    departure: float
    arrival: float
    km: float = 0
    hours: float = 0
    kwh: float = 0
    drawn_kwh: float = 0
    deepest_kwh: float = 0
    """The most that the battery was drawn down by, which charging during the day lessens."""
    temp_c: float | None = None


class BlockStart(msgspec.Struct, gc=False):
    """The counters as the rostered block with this `departure` was about to begin."""

    departure: float
    km: float
    gap_s: float


class VehicleHistory(msgspec.Struct, gc=False):
    """What is known of one bus from its statuses, of which `status` is the latest."""

    status: Status | None = None
    capacity: Capacity = msgspec.field(default_factory=Capacity)
    temp_c: float | None = None
    """Over the last hour or so."""
    day_temp_c: float | None = None
    """Over the last several hours that it was switched on."""
    soc_kwh: float = 0
    """The net energy counter when SOC last changed."""
    soc_gap_s: float = 0
    """The time in gaps when SOC was last read."""
    block_start: BlockStart | None = None
    trip_start: Status | None = None
    outing_start: Status | None = None
    """The status at which it began to move after its last long stop."""
    today: Workday | None = None
    patterns: list[DutyPattern] = []
    """Its last working days, oldest first."""
    speed_kmh: float = 0
    """The mean between its last two statuses."""
    charge: ChargeProgress = msgspec.field(default_factory=ChargeProgress)
    was_charging: bool = False
    """When its SOC was last read."""
    charged_unheard_at: float | None = None
    """When it was last found to have begun a charge while it was silent."""
    charger: ChargerReport | None = None
    """The last that gave its SOC."""

    @property
    def heard_at(self) -> float | None:
        """The Unix time of the last word from the bus or its charger."""
        latest = self.newer_charger_report or self.status
        return latest.time if latest else None

    @property
    def newer_charger_report(self) -> ChargerReport | None:
        """Its charger's report, if the bus had been silent for two statuses by then."""
        silent_from = self.status.time + 120 if self.status else 0
        return self.charger if self.charger and self.charger.time > silent_from else None

    @property
    def has_stopped(self) -> bool:
        """Whether it was standing, or creeping, when it was last heard."""
        status = self.status
        return bool(self.newer_charger_report or (status and (status.is_standing or self.speed_kmh < _CREEPING_KMH)))

    def update(self, now: Status, zone: str) -> tuple[Drive, float] | None:
        """Take in the bus's next status.

        Args:
            now: The status.
            zone: The time zone of its days.

        Returns:
            A trip that has just ended and its kWh, if it was measured well enough to learn from.
        """
        before, self.status = self.status, now
        if now.has_fresh_soc:
            self.soc_gap_s = now.gap_s
        if now.suspect:
            self.today = None
        if before is None or before.since != now.since or before.suspect or now.suspect:
            self.soc_kwh, self.trip_start, self.block_start = now.net_kwh, None, None
            self._end_day(zone)
            before, self.outing_start = now, None
        self._update_weather(before, now)
        self._update_battery(before, now)
        self._update_motion(before, now)
        self.charge.update(before, now)
        self._update_day(before, now, zone)

        start, is_new = self.trip_start, (before.activity, before.began) != (now.activity, now.began)
        if now.activity == "trip" and (start is None or is_new):
            self.trip_start = now
        elif now.activity != "trip":
            self.trip_start = None
        if start is None or not is_new or before.km - start.km < YARD_KM:
            return None
        if before.measured_s - start.measured_s < _MIN_MEASURED_SHARE * (before.time - start.time):
            return None
        return drive_between(start, before, zone), before.kwh - start.kwh

    def uncounted_kwh(self) -> float:
        """The net energy that was used since SOC last changed."""
        return self.status.net_kwh - self.soc_kwh if self.status and not self.newer_charger_report else 0

    def soc(self, capacity_kwh: float) -> tuple[float | None, str]:
        """The latest SOC and a request's `soc_source`. A lost or stuck one is counted on with `capacity_kwh`."""
        if report := self.newer_charger_report:
            return report.soc_pct, "measured"
        status = self.status
        if status is None or status.soc_pct is None or status.gap_s - self.soc_gap_s > LONG_GAP_S:
            return None, "unknown"
        if status.has_fresh_soc and self.uncounted_kwh() < _STUCK_SHARE * capacity_kwh:
            return status.soc_pct, "measured"
        return min(max(status.soc_pct - 100 * self.uncounted_kwh() / capacity_kwh, 0), 100), "counted"

    def working_days(self, zone: str, now: float) -> list[DutyPattern]:
        """Its days by the clocks of `zone`. Today counts if it is as long as the last, or has ended by `now`."""
        today, last_km = self.today, self.patterns[-1].km if self.patterns else 0
        if (
            today
            and today.km >= _SHORTEST_DAY_KM
            and (today.km >= last_km or now - today.arrival >= _BETWEEN_OUTINGS_S)
        ):
            return [*self.patterns, self._as_pattern(today, zone)]
        return self.patterns

    def _update_motion(self, before: Status, now: Status) -> None:
        if now.time > before.time:
            self.speed_kmh = 3600 * (now.km - before.km) / (now.time - before.time)
        has_charged = (now.soc_pct or 0) - (before.soc_pct or 100) >= _UNHEARD_CHARGE_PCT
        if has_charged and not self.was_charging and (now.soc_as_of or 0) - (before.soc_as_of or 0) > LONG_GAP_S:
            self.charged_unheard_at = now.time
        if now.has_fresh_soc:
            self.was_charging = now.activity == "charging"

    def _update_weather(self, before: Status, now: Status) -> None:
        if (temp_c := _mean_temp_c(before, now)) is not None:
            seconds, apart_s = now.thermometer_s - before.thermometer_s, now.time - before.time
            self.temp_c = _towards(self.temp_c, temp_c, apart_s / 1200)
            self.day_temp_c = _towards(self.day_temp_c, temp_c, seconds / (4 * 3600))

    def _update_battery(self, before: Status, now: Status) -> None:
        self.capacity.learn(now.matched_kwh - before.matched_kwh, now.matched_pct - before.matched_pct)
        if before.soc_pct is None or now.soc_pct != before.soc_pct:
            self.soc_kwh = now.net_kwh
        elif now.soc_pct == 100:
            self.soc_kwh = min(self.soc_kwh, now.net_kwh)  # A full battery is no fuller for what else it is given.

    def _update_day(self, before: Status, now: Status, zone: str) -> None:
        if self.today and self._is_over(self.today, now.time, zone):
            self._end_day(zone)
            self.outing_start = None
        has_moved = now.moved_at is not None and (before is now or now.moved_at != before.moved_at)
        if has_moved and (self.outing_start is None or now.time - (before.moved_at or 0) > _BETWEEN_OUTINGS_S):
            self.outing_start = now
        start = self.outing_start
        is_working = start is not None and has_moved and now.km - start.km >= _SHORTEST_OUTING_KM
        if self.today is None and start and is_working:
            self.today, before = Workday(start, start.time, start.time), start
        if not (today := self.today):
            return
        today.drawn_kwh = max(today.drawn_kwh + now.net_kwh - before.net_kwh, 0)
        if before.activity == "trip":
            today.hours += (now.covered_s - before.covered_s) / 3600
        # Through a patchy feed, work may show only as the distance that a gap held.
        if is_working or now.km - today.first.km - today.km >= _SHORTEST_OUTING_KM:
            today.arrival = max(today.arrival, now.moved_at or 0)
            today.km, today.kwh = now.km - today.first.km, now.kwh - today.first.kwh
            today.deepest_kwh = max(today.deepest_kwh, today.drawn_kwh)
            today.temp_c = _mean_temp_c(today.first, now)

    def _is_over(self, day: Workday, now: float, zone: str) -> bool:
        rest_s = now - day.arrival
        if not _NIGHT_REST_S <= rest_s <= _LONG_REST_S:
            return rest_s > _LONG_REST_S or now - day.departure > DAY_S
        boundary_s = day_boundary_s([*self.patterns, self._as_pattern(day, zone)])
        return (boundary_s - clock_at(day.arrival, zone)) % DAY_S <= rest_s

    def _end_day(self, zone: str) -> None:
        if self.today and self.today.km >= _SHORTEST_DAY_KM:
            self.patterns = [*self.patterns[1 - KEPT_DAYS :], self._as_pattern(self.today, zone)]
        self.today = None

    def _as_pattern(self, day: Workday, zone: str) -> DutyPattern:
        """Only the part of the day's driving that the night's charge had to cover."""
        share = min(max(day.deepest_kwh / day.kwh, 0.1), 1) if day.kwh > 0 else 1
        kwh = share * day.kwh if is_plausible(day.kwh, day.km) else None
        departure_s = clock_at(day.departure, zone) % DAY_S
        return DutyPattern(departure_s, day.arrival - day.departure, share * day.km, share * day.hours, kwh, day.temp_c)


def drive_between(first: Status, last: Status, zone: str) -> Drive:
    """The drive from a bus's status `first` to its status `last`, with its clock in `zone`."""
    return Drive(
        km=last.km - first.km,
        hours=(last.covered_s - first.covered_s) / 3600,
        temp_c=_mean_temp_c(first, last),
        climb_m=last.climb_m - first.climb_m,
        clock_s=clock_at(first.time, zone),
        route=last.route_id,
        vehicle=last.vehicle_id,
    )


def _mean_temp_c(first: Status, last: Status) -> float | None:
    seconds = last.thermometer_s - first.thermometer_s
    return (last.degree_s - first.degree_s) / seconds if seconds > 0 else None


def _towards(average: float | None, value: float, weight: float) -> float:
    return value if average is None else average + min(weight, 1) * (value - average)

"""What one bus's statuses add up to: its trips, its battery, and the days that it usually works.

The constants are chosen from how buses run, and are not fitted.
"""

from statistics import median

import msgspec

from wattline.charging.capacity import Capacity
from wattline.charging.duties import Block, Leg, day_of, day_start
from wattline.charging.terms import Drive
from wattline.io.times import DAY_S, clock_at
from wattline.schemas.summaries import Status

_NIGHT_REST_S, _LONG_REST_S, _DAY_BOUNDARY_S = 3 * 3600, 11 * 3600, 3 * 3600
"""A day ends with a rest of 3 hours that spans 03:00, or any of 11 hours, so that a split shift is one day."""
_STUCK_SHARE = 0.05
"""SOC that has not changed while this much of the battery was used, five whole-percent steps, is stuck."""
LONG_GAP_S = 600
"""After this much time in gaps, a bus may have used or charged several points of SOC unseen."""
_KEPT_DAYS = 14
"""Two of each weekday."""
_SHORTEST_TRIP_KM = 1.0
_SHORTEST_DAY_KM = 5.0
"""A trip or a day that is shorter than these is shunting in the depot."""
_MIN_MEASURED_SHARE = 0.9
"""A trip with less of its power measured would teach the forecaster an estimate."""
_MAX_SOC_STEP_PCT = 10.0
"""Between statuses, SOC moves this far only if the battery management system has corrected itself."""
_FIRST_DAY_SPREAD = 0.15
"""How much longer than its only known day a bus's next may be. It shrinks with more days."""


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


class DutyPattern(msgspec.Struct, gc=False):
    """When a bus left on one past day, for how long, and the driving that the night's charge had to cover."""

    departure_s: float
    """By the local clock, from midnight."""
    duration_s: float
    km: float
    hours: float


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
    unexplained_kwh: float = 0
    """Measured since SOC last changed."""
    block_start: BlockStart | None = None
    trip_start: Status | None = None
    today: Workday | None = None
    patterns: list[DutyPattern] = []
    """Its last working days, oldest first."""

    def update(self, now: Status, zone: str, capacity_kwh: float) -> tuple[Drive, float] | None:
        """Take in the bus's next status.

        Args:
            now: The status.
            zone: The time zone of its days.
            capacity_kwh: Its battery's capacity, to tell a stuck SOC by.

        Returns:
            A trip that has just ended and its kWh, if it was measured well enough to learn from.
        """
        before, self.status = self.status, now
        if now.has_fresh_soc:
            self.soc_gap_s = now.gap_s
        if before is None or before.since != now.since:
            self.soc_kwh, self.trip_start, self.block_start = now.net_kwh, None, None
            self._end_day(zone)
            before = now
        self._update_weather(before, now)
        self._update_battery(before, now, capacity_kwh)
        self._update_day(before, now, zone)

        start, is_new = self.trip_start, (before.activity, before.began) != (now.activity, now.began)
        if now.activity == "trip" and (start is None or is_new):
            self.trip_start = now
        elif now.activity != "trip":
            self.trip_start = None
        if start is None or not is_new or before.km - start.km < _SHORTEST_TRIP_KM:
            return None
        if before.measured_s - start.measured_s < _MIN_MEASURED_SHARE * (before.time - start.time):
            return None
        return drive_between(start, before, zone), before.kwh - start.kwh

    def uncounted_kwh(self) -> float:
        """The net energy that was used since SOC last changed."""
        return self.status.net_kwh - self.soc_kwh if self.status else 0

    def soc(self, capacity_kwh: float) -> tuple[float | None, str]:
        """The latest SOC and a request's `soc_source`. A lost or stuck one is counted on with `capacity_kwh`."""
        status = self.status
        if status is None or status.soc_pct is None or status.gap_s - self.soc_gap_s > LONG_GAP_S:
            return None, "unknown"
        if status.has_fresh_soc and self.uncounted_kwh() < _STUCK_SHARE * capacity_kwh:
            return status.soc_pct, "measured"
        return min(max(status.soc_pct - 100 * self.uncounted_kwh() / capacity_kwh, 0), 100), "counted"

    def usual_block(self, day: int, zone: str) -> Block | None:
        """The block that its past days suggest for the local `day` in `zone`, or None if it has had none."""
        patterns = self.patterns or (
            [_as_pattern(self.today, zone)] if self.today and self.today.km >= _SHORTEST_DAY_KM else []
        )
        if not patterns:
            return None
        # Early rather than late, since a charge that is ready too soon harms nobody.
        typical_s = patterns[-1].departure_s
        departures = sorted((pattern.departure_s - typical_s + DAY_S / 2) % DAY_S - DAY_S / 2 for pattern in patterns)
        origin = day_start(day, zone) + typical_s
        start = origin + departures[len(patterns) // 4]
        end = max(origin + median(departures) + median(pattern.duration_s for pattern in patterns), start + 60)
        km, hours = median(pattern.km for pattern in patterns), median(pattern.hours for pattern in patterns)
        spread = max(max(pattern.km for pattern in patterns) / km - 1, _FIRST_DAY_SPREAD / len(patterns))
        return Block("usual", (Leg(start, min(end, start + DAY_S - 3600), km, hours=hours),), spread)

    def _update_weather(self, before: Status, now: Status) -> None:
        seconds = now.thermometer_s - before.thermometer_s
        if seconds > 0:
            temp_c, apart_s = (now.degree_s - before.degree_s) / seconds, now.time - before.time
            self.temp_c = _towards(self.temp_c, temp_c, apart_s / 1200)
            self.day_temp_c = _towards(self.day_temp_c, temp_c, seconds / (4 * 3600))

    def _update_battery(self, before: Status, now: Status, capacity_kwh: float) -> None:
        if before.soc_pct is None or now.soc_pct is None:
            self.soc_kwh = now.net_kwh
            return
        is_whole = now.measured_s - before.measured_s >= 0.98 * (now.time - before.time)
        is_usable = is_whole and now.charged_kwh == before.charged_kwh and now.soc_as_of != before.soc_as_of
        self.unexplained_kwh += (now.kwh - before.kwh) * is_usable
        if fall_pct := before.soc_pct - now.soc_pct:
            was_stuck = before.net_kwh - self.soc_kwh >= _STUCK_SHARE * capacity_kwh
            if not was_stuck and abs(fall_pct) < _MAX_SOC_STEP_PCT:
                self.capacity.learn(self.unexplained_kwh, fall_pct * is_usable)
            self.soc_kwh, self.unexplained_kwh = now.net_kwh, 0
        elif now.soc_pct == 100:
            self.soc_kwh = min(self.soc_kwh, now.net_kwh)  # A full battery is no fuller for what else it is given.

    def _update_day(self, before: Status, now: Status, zone: str) -> None:
        if self.today and _is_over(self.today, now.time, zone):
            self._end_day(zone)
        if self.today is None and now.activity == "trip":
            self.today = Workday(now, now.time, now.time)
            before = now
        if today := self.today:
            today.drawn_kwh = max(today.drawn_kwh + now.net_kwh - before.net_kwh, 0)
            if now.activity != "charging":
                self._count(today, before, now)

    @staticmethod
    def _count(today: Workday, before: Status, now: Status) -> None:
        if before.activity == "trip":
            today.hours += (now.covered_s - before.covered_s) / 3600
        if now.moved_at is not None and now.moved_at > today.arrival:
            today.arrival, today.km, today.kwh = now.moved_at, now.km - today.first.km, now.kwh - today.first.kwh
            today.deepest_kwh = max(today.deepest_kwh, today.drawn_kwh)

    def _end_day(self, zone: str) -> None:
        if self.today and self.today.km >= _SHORTEST_DAY_KM:
            self.patterns = [*self.patterns[1 - _KEPT_DAYS :], _as_pattern(self.today, zone)]
        self.today = None


def drive_between(first: Status, last: Status, zone: str) -> Drive:
    """The drive from a bus's status `first` to its status `last`, with its clock in `zone`."""
    thermometer_s = last.thermometer_s - first.thermometer_s
    return Drive(
        km=last.km - first.km,
        hours=(last.covered_s - first.covered_s) / 3600,
        temp_c=(last.degree_s - first.degree_s) / thermometer_s if thermometer_s > 0 else None,
        climb_m=last.climb_m - first.climb_m,
        clock_s=clock_at(first.time, zone),
        route=last.route_id,
        vehicle=last.vehicle_id,
    )


def _is_over(day: Workday, now: float, zone: str) -> bool:
    rest_s = now - day.arrival
    if rest_s < _NIGHT_REST_S:
        return now - day.departure > DAY_S
    return rest_s > _LONG_REST_S or day_of(day.arrival - _DAY_BOUNDARY_S, zone) != day_of(now - _DAY_BOUNDARY_S, zone)


def _as_pattern(day: Workday, zone: str) -> DutyPattern:
    """Only the part of the day's driving that the night's charge had to cover."""
    share = min(max(day.deepest_kwh / day.kwh, 0.1), 1) if day.kwh > 0 else 1
    departure_s = day.departure - day_start(day_of(day.departure, zone), zone)
    return DutyPattern(departure_s, day.arrival - day.departure, share * day.km, share * day.hours)


def _towards(average: float | None, value: float, weight: float) -> float:
    return value if average is None else average + min(weight, 1) * (value - average)

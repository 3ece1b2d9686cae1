"""What one bus's statuses add up to: its trips, its battery, and the days that it usually works."""

from statistics import median

import msgspec

from wattline.charging.capacity import Capacity
from wattline.charging.duties import Block, Leg, day_of, day_start
from wattline.charging.forecast import Drive
from wattline.summaries import Status
from wattline.times import DAY_S, clock_at

REST_S = 4 * 3600
"""A bus that has not moved for this long has ended its day."""
_KEPT_DAYS = 14
_SHORTEST_TRIP_KM = 1.0
_SHORTEST_DAY_KM = 5.0
_WHOLE = 0.9
_WILDEST_SOC_STEP = 10.0
_FIRST_DAY_SPREAD = 0.15


class Workday(msgspec.Struct, array_like=True, gc=False):
    first: Status
    """The status before it left."""
    departure: float
    arrival: float
    km: float = 0
    hours: float = 0
    kwh: float = 0
    drawn_kwh: float = 0
    deepest_kwh: float = 0
    """The most that the battery was drawn down by, which charging during the day lessens."""


class Habit(msgspec.Struct, array_like=True, gc=False):
    departure_s: float
    """By the local clock, from midnight."""
    lasting_s: float
    km: float
    hours: float


class Diary(msgspec.Struct, array_like=True, gc=False):
    status: Status | None = None
    capacity: Capacity = msgspec.field(default_factory=Capacity)
    temp_c: float | None = None
    """Over the last hour or so."""
    day_temp_c: float | None = None
    soc_kwh: float = 0
    """The net energy counter when SOC was last read."""
    trip_start: Status | None = None
    today: Workday | None = None
    habits: list[Habit] = []

    def note(self, now: Status, zone: str) -> tuple[Drive, float] | None:
        """Returns a trip that has just ended, with its energy, if it was measured well enough to learn from."""
        before, self.status = self.status, now
        if now.soc_as_of is not None and now.soc_as_of >= now.time - 1:
            self.soc_kwh = now.kwh - now.charged_kwh
        if before is None or before.since != now.since:
            self.soc_kwh, self.trip_start = now.kwh - now.charged_kwh, None
            self._end_day(zone)
            before = now
        self._note_weather(before, now)
        self._note_battery(before, now)
        self._note_day(before, now, zone)

        start, is_new = self.trip_start, (before.activity, before.began) != (now.activity, now.began)
        if now.activity == "trip" and (start is None or is_new):
            self.trip_start = now
        elif now.activity != "trip":
            self.trip_start = None
        if start is None or not is_new or before.km - start.km < _SHORTEST_TRIP_KM:
            return None
        if before.measured_s - start.measured_s < _WHOLE * (before.covered_s - start.covered_s):
            return None
        return drive_between(start, before, zone), before.kwh - start.kwh

    def usual_block(self, day: int, zone: str) -> Block | None:
        habits = self.habits or (
            [_as_habit(self.today, zone)] if self.today and self.today.km >= _SHORTEST_DAY_KM else []
        )
        if not habits:
            return None
        # Early rather than late, since a charge that is ready too soon harms nobody.
        typical_s = habits[-1].departure_s
        departures = sorted((habit.departure_s - typical_s + DAY_S / 2) % DAY_S - DAY_S / 2 for habit in habits)
        origin = day_start(day, zone) + typical_s
        start = origin + departures[len(habits) // 4]
        end = max(origin + median(departures) + median(habit.lasting_s for habit in habits), start + 60)
        km, hours = median(habit.km for habit in habits), median(habit.hours for habit in habits)
        spread = max(max(habit.km for habit in habits) / km - 1, _FIRST_DAY_SPREAD / len(habits))
        return Block("usual", (Leg(start, min(end, start + DAY_S - 3600), km, hours=hours),), spread)

    def _note_weather(self, before: Status, now: Status) -> None:
        seconds = now.thermometer_s - before.thermometer_s
        if seconds > 0:
            temp_c, apart_s = (now.degree_s - before.degree_s) / seconds, now.time - before.time
            self.temp_c = _towards(self.temp_c, temp_c, apart_s / 1200)
            self.day_temp_c = _towards(self.day_temp_c, temp_c, seconds / (4 * 3600))

    def _note_battery(self, before: Status, now: Status) -> None:
        if before.soc_pct is None or now.soc_pct is None or now.soc_as_of == before.soc_as_of:
            return
        is_whole = now.measured_s - before.measured_s >= 0.98 * (now.time - before.time)
        fall_pct = before.soc_pct - now.soc_pct
        if is_whole and now.charged_kwh == before.charged_kwh and abs(fall_pct) < _WILDEST_SOC_STEP:
            self.capacity.learn(now.kwh - before.kwh, fall_pct)

    def _note_day(self, before: Status, now: Status, zone: str) -> None:
        if self.today and (now.time - self.today.arrival > REST_S or now.time - self.today.departure > DAY_S):
            self._end_day(zone)
        if self.today is None and now.activity == "trip":
            self.today = Workday(now, now.time, now.time)
            before = now
        if today := self.today:
            today.drawn_kwh = max(today.drawn_kwh + now.kwh - before.kwh - now.charged_kwh + before.charged_kwh, 0)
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
            self.habits = [*self.habits[1 - _KEPT_DAYS :], _as_habit(self.today, zone)]
        self.today = None


def drive_between(first: Status, last: Status, zone: str) -> Drive:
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


def _as_habit(day: Workday, zone: str) -> Habit:
    """Only the part of the day's driving that the night's charge had to cover."""
    share = min(max(day.deepest_kwh / day.kwh, 0.1), 1) if day.kwh > 0 else 1
    departure_s = day.departure - day_start(day_of(day.departure, zone), zone)
    return Habit(departure_s, day.arrival - day.departure, share * day.km, share * day.hours)


def _towards(average: float | None, value: float, weight: float) -> float:
    return value if average is None else average + min(weight, 1) * (value - average)

"""What the page knows of the fleet, kept from output rows as they come."""

import math
import sys
import time
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import msgspec

from wattline.config import Settings
from wattline.io.times import from_stamp
from wattline.schemas.alerts import Alert
from wattline.schemas.drift import Drift
from wattline.schemas.power import Power
from wattline.schemas.requests import Request
from wattline.schemas.schedule import BusSchedule
from wattline.schemas.segments import Segment
from wattline.sinks.notifications.notices import Notice, as_notice
from wattline.web.fleet.depot_load import DepotLoad

ROAD_STEPS_PER_DEGREE = 2000
"""Positions are rounded to about 55 m of latitude, which is enough to draw the roads that buses use."""
# These are chosen so that 10,000 buses fit in 500 MB. A replay's folder has no limit on segments and notices.
MOST_ROAD_POINTS = 20_000
TRACE_ROWS = 300
KEPT_SEGMENTS = 40
_SOC_ROWS = 200
_KEPT_NOTICES = 10
BEHIND_S = 300
"""Data that is older than this when it is published is said to be behind. It is longer than a slow feed's step."""


class Readings:
    """The latest `most` rows of a Unix time and two values, in 12 bytes each. An unknown value is NaN."""

    __slots__ = ("_most", "first", "second", "times")

    def __init__(self, most: int) -> None:
        self._most, self.times, self.first, self.second = most, array("I"), array("f"), array("f")

    def add(self, at: float, first: float | None, second: float | None) -> bool:
        """Add the values `first` and `second` at the Unix time `at`. Returns False if it is not the latest."""
        if not (self.times[-1] if self.times else 0) < int(at) < 2**32:
            return False
        if len(self.times) == self._most:
            del self.times[0], self.first[0], self.second[0]
        self.times.append(int(at))
        self.first.append(math.nan if first is None else first)
        self.second.append(math.nan if second is None else second)
        return True


class Activity(msgspec.Struct, array_like=True, gc=False):
    """What the page shows of a trip or a charge. Times are Unix times."""

    category: str
    start: int
    end: int
    is_closed: bool
    distance_km: float
    energy_kwh: float
    predicted_kwh: float | None
    """None unless 99% of its distance was predicted."""
    measured_pct: int
    uncertainty_kwh: float | None
    soc_start_pct: float | None
    soc_end_pct: float | None

    @classmethod
    def of(cls, one: Segment) -> Self:
        """The activity that the segment `one` is."""
        is_predicted = one.category in ("trip", "shunting") and one.estimated_km <= 0.01 * one.distance_km
        return cls(
            one.category,
            int(from_stamp(one.start)),
            int(from_stamp(one.end)),
            one.closed,
            one.distance_km,
            one.energy_kwh,
            one.predicted_kwh if is_predicted else None,
            round(100 * one.coverage),
            one.uncertainty_kwh,
            one.soc_start_pct,
            one.soc_end_pct,
        )


@dataclass(slots=True)
class Bus:
    """One bus. Its times are Unix times by the data's clock, unless they say otherwise."""

    request: Request | None = None
    valid_until: float = 0
    heard: float | None = None
    """The time of its latest data, or when that was published, if its clock is ahead."""
    published_at: float = 0
    """When its latest data was, by the wall clock."""
    position: tuple[float, float] | None = None
    power: Readings = field(default_factory=lambda: Readings(TRACE_ROWS))
    """Measured and predicted kW."""
    soc: Readings = field(default_factory=lambda: Readings(_SOC_ROWS))
    """Measured and counted SOC."""
    first_forecast: tuple[float, float, float, float] | None = None
    """The time and SOC of the first request of its latest block, and those that it expected on arrival."""
    packed: dict[int, bytes] = field(default_factory=dict)
    """Its activities as MessagePack, by the hash of their ids, which takes a fifth of the memory of objects."""
    schedule: BusSchedule | None = None

    def activities(self) -> list[Activity]:
        """Its trips and charges, in order."""
        return sorted(map(_unpack, self.packed.values()), key=lambda one: one.start)


_unpack = msgspec.msgpack.Decoder(Activity).decode


class _FeedDelay:
    """The least time that the fleet's newest data has lately taken to be published.

    It is the least, since a worker holds a bus's last seconds back until the bus counts as silent.
    """

    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque()
        """Times of publication and their delays, both rising."""

    @property
    def least_s(self) -> float:
        return self._recent[0][1] if self._recent else 0

    def add(self, at: float, published_at: float) -> None:
        while self._recent and self._recent[-1][1] >= published_at - at:
            self._recent.pop()
        self._recent.append((published_at, published_at - at))
        while self._recent[0][0] < published_at - BEHIND_S:
            self._recent.popleft()


class FleetView:
    """Each bus's latest request, plan, power and activities, and the alerts and alarms.

    Each method that adds a row takes `published_at`, the wall-clock time of its message, where ages depend on it.

    Args:
        title: The page's.
        zone: The time zone that the page shows times in.
        settings: Give the reserve, the chargers' efficiency and the time after which data is old.
        is_live: Whether it follows the topics, so that its clock runs.
    """

    def __init__(self, title: str, zone: str, settings: Settings, *, is_live: bool = False) -> None:
        self.title, self.zone, self.settings, self.is_live = title, zone, settings, is_live
        self.silent_after_s = 2 * settings.trips.silence_s
        """The silence after which a bus on the road is no longer shown as heard: twice what closes its trip."""
        self.buses: dict[str, Bus] = defaultdict(Bus)
        self.withdrawn: set[str] = set()
        """These are not listed, though their trips may be read after their last request."""
        self.in_force: dict[str, Notice] = {}
        self.notices: dict[str | None, deque[Notice]] = defaultdict(
            lambda: deque(maxlen=_KEPT_NOTICES if is_live else None)
        )
        self.loads: dict[str | None, DepotLoad] = defaultdict(DepotLoad)
        self.roads: set[tuple[int, int]] = set()
        self._latest, self._delay = 0.0, _FeedDelay()

    def now(self) -> float:
        """The time by the wall clock, or by the data's for a backlog or a recording, which looks as it did then."""
        if not self.is_live:
            return self._latest
        return time.time() - (self._delay.least_s if self._delay.least_s > BEHIND_S else 0)

    def age_s(self, bus: Bus, now: float) -> float | None:
        """How old the latest data of `bus` is at `now`, or None if it has never been heard."""
        return None if bus.heard is None else max(now - bus.heard, self.silent_s(bus))

    def silent_s(self, bus: Bus) -> float:
        """For how long `bus` has sent nothing, allowing for the feed's delay. It is infinite if it never has."""
        if bus.heard is None:
            return math.inf
        if not self.is_live:
            return self._latest - bus.heard
        return max(time.time() - min(bus.heard + self._delay.least_s, bus.published_at), 0)

    def is_feed_heard(self) -> bool:
        """Whether any bus has been heard within `silent_after_s`, or rows still come from workers that are behind."""
        since = time.time() - self.settings.trips.silence_s
        return any(self.silent_s(bus) <= self.silent_after_s or bus.published_at > since for bus in self.buses.values())

    def forget_strays(self) -> None:
        """Drop the ids that the workers have forgotten without ever giving them a request, and so cannot withdraw."""
        since = time.time() - self.settings.worker.evict_after_s
        for vehicle in [name for name, bus in self.buses.items() if not bus.request and 0 < bus.published_at < since]:
            del self.buses[vehicle]

    def add_request(self, request: Request, published_at: float = math.inf) -> None:
        """Make `request` its bus's current one, or forget a bus that is withdrawn."""
        if request.is_withdrawn:
            self.buses.pop(request.vehicle_id, None)
            self.withdrawn.add(request.vehicle_id)
            return
        self.withdrawn.discard(request.vehicle_id)
        issued, valid_until, arrival = map(from_stamp, (request.issued, request.valid_until, request.expected_arrival))
        bus = self.buses[request.vehicle_id]
        is_new_block = request.block_id and request.block_id != (bus.request and bus.request.block_id)
        bus.request, bus.valid_until = request, valid_until - max(issued - published_at, 0)
        if not self.is_live:
            self._latest = max(self._latest, issued)
        if request.telemetry_as_of is None:
            return
        as_of = from_stamp(request.telemetry_as_of)
        self._hear(bus, as_of, published_at - (issued - as_of))
        if request.soc_pct is not None:
            is_measured = request.soc_source == "measured"
            bus.soc.add(as_of, *((request.soc_pct, None) if is_measured else (None, request.soc_pct)))
            if is_new_block and request.arrival_soc_pct is not None:
                bus.first_forecast = as_of, request.soc_pct, arrival, request.arrival_soc_pct

    def add_power(self, power: Power, published_at: float = math.inf) -> None:
        """Add `power` to its bus's trace and its depot's load, and move the bus, unless a later row has been added."""
        bus, at = self.buses[power.vehicle_id], from_stamp(power.time)
        is_charging = power.mode == "charging"
        if not bus.power.add(at, power.measured_kw, None if is_charging else power.predicted_kw):
            return
        self._hear(bus, at, published_at)
        if self.is_live:
            kw = max(-(power.measured_kw or 0), 0) if is_charging else 0
            self.add_charge(power.vehicle_id, at, kw * power.dt_s / 3600)
        if power.latitude is not None and power.longitude is not None:
            bus.position = power.latitude, power.longitude
            if len(self.roads) < MOST_ROAD_POINTS:
                self.roads.add(
                    (round(power.latitude * ROAD_STEPS_PER_DEGREE), round(power.longitude * ROAD_STEPS_PER_DEGREE))
                )

    def add_charge(self, vehicle: str, at: float, battery_kwh: float) -> None:
        """Count `battery_kwh`, which `vehicle` took at the Unix time `at`, in its depot's load."""
        request = self.buses[vehicle].request
        depot = request.depot if request else self.settings.fleet.vehicle(vehicle).depot
        self.loads[depot].add_measured(at, battery_kwh / self.settings.charging.efficiency)

    def add_segment(self, segment: Segment) -> None:
        """Keep a trip or a charge in place of its earlier revision, or drop it if it is superseded."""
        packed, key = self.buses[segment.vehicle_id].packed, hash(segment.trip_id)
        if segment.superseded_by or segment.kind == "idle":
            packed.pop(key, None)
            return
        # A copy, since the encoder's own buffer is larger than what it holds.
        packed[key] = bytes(memoryview(msgspec.msgpack.encode(Activity.of(segment))))
        if self.is_live and len(packed) > KEPT_SEGMENTS:
            del packed[min(packed, key=lambda one: _unpack(packed[one]).start)]

    def add_notice(self, row: Alert | Drift) -> None:
        """Note that the alert or drift alarm `row` was raised or cleared."""
        from_stamp(row.time)  # A row whose time cannot be shown is refused here.
        notice = as_notice(row, None)
        self.notices[notice.vehicle_id].append(notice)
        self.in_force.pop(notice.key, None)
        if notice.is_raised:
            self.in_force[notice.key] = notice

    def add_schedule(self, schedule: BusSchedule) -> None:
        """Make `schedule` its bus's plan. What the last one had planned until then stays in its depot's load."""
        issued = from_stamp(schedule.issued)
        for period in schedule.periods:  # Every bus's periods have the same few times.
            period.start, period.end = sys.intern(period.start), sys.intern(period.end)
        if bus := self.buses.get(schedule.vehicle_id) or (
            self.buses[schedule.vehicle_id] if schedule.periods else None
        ):
            if bus.schedule:
                self.loads[bus.schedule.depot].add_planned(periods(bus.schedule), issued)
            bus.schedule = schedule

    def _hear(self, bus: Bus, at: float, published_at: float) -> None:
        at = min(at, published_at)
        if bus.heard is None or at > bus.heard:
            bus.heard, bus.published_at = at, published_at
        if at > self._latest:
            self._latest = at
            if self.is_live:
                self._delay.add(at, published_at)


def periods(schedule: BusSchedule) -> Iterable[tuple[float, float, float]]:
    """The Unix start and end, and the kW, of each period of a `schedule`."""
    return ((from_stamp(period.start), from_stamp(period.end), period.kw) for period in schedule.periods)

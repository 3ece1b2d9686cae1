"""The fleet as the page shows it, kept from output rows as they come."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from wattline.schemas.drift import Drift
from wattline.schemas.power import Power
from wattline.schemas.requests import Request
from wattline.schemas.segments import Segment

TRACE_ROWS = 900
"""A quarter of an hour at 1 Hz, chosen to be legible in one plot."""
ROAD_STEPS_PER_DEGREE = 2000
"""Positions are rounded to about 55 m of latitude, which is enough to draw the roads that buses use."""
# Chosen to bound the server's memory and the size of its answers.
MOST_ROAD_POINTS = 20_000
_KEPT_TRIPS = 20
_KEPT_ALARMS = 200
_TIGHT_MARGIN_PCT = 10
"""A bus in service that may come this near its reserve is shown as tight. It is a judgement, and was not fitted."""
_LISTED = (
    *("state", "soc_pct", "arrival_soc_pct", "lowest_soc_pct", "min_target_soc_pct", "battery_kwh", "shortfall_kwh"),
    *("block_id", "next_block_id", "expected_arrival", "next_departure"),
)
_RISKS = ("short", "tight", "unknown", "fine")


@dataclass
class _BusView:
    request: Request | None = None
    latest_time: str = ""
    received_at: float | None = None
    position: tuple[float, float] | None = None
    trace: deque[tuple[str, float | None, float]] = field(default_factory=lambda: deque(maxlen=TRACE_ROWS))
    trips: dict[str, Segment] = field(default_factory=dict)


class FleetView:
    """Each bus's latest request, position, power and trips, and the alarms in force.

    Args:
        title: The page's.
        zone: The time zone that the page shows times in.
        reserve_pct: The SOC that no bus should fall below.
        is_live: Says whether the broker is being heard. It is None for a replay's folder.
    """

    def __init__(self, title: str, zone: str, reserve_pct: float, is_live: Callable[[], bool] | None = None) -> None:
        self._about = {"title": title, "zone": zone}
        self._reserve_pct = reserve_pct
        self._is_live = is_live
        self._buses: dict[str, _BusView] = defaultdict(_BusView)
        self._alarms: deque[Drift] = deque(maxlen=_KEPT_ALARMS)
        self._in_force: dict[tuple[str | None, str], Drift] = {}
        self.roads: set[tuple[int, int]] = set()

    def add_request(self, request: Request) -> None:
        """Make `request` its bus's current one."""
        bus = self._buses[request.vehicle_id]
        bus.request, bus.latest_time = request, max(bus.latest_time, request.telemetry_as_of or "")

    def add_power(self, power: Power) -> None:
        """Add `power` to its bus's trace and move the bus there, unless a later row has been added."""
        bus = self._buses[power.vehicle_id]
        if bus.trace and power.time <= bus.trace[-1][0]:
            return
        bus.trace.append((power.time, power.measured_kw, power.predicted_kw))
        bus.latest_time, bus.received_at = max(bus.latest_time, power.time), time.monotonic()
        if power.latitude is not None and power.longitude is not None:
            bus.position = power.latitude, power.longitude
            if len(self.roads) < MOST_ROAD_POINTS:
                self.roads.add(
                    (round(power.latitude * ROAD_STEPS_PER_DEGREE), round(power.longitude * ROAD_STEPS_PER_DEGREE))
                )

    def add_trip(self, trip: Segment) -> None:
        """Keep `trip` among its bus's latest, in place of an earlier revision, or drop it if it is superseded."""
        trips = self._buses[trip.vehicle_id].trips
        trips[trip.trip_id] = trip
        if trip.superseded_by:
            del trips[trip.trip_id]
        elif len(trips) > _KEPT_TRIPS:
            del trips[min(trips, key=lambda name: trips[name].start)]

    def add_alarm(self, alarm: Drift) -> None:
        """Note that `alarm` was raised or cleared."""
        self._alarms.append(alarm)
        self._in_force.pop((alarm.vehicle_id, alarm.kind), None)
        if alarm.event == "raised":
            self._in_force[alarm.vehicle_id, alarm.kind] = alarm

    def fleet(self) -> dict[str, Any]:
        """The answer to `/api/fleet`: a row for each bus, those most at risk first, and the alarms in force."""
        latest = max((bus.latest_time for bus in self._buses.values()), default="")
        received_at = max((bus.received_at or 0 for bus in self._buses.values()), default=0)
        now = None
        if latest:
            # By the data's clock, as requests are, so that a replay into Kafka looks as it did on the day.
            now = _seconds(latest) + (time.monotonic() - received_at if self._is_live and received_at else 0)
            # One bus whose clock runs ahead must not make the others look silent.
            now = min(now, time.time()) if received_at or not self._is_live else time.time()
        alarmed = {vehicle for vehicle, _ in self._in_force}
        rows: list[dict[str, Any]] = [
            {
                "vehicle_id": vehicle,
                "age_s": max(round(now - _seconds(bus.latest_time)), 0) if now and bus.latest_time else None,
                "position": bus.position,
                "alarm": vehicle in alarmed,
                "risk": _risk(bus.request, self._reserve_pct),
                **{name: getattr(bus.request, name, None) for name in _LISTED},
            }
            for vehicle, bus in self._buses.items()
        ]
        rows.sort(key=_urgency)
        link = "replay" if self._is_live is None else "live" if self._is_live() else "lost"
        return self._about | {"link": link, "now": now, "buses": rows, "alarms": list(self._in_force.values())[::-1]}

    def bus(self, vehicle: str) -> dict[str, Any] | None:
        """The request, trace, trips and alarms of `vehicle`, or None if it is not known."""
        if (bus := self._buses.get(vehicle)) is None:
            return None
        return {
            "request": bus.request,
            "trace": list(bus.trace),
            "trips": sorted(bus.trips.values(), key=lambda trip: trip.start, reverse=True),
            "alarms": [alarm for alarm in reversed(self._alarms) if alarm.vehicle_id == vehicle],
        }


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _urgency(row: dict[str, Any]) -> tuple[Any, ...]:
    return _RISKS.index(row["risk"]), -(row["shortfall_kwh"] or 0), row["lowest_soc_pct"] or 0, row["vehicle_id"]


def _risk(request: Request | None, reserve_pct: float) -> str:
    if request and not request.feasible:
        return "short"
    if request is None or request.lowest_soc_pct is None:
        return "unknown"
    is_low = request.state == "in_service" and request.lowest_soc_pct < reserve_pct + _TIGHT_MARGIN_PCT
    return "tight" if is_low or request.failing_blocks else "fine"

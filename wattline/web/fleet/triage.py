"""Which buses need attention first, and why, in a dispatcher's words."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from wattline.charging.duties import day_of, moment_at
from wattline.charging.itinerary import UNPLANNED
from wattline.io.times import from_stamp
from wattline.schemas.requests import FailingBlock, Request
from wattline.sinks.notifications.notices import Notice
from wattline.web.fleet.view import Bus, FleetView

RISKS = ("alert", "today", "later", "tight", "warning", "unknown", "fine")
"""The most urgent first."""
_TIGHT_MARGIN_PCT = 10
"""A bus in service that may come this near its reserve is shown as tight. It is a judgement, and was not fitted."""
_DAY_ENDS_S = 27 * 3600
"""Today's blocks are those that leave before 03:00 tomorrow, when a service day turns over."""
_STATES = {"in_service": "In service", "at_depot": "At depot", "charging": "Plugged in"}
NOTICE_TITLES = {
    "not_charging": "Not charging",
    "not_plugged_in": "Not plugged in",
    "will_miss_target": "Will not be ready",
    "will_not_finish": "Will not finish",
    "feed_down": "Feed stopped",
    "charger_fault": "Charger fault",
    "request_refused": "Request refused",
    "wrong_block": "Wrong block",
    "suspect_signal": "Faulty signal",
    "unknown_bus": "Not in the fleet",
    "drift_frozen": "Stuck sensor",
    **dict.fromkeys(("drift_load", "drift_gain", "drift_drag"), "Unusual energy use"),
}
CAVEATS = {
    "inferred": "It has no roster, so its duty is guessed from its past days.",
    "stale": "It has gone silent, and is assumed to have kept to its duties without charging.",
    "parked": "It stopped and went silent, so it is assumed to be parked with its last charge.",
    "no_telemetry": "It has never been heard, so it asks for a full charge.",
    "no_soc": "Its charge is unknown, so it asks for a full one.",
    "no_duty": "Its next duty is unknown.",
    "suspect": "Its signals contradict one another, so it asks for a full charge.",
    "charger_soc": "Its charge is as its charger reads it.",
    "prior": "Few trips have been learnt from, so forecasts are those of a typical bus.",
    "capacity_assumed": "Its battery's size is assumed.",
    "no_weather": "There is no weather forecast for its next duty.",
    "drift": "It uses more than it should, which the forecast allows for.",
    "swapped": "It is running another bus's block.",
    "off_roster": "It has been taken off the roster.",
    "spare": "It is a spare.",
    "workshop": "It is in the workshop.",
}
"""What a request's flags mean."""


class Row(NamedTuple):
    """One bus as it is listed. Its `risk` is one of `RISKS`, which `status` puts in words."""

    vehicle_id: str
    request: Request | None
    risk: str
    status: str
    place: str
    age_s: float | None
    is_old: bool
    """Whether its figures can no longer be taken as those of now."""
    today: list[FailingBlock]
    later: list[FailingBlock]
    notices: list[Notice]


def notice_title(notice: Notice) -> str:
    """The kind of a `notice`, in a few words."""
    return NOTICE_TITLES.get(notice.kind, notice.kind.replace("_", " ").capitalize())


def block_name(block_id: str, request: Request) -> str:
    """What to call the block `block_id` of a `request`."""
    if block_id == "usual" and "inferred" in request.flags.split():
        return "its usual day (a guess)"
    return "a trip that is on no roster" if block_id == UNPLANNED else f"block {block_id}"


@dataclass
class Triage:
    """Judges the buses of a `view` at this moment."""

    view: FleetView

    def __post_init__(self) -> None:
        view = self.view
        self.now = view.now()
        self._day_ends = moment_at(day_of(self.now, view.zone), _DAY_ENDS_S, view.zone)
        self.notices = sorted(
            view.in_force.values(), key=lambda one: (one.severity != "critical", -from_stamp(one.time))
        )
        """Those in force: the critical first, and then the newest."""
        self._notices_of = defaultdict(list)
        for notice in self.notices:
            self._notices_of[notice.vehicle_id].append(notice)

    def rows(self) -> list[Row]:
        """A row for each bus, the most urgent first."""
        buses, withdrawn = self.view.buses, self.view.withdrawn
        return sorted((self.row(name, bus) for name, bus in buses.items() if name not in withdrawn), key=_urgency)

    def row(self, vehicle: str, bus: Bus) -> Row:
        """The row of the `bus` whose id is `vehicle`."""
        request, settings, age_s = bus.request, self.view.settings, self.view.age_s(bus, self.now)
        notices, failing = self._notices_of.get(vehicle, []), request.failing_blocks if request else []
        today = [block for block in failing if from_stamp(block.departure) < self._day_ends]
        later, is_out = failing[len(today) :], request is not None and request.state == "in_service"
        is_silent = self.view.silent_s(bus) > (self.view.silent_after_s if is_out else settings.charging.stale_after_s)
        is_expired = request is not None and bus.valid_until < self.now
        lowest_pct = request.lowest_soc_pct if request else None
        risk, status = "fine", "OK"
        if notices and notices[0].severity == "critical":
            risk, status = "alert", notice_title(notices[0])
        elif failing:
            risk, day = ("today", "today") if today else ("later", "after today")
            status = f"{math.ceil(max(block.shortfall_kwh for block in today or later))} kWh short {day}"
        elif is_out and lowest_pct is not None and lowest_pct < settings.charging.reserve_pct + _TIGHT_MARGIN_PCT:
            risk, status = "tight", f"Tight: may reach {lowest_pct:.0f}%"
        elif notices:
            risk, status = "warning", notice_title(notices[0])
        elif is_silent or is_expired or lowest_pct is None:
            reasons = {
                "No forecast yet": request is None,
                "Never heard": age_s is None,
                "Silent": is_silent,
                "Out of date": is_expired,
                "Charge unknown": True,
            }
            risk, status = "unknown", next(reason for reason, holds in reasons.items() if holds)
        place = "Unknown" if request is None or age_s is None else _STATES.get(request.state, request.state)
        is_old = is_silent or is_expired
        place += "?" if is_old and place != "Unknown" else ""
        return Row(vehicle, request, risk, status, place, age_s, is_old, today, later, notices)


def counts(rows: list[Row]) -> Counter[str]:
    """How many of the `rows` are short `today`, short `later`, `tight`, `in_service` and `unknown`."""
    found: Counter[str] = Counter()
    for row in rows:
        found["today"] += bool(row.today)
        found["later"] += bool(row.later)
        found["tight"] += row.risk == "tight"
        found["in_service"] += row.place == _STATES["in_service"]
        found["unknown"] += row.is_old or row.request is None or row.request.soc_pct is None
    return found


def matching(rows: list[Row], wanted: str) -> list[Row]:
    """The `rows` whose bus or block contains the text `wanted`, with the bus of just that name first."""
    if not (wanted := wanted.strip().casefold()):
        return rows

    def names(row: Row) -> str:
        blocks = (row.request.block_id, row.request.next_block_id) if row.request else ()
        return "\n".join(filter(None, (row.vehicle_id, *blocks))).casefold()

    return sorted((row for row in rows if wanted in names(row)), key=lambda row: row.vehicle_id.casefold() != wanted)


def _urgency(row: Row) -> tuple[int, float, str]:
    return RISKS.index(row.risk), -max((one.shortfall_kwh for one in row.today or row.later), default=0), row.vehicle_id

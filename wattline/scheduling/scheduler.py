"""The scheduler: it keeps each depot's plan current as requests come. It does no I/O and reads no clock."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wattline.config import Settings
from wattline.io.times import from_stamp
from wattline.scheduling.plan import DepotPlan
from wattline.scheduling.planner import plan_depot
from wattline.scheduling.programme import SolveError
from wattline.scheduling.rows import bus_schedules
from wattline.scheduling.site import PeakLedger, Site
from wattline.scheduling.tracking import StepEnergy, TrackedBus
from wattline.schemas.requests import Request
from wattline.schemas.schedule import BusSchedule

log = logging.getLogger(__name__)

_MARGIN_S = 900.0
"""Chosen as the time to unplug and check a bus, and for a charge that runs a little slow."""


class Scheduler:
    """Plans every depot from its buses' requests. Times are Unix seconds of the data's clock.

    Args:
        settings: The rules under `schedule` and `charging`.
        site_of: Gives a depot's site. It is asked before each plan, so that prices may change.
    """

    def __init__(self, settings: Settings, site_of: Callable[[str | None], Site]) -> None:
        self.buses: dict[str, TrackedBus] = {}
        self.plans: dict[str | None, DepotPlan] = {}
        """The latest of each depot."""
        self.failures: list[SolveError] = []
        """Of the latest call of `plan`."""
        self._margin_s = _MARGIN_S if settings.schedule.margin_s is None else settings.schedule.margin_s
        self._settings, self._site_of = settings, site_of
        self._ledgers: dict[str | None, PeakLedger] = {}
        self._restored: dict[str, BusSchedule] = {}

    def take(self, request: Request) -> bool:
        """Take a bus's latest `request`, and return whether it made sense. If not, the bus keeps its last."""
        if fault := _fault_in(request):
            log.warning("A request for %r is passed over: %s.", request.vehicle_id, fault)
        elif bus := self.buses.get(request.vehicle_id):
            self._book(bus.request.depot, bus.take(request))
        else:
            bus = self.buses[request.vehicle_id] = TrackedBus(request, self._settings)
            if row := self._restored.pop(request.vehicle_id, None):
                bus.resume(row)
        return not fault

    def restore(self, row: BusSchedule) -> None:
        """Take up the billing period's peak, and its bus's next try, from a `row` that was published before."""
        self._restored[row.vehicle_id] = row
        ledger = self._ledger(row.depot)
        ledger.raise_peak(ledger.site.period_at(from_stamp(row.issued)), row.period_peak_kw)

    def plan(self, now: float) -> list[BusSchedule]:
        """Plan from `now`, and return the buses' rows. A depot whose solve fails keeps its last plan instead."""
        depots: dict[str | None, list[TrackedBus]] = {}
        for bus in self.buses.values():
            bus.follow(now)
            self._book(bus.request.depot, bus.unmetered(now))
            depots.setdefault(bus.request.depot, []).append(bus)
        rows, self.failures = [], []
        for depot, buses in depots.items():
            try:
                rows += self._plan_depot(depot, buses, now)
            except SolveError as error:
                log.warning("Keeping the last plan for %s. %s", depot or "the depot", error)
                self.failures.append(error)
        return rows

    def _plan_depot(self, depot: str | None, buses: list[TrackedBus], now: float) -> list[BusSchedule]:
        ledger = self._ledger(depot)
        ledger.site = self._site_of(depot)
        site = replace(ledger.site, uncontrolled=tuple(filter(None, (bus.uncontrolled(now) for bus in buses))))
        plan = self.plans[depot] = plan_depot([bus.stay(now) for bus in buses], site, self._margin_s, ledger.peaks_kw)
        rows, peak_kw = bus_schedules(plan, now), ledger.peaks_kw.get(site.period_at(now), 0.0)
        for bus, row in zip(buses, rows, strict=True):
            flags = row.flags, bus.finding, "unplugged" * bus.is_unplugged
            row.flags = "withdrawn" if bus.request.is_withdrawn else " ".join(sorted(filter(None, flags)))
            row.metered_kw, row.period_peak_kw = bus.metered_kw, round(peak_kw, 1)
            bus.schedule = row
        return rows

    def _ledger(self, depot: str | None) -> PeakLedger:
        if depot not in self._ledgers:
            self._ledgers[depot] = PeakLedger(self._site_of(depot))
        return self._ledgers[depot]

    def _book(self, depot: str | None, drawn: StepEnergy) -> None:
        if drawn:
            self._ledger(depot).add(np.array(list(drawn)), np.array(list(drawn.values())))


def _fault_in(request: Request) -> str | None:
    times = request.issued, request.valid_until, request.expected_arrival, request.next_departure
    try:
        for stamp in (*times, request.telemetry_as_of):
            if stamp is not None:
                from_stamp(stamp)
    except ValueError as error:
        return str(error)
    if not (0 < request.capacity_kwh < math.inf and 0 < request.max_charge_kw < math.inf and request.grid_kwh >= 0):
        return "its capacity and power must be above 0, and its energy not below"
    return None

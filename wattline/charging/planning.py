"""One bus's request, from its history, its duties and the forecast. What is not known makes it ask for more.

The constants are cautious allowances that were chosen, not fitted.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wattline.charging.duties import Block
from wattline.charging.itinerary import Itinerary
from wattline.charging.soc_projection import EnergyEstimator, SocProjection
from wattline.charging.vehicle_history import drive_between
from wattline.config import Charging, Vehicle
from wattline.io.times import as_stamp
from wattline.schemas.requests import VALID_S, FailingBlock, Request

_PARKED_KW = 0.5
"""What a bus that is out of contact is taken to draw while it stands."""
_LIVE_PRIOR_KWH = 20.0
"""About an hour's driving, added to today's use and to its forecast so that the first minutes say little."""
_COUNTING_ERROR = 0.05
"""The share by which energy that was counted since SOC last changed may be wrong."""
_STALE_MARGIN_PCT = 5.0
"""The points of SOC that such a bus asks for on top."""


class Plan(NamedTuple):
    """A bus's `request`, its `itinerary`, and the figures that its alerts are judged by."""

    request: Request
    itinerary: Itinerary
    usable_kwh: float
    """In its battery now, above the reserve."""
    room_kwh: float
    """Between that and the maximum."""
    block_kwh: float
    """What it needs above the reserve, at most, for the rest of its block, or else for its next."""
    spare_kwh: float
    """The expected margin over the reserve at the worst point of that block, if it leaves on its next one full."""
    needed_kwh: float
    """What it must be given before it leaves. For an inferred duty this is for a typical day, not a heavy one."""


@dataclass
class Planner:
    """Works out one bus's request at one moment.

    Args:
        itinerary: The bus, its history, the moment, and its blocks.
        vehicle: Its settings.
        estimator: How its blocks' energy is forecast.
        rules: The reserve, the limits and the chargers.
        flags: Those that the caller adds to the request.
        is_resting: Whether it is out of service, so that with no duty it asks only for the reserve.
    """

    itinerary: Itinerary
    vehicle: Vehicle
    estimator: EnergyEstimator
    rules: Charging
    flags: set[str]
    is_resting: bool = False

    def __post_init__(self) -> None:
        self._history, self._now = self.itinerary.history, self.itinerary.now
        self._capacity_kwh, self._capacity_source = self._history.capacity.estimate(self.vehicle.capacity_kwh)
        self._reserve_kwh, self._full_kwh = (
            self._capacity_kwh * pct / 100 for pct in (self.rules.reserve_pct, self.rules.max_soc_pct)
        )
        self._charge_kw = self.rules.charge_kw(self.vehicle)

    def plan(self) -> Plan:
        """The plan. Its request lacks a revision and `session_kwh`."""
        status, rules, itinerary, now = self._history.status, self.rules, self.itinerary, self._now
        current, coming = itinerary.current, itinerary.coming
        soc_pct, soc_source = (None, "unknown") if itinerary.is_lost else self._history.soc(self._capacity_kwh)
        level_kwh = self._reserve_kwh if soc_pct is None else self._capacity_kwh * soc_pct / 100
        begun = [
            SocProjection.of(block, self.estimator, itinerary.heard, self._live_factor()) for block in itinerary.begun
        ]
        expected_kwh, expected_lowest_kwh = self._follow(level_kwh, begun, cautiously=False)
        lower_kwh, lowest_kwh = self._follow(level_kwh - self._uncertain_kwh(), begun, cautiously=True)
        if soc_pct is None:
            expected_kwh = lower_kwh = level_kwh
        arrival = current.arrival if current else min((status and status.moved_at) or now, now)

        projections = [SocProjection.of(block, self.estimator) for block in coming]
        is_inferred = bool(coming) and coming[0].is_inferred
        is_suspect = bool(status and status.suspect)
        is_guess = soc_pct is None or is_suspect or any(map(itinerary.is_guess, coming[:1]))
        target_kwh = self._target_kwh(projections, is_guess)
        battery_kwh = max(target_kwh - lower_kwh, 0) if coming or soc_pct is not None or not self.is_resting else 0
        # Nobody has promised that an inferred day will be its heaviest, so only a typical one can fail.
        start_kwh = expected_kwh if is_inferred else lower_kwh
        worst_kwh = expected_lowest_kwh if current and current.is_inferred else lowest_kwh
        failing = self._failing(self._full_kwh if soc_pct is None else start_kwh, max(arrival, now), projections)
        if current and soc_pct is not None and worst_kwh < self._reserve_kwh:
            failing = [(current, self._reserve_kwh - worst_kwh), *failing]
        shortfall_kwh = max((kwh for block, kwh in failing if block is current or block is coming[0]), default=0.0)

        def percent(kwh: float) -> float | None:
            return None if soc_pct is None else round(min(max(100 * kwh / self._capacity_kwh, 0), 100), 1)

        report = self._history.newer_charger_report
        checks = {
            "no_telemetry": status is None,
            "stale": itinerary.is_stale,
            "parked": itinerary.is_parked,
            "charger_soc": soc_pct is not None and report is not None,
            "suspect": is_suspect,
            "no_soc": soc_pct is None,
            "inferred": any(block.is_inferred for block in (*itinerary.begun, *coming)),
            "no_duty": not coming,
            "capacity_assumed": self._capacity_source == "assumed",
            "prior": self.estimator.forecaster.is_prior,
        }
        is_charging = report.is_charging if report else status is not None and status.activity == "charging"
        request = Request(
            vehicle_id=itinerary.vehicle,
            depot=self.vehicle.depot,
            state="in_service" if current else "charging" if is_charging and not itinerary.is_silent else "at_depot",
            issued=as_stamp(now),
            telemetry_as_of=as_stamp(status.time) if status else None,
            valid_until=as_stamp(now + VALID_S),
            soc_pct=None if soc_pct is None else round(soc_pct, 1),
            soc_source=soc_source,
            capacity_kwh=round(self._capacity_kwh, 1),
            capacity_source=self._capacity_source,
            energy_used_kwh=round(status.used_kwh, 3) if status else None,
            block_id=current.id if current else None,
            expected_arrival=as_stamp(arrival),
            arrival_soc_pct=percent(expected_kwh),
            arrival_soc_lower_pct=percent(lower_kwh),
            lowest_soc_pct=percent(lowest_kwh),
            next_block_id=coming[0].id if coming else None,
            next_departure=as_stamp(coming[0].departure) if coming else None,
            next_energy_kwh=round(projections[0].kwh, 1) if coming else None,
            next_energy_upper_kwh=round(projections[0].upper_kwh, 1) if coming else None,
            min_target_soc_pct=min(math.ceil(1000 * target_kwh / self._capacity_kwh - 1e-6) / 10, rules.max_soc_pct),
            max_target_soc_pct=rules.max_soc_pct,
            battery_kwh=round(battery_kwh, 1),
            grid_kwh=round(battery_kwh / rules.efficiency, 1),
            max_charge_kw=self._charge_kw,
            charging_minutes=round(60 * battery_kwh / rules.efficiency / self._charge_kw, 1),
            feasible=not shortfall_kwh,
            shortfall_kwh=_up(shortfall_kwh),
            failing_blocks=[FailingBlock(block.id, as_stamp(block.departure), _up(kwh)) for block, kwh in failing],
            flags=" ".join(sorted([*self.flags, *(name for name, holds in checks.items() if holds)])),
            model=status.model if status else None,
        )

        block_kwh, needed_kwh = 0.0, battery_kwh
        if first := begun[-1] if current else next(iter(projections), None):
            block_kwh = first.needs_kwh(0, 0)
            if not current:
                _, expected_lowest_kwh = first.levels_kwh(self._full_kwh, self._full_kwh, cautiously=False)
        if is_inferred:
            needed_kwh = max(min(self._reserve_kwh + projections[0].kwh, self._full_kwh) - expected_kwh, 0)
        usable_kwh, spare_kwh = level_kwh - self._reserve_kwh, expected_lowest_kwh - self._reserve_kwh
        room_kwh = self._full_kwh - level_kwh
        return Plan(request, itinerary, usable_kwh, room_kwh, block_kwh, spare_kwh, needed_kwh)

    def _uncertain_kwh(self) -> float:
        standing_kwh = self.itinerary.is_stale * _PARKED_KW * (self._now - self.itinerary.heard) / 3600
        return _COUNTING_ERROR * abs(self._history.uncounted_kwh()) + standing_kwh

    def _follow(self, level_kwh: float, begun: list[SocProjection], *, cautiously: bool) -> tuple[float, float]:
        """The level on arrival, and the lowest on the last block. A bus that is out of contact does not charge."""
        lowest_kwh = level_kwh
        for projection in begun:
            level_kwh, lowest_kwh = projection.levels_kwh(max(level_kwh, 0), self._full_kwh, cautiously=cautiously)
        return max(level_kwh, 0), lowest_kwh

    def _live_factor(self) -> float:
        """What today's driving has used, over what would have been forecast for it."""
        status, today = self._history.status, self._history.today
        if not (status and today and today.hours):
            return 1
        drive = drive_between(today.first, status, self.estimator.zone)._replace(hours=today.hours)
        forecast_kwh = max(self.estimator.forecaster.energy_kwh(drive), 0)
        return min(max((status.kwh - today.first.kwh + _LIVE_PRIOR_KWH) / (forecast_kwh + _LIVE_PRIOR_KWH), 0.7), 2)

    def _chargeable_kwh(self, start: float, end: float) -> float:
        return self.rules.chargeable_kwh(self.vehicle, end - start)

    def _target_kwh(self, projections: list[SocProjection], is_guess: bool) -> float:
        """Backwards from the last block, since a short stay in the depot cannot make up for a light charge now."""
        coming = self.itinerary.coming
        if is_guess or not coming:
            return self._reserve_kwh if self.is_resting and not coming else self._full_kwh
        needed_kwh, departure = 0.0, math.inf
        for block, projection in zip(reversed(coming), reversed(projections), strict=True):
            at_end_kwh = min(needed_kwh, self._full_kwh) - self._chargeable_kwh(block.arrival, departure)
            needed_kwh, departure = projection.needs_kwh(at_end_kwh, self._reserve_kwh), block.departure
        return min(needed_kwh + self.itinerary.is_stale * _STALE_MARGIN_PCT / 100 * self._capacity_kwh, self._full_kwh)

    def _failing(
        self, level_kwh: float, free_from: float, projections: list[SocProjection]
    ) -> list[tuple[Block, float]]:
        """The blocks that fall short, even if it charges flat out whenever it is in the depot."""
        failing = []
        for block, projection in zip(self.itinerary.coming, projections, strict=True):
            charged_kwh = min(max(level_kwh, 0) + self._chargeable_kwh(free_from, block.departure), self._full_kwh)
            level_kwh, lowest_kwh = projection.levels_kwh(
                max(charged_kwh, level_kwh), self._full_kwh, cautiously=not block.is_inferred
            )
            free_from = block.arrival
            if lowest_kwh < self._reserve_kwh:
                failing.append((block, self._reserve_kwh - lowest_kwh))
        return failing


def _up(kwh: float) -> float:
    return math.ceil(10 * kwh) / 10

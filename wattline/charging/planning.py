"""One bus's request, from its history, its duties and the forecast. What is not known makes it ask for more.

The constants are cautious allowances that were chosen, not fitted.
"""

import math
from dataclasses import dataclass

from wattline.charging.duties import Block, Schedule
from wattline.charging.itinerary import Itinerary
from wattline.charging.soc_projection import EnergyEstimator, SocProjection
from wattline.charging.vehicle_history import VehicleHistory, drive_between
from wattline.config import Charging, Vehicle
from wattline.io.times import as_stamp
from wattline.schemas.requests import VALID_S, FailingBlock, Request

_PARKED_KW = 0.5
"""What a silent bus is taken to draw while it stands."""
_LIVE_PRIOR_KWH = 20.0
"""About an hour's driving, added to today's use and to its forecast so that the first minutes say little."""
_COUNTING_ERROR = 0.05
"""The share by which energy that was counted since SOC last changed may be wrong."""
_STALE_MARGIN_PCT = 5.0
"""The points of SOC that a silent bus asks for on top."""


@dataclass
class Planner:
    """Works out one bus's request at one moment.

    Args:
        vehicle_id: The bus.
        vehicle: Its settings.
        history: What its statuses have shown.
        schedule: The fleet's duties.
        estimator: How its blocks' energy is forecast.
        rules: The reserve, the limits and the chargers.
        now: The Unix time.
        flags: Those that the caller adds to the request. `estimator` may add to them while it is used.
    """

    vehicle_id: str
    vehicle: Vehicle
    history: VehicleHistory
    schedule: Schedule
    estimator: EnergyEstimator
    rules: Charging
    now: float
    flags: set[str]

    def __post_init__(self) -> None:
        self._status = status = self.history.status
        self._heard = status.time if status else self.now
        self._is_stale = self.now - self._heard >= self.rules.stale_after_s
        self._capacity_kwh, self._capacity_source = self.history.capacity.estimate(self.vehicle.capacity_kwh)
        self._reserve_kwh, self._full_kwh = (
            self._capacity_kwh * pct / 100 for pct in (self.rules.reserve_pct, self.rules.max_soc_pct)
        )
        self._charge_kw = self.rules.charge_kw(self.vehicle)

    def request(self) -> Request:
        """The request, without its revision and `session_kwh`."""
        status, rules = self._status, self.rules
        itinerary = Itinerary(
            self.vehicle_id, self.history, self.schedule, self.estimator.zone, self.now, self._is_stale
        )
        begun, current, coming = itinerary.begun, itinerary.current, itinerary.coming
        soc_pct, soc_source = self.history.soc(self._capacity_kwh)
        expected_kwh, lower_kwh, lowest_kwh = self._levels_on_arrival(soc_pct, begun)
        arrival = current.arrival if current else min((status and status.moved_at) or self.now, self.now)

        projections = [SocProjection.of(block, self.estimator) for block in coming]
        is_guess = soc_pct is None or (itinerary.is_inferred and not self.history.patterns)
        target_kwh = self._target_kwh(coming, projections, is_guess)
        failing = self._failing(lower_kwh, max(arrival, self.now), coming, projections, soc_pct is None)
        if current and soc_pct is not None and lowest_kwh < self._reserve_kwh:
            failing = [(current, self._reserve_kwh - lowest_kwh), *failing]
        shortfall_kwh = max((kwh for block, kwh in failing if block is current or block is coming[0]), default=0.0)
        battery_kwh = max(target_kwh - max(lower_kwh, 0), 0)

        def percent(kwh: float) -> float | None:
            return None if soc_pct is None else round(min(max(100 * kwh / self._capacity_kwh, 0), 100), 1)

        checks = {
            "no_telemetry": status is None,
            "stale": self._is_stale,
            "no_soc": soc_pct is None,
            "inferred": itinerary.is_inferred,
            "no_duty": not coming,
            "capacity_assumed": self._capacity_source == "assumed",
            "prior": self.estimator.forecaster.is_prior,
        }
        is_charging = status is not None and status.activity == "charging" and not self._is_stale
        return Request(
            vehicle_id=self.vehicle_id,
            depot=self.vehicle.depot,
            state="in_service" if current else "charging" if is_charging else "at_depot",
            issued=as_stamp(self.now),
            telemetry_as_of=as_stamp(status.time) if status else None,
            valid_until=as_stamp(self.now + VALID_S),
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

    def _levels_on_arrival(self, soc_pct: float | None, begun: list[Block]) -> tuple[float, float, float]:
        """Expected, the lower bound, and the lower bound's lowest. A silent bus keeps to its duties, uncharged."""
        status = self._status
        if soc_pct is None or status is None:
            return self._reserve_kwh, self._reserve_kwh, self._reserve_kwh
        expected_kwh = self._capacity_kwh * soc_pct / 100
        lower_kwh = expected_kwh - _COUNTING_ERROR * abs(self.history.uncounted_kwh())
        if self._is_stale:
            lower_kwh -= _PARKED_KW * (self.now - self._heard) / 3600
        lowest_kwh = lower_kwh
        for block in begun:
            projection = SocProjection.of(block, self.estimator, self._heard, self._live_factor())
            expected_kwh, _ = projection.levels_kwh(expected_kwh, self._full_kwh, cautiously=False)
            lower_kwh, lowest_kwh = projection.levels_kwh(lower_kwh, self._full_kwh, cautiously=True)
        return expected_kwh, lower_kwh, lowest_kwh

    def _live_factor(self) -> float:
        """What today's driving has used, over what would have been forecast for it."""
        status, today = self._status, self.history.today
        if not (status and today and today.hours):
            return 1
        drive = drive_between(today.first, status, self.estimator.zone)._replace(hours=today.hours)
        forecast_kwh = max(self.estimator.forecaster.energy_kwh(drive), 0)
        return min(max((status.kwh - today.first.kwh + _LIVE_PRIOR_KWH) / (forecast_kwh + _LIVE_PRIOR_KWH), 0.7), 2)

    def _chargeable_kwh(self, start: float, end: float) -> float:
        return self.rules.chargeable_kwh(self.vehicle, end - start)

    def _target_kwh(self, coming: list[Block], projections: list[SocProjection], is_guess: bool) -> float:
        """Backwards from the last block, since a short stay in the depot cannot make up for a light charge now."""
        if is_guess or not coming:
            return self._full_kwh
        needed_kwh, departure = 0.0, math.inf
        for block, projection in zip(reversed(coming), reversed(projections), strict=True):
            at_end_kwh = min(needed_kwh, self._full_kwh) - self._chargeable_kwh(block.arrival, departure)
            needed_kwh, departure = projection.needs_kwh(at_end_kwh, self._reserve_kwh), block.departure
        return min(needed_kwh + self._is_stale * _STALE_MARGIN_PCT / 100 * self._capacity_kwh, self._full_kwh)

    def _failing(
        self,
        level_kwh: float,
        free_from: float,
        coming: list[Block],
        projections: list[SocProjection],
        has_no_soc: bool,
    ) -> list[tuple[Block, float]]:
        """The blocks that fall short, even if it charges flat out whenever it is in the depot."""
        failing, level_kwh = [], self._full_kwh if has_no_soc else level_kwh
        for block, projection in zip(coming, projections, strict=True):
            charged_kwh = min(max(level_kwh, 0) + self._chargeable_kwh(free_from, block.departure), self._full_kwh)
            level_kwh, lowest_kwh = projection.levels_kwh(max(charged_kwh, level_kwh), self._full_kwh, cautiously=True)
            free_from = block.arrival
            if lowest_kwh < self._reserve_kwh:
                failing.append((block, self._reserve_kwh - lowest_kwh))
        return failing


def _up(kwh: float) -> float:
    return math.ceil(10 * kwh) / 10

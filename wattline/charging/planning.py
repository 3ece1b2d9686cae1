"""One bus's request, from its history, its duties and the forecast. What is not known makes it ask for more.

The constants are cautious allowances that were chosen, not fitted.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from wattline.charging.duties import Block
from wattline.charging.itinerary import Itinerary
from wattline.charging.soc_projection import EnergyEstimator, SocProjection
from wattline.charging.vehicle_history import drive_between
from wattline.charging.weather import Weather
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


@dataclass
class Plan:
    """One bus's `request` at one moment, and the figures that its alerts are judged by.

    A block to come is forecast only once a figure needs it. Alerts seldom need more than the next one.

    Args:
        itinerary: The bus, its history, the moment, and its blocks.
        vehicle: Its settings.
        estimator: How its blocks' energy is forecast.
        weather: What that estimator takes its temperatures from.
        rules: The reserve, the limits and the chargers.
        flags: Those that the caller adds to the request.
        is_resting: Whether it is out of service, so that with no duty it asks only for the reserve.
    """

    itinerary: Itinerary
    vehicle: Vehicle
    estimator: EnergyEstimator
    weather: Weather
    rules: Charging
    flags: set[str]
    is_resting: bool = False

    def __post_init__(self) -> None:
        itinerary, rules = self.itinerary, self.rules
        history = self._history = itinerary.history
        self._now = itinerary.now
        capacity_kwh, self._capacity_source = history.capacity.estimate(self.vehicle.capacity_kwh)
        soc_pct, self._soc_source = (None, "unknown") if itinerary.is_lost else history.soc(capacity_kwh)
        self._capacity_kwh = capacity_kwh
        self._reserve_kwh = capacity_kwh * rules.reserve_pct / 100
        self._full_kwh = capacity_kwh * rules.max_soc_pct / 100
        self._level_kwh = self._reserve_kwh if soc_pct is None else capacity_kwh * soc_pct / 100
        factor = self._live_factor() if itinerary.begun else 1
        self._begun = [SocProjection.of(block, self.estimator, itinerary.heard, factor) for block in itinerary.begun]

        self.capacity_kwh, self.soc_pct = round(capacity_kwh, 1), None if soc_pct is None else round(soc_pct, 1)
        """These, `state` and `charge_kw` are as the request has them."""
        status, report = history.status, history.newer_charger_report
        is_charging = report.is_charging if report else status is not None and status.activity == "charging"
        is_charging = is_charging and not itinerary.is_silent
        self.state = "in_service" if itinerary.current else "charging" if is_charging else "at_depot"
        self.charge_kw = rules.charge_kw(self.vehicle)
        self.is_suspect = bool(status and status.suspect)
        """Whether its signals are at odds."""
        self.usable_kwh = self._level_kwh - self._reserve_kwh
        """In its battery now, above the reserve."""
        self.room_kwh = self._full_kwh - self._level_kwh
        """Between that and the maximum."""
        self._expected_kwh, self._expected_lowest_kwh = self._follow(self._level_kwh, cautiously=False)
        self._lower_kwh, self._lowest_kwh = self._follow(self._level_kwh - self._uncertain_kwh(), cautiously=True)
        if soc_pct is None:
            self._expected_kwh = self._lower_kwh = self._level_kwh

    @property
    def block_kwh(self) -> float:
        """What it needs above the reserve, at most, for the rest of its block, or else for its next."""
        if self.itinerary.current:
            return self._begun[-1].needs_kwh(0, 0)
        return self._next.needs_kwh(0, 0) if self.itinerary.coming else 0.0

    @property
    def spare_kwh(self) -> float:
        """The expected margin over the reserve at the worst point of that block, if it leaves on its next one full."""
        lowest_kwh = self._expected_lowest_kwh
        if not self.itinerary.current and self.itinerary.coming:
            _, lowest_kwh = self._next.levels_kwh(self._full_kwh, self._full_kwh, cautiously=False)
        return lowest_kwh - self._reserve_kwh

    @property
    def battery_kwh(self) -> float:
        """From the lower bound of its level on arrival to its minimum target."""
        if self.is_resting and self.soc_pct is None and not self.itinerary.coming:
            return 0
        return max(self._target_kwh - self._lower_kwh, 0)

    @property
    def needed_kwh(self) -> float:
        """What it must be given before it leaves. For an inferred duty this is for a typical day, not a heavy one."""
        if not self._is_inferred:
            return self.battery_kwh
        return max(min(self._reserve_kwh + self._next.kwh, self._full_kwh) - self._expected_kwh, 0)

    def request(self) -> Request:
        """The request. It lacks a revision and `session_kwh`."""
        status, rules, itinerary, now = self._history.status, self.rules, self.itinerary, self._now
        current, coming, battery_kwh = itinerary.current, itinerary.coming, self.battery_kwh
        arrival = current.arrival if current else min((status and status.moved_at) or now, now)
        failing = self._failing(max(arrival, now))
        shortfall_kwh = max((kwh for block, kwh in failing if block is current or block is coming[0]), default=0.0)
        target_pct = math.ceil(1000 * self._target_kwh / self._capacity_kwh - 1e-6) / 10
        checks = {
            "no_telemetry": status is None,
            "stale": itinerary.is_stale,
            "parked": itinerary.is_parked,
            "charger_soc": self.soc_pct is not None and self._history.newer_charger_report is not None,
            "suspect": self.is_suspect,
            "no_soc": self.soc_pct is None,
            "inferred": any(block.is_inferred for block in (*itinerary.begun, *coming)),
            "no_duty": not coming,
            "capacity_assumed": self._capacity_source == "assumed",
            "prior": self.estimator.forecaster.is_prior,
            "no_weather": self.weather.lacks_forecast,  # Known by now, since every block has been forecast.
        }
        return Request(
            vehicle_id=itinerary.vehicle,
            depot=self.vehicle.depot,
            state=self.state,
            issued=as_stamp(now),
            telemetry_as_of=as_stamp(status.time) if status else None,
            valid_until=as_stamp(now + VALID_S),
            soc_pct=self.soc_pct,
            soc_source=self._soc_source,
            capacity_kwh=self.capacity_kwh,
            capacity_source=self._capacity_source,
            energy_used_kwh=round(status.used_kwh, 3) if status else None,
            block_id=current.id if current else None,
            expected_arrival=as_stamp(arrival),
            arrival_soc_pct=self._percent(self._expected_kwh),
            arrival_soc_lower_pct=self._percent(self._lower_kwh),
            lowest_soc_pct=self._percent(self._lowest_kwh),
            next_block_id=coming[0].id if coming else None,
            next_departure=as_stamp(coming[0].departure) if coming else None,
            next_energy_kwh=round(self._next.kwh, 1) if coming else None,
            next_energy_upper_kwh=round(self._next.upper_kwh, 1) if coming else None,
            min_target_soc_pct=min(target_pct, rules.max_soc_pct),
            max_target_soc_pct=rules.max_soc_pct,
            battery_kwh=round(battery_kwh, 1),
            grid_kwh=round(battery_kwh / rules.efficiency, 1),
            max_charge_kw=self.charge_kw,
            charging_minutes=round(60 * battery_kwh / rules.efficiency / self.charge_kw, 1),
            feasible=not shortfall_kwh,
            shortfall_kwh=_up(shortfall_kwh),
            failing_blocks=[FailingBlock(block.id, as_stamp(block.departure), _up(kwh)) for block, kwh in failing],
            flags=" ".join(sorted([*self.flags, *(name for name, holds in checks.items() if holds)])),
            model=status.model if status else None,
        )

    @cached_property
    def _next(self) -> SocProjection:
        return SocProjection.of(self.itinerary.coming[0], self.estimator)

    @cached_property
    def _coming(self) -> list[SocProjection]:
        coming = enumerate(self.itinerary.coming)
        return [SocProjection.of(block, self.estimator) if place else self._next for place, block in coming]

    @property
    def _is_inferred(self) -> bool:
        return bool(self.itinerary.coming) and self.itinerary.coming[0].is_inferred

    def _percent(self, kwh: float) -> float | None:
        return None if self.soc_pct is None else round(min(max(100 * kwh / self._capacity_kwh, 0), 100), 1)

    def _uncertain_kwh(self) -> float:
        standing_kwh = self.itinerary.is_stale * _PARKED_KW * (self._now - self.itinerary.heard) / 3600
        return _COUNTING_ERROR * abs(self._history.uncounted_kwh()) + standing_kwh

    def _follow(self, level_kwh: float, *, cautiously: bool) -> tuple[float, float]:
        """The level on arrival, and the lowest on the last block. A bus that is out of contact does not charge."""
        lowest_kwh = level_kwh
        for projection in self._begun:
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

    @cached_property
    def _target_kwh(self) -> float:
        """Backwards from the last block, since a short stay in the depot cannot make up for a light charge now."""
        coming = self.itinerary.coming
        if not coming or self.soc_pct is None or self.is_suspect or self.itinerary.is_guess(coming[0]):
            return self._reserve_kwh if self.is_resting and not coming else self._full_kwh
        needed_kwh, departure = 0.0, math.inf
        for block, projection in zip(reversed(coming), reversed(self._coming), strict=True):
            at_end_kwh = min(needed_kwh, self._full_kwh) - self._chargeable_kwh(block.arrival, departure)
            needed_kwh, departure = projection.needs_kwh(at_end_kwh, self._reserve_kwh), block.departure
        return min(needed_kwh + self.itinerary.is_stale * _STALE_MARGIN_PCT / 100 * self._capacity_kwh, self._full_kwh)

    def _failing(self, free_from: float) -> list[tuple[Block, float]]:
        """The blocks that fall short, even if it charges flat out whenever it is in the depot."""
        current, failing, level_kwh = self.itinerary.current, [], self._full_kwh
        if self.soc_pct is not None:
            # Nobody has promised that an inferred day will be its heaviest, so only a typical one can fail.
            level_kwh = self._expected_kwh if self._is_inferred else self._lower_kwh
            worst_kwh = self._expected_lowest_kwh if current and current.is_inferred else self._lowest_kwh
            if current and worst_kwh < self._reserve_kwh:
                failing.append((current, self._reserve_kwh - worst_kwh))
        for block, projection in zip(self.itinerary.coming, self._coming, strict=True):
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

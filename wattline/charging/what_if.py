"""Planning ahead: the battery that each block needs, the buses that a day needs, and a table for depot simulators."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from wattline.charging.capacity import Capacity
from wattline.charging.duties import Block, Schedule, day_of
from wattline.charging.fleet_sizing import Pool, Recharge, most_at_once, split_at_breaks
from wattline.charging.forecast import Forecaster
from wattline.charging.past_trips import PastTrip
from wattline.charging.presets import Preset
from wattline.charging.saved_models import SavedModels
from wattline.charging.soc_projection import EnergyEstimator, SocProjection, Temperature
from wattline.charging.terms import Drive
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.times import as_stamp

_LOADINGS = (0.0, 0.5, 1.0)
_USUAL_LOADING = 0.5
_PAYLOAD_SHARE = 0.33
"""A full load as a share of a half-loaded bus's mass. It is a round figure for a 12 m bus: 5 t of 15 t."""
_INCLINES = (-0.1, -0.05, -0.02, -0.01, 0.0, 0.01, 0.02, 0.05, 0.1)
_SPEEDS_KMH = (5, 10, 15, 20, 25, 30, 40, 50, 60)
_TEMPS_C = tuple(range(-20, 45, 5))
"""The table's axes are chosen to span city service."""


@dataclass(frozen=True)
class Scenario:
    """What a plan assumes.

    Args:
        temp_c: The ambient temperature.
        health_pct: The batteries' capacity, as a percentage of that when new.
        capacity_kwh: Every battery's when new, in place of what is configured or learnt.
        break_charging: Whether a bus goes back to the depot to charge in its block's long breaks.
    """

    temp_c: float = 10
    health_pct: float = 100
    capacity_kwh: float | None = None
    break_charging: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.health_pct <= 100:
            raise WattlineError("A battery's health is from 1 to 100 percent.")
        if self.capacity_kwh is not None and not 0 < self.capacity_kwh < np.inf:
            raise WattlineError("A battery's capacity is a number of kWh above 0.")


@dataclass
class DepotDay:
    """What one depot's blocks take on one day."""

    blocks: int = 0
    buses_of_unlimited_range: int = 0
    buses: list[tuple[float, list[Recharge]]] = field(default_factory=list)
    """For each, the most that it can draw in kW, and its stays."""
    impossible: list[str] = field(default_factory=list)
    """The blocks that are left out, since even a short part of them is too much for a battery."""


class FleetModel:
    """A forecaster for each vehicle type and each battery's capacity, learnt from past trips.

    Args:
        settings: The fleet's vehicles, and the rules for charging.
        trips: Those to learn from, in any order.
        preset: A typical bus to stand for every one, where there are no trips.

    >>> row = next(FleetModel(Settings()).consumption_table())
    >>> row["vehicle_type"], row["t_amb"], row["extrapolated"]
    ('default', -20, True)
    """

    def __init__(self, settings: Settings, trips: Iterable[PastTrip] = (), preset: Preset | None = None) -> None:
        self._preset = preset
        self._settings, self.saved_models = settings, SavedModels.load(settings.charging)
        trip_model = self.saved_models.trip_model(settings.fleet.zone)
        self.forecasters: dict[str, Forecaster] = defaultdict(
            preset.forecaster if preset else lambda: Forecaster(trip_model=trip_model)
        )
        self.capacities: dict[str | None, Capacity] = defaultdict(Capacity)
        for trip in sorted(trips, key=lambda trip: trip.end):
            self.learn(trip)

    def forecaster(self, vehicle: str | None) -> Forecaster:
        """The forecaster for the type of `vehicle`."""
        return self.forecasters[self._settings.fleet.vehicle(vehicle or "").type]

    def capacity_kwh(self, vehicle: str | None) -> tuple[float, str]:
        """The capacity of the battery of `vehicle`, and a request's `capacity_source`."""
        return self.capacities[vehicle].estimate(self._settings.fleet.vehicle(vehicle or "").capacity_kwh)

    def learn(self, trip: PastTrip) -> None:
        """Learn from one more `trip`. Trips must come in the order in which they ended."""
        self.forecaster(trip.drive.vehicle).learn(trip.drive, trip.kwh, trip.end)
        if np.isfinite(fall_pct := trip.soc_start_pct - trip.soc_end_pct):
            self.capacities[trip.drive.vehicle].learn(trip.kwh, fall_pct)

    def check_blocks(self, schedule: Schedule, day: int | None, scenario: Scenario) -> list[dict[str, Any]]:
        """Find which blocks can be finished. Each bus starts its day full, and charges flat out between blocks.

        Args:
            schedule: The duties.
            day: The local day, counted from 1970, or None for each block's worst.
            scenario: The weather, the batteries and the charging.

        Returns:
            A row for each bus and block, with the lowest SOC first.
        """
        worst: dict[tuple[str, str], dict[str, Any]] = {}
        for vehicle, one_day in product(schedule.duties, self._days(schedule, day)):
            blocks = sorted(schedule.on(vehicle, one_day), key=lambda block: block.departure)
            for run in [blocks] if vehicle else [[block] for block in blocks]:
                for row in self._check_day(vehicle or None, run, schedule.zone, scenario):
                    key = vehicle, row["block_id"]
                    worst[key] = min(worst.get(key, row), row, key=_margin)
        return sorted(worst.values(), key=_margin)

    def size_depots(
        self, schedule: Schedule, day: int | None, scenario: Scenario
    ) -> tuple[int, dict[str | None, DepotDay]]:
        """Share out a day's blocks afresh, among as many buses of each depot and type as they take.

        Args:
            schedule: The duties.
            day: The local day, counted from 1970, or None for the one with the most distance.
            scenario: The weather, the batteries and the charging.

        Returns:
            That day, and what it takes of each depot. Every bus of a type has the type's smallest battery.
        """

        def distance_km(one: int) -> float:
            return sum(leg.km for bus in schedule.duties for block in schedule.on(bus, one) for leg in block.legs)

        rules, fleet, day = (
            self._settings.charging,
            self._settings.fleet,
            max(self._days(schedule, day), key=distance_km),
        )
        groups = defaultdict(list)
        for vehicle in schedule.duties:
            groups[fleet.vehicle(vehicle).depot, fleet.vehicle(vehicle).type].append(vehicle)
        depots: dict[str | None, DepotDay] = defaultdict(DepotDay)
        for (name, _), vehicles in groups.items():
            if not (blocks := [block for vehicle in vehicles for block in schedule.on(vehicle, day)]):
                continue
            capacity_kwh, vehicle = min((self._aged_kwh(one or None, scenario)[0], one) for one in vehicles)
            usable_kwh = capacity_kwh * (rules.max_soc_pct - rules.reserve_pct) / 100
            estimator, kw = (
                self._estimator(vehicle or None, schedule.zone, scenario),
                rules.charge_kw(fleet.vehicle(vehicle)),
            )
            pool = Pool(estimator, usable_kwh, kw * rules.efficiency, rules.depot_run_km)
            buses, impossible = pool.cover([outing for block in blocks for outing in self._outings(block, scenario)])
            depot = depots[name]
            depot.blocks += len(blocks)
            depot.buses_of_unlimited_range += most_at_once(blocks)
            depot.buses += [(kw, stays) for stays in buses]
            depot.impossible += sorted({block.id for block in impossible})
        return day, depots

    def _days(self, schedule: Schedule, day: int | None) -> list[int]:
        latest = max((one.state.time for one in self.forecasters.values()), default=0) or time.time()
        return [day] if day is not None else _distinct_days(schedule, day_of(latest, schedule.zone))

    def _aged_kwh(self, vehicle: str | None, scenario: Scenario) -> tuple[float, str]:
        """Health is of the capacity when new, where that is given."""
        if given_kwh := scenario.capacity_kwh or self._settings.fleet.vehicle(vehicle or "").capacity_kwh:
            new_kwh, source = given_kwh, "configured"
        else:
            new_kwh, source = (
                (self._preset.body.capacity_kwh, "assumed") if self._preset else self.capacity_kwh(vehicle)
            )
        return new_kwh * scenario.health_pct / 100, source

    def _estimator(self, vehicle: str | None, zone: str, scenario: Scenario) -> EnergyEstimator:
        efficiency, weather = self._settings.charging.efficiency, Temperature(scenario.temp_c)
        return EnergyEstimator(self.forecaster(vehicle), vehicle, zone, efficiency, lambda _: weather)

    def _outings(self, block: Block, scenario: Scenario) -> list[Block]:
        return split_at_breaks(block, self._settings.charging.depot_run_km) if scenario.break_charging else [block]

    def _check_day(
        self, vehicle: str | None, blocks: list[Block], zone: str, scenario: Scenario
    ) -> Iterator[dict[str, Any]]:
        rules, entry = self._settings.charging, self._settings.fleet.vehicle(vehicle or "")
        estimator, (capacity_kwh, source) = self._estimator(vehicle, zone, scenario), self._aged_kwh(vehicle, scenario)
        level_kwh = full_kwh = capacity_kwh * rules.max_soc_pct / 100
        usable_share = (rules.max_soc_pct - rules.reserve_pct) / 100 * scenario.health_pct / 100
        # This follows a battery that never runs out, counted from full, so its lowest is what the block needs.
        unbounded_kwh, free_from = 0.0, np.inf
        for block in blocks:
            outings, lowest_kwh, depth_kwh = self._outings(block, scenario), np.inf, 0.0
            projections, level_kwh = [SocProjection.of(outing, estimator) for outing in outings], max(level_kwh, 0)
            for outing, projection in zip(outings, projections, strict=True):
                charge_kwh, free_from = rules.chargeable_kwh(entry, outing.departure - free_from), outing.arrival
                level_kwh, low_kwh = projection.levels_kwh(
                    min(level_kwh + charge_kwh, full_kwh), full_kwh, cautiously=True
                )
                unbounded_kwh, deep_kwh = projection.levels_kwh(min(unbounded_kwh + charge_kwh, 0), 0, cautiously=True)
                lowest_kwh, depth_kwh = min(lowest_kwh, low_kwh), max(depth_kwh, -deep_kwh)
            shortfall_kwh = max(capacity_kwh * rules.reserve_pct / 100 - lowest_kwh, 0)
            km = sum(leg.km for outing in outings for leg in outing.legs)
            whole = Drive(km, (block.arrival - block.departure) / 3600, scenario.temp_c)
            yield {
                "block_id": block.id,
                "vehicle_id": vehicle,
                "departure": as_stamp(block.departure),
                "distance_km": round(km, 1),
                "energy_kwh": round(sum(one.kwh for one in projections), 1),
                "upper_kwh": round(sum(one.upper_kwh for one in projections), 1),
                "capacity_kwh": round(capacity_kwh, 1),
                "capacity_source": source,
                "lowest_soc_pct": round(100 * max(lowest_kwh, 0) / capacity_kwh, 1),
                "feasible": not shortfall_kwh,
                "shortfall_kwh": round(shortfall_kwh, 1),
                "extrapolated": not estimator.forecaster.has_seen(whole),
                "battery_needed_kwh": math.ceil(depth_kwh / usable_share),
            }

    def consumption_table(self) -> Iterator[dict[str, Any]]:
        """Yield the kWh/km of each vehicle type, by load, incline, speed and temperature.

        The fleet as it runs is taken to be half loaded. Other loads scale the part that mass accounts for.
        """
        kinds = sorted({*self.forecasters, *(entry.type for entry in self._settings.fleet.vehicles.values())})
        for kind, loading, incline, speed_kmh, temp_c in product(
            kinds or ["default"], _LOADINGS, _INCLINES, _SPEEDS_KMH, _TEMPS_C
        ):
            forecaster, drive = self.forecasters[kind], Drive(1, 1 / speed_kmh, temp_c, 1000 * incline)
            by_mass_kwh = forecaster.energy_kwh(drive._replace(hours=0))
            kwh = forecaster.energy_kwh(drive) + by_mass_kwh * _PAYLOAD_SHARE * (loading - _USUAL_LOADING)
            yield {
                "vehicle_type": kind,
                "level_of_loading": loading,
                "incline": incline,
                "mean_speed_kmh": speed_kmh,
                "t_amb": temp_c,
                "consumption_kwh_per_km": round(kwh, 4),
                "extrapolated": loading != _USUAL_LOADING or not forecaster.has_seen(drive),
            }


def _margin(row: dict[str, Any]) -> tuple[float, float]:
    """SOC stops at 0, so the shortfall orders the blocks that reach it."""
    return row["lowest_soc_pct"], -row["shortfall_kwh"]


def _distinct_days(schedule: Schedule, near: int) -> list[int]:
    """One day for each set of duties that run together."""
    duties = [duty for own in schedule.duties.values() for duty in own]
    calendars = {duty.days for duty in duties}
    candidates = sorted({day for days in calendars for day in days.sample_days(near)}, reverse=True)
    return list({frozenset(days for days in calendars if day in days): day for day in candidates}.values())

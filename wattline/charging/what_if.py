"""Planning ahead: which blocks fail in the cold or with aged batteries, and a table for depot simulators."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from wattline.charging.capacity import Capacity
from wattline.charging.duties import Block, Schedule, day_of
from wattline.charging.forecast import Forecaster
from wattline.charging.past_trips import PastTrip
from wattline.charging.saved_models import SavedModels
from wattline.charging.soc_projection import EnergyEstimator, SocProjection, Temperature
from wattline.charging.terms import Drive
from wattline.config import Settings
from wattline.io.times import as_stamp

_LOADINGS = (0.0, 0.5, 1.0)
_USUAL_LOADING = 0.5
_PAYLOAD_SHARE = 0.33
"""A full load as a share of a half-loaded bus's mass. It is a round figure for a 12 m bus: 5 t of 15 t."""
_INCLINES = (-0.1, -0.05, -0.02, -0.01, 0.0, 0.01, 0.02, 0.05, 0.1)
_SPEEDS_KMH = (5, 10, 15, 20, 25, 30, 40, 50, 60)
_TEMPS_C = tuple(range(-20, 45, 5))
"""The table's axes are chosen to span city service."""


class FleetModel:
    """A forecaster for each vehicle type and each battery's capacity, learnt from past trips.

    Args:
        settings: The fleet's vehicles, and the rules for charging.
        trips: Those to learn from, in any order.

    >>> row = next(FleetModel(Settings()).consumption_table())
    >>> row["vehicle_type"], row["t_amb"], row["extrapolated"]
    ('default', -20, True)
    """

    def __init__(self, settings: Settings, trips: Iterable[PastTrip] = ()) -> None:
        self._settings, self.saved_models = settings, SavedModels.load(settings.charging)
        trip_model = self.saved_models.trip_model(settings.fleet.zone)
        self.forecasters: dict[str, Forecaster] = defaultdict(lambda: Forecaster(trip_model=trip_model))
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

    def check_blocks(
        self, schedule: Schedule, day: int | None, temp_c: float, health_pct: float
    ) -> list[dict[str, Any]]:
        """Find which blocks can be finished. Each bus starts its day full, and charges flat out between blocks.

        Args:
            schedule: The duties.
            day: The local day, counted from 1970, or None for each block's worst.
            temp_c: The ambient temperature.
            health_pct: The batteries' capacity, as a percentage of that when new.

        Returns:
            A row for each bus and block, with the lowest SOC first.
        """
        latest = max((one.state.time for one in self.forecasters.values()), default=0) or time.time()
        days = [day] if day is not None else _distinct_days(schedule, day_of(latest, schedule.zone))
        worst: dict[tuple[str, str], dict[str, Any]] = {}
        for vehicle, one_day in product(schedule.duties, days):
            blocks = sorted(schedule.on(vehicle, one_day), key=lambda block: block.departure)
            for run in [blocks] if vehicle else [[block] for block in blocks]:
                for row in self._check_day(vehicle or None, run, schedule.zone, temp_c, health_pct):
                    key = vehicle, row["block_id"]
                    worst[key] = min(worst.get(key, row), row, key=_margin)
        return sorted(worst.values(), key=_margin)

    def _check_day(
        self, vehicle: str | None, blocks: list[Block], zone: str, temp_c: float, health_pct: float
    ) -> Iterator[dict[str, Any]]:
        rules, entry = self._settings.charging, self._settings.fleet.vehicle(vehicle or "")
        forecaster = self.forecaster(vehicle)
        # Health is of the capacity when new, where the settings give that.
        new_kwh, source = (entry.capacity_kwh, "configured") if entry.capacity_kwh else self.capacity_kwh(vehicle)
        capacity_kwh = new_kwh * health_pct / 100
        level_kwh = full_kwh = capacity_kwh * rules.max_soc_pct / 100
        estimator, free_from = (
            EnergyEstimator(forecaster, vehicle, zone, rules.efficiency, lambda _: Temperature(temp_c)),
            np.inf,
        )
        for block in blocks:
            charge_kwh = rules.chargeable_kwh(entry, block.departure - free_from)
            projection, free_from = SocProjection.of(block, estimator), block.arrival
            level_kwh, lowest_kwh = projection.levels_kwh(
                min(max(level_kwh, 0) + charge_kwh, full_kwh), full_kwh, cautiously=True
            )
            shortfall_kwh = max(capacity_kwh * rules.reserve_pct / 100 - lowest_kwh, 0)
            km = sum(leg.km for leg in block.legs)
            yield {
                "block_id": block.id,
                "vehicle_id": vehicle,
                "departure": as_stamp(block.departure),
                "distance_km": round(km, 1),
                "energy_kwh": round(projection.kwh, 1),
                "upper_kwh": round(projection.upper_kwh, 1),
                "capacity_kwh": round(capacity_kwh, 1),
                "capacity_source": source,
                "lowest_soc_pct": round(100 * max(lowest_kwh, 0) / capacity_kwh, 1),
                "feasible": not shortfall_kwh,
                "shortfall_kwh": round(shortfall_kwh, 1),
                "extrapolated": not forecaster.has_seen(Drive(km, (block.arrival - block.departure) / 3600, temp_c)),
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

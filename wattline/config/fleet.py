"""The `[fleet]` and `[charging]` settings: the buses, their duties and their depots."""

from datetime import date
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from wattline.config.section import Count, Positive, Section, Zone

TYPICAL_CAPACITY_KWH = 300.0
"""For a bus whose own is neither configured nor learnt: a 12 m bus that charges overnight."""


class Vehicle(Section):
    type: str = "default"
    capacity_kwh: Positive | None = None
    """Usable, when new. It holds until the battery's own has been learnt."""
    max_charge_kw: Positive | None = None
    depot: str | None = None


_ANY_VEHICLE = Vehicle()


class Fleet(Section):
    timezone: Zone | None = None
    """For periods of the day, rest days and weather. Defaults to the bundle's, or else UTC."""
    holidays: tuple[date, ...] = ()
    """Rest days besides Saturday and Sunday."""
    weather: Path | None = None
    """A table of daily weather."""
    vehicles: dict[str, Vehicle] = Field(default_factory=dict)
    models: dict[str, Path] = Field(default_factory=dict)
    """A bundle for each vehicle type. Other types use the one given by --model."""
    max_vehicles: Count = 50_000
    """For one replay, or one partition of the stream."""

    @model_validator(mode="after")
    def _models_are_used(self) -> Self:
        for kind in self.models.keys() - {vehicle.type for vehicle in self.vehicles.values()}:
            raise ValueError(f"fleet.models has a bundle for {kind!r}, and no bus in fleet.vehicles has that type")
        return self

    @property
    def zone(self) -> str:
        """Where there is no bundle to ask."""
        return self.timezone or "UTC"

    def vehicle(self, name: str) -> Vehicle:
        return self.vehicles.get(name, _ANY_VEHICLE)


class Place(Section):
    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=180)]


class Charging(Section):
    roster: Path | None = None
    gtfs: Path | None = None
    assignments: Path | None = None
    """Which bus runs which of the GTFS feed's blocks."""
    trip_model: Path | None = None
    """A saved learner, to forecast the energy of drives."""
    session_model: Path | None = None
    """A saved learner, to say what each bus will take when it next plugs in."""
    depots: dict[str, Place] = Field(default_factory=dict)
    depot_run_km: Annotated[float, Field(ge=0, le=200)] = 5
    """Each way, for GTFS blocks where no depot has a position."""
    stop_chargers_kw: dict[str, Positive] = Field(default_factory=dict)
    """By GTFS stop, for the layovers between trips."""
    reserve_pct: Annotated[float, Field(ge=0, lt=100)] = 10
    max_soc_pct: Annotated[float, Field(gt=0, le=100)] = 100
    max_charge_kw: Positive = 100
    """For a vehicle that has no limit of its own."""
    efficiency: Annotated[float, Field(ge=0.5, le=1)] = 0.93
    """From the grid into the battery."""
    stale_after_s: Positive = 600
    dead_band_pct: Annotated[float, Field(ge=0, le=20)] = 1
    """A smaller change in SOC is no reason for a new request."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.roster and self.gtfs:
            raise ValueError("give a roster or a GTFS feed, not both")
        if self.assignments and not self.gtfs:
            raise ValueError("assignments need the GTFS feed that has their blocks")
        if self.reserve_pct >= self.max_soc_pct:
            raise ValueError("reserve_pct must be below max_soc_pct")
        return self

    def charge_kw(self, vehicle: Vehicle) -> float:
        return vehicle.max_charge_kw or self.max_charge_kw

    def chargeable_kwh(self, vehicle: Vehicle, seconds: float) -> float:
        """Into the battery, flat out at the depot."""
        return self.charge_kw(vehicle) * self.efficiency * max(seconds, 0) / 3600

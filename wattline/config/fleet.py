"""The `[fleet]` and `[charging]` settings: the buses, their duties and their depots."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wattline.config.section import Count, Positive, Section, Zone

TYPICAL_CAPACITY_KWH = 300.0
"""Used when a bus's capacity is neither configured nor learnt. Chosen for a 12 m bus that charges overnight."""


class Vehicle(Section):
    """One bus's entry under `[fleet.vehicles]`."""

    type: str = "default"
    capacity_kwh: Positive | None = None
    """Usable, when new. It holds until the battery's own has been learnt."""
    max_charge_kw: Positive | None = None
    depot: str | None = None


_ANY_VEHICLE = Vehicle()


class Fleet(Section):
    """The `[fleet]` settings: the buses, their models, and their calendar and weather."""

    timezone: Zone | None = None
    """For times that are read or shown with no offset. Unset, it is the recordings' own, or else UTC."""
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
        """The fleet's time zone, or UTC."""
        return self.timezone or "UTC"

    def vehicle(self, name: str) -> Vehicle:
        """Return the settings of the bus with the id `name`, or the defaults if it is not listed."""
        return self.vehicles.get(name, _ANY_VEHICLE)


class Place(Section):
    """A depot's position, in WGS-84 degrees."""

    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=180)]


class RosterColumns(Section):
    """The `[charging.roster_columns]` settings: what a roster, or a table of assignments, calls its columns."""

    bus: str | None = None
    block: str | None = None
    date: str | None = None
    days: str | None = None
    departure: str | None = None
    arrival: str | None = None
    distance: str | None = None
    distance_unit: Literal["km", "mi", "m"] | None = None
    """By default km, or miles under a heading such as `distance_mi`."""
    route: str | None = None
    climb_m: str | None = None
    charger_kw: str | None = None


class Charging(Section):
    """The `[charging]` settings: where duties come from, and the limits within which charging is planned."""

    roster: Path | None = None
    roster_columns: RosterColumns = RosterColumns()
    gtfs: Path | None = None
    assignments: Path | None = None
    """Which bus runs which of the GTFS feed's blocks."""
    availability: Path | None = None
    """A table of the buses that are spare, in the workshop or retired."""
    trip_model: Path | None = None
    """A saved learner, to forecast the energy of drives."""
    session_model: Path | None = None
    """A saved learner, to say what each bus will take when it next plugs in."""
    depots: dict[str, Place] = Field(default_factory=dict)
    depot_run_km: Annotated[float, Field(ge=0, le=200)] = 5
    """Each way, for GTFS blocks where no depot has a position."""
    stop_chargers_kw: dict[str, Positive] = Field(default_factory=dict)
    """By GTFS stop or station, for the layovers between trips."""
    reserve_pct: Annotated[float, Field(ge=0, lt=100)] = 10
    max_soc_pct: Annotated[float, Field(gt=0, le=100)] = 100
    max_charge_kw: Positive = 100
    """For a vehicle that has no limit of its own."""
    efficiency: Annotated[float, Field(ge=0.5, le=1)] = 0.93
    """From the grid into the battery."""
    stale_after_s: Positive = 600
    dead_band_pct: Annotated[float, Field(ge=0, le=20)] = 1
    """A smaller change in SOC is no reason for a new request."""
    alert_lead_s: Positive = 7200
    """How long before a rostered bus must start charging someone is told that it has not."""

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
        """Return the most power that `vehicle` can draw at the depot: its own limit, or else the fleet's."""
        return vehicle.max_charge_kw or self.max_charge_kw

    def chargeable_kwh(self, vehicle: Vehicle, seconds: float) -> float:
        """Return the energy that reaches the battery of `vehicle` in `seconds` at full depot power.

        >>> Charging(max_charge_kw=100, efficiency=0.9).chargeable_kwh(Vehicle(), 1800)
        45.0
        """
        return self.charge_kw(vehicle) * self.efficiency * max(seconds, 0) / 3600

"""The layouts that are recognised by their headers, and the matching of a layout to a file."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from wattline.config import Column, Layout
from wattline.errors import WattlineError, did_you_mean
from wattline.tables import Table, plain_name
from wattline.telemetry.signals import COLUMN, CONVERSIONS, NAMES, SIGNALS

log = logging.getLogger(__name__)

ZTBUS = Layout(
    time="time_unix",
    vehicle_from_name=r"^B\d+|^[^.]+",
    signals={
        "power_kw": Column(column="electric_powerDemand", unit="W"),
        "speed_kmh": Column(column="odometry_vehicleSpeed", unit="m/s"),
        "traction_force_n": Column(column="traction_tractionForce"),
        "latitude": Column(column="gnss_latitude", unit="rad"),
        "longitude": Column(column="gnss_longitude", unit="rad"),
        "altitude_m": Column(column="gnss_altitude"),
        "heading_deg": Column(column="gnss_course", unit="rad"),
        "ambient_temp_c": Column(column="temperature_ambient", unit="K"),
        "passengers": Column(column="itcs_numberOfPassengers"),
        "route_id": Column(column="itcs_busRoute"),
    },
)

I3 = Layout(
    time="Time [s]",
    relative_time=True,
    vehicle_from_name=r"^[^.]+",
    signals={
        "speed_kmh": Column(column="Velocity [km/h]"),
        "accel_ms2": Column(column="Longitudinal Acceleration [m/s^2]"),
        "motor_torque_nm": Column(column="Motor Torque [Nm]"),
        "pack_voltage_v": Column(column="Battery Voltage [V]"),
        "pack_current_a": Column(column="Battery Current [A]", sign=-1),
        "soc_pct": Column(column="SoC [%]"),
        "altitude_m": Column(column="Elevation [m]"),
        "cabin_temp_c": Column(column="Cabin Temperature Sensor [°C]"),
        "ambient_temp_c": Column(column="Ambient Temperature [°C]"),
        "heating_kw": Column(column="Heating Power CAN [kW]"),
        "max_cell_temp_c": Column(column="max. Battery Temperature [°C]"),
    },
)

_KNOWN = (ZTBUS, I3)


@dataclass(frozen=True)
class Source:
    """A signal's column, and the line that takes its cells to the record's unit."""

    column: Column
    scale: float
    offset: float


@dataclass(frozen=True)
class Mapping:
    """A layout as it applies to one file."""

    layout: Layout
    sources: dict[str, Source]
    vehicle: str | None
    """The id of every row, where the file has no column for it."""

    def columns(self) -> list[str]:
        names = [self.layout.time, self.layout.vehicle_id]
        names += [source.column.column for source in self.sources.values()]
        return list(dict.fromkeys(map(plain_name, names)))


def _recognised(names: set[str]) -> Layout | None:
    for layout in _KNOWN:
        present = sum(plain_name(column.column) in names for column in layout.signals.values())
        if plain_name(layout.time) in names and present >= 2:
            return layout
    return None


def is_header(names: set[str], configured: Layout) -> bool:
    return plain_name(configured.time) in names or "time" in names or _recognised(names) is not None


def map_columns(table: Table, configured: Layout) -> Mapping:
    """The configured layout if the file has its time column, or else a known one."""
    names = set(map(plain_name, table.header))
    found = ", ".join(repr(name[:40]) for name in table.header[:12]) + (", ..." if len(table.header) > 12 else "")

    def missing(column: str, cure: str) -> WattlineError:
        hint = did_you_mean(column, table.header)
        return WattlineError(f"{table.name}: no column {column!r} among {found or 'none'}.{hint} {cure}")

    if {"tripid", "predictedkw"} <= names:
        raise WattlineError(f"{table.name}: this is a replay's output, not a recording.")
    layout = configured
    if plain_name(configured.time) not in names:
        known = _recognised(names)
        if known is None:
            raise missing(configured.time, "Name the time column in layout.time in a --config file.")
        shared = configured.model_fields_set & {"decimal", "vehicle_from_name", "vehicle_id"}
        layout = known.model_copy(update={name: getattr(configured, name) for name in shared})
    else:
        for signal, column in layout.signals.items():
            if plain_name(column.column) not in names:
                raise missing(column.column, f"Correct layout.signals.{signal}.")

    vehicle = None
    if plain_name(layout.vehicle_id) not in names:
        if layout.vehicle_from_name is None:
            raise missing(layout.vehicle_id, "Set layout.vehicle_id, or layout.vehicle_from_name = '^[^.]+'.")
        vehicle = _vehicle_from_name(table.name, layout.vehicle_from_name)

    columns = {name: Column(column=name) for name in NAMES} | layout.signals
    mapping = Mapping(layout, {name: _source(name, column) for name, column in columns.items()}, vehicle)
    if not any(plain_name(column.column) in names for column in columns.values()):
        raise WattlineError(
            f"{table.name}: none of its columns ({found}) is a known signal. "
            "Map them under [layout.signals] in a --config file."
        )
    if layout is configured and not layout.signals:
        for name in table.header:
            if name.strip() and plain_name(name) not in mapping.columns():
                log.warning("%s: ignoring the unknown column %r.%s", table.name, name, did_you_mean(name, NAMES))
    return mapping


def _vehicle_from_name(name: str, pattern: str) -> str:
    try:
        found = re.search(pattern, Path(name).name)
    except re.error as error:
        raise WattlineError(f"layout.vehicle_from_name: {error}.") from None
    if not found:
        raise WattlineError(f"{name}: layout.vehicle_from_name ({pattern}) finds nothing in this name.")
    return found[found.lastindex or 0]


def _source(name: str, column: Column) -> Source:
    if name not in COLUMN:
        raise WattlineError(f"layout.signals: {name!r} is not a signal.{did_you_mean(name, NAMES)}")
    unit = SIGNALS[COLUMN[name]].unit
    units = {unit: (1.0, 0.0), **CONVERSIONS.get(unit, {})}
    if column.unit is not None and column.unit not in units:
        raise WattlineError(f"layout.signals.{name}: unknown unit {column.unit!r}; use {' or '.join(units)}.")
    scale, offset = units[column.unit or unit]
    return Source(column, column.sign * scale, offset)

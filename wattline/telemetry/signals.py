"""The signals that a record may hold, with their physical limits."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Signal:
    """One field of the record: its unit, the range in which it is believed, and how it is resampled."""

    name: str
    unit: str
    low: float
    high: float
    hold_s: float = 0
    """A reading stays valid for this long, or for its usual reporting step if that is longer."""
    averaged: bool = True
    """A second takes the mean of its samples; otherwise the last."""


SIGNALS = (
    Signal("speed_kmh", "km/h", -40, 200, hold_s=2),
    Signal("accel_ms2", "m/s2", -12, 12),
    Signal("motor_torque_nm", "Nm", -30_000, 30_000),
    Signal("motor_speed_rpm", "rpm", -19_000, 19_000),
    Signal("traction_force_n", "N", -200_000, 200_000),
    Signal("pack_voltage_v", "V", 20, 1200, hold_s=60),
    Signal("pack_current_a", "A", -2000, 2000),
    Signal("power_kw", "kW", -1500, 1500),
    Signal("energy_kwh", "kWh", -1e8, 1e8, averaged=False),
    Signal("soc_pct", "%", 0, 100, hold_s=600, averaged=False),
    Signal("odometer_km", "km", 0, 5e6, averaged=False),
    Signal("latitude", "deg", -90, 90, averaged=False),
    Signal("longitude", "deg", -180, 180, averaged=False),
    Signal("altitude_m", "m", -450, 6000),
    Signal("heading_deg", "deg", -180, 360.5, averaged=False),
    Signal("cabin_temp_c", "degC", -50, 80, hold_s=600),
    Signal("ambient_temp_c", "degC", -60, 65, hold_s=600),
    Signal("heating_kw", "kW", 0, 150, hold_s=60),
    Signal("passengers", "", 0, 250, hold_s=600, averaged=False),
    Signal("max_cell_voltage_v", "V", 1, 5, hold_s=60),
    Signal("min_cell_voltage_v", "V", 1, 5, hold_s=60),
    Signal("max_cell_temp_c", "degC", -50, 120, hold_s=600),
    Signal("min_cell_temp_c", "degC", -50, 120, hold_s=600),
    Signal("controller_voltage_v", "V", 0, 1200),
    Signal("controller_current_a", "A", -2000, 2000),
    Signal("charging", "", 0, 1, hold_s=120, averaged=False),
    Signal("doors_open", "", 0, 1, hold_s=120, averaged=False),
    Signal("ignition", "", 0, 1, hold_s=600, averaged=False),
    # These three have any unit, since only trees take them.
    Signal("brake", "", -1e9, 1e9),
    Signal("spare_1", "", -1e9, 1e9, hold_s=60),
    Signal("spare_2", "", -1e9, 1e9, hold_s=60),
    # Held as the key of its name: see `Records.labels`.
    Signal("route_id", "", 0, math.inf, hold_s=300, averaged=False),
)

NAMES = tuple(signal.name for signal in SIGNALS)
COLUMN = {name: column for column, name in enumerate(NAMES)}
WIDTH = len(SIGNALS)

LOW = np.array([signal.low for signal in SIGNALS], dtype=float)
HIGH = np.array([signal.high for signal in SIGNALS], dtype=float)
HOLD_S = np.array([signal.hold_s for signal in SIGNALS], dtype=float)
AVERAGED = np.array([signal.averaged for signal in SIGNALS])

VOLTAGE, CURRENT, POWER = COLUMN["pack_voltage_v"], COLUMN["pack_current_a"], COLUMN["power_kw"]
LATITUDE, LONGITUDE = COLUMN["latitude"], COLUMN["longitude"]
CHARGING, ROUTE = COLUMN["charging"], COLUMN["route_id"]

METRES_PER_DEGREE = 111_195.0

# For each of the record's units: the other units that it can be read from, as (scale, offset).
CONVERSIONS: dict[str, dict[str, tuple[float, float]]] = {
    "km/h": {"m/s": (3.6, 0), "mph": (1.609344, 0)},
    "m/s2": {"g": (9.80665, 0)},
    "Nm": {"lbft": (1.3558179, 0)},
    "rpm": {"rad/s": (30 / math.pi, 0)},
    "N": {"kN": (1000, 0)},
    "V": {"mV": (1e-3, 0), "kV": (1000, 0)},
    "A": {"mA": (1e-3, 0)},
    "kW": {"W": (1e-3, 0)},
    "kWh": {"Wh": (1e-3, 0), "J": (1 / 3.6e6, 0), "MJ": (1 / 3.6, 0)},
    "%": {"fraction": (100, 0)},
    "km": {"m": (1e-3, 0), "mi": (1.609344, 0)},
    "deg": {"rad": (180 / math.pi, 0)},
    "m": {"ft": (0.3048, 0)},
    "degC": {"K": (1, -273.15), "degF": (5 / 9, -160 / 9)},
}

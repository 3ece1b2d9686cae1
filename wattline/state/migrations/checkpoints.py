"""Migrations of the engine's checkpoint."""

import io
import json
from itertools import product
from typing import Any

import numpy as np

from wattline.state.migrations.gaps import add_intervals

# Format 1 was a NumPy archive that named each field, but not the places within one. These are what they meant.
_SIGNALS = """speed_kmh accel_ms2 motor_torque_nm motor_speed_rpm traction_force_n pack_voltage_v pack_current_a
    power_kw energy_kwh soc_pct odometer_km latitude longitude altitude_m heading_deg cabin_temp_c ambient_temp_c
    heating_kw passengers max_cell_voltage_v min_cell_voltage_v max_cell_temp_c min_cell_temp_c controller_voltage_v
    controller_current_a charging route_id"""
_AXES = {
    "values value read_at cadence_s": [_SIGNALS],
    "live late holes segments estimates": ["first last"],
    "origin": ["source position"],
    "late_steps_s": ["last before_last"],
    "previous": ["speed_ms speed_change_ms2 motor_torque_nm traction_force_n motor_speed_rpm"],
    "energy_counter distance_counter": ["value read_at changed_at rate owed"],
    "anchor parked": ["latitude longitude"],
    "blocks": ["0 1 2 3 4 5 6", "seconds error predicted"],
    "sums": ["seconds noise deviation residual x y xx xy"],
    "weights": ["persistence gain minutes"],
    "ripening applied": ["persistence gain"],
    "misses ripening_misses log_width": ["driving regenerating standing"],
    "power force": ["weight x y xx xy"],
    "lowest highest": ["measured_kw pull speed_ms"],
    "totals": [
        """covered_s measured_s distance_km measured_kwh predicted_kwh physics_kwh traction_kwh regeneration_kwh
        standstill_kwh charging_kwh climb_m degree_s thermometer_s estimated_km estimated_kwh estimated_s"""
    ],
}
_KINDS = {"codes": "trip idle charging"}
# `had_estimate` was `estimated`, which now follows from a total.
_MEANINGS = {
    "kind": _KINDS,
    "successor_kind": _KINDS,
    "flags": {
        "bits": """no_power no_speed no_motor_speed no_torque no_traction_force no_cabin_temp no_ambient_temp no_grade
        late seen_in_training untrained from_counter from_soc had_estimate gap"""
    },
}
_RENAMED = {
    "adaptation": "correction",
    "symptoms": "residual_windows",
    "patience_s": "allowed_lateness_s",
    "lasting": "bias_kw",
    "latest": "latest_error_kw",
    "usual": "mean_predicted_kw",
    "ripening": "delayed",
    "ripening_misses": "delayed_misses",
    "route": "route_id",
}


def from_format_1(content: bytes) -> dict[str, Any]:
    """The archive `content` as a document of format 2, in which every column has a name."""
    with np.load(io.BytesIO(content)) as archive:
        tables = {_RENAMED.get(name, name): _named(archive[name]) for name in archive if name != "names"}
        add_intervals(tables)
        return json.loads(archive["names"].tobytes()) | {"tables": tables}


def _named(rows: Any) -> dict[str, Any]:
    axes_of = {field: axes for fields, axes in _AXES.items() for field in fields.split()}
    columns = {}
    for field, (dtype, offset) in rows.dtype.fields.items():
        meaning = {kind: names.split() for kind, names in _MEANINGS.get(field, {}).items()}
        for index, place in enumerate(product(*map(str.split, axes_of[field] if dtype.shape else ()))):
            name = ".".join([_RENAMED.get(field, field), *place])
            columns[name] = {"dtype": dtype.base.str, "offset": offset + index * dtype.base.itemsize, **meaning}
    return {"columns": columns, "row_bytes": rows.dtype.itemsize, "data": rows.tobytes()}

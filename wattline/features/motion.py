"""Whether a vehicle is moving, and whether energy that flows into it comes from a charger."""

from typing import Any

import numpy as np

from wattline.features.frame import INDEX
from wattline.kernels import Array, Row, helper
from wattline.telemetry.signals import CHARGING, POWER

MOVING_MS = 0.3

FIELDS: list[tuple[Any, ...]] = [("still_s", "f8"), ("inflow_s", "f8"), ("on_charge", "?")]

_SPEED, _RPM, _TORQUE, _FORCE, _MOVING, _ON_CHARGE, _STANDING = (
    INDEX[name]
    for name in (
        *("speed_ms", "motor_speed_rpm", "motor_torque_nm", "traction_force_n"),
        *("moving", "on_charge", "standing_s"),
    )
)
_INFLOW_KW = -2.0
_ONLY_DRIVING_KW = 45.0
_SETTLED_S = 3.0
_LONGEST_BRAKING_S = 60.0


@helper
def _evidence_of_motion(out: Array) -> float:
    """1 or 0, or NaN where no signal tells."""
    if not np.isnan(out[_SPEED]):
        return out[_SPEED] > MOVING_MS
    if not np.isnan(out[_RPM]):
        return abs(out[_RPM]) > 30
    if not np.isnan(out[_FORCE]):
        return abs(out[_FORCE]) > 200
    if not np.isnan(out[_TORQUE]):
        return abs(out[_TORQUE]) > 5
    return np.nan


@helper
def sense_motion(track: Row, second: Row, unbroken: bool, power_is_fresh: bool, speed_age_s: float, out: Array) -> None:
    """`speed_age_s` is the time since the speed was last read before this row, or 0 if it is derived."""
    evidence = _evidence_of_motion(out)
    if not unbroken:
        track.inflow_s = 0
    inflow = out[POWER] < (0 if track.on_charge else _INFLOW_KW)
    track.inflow_s = track.inflow_s + second.dt if inflow and evidence != 1 else 0
    outlasts_braking = track.inflow_s >= _LONGEST_BRAKING_S

    moving = evidence == 1
    if np.isnan(evidence):
        was_moving = track.still_s == 0 or out[POWER] > _ONLY_DRIVING_KW
        moving = was_moving and not outlasts_braking and out[CHARGING] != 1
    has_settled = not unbroken or (track.still_s > 0 and track.still_s + second.dt >= _SETTLED_S)
    if moving:
        track.still_s = 0
        track.value[CHARGING] = np.nan  # A flag that is sent rarely must not outlive the plug.
        track.on_charge = second.values[CHARGING] == 1 and out[POWER] < 0
    else:
        track.still_s += second.dt
        # A bus that has stood for a moment has nothing to regenerate. A held reading proves neither.
        surely_stands = evidence == 0 and has_settled and (not unbroken or speed_age_s <= max(second.dt, 5))
        is_sure = track.on_charge or outlasts_braking or (surely_stands and power_is_fresh)
        track.on_charge = out[CHARGING] == 1 or (inflow and is_sure)
    out[_MOVING], out[_ON_CHARGE], out[_STANDING] = moving, track.on_charge, track.still_s

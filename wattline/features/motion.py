"""Whether a vehicle is moving, and whether energy that flows into it comes from a charger."""

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import BY_SOC, INDEX
from wattline.state.kernels import Row, helper
from wattline.state.rows import Field
from wattline.telemetry.signals import CHARGING, POWER

MOVING_MS = 0.3
"""About 1 km/h, which is above the wander of a receiver and the resolution of a wheel sensor."""

FIELDS = (Field("still_s inflow_s quiet_s last_soc soc_steady_s soc_risen"), Field("on_charge", "?"))

_SPEED, _RPM, _TORQUE, _FORCE, _MOVING, _ON_CHARGE, _STANDING = (
    INDEX[name]
    for name in (
        *("speed_ms", "motor_speed_rpm", "motor_torque_nm", "traction_force_n"),
        *("moving", "on_charge", "standing_s"),
    )
)
_INFLOW_KW = -2.0
"""Beyond a current sensor's offset of a few amperes."""
_DRIVING_KW, _QUIET_S = 15.0, 180.0
"""With no sign of motion but the meter, a bus drives until its power has stayed below this for so long."""
_SOC_TIMEOUT_S, _SOC_CHARGE_PCT = 900.0, 1.5
"""A driven bus loses a point of SOC within this time, and braking never wins it two back."""
_SOURCE, _SOC = (INDEX[name] for name in ("energy_source", "soc_pct"))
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
def _follow_soc(track: Row, dt: float, unbroken: bool, out: Array) -> tuple[bool, bool]:
    """Has it just fallen? Is it rising by more than braking explains?"""
    fall_pct = track.last_soc - out[_SOC] if unbroken and not np.isnan(track.last_soc) else 0.0
    track.last_soc = out[_SOC]
    track.soc_steady_s = 0.0 if fall_pct else track.soc_steady_s + dt if unbroken else _SOC_TIMEOUT_S
    is_fresh = track.soc_steady_s < _SOC_TIMEOUT_S
    track.soc_risen = track.soc_risen - fall_pct if fall_pct <= 0 and is_fresh else 0.0
    return fall_pct > 0, track.soc_risen >= _SOC_CHARGE_PCT


@helper
def sense_motion(track: Row, second: Row, unbroken: bool, power_age_s: float, speed_age_s: float, out: Array) -> None:
    """Put `moving`, `on_charge` and `standing_s` into `out`.

    `power_age_s` is the time since power was read. `speed_age_s` is the time since the speed was last read before this
    row, or 0 if it is derived.
    """
    evidence = _evidence_of_motion(out)
    if not unbroken:
        track.inflow_s = 0
    inflow = out[POWER] < (0 if track.on_charge else _INFLOW_KW)
    track.inflow_s = track.inflow_s + second.dt if inflow and evidence != 1 else 0
    outlasts_braking = track.inflow_s >= _LONGEST_BRAKING_S

    track.quiet_s = track.quiet_s + second.dt if abs(out[POWER]) <= _DRIVING_KW else 0
    by_soc = out[_SOURCE] == BY_SOC
    soc_has_fallen, soc_is_rising = _follow_soc(track, second.dt, unbroken and by_soc, out)

    moving = evidence == 1
    if np.isnan(evidence):
        was_moving = (track.still_s == 0 and track.quiet_s < _QUIET_S) or out[POWER] > _DRIVING_KW
        if by_soc:
            was_moving = track.soc_steady_s < _SOC_TIMEOUT_S and not soc_is_rising
            was_moving = was_moving and (track.still_s == 0 or soc_has_fallen)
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
        is_sure = track.on_charge or outlasts_braking or (surely_stands and power_age_s < track.still_s)
        track.on_charge = out[CHARGING] == 1 or (inflow and is_sure) or soc_is_rising
    out[_MOVING], out[_ON_CHARGE], out[_STANDING] = moving, track.on_charge, track.still_s

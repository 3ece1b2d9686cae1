"""Physical models of pack power. Each is a sum of named terms, whose coefficients are fitted."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from wattline.features.rows import GRAVITY, Features
from wattline.kernels import Array

Effort = Literal["traction_force_n", "motor_torque_nm"] | None
"""The signal that says how hard the motor works, if there is one."""
Form = Literal["drivetrain", "paper"]

# A half-loaded 12 m bus. They set the shape of the road load; its size is fitted.
_MASS_KG = 15_000.0
_ROLLING = 0.009
_DRAG_N_PER_MS2 = 3.4

_HEATING_BELOW_C, _COOLING_ABOVE_C, _COMFORT_C = 16.0, 22.0, 21.0

TYPICAL_BUS = {"driving": 1 / 0.85, "braking": 0.6, "base": 4.0, "heating": 0.6, "cooling": 0.7}
"""Coefficients for a fleet that has not been measured yet."""

# These may take either sign. Every other term is a loss or a load, and can only cost energy.
_SIGNED = frozenset({"lag", "base"})
# A few hours see few temperatures, so these need evidence before they may move from zero.
_SHRUNK = frozenset({"heating", "cooling", "warming_up"})
_SHRINKAGE = 0.5


def add_drive(rows: Features, effort: Effort, knows_rpm: bool) -> None:
    """Add `pull`, its change, the speed that it acts at, and `wheel_kw`, their product."""
    speed = rows["speed_ms"]
    if effort == "traction_force_n":
        pull, change = rows[effort] / 1000, rows["force_change_n"] / 1000
    elif effort == "motor_torque_nm":
        pull, change = rows[effort] / 1000, rows["torque_change_nm"] / 1000
        if knows_rpm:
            speed = np.abs(rows["motor_speed_rpm"]) * (np.pi / 30)
    else:
        per_kg = rows["accel_ms2"] + GRAVITY * (rows["grade"] + _ROLLING)
        pull, change = (_MASS_KG * per_kg + _DRAG_N_PER_MS2 * speed**2) / 1000, np.zeros(len(speed))
    rows.update(pull=pull, pull_change=change, shaft_speed=speed, wheel_kw=pull * speed)


def _drivetrain(rows: Features, effort: Effort) -> Features:
    speed, wheel_kw, ambient = rows["speed_ms"], rows["wheel_kw"], rows["ambient_temp_c"]
    terms = {
        "driving": np.maximum(wheel_kw, 0),
        "braking": np.minimum(wheel_kw, 0),
        "friction": speed,
        "windage": speed**2,
        "base": np.ones(len(speed)),
        "heating": np.maximum(_HEATING_BELOW_C - ambient, 0),
        "cooling": np.maximum(ambient - _COOLING_ABOVE_C, 0),
        "warming_up": np.maximum(_COMFORT_C - rows["cabin_temp_c"], 0),
    }
    if effort:
        # Windings lose with the square of the torque, and the meter is never quite in step with the motor.
        terms |= {"windings": rows["pull"] ** 2, "lag": rows["pull_change"] * rows["shaft_speed"]}
    return terms


def _paper(rows: Features, effort: Effort) -> Features:
    """Eq. 14 as written. The gearing is part of the coefficients, and the two constants are one."""
    traction, accel = rows["pull"] * rows["speed_ms"], rows["accel_ms2"]
    return {
        "a1": np.abs(accel) * traction,
        "a2": accel**2 * traction,
        "a3": np.abs(rows["rpm_change"]) * (np.pi / 30) * traction,
        "air_conditioning": np.abs(rows["cabin_temp_c"] - rows["ambient_temp_c"]),
        "base": np.ones(len(accel)),
    }


_FORMS: dict[Form, Callable[[Features, Effort], Features]] = {"drivetrain": _drivetrain, "paper": _paper}


def power_kw(form: Form, effort: Effort, coefficients: dict[str, float], rows: Features) -> Array:
    terms = _FORMS[form](rows, effort)
    # Term by term: a matrix product would round differently for different batch sizes.
    return sum((value * terms[name] for name, value in coefficients.items()), np.zeros(len(rows["speed_ms"])))


def fit(form: Form, effort: Effort, rows: Features, measured_kw: Array) -> dict[str, float]:
    """Least squares, within the signs that physics allows."""
    from scipy.optimize import lsq_linear

    terms = {name: term for name, term in _FORMS[form](rows, effort).items() if name == "base" or np.ptp(term) > 0}
    matrix = np.column_stack(list(terms.values()))
    scale = np.sqrt((matrix**2).mean(axis=0))
    shrinkage = np.diag([np.sqrt(_SHRINKAGE * len(matrix)) * (name in _SHRUNK) for name in terms])
    lowest = [-np.inf if form == "paper" or name in _SIGNED else 0 for name in terms]
    target = np.append(measured_kw, np.zeros(len(terms)))
    solution = lsq_linear(np.vstack([matrix, shrinkage]) / scale, target, (lowest, np.inf), method="bvls").x
    return dict(zip(terms, (solution / scale).tolist(), strict=True))

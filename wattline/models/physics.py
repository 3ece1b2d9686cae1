"""Physical models of pack power. Each is a sum of named terms, whose coefficients are fitted.

The drivetrain form rises with the force at the wheels, and is convex in it, whatever the coefficients. So
more torque never costs less, and a climb and its descent never cost less than level road.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Literal

import numpy as np

from wattline.arrays import Array
from wattline.features.rows import Features, take
from wattline.models.roadload import RoadLoad

Effort = Literal["traction_force_n", "motor_torque_nm"] | None
"""The signal that says how hard the motor works, if there is one."""
EFFORTS: tuple[Effort, ...] = ("traction_force_n", "motor_torque_nm")
Form = Literal["drivetrain", "paper"]

_HEATING_BELOW_C, _COOLING_ABOVE_C, _CABIN_COLD_C, _CABIN_HOT_C = 16.0, 22.0, 21.0, 24.0
_COLD_START_S, _WARM_UP_S = 100.0, 300.0
_FULL_HEAT_K = 6.0
"""This much too cold, and a heater runs flat out."""

TYPICAL_BUS = {"wheels": 0.9, "driving_loss": 1 / 0.9 - 0.9, "base": 4.0, "heating": 0.5, "cooling": 0.5}
"""Coefficients for a fleet that has not been measured yet."""

# A few hours see few temperatures, so these start from a guess and need evidence to leave it. Each has the
# signal that it needs, and kW per kelvin for each kW of spread in power, which stands for the vehicle's size.
_GUESSES = {
    "heating": ("ambient_temp_c", 0.01),
    "cooling": ("ambient_temp_c", 0.01),
    "cold_cabin": ("cabin_temp_c", 0.01),
    "hot_cabin": ("cabin_temp_c", 0.0),
    "cold_start": ("ambient_temp_c", 0.0),
    "warming_up": ("cabin_temp_c", 0.01),
    "cooling_down": ("ambient_temp_c", 0.0),
}
_GUESS_WORTH_K = 0.7
"""A guess weighs as much as data that spreads over this many kelvin."""
_WILD_SHARE = 0.01
BRAKING_LIMIT = "braking_limit"
"""Among the coefficients: the most wheel power that the battery takes. Resistors burn the rest."""


def add_drive(rows: Features, effort: Effort, road: RoadLoad, by_rpm: bool) -> None:
    """Add `pull`, its change, and the speed that it acts at."""
    speed = rows["speed_ms"]
    if effort == "traction_force_n":
        pull, change = rows[effort] / 1000, rows["force_change_n"] / 1000
    elif effort == "motor_torque_nm":
        pull, change = rows[effort] / 1000, rows["torque_change_nm"] / 1000
        if by_rpm:
            speed = np.abs(rows["motor_speed_rpm"]) * (np.pi / 30)
    else:
        pull, change = road.motor_kn(rows), np.zeros(len(speed))
    rows.update(pull=pull, pull_change=change, shaft_speed=speed)


def _drivetrain(rows: Features) -> Features:
    speed, ambient, cabin = rows["speed_ms"], rows["ambient_temp_c"], rows["cabin_temp_c"]
    wheel_kw = rows["pull"] * rows["shaft_speed"]
    chill, heat = np.maximum(_HEATING_BELOW_C - ambient, 0), np.maximum(ambient - _COOLING_ABOVE_C, 0)
    cabin_chill, fresh = np.clip(_CABIN_COLD_C - cabin, 0, _FULL_HEAT_K), np.exp(rows["running_s"] / -_WARM_UP_S)
    return {
        "wheels": wheel_kw,
        "driving_loss": np.maximum(wheel_kw, 0),
        "windings": rows["pull"] ** 2,
        "lag": rows["pull_change"] * rows["shaft_speed"],  # The meter is never quite in step with the motor.
        "friction": speed,
        "windage": speed**2,
        "base": np.ones(len(speed)),
        "heating": chill,
        "cooling": heat,
        "cold_cabin": cabin_chill,
        "hot_cabin": np.maximum(cabin - _CABIN_HOT_C, 0),
        "cold_start": np.minimum(chill, _FULL_HEAT_K) * np.exp(rows["running_s"] / -_COLD_START_S),
        "warming_up": cabin_chill * fresh,
        "cooling_down": heat * fresh,
        "heater": rows["heating_kw"],
    }


def _paper(rows: Features) -> Features:
    """Eq. 14 as written. The gearing is part of the coefficients, and the two constants are one."""
    traction, accel = rows["pull"] * rows["speed_ms"], rows["accel_ms2"]
    return {
        "a1": np.abs(accel) * traction,
        "a2": accel**2 * traction,
        "a3": np.abs(rows["rpm_change"]) * (np.pi / 30) * traction,
        "air_conditioning": np.abs(rows["cabin_temp_c"] - rows["ambient_temp_c"]),
        "base": np.ones(len(accel)),
    }


TERMS = tuple(_drivetrain(defaultdict(lambda: np.zeros(1))))
_FORMS: dict[Form, Callable[[Features], Features]] = {"drivetrain": _drivetrain, "paper": _paper}


def power_kw(form: Form, coefficients: dict[str, float], rows: Features) -> Array:
    coefficients = dict(coefficients)
    if limit := coefficients.pop(BRAKING_LIMIT, None):
        rows = rows | {"pull": np.maximum(rows["pull"], -limit / np.maximum(rows["shaft_speed"], 1e-9))}
    if coefficients.get("windings"):
        # No controller regenerates harder than pays.
        best_pull = rows["shaft_speed"] * (-coefficients.get("wheels", 0) / (2 * coefficients["windings"]))
        rows = rows | {"pull": np.maximum(rows["pull"], best_pull)}
    terms = _FORMS[form](rows)
    # Term by term: a matrix product would round differently for different batch sizes.
    return sum((value * terms[name] for name, value in coefficients.items() if value), np.zeros(len(rows["pull"])))


def fit(form: Form, rows: Features, measured_kw: Array, signals: Collection[str]) -> dict[str, float]:
    """Least squares. `signals` are the inputs that the fleet has."""
    if form == "paper":
        terms = {name: term for name, term in _paper(rows).items() if name == "base" or np.ptp(term) > 0}
        return dict(
            zip(terms, np.linalg.lstsq(np.column_stack(list(terms.values())), measured_kw)[0].tolist(), strict=True)
        )
    coefficients = fit_condensed(lambda so_far: condensed(rows, measured_kw, so_far), signals)
    return coefficients | braking_limit(coefficients, rows, measured_kw)


def condensed(rows: Features, measured_kw: Array, so_far: dict[str, float]) -> Array:
    """The sums of products of `TERMS` and then power, which are all that least squares needs."""
    terms = _drivetrain(rows)
    matrix = np.column_stack([*(terms[name] for name in TERMS), measured_kw])
    if so_far:
        # A glitch in a sensor, or one strange morning, must not set a coefficient.
        error = np.abs(matrix @ [*(so_far.get(name, 0) for name in TERMS), -1]) + 1e-9
        matrix *= np.minimum(np.quantile(error, 1 - _WILD_SHARE) / error, 1)[:, None]
    return matrix.T @ matrix


def fit_condensed(condense: Callable[[dict[str, float]], Array], signals: Collection[str]) -> dict[str, float]:
    """The drivetrain's coefficients. `condense` may add up the sums of several depots."""
    from scipy.optimize import lsq_linear

    products, base = condense({}), TERMS.index("base")
    count, squares = products[base, base], np.diag(products) / products[base, base]
    variances = squares - (products[base] / count) ** 2
    guesses = {
        name: share * max(variances[-1], 0) ** 0.5 for name, (signal, share) in _GUESSES.items() if signal in signals
    }
    used = [at for at, name in enumerate(TERMS) if name in ("base", *guesses) or variances[at] > 1e-10 * squares[at]]
    names = [TERMS[at] for at in used]

    belief = np.diag([_GUESS_WORTH_K * count**0.5 * (name in guesses) for name in names])
    believed = np.column_stack([belief, belief @ [guesses.get(name, 0) for name in names]])
    lowest, coefficients = [-np.inf if name == "lag" else 0 for name in names], dict[str, float]()
    for _ in range(3):
        products = condense(coefficients) if coefficients else products
        system = np.vstack([_rows_with(products)[:, [*used, -1]], believed])
        scale = np.linalg.norm(system[:, :-1], axis=0)
        solution = lsq_linear(system[:, :-1] / scale, system[:, -1], (lowest, np.inf), method="bvls").x / scale
        coefficients = dict(zip(names, solution.tolist(), strict=True))
    return coefficients


def _rows_with(products: Array) -> Array:
    """A few rows that have these sums of products."""
    scale = np.sqrt(np.maximum(np.diag(products), 1e-300))
    sizes, directions = np.linalg.eigh(products / scale / scale[:, None])
    return np.sqrt(np.maximum(sizes, 0))[:, None] * directions.T * scale


def braking_limit(coefficients: dict[str, float], rows: Features, measured_kw: Array) -> dict[str, float]:
    """The limit that best explains the hardest braking, if any explains it much better than none."""
    wheel_kw = rows["pull"] * rows["shaft_speed"]
    hardest = np.flatnonzero(wheel_kw < min(np.quantile(wheel_kw, 0.02), 0))
    if len(hardest) < 50:
        return {}
    part = take(rows, hardest)
    errors = {
        limit: np.mean(
            (power_kw("drivetrain", coefficients | {BRAKING_LIMIT: limit}, part) - measured_kw[hardest]) ** 2
        )
        for limit in (0.0, *np.quantile(-wheel_kw[hardest], np.linspace(0, 0.96, 25)).tolist())
    }
    best = min(errors, key=errors.__getitem__)
    return {BRAKING_LIMIT: best} if errors[best] < 0.8 * errors[0.0] else {}

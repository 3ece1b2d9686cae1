"""Physical models of pack power. Each is a sum of named terms, whose coefficients are fitted.

The drivetrain form rises with the force at the wheels, and is convex in it, whatever the coefficients. So
more torque never costs less, and a climb and its descent never cost less than level road.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Literal

import numpy as np

from wattline.arrays import Array
from wattline.features.motion import MOVING_MS
from wattline.features.rows import Features, take
from wattline.models.roadload import RoadLoad

Effort = Literal["traction_force_n", "motor_torque_nm"] | None
"""The signal that says how hard the motor works, if there is one."""
EFFORTS: tuple[Effort, ...] = ("traction_force_n", "motor_torque_nm")
Form = Literal["drivetrain", "paper"]

_HEATING_BELOW_C, _COOLING_ABOVE_C, _CABIN_COLD_C, _CABIN_HOT_C = 16.0, 22.0, 21.0, 24.0
"""Outside and cabin temperatures at which heating and cooling start. Chosen as usual thermostat settings."""
_COLD_START_S, _WARM_UP_S = 100.0, 300.0
"""Time constants of the extra load after switching on. Chosen; only the loads' sizes are fitted."""
_FULL_HEAT_K = 6.0
"""Chosen: this far below its setting, a heater runs at full power."""

TYPICAL_BUS = {"wheels": 0.9, "driving_loss": 1 / 0.9 - 0.9, "base": 4.0, "heating": 0.5, "cooling": 0.5}
"""Round figures for a 12 m bus that has not been measured: 90% efficient either way, with 4 kW of auxiliaries."""

# A few hours see few temperatures, so these start from a prior and need evidence to leave it. Each has the
# signal that it needs, and kW per kelvin for each kW of spread in power, which stands for the vehicle's size.
# The values are guesses at the order of size: 0.01 gives a 12 m bus about 0.5 kW per kelvin.
_PRIORS = {
    "heating": ("ambient_temp_c", 0.01),
    "cooling": ("ambient_temp_c", 0.01),
    "cold_cabin": ("cabin_temp_c", 0.01),
    "hot_cabin": ("cabin_temp_c", 0.0),
    "cold_start": ("ambient_temp_c", 0.0),
    "warming_up": ("cabin_temp_c", 0.01),
    "cooling_down": ("ambient_temp_c", 0.0),
}
_PRIOR_WEIGHT_K = 0.7
"""Chosen: a prior weighs as much as data whose temperature has this standard deviation."""
_OUTLIER_SHARE = 0.01
"""Of the rows: those with the largest errors, which are weighted down. Chosen to catch glitches alone."""
BRAKING_LIMIT = "braking_limit"
"""Among the coefficients: the most wheel power that the battery takes. Resistors burn the rest."""


def add_drive(rows: Features, effort: Effort, road: RoadLoad, by_rpm: bool) -> None:
    """Add to `rows` the motor's effort (`pull`, in kN or kNm), its change, and the `shaft_speed` that it acts at.

    Args:
        rows: Features with no blanks.
        effort: The signal to take the effort from.
        road: Gives the effort where `effort` is None.
        by_rpm: Torque acts at the motor's speed, and not at the road speed.
    """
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
        "moving": (rows["speed_ms"] > MOVING_MS) * 1.0,  # The inverter and the steering pump.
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
"""The names of the drivetrain form's terms."""
_AUXILIARY_TERMS = frozenset({*TERMS[TERMS.index("base") :], "air_conditioning"})
_FORMS: dict[Form, Callable[[Features], Features]] = {"drivetrain": _drivetrain, "paper": _paper}


def power_kw(form: Form, coefficients: dict[str, float], rows: Features) -> Array:
    """Pack power for `rows`, which `add_drive` has completed, by a `form` and its `coefficients` by name.

    >>> rows = defaultdict(lambda: np.zeros(1), pull=np.array([5.0]), shaft_speed=np.array([10.0]))
    >>> power_kw("drivetrain", {"wheels": 1.1, "base": 4}, rows).round(1).tolist()
    [59.0]
    """
    traction_kw, auxiliary_kw = parts_kw(form, coefficients, rows)
    return traction_kw + auxiliary_kw


def parts_kw(form: Form, coefficients: dict[str, float], rows: Features) -> tuple[Array, Array]:
    """The two parts of `power_kw`, for the same arguments: what the drivetrain draws, and what the auxiliaries do."""
    coefficients = dict(coefficients)
    if limit := coefficients.pop(BRAKING_LIMIT, None):
        rows = rows | {"pull": np.maximum(rows["pull"], -limit / np.maximum(rows["shaft_speed"], 1e-9))}
    if coefficients.get("windings"):
        # No controller regenerates harder than pays.
        best_pull = rows["shaft_speed"] * (-coefficients.get("wheels", 0) / (2 * coefficients["windings"]))
        rows = rows | {"pull": np.maximum(rows["pull"], best_pull)}
    terms, parts = _FORMS[form](rows), np.zeros((2, len(rows["pull"])))
    # Term by term: a matrix product would round differently for different batch sizes.
    for name, value in coefficients.items():
        if value:
            parts[int(name in _AUXILIARY_TERMS)] += value * terms[name]
    return parts[0], parts[1]


def fit(form: Form, rows: Features, measured_kw: Array, signals: Collection[str]) -> dict[str, float]:
    """The coefficients of a `form` by name, by least squares of `measured_kw` on `rows`.

    `signals` are the inputs that the fleet has, which decide the terms that get a prior.
    """
    if form == "paper":
        terms = {name: term for name, term in _paper(rows).items() if name == "base" or np.ptp(term) > 0}
        return dict(
            zip(terms, np.linalg.lstsq(np.column_stack(list(terms.values())), measured_kw)[0].tolist(), strict=True)
        )
    coefficients = fit_from_sums(lambda so_far: sums_of_products(rows, measured_kw, so_far), signals)
    return coefficients | braking_limit(coefficients, rows, measured_kw)


def sums_of_products(rows: Features, measured_kw: Array, so_far: dict[str, float]) -> Array:
    """The Gram matrix of `TERMS` on `rows` and then `measured_kw`, which is all that least squares needs.

    If there are coefficients `so_far`, the rows that they fit worst are weighted down.
    """
    terms = _drivetrain(rows)
    matrix = np.column_stack([*(terms[name] for name in TERMS), measured_kw])
    if so_far:
        # A glitch in a sensor, or one strange morning, must not set a coefficient.
        error = np.abs(matrix @ [*(so_far.get(name, 0) for name in TERMS), -1]) + 1e-9
        matrix *= np.minimum(np.quantile(error, 1 - _OUTLIER_SHARE) / error, 1)[:, None]
    return matrix.T @ matrix


def fit_from_sums(sum_products: Callable[[dict[str, float]], Array], signals: Collection[str]) -> dict[str, float]:
    """Fit the drivetrain form by iteratively reweighted least squares, with each coefficient's physical sign.

    Args:
        sum_products: Gives `sums_of_products` for the coefficients so far. It may add up those of several depots.
        signals: The inputs that the fleet has.

    Returns:
        The coefficients, by name.
    """
    from scipy.optimize import lsq_linear

    products, base = sum_products({}), TERMS.index("base")
    count, squares = products[base, base], np.diag(products) / products[base, base]
    variances = squares - (products[base] / count) ** 2
    priors = {
        name: share * max(variances[-1], 0) ** 0.5 for name, (signal, share) in _PRIORS.items() if signal in signals
    }
    if "heating_kw" in signals:
        # The heater's own power leaves nothing for a guess at it.
        priors |= dict.fromkeys(priors.keys() & {"heating", "cold_cabin", "warming_up"}, 0.0)
    used = [at for at, name in enumerate(TERMS) if name in ("base", *priors) or variances[at] > 1e-10 * squares[at]]
    names = [TERMS[at] for at in used]

    prior_weights = np.diag([_PRIOR_WEIGHT_K * count**0.5 * (name in priors) for name in names])
    prior_rows = np.column_stack([prior_weights, prior_weights @ [priors.get(name, 0) for name in names]])
    lowest, coefficients = [-np.inf if name == "lag" else 0 for name in names], dict[str, float]()
    for _ in range(3):
        products = sum_products(coefficients) if coefficients else products
        system = np.vstack([_rows_with(products)[:, [*used, -1]], prior_rows])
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
    """A `BRAKING_LIMIT` to add to `coefficients`, fitted to `measured_kw` in the 2% of `rows` that brake hardest.

    The result is empty unless a limit takes a fifth off their squared error.
    """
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

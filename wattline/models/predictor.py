"""Scoring seconds with whichever signals they have."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.features.rows import Features, operating_mode, otherwise, parking
from wattline.models import physics
from wattline.models.forest import Forest
from wattline.models.learners import PUBLISHED
from wattline.models.network import Network
from wattline.models.roadload import RoadLoad
from wattline.schemas.flags import Flag

_ROWS_WORTH_A_THREAD = 12_000
"""Chosen so that a thread's work takes milliseconds, which far outweighs starting it."""
MODELS = ("predicted", "physics", *PUBLISHED)
PARKED_S = 900.0
"""Chosen: a bus that has stood for this long is past most layovers, and may have been switched off."""

# What a missing input is taken to be in a fleet that never had it.
NEUTRAL = {"speed_ms": 5.0, "cabin_temp_c": 21.0, "ambient_temp_c": 19.0}
"""Stand-ins for inputs that a fleet never had: a town speed, and temperatures that need no heating or cooling."""
FLAG_FOR_MISSING = {
    "speed_ms": Flag.no_speed,
    "motor_speed_rpm": Flag.no_motor_speed,
    "motor_torque_nm": Flag.no_torque,
    "traction_force_n": Flag.no_traction_force,
    "cabin_temp_c": Flag.no_cabin_temp,
    "ambient_temp_c": Flag.no_ambient_temp,
    "grade": Flag.no_grade,
}
_ELECTRIC_BRAKING_MS2 = 0.4
"""Chosen low, so that gentler braking than this is surely the motor's alone."""
_ROLLING_MS = 2.0
"""Chosen: below this speed, the friction brakes may be stopping or holding the bus."""
_UNFITTED_MARGINS_KW = {"driving": (-60, 60), "regenerating": (-60, 60), "standing": (-15, 15)}
"""Wide guesses for a 12 m bus. The online correction narrows them."""
_UNFITTED_NOISE = {"load": 0.3, "gain": 0.2, "drag": 0.3}
"""Wide guesses, so that a model that was never validated raises few alarms."""


class Inputs(msgspec.Struct):
    """What the fleet's inputs were like in training, from which missing ones are imputed."""

    typical: dict[str, float] = {}
    """A stand-in value for each input that the fleet has."""
    rpm_per_ms: float | None = None
    """Motor speed for each m/s of road speed."""
    by_rpm: bool = True
    """Torque acts at the motor's own speed. A fleet that lacks it has its gearing in the coefficients."""
    road: RoadLoad = RoadLoad()

    def suffice(self, rows: Features, effort: physics.Effort) -> Array:
        """A mask of the `rows` that have what the stage driven by `effort` needs."""
        if effort is None:
            return np.ones(len(rows["speed_ms"]), bool)
        needs_rpm = effort == "motor_torque_nm" and self.by_rpm and not self.rpm_per_ms
        return np.isfinite(rows[effort] + rows["motor_speed_rpm"] if needs_rpm else rows[effort])

    def filled(self, rows: Features, effort: physics.Effort) -> Features:
        """A copy of `rows` with every blank imputed, and with the columns that follow for this `effort`.

        Those are the drive's, `mode`, `kinetic_kw_per_tonne`, and the `off` and `parked_s` of `parking`.
        """
        rows, (off, parked_s) = dict(rows), parking(rows)
        if self.rpm_per_ms:
            rows["speed_ms"] = otherwise(rows["speed_ms"], np.abs(rows["motor_speed_rpm"]) / self.rpm_per_ms)
            rows["motor_speed_rpm"] = otherwise(rows["motor_speed_rpm"], rows["speed_ms"] * self.rpm_per_ms)
        rows = {
            name: otherwise(values, self.typical.get(name, NEUTRAL.get(name, 0.0))) for name, values in rows.items()
        }
        physics.add_drive(rows, effort, self.road, self.by_rpm)
        rows["mode"] = operating_mode(rows["speed_ms"], rows["pull"])
        centred_ms2 = (rows["speed_change_ms2"] + rows["accel_ahead_1s_ms2"]) / 2
        return rows | {"kinetic_kw_per_tonne": rows["speed_ms"] * centred_ms2, "off": off, "parked_s": parked_s}

    def road_kn(self, filled: Features) -> Array:
        """The force that the motion in `filled` rows calls for, where the motor alone supplies it; elsewhere NaN."""
        needed_ms2 = self.road.needed_ms2(filled)
        by_motor = (needed_ms2 > -_ELECTRIC_BRAKING_MS2) & (filled["speed_ms"] > _ROLLING_MS)
        return np.where(by_motor, self.road.loaded_tonnes(filled) * needed_ms2, np.nan)


class Calibration(msgspec.Struct):
    """How large a model's errors were in validation. The defaults are wide guesses, for one that was never fitted.

    >>> Calibration(margins_kw={"standing": (-1, 2)}).margins_kw
    {'driving': (-60, 60), 'regenerating': (-60, 60), 'standing': (-1, 2)}
    """

    margins_kw: dict[str, tuple[float, float]] = {}
    """By operating mode: the 2.5th and 97.5th percentiles of the error."""
    usual_kw: float = 25.0
    """The mean power in service, which a fault's size is a percentage of."""
    minute_noise_kw: float = 3.0
    """The spread of a minute's mean error."""
    symptom_noise: dict[str, float] = {}
    """By symptom of drift: its spread, as a share."""
    load_alike_windows: float | None = None
    """How many windows in a row share one error of load, if there were enough to tell."""
    bias_lasts: bool = False
    """Whether the mean error of the last minutes foretold that of the next."""
    most_auxiliary_kw: float | None = None
    """The highest load that the physics expected in training. Beyond it, heating and cooling are a guess."""

    def __post_init__(self) -> None:
        self.margins_kw = {mode: self.margins_kw.get(mode, default) for mode, default in _UNFITTED_MARGINS_KW.items()}
        self.symptom_noise = {name: self.symptom_noise.get(name, default) for name, default in _UNFITTED_NOISE.items()}


class Stage(msgspec.Struct):
    """The model for seconds that have one effort signal, or none."""

    effort: physics.Effort
    form: physics.Form
    coefficients: dict[str, float]
    """Of the physics, by the name of the term."""
    features: list[str] = []
    """The names of the inputs of its trees or network, in the order in which those take them."""
    on_physics: bool = True
    """The trees predict the residual of the physics, and not power itself."""
    gearing: float | None = None
    """Road load in kN for each thousand of the effort signal."""
    calibration: Calibration = msgspec.field(default_factory=Calibration)
    network: Network | None = None
    """Takes the features in place of trees. A federation makes one, since trees cannot be averaged."""
    limits_kw: tuple[float, float] | None = None
    """The least and the most power that it predicts."""
    parked_after_s: float | None = None
    """A bus that has stood for this long is parked. With None, being parked or switched off changes nothing."""
    parked_share: float = 0
    """What a parked bus draws, as a share of what it would if it were in service."""

    @property
    def name(self) -> str:
        """Its effort signal, or `road_load`."""
        return self.effort or "road_load"


@dataclass
class Prediction:
    """Columns with a row for each second, by name: `prediction["physics_kw"]`."""

    columns: dict[str, Array]

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    @classmethod
    def merged(cls, parts: list[tuple[Array, Self]]) -> Self:
        """One prediction in row order, from `parts` that each hold some rows' indices and their prediction."""
        if len(parts) == 1:
            return parts[0][1]
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        return cls({name: np.concatenate([part[name] for _, part in parts])[order] for name in parts[0][1].columns})


def score_stage(stage: Stage, forests: dict[str, Forest], blend: dict[str, float], rows: Features) -> dict[str, Array]:
    """Predict power with one stage.

    Args:
        stage: The physics, and the names of the features.
        forests: Its trees, by learner.
        blend: Each learner's share of `predicted`.
        rows: Features that `Inputs.filled` has prepared for this stage.

    Returns:
        kW by each of `MODELS`, where a learner with no trees repeats the physics; and two parts of that power,
        `expected_auxiliary` and `traction`.
    """
    traction_kw, auxiliary_kw = physics.parts_kw(stage.form, stage.coefficients, rows)
    physics_kw = traction_kw + auxiliary_kw
    columns = np.array([rows[name] for name in stage.features])
    kw = dict.fromkeys((*MODELS, *blend), physics_kw)
    kw |= {name: _on_every_core(forest, columns) + physics_kw * stage.on_physics for name, forest in forests.items()}
    if stage.network:
        kw["mlp"] = physics_kw + stage.network.predict(columns.T)
    kw["predicted"] = sum((share * kw[name] for name, share in blend.items()), np.zeros(len(physics_kw)))
    kw = {name: kw[name].clip(*stage.limits_kw) if stage.limits_kw else kw[name] for name in MODELS}
    kw["expected_auxiliary"] = auxiliary_kw
    kw["traction"] = kw["physics" if stage.on_physics else "predicted"] - auxiliary_kw
    if stage.parked_after_s is None:
        return kw
    share = np.where(rows["parked_s"] > stage.parked_after_s, stage.parked_share, ~rows["off"])
    return {name: share * values for name, values in kw.items()}


def _on_every_core(forest: Forest, columns: Array) -> Array:
    """Score with a thread for each core, unless the batch is too small to be worth a second one."""
    if (count := min(columns.shape[1] // _ROWS_WORTH_A_THREAD, os.cpu_count() or 1)) < 2:
        return forest.predict(columns)
    with ThreadPoolExecutor(count) as pool:
        return np.concatenate(list(pool.map(forest.predict, np.array_split(columns, count, axis=1))))


def forces(inputs: Inputs, stage: Stage, filled: Features) -> dict[str, Array]:
    """What drift detection needs of `filled` rows, besides power and speed.

    That is `pull`, the force `motor_kn` that the `stage`'s gearing makes of it, and `excess_kn` over the road load in
    `inputs`. Each is NaN where it is unknown.
    """
    if stage.gearing is None:
        unknown = np.full(len(filled["pull"]), np.nan)
        return {"pull": filled["pull"] if stage.effort else unknown, "motor_kn": unknown, "excess_kn": unknown}
    motor_kn = stage.gearing * filled["pull"]
    return {"pull": filled["pull"], "motor_kn": motor_kn, "excess_kn": motor_kn - inputs.road_kn(filled)}


@dataclass
class Predictor:
    """Scores each second with the best stage whose signals it has."""

    inputs: Inputs
    stages: list[Stage]
    """Best first. The last needs no effort signal."""
    forests: dict[str, dict[str, Forest]]
    """By stage, then by learner. A stage that had too little data has none, and is physics alone."""
    blend: dict[str, float]

    def prepare(self) -> None:
        """Build the forests' tables now, and not on the first second that needs them."""
        for forests in self.forests.values():
            for forest in forests.values():
                forest.predict(np.zeros((forest.features, 1)))
        for network in filter(None, (stage.network for stage in self.stages)):
            network.predict(np.zeros((1, network.sizes[0])))

    def score(self, stage: Stage, filled: Features) -> dict[str, Array]:
        """The columns of `score_stage`, from one `stage`, for rows that were `filled` for it."""
        return score_stage(stage, self.forests.get(stage.name, {}), self.blend, filled)

    def predict(self, rows: Features) -> Prediction:
        """For feature `rows`: power by each model, `mode`, `flags`, `stage` (an index), and the columns of `forces`."""
        parts, waiting = [], np.ones(len(rows["speed_ms"]), bool)
        for index, stage in enumerate(self.stages):
            mine = waiting & self.inputs.suffice(rows, stage.effort)
            waiting = waiting & ~mine
            if not mine.any():
                continue
            filled = self.inputs.filled(rows if mine.all() else {name: rows[name][mine] for name in rows}, stage.effort)
            columns = {f"{name}_kw": values for name, values in self.score(stage, filled).items()}
            columns |= forces(self.inputs, stage, filled)
            columns |= {"mode": filled["mode"], "stage": np.full(len(filled["mode"]), index)}
            parts.append((np.flatnonzero(mine), Prediction(columns)))
        prediction = Prediction.merged(parts)
        flags = np.zeros(len(waiting), np.int64)
        for name, flag in FLAG_FOR_MISSING.items():
            if name in self.inputs.typical:
                flags |= np.isnan(rows[name]) * flag.value
        prediction.columns["flags"] = flags
        if "grade" in self.inputs.typical:
            prediction["excess_kn"][np.isnan(rows["grade"])] = np.nan
        return prediction

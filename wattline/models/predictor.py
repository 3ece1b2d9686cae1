"""Scoring seconds with whichever signals they have."""

from dataclasses import dataclass

import msgspec
import numpy as np

from wattline.features.rows import Features, operating_mode, otherwise
from wattline.flags import Flag
from wattline.kernels import Array
from wattline.models import physics
from wattline.models.boosting import LEARNERS
from wattline.models.forest import Forest

MODELS = ("predicted", "physics", *LEARNERS)

# What a missing input is taken to be in a fleet that never had it.
NEUTRAL = {"speed_ms": 5.0, "cabin_temp_c": 21.0, "ambient_temp_c": 19.0}
FLAG_FOR_MISSING = {
    "speed_ms": Flag.no_speed,
    "motor_speed_rpm": Flag.no_motor_speed,
    "motor_torque_nm": Flag.no_torque,
    "traction_force_n": Flag.no_traction_force,
    "cabin_temp_c": Flag.no_cabin_temp,
    "ambient_temp_c": Flag.no_ambient_temp,
    "grade": Flag.no_grade,
}


class Inputs(msgspec.Struct):
    """What the fleet's inputs were like in training, for standing in for one that goes missing."""

    typical: dict[str, float] = {}
    """For each input that the fleet has."""
    rpm_per_ms: float | None = None

    def filled(self, rows: Features, effort: physics.Effort) -> Features:
        rows = dict(rows)
        if self.rpm_per_ms:
            rows["speed_ms"] = otherwise(rows["speed_ms"], np.abs(rows["motor_speed_rpm"]) / self.rpm_per_ms)
            rows["motor_speed_rpm"] = otherwise(rows["motor_speed_rpm"], rows["speed_ms"] * self.rpm_per_ms)
        rows = {
            name: otherwise(values, self.typical.get(name, NEUTRAL.get(name, 0.0))) for name, values in rows.items()
        }
        physics.add_drive(rows, effort, "motor_speed_rpm" in self.typical)
        rows["mode"] = operating_mode(rows["speed_ms"], rows["pull"])
        return rows


class Stage(msgspec.Struct):
    """The model for seconds that have one effort signal, or none."""

    effort: physics.Effort
    form: physics.Form
    coefficients: dict[str, float]
    features: list[str]
    on_physics: bool
    margins_kw: list[tuple[float, float]]
    """By operating mode: the 2.5th and 97.5th percentiles of the error in validation."""
    minute_noise_kw: float
    """The spread of a minute's mean error in validation, which drift is judged against."""

    @property
    def name(self) -> str:
        return self.effort or "road_load"


@dataclass
class Prediction:
    kw: dict[str, Array]
    """For each of `MODELS`, and `lower` and `upper`."""
    mode: Array
    noise_kw: Array
    flags: Array

    @classmethod
    def empty(cls, count: int) -> "Prediction":
        kw = {name: np.empty(count) for name in (*MODELS, "lower", "upper")}
        return cls(kw, np.empty(count, np.int64), np.empty(count), np.zeros(count, np.int64))

    def put(self, rows: Array, part: "Prediction") -> None:
        for name, values in part.kw.items():
            self.kw[name][rows] = values
        self.mode[rows], self.noise_kw[rows], self.flags[rows] = part.mode, part.noise_kw, part.flags


def score_stage(stage: Stage, forests: dict[str, Forest], blend: dict[str, float], rows: Features) -> Prediction:
    """Score rows that `Inputs.filled` has prepared for this stage."""
    physics_kw = physics.power_kw(stage.form, stage.effort, stage.coefficients, rows)
    columns = np.array([rows[name] for name in stage.features])
    kw = {"physics": physics_kw}
    for name in LEARNERS:
        kw[name] = forests[name].predict(columns) + physics_kw * stage.on_physics if forests else physics_kw
    kw["predicted"] = sum((share * kw[name] for name, share in blend.items()), np.zeros(len(physics_kw)))
    below, above = np.array(stage.margins_kw)[rows["mode"]].T
    kw["lower"], kw["upper"] = kw["predicted"] + below, kw["predicted"] + above
    count = len(physics_kw)
    return Prediction(kw, rows["mode"], np.full(count, stage.minute_noise_kw), np.zeros(count, np.int64))


@dataclass
class Predictor:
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

    def predict(self, rows: Features) -> Prediction:
        count = len(rows["speed_ms"])
        prediction, waiting = Prediction.empty(count), np.ones(count, bool)
        for stage in self.stages:
            mine = waiting & np.isfinite(rows[stage.effort]) if stage.effort else waiting
            waiting = waiting & ~mine
            if not mine.any():
                continue
            whole = mine.all()
            filled = self.inputs.filled(rows if whole else {name: rows[name][mine] for name in rows}, stage.effort)
            part = score_stage(stage, self.forests.get(stage.name, {}), self.blend, filled)
            if whole:
                prediction = part
            else:
                prediction.put(mine, part)
        for name, flag in FLAG_FOR_MISSING.items():
            if name in self.inputs.typical:
                prediction.flags |= np.isnan(rows[name]) * flag.value
        return prediction

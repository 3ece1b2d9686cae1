"""A federated power model: physics from each depot's sums of products, and an averaged MLP on its residual."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from msgspec.structs import astuple

from wattline.arrays import Array
from wattline.config import Fleet
from wattline.errors import WattlineError
from wattline.features.calendar import CALENDAR_FEATURES, Calendar, read_weather
from wattline.features.frame import Frame
from wattline.features.rows import OPTIONAL_SIGNALS, Features, feature_rows, take
from wattline.models import physics, roadload
from wattline.models.bundle import Bundle, Manifest
from wattline.models.calibrating import calibrate
from wattline.models.fitting import gearing_of, limits_of, physics_residual_kw
from wattline.models.groundwork import MIN_ROWS, describe
from wattline.models.learners.contract import Samples
from wattline.models.learners.descent import Trainer
from wattline.models.network import Network
from wattline.models.predictor import PARKED_S, Calibration, Inputs, Stage, forces, score_stage
from wattline.models.recipes import RECIPES
from wattline.models.stopping import Stopping
from wattline.models.training import efforts
from wattline.models.training_sample import between, usable_part
from wattline.study.federated.averaging import Candidate, average
from wattline.study.federated.client import TRAINING_ENDS, VALIDATION_ENDS, Client, Errors
from wattline.study.federated.client_pool import ClientPool, answers

TASK = "power"
_BLEND = {"mlp": 1.0}
_FEATURES = [name for name in RECIPES["default"].features if name not in CALENDAR_FEATURES]
_RANGE_SDS = 3
"""Standard deviations, by the usual rule. The network's inputs are clipped there, and physics alone extrapolates."""
_BLOCKS, _VALIDATION_ONE_IN = 64, 8
"""One block in eight of the training rows is held out for early stopping. Chosen to sample all through them."""
_TRAINING, _VALIDATION, _TEST = range(3)
"""The parts of a depot's rows."""


class DepotClient(Client):
    """A depot's recordings: the `frame`, its feature `rows`, and each row's `part` of the split."""

    hidden = (32, 32)

    def __init__(self, name: str, frame: Frame, rows: Features, part: Array) -> None:
        super().__init__(name, TASK)
        self._frame, self._rows, self._part = frame, rows, part

    @classmethod
    def of(cls, name: str, frame: Frame, fleet: Fleet, stretches: Frame | None = None) -> Self:
        """The depot with this `name` and `frame`, on the calendar of `fleet`.

        If the frame is a sample of single seconds, it validates on whole `stretches`, as calibration needs.
        No slope grid is used, since one would give the depot's routes away.
        """
        frame = usable_part(frame)
        if len(frame) * TRAINING_ENDS < MIN_ROWS:
            raise WattlineError(
                f"{name}: has {len(frame)} readings of power, and needs {MIN_ROWS / TRAINING_ENDS:.0f}."
            )
        calendar = Calendar(fleet.zone, fleet.holidays, read_weather(fleet.weather))
        part = np.searchsorted([TRAINING_ENDS, VALIDATION_ENDS], np.arange(len(frame)) / len(frame), "right")
        if stretches is not None:
            held_out = between(stretches, *frame.time[part == _VALIDATION][[0, -1]])
            if len(held_out := held_out.take(np.isin(held_out.slot, frame.slot))) >= MIN_ROWS:
                parts = [frame.take(part == _TRAINING), held_out, frame.take(part == _TEST)]
                frame, part = Frame.concat(parts), np.repeat([_TRAINING, _VALIDATION, _TEST], list(map(len, parts)))
        return cls(name, frame, feature_rows(frame, None, calendar, OPTIONAL_SIGNALS), part)

    @classmethod
    def pooled(cls, depots: list[Self]) -> Self:
        """One client with the rows of all these `depots`, each row in the same part as before."""
        rows = {name: np.concatenate([depot._rows[name] for depot in depots]) for name in depots[0]._rows}
        frame, part = Frame.concat([depot._frame for depot in depots]), np.concatenate([one._part for one in depots])
        return cls("pooled", frame, rows, part)

    @property
    def rows(self) -> int:
        """How many rows it trains on."""
        return int((self._part == _TRAINING).sum())

    @answers
    def describe(self) -> Inputs:
        """Its typical inputs and its road load, from its training rows."""
        rows = take(self._rows, self._part == _TRAINING)
        inputs = describe(rows)
        inputs.road = roadload.fit(inputs.filled(rows, None), self._frame["power_kw"][self._part == _TRAINING]).road
        return inputs

    @answers
    def sum_products(self, inputs: Inputs, effort: physics.Effort, so_far: dict[str, float]) -> list[list[float]]:
        """The Gram matrix of its training rows, for the shared `inputs`, an `effort` and the fit `so_far`."""
        rows, frame = self._filled(inputs, effort, _TRAINING)
        return physics.sums_of_products(rows, frame["power_kw"], so_far).tolist()

    @answers
    def limits(self, inputs: Inputs, stage: Stage) -> dict[str, float]:
        """Its limits of power, and the `stage`'s braking limit and gearing where its rows show them under `inputs`."""
        rows, frame = self._filled(inputs, stage.effort, _TRAINING)
        gearing = gearing_of(inputs, stage.effort, rows)
        limits = dict(zip(("low_kw", "high_kw"), limits_of(frame["power_kw"]), strict=True))
        limits |= physics.braking_limit(stage.coefficients, rows, frame["power_kw"])
        return limits | ({"gearing": gearing} if gearing else {})

    @answers
    def moments(self, inputs: Inputs, stage: Stage) -> tuple[list[float], list[float]]:
        """The mean and mean square of each of the `stage`'s features and of its residual, under these `inputs`."""
        matrix = self._matrix(inputs, stage, _TRAINING)
        return matrix.mean(axis=0).tolist(), (matrix**2).mean(axis=0).tolist()

    @answers
    def ready(self, inputs: Inputs, stage: Stage, centres: list[float], scales: list[float]) -> None:
        """Set up its trainer for a `stage` under these `inputs`, standardising by the shared `centres` and `scales`."""
        matrix = (self._matrix(inputs, stage, _TRAINING) - centres) / scales
        samples = Samples(matrix[:, :-1].clip(-_RANGE_SDS, _RANGE_SDS), matrix[:, -1], [])
        # The validation rows are one period of one weather, too narrow to say when to stop.
        is_validation = np.arange(len(matrix)) * _BLOCKS // len(matrix) % _VALIDATION_ONE_IN == _VALIDATION_ONE_IN // 2
        self._trainer = Trainer(samples.take(~is_validation), samples.take(is_validation))

    @answers
    def calibrate(self, inputs: Inputs, stage: Stage) -> Calibration:
        """The errors of a `stage` on its validation rows, under these `inputs`."""
        rows, frame = self._filled(inputs, stage.effort, _VALIDATION)
        return calibrate(frame, rows["mode"], score_stage(stage, {}, _BLEND, rows) | forces(inputs, stage, rows))

    @answers
    def score_on_test(self, model: Manifest) -> Errors:
        """The errors of a `model` on its test rows."""
        return self._errors(model, _TEST)

    @answers
    def train_alone(self, stopping: Stopping) -> list[Candidate[Manifest]]:
        """The one model that its own rows give, trained until `stopping` says to end."""
        model, _ = train(ClientPool.of_one(self), stopping, lambda _: None)
        return [Candidate("mlp", model, self._errors(model, _VALIDATION), self._errors(model, _TEST))]

    def _errors(self, model: Manifest, part: int) -> Errors:
        predicted = Bundle(model).predictor.predict(take(self._rows, self._part == part))
        return Errors.of(self._frame["power_kw"][self._part == part], predicted["predicted_kw"])

    def _filled(self, inputs: Inputs, effort: physics.Effort, part: int) -> tuple[Features, Frame]:
        can_score = inputs.suffice(self._rows, effort)
        chosen = np.flatnonzero(can_score & (self._part == part))
        # A depot that lost the signal late has only its training rows to validate on.
        chosen = chosen if len(chosen) else np.flatnonzero(can_score & (self._part == _TRAINING))
        return inputs.filled(take(self._rows, chosen), effort), self._frame.take(chosen)

    def _matrix(self, inputs: Inputs, stage: Stage, part: int) -> Array:
        rows, frame = self._filled(inputs, stage.effort, part)
        residual_kw = physics_residual_kw(stage, rows, frame["power_kw"])
        return np.column_stack([*(rows[name] for name in stage.features), residual_kw])


def train(
    pool: ClientPool, stopping: Stopping, announce: Callable[[str], None]
) -> tuple[Manifest, list[tuple[float, float]]]:
    """Train a power model across a `pool` of depots, each network until `stopping` says to end.

    `announce` is told of each stage. Returns the model, and its first stage's RMSE in each round.
    """
    inputs, stages, curves = _shared_inputs(pool), [], []
    for effort in (*efforts(inputs), None):
        announce(f"Averaging the model {'with ' + effort if effort else 'of road load'}")
        stage = _physics(pool, inputs, effort)
        curves.append(_add_network(pool, inputs, stage, stopping))
        stage.calibration = _mean_calibration(pool, pool.ask(DepotClient.calibrate)(inputs, stage))
        stages.append(stage)
    rows, without = sum(pool.rows.values()), list(OPTIONAL_SIGNALS)
    manifest = Manifest(recipe="federated", without=without, inputs=inputs, stages=stages, blend=_BLEND, rows=rows)
    return manifest, curves[0]


def _mean_calibration(pool: ClientPool, calibrations: dict[str, Calibration]) -> Calibration:
    def mean(part: Callable[[Calibration], object]) -> Any:
        return pool.mean({depot: part(calibration) for depot, calibration in calibrations.items()}).tolist()

    default = Calibration()
    margins_kw = mean(lambda one: [one.margins_kw[mode] for mode in default.margins_kw])
    noise = mean(lambda one: [one.symptom_noise[symptom] for symptom in default.symptom_noise])
    return Calibration(
        margins_kw=dict(zip(default.margins_kw, map(tuple, margins_kw), strict=True)),
        usual_kw=mean(lambda one: one.usual_kw),
        minute_noise_kw=mean(lambda one: one.minute_noise_kw),
        bias_lasts=mean(lambda one: float(one.bias_lasts)) > 0.5,
        most_auxiliary_kw=max(one.most_auxiliary_kw or 0 for one in calibrations.values()),
        symptom_noise=dict(zip(default.symptom_noise, noise, strict=True)),
    )


def _shared_inputs(pool: ClientPool) -> Inputs:
    """The signals that every depot has."""
    own = pool.ask(DepotClient.describe)()
    names = sorted(set.intersection(*(set(one.typical) for one in own.values())))
    typical = pool.mean({depot: [one.typical[name] for name in names] for depot, one in own.items()}).tolist()
    ratios = {depot: one.rpm_per_ms for depot, one in own.items()}
    road = roadload.RoadLoad(*pool.mean({depot: astuple(one.road) for depot, one in own.items()}).tolist())
    rpm_per_ms = float(pool.mean(ratios)) if all(ratios.values()) else None
    return Inputs(dict(zip(names, typical, strict=True)), rpm_per_ms, "motor_speed_rpm" in names, road)


def _physics(pool: ClientPool, inputs: Inputs, effort: physics.Effort) -> Stage:
    def sum_products(so_far: dict[str, float]) -> Array:
        ask = pool.ask(DepotClient.sum_products, lambda rows: {len(rows), *map(len, rows)} == {len(physics.TERMS) + 1})
        return np.sum(list(ask(inputs, effort, so_far).values()), axis=0)

    features = [name for name in _FEATURES if name in inputs.typical]
    stage = Stage(effort, "drivetrain", physics.fit_from_sums(sum_products, inputs.typical), features)
    found = list(pool.ask(DepotClient.limits)(inputs, stage).values())
    shown = {name: [own[name] for own in found if name in own] for name in (physics.BRAKING_LIMIT, "gearing")}
    agreed = {name: float(np.median(values)) for name, values in shown.items() if 2 * len(values) >= len(found)}
    stage.gearing = agreed.pop("gearing", None)
    stage.coefficients |= agreed
    stage.limits_kw = min(own["low_kw"] for own in found), max(own["high_kw"] for own in found)
    stage.parked_after_s = PARKED_S
    return stage


def _add_network(pool: ClientPool, inputs: Inputs, stage: Stage, stopping: Stopping) -> list[tuple[float, float]]:
    count = len(stage.features)
    ask = pool.ask(DepotClient.moments, lambda pair: set(map(len, pair)) == {count + 1})
    centres, squares = pool.mean(ask(inputs, stage))
    scales = np.sqrt(np.maximum(squares - centres**2, 1e-12))
    pool.ask(DepotClient.ready)(inputs, stage, centres.tolist(), scales.tolist())
    network, losses = average(pool, Network.random(count, DepotClient.hidden), stopping)
    stage.network = network.unscaled(centres, scales)
    stage.network.bounds = [
        (one - _RANGE_SDS * scale, one + _RANGE_SDS * scale)
        for one, scale in zip(centres[:-1].tolist(), scales.tolist(), strict=False)
    ]
    return (scales[-1] * np.array(losses)).tolist()

"""Which bundle scores which vehicle."""

from itertools import repeat
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.config import Fleet
from wattline.drift.residual_windows import SYMPTOMS
from wattline.features.calendar import Calendar, Weather, read_weather
from wattline.features.frame import Frame
from wattline.features.rows import CHARGING, MODES, STANDING, feature_rows
from wattline.models.bundle import Bundle
from wattline.models.predictor import Inputs, Prediction, Stage
from wattline.schemas.flags import Flag

_PAYLOAD_SHARE = 0.1
"""Of a half-loaded bus's mass: some 25 passengers more or fewer, which uncounted look like a meter's gain."""
_CALIBRATION = np.dtype(
    [
        ("margins_kw", "f8", (CHARGING, 2)),
        ("usual_kw", "f8"),
        ("minute_noise_kw", "f8"),
        ("symptom_noise", "f8", len(SYMPTOMS)),
        ("bias_lasts", "?"),
        ("load_alike_windows", "f8"),
        ("error_ratios", "f8", CHARGING),
        ("base_kw", "f8"),
        ("most_auxiliary_kw", "f8"),
        ("knows_weather", "?"),
        ("knows_payload", "?"),
    ]
)


class ModelRouter:
    """Scores each vehicle with the bundle for its type.

    Args:
        default: The bundle for vehicles whose type has none of its own.
        fleet: Gives each vehicle's type, and the calendar.
        by_type: Further bundles, by vehicle type.
        weather: Daily weather, if there is any.
    """

    def __init__(
        self,
        default: Bundle,
        fleet: Fleet,
        by_type: dict[str, Bundle] | None = None,
        weather: Weather | None = None,
    ) -> None:
        by_type = by_type or {}
        self.bundles = [default, *by_type.values()]
        position = {name: index for index, name in enumerate(by_type, 1)}
        self._index_of = {
            vehicle: position[entry.type] for vehicle, entry in fleet.vehicles.items() if entry.type in position
        }
        self._ids = np.array([bundle.id for bundle in self.bundles], object)
        self._calendars = [
            Calendar(
                fleet.timezone or bundle.manifest.timezone,
                {*fleet.holidays, *bundle.manifest.holidays},
                weather,
            )
            for bundle in self.bundles
        ]
        stages = [bundle.manifest.stages for bundle in self.bundles]
        self._first_stage = np.cumsum([0, *map(len, stages)])
        self.calibrations = np.array(
            [_as_row(stage, one.manifest.inputs) for one in self.bundles for stage in one.manifest.stages], _CALIBRATION
        )
        """By a prediction's `stage`."""
        self._training_sets = [_TrainingSet(bundle.manifest.trained_on) for bundle in self.bundles]

    @classmethod
    def configured(cls, default: Bundle, fleet: Fleet) -> Self:
        """A router with the `default` bundle, and the further bundles and weather file that `fleet` names."""
        by_type = {name: Bundle.load(path) for name, path in fleet.models.items()}
        return cls(default, fleet, by_type, read_weather(fleet.weather))

    def model_ids(self, vehicles: Array) -> Array:
        """For each vehicle id in `vehicles`, the id of its bundle."""
        if not self._index_of:
            return self._ids[:1].repeat(len(vehicles))
        return self._ids[np.fromiter(map(self._index_of.get, vehicles, repeat(0)), np.int64, len(vehicles))]

    def predict(self, frame: Frame, vehicles: Array) -> Prediction:
        """The prediction for `frame`, with its features and its interval's margins. `vehicles` holds each row's id."""
        if not self._index_of:
            return self._predict(0, frame, vehicles)
        indices = frame.by_vehicle(vehicles, self._index_of).astype(np.int64)
        shares = [(index, np.flatnonzero(indices == index)) for index in np.unique(indices).tolist()]
        return Prediction.merged(
            [(rows, self._predict(index, frame.take(rows), vehicles[rows])) for index, rows in shares]
        )

    def blind_spots(self, prediction: Prediction, rows: Array) -> dict[str, Array]:
        """How far a sound bus may depart from some `rows` of a `prediction`, for causes that the model cannot see.

        Returns:
            The fields `load_may_fall`, `load_may_rise`, `gain_may_move` and `load_alike_windows` of a `ResidualWindow`.
        """
        known, auxiliary_kw = self.calibrations[prediction["stage"][rows]], prediction["expected_auxiliary_kw"][rows]
        knows_weather = known["knows_weather"] & np.isfinite(prediction["ambient_temp_c"][rows])
        # A driver may switch heating and cooling off. With no temperature, any of the auxiliary load may be those.
        climate_kw = np.maximum(auxiliary_kw - knows_weather * known["base_kw"], 0)
        guessed_kw = np.where(knows_weather, np.maximum(auxiliary_kw - known["most_auxiliary_kw"], 0), climate_kw)
        return {
            "load_may_fall": (climate_kw / known["usual_kw"]).round(5),
            "load_may_rise": (guessed_kw / known["usual_kw"]).round(5),
            "gain_may_move": np.where(known["knows_payload"], 0, _PAYLOAD_SHARE),
            "load_alike_windows": known["load_alike_windows"].round(2),
        }

    def _predict(self, index: int, frame: Frame, vehicles: Array) -> Prediction:
        bundle = self.bundles[index]
        rows = feature_rows(frame, bundle.grid, self._calendars[index], bundle.manifest.without)
        columns = rows | bundle.predictor.predict(rows).columns
        if not bundle.manifest.rows:
            columns["flags"] |= Flag.untrained.value
        columns["flags"] |= self._training_sets[index].holds(frame, vehicles) * Flag.seen_in_training.value
        columns["stage"] += self._first_stage[index]
        stage_and_mode = columns["stage"] * CHARGING + columns["mode"]
        columns["below_kw"] = self.calibrations["margins_kw"][..., 0].take(stage_and_mode)
        columns["above_kw"] = self.calibrations["margins_kw"][..., 1].take(stage_and_mode)
        columns["error_ratio"] = self.calibrations["error_ratios"].take(stage_and_mode)
        columns["bias_lasts"] = self.calibrations["bias_lasts"][columns["stage"]]
        return Prediction(columns | {"noise_kw": self.calibrations["minute_noise_kw"][columns["stage"]]})


def _as_row(stage: Stage, inputs: Inputs) -> tuple[object, ...]:
    """A row of `_CALIBRATION`, which is indexed by the codes of modes and symptoms."""
    calibration = stage.calibration
    margins_kw = [calibration.margins_kw[mode] for mode in MODES[:CHARGING]]
    noise = [calibration.symptom_noise[symptom] for symptom in SYMPTOMS]
    widths_kw = np.ptp(margins_kw, axis=1)
    return (
        *(margins_kw, calibration.usual_kw, calibration.minute_noise_kw, noise, calibration.bias_lasts),
        calibration.load_alike_windows or 0,
        widths_kw / widths_kw[STANDING],
        stage.coefficients.get("base", 0),
        np.inf if calibration.most_auxiliary_kw is None else calibration.most_auxiliary_kw,
        "ambient_temp_c" in inputs.typical,
        stage.effort is not None or "passengers" in inputs.typical,
    )


class _TrainingSet:
    """Every vehicle's intervals of training data on one time axis, each vehicle far beyond the one before."""

    _APART_S = 1e10

    def __init__(self, intervals: dict[str, list[tuple[float, float]]]) -> None:
        self._shift_s = {vehicle: index * self._APART_S for index, vehicle in enumerate(intervals, 1)}
        shifted = [
            np.add(spans, self._shift_s[vehicle]) + np.array([-0.5, 0.5]) for vehicle, spans in intervals.items()
        ]
        self._bounds = np.concatenate([np.empty((0, 2)), *shifted]).ravel()
        self._end = max((spans[-1][1] for spans in intervals.values()), default=-np.inf)

    def holds(self, frame: Frame, vehicles: Array) -> Array:
        """A mask of the rows of `frame` that were trained on. `vehicles` holds each row's id."""
        if frame.time.min() > self._end:
            return np.zeros(len(frame), bool)
        return np.searchsorted(self._bounds, frame.time + frame.by_vehicle(vehicles, self._shift_s)) & 1 == 1

"""Learners that were saved from tables, as the charging service uses them."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from wattline.arrays import Array
from wattline.charging.forecast import TripModel
from wattline.charging.terms import Drive
from wattline.config import Charging
from wattline.errors import WattlineError
from wattline.io.times import clock_at, from_stamp
from wattline.models.tabular.inputs import SESSION_COLUMNS, TRIP_COLUMNS, InputColumn, derive
from wattline.schemas.requests import Request

if TYPE_CHECKING:
    from wattline.models.tabular.trained import TrainedLearner

_HOURS = InputColumn("end", "time", "start").inputs[0]
_ANY = (-np.inf, np.inf)


@dataclass(frozen=True)
class SavedModels:
    """The learners, if any, that predict the energy of `trips` and of charging `sessions`."""

    trips: "TrainedLearner | None" = None
    sessions: "TrainedLearner | None" = None

    @classmethod
    def load(cls, settings: Charging) -> Self:
        """The learners that `settings` name. One with the wrong target or inputs raises a `WattlineError`."""
        return cls(
            _load(settings.trip_model, ("energy_kwh", "measured_kwh"), TRIP_COLUMNS, "before a trip"),
            _load(settings.session_model, ("charged_kwh",), SESSION_COLUMNS, "at plug-in"),
        )

    def trip_model(self, zone: str) -> TripModel | None:
        """The trip learner as a `Forecaster` takes it, for drives whose clocks are in `zone`, or None."""
        if (learner := self.trips) is None:
            return None

        def predict(drives: list[Drive]) -> list[tuple[Drive, float]]:
            known = [_nearest(drive, learner.metadata.ranges) for drive in drives]
            km, hours, temp_c, climb_m, clocks_s, routes, vehicles = zip(*known, strict=True)
            start = np.array([clock_s and 2 * clock_s - clock_at(clock_s, zone) for clock_s in clocks_s], float)
            numbers = {"start": start, "end": start, "distance_km": km, "climb_m": climb_m, "ambient_temp_c": temp_c}
            values = {name: np.array(own, float) for name, own in numbers.items()}
            values |= {"route_id": _words(routes), "vehicle_id": _words(vehicles)}
            inputs = derive(learner.metadata.columns, values, learner.metadata.timezone) | {_HOURS: np.array(hours)}
            return list(zip(known, learner.predict(inputs).tolist(), strict=True))

        return predict

    def session_kwh(self, request: Request) -> float | None:
        """The energy that the session learner expects for a `request`, or None if there is no learner.

        It is never less than the request needs, nor more than the battery has room for.
        """
        if self.sessions is None:
            return None
        metadata, soc_pct = self.sessions.metadata, request.arrival_soc_pct
        values = {
            "start": np.array([from_stamp(request.expected_arrival)]),
            "soc_start_pct": np.array([soc_pct], float),
            "vehicle_id": _words([request.vehicle_id]),
        }
        kwh = float(self.sessions.predict(derive(metadata.columns, values, metadata.timezone))[0])
        room_kwh = request.capacity_kwh * (request.max_target_soc_pct - (soc_pct or 0)) / 100
        return round(max(min(kwh, room_kwh), request.battery_kwh), 1)


def _load(folder: Path | None, targets: tuple[str, ...], known: tuple[str, ...], when: str) -> "TrainedLearner | None":
    if folder is None:
        return None
    from wattline.models.tabular.trained import TrainedLearner

    learner = TrainedLearner.load(folder)
    metadata = learner.metadata
    if metadata.target not in targets:
        raise WattlineError(
            f"{folder}: predicts {metadata.target!r}, and charging needs one that predicts {targets[0]!r}."
        )
    for name in (
        name for column in metadata.columns for name in (column.name, column.after) if name not in (*known, None)
    ):
        raise WattlineError(f"{folder}: takes {name!r}. What is known {when} is {', '.join(known)}.")
    if "distance_km" in known and "distance_km" not in metadata.ranges:
        raise WattlineError(f"{folder}: does not take distance_km, so it cannot tell a long duty from a short one.")
    return learner


def _words(words: Collection[str | None]) -> Array:
    return np.array([word or "" for word in words], object)


def _nearest(drive: Drive, ranges: dict[str, tuple[float, float]]) -> Drive:
    """A drive of the same speed, whose size and temperature are within the learner's training ranges."""

    def within(name: str, value: float) -> float:
        low, high = ranges.get(name, _ANY)
        return min(max(value, low), high)

    share = within("distance_km", drive.km) / max(drive.km, 1e-6)
    return drive._replace(
        km=within("distance_km", drive.km),
        hours=within(_HOURS, share * drive.hours),
        climb_m=within("climb_m", share * drive.climb_m),
        temp_c=None if drive.temp_c is None else within("ambient_temp_c", drive.temp_c),
    )

"""Evaluating and explaining a bundle on recordings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wattline.config import Settings
from wattline.errors import WattlineError, did_you_mean
from wattline.io.times import TimeReader
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.replaying import replay
from wattline.jobs.sources import RecordSource
from wattline.models.bundle import Bundle
from wattline.models.evaluation import is_scorable
from wattline.study import evaluation
from wattline.study.explanation import Explainer
from wattline.study.paper_comparison import ComparisonOptions
from wattline.study.readings import Readings
from wattline.study.trip_reasons import TripExplainer
from wattline.web import studies

_TRIPS_EXPLAINED = 8
"""When none is named. Chosen to fit one plot."""


@dataclass
class _Replayed:
    summary: dict[str, Any]
    table: pd.DataFrame
    whole_trips: set[str]
    zone: str


def _replay(recordings: RecordSource, bundle: Bundle, settings: Settings, progress: Progress) -> _Replayed:
    readings = Readings()
    overview, summary = replay(recordings, bundle, settings, None, recordings.title, progress, [readings])
    if not summary["accuracy"]["readings"]:
        raise WattlineError(f"{recordings.title}: holds no measured power to judge the model by.")
    whole_trips = {trip.trip_id for trip in overview.segments("trip") if is_scorable(trip)}
    return _Replayed(summary, readings.table(), whole_trips, overview.zone)


def entries(study: bool, learners: list[str], trials: int) -> ComparisonOptions | None:
    """The paper's models to train, or None if none of `study`, `learners` and tuning `trials` asks for any."""
    return ComparisonOptions(learners, trials) if study or learners or trials else None


def evaluate(
    recordings: RecordSource,
    bundle: Bundle,
    settings: Settings,
    entries: ComparisonOptions | None = None,
    out: Path | None = None,
    progress: Progress = QUIET,
) -> dict[str, Any]:
    """Measure a bundle's accuracy.

    Args:
        recordings: They need measured power.
        bundle: The one to judge.
        settings: The engine's.
        entries: The paper's models, to train and judge beside it.
        out: A folder for the page and the JSON.
        progress: Told how far it has got.

    Returns:
        A replay's summary, with the findings under `study`.
    """
    report = out and studies.destination(out, "evaluation", [*recordings.paths, *settings.files()])
    replayed = _replay(recordings, bundle, settings, progress)
    findings, test = evaluation.evaluate(replayed.table, replayed.whole_trips, replayed.zone, entries, progress.begin)
    result = replayed.summary | {"study": findings}
    if report:
        with report.staged() as folder:
            studies.write_evaluation(folder, result, test, recordings.title)
    return result


def explain(
    recordings: RecordSource,
    bundle: Bundle,
    settings: Settings,
    *,
    trips: list[str],
    at: str | None = None,
    vehicle: str | None = None,
    out: Path | None = None,
    progress: Progress = QUIET,
) -> dict[str, Any]:
    """Attribute a bundle's predictions to its inputs, and trips' excess energy to reasons.

    Args:
        recordings: They need measured power.
        bundle: The one to explain.
        settings: The engine's.
        trips: The ids of the trips to explain. With none, the most unusual.
        at: The time of one second to explain. With none, that of the most power.
        vehicle: Whose second that is.
        out: A folder for the page and the JSON.
        progress: Told how far it has got.

    Returns:
        The contents of `explanation.json`.
    """
    report = out and studies.destination(out, "explanation", [*recordings.paths, *settings.files()])
    replayed = _replay(recordings, bundle, settings, progress)
    table = replayed.table[replayed.table["model"] == bundle.id].reset_index(drop=True)
    if table.empty:
        raise WattlineError(f"{recordings.title}: the settings give all of these vehicles to other bundles.")
    known = table["trip_id"].unique().tolist()
    for trip in set(trips) - set(known):
        raise WattlineError(f"--trip: no {trip!r} with measured power here.{did_you_mean(trip, known)}")
    chosen = _find_second(table, at, vehicle, replayed.zone)

    progress.begin("Explaining seconds")
    result = {"model": bundle.id, **Explainer(bundle.predictor, table).seconds(chosen)}
    progress.begin("Explaining trips")
    result["trips"] = TripExplainer(bundle.predictor, table, replayed.whole_trips).explain(set(trips), _TRIPS_EXPLAINED)
    if report:
        with report.staged() as folder:
            studies.write_explanation(folder, result, recordings.title, replayed.zone)
    return result


def _find_second(table: pd.DataFrame, at: str | None, vehicle: str | None, zone: str) -> int | None:
    if vehicle is not None:
        known = table["vehicle_id"].unique().tolist()
        if vehicle not in known:
            raise WattlineError(f"--vehicle: no {vehicle!r} with measured power here.{did_you_mean(vehicle, known)}")
        table = table[table["vehicle_id"] == vehicle]
    if at is None:
        return None if vehicle is None else int(table["measured_kw"].idxmax())
    time = np.floor(TimeReader(zone, place="--at").read([at])[0])
    matches = table.index[(table["time"] - table["dt_s"] < time) & (time <= table["time"])]
    if len(matches) != 1:
        cure = "Name one with --vehicle." if len(matches) else f"Give a time such as 2024-01-31T06:30:00, in {zone}."
        raise WattlineError(f"--at {at}: {len(matches) or 'no'} vehicles have measured power then. {cure}")
    return int(matches[0])

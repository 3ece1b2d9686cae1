"""Evaluating and explaining a bundle on recordings."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wattline.config import Settings
from wattline.engine.vehicles import Engine
from wattline.errors import WattlineError, did_you_mean
from wattline.io.read_ahead import read_ahead
from wattline.io.times import TimeReader
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.replaying import replay
from wattline.jobs.sources import RecordSource, local_zone
from wattline.models.bundle import Bundle
from wattline.models.evaluation import is_scorable
from wattline.models.router import ModelRouter
from wattline.schemas.batch import Batch
from wattline.sinks import Sink
from wattline.study import evaluation
from wattline.study.explained_readings import ExplainedReadings, readings_of_trips
from wattline.study.explanation import Explainer
from wattline.study.model_errors import ErrorSink
from wattline.study.paper_comparison import ComparisonOptions
from wattline.study.trip_reasons import TripExplainer
from wattline.web import studies

log = logging.getLogger(__name__)

_TRIPS_EXPLAINED = 8
"""When none is named. Chosen to fit one plot."""


def _replay(
    recordings: RecordSource, bundle: Bundle, settings: Settings, progress: Progress, sink: Sink
) -> tuple[dict[str, Any], set[str]]:
    """The replay's summary, and the ids of the trips that were measured throughout."""
    overview, summary = replay(recordings, bundle, settings, None, recordings.title, progress, [sink])
    if not summary["accuracy"]["readings"]:
        raise WattlineError(f"{recordings.title}: holds no measured power to judge the model by.")
    return summary, {trip.trip_id for trip in overview.segments("trip") if is_scorable(trip)}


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
    errors = ErrorSink(local_zone(recordings, settings))
    summary, whole_trips = _replay(recordings, bundle, settings, progress, errors)
    findings, test = evaluation.evaluate(*errors.unseen_and_seen(), whole_trips, entries, progress.begin)
    if sampled := findings.get("sampled"):
        uses = "the study" if entries else "the plots, MAPE, Eq. 16 and t-tests. The other scores are of them all"
        log.warning("Sampled %s of %s readings for %s.", f"{sampled['readings']:,}", f"{sampled['of']:,}", uses)
    result = summary | {"study": findings}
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
    zone = local_zone(recordings, settings)
    time = None if at is None else float(np.floor(TimeReader(zone, place="--at").read([at])[0]))
    _, whole_trips = _replay(recordings, bundle, settings, progress, kept := ExplainedReadings(bundle, time, vehicle))
    if not kept.vehicles:
        raise WattlineError(f"{recordings.title}: the settings give all of these vehicles to other bundles.")
    table, totals = kept.sample.table(), kept.trips.table()
    for trip in set(trips) - set(totals.index):
        raise WattlineError(f"--trip: no {trip!r} with measured power here.{did_you_mean(trip, totals.index)}")
    _check_second(kept, at, zone)

    progress.begin("Explaining seconds")
    result = {"model": bundle.id, **_explain_seconds(kept, table)}
    explainer = TripExplainer(bundle.predictor, table, totals, whole_trips)
    chosen, readings = explainer.ranked(set(trips), _TRIPS_EXPLAINED), table
    if not kept.sample.is_whole:
        log.warning("Sampled %s readings for SHAP values and for the trips' reference.", f"{len(table):,}")
        result["sampled_readings"] = len(table)
        if chosen:  # Which trips are unusual was not known until the end, so the sample has little of them.
            readings = readings_of_trips(read_ahead(_outputs(recordings, bundle, settings, progress)), chosen)
    progress.begin("Explaining trips")
    result["trips"] = [explainer.explain(trip, readings) for trip in chosen]
    if report:
        with report.staged() as folder:
            studies.write_explanation(folder, result, recordings.title, zone)
    return result


def _check_second(kept: ExplainedReadings, at: str | None, zone: str) -> None:
    if kept.vehicle is not None and kept.vehicle not in kept.vehicles:
        hint = did_you_mean(kept.vehicle, sorted(kept.vehicles))
        raise WattlineError(f"--vehicle: no {kept.vehicle!r} with measured power here.{hint}")
    if (count := len(kept.seconds)) != 1:
        cure = "Name one with --vehicle." if count else f"Give a time such as 2024-01-31T06:30:00, in {zone}."
        raise WattlineError(f"--at {at}: {count or 'no'} vehicles have measured power then. {cure}")


def _explain_seconds(kept: ExplainedReadings, table: pd.DataFrame) -> dict[str, Any]:
    """The second that was asked for joins the `table`, if the sample lacks it."""
    second = kept.seconds.iloc[0]
    same = table.index[(table["time"] == second["time"]) & (table["vehicle_id"] == second["vehicle_id"])]
    chosen = int(same[0]) if len(same) else len(table)
    explainer = Explainer(kept.bundle.predictor, table if len(same) else pd.concat([table, kept.seconds]))
    return explainer.seconds(None if kept.time is None and kept.vehicle is None else chosen)


def _outputs(recordings: RecordSource, bundle: Bundle, settings: Settings, progress: Progress) -> Iterator[Batch]:
    engine = Engine(ModelRouter.configured(bundle, settings.fleet), settings)
    yield from map(engine.step, progress.follow("Reading those trips", read_ahead(recordings)))
    yield engine.finish()

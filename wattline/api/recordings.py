"""The functions that work on recordings."""

import logging
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import pyarrow as pa

from wattline.api.arguments import (
    Config,
    PathLike,
    Source,
    as_bundle,
    as_names,
    as_settings,
    config_file,
    optional_path,
    with_duties,
)
from wattline.config import load_settings
from wattline.errors import WattlineError
from wattline.history.reader import Day, History
from wattline.io.times import read_moment
from wattline.jobs import adding, refreshing, replaying, training
from wattline.jobs.sources import local_zone, open_records
from wattline.models.bundle import Bundle
from wattline.models.training import Options
from wattline.producers.simulator import Fault, Simulation
from wattline.producers.writing import records_table
from wattline.schemas.registry import engine_outputs
from wattline.sinks.frames import FrameSink

log = logging.getLogger(__name__)


class Replay(SimpleNamespace):
    """A replay's results: a DataFrame for each output, with the same fields as its file, and the summary.

    Attributes:
        power: A row for each second, or for each report of a slower feed.
        trips: Each trip, at its last revision.
        stops: Idle spells and charging sessions, with the same fields as trips.
        sessions: The charging sessions alone, with kWh charged and mean power.
        drift: Alarms, and their clearing.
        alerts: What a person must act on, and its clearing.
        charging: Each bus's last charging request.
        rejected: The records that were refused, and why.
        summary: Totals, accuracy and data quality, as in `summary.json`.
    """

    power: pd.DataFrame
    trips: pd.DataFrame
    stops: pd.DataFrame
    sessions: pd.DataFrame
    drift: pd.DataFrame
    alerts: pd.DataFrame
    charging: pd.DataFrame
    rejected: pd.DataFrame
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Replay of {len(self.power)} readings in {len(self.trips)} trips>"


def inspect(recordings: Source | Sequence[Source], *, config: Config = None) -> dict[str, Any]:
    """Say what recordings hold, and what is wrong with them.

    Args:
        recordings: Files, folders or DataFrames of records, or a list of them.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        What `wattline inspect --json` prints, with `signals`, `supports` and `problems` among its keys. For a layout
        that is not known, `problems`, a `mapping` to check, and under `trial` what reading with that gave.

    >>> found = inspect(simulate(buses=1, hours=0.1))
    >>> found["vehicle_count"], found["step_s"], found["problems"]
    (1, 0.2, [])
    """
    from wattline.jobs import inspecting

    return inspecting.inspect(recordings, as_settings(config))


def train(
    recordings: Source | Sequence[Source],
    out: PathLike | None = None,
    *,
    dem: PathLike | None = None,
    recipe: str = "default",
    without: Collection[str] = (),
    also: Collection[str] = (),
    learner: str | None = None,
    tune: int = 0,
    force: bool = False,
    first: Day = None,
    last: Day = None,
    config: Config = None,
) -> Bundle:
    """Fit a bundle of models that predict power.

    Args:
        recordings: Files, folders or DataFrames of records, a list of them, or a history. They need measured power.
        out: A folder to save the bundle in. Other files there stay.
        dem: An elevation file, GeoTIFF or HGT, to take the slope of roads from.
        recipe: `default`, or `paper` for the published method.
        without: Signals to leave out of the inputs.
        also: Optional signals to use, such as `heating_kw` or `spare_1`.
        learner: The one that makes `predicted_kw`: `lightgbm`, `xgboost`, `catboost`, `gbdt` or `adaboost`.
        tune: Trials of random search over the paper's ranges.
        force: Replace a bundle in `out` even if it is better on the latest data.
        first: A history's first day to read, such as `2024-01-31`.
        last: Its last day to read.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        The bundle, which is the old one if that stays in `out`.
        Its `manifest` says what it was trained on, and its error on held-out data.

    >>> bundle = train(simulate(buses=1, hours=0.1))
    >>> list(bundle.manifest.trained_on)
    ['bus-01']
    """
    settings = as_settings(config)
    options = Options(recipe, as_names(without), optional_path(dem), as_names(also), learner, tune)
    batches = open_records(recordings, settings, first, last)
    if out is None:
        return training.TrainingData(batches, settings).fit(options)
    outcome = refreshing.train_into(Path(out), batches, settings, options, force)
    if outcome.is_kept:
        log.warning("%s Kept the bundle in %s; force=True replaces it.", outcome.comparison, out)
    return outcome.bundle


def restore(model: PathLike) -> Bundle:
    """Put back, and return, the bundle that training last replaced in the folder `model`. A second call undoes it."""
    return refreshing.restore(Path(model))


def replay(
    recordings: Source | Sequence[Source],
    model: Bundle | PathLike | None = None,
    out: PathLike | None = None,
    *,
    until: str | datetime | None = None,
    into: PathLike | None = None,
    dem: PathLike | None = None,
    roster: PathLike | None = None,
    gtfs: PathLike | None = None,
    assignments: PathLike | None = None,
    config: Config = None,
) -> Replay:
    """Run recordings through the engine, with no broker.

    Args:
        recordings: Files, folders or DataFrames of records, or a list of them.
        model: A bundle, or the folder that one is saved in. With none, the earliest 60% of the recordings trains one.
        out: A folder to write the files and the report in.
        until: A time at which to stop, such as `2024-01-31 23:30`. Requests and alerts are those of that moment.
        into: A history to add the recordings to, in place of `out`.
        dem: An elevation file for the bundle that is trained when there is no `model`.
        roster: A table of each bus's duties.
        gtfs: A timetable, in place of a roster.
        assignments: Which bus runs which of the feed's blocks.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        A DataFrame for each output, and the summary. With `into`, they are the history's rows for the days that the
        recordings cover, and what `wattline replay --into --json` prints.

    >>> records = pd.DataFrame({"vehicle_id": "bus", "time": range(1_700_000_000, 1_700_000_600)})
    >>> result = replay(records.assign(speed_kmh=30, power_kw=36), Bundle.untrained())
    >>> result.trips[["distance_km", "measured_kwh"]].round(1)
       distance_km  measured_kwh
    0          5.0           6.0
    """
    settings = with_duties(config, roster, gtfs, assignments)
    batches = open_records(recordings, settings)
    if model and dem:
        raise WattlineError("A bundle holds its own slope grid: give `dem` to `train`, or leave out `model`.")
    bundle = Options(dem=optional_path(dem)) if model is None else as_bundle(model)
    if into is not None:
        adding.check_options(out, until)
        added, history = adding.add(batches, bundle, settings, Path(into), batches.title), History(into)
        frames = {name: history.read(name, added["days"][0], added["days"][-1]) for name in engine_outputs()}
        return Replay(**frames, summary=added)
    inputs = [*batches.paths, *settings.files(), config_file(config), optional_path(dem)]
    folder = None if out is None else replaying.destination(Path(out), inputs)
    sink, end = FrameSink(), None if until is None else read_moment(str(until), local_zone(batches, settings), "until")
    _, summary = replaying.replay(batches, bundle, settings, folder, batches.title, sinks=[sink], until=end)
    return Replay(**sink.frames(), summary=summary)


def evaluate(
    model: Bundle | PathLike,
    recordings: Source | Sequence[Source],
    out: PathLike | None = None,
    *,
    study: bool = False,
    learners: Collection[str] = (),
    tune: int = 0,
    first: Day = None,
    last: Day = None,
    config: Config = None,
) -> pd.DataFrame:
    """Measure a bundle's accuracy on recordings.

    Args:
        model: A bundle, or the folder that one is saved in.
        recordings: Files, folders or DataFrames of records, a list of them, or a history. They need measured power.
        out: A folder for `evaluation.html` and `evaluation.json`.
        study: Also train and judge the paper's models.
        learners: Study only these boosters. It implies `study`.
        tune: Trials of random search for each booster. It implies `study`.
        first: A history's first day to read, such as `2024-01-31`.
        last: Its last day to read.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        A row for each model, indexed by its name, with `rmse_kw`, `mae_kw` and `r2` among the columns. `attrs` holds
        the other scores, and under `study` the findings that the page plots.

    >>> bundle = train(simulate(buses=1, hours=0.1))
    >>> scores = evaluate(bundle, simulate(buses=1, hours=0.1, seed=1))
    >>> bool(scores.r2["predicted"] > 0.9)
    True
    """
    from wattline.jobs import studies

    settings = as_settings(config)
    entries = studies.entries(study, as_names(learners), tune)
    result = studies.evaluate(
        open_records(recordings, settings, first, last), as_bundle(model), settings, entries, optional_path(out)
    )
    table = pd.DataFrame.from_dict(result["study"]["test"]["models"], orient="index").rename_axis("model")
    table = table.rename(columns={"rmse": "rmse_kw", "mae": "mae_kw"})
    table.attrs = result["accuracy"] | {"study": result["study"]}
    return table


def explain(
    model: Bundle | PathLike,
    recordings: Source | Sequence[Source],
    out: PathLike | None = None,
    *,
    trips: Collection[str] = (),
    at: str | None = None,
    vehicle: str | None = None,
    first: Day = None,
    last: Day = None,
    config: Config = None,
) -> pd.DataFrame:
    """Say what a bundle's predictions go by, and why trips used more energy than usual.

    Args:
        model: A bundle, or the folder that one is saved in.
        recordings: Files, folders or DataFrames of records, a list of them, or a history. They need measured power.
        out: A folder for `explanation.html` and `explanation.json`.
        trips: The ids of the trips to explain. By default, the most unusual.
        at: The time of one second to explain, such as `2024-01-31T06:30:00`. By default, that of the most power.
        vehicle: Whose second that is.
        first: A history's first day to read, such as `2024-01-31`.
        last: Its last day to read.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        A row for each trip, with columns of kWh for each reason and its uncertainty.
        `attrs` holds the SHAP values of single seconds.
    """
    from wattline.jobs import studies

    settings = as_settings(config)
    batches = open_records(recordings, settings, first, last)
    result = studies.explain(
        batches, as_bundle(model), settings, trips=as_names(trips), at=at, vehicle=vehicle, out=optional_path(out)
    )
    table = pd.DataFrame(
        trip | {f"{name}_uncertainty": kwh for name, kwh in trip["uncertainty_kwh"].items()} | trip["reasons_kwh"]
        for trip in result.pop("trips")
    )
    table = table.drop(columns=["reasons_kwh", "uncertainty_kwh"], errors="ignore")
    table.attrs = result
    return table


def simulate(
    buses: int = 3, days: int = 1, hours: float = 2, seed: int = 0, faults: Sequence[Fault] = ()
) -> pd.DataFrame:
    """Simulate a fleet on one route.

    Args:
        buses: How many, up to 30.
        days: How many.
        hours: Of service each day.
        seed: The same one gives the same records.
        faults: To inject.

    Returns:
        Records at 5 Hz, with `vehicle_id`, `time` in Unix seconds, and a column for each signal.

    >>> simulate(buses=2, hours=0.1).vehicle_id.unique().tolist()
    ['bus-01', 'bus-02']
    """
    simulation = Simulation(buses, days, hours, seed, faults=faults)
    return pa.concat_tables(map(records_table, simulation)).to_pandas()


def demo(out: PathLike) -> Replay:
    """Simulate a fleet, train on a week of it, and replay a later morning.

    Args:
        out: A folder for the replay's files and report, the roster, and the bundle in `model/`.

    Returns:
        The replay's results.
    """
    from wattline.jobs.demo import demo as run

    sink = FrameSink()
    _, summary = run(Path(out), load_settings(), sinks=[sink])
    return Replay(**sink.frames(), summary=summary)

"""Wattline's jobs for Python programs. Recordings may be paths, DataFrames, or a list of either."""

import os
from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from wattline.config import Settings, load_settings
from wattline.jobs import replaying, training
from wattline.models.bundle import Bundle
from wattline.models.stopping import Stopping
from wattline.models.training import Options
from wattline.producers.files import Recordings
from wattline.producers.simulator import Fault, Simulation
from wattline.producers.writing import records_table
from wattline.sinks.frames import FrameSink

PathLike = str | os.PathLike[str]
Source: TypeAlias = PathLike | pd.DataFrame
Config = PathLike | Settings | None


class Replay(SimpleNamespace):
    """A replay's results: a DataFrame for each output, with the same fields as its file, and the summary."""

    power: pd.DataFrame
    trips: pd.DataFrame
    stops: pd.DataFrame
    sessions: pd.DataFrame
    drift: pd.DataFrame
    charging: pd.DataFrame
    rejected: pd.DataFrame
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Replay of {len(self.power)} readings in {len(self.trips)} trips>"


def inspect(recordings: Source | Sequence[Source], *, config: Config = None) -> dict[str, Any]:
    """What recordings hold, and what is wrong with them."""
    from wattline.jobs import inspecting

    return inspecting.inspect(recordings, _settings(config))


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
    config: Config = None,
) -> Bundle:
    """Fit a model bundle, and save it if `out` names a folder."""
    settings = _settings(config)
    options = Options(recipe, _names(without), _path(dem), _names(also), learner, tune)
    return training.train(Recordings(recordings, settings), settings, options, out=_path(out))


def replay(
    recordings: Source | Sequence[Source],
    model: Bundle | PathLike | None = None,
    out: PathLike | None = None,
    *,
    config: Config = None,
) -> Replay:
    """Run recordings through the engine. With no model, first train one on their earliest part."""
    settings = _settings(config)
    batches = Recordings(recordings, settings)
    bundle = Options() if model is None else _bundle(model)
    folder = (
        None
        if out is None
        else replaying.destination(Path(out), [*batches.paths, *settings.files(), _config_file(config)])
    )
    sink = FrameSink()
    _, summary = replaying.replay(batches, bundle, settings, folder, batches.title, sinks=[sink])
    return Replay(**sink.frames(), summary=summary)


def evaluate(
    model: Bundle | PathLike,
    recordings: Source | Sequence[Source],
    out: PathLike | None = None,
    *,
    study: bool = False,
    learners: Collection[str] = (),
    tune: int = 0,
    config: Config = None,
) -> pd.DataFrame:
    """Each model's error on the recordings, a row for each. `attrs` holds the rest, with the findings in `study`.

    With `study`, `learners` or `tune`, the paper's models are trained and judged too.
    """
    from wattline.jobs import studies

    settings = _settings(config)
    entries = studies.entries(study, _names(learners), tune)
    result = studies.evaluate(Recordings(recordings, settings), _bundle(model), settings, entries, _path(out))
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
    config: Config = None,
) -> pd.DataFrame:
    """Why trips used more than usual, in kWh, a row for each. `attrs` holds the SHAP values of single seconds."""
    from wattline.jobs import studies

    settings = _settings(config)
    batches = Recordings(recordings, settings)
    result = studies.explain(
        batches, _bundle(model), settings, trips=_names(trips), at=at, vehicle=vehicle, out=_path(out)
    )
    table = pd.DataFrame([trip | trip["reasons_kwh"] for trip in result.pop("trips")])
    table = table.drop(columns="reasons_kwh", errors="ignore")
    table.attrs = result
    return table


def backtest(trips: PathLike, first: str, out: PathLike | None = None, *, config: Config = None) -> pd.DataFrame:
    """Forecast each trip of a table from the day `first` on, a row for each. `attrs` holds the errors."""
    from wattline.jobs import planning

    rows, summary = planning.backtest(Path(trips), first, _settings(config), _path(out), [_config_file(config)])
    rows.attrs = summary
    return rows


def plan(
    trips: Sequence[PathLike] | PathLike = (),
    *,
    temp_c: float = 10,
    health_pct: float = 100,
    day: date | None = None,
    consumption: PathLike | None = None,
    config: Config = None,
) -> pd.DataFrame:
    """How each block of the configured duties fares, the worst first, going by tables of past trips."""
    from wattline.jobs import planning

    paths = list(map(Path, [trips] if isinstance(trips, str | os.PathLike) else trips))
    settings, inputs = _settings(config), [_config_file(config)]
    return pd.DataFrame(planning.plan(paths, settings, temp_c, health_pct, day, None, _path(consumption), inputs))


def compare(
    table: Source,
    target: str,
    out: PathLike | None = None,
    *,
    learners: Collection[str] = (),
    protocol: str = "default",
    inputs: Collection[str] = (),
    without: Collection[str] = (),
    planning: bool = False,
    select: bool = False,
    folds: int | None = None,
    config: Config = None,
) -> pd.DataFrame:
    """Each learner's scores on a table, best first. `attrs` holds the rest. With `out`, the winner is saved."""
    from wattline.jobs import comparing
    from wattline.models.tabular.dataset import Choice

    choice = Choice(target, _names(inputs), _names(without), planning)
    rules = comparing.protocol_of(protocol, _names(learners), folds, select)
    result = comparing.compare(_table(table), choice, rules, _settings(config), _path(out))
    ranking = pd.DataFrame(result.pop("learners")).set_index("name")
    ranking.attrs = result
    return ranking


def predict(
    learner: PathLike,
    table: Source,
    *,
    budget: float | str | None = None,
    threshold: float = 0.05,
    config: Config = None,
) -> pd.DataFrame:
    """A saved learner's prediction for each row. With a budget, or a column of them, the chance of exceeding it."""
    from wattline.jobs import comparing

    rows = pd.DataFrame(comparing.predict(Path(learner), _table(table), _settings(config), budget, threshold))
    return rows.set_axis(table.index[rows.pop("line") - 1]) if isinstance(table, pd.DataFrame) else rows


def federate(
    data: Source | Sequence[Source] = (),
    out: PathLike | None = None,
    *,
    target: str | None = None,
    inputs: Collection[str] = (),
    without: Collection[str] = (),
    planning: bool = False,
    by: str | None = None,
    clients: int = 3,
    rule: str = "average",
    rounds: int = Stopping.rounds,
    tolerance: float = Stopping.tolerance,
    config: Config = None,
) -> pd.DataFrame:
    """A trial on this machine: local, federated and pooled models, a row for each. `attrs` holds the rest."""
    from wattline.jobs import federating
    from wattline.models.tabular.dataset import Choice
    from wattline.study.federated.coordination import Plan

    sources = list(map(_table, [data] if isinstance(data, str | os.PathLike | pd.DataFrame) else data))
    choice = Choice(target, _names(inputs), _names(without), planning) if target else None
    plan = Plan(rule, rounds, tolerance)
    result = federating.trial(sources, choice, by, clients, plan, _settings(config), _path(out))
    table = pd.DataFrame.from_dict(result["models"], orient="index").rename_axis("model").drop(columns="by_client")
    table.attrs = result
    return table


def simulate(
    buses: int = 3, days: int = 1, hours: float = 2, seed: int = 0, faults: Sequence[Fault] = ()
) -> pd.DataFrame:
    """5 Hz records of a simulated fleet, in the native layout."""
    simulation = Simulation(buses, days, hours, seed, faults=faults)
    return pa.concat_tables(map(records_table, simulation)).to_pandas()


def demo(out: PathLike) -> Replay:
    """Simulate a fleet, train on a week of it, and replay a later morning into `out`."""
    from wattline.jobs.demo import demo as run

    sink = FrameSink()
    _, summary = run(Path(out), load_settings(), sinks=[sink])
    return Replay(**sink.frames(), summary=summary)


def _names(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _table(table: Source) -> Path | pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else Path(table)


def _config_file(config: Config) -> Path | None:
    return None if isinstance(config, Settings) else _path(config)


def _settings(config: Config) -> Settings:
    return config if isinstance(config, Settings) else load_settings(_path(config))


def _bundle(model: Bundle | PathLike) -> Bundle:
    return model if isinstance(model, Bundle) else Bundle.load(Path(model))

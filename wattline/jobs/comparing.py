"""Ranking learners on a table, and predicting with the one that won."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.csv_files import write_csv
from wattline.io.writing import InputFiles, staged_file
from wattline.jobs.progress import QUIET, Progress
from wattline.models.learners import LEARNERS, check_usable, is_installed
from wattline.models.tabular import trained
from wattline.models.tabular.dataset import Choice, Dataset, dataset_of
from wattline.models.tabular.inputs import derive, is_number
from wattline.models.tabular.reading import Kind, Source, TypedTable
from wattline.study.tables.protocols import Protocol, protocol_named

log = logging.getLogger(__name__)

_MOST_FOLDS = 20
"""A chosen limit on a run's length: each fold fits every learner again."""


def read_table(source: Source, target: str, settings: Settings, spell: Callable[[str], str] = str.strip) -> TypedTable:
    """The table in `source`, which must have the column `target`. `spell` normalises the words in its cells."""
    return TypedTable(source, [target], settings.layout, settings.fleet.zone, spell)


def read_dataset(source: Source, choice: Choice, settings: Settings) -> Dataset:
    """The inputs and the target that `choice` picks from the table in `source`."""
    return dataset_of(read_table(source, choice.target, settings), choice)


def protocol_of(name: str, learners: Collection[str] = (), folds: int | None = None, select: bool = False) -> Protocol:
    """The protocol called `name`, with the user's `learners`, `folds` and `select` where those are given."""
    protocol = protocol_named(name)
    if folds is not None and not 1 <= folds <= _MOST_FOLDS:
        raise WattlineError(f"--folds takes 1 to {_MOST_FOLDS}.")
    names = list(dict.fromkeys(map(str.lower, learners)))
    names = list(filter(is_installed, LEARNERS)) if names == ["all"] else names or list(protocol.learners)
    for learner in names:
        check_usable(learner, LEARNERS)
    preparing = replace(protocol.preparing, select=select or protocol.preparing.select)
    return replace(protocol, learners=tuple(names), folds=folds or protocol.folds, preparing=preparing)


def compare(
    source: Source,
    choice: Choice,
    protocol: Protocol,
    settings: Settings,
    out: Path | None = None,
    progress: Progress = QUIET,
) -> dict[str, Any]:
    """Rank learners on a table.

    Args:
        source: The table.
        choice: Its target and inputs.
        protocol: The learners, and how rows are prepared and split.
        settings: Say how the table is written.
        out: A folder for the report and the winner. Only with one is the winner explained.
        progress: Told each step.

    Returns:
        The contents of `comparison.json`.
    """
    if out:
        from wattline.web import studies

        report = studies.destination(out, "comparison", [source] if isinstance(source, Path) else [])
        trained.check_replaceable(out / "learner")
    progress.begin("Reading")
    dataset = protocol.inputs(read_dataset(source, choice, settings))
    from wattline.study.tables import description  # Only now, so that a bad table is refused at once.
    from wattline.study.tables.ranking import Ranking

    ranking = Ranking(dataset, protocol, progress.begin)
    learners, beats_mean = ranking.summaries(), ranking.beats_mean()
    for entry, summary in zip(ranking.entries, learners, strict=True):
        if coefficients := description.coefficients(entry.models[0], ranking.preparation):
            summary["coefficients"] = coefficients
    result = {
        "learners": learners,
        "beats_mean": beats_mean,
        "target": dataset.target_name,
        "rows": len(dataset),
        "inputs": list(dataset.inputs),
        "split": protocol.split_name(dataset),
        **dataset.notes,
        **description.describe(ranking.train, ranking.preparation),
    }
    if not beats_mean:
        log.warning("No learner beats the mean, so these inputs say nothing of %s.", dataset.target_name)
    if out:
        from wattline.study.tables.attribution import Attribution

        best = ranking.entries[0]
        progress.begin(f"Explaining {learners[0]['title']}")
        result["explanation"] = Attribution(ranking.last_fit(best), ranking.test).findings() if beats_mean else None
        progress.begin("Mapping the rows")
        maps = description.maps(ranking.train, ranking.preparation)
        progress.begin("Fitting the winner to every row")
        winner, predicted = ranking.winner(), np.concatenate(best.predictions)
        with report.staged() as folder:
            winner.save(out / "learner")
            studies.write_comparison(folder, result, maps, ranking.actual, predicted, dataset.title)
    return result


def predict(
    folder: Path,
    source: Source,
    settings: Settings,
    budget: str | float | None = None,
    threshold: float = 0.05,
    out: Path | None = None,
    inputs: InputFiles = (),
) -> dict[str, Array]:
    """Predict each row of a table with a saved learner.

    Args:
        folder: The learner's.
        source: The table.
        settings: Say how the table is written.
        budget: A number, or the name of a column, to give the chance of exceeding.
        threshold: A greater chance puts a row at risk.
        out: A CSV file to write the result in.
        inputs: Other files that the command reads, which `out` must not replace.

    Returns:
        The result's columns, by name.
    """
    if not out:
        return _predictions(folder, source, settings, budget, threshold)
    with staged_file(out, [source if isinstance(source, Path) else None, *settings.files(), *inputs]) as path:
        columns = _predictions(folder, source, settings, budget, threshold)
        write_csv(path, columns, zip(*(values.tolist() for values in columns.values()), strict=True))
    return columns


def _predictions(
    folder: Path, source: Source, settings: Settings, budget: str | float | None, threshold: float
) -> dict[str, Array]:
    if not 0 < threshold < 1:
        raise WattlineError("--threshold is a probability, such as 0.05.")
    learner = trained.TrainedLearner.load(folder)
    metadata = learner.metadata
    kinds: dict[str, Kind] = {column.after: "time" for column in metadata.columns if column.after}
    kinds |= {column.name: column.kind for column in metadata.columns}
    table = TypedTable(source, kinds, settings.layout, metadata.timezone)
    for line, fault in table.broken:
        log.warning("%s, line %d: %s, so it has no prediction.", table.title, line, fault)
    if not len(table.lines):
        raise WattlineError(f"{table.title}: has no rows.")
    values = {name: table.read(name, kind) for name, kind in kinds.items()}
    values = {name: np.where(np.isinf(own), np.nan, own) if is_number(own) else own for name, own in values.items()}
    inputs = derive(metadata.columns, values, metadata.timezone)
    blanks = [
        np.isnan(own) if is_number(own) else own == "" for own in map(inputs.__getitem__, metadata.preparation.names)
    ]
    result = {
        "line": table.lines,
        "predicted": learner.predict(inputs),
        "extrapolated": learner.is_beyond(inputs),
        "missing_inputs": np.sum(blanks, axis=0),
    }
    if budget is not None:
        assert metadata.error_distribution
        limit = _budget(table, budget)
        chance = metadata.error_distribution.chance_over(result["predicted"], limit)
        # Held-out errors say nothing of a row unlike theirs, and a duty whose chance is unknown is not safe.
        chance[result["extrapolated"] | (result["missing_inputs"] > 0)] = np.nan
        result |= {"budget": limit, "p_over_budget": chance, "at_risk": ~(chance <= threshold)}
    return result


def _budget(table: TypedTable, budget: str | float) -> Array:
    try:
        values = np.full(len(table.lines), float(budget))
    except ValueError:
        values = table.read(str(budget), "number")
    return np.where(np.isinf(values), np.nan, values)

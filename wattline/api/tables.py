"""The functions that learn from tables, and across depots."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from wattline.api.arguments import Config, PathLike, Source, as_names, as_settings, as_table, optional_path
from wattline.models.stopping import Stopping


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
    """Rank learners on a table of trips, charging sessions or anything else.

    Args:
        table: A file or a DataFrame, with a row for each case.
        target: The column to predict.
        out: A folder for `comparison.html` and `comparison.json`, and for the winner in `learner/`.
        learners: Their names, or `all`. By default, the protocol's.
        protocol: `default`, or a paper's: `linear-ridge`, `charging-stacking`, `ft-transformer` or `federated`.
        inputs: Only these columns, taken as they are.
        without: Columns to leave out.
        planning: Leave out the columns that are known only after a row's start.
        select: Add ratios of inputs, and drop the inputs that are weak or redundant.
        folds: How many times the table is split for scoring. By default, as the protocol says.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        Each learner's scores on held-out rows, the best first, indexed by its name. `attrs` holds the other findings.

    >>> trips = pd.DataFrame({"km": [5 + 37 * row % 60 for row in range(60)]})
    >>> trips["kwh"] = 1.2 * trips.km + trips.index % 3
    >>> compare(trips, "kwh", learners="linear", inputs="km").r2.round(2).to_dict()
    {'linear': 1.0}
    """
    from wattline.jobs import comparing
    from wattline.models.tabular.dataset import Choice

    choice = Choice(target, as_names(inputs), as_names(without), planning)
    rules = comparing.protocol_of(protocol, as_names(learners), folds, select)
    result = comparing.compare(as_table(table), choice, rules, as_settings(config), optional_path(out))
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
    """Predict new rows with a saved learner.

    Args:
        learner: The folder that `compare` or `federate` saved it in.
        table: A file or a DataFrame, with the columns that it was trained on.
        budget: A number, or the name of a column, to give the chance of exceeding.
        threshold: A greater chance puts a row at risk.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        For each row, `predicted`, `extrapolated` and `missing_inputs`, and with a budget also `budget`,
        `p_over_budget` and `at_risk`. Rows have a DataFrame's own index, or a file's `line`.
    """
    from wattline.jobs import comparing

    rows = pd.DataFrame(comparing.predict(Path(learner), as_table(table), as_settings(config), budget, threshold))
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
    """Try federated training on this machine, with a process for each client.

    Args:
        data: Recordings, or with `target` one table. With none, depots are simulated.
        out: A folder for `federation.html` and `federation.json`, and for the model in `model/` or `learner/`.
        target: The column of the table to learn. By default, power is learnt from recordings.
        inputs: Only these columns, taken as they are.
        without: Columns to leave out.
        planning: Leave out the columns that are known only after a row's start.
        by: A column of the table, each of whose values is a client.
        clients: How many to share the data between, without `by`.
        rule: Keep the `average` of the clients' weights, or the `best` local model.
        rounds: The most rounds of averaging.
        tolerance: It stops once further rounds lower the validation RMSE by less than this share.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        The scores of the local, federated and pooled models, a row for each. `attrs` holds the other findings.
    """
    from wattline.jobs import federating
    from wattline.models.tabular.dataset import Choice
    from wattline.study.federated.coordination import Plan

    sources = list(map(as_table, [data] if isinstance(data, str | os.PathLike | pd.DataFrame) else data))
    choice = Choice(target, as_names(inputs), as_names(without), planning) if target else None
    plan = Plan(rule, rounds, tolerance)
    result = federating.trial(sources, choice, by, clients, plan, as_settings(config), optional_path(out))
    table = pd.DataFrame.from_dict(result["models"], orient="index").rename_axis("model").drop(columns="by_client")
    table.attrs = result
    return table

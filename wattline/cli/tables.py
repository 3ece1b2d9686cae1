"""The commands that learn from tables."""

from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Config, Inputs, Json, Planning, Without, listed

Table = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, xlsx, Parquet or JSON, or a folder of them; a row for each case.")
]


def compare(
    table: Table,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="What to predict.")],
    learners: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Or 'all'.  [default: the protocol's]")
    ] = None,
    protocol: Annotated[
        str,
        typer.Option(metavar="NAME", help="Or a paper's: linear-ridge, charging-stacking, ft-transformer, federated."),
    ] = "default",
    inputs: Inputs = None,
    without: Without = None,
    planning: Planning = False,
    select: Annotated[bool, typer.Option("--select", help="Add ratios, and drop weak or redundant inputs.")] = False,
    folds: Annotated[int | None, typer.Option(metavar="N", help="[default: the protocol's]")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the report, and the winner in learner/.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Rank learners on a table of trips, charging sessions or anything else."""
    from wattline.cli import table_results, terminal
    from wattline.config import load_settings
    from wattline.jobs import comparing
    from wattline.models.tabular.dataset import Choice

    choice = Choice(target, listed(inputs), listed(without), planning)
    rules = comparing.protocol_of(protocol, listed(learners), folds, select)
    with terminal.ProgressSteps() as progress:
        result = comparing.compare(table, choice, rules, load_settings(config), out, progress)
    terminal.show(result, json, lambda: table_results.compared(result, out))


def predict(
    learner: Annotated[Path, typer.Argument(metavar="LEARNER", help="A saved learner's folder.")],
    table: Table,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="For a row for each of the table's.")] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="N|COLUMN", help="Also give the chance that each row exceeds this.")
    ] = None,
    threshold: Annotated[float, typer.Option(metavar="P", help="A greater chance puts a row at risk.")] = 0.05,
    config: Config = None,
    json: Json = False,
) -> None:
    """Predict new rows with a saved learner."""
    from wattline.cli import table_results, terminal
    from wattline.config import load_settings
    from wattline.jobs import comparing

    columns = comparing.predict(learner, table, load_settings(config), budget, threshold, out, [config])
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    result = {"rows": [dict(zip(columns, row, strict=True)) for row in rows]} if json else None
    terminal.show(result, json, lambda: table_results.predicted(columns, out))

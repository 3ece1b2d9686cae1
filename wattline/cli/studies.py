"""The commands that judge and explain models."""

from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Config, First, Json, Last, Model, Sources, Tune, listed

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Also write a page with plots, and the JSON.")]


def evaluate(
    model: Model,
    files: Sources,
    out: Out = None,
    study: Annotated[bool, typer.Option("--study", help="Also train and judge the paper's models.")] = False,
    learners: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Study only these boosters.")] = None,
    tune: Tune = 0,
    first: First = None,
    last: Last = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Measure a bundle's accuracy on recordings."""
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.jobs import studies
    from wattline.jobs.sources import open_records
    from wattline.models.bundle import Bundle

    settings, entries = load_settings(config), studies.entries(study, listed(learners), tune)
    recordings = open_records(files, settings, first, last)
    with terminal.ProgressBars(recordings.share_read) as progress:
        result = studies.evaluate(recordings, Bundle.load(model), settings, entries, out, progress)
    terminal.show(result, json, lambda: results.evaluated(result, out))


def explain(
    model: Model,
    files: Sources,
    out: Out = None,
    trip: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A trip to explain; repeatable.  [default: the most unusual]")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The second to explain.  [default: that of the most power]")
    ] = None,
    vehicle: Annotated[str | None, typer.Option(metavar="ID", help="Whose second.")] = None,
    first: First = None,
    last: Last = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Say what a bundle goes by, and why trips used more than usual."""
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.jobs import studies
    from wattline.jobs.sources import open_records
    from wattline.models.bundle import Bundle

    settings = load_settings(config)
    recordings = open_records(files, settings, first, last)
    with terminal.ProgressBars(recordings.share_read) as progress:
        result = studies.explain(
            recordings,
            Bundle.load(model),
            settings,
            trips=trip or [],
            at=at,
            vehicle=vehicle,
            out=out,
            progress=progress,
        )
    terminal.show(result, json, lambda: results.explained(result, out))

"""The commands that need no broker."""

from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import (
    Assignments,
    Broker,
    Config,
    Dem,
    Files,
    First,
    Gtfs,
    Json,
    Last,
    Model,
    Roster,
    Sources,
    Tune,
    listed,
)
from wattline.errors import WattlineError


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("out/demo"),
    live: Annotated[
        bool, typer.Option("--live", help="Run the live system until Ctrl-C. Needs Java 17 and Maven.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Of the live page.")] = 8049,
    part: Annotated[str | None, typer.Option(metavar="setup|fleet", help="With --live: only this, in --out.")] = None,
    broker: Broker = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Simulate a fleet, train, replay, and write a report."""
    if live:
        from wattline.cli.live_demo import live_demo

        live_demo(port, part, out, broker)
        return
    from wattline.cli import results, terminal
    from wattline.cli.scheduling import tonight
    from wattline.config import load_settings
    from wattline.jobs.demo import demo as run

    settings = load_settings(config)
    with terminal.ProgressBars() as progress:
        overview, summary = run(out, settings, progress)
    terminal.show(summary, json, lambda: [*results.replayed(overview, summary, out, "Simulated data"), *tonight(out)])


def train(
    files: Sources,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The bundle's folder.")],
    dem: Dem = None,
    recipe: Annotated[str, typer.Option(metavar="default|paper", help="How to build the model.")] = "default",
    without: Annotated[
        list[str] | None, typer.Option(metavar="SIGNAL", help="An input to leave out; repeatable.")
    ] = None,
    also: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="SIGNAL", help="An optional input, such as heating_kw or spare_1."),
    ] = None,
    learner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Predict with lightgbm, xgboost, catboost, gbdt or adaboost.")
    ] = None,
    tune: Tune = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace the bundle in MODEL even if it is better.")] = False,
    first: First = None,
    last: Last = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Fit a model bundle to recordings."""
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.jobs import refreshing
    from wattline.jobs.sources import open_records
    from wattline.models.training import Options

    settings = load_settings(config)
    options = Options(recipe, listed(without), dem, listed(also), learner, tune)
    recordings = open_records(files, settings, first, last)
    with terminal.ProgressBars(recordings.share_read) as progress:
        outcome = refreshing.train_into(out, recordings, settings, options, force, progress)
    bundle = outcome.bundle
    if outcome.comparison:
        typer.echo(outcome.comparison, err=True)
    if outcome.is_kept:
        typer.echo(f"Kept bundle {bundle.id} in {out}. Give --force to replace it.", err=True)
    terminal.show(bundle.manifest, json, lambda: () if outcome.is_kept else results.trained(bundle, out))


def restore(model: Model) -> None:
    """Put back the bundle that training last replaced."""
    from wattline.jobs import refreshing

    print(f"Restored bundle {refreshing.restore(model).id} in {model}. Run this again to undo it.")


def replay(
    files: Files,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write.")] = None,
    into: Annotated[Path | None, typer.Option(metavar="HISTORY", help="Add to this history instead.")] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            envvar="WATTLINE_MODEL",
            help="Without one, the earliest 60% trains one.",
        ),
    ] = None,
    dem: Dem = None,
    roster: Roster = None,
    gtfs: Gtfs = None,
    assignments: Assignments = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop there, and give the requests and alerts of that moment.")
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Run recordings through the engine, with no broker."""
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.io.times import read_moment
    from wattline.jobs.sources import local_zone, open_records
    from wattline.models.bundle import Bundle
    from wattline.models.training import Options

    if into:
        from wattline.jobs import adding

        adding.check_options(out, until)
    elif not out:
        raise WattlineError("Give --out, a folder for the results, or --into, a history to add them to.")
    if model and dem:
        raise WattlineError("A bundle holds its own slope grid: give --dem to `wattline train`, or leave out --model.")
    settings = load_settings(config).with_duties(roster, gtfs, assignments)
    recordings = open_records(files, settings)
    end = None if until is None else read_moment(until, local_zone(recordings, settings), "--until")
    bundle = Bundle.load(model) if model else Options(dem=dem)
    if into:
        with terminal.ProgressBars() as progress:
            added = adding.add(recordings, bundle, settings, into, recordings.title, progress)
        terminal.show(added, json, lambda: [results.record_counts(added["records"]), adding.describe(added, into)])
    elif out:
        from wattline.jobs import replaying

        folder = replaying.destination(out, [*recordings.paths, *settings.files(), config, dem])
        with terminal.ProgressBars(recordings.share_read) as progress:
            overview, summary = replaying.replay(
                recordings, bundle, settings, folder, recordings.title, progress, until=end
            )
        terminal.show(summary, json, lambda: results.replayed(overview, summary, out, recordings.title))


def simulate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ending in .parquet, .csv, .csv.gz or .jsonl.")],
    buses: Annotated[int, typer.Option(help="Up to 30.")] = 3,
    days: int = 1,
    hours: Annotated[float, typer.Option(help="Of service each day.")] = 2,
    seed: int = 0,
    fault: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND[:BUS[:DAY[:AFTER_S[:LASTING_S[:SIZE]]]]]", help="A fault to inject; repeatable."),
    ] = None,
    config: Config = None,
) -> None:
    """Write 5 Hz records of a simulated fleet."""
    from wattline.cli import terminal
    from wattline.config import load_settings
    from wattline.producers.simulator import Fault, Simulation
    from wattline.producers.writing import write_records

    settings = load_settings(config)
    simulation = Simulation(buses, days, hours, seed, faults=[Fault.parse(text) for text in fault or ()])
    with terminal.ProgressBars() as progress:
        write_records(progress.follow("Simulating", simulation), out, [config, *settings.files()])
    print(f"Wrote {out}")

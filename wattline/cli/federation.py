"""The commands that train one model across depots."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wattline.cli.options import Config, Files, Inputs, Json, Planning, Without, listed
from wattline.errors import WattlineError
from wattline.models.stopping import PLATEAU_ROUNDS, Stopping

if TYPE_CHECKING:
    from wattline.models.tabular.dataset import Choice

_ADDRESS = "127.0.0.1:8092"
_OUT = "For the model and the report."

Target = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Learn this column of a table.  [default: power, from recordings]")
]
Rule = Annotated[
    str, typer.Option(metavar="NAME", help="Keep the 'average' of the clients' weights, or the 'best' local model.")
]
Rounds = Annotated[int, typer.Option(metavar="N", help="At most.")]
Tolerance = Annotated[
    float,
    typer.Option(
        metavar="SHARE", help=f"Stop when {PLATEAU_ROUNDS} rounds lower the validation RMSE by less than this."
    ),
]


def server(
    clients: Annotated[int, typer.Option(metavar="N", help="How many to wait for.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help=_OUT)],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Off loopback, it needs TLS and a token.")
    ] = _ADDRESS,
    rule: Rule = "average",
    rounds: Rounds = Stopping.rounds,
    tolerance: Tolerance = Stopping.tolerance,
    config: Config = None,
    json: Json = False,
) -> None:
    """Gather the clients, and make one model from their answers."""
    from wattline.cli import table_results, terminal
    from wattline.config import load_settings
    from wattline.jobs import federating
    from wattline.study.federated.coordination import Plan

    with terminal.ProgressSteps() as progress:
        result = federating.serve(listen, clients, Plan(rule, rounds, tolerance), load_settings(config), out, progress)
    terminal.show(result, json, lambda: table_results.federated(result, out))


def client(
    files: Files,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What the server's report calls this depot.")],
    server: Annotated[str, typer.Option(metavar="HOST:PORT")] = _ADDRESS,
    target: Target = None,
    inputs: Inputs = None,
    without: Without = None,
    planning: Planning = False,
    config: Config = None,
) -> None:
    """Take part with one depot's data, which stays here."""
    from wattline.cli import terminal
    from wattline.config import load_settings
    from wattline.jobs import federating

    choice = _choice(target, inputs, without, planning)
    with terminal.ProgressSteps() as progress:
        sent = federating.take_part(files, choice, name, server, load_settings(config), progress)
    print(f"The server has its model. Sent {sent['answers']:,} answers of weights and sums, {sent['bytes']:,} bytes.")


def trial(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="Recordings, or a table.  [default: simulated depots]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT)] = None,
    target: Target = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="A client for each of its values.")] = None,
    clients: Annotated[int, typer.Option(metavar="N", help="Without --by.")] = 3,
    inputs: Inputs = None,
    without: Without = None,
    planning: Planning = False,
    rule: Rule = "average",
    rounds: Rounds = Stopping.rounds,
    tolerance: Tolerance = Stopping.tolerance,
    config: Config = None,
    json: Json = False,
) -> None:
    """Run a server and its clients here, beside the same model trained on all the rows."""
    from wattline.cli import table_results, terminal
    from wattline.config import load_settings
    from wattline.jobs import federating
    from wattline.study.federated.coordination import Plan

    choice, plan = _choice(target, inputs, without, planning), Plan(rule, rounds, tolerance)
    with terminal.ProgressSteps() as progress:
        result = federating.trial(files or [], choice, by, clients, plan, load_settings(config), out, progress)
    terminal.show(result, json, lambda: table_results.federated(result, out))


def _choice(target: str | None, inputs: list[str] | None, without: list[str] | None, planning: bool) -> "Choice | None":
    from wattline.models.tabular.dataset import Choice

    if not target and (inputs or without or planning):
        raise WattlineError("--inputs, --without and --planning choose a table's columns, and so need --target.")
    return Choice(target, listed(inputs), listed(without), planning) if target else None

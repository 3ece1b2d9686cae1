"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import atexit
import gc
import io
import logging
import os
import signal
import sys

import typer
import typer.core

from wattline.cli import (
    archiving,
    bridges,
    charging,
    federation,
    inspecting,
    notifying,
    offline,
    reporting,
    scheduling,
    streaming,
    studies,
    tables,
)
from wattline.errors import WattlineError

typer.core.HAS_RICH = False  # Typer 0.20, the last that Flower allows, would escape the brackets of plain help.
app = typer.Typer(
    name="wattline",
    help="Power and trip energy for battery-electric bus fleets, from recordings or live from Kafka.",
    epilog="Start with: wattline demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(
        offline.demo,
        inspecting.inspect,
        offline.train,
        offline.restore,
        offline.replay,
        reporting.report,
        offline.simulate,
    ),
    *(studies.evaluate, studies.explain, tables.compare, tables.predict),
    *(streaming.broker, streaming.produce, streaming.worker, archiving.archive, notifying.notify),
    *(scheduling.schedule, charging.serve, charging.backtest, charging.plan),
):
    app.command()(command)
bridge = typer.Typer(help="Connect Kafka to another system.", no_args_is_help=True, rich_markup_mode=None)
for link in (bridges.mqtt, bridges.gbt32960, bridges.can, charging.vdv463):
    bridge.command()(link)
app.add_typer(bridge, name="bridge")
federate = typer.Typer(
    help="Train one model across depots that share no data.", no_args_is_help=True, rich_markup_mode=None
)
for role in (federation.trial, federation.server, federation.client):
    federate.command()(role)
app.add_typer(federate, name="federate")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"wattline {version('wattline')}")
        raise typer.Exit


@app.callback()
def _options(
    _: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("wattline").setLevel(logging.INFO)
    # Kafka's clients log each retry of an error that is then reported once, in plain words.
    for client in ("kafka", "aiokafka"):
        logging.getLogger(client).setLevel(logging.CRITICAL)


def main() -> None:
    """Run the command line. A mistake, or a file that cannot be read or written, gives one message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Imports and batches make objects by the million and few cycles. Collecting them took a fifth of the time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _exit_cleanly)
    try:
        app()
    except WattlineError as error:
        _fail(str(error))
    except OSError as error:
        from wattline.io.writing import OUT_OF_SPACE

        if error.strerror is None:
            raise
        if error.filename is None and error.errno in OUT_OF_SPACE:
            _fail(f"A write failed ({os.strerror(error.errno)}). Make room in the temporary folder, or set TMPDIR.")
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")


def _exit_cleanly(number: int, _: object) -> None:
    """Unwind, as on Ctrl-C, so that half-written results are removed. A second signal ends the process at once."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


def _fail(message: str) -> None:
    print(f"wattline: {message}", file=sys.stderr)
    sys.exit(2)

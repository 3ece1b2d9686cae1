"""The command that keeps the live topics."""

from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Broker, Config
from wattline.cli.serving import run_until_stopped, start_logging


def archive(
    history: Annotated[Path, typer.Argument(metavar="HISTORY", help="Its folder.")],
    every: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Between writes.")] = 300,
    once: Annotated[bool, typer.Option("--once", help="Catch up with the topics, and end.")] = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Keep the live topics in a history."""
    from wattline.config import load_settings
    from wattline.jobs import archiving

    start_logging()
    run_until_stopped(archiving.archive(history, load_settings(config).with_broker(broker), every, once=once))

"""The command that tells people of alerts."""

from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Broker, Config
from wattline.cli.serving import run_until_stopped, start_logging


def notify(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A replay's folder. Without one, it follows the topics.")
    ] = None,
    url: Annotated[
        list[str] | None,
        typer.Option("--url", metavar="URL", help="An Apprise URL, in place of the settings' routes; repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be sent now, and end.")] = False,
    test: Annotated[bool, typer.Option("--test", help="Send each route a test message, and end.")] = False,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What has been sent.  [default: in ~/.local/state/wattline]")
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Send alerts and drift alarms by email, chat or webhook."""
    from wattline.config import load_settings
    from wattline.jobs import notifying

    settings = load_settings(config).with_broker(broker)
    routes = notifying.routes_of(settings, url or [])
    if dry_run:
        run_until_stopped(notifying.dry_run(folder, routes, settings, state, print))
    elif test:
        notifying.send_trial(routes)
    else:
        start_logging()
        run_until_stopped(notifying.notify(folder, routes, settings, state))

"""The job behind `wattline notify`, on the topics or on a replay's folder."""

import asyncio
import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import SecretStr

from wattline.config import Route, Settings
from wattline.errors import WattlineError
from wattline.sinks.notifications.delivery import DeliveryError, Service
from wattline.sinks.notifications.live import LiveSource
from wattline.sinks.notifications.notices import Notice, as_notice
from wattline.sinks.notifications.notifier import Notifier
from wattline.sinks.notifications.state_file import claimed
from wattline.sinks.notifications.wording import Message
from wattline.sinks.replay_folder import rows_in, zone_of

log = logging.getLogger(__name__)

_TRIAL = Message("Wattline: a test", "Alerts for this route will arrive here.", "success")
_EVERYTHING = {"any route": Route(url=SecretStr("json://localhost"))}
"""For a dry run with no routes. Nothing is sent to it."""


def routes_of(settings: Settings, urls: Sequence[str]) -> dict[str, Route]:
    """By name: a route for each of the `urls`, which takes everything; or with none, those of `settings`."""
    return {f"url-{number}": Route(url=SecretStr(url)) for number, url in enumerate(urls, 1)} or settings.notify.routes


async def notify(folder: Path | None, routes: dict[str, Route], settings: Settings, state: Path | None) -> None:
    """Send alerts and drift alarms to people.

    Args:
        folder: A replay's folder, whose contents are sent once. With None, the topics are followed until cancelled.
        routes: Where to send them, by name.
        settings: The broker, and the rules under `notify`.
        state: The file that records what has been sent, or None for one in the user's state folder.
    """
    _require(routes)
    path = state or _default_state(folder, settings)
    with claimed(path):
        notifier = _notifier(folder, routes, settings, path)
        if folder is None:
            await asyncio.gather(LiveSource(settings, notifier).run(), notifier.run())
        elif any(notifier.preview()):
            await notifier.flush()
        else:
            log.info("Nothing is owed. What has been sent is recorded in %s.", path)


async def dry_run(
    folder: Path | None, routes: dict[str, Route], settings: Settings, state: Path | None, show: Callable[[str], None]
) -> None:
    """Call `show` with each message that `notify` would send now, given the same arguments. Nothing is changed."""
    notifier = _notifier(folder, routes or _EVERYTHING, settings, state or _default_state(folder, settings))
    if folder is None:
        await LiveSource(settings, notifier).read_once()
    texts = [f"To {name}: {message.title}\n\n{message.body}\n" for name, message in notifier.preview()]
    show("\n".join(texts) or "Nothing would be sent.")


def send_trial(routes: dict[str, Route]) -> None:
    """Send a test message to each of the `routes`, and raise `WattlineError` if any did not take it."""
    _require(routes)
    failures = []
    for name, service in {name: Service(name, route) for name, route in routes.items()}.items():
        try:
            service.send(_TRIAL)
        except DeliveryError as error:
            failures.append(str(error))
        else:
            log.info("Sent to %s", name)
    if failures:
        raise WattlineError("\n".join(failures))


def _require(routes: dict[str, Route]) -> None:
    if not routes:
        raise WattlineError(
            "There is nobody to tell. Give --url, or a [notify.routes.NAME] with a url in the settings."
        )


def _default_state(folder: Path | None, settings: Settings) -> Path:
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16] if folder else settings.kafka.prefix
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "wattline", f"notify-{name}.json")


def _notifier(folder: Path | None, routes: dict[str, Route], settings: Settings, path: Path) -> Notifier:
    if folder is None:
        return Notifier(routes, settings.notify, settings.fleet.zone, path)
    zone = zone_of(folder)
    notifier = Notifier(routes, settings.notify, settings.fleet.timezone or zone, path)
    notifier.catch_up(_notices_in(folder))
    return notifier


def _notices_in(folder: Path) -> list[Notice]:
    depots = {request.vehicle_id: request.depot for request in rows_in(folder, "charging")}
    return [as_notice(row, depots.get(row.vehicle_id)) for name in ("alerts", "drift") for row in rows_in(folder, name)]

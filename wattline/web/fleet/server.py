"""The page's server. It only reads, and it loads nothing from elsewhere."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.history.reader import Day, History
from wattline.schemas.drift import Drift
from wattline.schemas.power import Power
from wattline.schemas.requests import Request
from wattline.schemas.segments import Segment
from wattline.web.fleet.saved import load, load_history
from wattline.web.fleet.view import ROAD_STEPS_PER_DEGREE, FleetView

log = logging.getLogger(__name__)

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_RECENT_POWER_S = 300
_RECENT_TRIPS_S = 2 * 86_400
"""How far back power and trips are read at the start. Chosen to fill the page without reading whole topics."""


async def serve(
    folder: Path | History | None,
    settings: Settings,
    host: str,
    port: int,
    names: Sequence[str] = (),
    first: Day = None,
    last: Day = None,
) -> None:
    """Serve the page until cancelled.

    Args:
        folder: A replay's folder or a history, or None to follow the topics.
        settings: The Kafka connection, the time zone and the reserve are used.
        host: The address to listen on.
        port: The port, or 0 for a free one.
        names: The host names by which it may be opened, besides localhost and this machine's own.
        first: A history's first day to show.
        last: Its last.
    """
    follow: Callable[[], Awaitable[Any]] = asyncio.Event().wait
    if isinstance(folder, History):
        view = load_history(folder, settings.charging.reserve_pct, first, last)
    elif folder:
        view = load(folder, settings.charging.reserve_pct)
    else:
        view, follow = _live(settings)
    allowed = {name.lower() for name in ("localhost", host, socket.gethostname(), *names)}
    runner = web.AppRunner(_application(view, allowed), access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise WattlineError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port.") from None
        log.info("The fleet page is at http://%s:%d/", host, runner.addresses[0][1])
        await follow()
    finally:
        await runner.cleanup()


def _live(settings: Settings) -> tuple[FleetView, Callable[[], Awaitable[None]]]:
    from wattline.kafka.consumer import OutputConsumer, Subscription

    zone, reserve_pct = settings.fleet.zone, settings.charging.reserve_pct
    view = FleetView(settings.kafka.prefix, zone, reserve_pct, lambda: consumer.is_current.is_set())
    subscriptions = {
        "charging": Subscription(Request, view.add_request),
        "drift": Subscription(Drift, view.add_alarm),
        "trips": Subscription(Segment, view.add_trip, _RECENT_TRIPS_S),
        "power": Subscription(Power, view.add_power, _RECENT_POWER_S),
    }
    consumer: OutputConsumer = OutputConsumer(settings.kafka, subscriptions)
    return view, consumer.run


def _application(view: FleetView, allowed_names: set[str]) -> web.Application:
    answers: dict[str, Callable[[web.Request], Any]] = {
        "/api/fleet": lambda _: view.fleet(),
        "/api/bus": lambda request: view.bus(request.query.get("id", "")),
        "/api/roads": lambda _: [[step / ROAD_STEPS_PER_DEGREE for step in point] for point in view.roads],
    }

    async def respond(request: web.Request) -> web.Response:
        # Another site could point a name of its own at this machine, and then read the fleet's positions.
        if request.url.host not in allowed_names and not _is_address(request.url.host or ""):
            raise web.HTTPForbidden(text="Open this page by its IP address, or start it with --allow-host NAME.")
        if request.path in _FILES:
            name, kind = _FILES[request.path]
            text = (files(__package__) / name).read_text(encoding="utf-8")
            return web.Response(text=text, content_type=kind, headers=_HEADERS)
        if (answer := answers[request.path](request)) is None:
            raise web.HTTPNotFound
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json", headers=_HEADERS)

    application = web.Application()
    application.add_routes(web.get(path, respond) for path in (*_FILES, *answers))
    return application


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

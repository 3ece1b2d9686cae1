"""The page's server. It only reads, and it loads nothing from elsewhere."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from wattline.config import Settings, is_loopback
from wattline.errors import WattlineError
from wattline.schemas.drift import Drift
from wattline.schemas.power import Power
from wattline.schemas.requests import Request
from wattline.schemas.segments import Segment
from wattline.web.fleet.board import ROAD_STEPS_PER_DEGREE, Board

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


async def serve(folder: Path | None, settings: Settings, host: str, port: int) -> None:
    """From a replay's folder or, with none, from the topics."""
    follow: Callable[[], Awaitable[Any]] = asyncio.Event().wait
    if folder:
        from wattline.web.fleet.saved import load

        board = load(folder, settings.charging.reserve_pct)
    else:
        board, follow = _live(settings)
    runner = web.AppRunner(_application(board, is_loopback(host)), access_log=None)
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


def _live(settings: Settings) -> tuple[Board, Callable[[], Awaitable[None]]]:
    from wattline.kafka.consumer import OutputConsumer, Subscription

    zone, reserve_pct = settings.fleet.zone, settings.charging.reserve_pct
    board = Board(settings.kafka.prefix, zone, reserve_pct, lambda: follower.is_current.is_set())
    readings = {
        "charging": Subscription(Request, board.add_request),
        "drift": Subscription(Drift, board.add_alarm),
        "trips": Subscription(Segment, board.add_trip, _RECENT_TRIPS_S),
        "power": Subscription(Power, board.add_power, _RECENT_POWER_S),
    }
    follower: OutputConsumer = OutputConsumer(settings.kafka, readings)
    return board, follower.run


def _application(board: Board, is_local: bool) -> web.Application:
    answers: dict[str, Callable[[web.Request], Any]] = {
        "/api/fleet": lambda _: board.fleet(),
        "/api/bus": lambda request: board.bus(request.query.get("id", "")),
        "/api/roads": lambda _: [[step / ROAD_STEPS_PER_DEGREE for step in point] for point in board.roads],
    }

    async def respond(request: web.Request) -> web.Response:
        # Another site could point a name of its own at this machine, and then read the fleet's positions.
        if is_local and not is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="Open this page as localhost.")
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

"""The page's server. It only reads, and it loads nothing from elsewhere."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from aiohttp import web

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.history.reader import Day, History
from wattline.web.fleet.live import LiveFleet
from wattline.web.fleet.pages import Pages
from wattline.web.fleet.past import FolderPast, HistoryPast
from wattline.web.fleet.saved import load, load_history

log = logging.getLogger(__name__)

_FILES = {
    "/page.css": Path(__file__).with_name("page.css"),
    "/page.js": Path(__file__).with_name("page.js"),
    "/plotly.js": Path(str(files("plotly") / "package_data" / "plotly.min.js")),
}
_HEADERS = {
    # Plotly writes its own styles.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


async def serve(
    source: Path | History | None,
    settings: Settings,
    host: str,
    port: int,
    names: Sequence[str] = (),
    first: Day = None,
    last: Day = None,
    *,
    history: History | None = None,
) -> None:
    """Serve the page until cancelled.

    Args:
        source: A replay's folder or a history, or None to follow the topics.
        settings: The Kafka connection, the time zone and the reserve are used.
        host: The address to listen on.
        port: The port, or 0 for a free one.
        names: The host names by which it may be opened, besides localhost and this machine's own.
        first: A history's first day to list buses from.
        last: The day whose end it shows.
        history: While it follows the topics, where it reads earlier days. The page then takes its time zone.
    """
    follow: Callable[[], Awaitable[Any]] = asyncio.Event().wait
    if source and history:
        raise WattlineError("--history is for a page that follows the topics. Give it or DIR, not both.")
    if isinstance(source, History):
        pages = Pages(load_history(source, settings, first, last), lambda: "saved", HistoryPast(source))
    elif source:
        view = load(source, settings)
        pages = Pages(view, lambda: "saved", FolderPast(source, view.zone))
    else:
        live = LiveFleet(settings)
        live.view.zone = history.zone if history else live.view.zone
        pages, follow = Pages(live.view, live.condition, HistoryPast(history) if history else None), live.run
    allowed = {name.lower() for name in ("localhost", host, socket.gethostname(), *names)}
    runner = web.AppRunner(_application(pages, allowed), access_log=None)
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


def _application(pages: Pages, allowed_names: set[str]) -> web.Application:
    views = {"/": pages.fleet, "/bus": pages.bus, "/depot": pages.depot, "/map": pages.map}

    async def respond(request: web.Request) -> web.StreamResponse:
        # Another site could point a name of its own at this machine, and then read the fleet's positions.
        if request.url.host not in allowed_names and not _is_address(request.url.host or ""):
            raise web.HTTPForbidden(text="Open this page by its IP address, or start it with --allow-host NAME.")
        if request.path in _FILES:
            return web.FileResponse(_FILES[request.path], headers=_HEADERS | {"Cache-Control": "no-cache"})
        headers = _HEADERS | {"Cache-Control": "no-store"}
        try:
            return web.Response(
                text=await views[request.path](request.query), content_type="text/html", headers=headers
            )
        except web.HTTPException as answer:
            answer.headers.update(headers)
            raise

    application = web.Application()
    application.add_routes(web.get(path, respond) for path in (*_FILES, *views))
    return application


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

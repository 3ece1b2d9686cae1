"""The bridge from the charging topic to a depot's charging system, over VDV 463."""

import asyncio
import json
import logging
import ssl
import time
import uuid
from collections.abc import Callable
from typing import Any

import aiohttp
from yarl import URL

from wattline.config import Settings, is_loopback
from wattline.errors import WattlineError
from wattline.io.times import as_stamp
from wattline.kafka.consumer import OutputConsumer, Subscription
from wattline.schemas.requests import VALID_S, Request
from wattline.sinks import vdv463

log = logging.getLogger(__name__)

_TIMEOUT_S = 30.0
"""Chosen to be ample for a depot's system to connect, or to answer a long list."""
_RETRY_S, _LONGEST_RETRY_S = 1.0, 30.0
"""The wait doubles between these, so that a restart costs a second and an outage floods no log."""
_MAX_MESSAGE_BYTES = 16 << 20
"""Chosen to hold a large depot's information, and to bound what a faulty peer can cost in memory."""


class _RefusedError(Exception):
    """The depot refused a message, did not answer it, or hung up."""

    pass


class Bridge:
    """Keeps a depot's charging system supplied with the whole list of current requests.

    Args:
        settings: The broker, and the login under `vdv463`.
        depot: The depot whose buses are sent, or None for all.
    """

    def __init__(self, settings: Settings, depot: str | None) -> None:
        self._rules, self._depot = settings.vdv463, depot
        self._retired_after_s = settings.worker.evict_after_s
        self._requests: dict[str, tuple[Request, float]] = {}
        self._subscription = Subscription(Request, self._keep)
        self._consumer = OutputConsumer(settings.kafka, {"charging": self._subscription})

    async def dry_run(self, show: Callable[[list[Any]], None]) -> None:
        """Read the whole topic, and call `show` with the one message that would be sent now."""
        consuming = asyncio.create_task(self._consumer.run())
        await self._consumer.is_current.wait()
        consuming.cancel()
        await asyncio.gather(consuming, return_exceptions=True)
        if not (payload := self._payload()):
            raise WattlineError(self._why_nothing())
        show(self._message(vdv463.REQUEST, str(uuid.uuid4()), vdv463.REQUESTS, payload))

    async def run(self, url: URL) -> None:
        """Send the list to `url` whenever it changes, and reconnect to either side, until cancelled."""
        await asyncio.gather(self._consumer.run(), self._stay_connected(url, self._connection(url)))

    def _why_nothing(self) -> str:
        if self._depot and self._requests:
            return f"No bus has the depot {self._depot!r}. See fleet.vehicles in the worker's settings."
        return "The charging topic holds no requests to send. Is a worker running?"

    def _keep(self, request: Request) -> None:
        self._requests[request.vehicle_id] = request, self._subscription.written_at

    def _payload(self) -> dict[str, Any] | None:
        """None while the list may be incomplete, or is empty: sending it would cancel what it lacks."""
        own = [
            request.expired() if time.time() - written_at > VALID_S else request
            for request, written_at in self._requests.values()
            if self._depot in (None, request.depot) and time.time() - written_at < self._retired_after_s
        ]
        return vdv463.request_list(own) if own and self._consumer.is_current.is_set() else None

    def _message(self, kind: int, identifier: str, action: str, payload: dict[str, Any]) -> list[Any]:
        return vdv463.message(kind, self._rules.presystem_id, as_stamp(time.time()), identifier, action, payload)

    def _connection(self, url: URL) -> dict[str, Any]:
        rules = self._rules
        options: dict[str, Any] = {
            "protocols": [vdv463.SUBPROTOCOL],
            "heartbeat": 30,
            "max_msg_size": _MAX_MESSAGE_BYTES,
        }
        if rules.username is not None and rules.password is not None:
            options["headers"] = {
                "Authorization": aiohttp.encode_basic_auth(rules.username, rules.password.get_secret_value())
            }
        if url.scheme == "wss":
            try:
                options["ssl"] = ssl.create_default_context(cafile=rules.ca_file)
            except OSError as error:
                raise WattlineError(f"Cannot load vdv463.ca_file: {error}.") from None
        return options

    async def _stay_connected(self, url: URL, options: dict[str, Any]) -> None:
        self._retry_s = _RETRY_S
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(connect=_TIMEOUT_S)) as session:
            while True:
                try:
                    async with await asyncio.wait_for(session.ws_connect(url, **options), _TIMEOUT_S) as socket:
                        await self._run_session(socket)
                except aiohttp.WSServerHandshakeError as error:
                    reason = f"HTTP {error.status}"  # Its own text holds the login's header.
                except (aiohttp.ClientError, OSError, _RefusedError) as error:
                    reason = str(error) or "no answer"
                log.warning("No link to %s (%s); trying again in %g s", url.host, reason, self._retry_s)
                await asyncio.sleep(self._retry_s)
                self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)

    async def _run_session(self, socket: Any) -> None:
        self._is_informed = False
        if (await self._call(socket, vdv463.BOOT, {"presystem": "BMS"})).get("status") != "Accepted":
            raise _RefusedError("it rejected the BootNotification")
        log.info("Connected")
        if self._consumer.is_current.is_set() and not self._payload():
            log.warning("%s", self._why_nothing())
        sent = None
        while True:
            await self._listen(socket, self._rules.every_s if sent else min(self._rules.every_s, 0.2))
            if self._is_informed and (payload := self._payload()) and payload != sent:
                await self._call(socket, vdv463.REQUESTS, payload)
                log.info("Sent %d requests", len(payload["chargingRequestList"]))
                sent, self._retry_s = payload, _RETRY_S

    async def _call(self, socket: Any, action: str, payload: dict[str, Any]) -> dict[str, Any]:
        identifier = str(uuid.uuid4())
        await socket.send_json(self._message(vdv463.REQUEST, identifier, action, payload))
        answer = await self._listen(socket, _TIMEOUT_S, identifier)
        if answer is None or answer[0] != vdv463.RESPONSE:
            raise _RefusedError(f"it {'refused' if answer else 'did not answer'} {action}")
        return answer[6]

    async def _listen(self, socket: Any, seconds: float, awaited: str | None = None) -> list[Any] | None:
        """Answer the depot's own messages for this long, or until the answer to one of ours comes."""
        until = time.monotonic() + seconds
        while (left_s := until - time.monotonic()) > 0:
            try:
                frame = await asyncio.wait_for(socket.receive(), left_s)
            except TimeoutError:
                break
            if frame.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                raise _RefusedError("it closed the connection")
            match _parsed(frame.data):
                case [vdv463.REQUEST, _, _, _, str(identifier), vdv463.INFORMATION, _]:
                    self._is_informed = True
                    await socket.send_json(self._message(vdv463.RESPONSE, identifier, vdv463.INFORMATION, {}))
                case [vdv463.RESPONSE | vdv463.ERROR, _, _, _, identifier, _, dict()] as answer if (
                    identifier == awaited
                ):
                    return list(answer)
                case _:
                    log.warning("A message from the depot is passed over: %.200r", frame.data)
        return None


def _parsed(data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def checked_url(text: str | None) -> URL:
    """The depot's address in `text` as a URL. One that could expose the login raises a `WattlineError`.

    >>> checked_url("wss://depot.example.org/vdv463").host
    'depot.example.org'
    """
    # Never echoed, since a mistaken one may hold a password.
    try:
        url = URL(text or "")
    except ValueError:
        url = URL()
    if url.scheme not in ("ws", "wss") or not url.host or url.user or url.password:
        raise WattlineError(
            "Give the depot's address as --url wss://HOST/PATH, and any login in the [vdv463] settings."
        )
    if url.scheme == "ws" and not is_loopback(url.host):
        raise WattlineError(
            "The depot's address must start with wss://, since ws:// would send the login in the clear."
        )
    return url

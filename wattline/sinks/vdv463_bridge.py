"""The bridge from the charging topic to a depot's charging system, over VDV 463."""

import asyncio
import json
import logging
import math
import ssl
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from wattline.config import Settings, is_loopback
from wattline.errors import WattlineError
from wattline.io.times import as_stamp
from wattline.kafka.consumer import OutputConsumer, Subscription
from wattline.kafka.summaries import SummaryWriter
from wattline.schemas.requests import VALID_S, Request
from wattline.sinks import vdv463
from wattline.sinks.vdv463_information import read_information, short_text
from wattline.sinks.vdv463_reports import Reporter

log = logging.getLogger(__name__)

_TIMEOUT_S = 30.0
"""Chosen to be ample for a depot's system to connect, or to answer a long list."""
_RETRY_S, _LONGEST_RETRY_S = 1.0, 30.0
"""The wait doubles between these, so that a restart costs a second and an outage floods no log."""
_MAX_MESSAGE_BYTES = 16 << 20
"""Chosen to hold a large depot's information, and to bound what a faulty peer can cost in memory."""
_MAX_MESSAGES_A_MINUTE = 50
"""EVtivity's "Bus Depot Systems" allows 60. Lists wait at this count, which leaves room for confirmations."""
_RESEND_S = 60.0
"""A list that was refused is tried again after this long, in case the cause was the depot's and has passed."""


class _RefusedError(Exception):
    """The depot refused a message, did not answer it, or hung up."""


class Bridge:
    """Keeps a depot's charging system supplied with the whole list of current requests, and reports its replies.

    Args:
        settings: The broker, and the login and VINs under `vdv463`.
        depot: The depot whose buses are sent, or None for all.
    """

    def __init__(self, settings: Settings, depot: str | None) -> None:
        self._rules, self._depot = settings.vdv463, depot
        self._retired_after_s = settings.worker.evict_after_s
        self._requests: dict[str, tuple[Request, float]] = {}
        self._subscription = Subscription(Request, self._keep)
        self._consumer = OutputConsumer(settings.kafka, {"charging": self._subscription})
        self._reporter, self._writer = Reporter(self._rules, depot), SummaryWriter(settings.kafka)
        self._sent_at = deque[float](maxlen=_MAX_MESSAGES_A_MINUTE)

    async def dry_run(self, show: Callable[[list[Any]], None]) -> None:
        """Read the whole topic, and call `show` with the one message that would be sent now."""
        consuming = asyncio.create_task(self._consumer.run())
        await self._consumer.is_current.wait()
        consuming.cancel()
        await asyncio.gather(consuming, return_exceptions=True)
        if not (current := self._current_list()):
            raise WattlineError(self._why_nothing())
        _warn_of_left_out(current)
        show(self._message(vdv463.REQUEST, str(uuid.uuid4()), vdv463.REQUESTS, current.payload))

    async def run(self, url: URL) -> None:
        """Send the list to `url` whenever it changes, and reconnect to either side, until cancelled."""
        await asyncio.gather(self._stay_connected(url, self._connection(url)), self._consumer.run(), self._writer.run())

    def _why_nothing(self) -> str:
        if self._depot and self._requests:
            return f"No bus has the depot {self._depot!r}. See fleet.vehicles in the worker's settings."
        return "The charging topic holds no requests to send. Is a worker running?"

    def _keep(self, request: Request) -> None:
        self._requests[request.vehicle_id] = request, self._subscription.written_at

    def _current_list(self) -> vdv463.RequestList | None:
        """None while the list may be incomplete, or no bus is known: sending it would cancel what it lacks."""
        own = [
            request.expired() if time.time() - written_at > VALID_S else request
            for request, written_at in self._requests.values()
            if self._depot in (None, request.depot) and time.time() - written_at < self._retired_after_s
        ]
        return (
            vdv463.request_list(own, self._rules, time.time()) if own and self._consumer.is_current.is_set() else None
        )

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
        retry_s = _RETRY_S
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(connect=_TIMEOUT_S)) as session:
            while True:
                began = time.monotonic()
                try:
                    async with await asyncio.wait_for(session.ws_connect(url, **options), _TIMEOUT_S) as socket:
                        await self._run_session(socket)
                except aiohttp.WSServerHandshakeError as error:
                    reason = f"HTTP {error.status}"  # Its own text holds the login's header.
                except (aiohttp.ClientError, OSError, _RefusedError) as error:
                    reason = str(error) or "no answer"
                if time.monotonic() - began > 2 * _TIMEOUT_S:  # Depots limit connections, so only a lasting one counts.
                    retry_s = _RETRY_S
                log.warning("No link to %s (%s); trying again in %g s", url.host, reason, retry_s)
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def _run_session(self, socket: Any) -> None:
        self._is_informed = False
        match await self._call(socket, vdv463.BOOT, {"presystem": "BMS"}):
            case vdv463.RESPONSE, {"status": "Accepted"}:
                log.info("Connected")
            case _, payload:
                raise _RefusedError(f"it rejected the BootNotification: {_error_text(payload)}")
        if self._consumer.is_current.is_set() and not self._current_list():
            log.warning("%s", self._why_nothing())
        sent, resend_at = None, math.inf
        while True:
            await self._listen(socket, self._rules.every_s if sent else min(self._rules.every_s, 0.2))
            if not self._is_informed or self._is_at_rate_limit():
                continue
            if (current := self._current_list()) and (current != sent or time.monotonic() > resend_at):
                is_taken = await self._send_list(socket, current)
                sent, resend_at = current, math.inf if is_taken else time.monotonic() + _RESEND_S

    def _is_at_rate_limit(self) -> bool:
        return len(self._sent_at) == _MAX_MESSAGES_A_MINUTE and time.monotonic() - self._sent_at[0] < 60

    async def _send_list(self, socket: Any, current: vdv463.RequestList) -> bool:
        _warn_of_left_out(current)
        kind, payload = await self._call(socket, vdv463.REQUESTS, current.payload)
        error = _error_text(payload) if kind == vdv463.ERROR else None
        if error:
            log.warning("The depot refused the list: %s", error)
        else:
            log.info("Sent %d requests", len(current.entries))
        self._writer.put(self._reporter.take_answer(current, error, time.time()))
        return not error

    async def _send(self, socket: Any, kind: int, identifier: str, action: str, payload: dict[str, Any]) -> None:
        self._sent_at.append(time.monotonic())
        await socket.send_str(msgspec.json.encode(self._message(kind, identifier, action, payload)).decode())

    async def _call(self, socket: Any, action: str, payload: dict[str, Any]) -> tuple[int, Any]:
        """Send a request, and return the kind and the payload of its answer."""
        identifier = str(uuid.uuid4())
        await self._send(socket, vdv463.REQUEST, identifier, action, payload)
        if (answer := await self._listen(socket, _TIMEOUT_S, identifier)) is None:
            raise _RefusedError(f"it did not answer {action}")
        return answer[0], answer[6]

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
                case [vdv463.REQUEST, _, _, _, str(identifier), vdv463.INFORMATION, payload]:
                    self._is_informed = True
                    await self._send(socket, vdv463.RESPONSE, identifier, vdv463.INFORMATION, {})
                    if information := read_information(payload):
                        self._writer.put(self._reporter.take_information(information, time.time()))
                case [vdv463.RESPONSE | vdv463.ERROR, _, _, _, str(identifier), _, _] as answer if (
                    identifier == awaited
                ):
                    return list(answer)
                case _:
                    log.warning("A message from the depot is passed over: %.200r", frame.data)
        return None


def _warn_of_left_out(current: vdv463.RequestList) -> None:
    for reason, count in Counter(current.left_out.values()).items():
        log.warning("%d requests are not sent, since %s", count, reason)


def _error_text(payload: Any) -> str:
    """Version 2 of the standard names the field `errorMessage`. Earlier ones leave an error's form open."""
    match payload:
        case {"errorMessage": str(text)} | {"message": str(text)} | str(text):
            return short_text(text) or "no reason given"
    return short_text(json.dumps(payload))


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

"""A GB/T 32960 platform: vehicles' terminals connect to it over TCP."""

import asyncio
import logging
import time
from contextlib import suppress

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.producers.bridges.send_queue import Item, SendQueue
from wattline.producers.gbt32960.packets import (
    FAILURE,
    PLATFORM_LOGIN,
    PLATFORM_LOGOUT,
    SUCCESS,
    Packet,
    PacketError,
    Splitter,
    may_hold_secret,
)
from wattline.schemas.rejections import Rejection
from wattline.telemetry.records import quoted

log = logging.getLogger(__name__)

_READ_BYTES = 32 << 10
"""The most that is read from a connection at once. A judgement: two frames of the default largest size."""
_MAX_BAD_FRAMES = 20
"""In a row, before a connection is closed. Chosen to outlast a burst of noise, but not a wrong protocol."""


class Platform:
    """The GB/T 32960 bridge: a TCP server that terminals report to.

    For backpressure, a connection is not read from again until Kafka has what it sent.

    Args:
        settings: The `gbt32960` section and the layout's datum are used.
        send_queue: Where records and rejections go.
    """

    def __init__(self, settings: Settings, send_queue: SendQueue) -> None:
        self._settings, self._send_queue = settings.gbt32960, send_queue
        self._vins = frozenset(self._settings.vins)
        self._is_gcj02 = settings.layout.datum == "gcj02"
        self._connections: dict[str, list[asyncio.StreamWriter]] = {}

    async def serve(self, host: str, port: int) -> None:
        """Accept connections on `host` and `port` until cancelled. With port 0, a free one is chosen and logged."""
        try:
            server = await asyncio.start_server(self._accept, host, port, limit=_READ_BYTES, backlog=1024)
        except OSError as error:
            raise WattlineError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port.") from None
        log.info("Listening for GB/T 32960 on %s:%d", host, server.sockets[0].getsockname()[1])
        await asyncio.Event().wait()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address, port, *_ = writer.get_extra_info("peername") or ("?", "?")
        own = self._connections.setdefault(address, [])
        own.append(writer)
        try:
            if self._make_room(own):
                with suppress(asyncio.CancelledError):
                    await self._read_frames(reader, writer, f"gbt32960 from {address}:{port}")
        finally:
            if writer in own:
                own.remove(writer)
            if not self._connections.get(address):
                self._connections.pop(address, None)
            # Closing would wait for a peer that never reads its replies.
            writer.transport.abort()

    def _make_room(self, own: list[asyncio.StreamWriter]) -> bool:
        """Whether a new connection may stay. When full, the address that has most gives way, so none takes them all."""
        if sum(map(len, self._connections.values())) <= self._settings.max_connections:
            return True
        log.warning("Closing a connection past gbt32960.max_connections")
        most = max(self._connections.values(), key=len)
        if len(most) <= len(own):
            return False
        most.pop().transport.abort()
        return True

    async def _read_frames(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, source: str) -> None:
        splitter, number, faults = Splitter(self._settings.max_frame_bytes), 0, 0
        # Only a good frame puts this off, so that a trickle of bytes cannot hold a connection open.
        idle_at = asyncio.get_running_loop().time() + self._settings.idle_s
        with suppress(OSError):
            while faults < _MAX_BAD_FRAMES:
                async with asyncio.timeout_at(idle_at):
                    await writer.drain()
                    if not (data := await reader.read(_READ_BYTES)):
                        break
                answers = [self._answer(raw, source, number := number + 1) for raw in splitter.feed(data)]
                if items := [item for item, _ in answers if item]:
                    await asyncio.wrap_future(self._send_queue.submit(items, wait=False))
                writer.write(b"".join(reply for _, reply in answers))
                for item, _ in answers:
                    # A platform forwards many buses, and one that is not listed must not cut off the rest.
                    faults = faults + (item.reason == "malformed") if isinstance(item, Rejection) else 0
                if not all(isinstance(item, Rejection) for item, _ in answers):
                    idle_at = asyncio.get_running_loop().time() + self._settings.idle_s
        if splitter.rest() and (cut_short := self._answer(splitter.rest(), source, number + 1)[0]):
            await asyncio.wrap_future(self._send_queue.submit([cut_short], wait=False))

    def _answer(self, raw: bytes, source: str, number: int) -> tuple[Item | None, bytes]:
        """What to send to Kafka, and then what to reply."""
        frame, reason = None, "malformed"
        try:
            frame = Packet.parse(raw)
            if self._vins and frame.vin not in self._vins and frame.command not in (PLATFORM_LOGIN, PLATFORM_LOGOUT):
                reason = "unknown_vehicle"
                raise PacketError(f"{frame.vin!r} is not in gbt32960.vins")
            record = frame.record(is_gcj02=self._is_gcj02)
        except PacketError as error:
            shown = None if may_hold_secret(raw) else quoted(raw.hex())
            rejection = Rejection(reason=reason, detail=str(error), source=source, position=number, record=shown)
            return rejection, frame.reply(FAILURE, time.time()) if frame else b""
        return record, frame.reply(SUCCESS, time.time())

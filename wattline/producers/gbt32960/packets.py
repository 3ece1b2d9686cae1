"""Frames: cutting them from a stream, checking them, and replying to them."""

import re
import struct
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np

from wattline.producers.gbt32960.blocks import read_blocks

LOGIN, LIVE, RESENT, LOGOUT, PLATFORM_LOGIN, PLATFORM_LOGOUT, HEARTBEAT, CLOCK = range(1, 9)
ACTIVATION, ACTIVATION_RESULT, KEY_EXCHANGE = range(9, 12)
"""The commands that the 2025 edition adds."""
SUCCESS, FAILURE, COMMAND = 1, 2, 0xFE
CHINA = timezone(timedelta(hours=8))

_HEADER = struct.Struct(">2sBB17sBH")
_MARKERS = re.compile(rb"##|\$\$")
_PLAIN = 1
_TIME_BYTES = 6


class PacketError(ValueError):
    """A frame that cannot be used. The message says why."""


class Packet(NamedTuple):
    """One frame, without its length and checksum. `bytes(packet)` encodes it.

    >>> heartbeat = Packet(b"##", HEARTBEAT, COMMAND, "LZYTAGBW0E1000007", 1, b"")
    >>> Packet.parse(bytes(heartbeat)) == heartbeat
    True
    """

    marker: bytes
    """`##` in the 2016 edition, and `$$` in that of 2025."""
    command: int
    flag: int
    """`COMMAND` in a request, and the outcome in a reply."""
    vin: str
    encryption: int
    payload: bytes

    @property
    def is_2025(self) -> bool:
        """Whether it is of the 2025 edition."""
        return self.marker == b"$$"

    @classmethod
    def parse(cls, raw: bytes) -> "Packet":
        """Return the frame in `raw`, or raise `PacketError` if its marker, length or checksum is wrong."""
        if len(raw) <= _HEADER.size or not _MARKERS.match(raw):
            raise PacketError("not a GB/T 32960 frame")
        marker, command, flag, vin, encryption, length = _HEADER.unpack_from(raw)
        if len(raw) != _HEADER.size + length + 1:
            raise PacketError(f"it declares {length} bytes of data, and holds {len(raw) - _HEADER.size - 1}")
        if _checksum(raw[2:]):
            raise PacketError("the checksum is wrong")
        return cls(marker, command, flag, vin.decode("latin-1").strip("\0 "), encryption, raw[_HEADER.size : -1])

    def __bytes__(self) -> bytes:
        vin = self.vin.encode("latin-1")
        raw = _HEADER.pack(self.marker, self.command, self.flag, vin, self.encryption, len(self.payload)) + self.payload
        return raw + bytes([_checksum(raw[2:])])

    def reply(self, flag: int, now: float) -> bytes:
        """Encode the reply to this frame, which keeps the frame's own time and drops the rest of its data.

        Args:
            flag: The outcome: `SUCCESS` or `FAILURE`.
            now: The Unix seconds to give a terminal that asks for the time, or whose own cannot be read.

        Returns:
            The reply, or no bytes if this frame is itself one.
        """
        if self.flag != COMMAND:
            return b""
        reply = self._replace(flag=flag, encryption=_PLAIN, payload=self.payload[:_TIME_BYTES])
        if self.is_2025 and self.command == ACTIVATION:
            return bytes(reply._replace(command=ACTIVATION_RESULT, payload=bytes([flag, 0])))
        if self.is_2025 and self.command == KEY_EXCHANGE:
            # Success would tell the terminal to start encrypting.
            return bytes(reply._replace(flag=FAILURE, payload=b""))
        if self.command == HEARTBEAT:
            return bytes(reply._replace(payload=b""))
        if self.command == CLOCK or self.encryption != _PLAIN or len(self.payload) < _TIME_BYTES:
            clock = datetime.fromtimestamp(now, CHINA).timetuple()
            return bytes(reply._replace(payload=bytes([clock.tm_year - 2000, *clock[1:6]])))
        return bytes(reply)

    def record(self, *, is_gcj02: bool = False) -> dict[str, Any] | None:
        """Decode the frame's telemetry.

        Args:
            is_gcj02: Whether positions are on China's shifted datum. A 2025 frame that names its datum overrides this.

        Returns:
            The vehicle id, the time and the valid signals, or None for a frame that carries no telemetry.

        Raises:
            PacketError: If the frame is encrypted or cut short, or has a bad VIN or time.
        """
        if self.command not in (LIVE, RESENT) or self.flag != COMMAND:
            return None
        if self.encryption != _PLAIN:
            raise PacketError("it is encrypted")
        if not (self.vin.isascii() and self.vin.isprintable() and self.vin):
            raise PacketError("its VIN is not text")
        try:
            year, month, day, hour, minute, second = self.payload[:_TIME_BYTES]
            time = datetime(2000 + year, month, day, hour, minute, second, tzinfo=CHINA).timestamp()
        except ValueError:
            raise PacketError("its time is not a date") from None
        try:
            signals = read_blocks(self.payload[_TIME_BYTES:], is_2025=self.is_2025, is_gcj02=is_gcj02)
        except ValueError as error:
            raise PacketError(str(error)) from None
        return {"vehicle_id": self.vin, "time": time, **signals}


def _checksum(data: bytes) -> int:
    return int(np.bitwise_xor.reduce(np.frombuffer(data, np.uint8)))


class Splitter:
    """Cuts a stream of bytes into frames, wherever its reads happen to end.

    Args:
        max_frame_bytes: A header that declares a longer frame is taken for junk.
    """

    def __init__(self, max_frame_bytes: int) -> None:
        self._max_frame_bytes, self._buffer = max_frame_bytes, b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Add `data` to the stream, and yield each frame that is now complete.

        Every byte comes out once: within a frame, or in a run of junk that `Packet.parse` will refuse.
        """
        buffer, junk, start = self._buffer + data, 0, 0
        while True:
            found = _MARKERS.search(buffer, start)
            start = found.start() if found else max(len(buffer) - buffer.endswith((b"#", b"$")), junk)
            if len(buffer) - start < _HEADER.size:
                break
            end = start + _HEADER.size + int.from_bytes(buffer[start + _HEADER.size - 2 : start + _HEADER.size]) + 1
            # A stray marker would otherwise swallow the frames that follow it.
            is_likely = end - start <= self._max_frame_bytes and buffer[start + 3] in (SUCCESS, FAILURE, 3, COMMAND)
            if is_likely and end > len(buffer):
                break
            if not is_likely or _checksum(buffer[start + 2 : end]):
                start += 1
                continue
            yield from filter(None, (buffer[junk:start], buffer[start:end]))
            junk = start = end
        self._buffer = buffer[start:]
        yield from filter(None, [buffer[junk:start]])

    def rest(self) -> bytes:
        """Return the bytes that have been fed and not yet yielded: the start of an unfinished frame."""
        return self._buffer


def may_hold_secret(raw: bytes) -> bool:
    """Return whether `raw` is unsafe to quote: it holds a password or a key, or is junk that may be part of one."""
    starts = (b"##" + bytes([PLATFORM_LOGIN]), b"$$" + bytes([PLATFORM_LOGIN]), b"$$" + bytes([KEY_EXCHANGE]))
    return not _MARKERS.match(raw) or any(start in raw for start in starts)

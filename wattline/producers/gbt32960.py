"""GB/T 32960.3, China's protocol for electric vehicles' telemetry, in its editions of 2016 and 2025.

Every code, block layout, scale and offset here is the protocol's.
"""

import re
import struct
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np

from wattline.producers.positions import from_gcj02

LOGIN, LIVE, RESENT, LOGOUT, PLATFORM_LOGIN, PLATFORM_LOGOUT, HEARTBEAT, CLOCK = range(1, 9)
SUCCESS, FAILURE, COMMAND = 1, 2, 0xFE
CHINA = timezone(timedelta(hours=8))

_HEADER = struct.Struct(">2sBB17sBH")
_MARKERS = re.compile(rb"##|\$\$")
_PLAIN = 1
_GCJ02 = 2
_VEHICLE, _MOTORS, _FUEL_CELL, _ENGINE, _POSITION, _EXTREMES = range(1, 7)
_CUSTOM_BLOCKS = range(0x80, 0xFF)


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
        """Return the encoded reply to this frame, with the outcome `flag` and the time `now` in Unix seconds."""
        clock = datetime.fromtimestamp(now, CHINA).timetuple()
        stamp = b"" if self.command == HEARTBEAT else bytes([clock.tm_year - 2000, *clock[1:6]])
        return bytes(self._replace(flag=flag, encryption=_PLAIN, payload=stamp))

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
            year, month, day, hour, minute, second = self.payload[:6]
            time = datetime(2000 + year, month, day, hour, minute, second, tzinfo=CHINA).timestamp()
        except ValueError:
            raise PacketError("its time is not a date") from None
        try:
            signals = _Blocks(self.payload, self.marker == b"$$", is_gcj02).read()
        except struct.error:
            raise PacketError("a block is cut short") from None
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


def may_hold_password(raw: bytes) -> bool:
    """Return whether `raw` is unsafe to quote: it holds a platform's login, or is junk that may be part of one."""
    logins = (marker + bytes([PLATFORM_LOGIN]) for marker in (b"##", b"$$"))
    return not _MARKERS.match(raw) or any(login in raw for login in logins)


class _Blocks:
    """Reads the information blocks in the payload of a live or re-sent frame."""

    def __init__(self, payload: bytes, is_2025: bool, is_gcj02: bool) -> None:
        self._payload, self._at = payload, 6
        self._is_2025, self._is_gcj02 = is_2025, is_gcj02
        self._signals: dict[str, float] = {}

    def read(self) -> dict[str, float]:
        """Return the signals up to the first block of unknown length. The blocks that are used come before it."""
        while self._at < len(self._payload):
            [kind] = self._take("B")
            if kind == _VEHICLE:
                self._vehicle()
            elif kind == _MOTORS:
                self._motors()
            elif kind == _POSITION:
                self._position()
            elif kind == _EXTREMES and not self._is_2025:
                self._extremes()
            elif kind == _ENGINE:
                self._at += 2 if self._is_2025 else 5
            elif kind == _FUEL_CELL:
                # The later edition's is 12 bytes; the earlier has a byte for each probe as well.
                [probes] = (2,) if self._is_2025 else self._take("6xH")
                self._at += probes + 10
            elif kind in _CUSTOM_BLOCKS and self._at + 2 <= len(self._payload):
                self._at += 2 + int.from_bytes(self._payload[self._at : self._at + 2])
            else:
                break
        return self._signals

    def _take(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(">" + layout, self._payload, self._at)
        self._at += struct.calcsize(">" + layout)
        return values

    def _keep(self, **signals: float | None) -> None:
        self._signals |= {name: value for name, value in signals.items() if value is not None}

    def _vehicle(self) -> None:
        charging, speed, mileage, volts, amps, soc = self._take("xBxHIHHB4x" if self._is_2025 else "xBxHIHHB6x")
        self._keep(
            charging=float(charging == 1) if 1 <= charging <= 4 else None,
            speed_kmh=_scaled(speed, 2, 10),
            odometer_km=_scaled(mileage, 4, 10),
            pack_voltage_v=_scaled(volts, 2, 10),
            pack_current_a=_scaled(amps, 2, 10, 30_000 if self._is_2025 else 10_000),
            soc_pct=_scaled(soc, 1),
        )

    def _motors(self) -> None:
        [count] = self._take("B")
        motors: list[tuple[Any, ...]] = []
        for _ in range(count if count < 0xFE else 0):
            if self._is_2025:
                rpm, torque = self._take("3xHIx")
                motors.append((_scaled(rpm, 2, 1, 32_000), _scaled(torque, 4, 10, 200_000), None, None))
            else:
                rpm, torque, volts, amps = self._take("3xHHxHH")
                mechanical = _scaled(rpm, 2, 1, 20_000), _scaled(torque, 2, 10, 20_000)
                motors.append((*mechanical, _scaled(volts, 2, 10), _scaled(amps, 2, 10, 10_000)))
        names = ("motor_speed_rpm", "motor_torque_nm", "controller_voltage_v", "controller_current_a")
        for name, values, divisor in zip(names, zip(*motors, strict=True), (count, 1, count, 1), strict=False):
            if None not in values:
                self._signals[name] = sum(values) / divisor

    def _position(self) -> None:
        status, *datum, east, north = self._take("BBII" if self._is_2025 else "BII")
        latitude, longitude = _scaled(north, 4, 10**6), _scaled(east, 4, 10**6)
        if status & 1 or latitude is None or longitude is None:
            return
        latitude, longitude = -latitude if status & 2 else latitude, -longitude if status & 4 else longitude
        if datum == [_GCJ02] or (self._is_gcj02 and datum != [1]):
            latitude, longitude = (round(float(one), 6) for one in from_gcj02(np.array(latitude), np.array(longitude)))
        self._keep(latitude=latitude, longitude=longitude)

    def _extremes(self) -> None:
        highest_v, lowest_v, hottest, coldest = self._take("2xH2xH2xB2xB")
        self._keep(
            max_cell_voltage_v=_scaled(highest_v, 2, 1000),
            min_cell_voltage_v=_scaled(lowest_v, 2, 1000),
            max_cell_temp_c=_scaled(hottest, 1, 1, 40),
            min_cell_temp_c=_scaled(coldest, 1, 1, 40),
        )


def _scaled(raw: int, width: int, steps: int = 1, zero: int = 0) -> float | None:
    """A field of all ones is invalid, and one less is abnormal."""
    return None if raw >= (1 << 8 * width) - 2 else (raw - zero) / steps

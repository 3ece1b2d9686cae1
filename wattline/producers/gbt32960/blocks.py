"""The information blocks of a live or re-sent frame. They may come in any order, and few state their length."""

import logging
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from wattline.producers.positions import from_gcj02

log = logging.getLogger(__name__)

_WGS84, _GCJ02 = 1, 2
_VEHICLE, _MOTORS, _POSITION = 1, 2, 5
_CUSTOM_BLOCKS = range(0x80, 0xFF)


def read_blocks(data: bytes, *, is_2025: bool, is_gcj02: bool) -> dict[str, float]:
    """Decode a frame's blocks.

    Nothing after a block of undefined length can be found. What came before it is kept, and a warning is logged.

    Args:
        data: The payload, after its time.
        is_2025: Which edition's layouts to use.
        is_gcj02: Whether positions are on China's shifted datum, where the block does not name its own.

    Returns:
        The valid signals, by name.

    Raises:
        ValueError: If the vehicle, motor or position block is cut short.

    >>> read_blocks(bytes.fromhex("0400000000000500073e6d4601dbb288"), is_2025=False, is_gcj02=False)
    {'latitude': 31.175304, 'longitude': 121.531718}
    """
    reader, readers = _BlockReader(data, is_2025, is_gcj02), _READERS_2025 if is_2025 else _READERS_2016
    while reader.has_more():
        [kind] = reader.take("B")
        fault = None
        if kind not in readers:
            fault = "has no defined length"
        else:
            try:
                readers[kind](reader)
            except struct.error:
                fault = "is cut short"
        if fault:
            detail = f"block 0x{kind:02X} {fault}"
            if kind in (_VEHICLE, _MOTORS, _POSITION):
                raise ValueError(detail)
            _warn_once(detail)
            break
    return reader.signals()


@cache
def _warn_once(detail: str) -> None:
    log.warning("In some GB/T 32960 frames, %s. Only the blocks before it are read.", detail)


class _BlockReader:
    """A position in the data, and the signals found so far. Each block's method reads it, or passes over it."""

    def __init__(self, data: bytes, is_2025: bool, is_gcj02: bool) -> None:
        self._data, self._at = data, 0
        self._is_2025, self._is_gcj02 = is_2025, is_gcj02
        self._stated: dict[str, float] = {}
        self._from_cells: dict[str, float] = {}

    def signals(self) -> dict[str, float]:
        return self._from_cells | self._stated

    def has_more(self) -> bool:
        return self._at < len(self._data)

    def take(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(">" + layout, self._data, self._at)
        self._at += struct.calcsize(">" + layout)
        return values

    def _count(self, layout: str) -> int:
        """Take a list's length, which ends `layout`. No list follows one that is marked invalid or abnormal."""
        [count] = self.take(layout)
        return 0 if _scaled(count, struct.calcsize(layout[-1])) is None else count

    def _skip_list(self, layout: str, item_bytes: int) -> None:
        self.take(f"{self._count(layout) * item_bytes}x")

    def _keep(self, **signals: float | None) -> None:
        # The first reading stands, since bytes after a maker's faulty block can look like another.
        self._stated = {name: value for name, value in signals.items() if value is not None} | self._stated

    def _keep_extremes(self, name: str, readings: list[int], width: int, steps: int, zero: int) -> None:
        if valid := [raw for raw in readings if raw < (1 << 8 * width) - 2]:
            self._from_cells[f"max_{name}"] = (max(valid) - zero) / steps
            self._from_cells[f"min_{name}"] = (min(valid) - zero) / steps

    def vehicle(self) -> None:
        charging, speed, mileage, volts, amps, soc = self.take("xBxHIHHB4x" if self._is_2025 else "xBxHIHHB6x")
        self._keep(
            charging=float(charging == 1) if 1 <= charging <= 4 else None,
            speed_kmh=_scaled(speed, 2, 10),
            odometer_km=_scaled(mileage, 4, 10),
            pack_voltage_v=_scaled(volts, 2, 10),
            pack_current_a=_scaled(amps, 2, 10, 30_000 if self._is_2025 else 10_000),
            soc_pct=_scaled(soc, 1),
        )

    def motors(self) -> None:
        count = self._count("B")
        motors: list[tuple[Any, ...]] = []
        for _ in range(count):
            if self._is_2025:
                rpm, torque = self.take("3xHIx")
                motors.append((_scaled(rpm, 2, 1, 32_000), _scaled(torque, 4, 10, 200_000), None, None))
            else:
                rpm, torque, volts, amps = self.take("3xHHxHH")
                mechanical = _scaled(rpm, 2, 1, 20_000), _scaled(torque, 2, 10, 20_000)
                motors.append((*mechanical, _scaled(volts, 2, 10), _scaled(amps, 2, 10, 10_000)))
        names = ("motor_speed_rpm", "motor_torque_nm", "controller_voltage_v", "controller_current_a")
        totals = zip(names, zip(*motors, strict=True), (count, 1, count, 1), strict=False)
        self._keep(**{name: sum(values) / divisor for name, values, divisor in totals if None not in values})

    def position(self) -> None:
        status, *datum, east, north = self.take("BBII" if self._is_2025 else "BII")
        latitude, longitude = _scaled(north, 4, 10**6), _scaled(east, 4, 10**6)
        if status & 1 or latitude is None or longitude is None or "latitude" in self._stated:
            return
        latitude, longitude = -latitude if status & 2 else latitude, -longitude if status & 4 else longitude
        if datum == [_GCJ02] or (self._is_gcj02 and datum != [_WGS84]):
            latitude, longitude = (round(float(one), 6) for one in from_gcj02(np.array(latitude), np.array(longitude)))
        self._keep(latitude=latitude, longitude=longitude)

    def extremes(self) -> None:
        highest_v, lowest_v, hottest, coldest = self.take("2xH2xH2xB2xB")
        self._keep(
            max_cell_voltage_v=_scaled(highest_v, 2, 1000),
            min_cell_voltage_v=_scaled(lowest_v, 2, 1000),
            max_cell_temp_c=_scaled(hottest, 1, 1, 40),
            min_cell_temp_c=_scaled(coldest, 1, 1, 40),
        )

    def cell_voltages(self) -> None:
        readings: list[int] = []
        total = 0
        for _ in range(self._count("B")):
            in_pack = self._count("5xH")
            readings += self.take(f"{in_pack if self._is_2025 else self._count('2xB')}H")
            total += in_pack
        # The 2016 edition spreads a large pack over several frames, and a part's extremes are not the pack's.
        if len(readings) == total:
            self._keep_extremes("cell_voltage_v", readings, 2, 1000, 0)

    def cell_temperatures(self) -> None:
        readings = [raw for _ in range(self._count("B")) for raw in self.take(f"{self._count('xH')}B")]
        self._keep_extremes("cell_temp_c", readings, 1, 1, 40)

    def alarms(self) -> None:
        self.take("5x")
        for _ in ("battery", "motor", "engine", "other"):
            self._skip_list("B", 4)
        if self._is_2025:
            self._skip_list("B", 2)

    def engine(self) -> None:
        self.take("2x" if self._is_2025 else "5x")

    def fuel_cell(self) -> None:
        if not self._is_2025:
            self._skip_list("6xH", 1)
        self.take("12x" if self._is_2025 else "10x")

    def fuel_cell_stacks(self) -> None:
        for _ in range(self._count("B")):
            self._skip_list("10xH", 1)

    def supercapacitor(self) -> None:
        self._skip_list("5xH", 2)
        self._skip_list("H", 1)

    def supercapacitor_extremes(self) -> None:
        self.take("18x")

    def signature(self) -> None:
        self._skip_list("xH", 1)
        self._skip_list("H", 1)

    def custom(self) -> None:
        self._skip_list("H", 1)


_Readers = dict[int, Callable[[_BlockReader], None]]
_READERS: _Readers = {
    _VEHICLE: _BlockReader.vehicle,
    _MOTORS: _BlockReader.motors,
    0x03: _BlockReader.fuel_cell,
    0x04: _BlockReader.engine,
    _POSITION: _BlockReader.position,
    **dict.fromkeys(_CUSTOM_BLOCKS, _BlockReader.custom),
}
_READERS_2016: _Readers = _READERS | {
    0x06: _BlockReader.extremes,
    0x07: _BlockReader.alarms,
    0x08: _BlockReader.cell_voltages,
    0x09: _BlockReader.cell_temperatures,
}
_READERS_2025: _Readers = _READERS | {
    0x06: _BlockReader.alarms,
    0x07: _BlockReader.cell_voltages,
    0x08: _BlockReader.cell_temperatures,
    0x30: _BlockReader.fuel_cell_stacks,
    0x31: _BlockReader.supercapacitor,
    0x32: _BlockReader.supercapacitor_extremes,
    0xFF: _BlockReader.signature,
}


def _scaled(raw: int, width: int, steps: int = 1, zero: int = 0) -> float | None:
    """A field of all ones is invalid, and one less is abnormal."""
    return None if raw >= (1 << 8 * width) - 2 else (raw - zero) / steps

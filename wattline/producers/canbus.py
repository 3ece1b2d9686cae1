"""CAN frames, from a log or an interface, decoded with the user's DBC."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from wattline.config import Layout
from wattline.errors import WattlineError, did_you_mean, require
from wattline.io.tables import Table
from wattline.producers.recording import nominal_start
from wattline.producers.spooling import DecodedRow, Spool
from wattline.producers.vocabulary import known_unit
from wattline.telemetry.signals import CONVERSIONS, SIGNALS

SUFFIXES = (".log", ".asc", ".blf", ".mf4")
_TEXT_SUFFIXES = (".log", ".asc")
EARLIEST_TIME = 1e8
"""A smaller timestamp counts from the start of a log, and not from 1970. A judgement: 1973, or a log of three years."""
_MAX_KNOWN_IDS = 100_000
"""Bounds the cache of frame ids against a log of noise. Chosen far above the number that a real bus uses."""
_SUGGESTED = (
    "pack_voltage_v",
    "pack_current_a",
    "power_kw",
    "speed_kmh",
    "motor_torque_nm",
    "motor_speed_rpm",
    "soc_pct",
)
"""The signals that `wattline inspect` looks for in a DBC: those from which power, motion and SOC are found."""


def pgn(frame_id: int) -> int:
    """Return the J1939 parameter group number in a 29-bit `frame_id`, without its priority, source or destination.

    >>> hex(pgn(0x18FEF100))
    '0xfef1'
    """
    group = frame_id >> 8 & 0x3FFFF
    return group & 0x3FF00 if group >> 8 & 0xFF < 240 else group


def load_messages(paths: tuple[Path, ...]) -> list[Any]:
    """Return the cantools definitions of all the messages in the DBC files at `paths`."""
    require("cantools", "can")
    import cantools

    logging.getLogger("cantools").setLevel(logging.ERROR)
    messages = []
    for path in paths:
        text = path.read_text(encoding="cp1252", errors="replace")
        # Hand-written files often leave out this empty section, which ends the list of symbols.
        if not re.search(r"^BS_\s*:", text, re.MULTILINE):
            text = re.sub(r"^(?=BU_\s*:|BO_ \d)", "BS_:\n", text, count=1, flags=re.MULTILINE)
        try:
            messages += cantools.database.load_string(text, "dbc", strict=False).messages
        except cantools.database.UnsupportedDatabaseFormatError as error:
            raise WattlineError(f"{path}: not a DBC file: {error}.") from None
    return messages


@dataclass(frozen=True)
class _MappedSignal:
    column: str
    name: str
    scale: float
    offset: float
    highest_raw: float


class CanDecoder:
    """Decodes the signals that a layout maps from CAN frames.

    Args:
        layout: Names the DBC files and, under `signals`, those of their signals to read.

    Raises:
        WattlineError: If there is no DBC or no mapping, or a mapped signal is missing or ambiguous.
    """

    def __init__(self, layout: Layout) -> None:
        if not layout.dbc:
            raise WattlineError("A CAN interface needs a DBC file: give --dbc, or layout.dbc.")
        messages = load_messages(layout.dbc)
        if not layout.signals:
            raise WattlineError(
                "Say under [layout.signals] which of the DBC's signals to read; `wattline inspect` suggests some."
            )
        self.columns = list(dict.fromkeys(column.column for column in layout.signals.values()))
        wanted: dict[Any, list[_MappedSignal]] = {}
        for column in self.columns:
            message, signal = _find(column, messages)
            one = _MappedSignal(column, signal.name, signal.scale, signal.offset, _highest_raw(message, signal))
            wanted.setdefault(message, []).append(one)
        entries = {message: (message, wanted[message]) if message in wanted else None for message in messages}
        self._by_id = {
            (message.frame_id, message.is_extended_frame): entries[message] for message in [*messages, *wanted]
        }
        # A message may come from any address, unless the DBC gives its PGN other meanings from other addresses.
        j1939 = [message for message in messages if _is_j1939(message)]
        counts = Counter(pgn(message.frame_id) for message in j1939)
        self._by_pgn = {
            (group, message.frame_id & 0xFF if counts[group] > 1 else None): entries[message]
            for message in j1939
            for group in [pgn(message.frame_id)]
            if entries[message]
        }

    def decode(self, frame: Any) -> dict[str, Any] | None:
        """Decode one python-can `frame`.

        Returns:
            Its valid mapped signals in the DBC's units, by the layout's column names. None if the frame is not mapped.

        Raises:
            ValueError: If it is mapped and cannot be decoded.
        """
        key = frame.arbitration_id, frame.is_extended_id
        if (entry := self._by_id.get(key, False)) is False:
            group = pgn(key[0]) if key[1] else -1
            entry = self._by_pgn.get((group, key[0] & 0xFF)) or self._by_pgn.get((group, None))
            if len(self._by_id) < _MAX_KNOWN_IDS:
                self._by_id[key] = entry
        if not entry or frame.is_error_frame or frame.is_remote_frame:
            return None
        from cantools.database import DecodeError

        message, wanted = entry  # type: ignore[misc]
        try:
            raw = message.decode(frame.data, decode_choices=False, scaling=False)
        except DecodeError as error:
            raise ValueError(str(error)) from None
        return {
            one.column: raw[one.name] * one.scale + one.offset
            for one in wanted
            if raw.get(one.name, float("nan")) <= one.highest_raw
        }


def _is_j1939(message: Any) -> bool:
    return message.is_extended_frame and message.protocol == "j1939"


def _highest_raw(message: Any, signal: Any) -> float:
    """J1939 keeps the top of each range for "error" and "not available"."""
    if _is_j1939(message) and not signal.is_signed and signal.length % 8 == 0:
        return (0xFB << signal.length - 8) - 1
    return 2**signal.length - 3 if _is_j1939(message) and signal.length in (2, 4) else float("inf")


def _find(column: str, messages: list[Any]) -> tuple[Any, Any]:
    everything = [(message, signal) for message in messages for signal in message.signals]
    found = [pair for pair in everything if column in (pair[1].name, f"{pair[0].name}.{pair[1].name}")]
    if not found:
        hint = did_you_mean(column, (signal.name for _, signal in everything))
        raise WattlineError(f"layout.signals: the DBC has no signal {column!r}.{hint}")
    if len(found) > 1:
        choices = " or ".join(f"{message.name}.{signal.name}" for message, signal in found[:4])
        raise WattlineError(f"layout.signals: several messages have a signal {column!r}. Write {choices}.")
    return found[0]


def units_of(layout: Layout) -> dict[str, str | None]:
    """Return the DBC's unit for each signal that `layout` maps, or None where the unit is not a known one."""
    messages = load_messages(layout.dbc)
    return {name: known_unit(_find(column.column, messages)[1].unit or "") for name, column in layout.signals.items()}


def candidates(layout: Layout) -> dict[str, list[str]]:
    """Return, for each of the main signals, the signals in the DBC files of `layout` whose units fit it."""
    named = [
        (f"{message.name}.{signal.name}", known_unit(signal.unit or ""))
        for message in load_messages(layout.dbc)
        for signal in message.signals
    ]
    return {
        signal.name: [name for name, unit in named if unit in (signal.unit, *CONVERSIONS[signal.unit])]
        for signal in SIGNALS
        if signal.name in _SUGGESTED
    }


def log_table(path: Path, layout: Layout, zone: str) -> Table:
    """Open a CAN log as a table, with a row for each mapped frame.

    Args:
        path: A candump, ASC, BLF or MF4 file.
        layout: Names the DBC files and the signals to read.
        zone: The zone of the date in an ASC file's header.

    Returns:
        A table with the layout's time column and mapped columns.
    """
    if not layout.dbc:
        raise WattlineError(f"{path}: a CAN log needs a mapping. Draft one with `wattline inspect LOG --dbc FILE`.")
    require("can", "can")
    if path.suffix.lower() == ".mf4":
        require("asammdf", "can")
    decoder = CanDecoder(layout)
    schema = pa.schema((name, pa.float64()) for name in (layout.time, *decoder.columns))

    def rows() -> Iterator[DecodedRow]:
        start = _start(path, zone)
        for number, frame in _frames(path):
            try:
                if isinstance(frame, Exception):
                    raise ValueError(f"not a CAN frame: {frame}")
                if cells := decoder.decode(frame):
                    cells[layout.time] = frame.timestamp + (start if frame.timestamp < EARLIEST_TIME else 0)
                    yield number, cells
            except ValueError as error:
                yield number, (str(error), str(frame))

    return Spool(schema, rows).table(str(path))


def _frames(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each frame with its number. For a line that cannot be read, yield its error and carry on."""
    import can

    is_text, number = path.suffix.lower() in _TEXT_SUFFIXES, 0
    try:
        reader_type: Any = can.io.player.MESSAGE_READERS[path.suffix.lower()]
        with reader_type(path.open(encoding="latin-1") if is_text else path) as reader:
            while True:
                try:
                    for frame in reader:
                        yield (number := number + 1), frame
                    return
                except (ValueError, IndexError) as error:
                    if not is_text:
                        raise
                    reader._extract_header = lambda: None  # Or an ASC file's next line would be taken for one.
                    yield (number := number + 1), error
    except Exception as error:  # Each format's library has errors of its own.
        raise WattlineError(f"{path}: cannot be read as a CAN log, after frame {number}: {error}") from None


def _start(path: Path, zone: str) -> float:
    """When a log with relative times began. python-can would read an ASC file's date in this machine's zone."""
    from dateutil import parser

    with path.open(encoding="latin-1") as file:
        found = re.match(r"\s*date\s+\w+,?\s+(.+)", file.readline(200), re.IGNORECASE)
    try:
        months = {"Mär": "Mar", "Mai": "May", "Okt": "Oct", "Dez": "Dec"}
        moment: datetime = parser.parse(
            re.sub("|".join(months), lambda month: months[month[0]], found[1] if found else "")
        )
    except (ValueError, OverflowError):
        return nominal_start(path.name)
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).timestamp()

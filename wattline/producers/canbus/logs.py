"""Reading candump, ASC, BLF and MF4 logs, with their times and channels as the tool that wrote them shows them."""

import logging
import re
import struct
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from wattline.config import Layout
from wattline.errors import WattlineError, require
from wattline.io.tables import Table
from wattline.producers.canbus.decoding import CanDecoder
from wattline.producers.canbus.senders import MixedSendersError
from wattline.producers.recording import nominal_start
from wattline.producers.spooling import DecodedRow, Spool

log = logging.getLogger(__name__)

SUFFIXES = (".log", ".asc", ".blf", ".mf4")
EARLIEST_TIME = 1e8
"""A smaller timestamp counts from the start of a log, and not from 1970. A judgement: 1973, or a log of three years."""
_ASC_HEADER_LINES = 20
"""Chosen to leave room for comments among the header's three or four lines."""
_ASC_EVENT = re.compile(r"\s*(\d+\.\d+)(\s.*)", re.DOTALL)
_GERMAN_MONTHS = {"Mär": "Mar", "Mrz": "Mar", "Mai": "May", "Okt": "Oct", "Dez": "Dec"}
_BLF_START = struct.Struct("<40x2H2x5H")
"""The start in a BLF header, as Windows's SYSTEMTIME less the day of the week."""

_Frames = Iterator[Any]
"""python-can's messages, with an exception in place of each line that cannot be read."""


def log_table(path: Path, layout: Layout, zone: str) -> Table:
    """Open a CAN log as a table, with a row for each mapped frame.

    Args:
        path: A candump, ASC, BLF or MF4 file.
        layout: Names the DBC files and the signals to read.
        zone: That of a start which the log gives in local time.

    Returns:
        A table with the layout's time column and the decoder's columns.
    """
    if not layout.dbc:
        raise WattlineError(f"{path}: a CAN log needs a mapping. Draft one with `wattline inspect LOG --dbc FILE`.")
    require("can", "can")
    if path.suffix.lower() == ".mf4":
        require("asammdf", "can")
    decoder = CanDecoder(layout)
    schema = pa.schema((name, pa.float64()) for name in (layout.time, *decoder.columns))

    def rows() -> Iterator[DecodedRow]:
        undated_start = nominal_start(path.name)
        for number, frame in _numbered_frames(path, ZoneInfo(zone)):
            try:
                if isinstance(frame, Exception):
                    raise ValueError(f"not a CAN frame: {frame}")
                if cells := decoder.decode(frame):
                    cells[layout.time] = frame.timestamp + (undated_start if frame.timestamp < EARLIEST_TIME else 0)
                    yield number, cells
            except ValueError as error:
                yield number, (str(error), str(frame))
            except MixedSendersError as error:
                raise WattlineError(f"{path}: {error}") from None
        for sentence in decoder.unheard():
            log.warning("%s: %s", path, sentence)

    return Spool(schema, rows).table(str(path))


def _numbered_frames(path: Path, zone: ZoneInfo) -> Iterator[tuple[int, Any]]:
    number = 0
    try:
        read = {".log": _candump, ".asc": _asc, ".blf": _blf, ".mf4": _mf4}[path.suffix.lower()]
        for number, frame in enumerate(read(path, zone), 1):
            yield number, frame
    except Exception as error:  # Each format's library has errors of its own.
        raise WattlineError(f"{path}: cannot be read as a CAN log, after frame {number}: {error}") from None


def _past_bad_lines(reader: Iterable[Any]) -> _Frames:
    while True:
        try:
            yield from reader
            return
        except (ValueError, IndexError) as error:
            yield error


def _as_vector_shows(frames: Iterable[Any], start: float) -> _Frames:
    """python-can counts the channels of Vector's formats from 0, and the files count them from 1."""
    for frame in frames:
        if not isinstance(frame, Exception):
            frame.timestamp += start if frame.timestamp < EARLIEST_TIME else 0
            frame.channel += 1
        yield frame


def _unix_seconds(moment: datetime, zone: ZoneInfo) -> float:
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _candump(path: Path, _: ZoneInfo) -> _Frames:
    import can

    with path.open(encoding="latin-1") as file:
        yield from _past_bad_lines(can.CanutilsLogReader(file))


def _asc(path: Path, zone: ZoneInfo) -> _Frames:
    import can

    with path.open(encoding="latin-1") as file:
        header = "".join(islice(iter(lambda: file.readline(200), ""), _ASC_HEADER_LINES))
        file.seek(0)
        style = re.search(r"^\s*base\s+(hex|dec)(\s+timestamps\s+relative)?", header.lower(), re.MULTILINE)
        reader: Any = can.ASCReader(file, base=style[1] if style else "hex")
        # python-can would drop the line after a short header, and the one after each bad line.
        reader._extract_header = lambda: None
        if style and style[2]:
            reader.file = _with_summed_times(file)
        yield from _as_vector_shows(_past_bad_lines(reader), _asc_start(header, zone))


def _with_summed_times(lines: Iterable[str]) -> Iterator[str]:
    """A relative time counts from the event before it, which need not be a frame."""
    elapsed_s = 0.0
    for line in lines:
        if event := _ASC_EVENT.match(line):
            elapsed_s += float(event[1])
        yield f"{elapsed_s:.6f}{event[2]}" if event else line


def _asc_start(header: str, zone: ZoneInfo) -> float:
    """The header's date, or 0. python-can would read it in this machine's zone."""
    from dateutil import parser

    found = re.search(r"^(?:ï»¿)?\s*date\s+\w+,?\s+(.+)", header, re.IGNORECASE | re.MULTILINE)
    text = re.sub("|".join(_GERMAN_MONTHS), lambda month: _GERMAN_MONTHS[month[0]], found[1] if found else "")
    try:
        return _unix_seconds(parser.parse(text), zone)
    except (ValueError, OverflowError):
        return 0


def _blf(path: Path, zone: ZoneInfo) -> _Frames:
    """CANoe writes the start in local time, and python-can's versions differ on how they read it."""
    import can

    with path.open("rb") as file:
        year, month, day, hour, minute, second, millisecond = _BLF_START.unpack(file.read(_BLF_START.size))
        try:
            start = _unix_seconds(datetime(year, month, day, hour, minute, second, 1000 * millisecond), zone)
        except ValueError:
            start = 0
        file.seek(0)
        reader = can.BLFReader(file)
        reader.start_timestamp = 0
        yield from _as_vector_shows(reader, start)


def _mf4(path: Path, zone: ZoneInfo) -> _Frames:
    import can

    with can.MF4Reader(path) as reader:
        # A header may be marked as local time, which python-can would read in this machine's zone.
        reader._start_timestamp = _unix_seconds(reader._mdf.header.start_time, zone)
        yield from reader

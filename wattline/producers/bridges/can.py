"""From a python-can interface on the bus itself. Frames are reduced to one record a second before they are sent."""

import logging
import threading
import time
from typing import Any

import msgspec
import numpy as np

from wattline.config import Settings
from wattline.errors import WattlineError, require
from wattline.producers.bridges.send_queue import SendQueue
from wattline.producers.canbus import EARLIEST_TIME, CanDecoder, MixedSendersError
from wattline.producers.layouts import source_of
from wattline.producers.opening import can_layout
from wattline.schemas.rejections import Rejection
from wattline.telemetry.records import MAX_NAME_LENGTH, Records
from wattline.telemetry.resampling import Resampler, Seconds
from wattline.telemetry.signals import COLUMN
from wattline.telemetry.wire import as_objects

log = logging.getLogger(__name__)

_BATCH_S = 0.5
"""How long frames are collected before they are resampled. A judgement: half of one record's second."""
_QUIET_S = 3.0
"""After this long with no mapped frame, the last second is sent. A judgement: three periods of a 1 Hz message."""
_UNHEARD_S = 30.0
"""After this long, signals that have not come are logged. Chosen to outlast slow messages, and not the installer."""
_RETRY_S = 2.0
"""The wait before a lost interface is opened again. Chosen to lose little data without flooding the log."""


class Gateway:
    """The CAN bridge: reads one vehicle's CAN interface, and sends a record for each second.

    Args:
        settings: The layout names the DBC files and the signals to read.
        vehicle: The id to give the records.
        **bus: The arguments of `can.Bus`, such as `channel` and `interface`.
    """

    def __init__(self, settings: Settings, vehicle: str, **bus: Any) -> None:
        """`bus` is for `can.Bus`."""
        require("can", "can")
        if not 0 < len(vehicle) <= MAX_NAME_LENGTH:
            raise WattlineError(f"--vehicle takes 1 to {MAX_NAME_LENGTH} characters.")
        self._decoder = CanDecoder(settings.layout)
        self._sources = {name: source_of(name, column) for name, column in can_layout(settings).signals.items()}
        self._vehicle, self._bus, self._count = vehicle, bus, 0
        self._source = f"can {bus.get('channel')}"
        # Frames arrive in order, so there is no disorder to wait for.
        alignment = settings.alignment.model_copy(update={"disorder_s": 0})
        self._resampler = Resampler(settings.model_copy(update={"alignment": alignment}))
        self._resampler.push(self._records([]))  # Compiled now, and not while frames pile up.
        self._resampler.flush(final=False)

    def run(self, send_queue: SendQueue, stop: threading.Event) -> None:
        """Submit records to `send_queue` until `stop` is set, reopening the interface whenever it is lost.

        Raises:
            WattlineError: If the interface cannot be opened the first time.
        """
        import can

        has_opened = False
        try:
            while not stop.is_set():
                try:
                    with can.Bus(**self._bus) as bus:
                        has_opened = True
                        log.info("Reading %s", self._source)
                        self._listen(bus, send_queue, stop)
                except (can.CanError, OSError) as error:
                    if not has_opened:
                        raise WattlineError(f"Cannot open {self._source}: {error}.") from None
                    log.warning("Lost %s (%s); trying again", self._source, error)
                    stop.wait(_RETRY_S)
        finally:
            self._send(self._resampler.flush(), send_queue)

    def _listen(self, bus: Any, send_queue: SendQueue, stop: threading.Event) -> None:
        heard_at = time.monotonic()
        check_at = heard_at + _UNHEARD_S
        while not stop.is_set():
            rows, faults, until = [], [], time.monotonic() + _BATCH_S
            try:
                while (left_s := until - time.monotonic()) > 0 and (frame := bus.recv(left_s)):
                    self._count += 1
                    try:
                        if cells := self._decoder.decode(frame):
                            # Some adapters count from when they were plugged in.
                            is_clock = frame.timestamp >= EARLIEST_TIME
                            rows.append(cells | {"": frame.timestamp if is_clock else time.time()})
                    except ValueError as error:
                        faults.append(self._malformed(frame, error))
                    except MixedSendersError as error:
                        # Nobody may be at hand to restart a gateway, and its other signals are still right.
                        log.error("%s Until then, the signal is left out.", error)
                        faults.append(self._malformed(frame, error))
            finally:
                records = self._records(rows)
                records.rejected = faults
                self._send(self._resampler.push(records), send_queue)
            heard_at = time.monotonic() if rows else heard_at
            if time.monotonic() - heard_at > _QUIET_S:
                self._send(self._resampler.flush(final=False), send_queue)
            if time.monotonic() > check_at:
                check_at = np.inf
                for sentence in self._decoder.unheard():
                    log.warning("%s", sentence)

    def _malformed(self, frame: Any, error: Exception) -> Rejection:
        return Rejection(
            reason="malformed", detail=str(error), source=self._source, position=self._count, record=str(frame)
        )

    def _records(self, rows: list[dict[str, float]]) -> Records:
        times, vehicles = np.array([row[""] for row in rows], float), np.array([self._vehicle] * len(rows), object)
        records = Records.build(vehicles, times, self._source, np.full(len(rows), self._count))
        for name, source in self._sources.items():
            raw = np.array([row.get(source.column.column, np.nan) for row in rows], float)
            records.values[:, COLUMN[name]] = source.converted(raw, name, records.labels)
        return records

    def _send(self, seconds: Seconds, send_queue: SendQueue) -> None:
        rows, labels = seconds.rows, self._resampler.labels
        objects = as_objects(
            np.array([self._vehicle] * len(rows), object), rows["time"].astype(np.int64), rows["values"], labels
        )
        if items := [*msgspec.to_builtins(list(objects)), *seconds.rejected]:
            send_queue.submit(items)

"""Replaying records into Kafka at 1 Hz."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import attrgetter

import msgspec
import numpy as np
from aiokafka.errors import KafkaError

from wattline.arrays import Array
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.kafka.fetches import CONTROL_HEADER
from wattline.kafka.producer import Message, Producer, rejection_message
from wattline.kafka.receipts import rejections_since, wait_for_workers
from wattline.kafka.topics import ensure_topics
from wattline.telemetry.cleaning import Quality
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler, Seconds
from wattline.telemetry.wire import MAX_PACK, Control, as_objects, pack

log = logging.getLogger(__name__)

_CURES = {
    "too_late": "Replay them with `wattline replay`, or raise alignment.horizon_s and backfill_s for later backfills.",
    "clock_set_back": "Correct their times, or give each bus an id of its own.",
    "too_many_vehicles": "Raise fleet.max_vehicles.",
}
"""The workers' reasons for refusing a record that mean that real data goes unused."""
_SKIPPED_SILENCE_S = 60
"""A paced replay does not wait out a longer silence. A judgement: twice the step of a slow, 30 s feed."""
_DELIVERY_TIMEOUT_S = 120.0
"""Kafka's own default, which outlasts the restart of a broker."""
_SLICE_ROWS = 20_000
"""Rows turned into Python objects at a time. Chosen to bound memory, and to keep the progress bar moving."""


@dataclass
class _Pace:
    """Waits until each record is due. Periods in which the whole fleet is silent are skipped."""

    speed: float
    recorded: float = -np.inf
    due: float = 0

    def when_due(self, messages: list[Message], recorded: Array) -> Iterator[list[Message]]:
        """Yield the `messages`, which were `recorded` at these rising times, in runs that are due together."""
        sent = 0
        for time_s, start in zip(*np.unique(recorded, return_index=True), strict=True):
            if (step_s := time_s - self.recorded) <= 0:
                continue
            self.due = time.monotonic() if step_s > _SKIPPED_SILENCE_S else self.due + step_s / self.speed
            self.recorded = time_s
            if self.due > time.monotonic():
                yield messages[sent:start]
                sent = start
                time.sleep(max(self.due - time.monotonic(), 0))
        yield messages[sent:]


class Sender:
    """Resamples recordings to 1 Hz and sends them to the telemetry topic. It serves for one call of `send`.

    Args:
        settings: The Kafka and alignment settings are used.
        speed: A multiple of real time, or None for as fast as possible.
        pack_size: The most seconds in a message. It defaults to 1 in a paced replay, and otherwise to `MAX_PACK`.

    Raises:
        WattlineError: If an argument is out of range, or Kafka cannot be reached.
    """

    def __init__(self, settings: Settings, speed: float | None, pack_size: int | None = None) -> None:
        if speed is not None and not 0 < speed < np.inf:
            raise WattlineError("The speed must be a number above 0, or max.")
        if pack_size is not None and not 1 <= pack_size <= MAX_PACK:
            raise WattlineError(f"--pack must be from 1 to {MAX_PACK}.")
        if speed is not None and (pack_size or 1) > 1:
            raise WattlineError("--pack needs --speed max: a paced replay sends each second when it is due.")
        ensure_topics(settings.kafka, ["rejected"])
        self._kafka = settings.kafka
        self._pace = _Pace(speed) if speed else None
        self._pack_size = pack_size or (1 if speed else MAX_PACK)
        self._max_bytes = settings.worker.max_message_bytes
        self._resampler = Resampler(settings)
        self._topic = settings.kafka.topic("telemetry")
        self.sent = 0
        self._producer = Producer(settings.kafka, _DELIVERY_TIMEOUT_S)

    def send(self, batches: Iterable[Records], on_sent: Callable[[int], None] = lambda _: None) -> Quality:
        """Send every record and then each vehicle's sign-off, and wait until any running worker has read them.

        Args:
            batches: The records, in time order for each vehicle.
            on_sent: Called now and then with the number of seconds sent since its last call.

        Returns:
            The counts of records that were used, duplicate and rejected.

        Raises:
            WattlineError: If Kafka did not take them all, or the workers could not use them.
        """
        began = time.time()
        try:
            for seconds in self._resampled(batches):
                self._send_seconds(seconds, on_sent)
            self._producer.send(
                [
                    Message(self._topic, bus, msgspec.json.encode(Control(sign_off=bus)), [(CONTROL_HEADER, b"")])
                    for bus in self._resampler.slots.slot_of
                ]
            )
        except KafkaError as error:
            raise WattlineError(
                f"Kafka at {self._kafka.broker} did not take every record ({error}). "
                "Run this again: records that did arrive are counted once."
            ) from None
        finally:
            self._producer.close()
        ends = {number: end for (topic, number), end in self._producer.last_offsets.items() if topic == self._topic}
        self._check_used(ends, began)
        return self._resampler.quality

    def _check_used(self, ends: dict[int, int], began: float) -> None:
        """A worker commits its offset at a sign-off, and has by then published all that it refused."""
        topic, ours = self._kafka.topic("rejected"), self._resampler.slots.slot_of
        try:
            if not wait_for_workers(self._kafka, ends):
                log.warning("No worker has read these records yet. Any that it refuses will be on %s.", topic)
                return
            refused = Counter(one.reason for one in rejections_since(self._kafka, began) if one.vehicle_id in ours)
        except WattlineError as error:
            log.warning("Cannot tell whether the workers used these records; see %s. (%s)", topic, error)
            return
        for reason in _CURES.keys() & refused.keys():
            raise WattlineError(
                f"The workers refused {refused[reason]:,} of {self.sent:,} seconds as {reason}; they are on {topic}. "
                + _CURES[reason]
            )

    def _resampled(self, batches: Iterable[Records]) -> Iterator[Seconds]:
        resampler = self._resampler
        for records in batches:
            yield resampler.push(records)
            if self._pace and len(records):
                # A bus whose day has ended must not have its last seconds held back until everyone's has.
                recent = set(records.vehicle[records.time > records.time.max() - _SKIPPED_SILENCE_S])
                quiet = [slot for vehicle, slot in resampler.slots.slot_of.items() if vehicle not in recent]
                yield resampler.flush(np.array(quiet, np.int64), final=False)
        yield resampler.flush()

    def _send_seconds(self, seconds: Seconds, on_sent: Callable[[int], None]) -> None:
        self._producer.send([rejection_message(self._kafka, rejection) for rejection in seconds.rejected])
        by = "time" if self._pack_size == 1 else "slot"
        rows = seconds.rows[np.argsort(seconds.rows[by], kind="stable")]
        starts = range(0, len(rows), _SLICE_ROWS)
        for part in (rows[start : start + _SLICE_ROWS] for start in starts):
            messages = self._messages(part)
            for some in self._pace.when_due(messages, part["time"]) if self._pace else [messages]:
                self._producer.send(some)
                count = len(some) if self._pace else len(part)
                self.sent += count
                on_sent(count)

    def _messages(self, rows: Array) -> list[Message]:
        vehicles = self._resampler.slots.ids[rows["slot"]]
        records = as_objects(vehicles, rows["time"].astype(np.int64), rows["values"], self._resampler.labels)
        if self._pack_size == 1:
            return list(map(Message, repeat(self._topic), vehicles.tolist(), map(msgspec.json.encode, records)))
        return [
            Message(self._topic, vehicle, value)
            for vehicle, own in groupby(records, attrgetter("vehicle_id"))
            for value in pack(list(own), self._pack_size, self._max_bytes)
        ]

"""One partition of the telemetry topic, reduced to a history's 1 Hz records."""

from itertools import compress
from typing import Any

import msgspec
import numpy as np

from wattline.config import Settings
from wattline.history.records import seconds_table
from wattline.kafka.fetches import Fetch
from wattline.state.checkpoints import Checkpoint, labels_in
from wattline.state.tables import VehicleTable
from wattline.telemetry.cleaning import refuse_future
from wattline.telemetry.resampling import Resampler
from wattline.telemetry.wire import MessageDecoder


class _Saved(msgspec.Struct):
    checkpoint: bytes
    heard_at: dict[str, float]


class LiveRecords:
    """Orders and resamples a partition's messages as a worker does. What it refuses, the worker has published.

    Args:
        settings: The worker's.
        saved: What `save` gave, to carry on from.
    """

    def __init__(self, settings: Settings, saved: bytes | None = None) -> None:
        self._settings, self._resampler = settings, Resampler(settings)
        self._decoder = MessageDecoder("telemetry", settings.fleet.zone, settings.worker.max_message_bytes)
        self._heard_at: dict[str, float] = {}
        self._now = 0.0
        """When the latest message was sent. A worker's ticks keep it moving while the buses are silent."""
        if saved:
            state = msgspec.msgpack.decode(saved, type=_Saved)
            checkpoint, resampler, self._heard_at = Checkpoint.decode(state.checkpoint), self._resampler, state.heard_at
            checkpoint.restore(resampler.state)
            resampler.slots.restore(checkpoint.vehicles)
            resampler.labels.update(checkpoint.labels)
            resampler.evicted = checkpoint.evicted

    def push(self, messages: list[Any]) -> Any:
        """The Arrow rows of the seconds that these Kafka `messages` complete."""
        resampler, fetch = self._resampler, Fetch.of(messages)
        self._now, is_record = float(fetch.envelopes["sent_s"][-1]), ~fetch.envelopes["is_control"]
        offsets, sent_s = (fetch.envelopes[name][is_record] for name in ("offset", "sent_s"))
        records = self._decoder.decode(list(compress(fetch.values, is_record)), offsets, sent_s)
        seconds = resampler.push(refuse_future(records, sent_s.max(initial=self._now)))
        self._heard_at |= dict.fromkeys(resampler.slots.ids[np.unique(resampler.heard)].tolist(), self._now)
        return seconds_table(seconds.rows, resampler)

    def flush_silent(self) -> list[Any]:
        """Tables of the seconds that were waiting for buses that have fallen silent. Those long gone are forgotten."""
        resampler, slots = self._resampler, self._resampler.slots.occupied()
        if not len(slots):
            return []
        silent_s = self._now - np.array([self._heard_at[vehicle] for vehicle in resampler.slots.ids[slots]])
        quiet = slots[silent_s >= np.maximum(self._settings.trips.silence_s, resampler.waits_s(slots)[0])]
        gone = slots[silent_s >= self._settings.worker.evict_after_s]
        flushed = (resampler.flush(quiet, final=False), resampler.flush(gone))
        tables = [seconds_table(seconds.rows, resampler) for seconds in flushed]
        for vehicle in resampler.slots.ids[gone]:
            del self._heard_at[vehicle]
        resampler.evict(gone)
        for table in resampler.state.values():
            if isinstance(table, VehicleTable):
                table.reset(gone)
        return tables

    def save(self) -> bytes:
        """The records that are still waiting, and each bus's clock."""
        resampler = self._resampler
        tables = {name: table.store() for name, table in resampler.state.items()}
        labels = [(key, resampler.labels[key]) for key in resampler.labels.keys() & labels_in(tables)]
        vehicles = resampler.slots.ids.tolist()
        checkpoint = Checkpoint(vehicles=vehicles, models=[], labels=labels, tables=tables, evicted=resampler.evicted)
        return msgspec.msgpack.encode(_Saved(checkpoint.encode(), self._heard_at))

"""Records in, at any rate and in rough order; clean seconds out, each with the time that it covers."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.config import Settings
from wattline.schemas.rejections import Rejection
from wattline.state.tables import Pool, State, VehicleTable
from wattline.telemetry import sequencing
from wattline.telemetry.cleaning import Quality, clean, refuse
from wattline.telemetry.records import Labels, Records


def _phase(vehicle: str) -> float:
    return zlib.crc32(vehicle.encode()) / 2**32


class VehicleSlots:
    """Gives each vehicle a slot: its row in every table of state."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.restore([])

    def restore(self, ids: list[str | None]) -> None:
        self.ids = np.array(ids, dtype=object)
        self.phases = np.array([_phase(vehicle or "") for vehicle in ids])
        """From 0 to 1, fixed by the id. It spreads the fleet's once-a-minute work over the minute."""
        self.slot_of = {vehicle: slot for slot, vehicle in enumerate(ids) if vehicle is not None}

    def assign(self, vehicles: Array) -> Array:
        """Each vehicle's slot, or -1 for one that would exceed the limit."""
        slots = np.fromiter(map(self.slot_of.get, vehicles, repeat(-1)), np.int64, len(vehicles))
        unknown = slots < 0
        if unknown.any() and len(self.slot_of) < self.limit:
            newcomers = list(dict.fromkeys(vehicles[unknown]))[: self.limit - len(self.slot_of)]
            shortage = len(self.slot_of) + len(newcomers) - len(self.ids)
            self.ids = np.concatenate([self.ids, np.full(max(shortage, 0), None)])
            free = np.flatnonzero(np.equal(self.ids, np.array(None)))[: len(newcomers)]
            self.phases = np.resize(self.phases, len(self.ids))
            self.ids[free], self.phases[free] = newcomers, list(map(_phase, newcomers))
            self.slot_of.update(zip(newcomers, free.tolist(), strict=True))
            slots[unknown] = list(map(self.slot_of.get, vehicles[unknown], repeat(-1)))
        return slots

    def occupied(self) -> Array:
        return np.array(sorted(self.slot_of.values()), np.int64)

    def release(self, slots: Array) -> None:
        for vehicle in self.ids[slots]:
            del self.slot_of[vehicle]
        self.ids[slots] = None


@dataclass
class Seconds:
    rows: Array
    """Of `sequencing.SECOND`. A row covers the `dt` seconds that end at `time + 1`."""
    rejected: list[Rejection]


class Resampler:
    def __init__(self, settings: Settings) -> None:
        self.slots = VehicleSlots(settings.fleet.max_vehicles)
        self.labels = Labels()
        self.quality = Quality()
        self.heard = np.empty(0, np.int64)
        """The slots of the latest batch."""
        self._rules = sequencing.RUN.blank.copy()
        for name, value in settings.alignment:
            self._rules[name] = value
        self._clocks = VehicleTable(sequencing.CLOCK)
        self._samples = Pool(*sequencing.SAMPLE)
        self._holes = Pool(*sequencing.HOLE)
        self.state: State = {"clocks": self._clocks, "samples": self._samples, "holes": self._holes}

    def push(self, records: Records) -> Seconds:
        """The seconds that these records complete."""
        records = clean(records, self.quality)
        slots = self.slots.assign(records.vehicle)
        limit = f"the limit of {self.slots.limit} vehicles is reached; see fleet.max_vehicles"
        records = refuse(records, slots < 0, "too_many_vehicles", limit)
        self.heard = slots[slots >= 0]
        self.labels.update(records.labels)
        self._clocks.reserve(len(self.slots.ids))
        columns = (np.ascontiguousarray(column) for column in (records.time, records.origin, records.values))
        return self._run(sequencing.admit, len(records), records.rejected, self.heard, *columns)

    def flush(self, slots: Array | None = None, *, final: bool = True) -> Seconds:
        """The seconds still waiting for these vehicles, or for all."""
        return self._run(sequencing.flush, 0, [], self.slots.occupied() if slots is None else slots, final)

    def _run(self, step: Callable[..., None], arrivals: int, rejected: list[Rejection], *inputs: Any) -> Seconds:
        most = arrivals + self._samples.used
        self._samples.reserve(arrivals)
        self._holes.reserve(most)
        seconds, refusals = np.empty(most, sequencing.SECOND), np.empty(most, sequencing.REFUSAL)
        run = self._rules.copy()
        step(self._clocks.rows, self._samples.rows, self._holes.rows, seconds, refusals, run, *inputs)

        tally = run[0]
        if tally["refusals"]:
            rejected = rejected + self._rejections(refusals[: tally["refusals"]])
        self.quality.used += int(tally["used"])
        self.quality.late += int(tally["late"])
        self.quality.duplicates += int(tally["duplicates"])
        self.quality.rejected.update(rejection.reason for rejection in rejected)
        return Seconds(seconds[: tally["seconds"]], rejected)

    def _rejections(self, refusals: Array) -> list[Rejection]:
        vehicle = self.slots.ids[refusals["slot"]]
        records = Records(vehicle, refusals["time"], refusals["values"], refusals["origin"], self.labels)
        hours = self._rules["horizon_s"][0] / 3600
        reasons = {
            sequencing.TOO_LATE: ("too_late", f"over {hours:g} h behind the vehicle's newest"),
            sequencing.WILD: ("wild_time", "far from every other time of this vehicle"),
            sequencing.BEHIND: ("behind", "its second was already scored without it; see alignment.disorder_s"),
        }
        return [
            rejection
            for code, words in reasons.items()
            for rejection in refuse(records, refusals["reason"] == code, *words).rejected
        ]

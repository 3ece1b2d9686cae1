"""Records in, at any rate and in rough order; clean seconds out, each with the time that it covers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.config import Settings
from wattline.schemas.rejections import Rejection
from wattline.state.kernels import as_input
from wattline.state.tables import Pool, State, VehicleTable
from wattline.telemetry import clocks, sequencing
from wattline.telemetry.cleaning import Quality, clean, refuse
from wattline.telemetry.records import Labels, Records
from wattline.telemetry.slots import VehicleSlots

_FEW_RECORDS = 5
"""A mistyped or made-up id has no more. A real bus that is evicted with so few loses none of them."""
_REASONS = {
    clocks.TOO_LATE: ("too_late", "its gap, if it had one, has been closed; see alignment.horizon_s and backfill_s"),
    clocks.WILD: ("wild_time", "far from this vehicle's other times, or at a time that a wrong clock has used"),
    clocks.BEHIND: ("behind", "its second was already scored without it; see alignment.disorder_s"),
    clocks.SET_BACK: (
        "clock_set_back",
        "its odometer shows it to be new, but its time has been used: the clock was set back, or two buses have one id",
    ),
}


@dataclass
class Seconds:
    """The seconds that one call completed, and the records that it refused."""

    rows: Array
    """Of `clocks.SECOND`."""
    rejected: list[Rejection]


class Resampler:
    """Cleans records, puts each vehicle's in order, and reduces them to one row for each second that has any."""

    def __init__(self, settings: Settings) -> None:
        self.slots = VehicleSlots(settings.fleet.max_vehicles)
        self.labels = Labels()
        self.quality = Quality()
        self.heard = np.empty(0, np.int64)
        """The slots of the latest batch."""
        self.evicted: dict[str, tuple[float, float]] = {}
        """The first and last second of each vehicle that has been forgotten, for as many as there may be slots."""
        self._rules = clocks.RUN.blank.copy()
        for name, value in (*settings.alignment, ("gap_s", settings.trips.gap_s)):
            self._rules[name] = value
        self._clocks = VehicleTable(clocks.CLOCK)
        self._samples = Pool(*clocks.SAMPLE)
        self._holes = Pool(*clocks.HOLE)
        self.state: State = {"clocks": self._clocks, "samples": self._samples, "holes": self._holes}

    def push(self, records: Records) -> Seconds:
        """The seconds that these records complete."""
        records = clean(records, self.quality)
        slots, newcomers = self.slots.assign(records.vehicle)
        limit = f"the limit of {self.slots.limit} vehicles is reached; see fleet.max_vehicles"
        records = refuse(records, slots < 0, "too_many_vehicles", limit)
        self.heard = slots[slots >= 0]
        self.labels.update(records.labels)
        self._clocks.reserve(len(self.slots.ids))
        if returning := [vehicle for vehicle in newcomers if vehicle in self.evicted]:
            self._holes.reserve(len(returning))
            own, covered = (np.array(list(map(find, returning))) for find in (self.slots.slot_of.get, self.evicted.pop))
            sequencing.readmit(self._clocks.rows, self._holes.rows, own, covered)
        columns = map(as_input, (records.time, records.origin, records.values))
        return self._run(sequencing.admit, len(records), records.rejected, self.heard, *columns)

    def flush(self, slots: Array | None = None, *, final: bool = True) -> Seconds:
        """The seconds still waiting for these vehicles, or for all. Unless `final`, a lone one far ahead waits on."""
        return self._run(sequencing.flush, 0, [], self.slots.occupied() if slots is None else slots, final)

    def waits_s(self, slots: Array) -> tuple[Array, Array]:
        """For each of these vehicles: how far its slowest source trails, and its usual step between reports."""
        return self._clocks.rows["allowed_lateness_s"][slots], self._clocks.rows["cadence_s"][slots]

    def barely_heard(self) -> Array:
        """The slots of vehicles that have sent only a few records, if they are enough to be worth freeing."""
        slots = self.slots.occupied()
        slots = slots[self._clocks.rows["arrivals"][slots] <= _FEW_RECORDS]
        return slots if len(slots) > self.slots.limit // 100 else slots[:0]

    def evict(self, slots: Array) -> None:
        """Free the slots of these vehicles, which have been flushed, and keep only the span of time that each had."""
        covered = np.empty((len(slots), 2))
        sequencing.evict(self._clocks.rows, self._holes.rows, slots, covered)
        spans = zip(self.slots.ids[slots], covered.tolist(), strict=True)
        self.evicted |= {vehicle: (first, last) for vehicle, (first, last) in spans if np.isfinite(first + last)}
        for vehicle in list(islice(self.evicted, max(len(self.evicted) - self.slots.limit, 0))):
            del self.evicted[vehicle]
        self.slots.release(slots)

    def _run(self, step: Callable[..., None], arrivals: int, rejected: list[Rejection], *inputs: Any) -> Seconds:
        most = arrivals + self._samples.used
        self._samples.reserve(arrivals)
        self._holes.reserve(most)
        seconds, refusals = np.empty(most, clocks.SECOND), np.empty(most, clocks.REFUSAL)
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
        return [
            rejection
            for code, words in _REASONS.items()
            for rejection in refuse(records, refusals["reason"] == code, *words).rejected
        ]

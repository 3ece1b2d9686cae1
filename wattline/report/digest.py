"""A replay's outputs boiled down as they pass: latest totals, scores, and samples to plot."""

import math
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from wattline.charging.request import Request
from wattline.engine.outputs import Columns, Drift, Output, Segment
from wattline.flags import Flag
from wattline.kernels import Array
from wattline.models.evaluation import Scorecard, trip_errors
from wattline.telemetry.cleaning import Quality
from wattline.telemetry.records import Rejection

TRACE_COLUMNS = ("time", "measured_kw", "predicted_kw", "physics_kw", "lower_kw", "upper_kw")
_SAMPLE_COLUMNS = ("latitude", "longitude", "grade", "measured_kw", "predicted_kw", "mode_code", "flag_bits")
_SAMPLE_ROWS = 6000
_TRACED_VEHICLES = 6
_TRACE_ROWS = 3600
_SHOWN_REJECTIONS = 20


class Session(msgspec.Struct):
    """A charging session, as a charger's own log would give it."""

    vehicle_id: str
    session_id: str
    start: str
    end: str
    hours: float
    charged_kwh: float
    mean_kw: float | None
    """None where the session is only known to lie somewhere inside a gap."""
    soc_start_pct: float | None
    soc_end_pct: float | None
    estimated_kwh: float
    flags: str

    @classmethod
    def of(cls, stop: Segment) -> "Session":
        hours = (datetime.fromisoformat(stop.end) - datetime.fromisoformat(stop.start)).total_seconds() / 3600
        mean_kw = None if "gap" in stop.flags.split() else round(-stop.energy_kwh / hours, 3)
        figures = (
            round(hours, 4),
            -stop.energy_kwh,
            mean_kw,
            stop.soc_start_pct,
            stop.soc_end_pct,
            abs(stop.estimated_kwh),
        )
        return cls(stop.vehicle_id, stop.trip_id, stop.start, stop.end, *figures, stop.flags)


class Digest:
    def __init__(self, zone: str) -> None:
        self.zone = zone
        """The fleet's, which people are shown times in."""
        self.unseen, self.seen = Scorecard(), Scorecard()
        self.drift: list[Drift] = []
        self.requests: dict[str, Request] = {}
        self.first_rejections: list[Rejection] = []
        self.sample: Columns = {name: np.empty(0) for name in (*_SAMPLE_COLUMNS, "draw")}
        """A uniform sample of all readings."""
        self.traces: dict[str, Columns] = {}
        """An hour of each of the first few vehicles, unseen in training where there is such an hour."""
        self._segments: dict[str, Segment] = {}
        self._random = np.random.default_rng(0)

    def add(self, output: Output) -> None:
        for name in ("trips", "stops"):
            self._segments.update((segment.trip_id, segment) for segment in output.rows(name, last_by="trip_id"))
        self.requests.update((request.vehicle_id, request) for request in output.requests)
        self.drift += output.drift
        self.first_rejections += output.rejected[: _SHOWN_REJECTIONS - len(self.first_rejections)]
        if power := output.tables.get("power"):
            seen = power["flag_bits"] & Flag.seen_in_training.value > 0
            self.unseen.add(power, power["mode_code"], ~seen)
            if seen.any():
                self.seen.add(power, power["mode_code"], seen)
            self._draw(power)
            self._trace(power, seen)

    def segments(self, *kinds: str) -> list[Segment]:
        chosen = (segment for segment in self._segments.values() if segment.kind in kinds)
        return sorted(chosen, key=lambda segment: (segment.vehicle_id, segment.start))

    def sessions(self) -> list[Session]:
        return [Session.of(stop) for stop in self.segments("charging") if not stop.superseded_by]

    def summary(self, model: str, quality: Quality) -> dict[str, Any]:
        def totals(kind: str) -> dict[str, Any]:
            segments = [segment for segment in self.segments(kind) if not segment.superseded_by]
            measured = [one.measured_kwh for one in segments if not math.isnan(one.measured_kwh or 0)]
            sums = {
                name: math.fsum(getattr(segment, name) for segment in segments)
                for name in (
                    "distance_km",
                    "energy_kwh",
                    "predicted_kwh",
                    "physics_kwh",
                    "estimated_km",
                    "estimated_kwh",
                )
            }
            return {
                "count": len(segments),
                "measured_kwh": sum(filter(None, measured)) if measured else None,
                **sums,
            }

        # Accuracy on training data is shown only when there is no other, and is labelled so.
        is_unseen = bool(self.unseen.readings) or not self.seen.readings
        trips = [trip for trip in self.segments("trip") if not is_unseen or "seen_in_training" not in trip.flags]
        return {
            "model": model,
            "timezone": self.zone,
            "vehicles": sum(request.telemetry_as_of is not None for request in self.requests.values()),
            **{name: totals(kind) for name, kind in (("trips", "trip"), ("idle", "idle"), ("charging", "charging"))},
            "accuracy": {
                "data": "unseen" if is_unseen else "seen_in_training",
                **(self.unseen if is_unseen else self.seen).as_dict(),
                "trips": trip_errors(trips),
            },
            "readings_seen_in_training": self.seen.readings,
            "drift_alarms": sum(alarm.event == "raised" for alarm in self.drift),
            "failing_blocks": sum(len(request.failing_blocks) for request in self.requests.values()),
            "records": quality.as_dict(),
        }

    def _draw(self, power: Columns) -> None:
        draw = self._random.random(len(power["time"]))
        is_full = len(self.sample["draw"]) == _SAMPLE_ROWS
        rows = np.flatnonzero(draw < (self.sample["draw"].max() if is_full else 1))
        pool = {
            name: np.append(kept, (draw if name == "draw" else power[name])[rows]) for name, kept in self.sample.items()
        }
        lowest = np.argsort(pool["draw"])[:_SAMPLE_ROWS]
        self.sample = {name: values[lowest] for name, values in pool.items()}

    def _trace(self, power: Columns, seen: Array) -> None:
        for slot in np.unique(power["slot"][power["slot"] < _TRACED_VEHICLES]).tolist():
            rows = np.flatnonzero(power["slot"] == slot)
            vehicle = power["vehicle_id"][rows[0]]
            kept = self.traces.get(vehicle)
            if kept and len(kept["seen"]) == _TRACE_ROWS and not kept["seen"].any():
                continue
            new = {name: power[name][rows] for name in TRACE_COLUMNS} | {"seen": seen[rows]}
            both = {name: np.append(kept[name], values) for name, values in new.items()} if kept else new
            chosen = np.flatnonzero(both["seen"] == both["seen"].all())[:_TRACE_ROWS]
            self.traces[vehicle] = {name: values[chosen] for name, values in both.items()}

"""What the terminal and `summary.json` show of a replay: its totals and its scores."""

import math
from typing import Any

import numpy as np

from wattline.arrays import Columns
from wattline.models.evaluation import Scorecard, trip_errors
from wattline.schemas.alerts import Alert
from wattline.schemas.batch import Batch
from wattline.schemas.drift import Drift
from wattline.schemas.flags import Flag
from wattline.schemas.rejections import Rejection
from wattline.schemas.requests import Request
from wattline.schemas.segments import Segment
from wattline.telemetry.cleaning import Quality

_SHOWN_REJECTIONS = 20


class ReplaySummary:
    """A sink that keeps a replay's segments, requests and alarms, but only scores of its power.

    Args:
        zone: The fleet's time zone.
    """

    def __init__(self, zone: str) -> None:
        self.zone = zone
        """The fleet's, which people are shown times in."""
        self.unseen, self.seen = Scorecard(), Scorecard()
        self.drift: list[Drift] = []
        self.alerts: list[Alert] = []
        self.requests: dict[str, Request] = {}
        self.first_rejections: list[Rejection] = []
        self._segments: list[Segment] = []
        self._judged: dict[str, bool] = {}

    def write(self, batch: Batch) -> None:
        """Take a batch in which trips, stops and requests are at their last revision."""
        self._segments += batch.rows("trips") + batch.rows("stops")
        self.requests.update((request.vehicle_id, request) for request in batch.rows("charging"))
        self.drift += batch.rows("drift")
        self.alerts += batch.rows("alerts")
        self.first_rejections += batch.rows("rejected")[: _SHOWN_REJECTIONS - len(self.first_rejections)]
        if power := batch.columns.get("power"):
            seen = power["flag_bits"] & Flag.seen_in_training.value > 0
            self.unseen.add(power, power["mode_code"], ~seen)
            if seen.any():
                self.seen.add(power, power["mode_code"], seen)
            self._note_judged(power)

    def segments(self, category: str) -> list[Segment]:
        """The segments of this `Segment.category` that have not been merged into others, by vehicle and start."""
        return [segment for segment in self._segments if segment.category == category and not segment.superseded_by]

    def summary(self, model: str, quality: Quality) -> dict[str, Any]:
        """The contents of `summary.json`, given the bundle's id as `model` and the counts of records in `quality`."""

        def totals(category: str) -> dict[str, Any]:
            segments = self.segments(category)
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
                # The errors of a capacity and of a meter are shared, so this is not a root of squares.
                "uncertainty_kwh": math.fsum(segment.uncertainty_kwh or 0 for segment in segments),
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
            "trips": totals("trip"),
            **{category: totals(category) for category in ("shunting", "unobserved", "idle", "charging")},
            "accuracy": {
                "data": "unseen" if is_unseen else "seen_in_training",
                **(self.unseen if is_unseen else self.seen).as_dict(),
                "trips": trip_errors(trips),
            },
            "readings_seen_in_training": self.seen.readings,
            "drift_alarms": sum(alarm.event == "raised" for alarm in self.drift),
            "drift_not_judged": sorted(vehicle for vehicle, is_judged in self._judged.items() if not is_judged),
            "alerts": sum(alert.event == "raised" for alert in self.alerts),
            "failing_blocks": sum(len(request.failing_blocks) for request in self.requests.values()),
            "records": quality.as_dict(),
        }

    def _note_judged(self, power: Columns) -> None:
        """Drift is judged for a vehicle once it has had a window of driving that could show any."""
        _, first = np.unique(power["slot"], return_index=True)
        self._judged = dict.fromkeys(power["vehicle_id"][first], False) | self._judged
        self._judged |= dict.fromkeys(power["vehicle_id"][power["ends_window"]], True)

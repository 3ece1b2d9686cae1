"""Every vehicle's trips, idle spells and charging sessions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from wattline.arrays import Array, Columns
from wattline.config import Settings
from wattline.features.frame import Frame
from wattline.models.predictor import Prediction
from wattline.state.kernels import BackgroundCompiler
from wattline.state.tables import Pool, State, VehicleTable
from wattline.trips import intervals, ledger, segmenting

_FIRST_ROOM = 1024
"""Nodes and reports to start a call with. A kernel stops when it runs short, and is given twice as many."""


@dataclass
class SegmentUpdates:
    """What is due to be published: rows of `ledger.SEGMENT`, and of `ledger.LEDGER`."""

    segments: Array
    ledgers: Array


class TripTracker:
    """Gives each reading to a segment, and keeps the segments' totals reconciled with the vehicle's meters."""

    def __init__(self, settings: Settings) -> None:
        self._rules = ledger.RUN.blank.copy()
        for name, value in settings.trips:
            if name in (self._rules.dtype.names or ()):
                self._rules[name] = value
        self._capacity_of = {
            name: one.capacity_kwh for name, one in settings.fleet.vehicles.items() if one.capacity_kwh
        }
        self._ledgers = VehicleTable(ledger.LEDGER)
        self._segments, self._intervals = Pool(*ledger.SEGMENT), Pool(*intervals.INTERVAL)
        self.state: State = {"ledgers": self._ledgers, "segments": self._segments, "intervals": self._intervals}
        self._compiler = _compiler()

    def assign(
        self, frame: Frame, phase: Array, kw: Columns, flags: Array, prediction: Prediction, vehicles: Array
    ) -> tuple[Array, list[SegmentUpdates]]:
        """Add a frame's rows to their segments.

        Args:
            frame: The aligned seconds.
            phase: For each row, when in the reporting period its vehicle reports, from 0 to 1.
            kw: The `measured`, `predicted`, `physics`, `auxiliary` and `adapted` power.
            flags: Each row's, as bits.
            prediction: For the grade and the temperature.
            vehicles: Each row's id.

        Returns:
            Rows of `ledger.READING`, which now name their segments, and whatever is due to be published.
        """
        readings = np.empty(len(frame), ledger.READING)
        columns = {
            "slot": frame.slot,
            "late": frame.late,
            "flags": flags,
            "period": np.floor(frame.time / self._rules["report_every_s"] + phase),
            "start": frame.time + 1 - frame.dt,
            "end": frame.time + 1,
            "soc": frame["soc_pct"],
            "grade": prediction["grade"],
            "ambient": prediction["ambient_temp_c"],
            **{
                name: frame[name]
                for name in ("route_id", "speed_ms", "moving", "on_charge", "gap_start", "gap_expires")
            },
            **{name: kw[name] for name in ("measured", "predicted", "physics", "auxiliary")},
            "unmeasured": np.where(frame["on_charge"] > 0, 0, kw["adapted"]),
            "capacity_kwh": frame.by_vehicle(vehicles, self._capacity_of) if self._capacity_of else 0,
        }
        for name, column in columns.items():
            readings[name] = column
        meters = readings["meters"]
        meters[:, ledger.ODOMETER], meters[:, ledger.COUNTER] = frame["odometer_read_km"], frame["counter_read_kwh"]
        meters[:, ledger.SOC] = -frame["soc_read_pct"]
        return readings, self._run(segmenting.assign, frame.slot, readings)

    def close(self, slots: Array, *, final: bool) -> list[SegmentUpdates]:
        """Close these vehicles' segments. Unless `final`, more data can open them again."""
        return self._run(segmenting.close, slots, slots, final)

    def _run(self, step: Callable[..., int], slots: Array, rows: Array, *options: Any) -> list[SegmentUpdates]:
        self._compiler.wait()
        self._ledgers.reserve(slots.max(initial=-1) + 1)
        updates, room = [], _FIRST_ROOM
        while len(rows):
            self._segments.reserve(room)
            self._intervals.reserve(room)
            reports, statuses = np.empty(room, self._segments.rows.dtype), np.empty(len(rows), ledger.LEDGER.dtype)
            run, tables = self._rules.copy(), (self._ledgers.rows, self._segments.rows, self._intervals.rows)
            rows, room = rows[step(*tables, reports, statuses, run, rows, *options) :], 2 * room
            updates.append(SegmentUpdates(reports[: run["reports"][0]], statuses[: run["statuses"][0]]))
        return updates


def compile_kernels() -> None:
    """Run the tracker's kernels on one blank reading, so that they are in the cache."""
    tracker, slots = TripTracker(Settings()), np.zeros(1, np.int64)
    tracker._run(segmenting.assign, slots, np.zeros(1, ledger.READING))
    tracker.close(slots, final=True)


@cache
def _compiler() -> BackgroundCompiler:
    """These kernels are half of all that there is to compile, and the last that a step needs."""
    return BackgroundCompiler(compile_kernels)

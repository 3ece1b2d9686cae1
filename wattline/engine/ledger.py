"""The state that trips, idle spells and charging sessions are kept in."""

from typing import Any

import numpy as np

from wattline.kernels import Array, Row, blank_row, helper, insert_after

KINDS = ("trip", "idle", "charging")
TRIP, IDLE, CHARGING = range(len(KINDS))

TOTALS = (
    *("covered_s", "measured_s", "distance_km", "measured_kwh", "predicted_kwh", "physics_kwh"),
    *("traction_kwh", "regeneration_kwh", "standstill_kwh", "charging_kwh"),
    *("climb_m", "degree_s", "thermometer_s", "estimated_km", "estimated_kwh", "estimated_s"),
)
TOTAL_COUNT = len(TOTALS)
COVERED, MEASURED_S, DISTANCE, MEASURED, PREDICTED, PHYSICS = range(6)
TRACTION, REGENERATION, STANDSTILL, CHARGED, CLIMB, DEGREES, THERMOMETER = range(6, 13)
ESTIMATED_KM, ESTIMATED_KWH, ESTIMATED_S = range(13, TOTAL_COUNT)

READING = np.dtype(
    [(name, "i8") for name in ("slot", "flags", "kind")]
    + [(name, "f8") for name in ("start", "end", "route", "soc", "speed_ms", "opened", "period")]
    + [(name, "f8") for name in ("measured", "predicted", "physics", "unmeasured", "grade", "ambient")]
    + [(name, "f8") for name in ("odometer", "capacity_kwh")]
    + [(name, "?") for name in ("late", "moving", "on_charge")],
    align=True,
)
"""`kind` and `opened` are filled in here: with the vehicle, they name the reading's segment.

`unmeasured` is the best estimate of its power where nothing measured it.
"""

SEGMENT: list[tuple[Any, ...]] = [
    *((name, "i8") for name in ("slot", "kind", "serial", "revision", "flags", "successor_kind")),
    *((name, "f8") for name in ("opened", "start", "end", "arrived", "still_s", "route")),
    *((name, "f8") for name in ("soc_start", "soc_end", "successor_opened")),
    ("totals", "f8", TOTAL_COUNT),
    ("changed", "?"),
    ("closed", "?"),
]
LEDGER = blank_row(
    [
        ("segments", "i8", 2),
        *((name, "i8") for name in ("slot", "current", "serial")),
        *((name, "f8") for name in ("unreported_s", "gap_end", "as_of", "soc", "soc_as_of", "used_kwh", "charged_at")),
        ("period", "f8"),  # totals are reported when live data enters a new one
        # Of the data that arrived on time, since the vehicle was first seen.
        ("totals", "f8", TOTAL_COUNT),
        *((name, "f8") for name in ("since", "opened", "moved_at", "route")),
        ("kind", "i8"),
        ("is_silent", "?"),
        # The segments that stand for gaps, and the gap that is still to be estimated.
        ("estimates", "i8", 2),
        ("gap_serial", "i8"),
        *((name, "f8") for name in ("odometer", "gap_start", "gap_stop", "gap_odometer", "gap_soc")),
    ],
    odometer=np.nan,
    moved_at=np.nan,
    soc=np.nan,
    soc_as_of=np.nan,
    as_of=np.nan,
    charged_at=-np.inf,
)
RUN = blank_row(
    [(name, "f8") for name in ("standstill_s", "gap_s", "report_every_s", "max_step_s", "horizon_s")]
    + [(name, "i8") for name in ("reports", "statuses")]
)


@helper
def open_segment(ledger: Row, segments: Array, chain: Array, before: int, kind: int, start: float) -> int:
    node = insert_after(segments, chain, before)
    segment = segments[node]
    ledger.serial += 1
    segment.slot, segment.kind, segment.serial = ledger.slot, kind, ledger.serial
    segment.revision = segment.flags = segment.successor_kind = 0
    segment.opened = segment.start = segment.end = start
    segment.route = segment.soc_start = segment.soc_end = segment.successor_opened = np.nan
    segment.arrived, segment.still_s, segment.closed = -np.inf, 0.0, False
    for total in range(TOTAL_COUNT):
        segment.totals[total] = 0
    return node


@helper
def publish(segment: Row, reports: Array, run: Row) -> None:
    segment.revision += 1
    segment.changed = False
    reports[run.reports] = segment
    run.reports += 1

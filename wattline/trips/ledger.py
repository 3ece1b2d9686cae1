"""The state that trips, idle spells and charging sessions are kept in."""

from collections import namedtuple
from typing import Any, get_args

import numpy as np

from wattline.arrays import Array
from wattline.schemas.flags import Flag
from wattline.schemas.segments import IS_TOTAL, Segment
from wattline.state.kernels import Row, helper
from wattline.state.rows import Field, RowType
from wattline.state.tables import insert_after, lists

KINDS = ("trip", "idle", "charging")
TRIP, IDLE, CHARGING = range(len(KINDS))

TOTALS = (
    *(name for name, hint in Segment.__annotations__.items() if IS_TOTAL in get_args(hint)),
    *("covered_s", "measured_s", "degree_s", "thermometer_s", "estimated_s"),
)
"""Those that are published, and those that published means and shares are worked out from."""
TOTAL_COUNT = len(TOTALS)
TOTAL: Any = namedtuple("Totals", TOTALS)(*range(TOTAL_COUNT))
"""The index of each, as in `segment.totals[TOTAL.distance_km]`."""

READING = np.dtype(
    [(name, "i8") for name in ("slot", "flags", "kind")]
    + [(name, "f8") for name in ("start", "end", "route_id", "soc", "speed_ms", "opened", "period")]
    + [(name, "f8") for name in ("measured", "predicted", "physics", "unmeasured", "grade", "ambient")]
    + [(name, "f8") for name in ("odometer", "capacity_kwh")]
    + [(name, "?") for name in ("late", "moving", "on_charge")],
    align=True,
)
"""`kind` and `opened` are filled in here: with the vehicle, they name the reading's segment.

`unmeasured` is the best estimate of its power where nothing measured it.
"""

SEGMENT = (
    Field("slot serial revision", "i8"),
    Field("kind successor_kind", "i8", codes=KINDS),
    Field("flags", "i8", bits=list(Flag.__members__)),
    Field("opened start end arrived still_s route_id soc_start soc_end successor_opened"),
    Field("totals", axes=[TOTALS]),
    Field("changed closed", "?"),
)
LEDGER = RowType(
    lists("segments"),
    Field("slot current serial", "i8"),
    Field("unreported_s gap_end used_kwh"),
    Field("as_of soc soc_as_of odometer moved_at", default=np.nan),
    Field("charged_at", default=-np.inf),
    Field("period"),  # totals are reported when live data enters a new one
    # Of the data that arrived on time, since the vehicle was first seen.
    Field("totals", axes=[TOTALS]),
    Field("since opened route_id"),
    Field("kind", "i8", codes=KINDS),
    Field("is_silent", "?"),
    # The segments that stand for gaps, and the gap that is still to be estimated.
    lists("estimates"),
    Field("gap_serial", "i8"),
    Field("gap_start gap_stop gap_odometer gap_soc"),
)
RUN = RowType(Field("standstill_s gap_s report_every_s max_step_s horizon_s"), Field("reports statuses", "i8"))


@helper
def open_segment(ledger: Row, segments: Array, chain: Array, before: int, kind: int, start: float) -> int:
    node = insert_after(segments, chain, before)
    segment = segments[node]
    ledger.serial += 1
    segment.slot, segment.kind, segment.serial = ledger.slot, kind, ledger.serial
    segment.revision = segment.flags = segment.successor_kind = 0
    segment.opened = segment.start = segment.end = start
    segment.route_id = segment.soc_start = segment.soc_end = segment.successor_opened = np.nan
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

"""The state in which trips, idle spells and charging sessions are kept."""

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
    *("covered_s", "measured_s", "speed_s", "degree_s", "thermometer_s", "estimated_s"),
    # What rests on SOC is kept in points, so that it follows the battery's capacity as that is learnt.
    *("estimated_pct", "sampling_kwh", "sampling_pct", "variance"),
)
"""Those that are published, and those that published figures are worked out from."""
TOTAL_COUNT = len(TOTALS)
TOTAL: Any = namedtuple("Totals", TOTALS)(*range(TOTAL_COUNT))
"""The index of each, as in `segment.totals[TOTAL.distance_km]`."""

METERS = ("odometer", "counter", "soc")
"""The running totals that a bus may send. Each is made to rise with use, so SOC is negated."""
ODOMETER, COUNTER, SOC = range(len(METERS))
METER_COUNT = len(METERS)
QUANTITIES = ("km", "kwh")
"""What they count."""
KM, KWH = range(len(QUANTITIES))

KEPT_S = 86_400.0
"""For this long, segments are kept to be joined by late data or valued anew. After it, only those with an estimate."""

READING = np.dtype(
    [(name, "i8") for name in ("slot", "flags", "kind")]
    + [(name, "f8") for name in ("start", "end", "route_id", "soc", "speed_ms", "opened", "period")]
    + [(name, "f8") for name in ("measured", "predicted", "physics", "auxiliary", "unmeasured", "grade", "ambient")]
    + [(name, "f8") for name in ("gap_start", "gap_expires", "capacity_kwh")]
    + [("meters", "f8", METER_COUNT)]
    + [(name, "?") for name in ("late", "moving", "on_charge")],
    align=True,
)
"""One row of power. `kind` and `opened` are filled in here: with the vehicle, they name the reading's segment.

`unmeasured` is the best estimate of its power where nothing measured it, and `capacity_kwh` is the configured one.
"""

_BITS = list(Flag.__members__)
SEGMENT = (
    Field("slot serial revision", "i8"),
    Field("follows_charge", "i8"),  # the serial of a session since which the bus has not moved
    Field("kind successor_kind", "i8", codes=KINDS),
    Field("flags", "i8", bits=_BITS),
    Field("opened start end arrived still_s route_id soc_start soc_end successor_opened"),
    Field("kwh_per_pct capacity_error regenerated_share"),  # the vehicle's, when it was last valued
    Field("totals", axes=[TOTALS]),
    Field("changed closed is_in_use", "?"),
)

_CURSOR = ("end", "kw", "moving", "on_charge", "roughness")
CURSOR: Any = namedtuple("Cursor", _CURSOR)(*range(len(_CURSOR)))
_TRAIL = (
    *("read", "since_read", "since_read_variance", "since_change"),
    *("level", "since_level", "since_level_variance", "starts_run"),
)
TRAIL: Any = namedtuple("Trail", _TRAIL)(*range(len(_TRAIL)))
_FIT = ("kwh", "units", "kwh_variance", "unit_variance")
FIT: Any = namedtuple("Fit", _FIT)(*range(len(_FIT)))
_FITS = ("counter_in_use", "soc_in_use", "soc_charging")
COUNTER_IN_USE, SOC_IN_USE, SOC_CHARGING = range(len(_FITS))
_STREAMS = ("live", "late")

LEDGER = RowType(
    lists("segments intervals"),
    lists("estimates"),  # the segments that stand for gaps
    Field("slot current serial", "i8"),
    Field("nodes", "i8"),  # at least as many as it has in those lists
    Field("unreported_s gap_end used_kwh"),
    Field("as_of soc soc_as_of moved_at", default=np.nan),
    Field("charged_at", default=-np.inf),
    Field("period"),  # totals are reported when live data enters a new one
    # Of the data that arrived on time, since the vehicle was first seen.
    Field("totals", axes=[TOTALS]),
    Field("since opened route_id"),
    Field("kind", "i8", codes=KINDS),
    Field("suspect", "i8", bits=_BITS),
    Field("is_silent", "?"),
    # The last reading of each stream, and what its samples have added up to since each meter was read.
    Field("cursors", default=np.nan, axes=[_STREAMS, _CURSOR]),
    Field("trails", default=np.nan, axes=[_STREAMS, METERS, _TRAIL]),
    # What has been learnt of the vehicle.
    Field("steps", default=1, axes=[METERS]),
    Field("fits", axes=[_FITS, _FIT]),
    Field("kwh_per_pct capacity_error configured_kwh"),
    Field("matched_kwh matched_pct"),  # as the fit of SOC in use, but never fading, for the fleet stage
    Field("trip_km trip_hours trip_kwh trip_regenerated_kwh regenerated_share"),
)
RUN = RowType(Field("standstill_s gap_s report_every_s"), Field("reports statuses", "i8"))
"""The rules of one call, and how many rows it has given out."""


@helper
def open_segment(ledger: Row, segments: Array, chain: Array, before: int, kind: int, start: float) -> int:
    """Link an empty segment into `chain` after `before`, and return its node."""
    node = insert_after(segments, chain, before)
    segment = segments[node]
    ledger.serial += 1
    ledger.nodes += 1
    segment.slot, segment.kind, segment.serial = ledger.slot, kind, ledger.serial
    segment.revision = segment.flags = segment.successor_kind = segment.follows_charge = 0
    segment.opened = segment.start = segment.end = start
    segment.route_id = segment.soc_start = segment.soc_end = segment.successor_opened = np.nan
    segment.arrived, segment.still_s, segment.closed, segment.changed = -np.inf, 0.0, False, False
    for total in range(TOTAL_COUNT):
        segment.totals[total] = 0
    revalue(ledger, segment)
    return node


@helper
def revalue(ledger: Row, segment: Row) -> None:
    """Value a segment's estimates by what is now known of its vehicle."""
    segment.kwh_per_pct, segment.capacity_error = ledger.kwh_per_pct, ledger.capacity_error
    segment.regenerated_share = ledger.regenerated_share


@helper
def publish(segment: Row, reports: Array, run: Row) -> None:
    """Add a new revision of the segment to `reports`."""
    segment.revision += 1
    segment.changed = False
    reports[run.reports] = segment
    run.reports += 1


@helper
def supersede(segment: Row, successor: Row) -> None:
    """Empty a segment, and name the one that stands in its place."""
    for total in range(TOTAL_COUNT):
        segment.totals[total] = 0
    segment.successor_kind, segment.successor_opened = successor.kind, successor.opened
    segment.closed = segment.changed = True

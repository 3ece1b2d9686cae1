"""Kernels that give every second to one trip, idle spell or charging session, and keep their totals.

A segment is kept after it ends only while late data could still change it, which means beside a gap.
"""

from typing import Any

import numpy as np

from wattline.kernels import (
    FIRST,
    LAST,
    Array,
    Row,
    blank_row,
    helper,
    insert_after,
    kernel,
    last_at_or_before,
    unlink,
)

KINDS = ("trip", "idle", "charging")
TRIP, IDLE, CHARGING = range(len(KINDS))

TOTALS = (
    *("covered_s", "measured_s", "distance_km", "measured_kwh", "predicted_kwh", "physics_kwh"),
    *("traction_kwh", "regeneration_kwh", "standstill_kwh", "charging_kwh"),
    *("climb_m", "degree_s", "thermometer_s"),
)
_COUNT = len(TOTALS)
_COVERED, _MEASURED_S, _DISTANCE, _MEASURED, _PREDICTED, _PHYSICS = range(6)
_TRACTION, _REGENERATION, _STANDSTILL, _CHARGED, _CLIMB, _DEGREES, _THERMOMETER = range(6, _COUNT)

READING = np.dtype(
    [(name, "i8") for name in ("slot", "flags", "kind")]
    + [(name, "f8") for name in ("start", "end", "route", "soc", "speed_ms", "opened", "period")]
    + [(name, "f8") for name in ("measured", "predicted", "physics", "adapted", "grade", "ambient")]
    + [(name, "?") for name in ("late", "moving", "on_charge")],
    align=True,
)
"""`kind` and `opened` are filled in here: with the vehicle, they name the reading's segment."""

SEGMENT: list[tuple[Any, ...]] = [
    *((name, "i8") for name in ("slot", "kind", "serial", "revision", "flags", "successor_kind")),
    *((name, "f8") for name in ("opened", "start", "end", "arrived", "still_s", "route")),
    *((name, "f8") for name in ("soc_start", "soc_end", "successor_opened")),
    ("totals", "f8", _COUNT),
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
        ("totals", "f8", _COUNT),
        *((name, "f8") for name in ("since", "opened", "moved_at", "route")),
        ("kind", "i8"),
        ("is_silent", "?"),
    ],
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
def _same_route(one: float, other: float) -> bool:
    """An unknown route is no change of route."""
    return one == other or np.isnan(one + other)


@helper
def _belongs(segment: Row, reading: Row, run: Row) -> bool:
    if reading.start - segment.end >= run.gap_s:
        return False
    if segment.kind != TRIP or reading.kind == CHARGING:
        return segment.kind == reading.kind
    if reading.start < segment.end:
        return True
    return _same_route(segment.route, reading.route) and (reading.moving or segment.still_s < run.standstill_s)


@helper
def _open(ledger: Row, segments: Array, before: int, reading: Row) -> int:
    node = insert_after(segments, ledger.segments, before)
    segment = segments[node]
    ledger.serial += 1
    segment.slot, segment.kind, segment.serial = reading.slot, reading.kind, ledger.serial
    segment.revision = segment.flags = segment.successor_kind = 0
    segment.opened = segment.start = segment.end = reading.start
    segment.route = segment.soc_start = segment.soc_end = segment.successor_opened = np.nan
    segment.arrived, segment.still_s, segment.closed = -np.inf, 0.0, reading.late
    for total in range(_COUNT):
        segment.totals[total] = 0
    return node


@helper
def _add_up(totals: Array, reading: Row) -> float:
    """Returns the best estimate of its power."""
    dt = reading.end - reading.start
    hours = dt / 3600
    totals[_COVERED] += dt
    totals[_PREDICTED] += reading.predicted * hours
    totals[_PHYSICS] += reading.physics * hours
    if reading.speed_ms > 0:
        totals[_DISTANCE] += reading.speed_ms * dt / 1000
        if not np.isnan(reading.grade):
            totals[_CLIMB] += reading.speed_ms * dt * reading.grade
    if not np.isnan(reading.ambient):
        totals[_DEGREES] += reading.ambient * dt
        totals[_THERMOMETER] += dt
    best_kw = 0.0 if reading.on_charge else reading.adapted
    if not np.isnan(reading.measured):
        best_kw = reading.measured
        totals[_MEASURED_S] += dt
        totals[_MEASURED] += best_kw * hours
    if reading.on_charge:
        totals[_CHARGED] += best_kw * hours
    elif reading.moving:
        totals[_TRACTION if best_kw > 0 else _REGENERATION] += best_kw * hours
    else:
        totals[_STANDSTILL] += best_kw * hours
    return best_kw


@helper
def _add(ledger: Row, segment: Row, reading: Row) -> None:
    dt, best_kw = reading.end - reading.start, _add_up(segment.totals, reading)
    if reading.end > segment.end:
        segment.end = reading.end
        segment.still_s = 0.0 if reading.moving else segment.still_s + dt
        if not np.isnan(reading.soc):
            segment.soc_end = reading.soc
    if reading.moving:
        segment.arrived = max(segment.arrived, reading.end)
    if np.isnan(segment.soc_start):
        segment.soc_start = reading.soc
    if np.isnan(segment.route):
        segment.route = reading.route
    segment.flags |= reading.flags
    segment.changed = True

    ledger.unreported_s += dt
    if reading.end > ledger.charged_at and not reading.on_charge:
        ledger.used_kwh += best_kw * dt / 3600


@helper
def _publish(segment: Row, reports: Array, run: Row) -> None:
    segment.revision += 1
    segment.changed = False
    reports[run.reports] = segment
    run.reports += 1


@helper
def _report(ledger: Row, segments: Array, reports: Array, statuses: Array, run: Row) -> None:
    node = ledger.segments[FIRST]
    while node:
        segment, following = segments[node], segments[node].next
        if segment.changed:
            _publish(segment, reports, run)
        # A short stop may lie between a gap and the trip that late data will join across it.
        clear_of_gaps = ledger.gap_end < segment.start - run.standstill_s
        if node != ledger.current and (clear_of_gaps or segment.end < ledger.as_of - run.horizon_s - run.gap_s):
            unlink(segments, ledger.segments, node)
        node = following
    ledger.unreported_s = 0
    statuses[run.statuses] = ledger
    run.statuses += 1


@helper
def _joins(earlier: Row, later: Row, run: Row) -> bool:
    if not 0 <= later.start - earlier.end <= run.max_step_s:
        return False
    if earlier.kind == TRIP and later.kind == IDLE:
        return earlier.still_s + later.still_s <= run.standstill_s
    return earlier.kind == later.kind and (earlier.kind != TRIP or _same_route(earlier.route, later.route))


@helper
def _absorb_next(ledger: Row, segments: Array, node: int, reports: Array, run: Row) -> None:
    """Merge a segment with the next. Of two of a kind, the one that was known first keeps its name."""
    kept, gone = segments[node], segments[segments[node].next]
    for total in range(_COUNT):
        kept.totals[total] += gone.totals[total]
        gone.totals[total] = 0
    kept.still_s = gone.still_s if gone.kind == TRIP else kept.still_s + gone.still_s
    kept.end, kept.arrived, kept.closed = gone.end, max(kept.arrived, gone.arrived), gone.closed
    kept.flags |= gone.flags
    if not np.isnan(gone.soc_end):
        kept.soc_end = gone.soc_end
    if np.isnan(kept.route):
        kept.route = gone.route
    if kept.kind == gone.kind and gone.serial < kept.serial:
        kept.opened, gone.opened = gone.opened, kept.opened
        kept.serial, kept.revision, gone.revision = gone.serial, gone.revision, kept.revision

    gone.successor_kind, gone.successor_opened, gone.closed = kept.kind, kept.opened, True
    _publish(gone, reports, run)
    if ledger.current == kept.next:
        ledger.current = node
    unlink(segments, ledger.segments, kept.next)


@helper
def _note_present(ledger: Row, segment: Row, reading: Row) -> None:
    if np.isnan(ledger.as_of):
        ledger.since = reading.start
    if reading.start != ledger.as_of:
        ledger.gap_end = reading.start
    ledger.slot, ledger.as_of, ledger.is_silent = reading.slot, reading.end, False
    ledger.kind, ledger.opened, ledger.route = segment.kind, segment.opened, segment.route
    _add_up(ledger.totals, reading)
    if reading.moving:
        ledger.moved_at = reading.end
    if not np.isnan(reading.soc):
        ledger.soc, ledger.soc_as_of = reading.soc, reading.end
    if reading.on_charge:
        ledger.used_kwh, ledger.charged_at = 0.0, reading.end


@kernel
def assign(ledgers: Array, segments: Array, reports: Array, statuses: Array, runs: Array, readings: Array) -> None:
    run = runs[0]
    for row in range(len(readings)):
        reading = readings[row]
        ledger = ledgers[reading.slot]
        reading.kind = CHARGING if reading.on_charge else TRIP if reading.moving else IDLE

        node = last_at_or_before(segments, ledger.segments, reading.start) if reading.late else ledger.current
        is_news = not (node and _belongs(segments[node], reading, run))
        if is_news:
            if node and not reading.late and not segments[node].closed:
                segments[node].closed = segments[node].changed = True
            node = _open(ledger, segments, node if reading.late else ledger.segments[LAST], reading)
        segment = segments[node]
        if not reading.late:
            is_news |= segment.closed  # The vehicle had only fallen silent.
            is_news |= reading.period != ledger.period
            ledger.current, ledger.period, segment.closed = node, reading.period, False
            _note_present(ledger, segment, reading)
        _add(ledger, segment, reading)
        while reading.late and segment.next and _joins(segment, segments[segment.next], run):
            _absorb_next(ledger, segments, node, reports, run)
            is_news = True

        reading.kind, reading.opened = segment.kind, segment.opened
        if is_news or (reading.late and ledger.unreported_s >= run.report_every_s):
            _report(ledger, segments, reports, statuses, run)


@kernel
def close(
    ledgers: Array, segments: Array, reports: Array, statuses: Array, runs: Array, slots: Array, final: bool
) -> None:
    """Report these vehicles' segments as closed. Unless `final`, more data can open them again."""
    for row in range(len(slots)):
        ledger = ledgers[slots[row]]
        if not ledger.current:
            continue
        current = segments[ledger.current]
        if not current.closed or ledger.unreported_s:
            current.changed |= not current.closed
            current.closed = ledger.is_silent = True
            _report(ledger, segments, reports, statuses, runs[0])
        while final and ledger.segments[FIRST]:
            unlink(segments, ledger.segments, ledger.segments[FIRST])

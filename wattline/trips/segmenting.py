"""Kernels that give every second to one trip, idle spell or charging session, and keep their totals."""

import numpy as np

from wattline.arrays import Array
from wattline.schemas.flags import SUSPECT, Flag
from wattline.state.kernels import Row, helper, kernel
from wattline.state.prefetching import FAR, NEAR, prefetch, upcoming
from wattline.state.tables import FIRST, LAST, last_at_or_before, unlink
from wattline.telemetry.clocks import MAX_IRREGULAR_STEP_S
from wattline.trips.booking import drop, place, rebook, withdraw
from wattline.trips.learning import update_capacity
from wattline.trips.ledger import (
    CHARGING,
    IDLE,
    TOTAL,
    TOTAL_COUNT,
    TRIP,
    open_segment,
    publish,
    revalue,
    supersede,
)
from wattline.trips.reporting import LONGEST_PAUSE_S, report

_WRONG_TIME = Flag.wrong_time.value


@helper
def _same_route(one: float, other: float) -> bool:
    """An unknown route is no change of route."""
    return one == other or np.isnan(one + other)


@helper
def _is_same_charge(session: Row, reading: Row) -> bool:
    """A SOC that is lower after a pause shows that the bus has been away."""
    pause_s = reading.start - session.end
    return pause_s <= MAX_IRREGULAR_STEP_S or (pause_s <= LONGEST_PAUSE_S and not reading.soc < session.soc_end - 2)


@helper
def _belongs(segment: Row, reading: Row, run: Row) -> bool:
    if segment.kind == reading.kind == CHARGING:
        return _is_same_charge(segment, reading)
    if reading.start - segment.end >= run.gap_s:
        return False
    if segment.kind != TRIP or reading.kind == CHARGING:
        return segment.kind == reading.kind
    if reading.start < segment.end:
        return True
    return _same_route(segment.route_id, reading.route_id) and (reading.moving or segment.still_s < run.standstill_s)


@helper
def _add_up(totals: Array, reading: Row) -> float:
    """Returns the best estimate of its power."""
    dt = reading.end - reading.start
    hours = dt / 3600
    totals[TOTAL.covered_s] += dt
    totals[TOTAL.predicted_kwh] += reading.predicted * hours
    totals[TOTAL.physics_kwh] += reading.physics * hours
    totals[TOTAL.auxiliary_kwh] += reading.auxiliary * hours
    totals[TOTAL.speed_s] += dt * (reading.speed_ms >= 0)
    if reading.speed_ms > 0:
        totals[TOTAL.distance_km] += reading.speed_ms * dt / 1000
        if not np.isnan(reading.grade):
            totals[TOTAL.climb_m] += reading.speed_ms * dt * reading.grade
    if not np.isnan(reading.ambient):
        totals[TOTAL.degree_s] += reading.ambient * dt
        totals[TOTAL.thermometer_s] += dt
    best_kw = reading.unmeasured
    if not np.isnan(reading.measured):
        best_kw = reading.measured
        totals[TOTAL.measured_s] += dt
        totals[TOTAL.measured_kwh] += best_kw * hours
    if reading.on_charge:
        totals[TOTAL.charging_kwh] += best_kw * hours
    elif reading.moving:
        totals[TOTAL.traction_kwh if best_kw > 0 else TOTAL.regeneration_kwh] += best_kw * hours
    else:
        totals[TOTAL.standstill_kwh] += best_kw * hours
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
    if np.isnan(segment.route_id):
        segment.route_id = reading.route_id
    segment.flags |= reading.flags
    segment.changed = True
    revalue(ledger, segment)
    ledger.unreported_s += dt
    if reading.end > ledger.charged_at and not (reading.on_charge or reading.late):
        ledger.used_kwh += best_kw * dt / 3600


@helper
def _joins(earlier: Row, later: Row, reading: Row, run: Row) -> bool:
    """Whether a late reading has closed the gap between two segments that would have been one."""
    if not 0 <= later.start - earlier.end <= max(MAX_IRREGULAR_STEP_S, reading.end - reading.start):
        return False
    if earlier.kind == TRIP and later.kind == IDLE:
        return earlier.still_s + later.still_s <= run.standstill_s
    return earlier.kind == later.kind and (earlier.kind != TRIP or _same_route(earlier.route_id, later.route_id))


@helper
def _absorb_next(ledger: Row, segments: Array, intervals: Array, node: int, reports: Array, run: Row) -> None:
    """Merge a segment with the next. Of two of a kind, the one that was known first keeps its name."""
    kept, gone = segments[node], segments[segments[node].next]
    for total in range(TOTAL_COUNT):
        kept.totals[total] += gone.totals[total]
    kept.still_s = gone.still_s if gone.kind == TRIP else kept.still_s + gone.still_s
    kept.end, kept.arrived, kept.closed = gone.end, max(kept.arrived, gone.arrived), gone.closed
    kept.flags |= gone.flags
    if not np.isnan(gone.soc_end):
        kept.soc_end = gone.soc_end
    if np.isnan(kept.route_id):
        kept.route_id = gone.route_id
    if kept.kind == gone.kind and gone.serial < kept.serial:
        kept.opened, gone.opened = gone.opened, kept.opened
        kept.serial, kept.revision, gone.revision = gone.serial, gone.revision, kept.revision
    supersede(gone, kept)
    publish(gone, reports, run)
    rebook(ledger, intervals, kept.next, node)
    if ledger.current == kept.next:
        ledger.current = node
    unlink(segments, ledger.segments, kept.next)


@helper
def _paused_session(segments: Array, node: int, reading: Row) -> int:
    """The session that a reading on charge resumes, after the idle spell at `node`, or 0."""
    serial = segments[node].follows_charge if node and reading.on_charge else 0
    while serial and node and segments[node].follows_charge == serial:
        node = segments[node].prev
    return (
        node if serial and node and segments[node].serial == serial and _is_same_charge(segments[node], reading) else 0
    )


@helper
def _set_back(ledger: Row, segments: Array, intervals: Array, time: float, reports: Array, run: Row) -> None:
    """The vehicle's clock had leapt ahead from this time. What came after stands, flagged, and the leap is no gap."""
    last = ledger.segments[LAST]
    while ledger.intervals[LAST] and intervals[ledger.intervals[LAST]].end > time:
        if intervals[ledger.intervals[LAST]].is_gap:
            withdraw(ledger, segments, intervals, ledger.intervals[LAST], last, reports, run)
        else:
            drop(ledger, segments, intervals, ledger.intervals[LAST], reports, run)
    while ledger.segments[LAST] and segments[ledger.segments[LAST]].start > time:
        segment = segments[ledger.segments[LAST]]
        segment.flags, segment.closed = segment.flags | _WRONG_TIME, True
        publish(segment, reports, run)
        unlink(segments, ledger.segments, ledger.segments[LAST])
    ledger.current, ledger.as_of = ledger.segments[LAST], time
    ledger.soc_as_of = min(ledger.soc_as_of, time)
    ledger.moved_at, ledger.charged_at = min(ledger.moved_at, time), min(ledger.charged_at, time)


@helper
def _note_present(ledger: Row, segment: Row, reading: Row) -> None:
    if np.isnan(ledger.as_of):
        ledger.since = reading.start
    if reading.start != ledger.as_of:
        ledger.gap_end = reading.start
    ledger.as_of, ledger.is_silent, ledger.suspect = reading.end, False, reading.flags & SUSPECT
    ledger.kind, ledger.opened, ledger.route_id = segment.kind, segment.opened, segment.route_id
    _add_up(ledger.totals, reading)
    if reading.moving:
        ledger.moved_at = reading.end
    if reading.on_charge:
        ledger.used_kwh, ledger.charged_at = 0.0, reading.end


@helper
def _segment_for(
    ledger: Row, segments: Array, intervals: Array, reading: Row, reports: Array, run: Row
) -> tuple[int, bool]:
    """The segment that a reading belongs to, and whether it has only now begun or resumed."""
    node = last_at_or_before(segments, ledger.segments, reading.start) if reading.late else ledger.current
    if node and _belongs(segments[node], reading, run):
        return node, False
    session = _paused_session(segments, node, reading)
    while session and segments[segments[session].next].follows_charge == segments[session].serial:
        _absorb_next(ledger, segments, intervals, session, reports, run)
    if session:
        return session, True
    last = segments[node]
    if node and not reading.late and not last.closed:
        last.closed = last.changed = True
    new = open_segment(ledger, segments, ledger.segments, node, reading.kind, reading.start)
    segments[new].closed = reading.late
    if node and reading.kind == IDLE:
        segments[new].follows_charge = last.serial if last.kind == CHARGING else last.follows_charge
    return new, True


@helper
def _has_room(ledger: Row, segments: Array, intervals: Array, reports: Array, run: Row) -> bool:
    """One report may publish every segment of the vehicle, and open two for each gap."""
    free = min(len(segments) - segments[0].prev, len(intervals) - intervals[0].prev, len(reports) - run.reports)
    return free > 4 * ledger.nodes + 16


@kernel
def assign(
    ledgers: Array, segments: Array, intervals: Array, reports: Array, statuses: Array, runs: Array, readings: Array
) -> int:
    """Add readings to their segments, and report those that are due. Return how many there was room for."""
    run, slots = runs[0], readings["slot"]
    for row in range(len(readings)):
        prefetch(ledgers, upcoming(slots, row + FAR))
        soon = ledgers[upcoming(slots, row + NEAR)]
        prefetch(segments, soon.current)
        prefetch(intervals, soon.intervals[LAST])
        reading = readings[row]
        ledger = ledgers[reading.slot]
        if not _has_room(ledger, segments, intervals, reports, run):
            return row
        ledger.slot = reading.slot
        if ledger.configured_kwh != reading.capacity_kwh or not ledger.kwh_per_pct:
            ledger.configured_kwh = reading.capacity_kwh
            update_capacity(ledger)
        if reading.start < ledger.as_of and not reading.late:
            _set_back(ledger, segments, intervals, reading.gap_start, reports, run)
        reading.kind = CHARGING if reading.on_charge else TRIP if reading.moving else IDLE
        node, is_due = _segment_for(ledger, segments, intervals, reading, reports, run)
        segment = segments[node]
        reading.kind = segment.kind
        place(ledger, segments, intervals, node, reading, reports, run)
        if not reading.late:
            # A segment that was closed had only fallen silent.
            is_due |= segment.closed or reading.period != ledger.period or reading.start - ledger.as_of >= run.gap_s
            ledger.current, ledger.period, segment.closed = node, reading.period, False
            _note_present(ledger, segment, reading)
        if not (np.isnan(reading.soc) or reading.end < ledger.soc_as_of):
            is_due |= reading.start - ledger.soc_as_of >= run.gap_s
            ledger.soc, ledger.soc_as_of = reading.soc, reading.end
        _add(ledger, segment, reading)
        while reading.late and segment.next and _joins(segment, segments[segment.next], reading, run):
            _absorb_next(ledger, segments, intervals, node, reports, run)
            is_due = True
        reading.opened = segment.opened
        if is_due or (reading.late and ledger.unreported_s >= run.report_every_s):
            report(ledger, segments, intervals, reports, statuses, True, run)
    return len(readings)


@kernel
def close(
    ledgers: Array,
    segments: Array,
    intervals: Array,
    reports: Array,
    statuses: Array,
    runs: Array,
    slots: Array,
    final: bool,
) -> int:
    """Report these vehicles' segments as closed, and free them if `final`. Return how many there was room for."""
    run = runs[0]
    for row in range(len(slots)):
        ledger = ledgers[slots[row]]
        if not _has_room(ledger, segments, intervals, reports, run):
            return row
        current = segments[ledger.current]
        if (ledger.current and not current.closed) or ledger.unreported_s:
            if ledger.current:
                current.changed |= not current.closed
                current.closed = ledger.is_silent = True
            report(ledger, segments, intervals, reports, statuses, False, run)
        while final and ledger.intervals[FIRST]:
            drop(ledger, segments, intervals, ledger.intervals[FIRST], reports, run)
        while final and ledger.segments[FIRST]:
            unlink(segments, ledger.segments, ledger.segments[FIRST])
    return len(slots)

"""Kernels that give every second to one trip, idle spell or charging session, and keep their totals.

A segment is kept after it ends only while late data could still change it, which means beside a gap.
"""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper, kernel
from wattline.state.tables import FIRST, LAST, last_at_or_before, unlink
from wattline.trips.gaps import estimate_gap, forget_estimates, note_gap, replace_estimates
from wattline.trips.ledger import CHARGING, IDLE, TOTAL, TOTAL_COUNT, TRIP, open_segment, publish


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
    return _same_route(segment.route_id, reading.route_id) and (reading.moving or segment.still_s < run.standstill_s)


@helper
def _add_up(totals: Array, reading: Row) -> float:
    """Returns the best estimate of its power."""
    dt = reading.end - reading.start
    hours = dt / 3600
    totals[TOTAL.covered_s] += dt
    totals[TOTAL.predicted_kwh] += reading.predicted * hours
    totals[TOTAL.physics_kwh] += reading.physics * hours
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

    ledger.unreported_s += dt
    if reading.end > ledger.charged_at and not reading.on_charge:
        ledger.used_kwh += best_kw * dt / 3600


@helper
def _report(ledger: Row, segments: Array, reports: Array, statuses: Array, run: Row) -> None:
    node = ledger.segments[FIRST]
    while node:
        segment, following = segments[node], segments[node].next
        if segment.changed:
            publish(segment, reports, run)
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
    return earlier.kind == later.kind and (earlier.kind != TRIP or _same_route(earlier.route_id, later.route_id))


@helper
def _absorb_next(ledger: Row, segments: Array, node: int, reports: Array, run: Row) -> None:
    """Merge a segment with the next. Of two of a kind, the one that was known first keeps its name."""
    kept, gone = segments[node], segments[segments[node].next]
    for total in range(TOTAL_COUNT):
        kept.totals[total] += gone.totals[total]
        gone.totals[total] = 0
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

    gone.successor_kind, gone.successor_opened, gone.closed = kept.kind, kept.opened, True
    publish(gone, reports, run)
    if ledger.current == kept.next:
        ledger.current = node
    unlink(segments, ledger.segments, kept.next)


@helper
def _note_present(ledger: Row, segment: Row, reading: Row) -> None:
    if np.isnan(ledger.as_of):
        ledger.since = reading.start
    if reading.start != ledger.as_of:
        ledger.gap_end = reading.start
    ledger.as_of, ledger.is_silent = reading.end, False
    ledger.kind, ledger.opened, ledger.route_id = segment.kind, segment.opened, segment.route_id
    _add_up(ledger.totals, reading)
    if not np.isnan(reading.odometer):
        ledger.odometer = reading.odometer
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
        ledger.slot = reading.slot
        reading.kind = CHARGING if reading.on_charge else TRIP if reading.moving else IDLE

        node = last_at_or_before(segments, ledger.segments, reading.start) if reading.late else ledger.current
        is_news = not (node and _belongs(segments[node], reading, run))
        if is_news:
            if node and not reading.late and not segments[node].closed:
                segments[node].closed = segments[node].changed = True
            before = node if reading.late else ledger.segments[LAST]
            node = open_segment(ledger, segments, ledger.segments, before, reading.kind, reading.start)
            segments[node].closed = reading.late
        segment = segments[node]
        if reading.late:
            replace_estimates(ledger, segments, segment, reading, reports, run)
        elif reading.start > ledger.as_of:
            note_gap(ledger, reading, 0 if is_news else segment.serial)
        if not reading.late:
            is_news |= segment.closed  # The vehicle had only fallen silent.
            is_news |= reading.period != ledger.period
            ledger.current, ledger.period, segment.closed = node, reading.period, False
            is_news |= estimate_gap(ledger, segments, reading, reports, run)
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
        if final:
            forget_estimates(ledger, segments, np.inf)
        while final and ledger.segments[FIRST]:
            unlink(segments, ledger.segments, ledger.segments[FIRST])

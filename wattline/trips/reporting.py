"""Kernels that publish a vehicle's changed segments, and forget what nothing can change any more."""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper
from wattline.state.tables import FIRST, unlink
from wattline.trips.booking import book, drop
from wattline.trips.intervals import CHARGE, USE
from wattline.trips.learning import LEAST_CAPACITY_ERROR
from wattline.trips.ledger import CHARGING, CURSOR, KEPT_S, TOTAL, publish, revalue
from wattline.trips.reconciling import kept_until, reconcile

LONGEST_PAUSE_S = 6 * 3600.0
"""A charge that resumes within this time, with the bus unmoved, is the same session: a depot's plan spans a night."""
_BETTER_KNOWN = 0.9
"""A finished segment is valued again each time that the capacity's error has shrunk to this share."""


@helper
def _settle_intervals(ledger: Row, segments: Array, intervals: Array, reports: Array, run: Row) -> None:
    node = ledger.intervals[FIRST]
    while node:
        interval, following = intervals[node], intervals[node].next
        interval.changed = False
        # A gap needs its neighbours, to know which segments it lies between.
        beside = max(kept_until(intervals[interval.prev]), kept_until(intervals[following]))
        is_last = not following or interval.end == ledger.cursors[1, CURSOR.end]
        if is_last or max(interval.keep_until, kept_until(interval), beside) >= ledger.as_of:
            segments[interval.owners[USE]].is_in_use = segments[interval.owners[CHARGE]].is_in_use = True
            ledger.nodes += 1
        else:
            drop(ledger, segments, intervals, node, reports, run)
        node = following


@helper
def _is_needed(ledger: Row, segment: Row, rests_on_soc: bool, run: Row) -> bool:
    age_s = ledger.as_of - segment.end
    late_age_s = ledger.cursors[1, CURSOR.end] - segment.end
    may_resume = segment.kind == CHARGING or segment.follows_charge != 0
    # A short stop may lie between a gap and the trip that late data will join across it.
    is_near_gap = ledger.gap_end >= segment.start - run.standstill_s
    may_be_revalued = rests_on_soc and segment.capacity_error * _BETTER_KNOWN > LEAST_CAPACITY_ERROR
    return (
        segment.is_in_use
        or (may_resume and (age_s <= LONGEST_PAUSE_S or 0 <= late_age_s <= LONGEST_PAUSE_S))
        or ((is_near_gap or may_be_revalued) and age_s <= KEPT_S)
    )


@helper
def report(
    ledger: Row, segments: Array, intervals: Array, reports: Array, statuses: Array, settles: bool, run: Row
) -> None:
    """Reconcile a vehicle, and publish its changed segments and its status.

    Unless it `settles`, nothing is revalued or forgotten. That is for when silence calls it, so that the final totals
    depend on the data alone.
    """
    reconcile(ledger, intervals, run)
    node = ledger.intervals[FIRST]
    while node:
        if intervals[node].touched:
            book(ledger, segments, intervals, intervals[node], run)
        node = intervals[node].next
    if settles:
        ledger.nodes = 0
        _settle_intervals(ledger, segments, intervals, reports, run)

    for is_estimate in (True, False):
        node = ledger.estimates[FIRST] if is_estimate else ledger.segments[FIRST]
        while node:
            segment, following = segments[node], segments[node].next
            rests_on_soc = abs(segment.totals[TOTAL.estimated_pct]) + abs(segment.totals[TOTAL.sampling_pct]) > 1e-9
            if settles and rests_on_soc and ledger.capacity_error < _BETTER_KNOWN * segment.capacity_error:
                revalue(ledger, segment)
                segment.changed = True
            if segment.changed:
                publish(segment, reports, run)
            if settles and not (
                is_estimate or node == ledger.current or _is_needed(ledger, segment, rests_on_soc, run)
            ):
                unlink(segments, ledger.segments, node)
            elif settles:
                ledger.nodes, segment.is_in_use = ledger.nodes + 1, False
            node = following
    ledger.unreported_s = 0
    if not np.isnan(ledger.as_of):
        statuses[run.statuses] = ledger
        run.statuses += 1

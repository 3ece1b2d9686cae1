"""The one rule for what was not measured.

The odometer, an energy counter and SOC are running totals, and speed and power are samples of their rates. Between two
anchors of a total, its change less what the samples add up to is shared out among the intervals in between, each by how
far it may be wrong. A second measured at 1 Hz takes none of it, a slow feed's reading some, and a gap the most. It is
worked out again whenever an interval changes, so it also covers late, partial and repeated backlogs.

Distance is reconciled first, since a gap's energy is expected to follow from it.
"""

import math

import numpy as np

from wattline.arrays import Array
from wattline.features.checks import LEAST_CHARGE_PCT
from wattline.state.kernels import Row, helper
from wattline.state.tables import FIRST
from wattline.trips.intervals import AMOUNT, ANCHOR, CHARGE, USE, anchor_variance, unit_size
from wattline.trips.learning import trusts_counter
from wattline.trips.ledger import COUNTER, CURSOR, KEPT_S, KM, KWH, METER_COUNT, ODOMETER, SOC

_FASTEST_KMH, _FASTEST_USE_KW, _FASTEST_CHARGE_KW = 130.0, 300.0, 1000.0
"""Beyond any bus, and any pantograph."""
_LEAST_KM, _LEAST_KWH = 0.3, 1.0
"""Less than this in a long gap is a meter's jitter."""
_GAP_SPEED_ERROR, _GAP_ERROR_KMH, _GAP_ERROR_KW = 0.4, 5.0, 4.0
"""Of the distance expected of a short gap, as a share and besides; and of its power where it is expected to stand."""
_RATE_ERROR, _VARIANCE_PER_KM = 0.2, 0.15
"""Of energy that is expected from distance: a share for the load and the weather, and kWh² for hills and stops."""
_DRIFT = (0.0, 0.01, 0.06)
"""How far each meter strays, in its units, over one unit. SOC's is fitted on the i3's trips A01 to A16."""
_SHARED_NOISE = 0.25
"""What one span loses by an anchor's error the next gains, so that error is mostly no reason to distrust the anchor."""
_IMPLAUSIBLE_SIGMAS = 4.0
"""Beyond this, where nothing went unobserved, the meter has been reset or replaced."""
_WAIT_FOR_ANCHOR_S = 6 * 3600.0


@helper
def expected(interval: Row, meter: int, run: Row) -> tuple[float, float]:
    """An interval's km or kWh, with its variance, going by its samples and the meters before this one."""
    quantity, hours = KM if meter == ODOMETER else KWH, (interval.end - interval.start) / 3600
    mean, variance = interval.sums[quantity], interval.variances[quantity] + interval.biases[quantity] ** 2
    if interval.is_gap:
        short_hours = hours if 3600 * hours < run.gap_s else 0.0
        mean = interval.kmh * hours
        variance = (_GAP_SPEED_ERROR * mean + _GAP_ERROR_KMH * short_hours) ** 2
        if meter != ODOMETER:
            km, km_variance = max(mean + interval.corrections[ODOMETER], 0), variance - interval.explained[ODOMETER]
            driving_kwh, other_kwh = km * interval.kwh_per_km, interval.kw * hours
            error_kwh = _RATE_ERROR * (driving_kwh + abs(other_kwh)) + _GAP_ERROR_KW * short_hours
            mean = driving_kwh + other_kwh
            variance = error_kwh**2 + _VARIANCE_PER_KM * km + km_variance * interval.kwh_per_km**2
    for earlier in range(COUNTER, meter):
        mean, variance = mean + interval.corrections[earlier], variance - interval.explained[earlier]
    return mean, max(variance, 0)


@helper
def _clear(interval: Row, meter: int) -> None:
    interval.corrections[meter] = interval.explained[meter] = 0
    interval.touched = True
    if meter == SOC:
        interval.correction_pct = 0
    # A charge is found by SOC where there is one, and otherwise by the counter.
    if meter == SOC or (meter == COUNTER and not interval.charge_pct):
        interval.charge_kwh = interval.charge_pct = interval.charge_variance = 0


@helper
def _unobserved_s(interval: Row, meter: int, variance: float, run: Row) -> float:
    """An interval's claim on what nothing else explains. For energy, only a long gap with no distance has one."""
    seconds = (interval.end - interval.start) * interval.is_gap
    return seconds if meter == ODOMETER or (seconds >= run.gap_s and not variance) else 0.0


@helper
def _borders_charge(intervals: Array, gap: int) -> bool:
    return intervals[intervals[gap].prev].on_charge or intervals[intervals[gap].next].on_charge


@helper
def _reconcile_span(ledger: Row, intervals: Array, left: int, right: int, meter: int, run: Row) -> None:
    """Share out a meter's change from the anchor of `left` to that of `right`."""
    first, last, size = intervals[left].anchors[meter], intervals[right].anchors[meter], unit_size(ledger, meter)
    units = last[ANCHOR.reading] - first[ANCHOR.reading]
    residual = units * size + last[ANCHOR.offset] - first[ANCHOR.offset]
    spread, longest_s, longest, unobserved_s, node = 0.0, 0.0, 0, 0.0, left
    while node != right:
        node = intervals[node].next
        interval = intervals[node]
        _clear(interval, meter)
        mean, variance = expected(interval, meter, run)
        residual, spread = residual - mean, spread + variance
        if interval.is_gap:
            seconds = interval.end - interval.start
            if seconds > longest_s:
                longest_s, longest = seconds, node
            unobserved_s += _unobserved_s(interval, meter, variance, run)

    ends, drift = anchor_variance(first, size) + anchor_variance(last, size), (_DRIFT[meter] * size) ** 2 * abs(units)
    sigma = math.sqrt(spread + ends + drift)
    scale_sigma = abs(units) * size * ledger.capacity_error if meter == SOC else 0.0
    least = LEAST_CHARGE_PCT * size if meter == SOC else _LEAST_KM if meter == ODOMETER else _LEAST_KWH
    # What the intervals' own errors cannot explain happened unobserved: in the long gaps, or as a charge in one.
    is_charge = is_unobserved = False
    if meter == ODOMETER:
        span_s = intervals[right].end - intervals[left].end
        if (
            not -_IMPLAUSIBLE_SIGMAS * sigma - _LEAST_KM
            <= residual
            <= _FASTEST_KMH * span_s / 3600 + ledger.steps[meter]
        ):
            return
        is_unobserved = longest_s >= run.gap_s and residual > max(least, 2 * math.sqrt(ends))
    elif residual < -max(
        least * (0.3 if _borders_charge(intervals, longest) else 1), 2 * sigma + (2 * scale_sigma if units > 0 else 0)
    ):
        was_reset = meter == COUNTER and last[ANCHOR.reading] < first[ANCHOR.reading] / 4
        is_charge = not was_reset and -residual <= _FASTEST_CHARGE_KW * longest_s / 3600
    else:
        is_unobserved = unobserved_s > 0 and residual > max(least, 2 * sigma)
    if is_charge:
        gap = intervals[longest]
        gap.charge_kwh, gap.charge_pct, gap.charge_variance = residual, units if meter == SOC else 0.0, sigma**2
    fits_a_gap = 0 < residual <= _FASTEST_USE_KW * longest_s / 3600
    is_plausible = meter == ODOMETER or fits_a_gap or abs(residual) <= _IMPLAUSIBLE_SIGMAS * (sigma + scale_sigma)
    if is_charge or not is_plausible:
        return

    weights, whole = spread + drift + _SHARED_NOISE * ends, spread + drift + ends
    owner, owned, node = 0, 0.0, left
    while node != right:
        node = intervals[node].next
        interval = intervals[node]
        variance = expected(interval, meter, run)[1]
        interval.has_odometer |= meter == ODOMETER
        if is_unobserved:
            share = _unobserved_s(interval, meter, variance, run) / unobserved_s
            interval.explained[meter] = -share * (ends + drift)
        else:
            # The errors within one segment offset each other, so its intervals are counted as one.
            if interval.owners[USE] != owner:
                owner, owned = interval.owners[USE], 0.0
            share = variance / weights if variance else 0.0
            interval.explained[meter] = variance * (2 * owned + variance) / whole if variance else 0.0
            owned += variance
        interval.corrections[meter] = share * residual
        if meter == SOC:
            interval.correction_pct = share * units


@helper
def _close_span(ledger: Row, intervals: Array, left: int, right: int, meter: int, kept_from: float, run: Row) -> None:
    """Reconcile a span if it is new or has changed, and keep it for as long as any gap in it."""
    start, end = intervals[left].end, intervals[right].end
    if intervals[intervals[left].next].span_start[meter] < kept_from:
        return  # It is the rest of a span whose beginning has been forgotten.
    is_due, keep_until, node = intervals[left].touched, -np.inf, left
    while node != right:
        node = intervals[node].next
        interval = intervals[node]
        is_due |= interval.touched or interval.span_start[meter] != start or interval.span_end[meter] != end
        interval.span_start[meter], interval.span_end[meter] = start, end
        keep_until = max(keep_until, kept_until(interval))
    if is_due and (meter != COUNTER or trusts_counter(ledger)):
        _reconcile_span(ledger, intervals, left, right, meter, run)
    while keep_until > 0 and node != intervals[left].prev:
        intervals[node].keep_until, node = max(intervals[node].keep_until, keep_until), intervals[node].prev


@helper
def kept_until(interval: Row) -> float:
    """For as long as late data may fill a gap, its estimate must be there to be replaced."""
    if not interval.is_gap:
        return -np.inf
    has_estimate = interval.booked[USE, AMOUNT.seconds] or interval.owners[CHARGE]
    return interval.expires if has_estimate else min(interval.expires, interval.end + KEPT_S)


@helper
def _reconcile_meter(ledger: Row, intervals: Array, meter: int, run: Row) -> None:
    """An anchor is passed over where its neighbour, and the samples between the two, say more than it does."""
    size, node = unit_size(ledger, meter), ledger.intervals[FIRST]
    older = settled = candidate = 0
    kept_from = intervals[node].start
    slack = 0.0  # The candidate's variance, carried forward to here.
    carried = 0.0  # Only the part that was added on the way.
    while node:
        interval = intervals[node]
        is_long = interval.is_gap and interval.end - interval.start >= run.gap_s
        added = np.inf if is_long else expected(interval, meter, run)[1]
        slack, carried, own = slack + added, carried + added, anchor_variance(interval.anchors[meter], size)
        moved = abs(interval.anchors[meter, ANCHOR.reading] - intervals[candidate].anchors[meter, ANCHOR.reading])
        if not np.isnan(own) and (not candidate or own <= slack or moved > 1.5 * ledger.steps[meter]):
            if candidate and not (own + carried < anchor_variance(intervals[candidate].anchors[meter], size)):
                if settled:
                    _close_span(ledger, intervals, settled, candidate, meter, kept_from, run)
                older, settled = settled, candidate
            candidate, slack, carried = node, own, 0.0
        following = interval.next
        if not following or interval.end == ledger.cursors[1, CURSOR.end]:
            _keep_open(intervals, older or settled or candidate, candidate, node)
        if not following or intervals[following].start != interval.end:
            if settled:
                _close_span(ledger, intervals, settled, candidate, meter, kept_from, run)
            while candidate and not following and intervals[candidate].next:  # These have lost their anchor.
                candidate = intervals[candidate].next
                if not np.isnan(intervals[candidate].span_end[meter]):
                    intervals[candidate].span_start[meter] = intervals[candidate].span_end[meter] = np.nan
                    _clear(intervals[candidate], meter)
            older = settled = candidate = 0
            kept_from = intervals[following].start
        node = following


@helper
def _keep_open(intervals: Array, first: int, last_anchor: int, last: int) -> None:
    """The latest anchors of a stream may yet give way to sharper ones, so their spans are kept."""
    node = first
    while node and node != intervals[last].next:
        interval = intervals[node]
        if intervals[last].end - interval.end <= _WAIT_FOR_ANCHOR_S or interval.is_gap or node == last_anchor:
            interval.keep_until = np.inf
        node = interval.next


@helper
def reconcile(ledger: Row, intervals: Array, run: Row) -> None:
    """Bring a vehicle's corrections up to date. Mark the intervals that this `touched`, and how long each is needed."""
    node = ledger.intervals[FIRST]
    while node:
        interval = intervals[node]
        interval.touched, interval.keep_until = interval.changed, kept_until(interval)
        node = interval.next
    for meter in range(METER_COUNT):
        _reconcile_meter(ledger, intervals, meter, run)

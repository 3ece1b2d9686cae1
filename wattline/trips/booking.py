"""Kernels that add what reconciling found to the segments, and take it out again when late data replaces it.

A short gap belongs to the segment around it. What happened in a long one is a segment of its own, with the flag `gap`,
but for a charge that runs on from a session that was seen.
"""

import numpy as np

from wattline.arrays import Array
from wattline.schemas.flags import Flag
from wattline.state.kernels import Row, helper
from wattline.state.tables import LAST, last_at_or_before, unlink
from wattline.trips.intervals import AMOUNT_COUNT, CHARGE, USE, add_reading, open_gap, open_interval
from wattline.trips.ledger import (
    CHARGING,
    IDLE,
    KINDS,
    KM,
    KWH,
    METER_COUNT,
    ODOMETER,
    TOTAL,
    TRIP,
    open_segment,
    publish,
    supersede,
)
from wattline.trips.reconciling import expected

_GAP = Flag.gap.value
_KIND_COUNT = len(KINDS)
_NOTHING = (0.0,) * AMOUNT_COUNT


@helper
def _add(segment: Row, is_gap: bool, amounts: tuple[float, ...]) -> None:
    km, kwh, pct, variance, seconds = amounts
    totals = segment.totals
    totals[TOTAL.distance_km] += km
    totals[TOTAL.estimated_km] += km * is_gap
    totals[TOTAL.estimated_kwh if is_gap else TOTAL.sampling_kwh] += kwh
    totals[TOTAL.estimated_pct if is_gap else TOTAL.sampling_pct] += pct
    totals[TOTAL.variance] += variance
    totals[TOTAL.estimated_s] += seconds
    segment.changed |= max(abs(km), abs(kwh), abs(pct), abs(variance), abs(seconds)) > 1e-12


@helper
def _book(segments: Array, interval: Row, part: int, owner: int, amounts: tuple[float, ...]) -> None:
    """Make `amounts` what `owner` holds of this part of the interval, in place of whatever was booked before."""
    old, held = interval.owners[part], interval.booked[part]
    if old and old != owner:
        _add(segments[old], interval.is_gap, (-held[0], -held[1], -held[2], -held[3], -held[4]))
        for index in range(AMOUNT_COUNT):
            held[index] = 0
    if owner:
        km, kwh, pct, variance, seconds = amounts
        _add(
            segments[owner],
            interval.is_gap,
            (km - held[0], kwh - held[1], pct - held[2], variance - held[3], seconds - held[4]),
        )
        for index in range(AMOUNT_COUNT):
            held[index] = amounts[index]
    interval.owners[part] = owner


@helper
def _count(ledger: Row, interval: Row, part: int, km: float, kwh: float, is_charge: bool) -> None:
    """Keep the vehicle's own totals, which leave out late data, in step with what is booked."""
    counted = interval.counted[part]
    if not interval.is_on_time:
        return
    ledger.totals[TOTAL.distance_km] += km - counted[KM]
    ledger.totals[TOTAL.charging_kwh if is_charge else TOTAL.traction_kwh] += kwh - counted[KWH]
    if interval.end > ledger.charged_at and not is_charge:
        ledger.used_kwh += kwh - counted[KWH]
    elif interval.end > ledger.charged_at and kwh < 0:
        ledger.used_kwh, ledger.charged_at = 0.0, interval.end
    counted[KM], counted[KWH] = km, kwh


@helper
def _beside(intervals: Array, gap: Row) -> tuple[int, int]:
    """The segments before and after a gap, or 0."""
    before, after = intervals[gap.prev], intervals[gap.next]
    return (
        before.owners[USE] if gap.prev and before.end == gap.start else 0,
        after.owners[USE] if gap.next and after.start == gap.end else 0,
    )


@helper
def _socs_beside(segments: Array, before: int, after: int) -> tuple[float, float]:
    """The last SOC that was read up to the segment `before`, and the first from `after` on. Either may be NaN."""
    while before and np.isnan(segments[before].soc_end):
        before = segments[before].prev
    while after and np.isnan(segments[after].soc_start):
        after = segments[after].next
    return segments[before].soc_end if before else np.nan, segments[after].soc_start if after else np.nan


@helper
def _session_beside(segments: Array, before: int, after: int) -> int:
    """The session that a gap's charge runs on from, or 0. Its SOC is made to span the gap, as its energy will."""
    node = after if after and segments[after].kind == CHARGING else before
    if not (node and segments[node].kind == CHARGING):
        return 0
    session, (first, last) = segments[node], _socs_beside(segments, before, after)
    if node != before and first < session.soc_start:
        session.soc_start, session.changed = first, True
    if node != after and last > session.soc_end:
        session.soc_end, session.changed = last, True
    return node


@helper
def _own_row(ledger: Row, segments: Array, gap: Row, kind: int, before: int, after: int) -> int:
    """The segment of this kind that stands for the gap."""
    if not gap.rows[kind]:
        gap.rows[kind] = open_segment(ledger, segments, ledger.estimates, ledger.estimates[LAST], kind, gap.start)
    row = segments[gap.rows[kind]]
    row.changed |= row.start != gap.start or row.end != gap.end
    row.start, row.end, row.closed, row.flags, row.successor_opened = gap.start, gap.end, True, _GAP, np.nan
    row.soc_start, row.soc_end = _socs_beside(segments, before, after)
    return gap.rows[kind]


@helper
def book(ledger: Row, segments: Array, intervals: Array, interval: Row, run: Row) -> None:
    """Book an interval's corrections, or all of a gap's estimate."""
    km, (kwh, variance) = (
        expected(interval, ODOMETER, run)[0] + interval.corrections[ODOMETER],
        expected(interval, METER_COUNT, run),
    )
    km, kwh, pct = (
        max(km, 0) if interval.is_gap else km - interval.sums[KM],
        kwh - interval.sums[KWH],
        interval.correction_pct,
    )
    user, charger, seconds = interval.owners[USE], 0, 0.0
    if interval.is_gap:
        before, after = _beside(intervals, interval)
        charger = _session_beside(segments, before, after) if interval.charge_kwh else 0
        seconds, is_short = interval.end - interval.start, interval.end - interval.start < run.gap_s
        if is_short and (before or after):
            user = before if before and (not after or segments[after].kind != TRIP) else after
        elif km or kwh:
            user = _own_row(
                ledger, segments, interval, TRIP if km or not interval.has_odometer else IDLE, before, after
            )
        else:
            user = 0
        if interval.charge_kwh and not charger:
            charger = _own_row(ledger, segments, interval, CHARGING, before, after)
        size = ledger.kwh_per_pct
        charged = (
            0.0,
            interval.charge_kwh - interval.charge_pct * size,
            interval.charge_pct,
            interval.charge_variance,
            seconds,
        )
        _book(segments, interval, CHARGE, charger, charged)
        _count(ledger, interval, CHARGE, 0.0, interval.charge_kwh, True)
    _book(
        segments,
        interval,
        USE,
        user,
        (km, kwh - pct * ledger.kwh_per_pct, pct, variance, seconds if km or kwh else 0.0),
    )
    _count(ledger, interval, USE, km, kwh, user != 0 and segments[user].kind == CHARGING)
    for kind in range(_KIND_COUNT):
        node = interval.rows[kind]
        if node and node != user and node != charger and np.isnan(segments[node].successor_opened):
            before, after = _beside(intervals, interval)
            supersede(segments[node], segments[after or before or ledger.current])


@helper
def drop(ledger: Row, segments: Array, intervals: Array, node: int, reports: Array, run: Row) -> None:
    """Forget an interval, and the segments that stand for it. What it has booked stays as it is."""
    for kind in range(_KIND_COUNT):
        row = intervals[node].rows[kind]
        if row:
            if segments[row].changed:
                publish(segments[row], reports, run)
            unlink(segments, ledger.estimates, row)
    unlink(intervals, ledger.intervals, node)


@helper
def withdraw(
    ledger: Row, segments: Array, intervals: Array, node: int, successor: int, reports: Array, run: Row
) -> None:
    """Take back the estimate of a gap that is a gap no longer, and forget it."""
    gap = intervals[node]
    for part in (USE, CHARGE):
        _count(ledger, gap, part, 0.0, 0.0, part == CHARGE)
        _book(segments, gap, part, 0, _NOTHING)
    for kind in range(_KIND_COUNT):
        if gap.rows[kind] and np.isnan(segments[gap.rows[kind]].successor_opened):
            supersede(segments[gap.rows[kind]], segments[successor])
    drop(ledger, segments, intervals, node, reports, run)


@helper
def _resize(gap: Row, source: Row, start: float, end: float) -> None:
    """Make `gap` that part of `source`, with its share of the estimate, which stands if no meter can do better."""
    share = (end - start) / (source.end - source.start)
    gap.start, gap.end, gap.changed, gap.is_gap, gap.is_on_time = start, end, True, True, False
    gap.expires, gap.kmh, gap.kw, gap.kwh_per_km = source.expires, source.kmh, source.kw, source.kwh_per_km
    gap.charge_kwh, gap.charge_pct = share * source.charge_kwh, share * source.charge_pct
    gap.correction_pct = share * source.correction_pct
    for meter in range(METER_COUNT):
        gap.corrections[meter] = share * source.corrections[meter]


@helper
def place(ledger: Row, segments: Array, intervals: Array, owner: int, reading: Row, reports: Array, run: Row) -> None:
    """Add a reading of the segment `owner` to the intervals, taking its time out of any gap that it falls in."""
    node = last_at_or_before(intervals, ledger.intervals, reading.start)
    gap = intervals[node]
    if node and gap.is_gap and reading.start < gap.end:
        gap.is_on_time = False
        if gap.start < reading.start:
            if reading.end < gap.end:
                _resize(intervals[open_interval(ledger, intervals, node, 0.0, 0.0)], gap, reading.end, gap.end)
            _resize(gap, gap, gap.start, reading.start)
        else:
            filled, node = node, gap.prev
            if reading.end < gap.end:
                _resize(gap, gap, reading.end, gap.end)
            else:
                withdraw(ledger, segments, intervals, filled, owner, reports, run)
    elif -np.inf < reading.gap_start < reading.start:
        node = open_gap(ledger, intervals, node, reading, run)

    last = intervals[node]
    is_same = last.end == reading.start and last.owners[USE] == owner and last.is_on_time != reading.late
    if not (node and is_same) or last.is_gap or last.is_cut:
        node = open_interval(ledger, intervals, node, reading.start, reading.start)
        intervals[node].owners[USE], intervals[node].is_on_time = owner, not reading.late
    add_reading(ledger, intervals[node], reading)


@helper
def rebook(ledger: Row, intervals: Array, old: int, new: int) -> None:
    """The segment `old` has been merged into `new`."""
    node = ledger.intervals[LAST]
    while node:
        for part in (USE, CHARGE):
            if intervals[node].owners[part] == old:
                intervals[node].owners[part] = new
        node = intervals[node].prev

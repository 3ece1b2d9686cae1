"""What happened inside a gap, as far as the odometer and the SOC on either side of it tell.

A gap within a trip or a charging session adds to that. Any other becomes a trip, a session or both, of its
own. Late data replaces these estimates.
"""

import numpy as np

from wattline.arrays import Array
from wattline.features.audit import LEAST_CHARGE_PCT
from wattline.schemas.flags import Flag
from wattline.state.kernels import Row, helper
from wattline.state.tables import FIRST, LAST, unlink
from wattline.trips.ledger import CHARGING, TOTAL, TOTAL_COUNT, TRIP, open_segment, publish

_LEAST_KM = 0.5
_FASTEST_KMH = 130.0
_TYPICAL_KWH_PER_KM, _DOUBT_KM = 1.0, 5.0
_WAIT_S = 120.0
"""For the odometer and the SOC to be sent again after a gap."""
_ESTIMATED, _GAP = Flag.estimated.value, Flag.gap.value


@helper
def _add_estimate(totals: Array, kind: int, km: float, kwh: float, seconds: float) -> None:
    totals[TOTAL.distance_km] += km
    totals[TOTAL.traction_kwh if kind == TRIP else TOTAL.charging_kwh] += kwh
    totals[TOTAL.estimated_km] += km
    totals[TOTAL.estimated_kwh] += kwh
    totals[TOTAL.estimated_s] += seconds


@helper
def note_gap(ledger: Row, reading: Row, within: int) -> None:
    """`within` is the segment that carries on across the gap, or 0."""
    if not ledger.gap_start:
        ledger.gap_start, ledger.gap_odometer, ledger.gap_soc = ledger.as_of, ledger.odometer, ledger.soc
        ledger.gap_serial = within
    ledger.gap_stop = reading.start


@helper
def _driving_kwh(ledger: Row, km: float, fall_kwh: float, capacity_kwh: float) -> float:
    totals = ledger.totals
    used_kwh = totals[TOTAL.traction_kwh] + totals[TOTAL.regeneration_kwh] + totals[TOTAL.standstill_kwh]
    by_rate = km * max(used_kwh + _DOUBT_KM * _TYPICAL_KWH_PER_KM, 0) / (totals[TOTAL.distance_km] + _DOUBT_KM)
    # SOC moves in steps too coarse for a short drive, and says nothing of one that a charge followed.
    return fall_kwh if by_rate >= 0.03 * capacity_kwh and fall_kwh >= by_rate / 2 else by_rate


@helper
def estimate_gap(ledger: Row, segments: Array, reading: Row, reports: Array, run: Row) -> bool:
    """Did this reading settle a gap in which something happened?"""
    lacks_odometer = np.isnan(reading.odometer) and not np.isnan(ledger.gap_odometer)
    lacks_soc = np.isnan(reading.soc) and not np.isnan(ledger.gap_soc)
    if not ledger.gap_start or ((lacks_odometer or lacks_soc) and reading.end - ledger.gap_stop < _WAIT_S):
        return False
    start, seconds, ledger.gap_start = ledger.gap_start, ledger.gap_stop - ledger.gap_start, 0.0
    current = segments[ledger.current]
    within = current.kind if ledger.gap_serial == current.serial else -1

    # The reading's own second is counted already.
    km = reading.odometer - ledger.gap_odometer - (reading.speed_ms if reading.speed_ms > 0 else 0) / 1000
    km = km if (0 if within == TRIP else _LEAST_KM) <= km <= _FASTEST_KMH * seconds / 3600 + 0.1 else 0.0
    rise_pct = reading.soc - ledger.gap_soc
    rise_kwh = rise_pct / 100 * reading.capacity_kwh
    driving_kwh = _driving_kwh(ledger, km, -rise_kwh, reading.capacity_kwh)
    if np.isnan(ledger.gap_odometer) and rise_pct <= -LEAST_CHARGE_PCT:
        driving_kwh = -rise_kwh
    has_charged = rise_pct > 0 if within == CHARGING and not km else rise_pct >= LEAST_CHARGE_PCT
    charging_kwh = -(rise_kwh + driving_kwh) if has_charged else 0.0

    for kind in (TRIP, CHARGING):
        own_km, kwh = (km, driving_kwh) if kind == TRIP else (0.0, charging_kwh)
        if not kwh:
            continue
        segment = current
        if kind != within:
            segment = segments[open_segment(ledger, segments, ledger.estimates, ledger.estimates[LAST], kind, start)]
            segment.end, segment.closed, segment.flags = start + seconds, True, _GAP
            segment.soc_start, segment.soc_end = ledger.gap_soc, reading.soc
        segment.flags |= _ESTIMATED
        _add_estimate(segment.totals, kind, own_km, kwh, seconds)
        _add_estimate(ledger.totals, kind, own_km, kwh, seconds)
        ledger.used_kwh = ledger.used_kwh + kwh if kind == TRIP else 0.0
        if kind != within:
            publish(segment, reports, run)
    forget_estimates(ledger, segments, reading.end - run.horizon_s)
    return bool(charging_kwh or (driving_kwh and within != TRIP))


@helper
def forget_estimates(ledger: Row, segments: Array, before: float) -> None:
    while ledger.estimates[FIRST] and segments[ledger.estimates[FIRST]].end < before:
        unlink(segments, ledger.estimates, ledger.estimates[FIRST])


@helper
def replace_estimates(ledger: Row, segments: Array, segment: Row, reading: Row, reports: Array, run: Row) -> None:
    """A late reading of this segment takes its share of the segment's estimate, or all of a separate one."""
    totals = segment.totals
    if totals[TOTAL.estimated_s] > 0:
        share = -min((reading.end - reading.start) / totals[TOTAL.estimated_s], 1)
        km, kwh, seconds = (
            share * totals[TOTAL.estimated_km],
            share * totals[TOTAL.estimated_kwh],
            share * totals[TOTAL.estimated_s],
        )
        _add_estimate(totals, segment.kind, km, kwh, seconds)
        if totals[TOTAL.estimated_s] <= 0:
            segment.flags &= ~_ESTIMATED
    node = ledger.estimates[FIRST]
    while node:
        estimate, following = segments[node], segments[node].next
        if estimate.start <= reading.start < estimate.end and estimate.kind == reading.kind:
            for total in range(TOTAL_COUNT):
                estimate.totals[total] = 0
            estimate.successor_kind, estimate.successor_opened = segment.kind, segment.opened
            publish(estimate, reports, run)
            unlink(segments, ledger.estimates, node)
        node = following

"""A vehicle's recent time as a list of intervals: runs of readings within one segment, and the gaps between them.

Each holds what its samples add up to, how far that may be wrong, and an anchor for each meter: what that meter stood
at when the interval ended. An anchor is a reading and an offset, which is the sum of the samples since that reading.
"""

from collections import namedtuple
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.schemas.flags import SUSPECT, Flag
from wattline.state.kernels import Row, helper
from wattline.state.rows import Field
from wattline.state.tables import insert_after
from wattline.trips.learning import learn_fit, learn_rates, update_capacity, usual_kwh_per_km, usual_pace
from wattline.trips.ledger import (
    COUNTER_IN_USE,
    CURSOR,
    KINDS,
    KM,
    KWH,
    METER_COUNT,
    METERS,
    ODOMETER,
    QUANTITIES,
    SOC,
    SOC_CHARGING,
    SOC_IN_USE,
    TRAIL,
    TRIP,
)

_ANCHOR = ("reading", "offset", "reading_variance", "offset_variance", "offset_bias")
ANCHOR: Any = namedtuple("Anchor", _ANCHOR)(*range(len(_ANCHOR)))
_AMOUNT = ("km", "kwh", "pct", "variance", "seconds")
AMOUNT: Any = namedtuple("Amount", _AMOUNT)(*range(len(_AMOUNT)))
AMOUNT_COUNT = len(_AMOUNT)
PARTS = ("use", "charge")
USE, CHARGE = range(len(PARTS))

INTERVAL = (
    Field("start end expires keep_until"),
    Field("is_gap is_cut is_on_time on_charge has_odometer changed touched", "?"),
    # For readings. A bias is an error that lasts, so biases add up where variances would.
    Field("sums variances biases", axes=[QUANTITIES]),
    Field("anchors", default=np.nan, axes=[METERS, _ANCHOR]),
    # For a gap: what is expected of it before any meter is asked.
    Field("kmh kw kwh_per_km"),
    # What reconciling found: a correction by each meter, the variance that it removed, and any charge inside a gap.
    Field("corrections explained", axes=[METERS]),
    Field("span_start span_end", default=np.nan, axes=[METERS]),  # the times of the anchors that it was between
    Field("correction_pct charge_kwh charge_pct charge_variance"),
    # What has been added to which segments, and to the vehicle's own totals.
    Field("booked", axes=[PARTS, _AMOUNT]),
    Field("counted", axes=[PARTS, QUANTITIES]),
    Field("owners", "i8", axes=[PARTS]),
    Field("rows", "i8", axes=[KINDS]),
)

_LONGEST_S = 300.0
"""So that an anchor is never far back, and a vehicle has only a few intervals."""
_CORRELATION_S = 15.0
"""Samples further apart than this say little of each other. Fitted on the July ZTBus mission, thinned to 10-30 s."""
_SPEED_BIAS, _STANDING_BIAS_KMH = 0.2, 0.05
"""Far above a wheel sensor's error, so that the odometer prevails, and puts its distance where the bus was moving."""
_MODEL_BIAS, _MODEL_BIAS_KW, _BLIND_BIAS_KW, _CHARGER_BIAS_KW = 0.2, 3.0, 30.0, 100.0
"""Of unmeasured power: a share and an unseen auxiliary load; more with no speed; and all of it at a charger."""
_ODOMETER_JITTER_KM = 0.25
"""The SCUT buses' odometers step back by up to 0.2 km."""
_STUCK_STEPS = 3.0
_UNTRAINED = Flag.untrained.value


@helper
def unit_size(ledger: Row, meter: int) -> float:
    """The km or kWh in one of the meter's units."""
    return ledger.kwh_per_pct if meter == SOC else 1.0


@helper
def anchor_variance(anchor: Array, size: float) -> float:
    """In km or kWh squared, given the `size` of the meter's unit."""
    return anchor[ANCHOR.reading_variance] * size**2 + anchor[ANCHOR.offset_variance] + anchor[ANCHOR.offset_bias] ** 2


@helper
def open_interval(ledger: Row, intervals: Array, before: int, start: float, end: float) -> int:
    """Link an empty interval after `before`, and return its node."""
    node = insert_after(intervals, ledger.intervals, before)
    interval = intervals[node]
    links = interval.prev, interval.next
    intervals[node] = intervals[0]  # Apart from its links, the header holds the defaults.
    interval.prev, interval.next = links
    interval.start, interval.end, interval.changed = start, end, True
    ledger.nodes += 1
    return node


@helper
def open_gap(ledger: Row, intervals: Array, before: int, reading: Row, run: Row) -> int:
    """Link the gap that ends at this reading. If it is short, the bus is expected to have carried on as it was."""
    node = open_interval(ledger, intervals, before, reading.gap_start, reading.start)
    gap, cursor = intervals[node], ledger.cursors[int(reading.late)]
    gap.is_gap, gap.is_on_time, gap.expires = True, not reading.late, reading.gap_expires
    gap.kwh_per_km = usual_kwh_per_km(ledger)
    if gap.end - gap.start < run.gap_s and cursor[CURSOR.end] == gap.start:
        if reading.moving or cursor[CURSOR.moving] > 0:
            gap.kmh, gap.kw = usual_pace(ledger)
        elif reading.measured * cursor[CURSOR.kw] > 0:
            # The lesser, since a bus that was switched off wakes with next to none.
            gap.kw = np.sign(reading.measured) * min(abs(reading.measured), abs(cursor[CURSOR.kw]))
    return node


@helper
def _sampling_variance(cursor: Array, reading: Row, kw: float) -> float:
    """Of the energy of a reading that stands for several seconds, from how much one sample differs from the next."""
    dt, own = reading.end - reading.start, (kw - cursor[CURSOR.kw]) ** 2 / 2
    if dt <= 1 or np.isnan(own):
        return 0.0
    if reading.moving or cursor[CURSOR.moving] > 0:
        roughness = cursor[CURSOR.roughness]
        cursor[CURSOR.roughness] = own if np.isnan(roughness) else roughness + 0.1 * (own - roughness)
        own = 0.25 * own + 0.75 * cursor[CURSOR.roughness]
    return own * dt / (dt + _CORRELATION_S) * dt * (dt - 1) / 3600**2


@helper
def _unmeasured_bias_kw(reading: Row) -> float:
    if reading.on_charge:
        return _CHARGER_BIAS_KW
    share = _MODEL_BIAS * (2 if reading.flags & _UNTRAINED else 1)
    return share * abs(reading.unmeasured) + (_BLIND_BIAS_KW if np.isnan(reading.speed_ms) else _MODEL_BIAS_KW)


@helper
def _read_meter(ledger: Row, interval: Row, meter: int, trail: Array, value: float, on_charge: bool) -> None:
    """Make a reading the interval's anchor, if it is sharper than the one carried forward."""
    change, size, anchor = value - trail[TRAIL.read], unit_size(ledger, meter), interval.anchors[meter]
    if meter == ODOMETER and -_ODOMETER_JITTER_KM <= change < 0:
        value, change = trail[TRAIL.read], 0.0
    if abs(change) > 1e-6 or value % 1:
        ledger.steps[meter] = min(ledger.steps[meter], abs(change) if abs(change) > 1e-6 else 0.1)
    step = ledger.steps[meter]
    level, offset, level_variance, offset_variance = value, 0.0, step**2 / 12, 0.0
    # A coarse meter that has just taken one step was on the edge of it, about half way since it was last read.
    if 0 < abs(change) <= 1.5 * step:
        half_variance = trail[TRAIL.since_read] ** 2 / 12 + trail[TRAIL.since_read_variance] / 2
        if half_variance < level_variance * size**2:
            level, offset, level_variance, offset_variance = (
                value - change / 2,
                trail[TRAIL.since_read] / 2,
                0.0,
                half_variance,
            )
    variance = level_variance * size**2 + offset_variance
    is_stuck = change == 0 and abs(trail[TRAIL.since_change]) > _STUCK_STEPS * max(step, 0.1) * size
    if not (is_stuck or variance >= anchor_variance(anchor, size)):
        anchor[ANCHOR.reading], anchor[ANCHOR.offset], anchor[ANCHOR.offset_bias] = level, offset, 0.0
        anchor[ANCHOR.reading_variance], anchor[ANCHOR.offset_variance] = level_variance, offset_variance

    if change:  # Also the first since a gap, for which it is NaN.
        trail[TRAIL.since_change] = 0
        is_worth_it = interval.end - interval.start >= _LONGEST_S or (
            meter != ODOMETER and interval.variances[KWH] + interval.biases[KWH] ** 2 > variance > 0.01 * size**2 / 12
        )
        interval.is_cut |= np.isnan(change) or is_worth_it
    if abs(change) > 0 and (meter == SOC or not (meter == ODOMETER or on_charge)):
        fit = COUNTER_IN_USE if meter != SOC else SOC_CHARGING if on_charge else SOC_IN_USE
        _learn(ledger, meter, fit, trail, level, offset, level_variance, offset_variance)
    trail[TRAIL.read], trail[TRAIL.since_read], trail[TRAIL.since_read_variance] = value, 0.0, 0.0


@helper
def _learn(
    ledger: Row,
    meter: int,
    fit: int,
    trail: Array,
    level: float,
    offset: float,
    level_variance: float,
    offset_variance: float,
) -> None:
    """Set the samples between two changes of a meter against it, unless something in between has spoilt them."""
    kwh, units = trail[TRAIL.since_level] - offset, level - trail[TRAIL.level]
    if abs(units) < 10 and not np.isnan(kwh):
        # Only the two ends of a run of such intervals are in error, so the first answers for both.
        ends = 2 * trail[TRAIL.starts_run]
        variance = trail[TRAIL.since_level_variance] + ends * offset_variance
        learn_fit(ledger.fits[fit], kwh, units, variance, ends * (level_variance + (0.1 * ledger.steps[meter]) ** 2))
        update_capacity(ledger)
        ledger.matched_kwh += kwh * (fit == SOC_IN_USE)
        ledger.matched_pct += units * (fit == SOC_IN_USE)
    trail[TRAIL.level], trail[TRAIL.since_level] = level, offset
    trail[TRAIL.since_level_variance], trail[TRAIL.starts_run] = 0.0, np.isnan(kwh)


@helper
def add_reading(ledger: Row, interval: Row, reading: Row) -> None:
    """Extend an interval by a reading that starts where it ends."""
    cursor, trails = ledger.cursors[int(reading.late)], ledger.trails[int(reading.late)]
    if cursor[CURSOR.end] != reading.start:
        cursor[CURSOR.kw] = np.nan
        for meter in range(METER_COUNT):
            trails[meter, TRAIL.read] = trails[meter, TRAIL.since_level] = np.nan
    hours, is_measured = (reading.end - reading.start) / 3600, not np.isnan(reading.measured)
    kw, kmh = reading.measured if is_measured else reading.unmeasured, 3.6 * reading.speed_ms
    km = kmh * hours if kmh > 0 else 0.0
    sums = km, kw * hours
    variances = 0.0, _sampling_variance(cursor, reading, reading.measured)
    km_bias = _SPEED_BIAS * km + (_STANDING_BIAS_KMH if kmh >= 0 else 30.0) * hours
    biases = km_bias, 0.0 if is_measured else _unmeasured_bias_kw(reading) * hours
    is_sound = not reading.flags & SUSPECT
    can_teach = is_measured and is_sound and cursor[CURSOR.on_charge] == reading.on_charge
    cursor[CURSOR.on_charge] = reading.on_charge
    cursor[CURSOR.end], cursor[CURSOR.kw], cursor[CURSOR.moving] = reading.end, reading.measured, reading.moving
    interval.end, interval.changed, interval.on_charge = reading.end, True, reading.on_charge
    for quantity in (KM, KWH):
        interval.sums[quantity] += sums[quantity]
        interval.variances[quantity] += variances[quantity]
        interval.biases[quantity] += biases[quantity]

    if reading.kind == TRIP and is_sound:
        learn_rates(ledger, km, hours, sums[KWH], reading.moving and kw < 0)
    for meter in range(METER_COUNT):
        anchor, trail, quantity = interval.anchors[meter], trails[meter], KM if meter == ODOMETER else KWH
        value, added, variance = reading.meters[meter], sums[quantity], variances[quantity]
        if np.isnan(value) and np.isnan(trail[TRAIL.read]):
            continue
        anchor[ANCHOR.offset] += added
        anchor[ANCHOR.offset_variance] += variance
        anchor[ANCHOR.offset_bias] += biases[quantity]
        trail[TRAIL.since_read] += added
        trail[TRAIL.since_read_variance] += variance
        trail[TRAIL.since_change] += added
        trail[TRAIL.since_level] += added if can_teach else np.nan
        trail[TRAIL.since_level_variance] += variance
        if not np.isnan(value):
            _read_meter(ledger, interval, meter, trail, value, reading.on_charge)

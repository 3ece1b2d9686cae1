"""Kernels that learn from a vehicle's measured driving what its estimates rest on: its battery, and its usual rates."""

import math

import numpy as np

from wattline.arrays import Array
from wattline.config import TYPICAL_CAPACITY_KWH
from wattline.state.kernels import Row, helper
from wattline.trips.ledger import COUNTER_IN_USE, FIT, SOC_CHARGING, SOC_IN_USE

_TYPICAL_ERROR, _CONFIGURED_ERROR = 0.5, 0.05
"""Of a capacity that is only assumed, and of one that is configured, which ageing takes about that much from."""
LEAST_CAPACITY_ERROR = 0.015
"""A point of SOC is not the same energy at every level, load and temperature."""
_ROUND_TRIP, _ROUND_TRIP_ERROR = 0.97, 0.03
"""What a point of SOC gives, over what it takes. It spans a lossless battery and the SCUT buses' 0.93 and 0.95.

A charger's power is steady, so on a slow feed one charge says more of the capacity than a day of driving.
"""
_MEMORY_UNITS, _MEMORY_KWH = 300.0, 300.0
"""Three cycles of a battery, and a day or two of trips. What is older fades, so that estimates follow the season."""
_TYPICAL_KWH_PER_KM, _TYPICAL_KM = 1.0, 1.0
"""A 12 m bus in mild weather, which counts for this much driving."""
_COUNTER_TOLERANCE = 0.05
"""A counter that leaves out regeneration or the heating is off by 10% or more."""


@helper
def learn_fit(fit: Array, kwh: float, units: float, kwh_variance: float, unit_variance: float) -> None:
    """Add an interval in which the samples came to `kwh`, and a meter rose by `units`.

    The errors of a meter's steps cancel from one interval to the next, so only sums are kept.
    """
    kept = 0.9 if abs(fit[FIT.units]) > _MEMORY_UNITS else 1.0
    fit[FIT.kwh], fit[FIT.units] = kept * fit[FIT.kwh] + kwh, kept * fit[FIT.units] + units
    fit[FIT.kwh_variance] = kept**2 * fit[FIT.kwh_variance] + kwh_variance
    fit[FIT.unit_variance] = kept**2 * fit[FIT.unit_variance] + unit_variance


@helper
def _weigh(mean: float, variance: float, fit: Array, share: float, share_error: float) -> tuple[float, float]:
    """A belief about the kWh in a point of SOC, once `share` of what a fit has found is set against it."""
    if not fit[FIT.units] * fit[FIT.kwh] > 0:
        return mean, variance
    found = share * fit[FIT.kwh] / fit[FIT.units]
    noise = (fit[FIT.kwh_variance] + found**2 * fit[FIT.unit_variance]) / fit[FIT.units] ** 2 + (
        share_error * found
    ) ** 2
    # A belief that is plainly contradicted was less certain than it was taken to be.
    variance = max(variance, (found - mean) ** 2 - noise)
    weight = variance / (variance + noise)
    return mean + weight * (found - mean), (1 - weight) * variance


@helper
def update_capacity(ledger: Row) -> None:
    """Weigh the configured or typical capacity against what energy and SOC have shown."""
    is_configured = ledger.configured_kwh > 0
    mean = (ledger.configured_kwh if is_configured else TYPICAL_CAPACITY_KWH) / 100
    variance = (mean * (_CONFIGURED_ERROR if is_configured else _TYPICAL_ERROR)) ** 2
    mean, variance = _weigh(mean, variance, ledger.fits[SOC_CHARGING], _ROUND_TRIP, _ROUND_TRIP_ERROR)
    mean, variance = _weigh(mean, variance, ledger.fits[SOC_IN_USE], 1.0, 0.0)
    ledger.kwh_per_pct, ledger.capacity_error = mean, math.sqrt(variance / mean**2 + LEAST_CAPACITY_ERROR**2)


@helper
def trusts_counter(ledger: Row) -> bool:
    """Whether the energy counter has kept pace with the samples of power."""
    fit = ledger.fits[COUNTER_IN_USE]
    noise = math.sqrt(fit[FIT.kwh_variance] + fit[FIT.unit_variance])
    return abs(fit[FIT.units] - fit[FIT.kwh]) <= 3 * noise + _COUNTER_TOLERANCE * abs(fit[FIT.kwh])


@helper
def learn_rates(ledger: Row, km: float, hours: float, kwh: float, is_regenerating: bool) -> None:
    """Add a reading of a trip."""
    kept = 0.9 if ledger.trip_kwh > _MEMORY_KWH else 1.0
    ledger.trip_km, ledger.trip_hours = kept * ledger.trip_km + km, kept * ledger.trip_hours + hours
    ledger.trip_kwh = kept * ledger.trip_kwh + kwh
    ledger.trip_regenerated_kwh = kept * ledger.trip_regenerated_kwh - kwh * is_regenerating
    # The first kWh counts as flat road, so that one stop is not taken for the rule.
    ledger.regenerated_share = ledger.trip_regenerated_kwh / (max(ledger.trip_kwh, 0) + 1)


@helper
def usual_kwh_per_km(ledger: Row) -> float:
    """Over the vehicle's recent trips."""
    kwh = max(ledger.trip_kwh, 0) if ledger.trip_km else 0.0
    return (kwh + _TYPICAL_KWH_PER_KM * _TYPICAL_KM) / (ledger.trip_km + _TYPICAL_KM)


@helper
def usual_pace(ledger: Row) -> tuple[float, float]:
    """Its mean speed in trips; and, only for a vehicle with no sign of distance, its mean power."""
    hours = max(ledger.trip_hours, np.finfo(np.float64).eps)
    return ledger.trip_km / hours, 0.0 if ledger.trip_km else max(ledger.trip_kwh, 0) / hours

"""Stopping a run that could use only a small share of its records, or of a signal's values."""

from collections import Counter
from collections.abc import Sequence

from wattline.errors import WattlineError
from wattline.features.audit import unit_problems
from wattline.schemas.rejections import Rejection
from wattline.telemetry.cleaning import Quality

_LEAST_USED = 0.25
"""Of the records that hold a signal. Chosen so that a damaged file is still read, and a misread one is not."""
_ENOUGH = 20
"""Chosen so that a handful of bad records or values stops nothing."""
_ESSENTIAL = ("power_kw", "pack_voltage_v", "pack_current_a", "energy_kwh", "soc_pct", "speed_kmh", "odometer_km")
"""Energy and distance come from these."""
_CURES = {
    "bad_time": "Check layout.time, layout.date and layout.time_format.",
    "future_time": "Check layout.time, and its unit.",
    "wild_time": "Check layout.time, and its unit.",
    "no_vehicle": "Check layout.vehicle_id.",
    "too_many_vehicles": "Check layout.vehicle_id, or raise fleet.max_vehicles.",
    "malformed": "Check that every line has the columns of the header.",
}


def record_problems(quality: Quality, examples: Sequence[Rejection]) -> list[str]:
    """Find why a run's totals would be far too small.

    Args:
        quality: The counts of its records and values.
        examples: Some of its rejections. One of the commonest reason is quoted.

    Returns:
        A sentence for each problem, with its cure.
    """
    found, by_signal = [], quality.by_signal()
    # A bus that is switched off may send empty records for most of the day.
    rejected = Counter({reason: count for reason, count in quality.rejected.items() if reason != "no_signal"})
    total = quality.used + rejected.total()
    if rejected.total() > _ENOUGH and quality.used < _LEAST_USED * total:
        [(reason, count)] = rejected.most_common(1)
        quotes = [
            f" One is {one.source}, line {one.position}: {one.detail}." for one in examples if one.reason == reason
        ]
        found.append(
            f"only {quality.used:,} of {total:,} records could be used, and {count:,} are rejected as {reason}."
            f"{''.join(quotes[:1])} {_CURES.get(reason, '')}".strip()
        )
    # Other sensors may read nonsense whenever the bus is off, so nearly all their values must be impossible.
    judged = [
        name for name, own in by_signal.items() if name in _ESSENTIAL or own["impossible"] > _ENOUGH * own["good"]
    ]
    found += [f"{one} If a value means no reading, list it in `missing`." for one in unit_problems(quality, (*judged,))]
    return found + [
        f"{own['unreadable']:,} of its values of {name} are not numbers, and only {own['good']:,} can be used. "
        "Check its column under [layout.signals], and layout.decimal."
        for name, own in by_signal.items()
        if name in _ESSENTIAL and own["unreadable"] > _ENOUGH and own["good"] < _LEAST_USED * own["unreadable"]
    ]


def check_records(quality: Quality, examples: Sequence[Rejection], subject: str) -> None:
    """Raise the first of the `record_problems` for `quality` and `examples` as a `WattlineError` about `subject`."""
    for problem in record_problems(quality, examples):
        raise WattlineError(f"{subject}: {problem}")

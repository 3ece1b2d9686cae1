"""What the checks of a recording's signals have found, in words and figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.features import checks
from wattline.telemetry.cleaning import Quality

_SPEED_UNITS = {"m/s": 1 / 3.6, "mph": 1 / 1.609344}
_VITAL = ("power_kw", "pack_voltage_v", "pack_current_a", "speed_kmh")


class Audit:
    """Every vehicle's sums at one moment, from the rows of `checks.STATE`."""

    def __init__(self, states: Array) -> None:
        self._sums = states["whole"] + states["pending"]

    def sums(self, slot: int | None = None) -> dict[str, float]:
        """The sums of the vehicle in this slot, or of all, by name."""
        rows = self._sums if slot is None else self._sums[slot : slot + 1]
        return dict(zip(checks.SUMS, rows.sum(axis=0).tolist(), strict=True))

    def check(self, quality: Quality, subject: str) -> None:
        """Raise `WattlineError`, naming the `subject`, if the whole fleet's results are sure to be wrong."""
        for problem in unit_problems(quality, _VITAL) + problems(self.sums()):
            raise WattlineError(f"{subject}: {problem}")

    def suspects(self, vehicles: list[str | None]) -> dict[str, list[str]]:
        """The problems of each vehicle that has any. `vehicles` gives each slot's id."""
        found = {vehicle: problems(self.sums(slot)) for slot, vehicle in enumerate(vehicles) if vehicle}
        return {vehicle: own for vehicle, own in found.items() if own}


def verdicts(sums: Mapping[str, float]) -> dict[str, Any]:
    """What each check makes of these sums, with None where they cannot tell."""
    values = [sums[name] for name in checks.SUMS]
    (sign, by_soc), (ratio, by_odometer) = checks.sign_of_power(values), checks.speed_over_distance(values)
    capacity_kwh = checks.implied_capacity_kwh(values)
    return {
        "discharge_is_positive": sign > 0 if sign else None,
        "sign_judged_by": ("SOC" if by_soc else "acceleration") if sign else None,
        "speed_over_distance": None if np.isnan(ratio) else ratio,
        "speed_judged_by": None if np.isnan(ratio) else "the odometer" if by_odometer else "positions",
        "implied_capacity_kwh": None if np.isnan(capacity_kwh) else capacity_kwh,
    }


def problems(sums: dict[str, float]) -> list[str]:
    """A sentence, with its cure, for each check that these sums fail."""
    found, verdict = [], verdicts(sums)
    if verdict["discharge_is_positive"] is False:
        found.append(
            f"going by {verdict['sign_judged_by']}, the sign of power is reversed: discharge must be positive. Under "
            '[layout.signals], set pack_current_a = { column = "...", sign = -1 }, or likewise for power_kw.'
        )
    if (ratio := verdict["speed_over_distance"]) and not checks.SPEED_RATIO[0] < ratio < checks.SPEED_RATIO[1]:
        unit = next((name for name, share in _SPEED_UNITS.items() if abs(ratio / share - 1) < 0.15), None)
        cure = f'unit = "{unit}"' if unit else f"scale = {1 / ratio:.2g}"
        found.append(
            f"speed adds up to {ratio:.2f} times the distance by {verdict['speed_judged_by']}, so one of them has "
            f'the wrong unit. If it is speed, set speed_kmh = {{ column = "...", {cure} }} under [layout.signals].'
        )
    if (capacity_kwh := verdict["implied_capacity_kwh"]) and not checks.CAPACITY_KWH[
        0
    ] < capacity_kwh < checks.CAPACITY_KWH[1]:
        found.append(
            f"energy against SOC implies a battery of {capacity_kwh:.3g} kWh, so power, voltage, current or SOC "
            "has the wrong unit. Give it under [layout.signals]."
        )
    return found


def unit_problems(quality: Quality, signals: tuple[str, ...]) -> list[str]:
    """A sentence for each of these `signals` whose values are mostly impossible."""
    return [
        f"{counts['impossible']:,} of its values of {name} are impossible, and only {counts['good']:,} are not. "
        "Give its unit under [layout.signals]."
        for name, counts in quality.by_signal().items()
        # A pack that is switched off reads 0 V, and may be off for most of the day.
        if name in signals and counts["impossible"] > max(counts["good"] * (20 if name == "pack_voltage_v" else 1), 20)
    ]

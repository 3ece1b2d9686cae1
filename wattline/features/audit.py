"""Checking a vehicle's signals against one another, for a wrong sign or unit, and for what its gaps hide."""

from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.features.frame import INDEX, Frame
from wattline.state.kernels import kernel
from wattline.state.rows import Field, RowType
from wattline.state.tables import VehicleTable
from wattline.telemetry.cleaning import Quality
from wattline.telemetry.signals import LATITUDE, LONGITUDE, METRES_PER_DEGREE, POWER

LEAST_CHARGE_PCT = 2.5
_SPEED_KMH, _SPEED, _ACCEL, _ODOMETER, _SOC = (
    INDEX[name] for name in ("speed_kmh", "speed_ms", "speed_change_ms2", "odometer_km", "soc_pct")
)
_SUMS = (
    *(
        "covered_s",
        "gaps",
        "gap_s",
        "gap_km",
        "long_gap_km",
        "gap_charges",
        "odometer_km",
        "odometer_falls",
        "speed_km",
    ),
    *("fix_km", "fix_speed_km", "soc_agreeing_pct", "soc_opposing_pct", "soc_kwh"),
    *("n", "x", "y", "xx", "yy", "xy"),
)
_STATE = RowType(
    *map(Field, _SUMS),
    Field("time odometer soc latitude longitude", default=np.nan),
    Field("km kwh fix_run_km odometer_at"),
    Field("gap_odometer gap_soc", "?"),
)
_ENOUGH_KM, _ENOUGH_PCT, _ENOUGH_ROWS = 3.0, 5.0, 120
_LONG_GAP_S = 60.0
_SPEED_UNITS = {"m/s": 1 / 3.6, "mph": 1 / 1.609344}
_VITAL = ("power_kw", "pack_voltage_v", "pack_current_a", "speed_kmh")


class Audit:
    def __init__(self) -> None:
        self._table = VehicleTable(_STATE)

    def add(self, frame: Frame) -> None:
        self._table.reserve(frame.slot.max(initial=-1) + 1)
        _tally(self._table.rows, frame.slot, frame.time, frame.dt, frame.late, frame.matrix)

    def sums(self, slot: int | None = None) -> dict[str, float]:
        """Of one vehicle, or of all."""
        rows = self._table.rows if slot is None else self._table.rows[slot : slot + 1]
        return {name: float(rows[name].sum()) for name in _SUMS}

    def check(self, quality: Quality, subject: str) -> None:
        """Refuse to go on with results that are sure to be wrong."""
        for problem in problems(self.sums()) + unit_problems(quality, _VITAL):
            raise WattlineError(f"{subject}: {problem}")

    def suspects(self, vehicles: list[str | None]) -> dict[str, list[str]]:
        """The vehicles that have problems of their own."""
        found = {vehicle: problems(self.sums(slot)) for slot, vehicle in enumerate(vehicles) if vehicle}
        return {vehicle: own for vehicle, own in found.items() if own}


def verdicts(sums: dict[str, float]) -> dict[str, Any]:
    """None where the recording cannot tell."""
    agreeing, opposing = sums["soc_agreeing_pct"], sums["soc_opposing_pct"]
    sign, sign_by = None, None
    spread = (sums["n"] * sums["xx"] - sums["x"] ** 2) * (sums["n"] * sums["yy"] - sums["y"] ** 2)
    correlation = (sums["n"] * sums["xy"] - sums["x"] * sums["y"]) / spread**0.5 if spread > 0 else 0
    if max(agreeing, opposing) >= max(_ENOUGH_PCT, 3 * min(agreeing, opposing)):
        sign, sign_by = agreeing > opposing, "SOC"
    elif sums["n"] >= _ENOUGH_ROWS and abs(correlation) > 0.4:
        sign, sign_by = correlation > 0, "acceleration"
    by, true_km, speed_km = "the odometer", sums["odometer_km"], sums["speed_km"]
    if true_km < _ENOUGH_KM:
        by, true_km, speed_km = "positions", sums["fix_km"], sums["fix_speed_km"]
    ratio = speed_km / true_km if true_km >= _ENOUGH_KM and speed_km else None
    return {
        "discharge_is_positive": sign,
        "sign_judged_by": sign_by,
        "speed_over_distance": ratio,
        "speed_judged_by": by if ratio else None,
        "implied_capacity_kwh": 100 * sums["soc_kwh"] / agreeing if sign_by == "SOC" and sign else None,
    }


def problems(sums: dict[str, float]) -> list[str]:
    found, verdict = [], verdicts(sums)
    if verdict["discharge_is_positive"] is False:
        found.append(
            f"going by {verdict['sign_judged_by']}, the sign of power is reversed: discharge must be positive. Under "
            '[layout.signals], set pack_current_a = { column = "...", sign = -1 }, or likewise for power_kw.'
        )
    if (ratio := verdict["speed_over_distance"]) and not 0.7 < ratio < 1.4:
        unit = next((name for name, share in _SPEED_UNITS.items() if abs(ratio / share - 1) < 0.15), None)
        cure = f'unit = "{unit}"' if unit else f"scale = {1 / ratio:.2g}"
        found.append(
            f"speed adds up to {ratio:.2f} times the distance by {verdict['speed_judged_by']}, so one of them has "
            f'the wrong unit. If it is speed, set speed_kmh = {{ column = "...", {cure} }} under [layout.signals].'
        )
    if (capacity_kwh := verdict["implied_capacity_kwh"]) and not 5 < capacity_kwh < 2500:
        found.append(
            f"energy against SOC implies a battery of {capacity_kwh:.3g} kWh, so power, voltage, current or SOC "
            "has the wrong unit. Give it under [layout.signals]."
        )
    return found


def unit_problems(quality: Quality, signals: tuple[str, ...]) -> list[str]:
    return [
        f"{counts['impossible']:,} of its values of {name} are impossible, and only {counts['good']:,} are not. "
        "Give its unit under [layout.signals]."
        for name, counts in quality.by_signal().items()
        # A pack that is switched off reads 0 V, and may be off for most of the day.
        if name in signals and counts["impossible"] > max(counts["good"] * (20 if name == "pack_voltage_v" else 1), 20)
    ]


@kernel
def _tally(states: Array, slots: Array, time: Array, dt: Array, late: Array, matrix: Array) -> None:
    for row in range(len(slots)):
        state, now, step_s = states[slots[row]], matrix[row], dt[row]
        if late[row]:
            continue
        missed_s, state.time = time[row] - step_s - state.time, time[row]
        if missed_s > 0:
            state.gaps, state.gap_s = state.gaps + 1, state.gap_s + missed_s
            state.gap_odometer = state.gap_soc = True
            state.latitude = np.nan
        state.covered_s += step_s
        km = abs(now[_SPEED_KMH]) * step_s / 3600
        state.km, state.fix_run_km, state.kwh = (
            state.km + km,
            state.fix_run_km + km,
            state.kwh + now[POWER] * step_s / 3600,
        )

        if not np.isnan(now[_ODOMETER]):
            rise_km = now[_ODOMETER] - state.odometer
            state.odometer_falls += rise_km < 0
            if state.gap_odometer and 0 < rise_km < 2000:
                state.gap_km += rise_km
                state.long_gap_km += rise_km * (time[row] - state.odometer_at > _LONG_GAP_S)
            elif not state.gap_odometer and abs(rise_km) < 20 and not np.isnan(state.km):
                state.odometer_km, state.speed_km = state.odometer_km + rise_km, state.speed_km + state.km
            state.odometer, state.km, state.gap_odometer = now[_ODOMETER], 0.0, False
            state.odometer_at = time[row]

        if not np.isnan(now[_SOC]) and (state.gap_soc or now[_SOC] != state.soc):
            fall_pct = state.soc - now[_SOC]
            if state.gap_soc:
                state.gap_charges += fall_pct <= -LEAST_CHARGE_PCT
            elif abs(fall_pct) < 10 and fall_pct * state.kwh > 0:
                state.soc_agreeing_pct, state.soc_kwh = (
                    state.soc_agreeing_pct + abs(fall_pct),
                    state.soc_kwh + abs(state.kwh),
                )
            elif abs(fall_pct) < 10 and fall_pct * state.kwh < 0:
                state.soc_opposing_pct += abs(fall_pct)
            state.soc, state.kwh, state.gap_soc = now[_SOC], 0.0, False

        # Over about 100 m at a time, so that a receiver's wander adds little and a bend takes little away.
        east = (now[LONGITUDE] - state.longitude) * np.cos(np.radians(now[LATITUDE]))
        apart_km = np.hypot(now[LATITUDE] - state.latitude, east) * METRES_PER_DEGREE / 1000
        if 0.1 < apart_km < 1 and state.fix_run_km > 0:
            state.fix_km, state.fix_speed_km = state.fix_km + apart_km, state.fix_speed_km + state.fix_run_km
        if not apart_km <= 0.1:
            state.latitude, state.longitude, state.fix_run_km = now[LATITUDE], now[LONGITUDE], 0.0

        x, y = now[_SPEED] * now[_ACCEL], now[POWER]
        if not np.isnan(x + y) and now[_SPEED] > 0:
            state.n, state.x, state.y = state.n + 1, state.x + x, state.y + y
            state.xx, state.yy, state.xy = state.xx + x * x, state.yy + y * y, state.xy + x * y

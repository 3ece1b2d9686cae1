"""A seeded fleet on a line like Jinan's Route 49: 13.5 km, 29 stops, hills, and 5 Hz CAN records.

It is deliberately richer than Wattline's own physics: passengers change the mass, the motor has an
efficiency map, regeneration fades at low speed and on a full battery, a heat pump warms a cabin that
loses heat at every open door, a compressor cycles, and the pack sags under load.

The terrain, the timetable and the figures for the vehicle, the driver and the sensors are chosen to be plausible for
a 12 m city bus. They are not measurements of that route or of any bus.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.state.kernels import kernel
from wattline.telemetry.records import Records
from wattline.telemetry.signals import COLUMN, METRES_PER_DEGREE, ROUTE

ZONE = "Asia/Shanghai"
HZ = 5
MAX_BUSES = 30
"""Chosen so that, at one departure in ten minutes, every bus has left by mid-morning."""
LENGTH_M = 13_500.0
STOPS = 29

FaultKind = Literal[
    "dragging_brake",
    "stuck_heater",
    "current_bias",
    "frozen_torque",
    "power_blank",
    "outage",
    "cold_snap",
    "dead_charger",
]

_DT = 1 / HZ
_ORIGIN = (36.66, 116.95)
"""The western terminus: a point in Jinan."""
_FIRST_DEPARTURE_S = 5 * 3600 + 25 * 60
_HEADWAY_S = 600
_LAYOVER_S = 480.0
_RATIO, _WHEEL_M = 6.2, 0.48
"""The final drive's ratio, and the wheels' radius."""
CAPACITY_KWH = 300.0
_STATE = ("place_m", "speed", "accel", "force", "power", "heating", "cabin", "soc", "passengers", "plugged")
_PLACE, _SPEED, _ACCEL, _FORCE, _POWER, _HEATING, _CABIN, _SOC, _PASSENGERS, _PLUGGED = range(len(_STATE))


@dataclass(frozen=True)
class Fault:
    """A fault to inject into a simulation: its kind, the bus and day that it affects, when, and how large it is."""

    kind: FaultKind
    bus: int = 1
    """Counted from 1, as the days are."""
    day: int = 1
    after_s: float = 0
    """From the start of that day's service."""
    lasting_s: float = math.inf
    size: float = 1
    """1 is 1.5 kN of drag, a 12 kW heater, a current that reads 20% high, 15 K of cold, or no power to charge."""

    def applies_to(self, bus: int, day: int) -> bool:
        """Return whether the fault affects this `bus` on this `day`, both counted from 1.

        A cold snap affects every bus for whole days: its first, and as many more as it lasts.
        """
        if self.kind == "cold_snap":
            return 0 <= (day - self.day) * 86_400 < self.lasting_s
        return (self.bus, self.day) == (bus, day)

    @classmethod
    def parse(cls, text: str) -> "Fault":
        """Return the fault whose fields are in `text`, in order and joined by colons.

        >>> Fault.parse("stuck_heater:2:1:600")
        Fault(kind='stuck_heater', bus=2, day=1, after_s=600.0, lasting_s=inf, size=1)
        """
        try:
            return msgspec.convert(
                dict(zip(cls.__dataclass_fields__, text.split(":"), strict=False)), cls, strict=False
            )
        except msgspec.ValidationError as error:
            raise WattlineError(f"--fault {text}: {error}. The kinds are {', '.join(get_args(FaultKind))}.") from None


@dataclass(frozen=True)
class Simulation:
    """A simulated fleet. Iterating over it yields the records of each bus on each day.

    Args:
        buses: How many, up to `MAX_BUSES`.
        days: How many days in a row.
        hours: The hours of service each day, up to 18, before a bus goes on charge.
        seed: The same seed gives the same records.
        first_day: The first day's local date.
        faults: The faults to inject.
        charge_s: How long a bus stays plugged in after its service.
    """

    buses: int = 3
    days: int = 1
    hours: float = 2
    """Of service each day, before the bus goes on charge."""
    seed: int = 0
    first_day: date = date(2023, 12, 4)
    faults: Sequence[Fault] = ()
    charge_s: float = 1200

    def __post_init__(self) -> None:
        if not (1 <= self.buses <= MAX_BUSES and self.days >= 1 and 0 < self.hours <= 18 and self.seed >= 0):
            raise WattlineError(f"Simulate 1 to {MAX_BUSES} buses, for 1 day or more of up to 18 hours.")
        for fault in self.faults:
            if not (1 <= fault.bus <= self.buses and 1 <= fault.day <= self.days):
                raise WattlineError(f"The fault {fault.kind} names a bus or a day that is not simulated.")

    def __iter__(self) -> Iterator[Records]:
        for day in range(1, self.days + 1):
            for bus in range(1, self.buses + 1):
                yield self.bus_day(bus, day)

    def bus_day(self, bus: int, day: int, soc_pct: float = 92) -> Records:
        """Return the records of one `bus` on one `day`, both counted from 1, starting with this `soc_pct`."""
        random = np.random.default_rng([self.seed, bus, day])
        build = np.random.default_rng([self.seed, bus])
        service = int(self.hours * 3600 * HZ)
        elapsed_s = np.arange(service + int(self.charge_s + 600) * HZ) / HZ
        clock_s = _FIRST_DEPARTURE_S + (bus - 1) * _HEADWAY_S + elapsed_s
        midnight = datetime.combine(self.first_day, datetime.min.time(), ZoneInfo(ZONE)).timestamp()
        ambient_c = self.mean_temp_c(day) - 4 * np.cos((clock_s / 3600 - 4) * np.pi / 12)

        def fault(kind: FaultKind) -> Array:
            size = np.zeros(len(elapsed_s))
            for one in self.faults:
                if one.kind == kind and one.applies_to(bus, day):
                    size[(elapsed_s >= one.after_s) & (elapsed_s < one.after_s + one.lasting_s)] = one.size
            return size

        crowding = 0.4 + sum(np.exp(-(((clock_s / 3600 - peak) / 1.2) ** 2)) for peak in (7.3, 17))
        truth = np.zeros((len(elapsed_s), len(_STATE)))
        draws = random.random((len(elapsed_s), 3))
        traits = np.array(
            [build.normal(12_500, 150), build.normal(0.0085, 0.0004), random.uniform(0.8, 1.15), soc_pct, self.charge_s]
        )
        conditions = np.array(
            [ambient_c, crowding, 1500 * fault("dragging_brake"), 12 * fault("stuck_heater"), fault("dead_charger")]
        ).T.copy()
        _drive(_stops_m(), _grade(np.arange(0, LENGTH_M + 20, 10)), traits, conditions, draws, service, truth)

        signals = _sense(dict(zip(_STATE, truth.T, strict=True)), ambient_c, 40_000.0 * bus + 250 * day, random)
        signals["pack_current_a"] *= 1 + 0.2 * fault("current_bias")
        signals["pack_current_a"][fault("power_blank") > 0] = np.nan
        frozen = np.flatnonzero(fault("frozen_torque"))
        signals["motor_torque_nm"][frozen] = signals["motor_torque_nm"][frozen[:1]]

        time = (midnight + (day - 1) * 86_400 + clock_s).round(1)
        vehicle = np.array([f"bus-{bus:02}"], object).repeat(len(time))
        records = Records.build(vehicle, time, "simulator", np.arange(len(time)))
        for name, values in signals.items():
            records.values[:, COLUMN[name]] = values
        records.values[:service, ROUTE] = records.labels.key("49")
        return records[fault("outage") == 0]

    def mean_temp_c(self, day: int) -> float:
        """Return the mean ambient temperature on `day`, counted from 1, with any cold snap."""
        snap_k = sum(15 * one.size for one in self.faults if one.kind == "cold_snap" and one.applies_to(0, day))
        return float(np.random.default_rng([self.seed, 0, day]).normal(2, 3)) - snap_k


def _stops_m() -> Array:
    stops = np.linspace(0, LENGTH_M, STOPS)
    stops[1:-1] += 90 * np.sin(np.arange(1, STOPS - 1) * 2.4)
    return stops


def height_m(place_m: Array) -> Array:
    """Return the road's true altitude at `place_m` along the line from its western terminus."""
    return 60 + 22 * np.sin(place_m / 1500) + 8 * np.sin(place_m / 370 + 1) + place_m / 600


def _grade(place_m: Array) -> Array:
    return height_m(place_m + 0.5) - height_m(place_m - 0.5)


def _position_m(place_m: Array) -> tuple[Array, Array, Array]:
    """East, north and the bearing in degrees, along a road that winds eastwards."""
    marks = np.arange(0, LENGTH_M + 20, 10)
    bearing = np.pi / 2 + 0.7 * np.sin(marks / 1300) + 0.4 * np.sin(marks / 450 + 2)
    rows = (10 * np.sin(bearing).cumsum(), 10 * np.cos(bearing).cumsum(), np.degrees(bearing))
    east, north, degrees = (np.interp(place_m, marks, row) for row in rows)
    return east, north, degrees


@kernel
def _drive(
    stops: Array, grades: Array, traits: Array, conditions: Array, draws: Array, service: int, truth: Array
) -> None:
    empty_kg, rolling, aggressiveness = traits[0], traits[1], traits[2]
    place = speed = accel = passengers = air = plugged_s = 0.0
    stop, direction, wait_s, cruise, target = 0, 1, 30.0, 10.0, 0.0
    cabin, soc, compressing, at_stop, arrived = conditions[0, 0] + 8, traits[3], False, True, True
    for step in range(len(truth)):
        ambient, crowding, drag_n, stuck_kw = (
            conditions[step, 0],
            conditions[step, 1],
            conditions[step, 2],
            conditions[step, 3],
        )
        off_duty = step >= service

        # The driver: wait, choose the next halt (a stop, or a red light before it), and drive there.
        wanted = 0.0
        if arrived:
            wait_s -= _DT
            if wait_s <= 0 and not off_duty:
                if at_stop:
                    direction = 1 if stop == 0 else -1 if stop == STOPS - 1 else direction
                    stop += direction
                at_stop = not at_stop or draws[step, 0] > 0.3 + 0.2 * crowding
                target = stops[stop] if at_stop else place + (stops[stop] - place) * (0.3 + 0.4 * draws[step, 1])
                cruise, arrived = (9.5 + 4.5 * draws[step, 2]) * (1 - 0.15 * crowding), False
        else:
            left_m = (target - place) * direction
            braking = speed**2 / (2 * max(left_m, 0.05))
            wanted = min(aggressiveness * (1.1 - speed / 22), (cruise + math.sin(step / 47) - speed) / 3)
            if braking > 0.85 * aggressiveness or (accel < -0.45 and left_m < 80):
                wanted = -min(braking, 2.5)
            if left_m < 1.5 and speed < 0.6:
                arrived, speed, accel, wanted, wait_s = True, 0.0, 0.0, 0.0, 12 + 30 * draws[step, 0]
                if at_stop and stop in (0, STOPS - 1):
                    wait_s, passengers = _LAYOVER_S, 0.0
                elif at_stop:
                    passengers = min(
                        np.floor(passengers * (1 - 0.35 * draws[step, 1]) + 16 * crowding * draws[step, 2]),
                        80.0,
                    )
                    air += 0.04
        accel += min(max(wanted - accel, -1.5 * _DT), 1.0 * _DT)
        if speed + accel * _DT < 0:
            accel = -speed / _DT
        speed += accel * _DT
        place = min(max(place + direction * speed * _DT, 0.0), LENGTH_M)

        # The drivetrain.
        mass = empty_kg + 65 * passengers
        force = 0.0
        if speed > 0:
            grade = direction * grades[int(place / 10)]
            drag = 0.5 * 353 / (273 + ambient) * 5.6 * speed**2
            force = 1.06 * mass * accel + mass * 9.81 * (grade + rolling * (1 + speed / 45)) + drag + drag_n
        if force < 0:
            recoverable = min(speed / 3, 1.0) * min(max((98 - soc) / 5, 0.0), 1.0)
            air -= 1e-7 * force
            force = recoverable * max(force, -min(14_000.0, 110_000 / max(speed, 1.0)))
        shaft_kw = force * speed / 1000 * (1 / 0.96 if force > 0 else 0.96)
        losses_kw = 0.018 * (force / 1000) ** 2 + 0.12 * speed + 0.004 * speed**2.5 + 0.025 * abs(shaft_kw)

        # The cabin and the air system.
        heat_kw = 0.0 if plugged_s else min(max(0.55 * (19 - ambient) + 3 * (19 - cabin), -20.0), 26.0)
        heating_kw = max(heat_kw, 0.0) / min(max(2.3 + 0.07 * ambient, 1.0), 4.0) + stuck_kw
        leak = 0.42 + 0.012 * speed + (0.7 if arrived and at_stop and 0 < wait_s < 30 else 0.0)
        cabin += (heat_kw + stuck_kw + 0.09 * passengers - leak * (cabin - ambient)) * _DT / 700
        air += 0.0002 - (0.006 if compressing else 0.0)
        compressing = air > 0 if compressing else air > 1
        power = shaft_kw + losses_kw + heating_kw + max(-heat_kw, 0.0) / 2.6 + 1.6 + (3.0 if compressing else 0.0)
        is_plugged_in = False
        if off_duty and arrived:
            plugged_s += _DT
            is_plugged_in = 60 < plugged_s < 60 + traits[4]
            if is_plugged_in:
                power -= (2 + 120 * min((100 - soc) / 12, 1.0)) * max(1 - conditions[step, 4], 0.0)
        soc = min(max(soc - power * _DT / 36 / CAPACITY_KWH * (1.02 if power > 0 else 0.98), 1.0), 100.0)

        now = truth[step]
        now[_PLACE], now[_SPEED], now[_ACCEL], now[_FORCE] = place * direction, speed, accel, force
        now[_POWER], now[_HEATING], now[_CABIN] = power, heating_kw, cabin
        now[_SOC], now[_PASSENGERS], now[_PLUGGED] = soc, passengers, is_plugged_in


def _sense(
    truth: dict[str, Array], ambient_c: Array, odometer_km: float, random: np.random.Generator
) -> dict[str, Array]:
    """Turn the true state into sensor readings: noisy, quantised, and now and then invalid."""
    count, speed, power_kw = len(ambient_c), truth["speed"], truth["power"]
    moving = speed > 0

    def noise(size: float) -> Array:
        return random.normal(0, size, count)

    def slow_noise(size: float) -> Array:
        """An error that changes over half a minute, as a satellite receiver's does."""
        knots = np.arange(0, count + 150, 150)
        return np.interp(np.arange(count), knots, random.normal(0, size, len(knots)))

    resting_v, ohms = 560 + 0.8 * truth["soc"], 0.09 * np.exp(-ambient_c / 60)
    amps = (resting_v - np.sqrt(resting_v**2 - 4000 * ohms * power_kw)) / (2 * ohms)
    volts = resting_v - ohms * amps
    cell_c = 18 + ambient_c / 3 + np.minimum(np.cumsum(amps**2) * 2e-8, 12)
    place_m = np.abs(truth["place_m"])
    east, north, bearing = _position_m(place_m)
    signals = {
        "speed_kmh": (np.maximum(speed * 3.6 + noise(0.12), 0) * moving).round(1),
        "accel_ms2": (truth["accel"] + noise(0.03)).round(2),
        "motor_torque_nm": (
            (truth["force"] * _WHEEL_M / _RATIO * (1 + slow_noise(0.012)) + noise(12)) * moving
        ).round(),
        "motor_speed_rpm": ((speed / _WHEEL_M * _RATIO * 30 / np.pi + noise(3)) * moving).round(),
        "pack_voltage_v": (volts + noise(0.3)).round(1),
        "pack_current_a": (amps + noise(1.5)).round(1),
        "soc_pct": (truth["soc"] / 0.4).round() * 0.4,
        "odometer_km": (odometer_km + speed.cumsum() * _DT / 1000).round(1),
        "latitude": (_ORIGIN[0] + (north + slow_noise(4)) / METRES_PER_DEGREE).round(6),
        "longitude": (
            _ORIGIN[1] + (east + slow_noise(4)) / METRES_PER_DEGREE / math.cos(math.radians(_ORIGIN[0]))
        ).round(6),
        "altitude_m": (height_m(place_m) + slow_noise(1.5)).round(1),
        "heading_deg": ((bearing + 180 * np.signbit(truth["place_m"]) + noise(2)) % 360).round(),
        "cabin_temp_c": (truth["cabin"] + slow_noise(0.2)).round(1),
        "ambient_temp_c": (2 * (ambient_c + slow_noise(0.3))).round() / 2,
        "heating_kw": truth["heating"].round(1),
        "passengers": truth["passengers"],
        "max_cell_voltage_v": (volts / 180 + 0.012).round(3),
        "min_cell_voltage_v": (volts / 180 - 0.015).round(3),
        "max_cell_temp_c": (cell_c + 2).round(),
        "min_cell_temp_c": (cell_c - 2).round(),
        "controller_voltage_v": (volts - 0.004 * amps + noise(0.4)).round(1),
        "controller_current_a": ((amps - 1000 * (truth["heating"] + 1.6) / volts + noise(2)) * moving).round(1),
        "charging": (((power_kw < 0) & ~moving) | (truth["plugged"] > 0)).astype(float),
    }
    no_fix = slow_noise(1) > 2.3
    signals["latitude"][no_fix] = signals["longitude"][no_fix] = 0
    signals["altitude_m"][no_fix] = np.nan
    signals["pack_voltage_v"][random.random(count) < 2e-4] = 6553.5
    return signals

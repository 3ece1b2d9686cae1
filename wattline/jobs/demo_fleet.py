"""The live demo's fleet: its model, roster and settings, and a feed that catches up and then keeps to the clock."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wattline.config import Fleet, Settings, load_settings
from wattline.io.csv_files import write_csv
from wattline.io.times import as_stamp
from wattline.io.writing import Destination
from wattline.jobs.demo import TRAINING_WEEK
from wattline.jobs.refreshing import train_into
from wattline.models.training import Options
from wattline.producers.sender import Sender
from wattline.producers.simulator import CAPACITY_KWH, HZ, ZONE, Fault, Simulation
from wattline.telemetry.records import Records

SETTINGS, MODEL = "wattline.toml", "model"
_ROSTER, _START = "roster.csv", "start.txt"
_KMH = 15
"""About the simulated line's speed, with its layovers."""
_LASTS_H = 6
_BACKLOG_STEP_S = 300
"""The past is sent in slices this long, so that no bus runs far ahead of the others."""


class _Bus(NamedTuple):
    """Times are hours from the demo's start."""

    left_h: float
    back_h: float
    soc_pct: float
    leaves_h: float
    next_km: float


_BUSES = (
    _Bus(-2.0, 5.0, 98, 12, 140),
    _Bus(-2.5, 3.0, 98, 10, 120),
    _Bus(-1.5, 5.5, 48, 13, 130),
    _Bus(-1.0, 2.0, 92, 11, 260),
    _Bus(-2.0, -0.5, 50, 3, 130),
    _Bus(-1.8, -0.3, 45, 6, 140),
    _Bus(-1.2, 0.5, 70, 8, 150),
)
_FAULTS = (Fault("stuck_heater", bus=2, day=8, after_s=3600), Fault("dead_charger", bus=5, day=8))
"""So that there is something to see. Bus 3 also left with too little, and bus 4's next block is too long."""


def set_up(folder: Path) -> None:
    """Write the demo's model, roster and settings in `folder`, for a start now, unless it has them."""
    if (folder / _START).exists():
        return
    destination = Destination(folder, "demo")
    destination.check([SETTINGS, _ROSTER, _START])
    train_into(folder / MODEL, TRAINING_WEEK, Settings(fleet=Fleet(timezone=ZONE)), Options(), force=True)
    start = time.time() // 60 * 60
    lines = [f'fleet.timezone = "{ZONE}"', f'charging.roster = "{_ROSTER}"', "charging.max_charge_kw = 130"]
    lines += ["schedule.site_limit_kw = 300"]
    duties = []
    for number, bus in enumerate(_BUSES, 1):
        name = f"bus-{number:02}"
        lines.append(f"fleet.vehicles.{name}.capacity_kwh = {CAPACITY_KWH}")
        blocks = ("A", bus.left_h, bus.back_h), ("B", bus.leaves_h, bus.leaves_h + bus.next_km / _KMH)
        for letter, first_h, last_h in blocks:
            times = (as_stamp(start + 3600 * hours) for hours in (first_h, last_h))
            duties.append((name, f"49-{number}{letter}", *times, round(_KMH * (last_h - first_h)), "49"))
    with destination.staged() as new:
        write_csv(new / _ROSTER, ["bus", "block", "departure", "arrival", "distance_km", "route"], duties)
        (new / SETTINGS).write_text("\n".join(lines) + "\n", encoding="utf-8")
        (new / _START).write_text(f"{start:.0f}\n", encoding="utf-8")


def drive(folder: Path, broker: str | None) -> None:
    """Send the telemetry of the fleet that was set up in `folder` to `broker`, until its day is over."""
    settings, start = load_settings(folder / SETTINGS).with_broker(broker), float((folder / _START).read_text())
    Sender(settings, None).send(_as_it_happens(Records.concat(_days(start)).in_time_order()))


def _days(start: float) -> Iterator[Records]:
    for number, bus in enumerate(_BUSES, 1):
        hours = bus.back_h - bus.left_h
        simulation = Simulation(len(_BUSES), 8, hours, faults=_FAULTS, charge_s=3600 * (_LASTS_H - bus.back_h))
        records = simulation.bus_day(number, simulation.days, bus.soc_pct)
        records = records[np.arange(0, len(records), HZ)]
        yield replace(records, time=(records.time - records.time[0]).round() + start + 3600 * bus.left_h)


def _as_it_happens(records: Records) -> Iterator[Records]:
    sent = 0
    while sent < len(records):
        time.sleep(max(records.time[sent] + 1 - time.time(), 0))
        due = int(np.searchsorted(records.time, min(records.time[sent] + _BACKLOG_STEP_S, time.time())))
        yield records[sent:due]
        sent = due

"""The demo: a simulated week to train on, and a later morning that ends with the night's charging plan."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from wattline.config import Settings, Vehicle
from wattline.io.csv_files import write_csv
from wattline.io.writing import Destination
from wattline.jobs import scheduling
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.refreshing import train_into
from wattline.jobs.replaying import destination, replay
from wattline.models.training import Options
from wattline.producers.simulator import CAPACITY_KWH, ZONE, Fault, Simulation
from wattline.sinks import Sink
from wattline.sinks.replay_summary import ReplaySummary

TRAINING_WEEK = Simulation(buses=2, days=7, hours=1.5)
_ROSTER = "roster.csv"
_FAULTS = (
    Fault("stuck_heater", bus=2, day=8, after_s=3600, lasting_s=3600),
    Fault("power_blank", bus=3, day=8, after_s=1500, lasting_s=300),
)
"""Chosen so that the report shows a drift alarm, and energy estimated while a meter is blank."""
_TOMORROW = ((120, "12:30"), (160, "15:00"), (90, "11:00"), (250, "20:00"))
"""Each bus's kilometres and return. The last is more than a battery holds."""


def demo(
    out: Path, settings: Settings, progress: Progress = QUIET, sinks: Sequence[Sink] = ()
) -> tuple[ReplaySummary, dict[str, Any]]:
    """Train on a simulated week, replay a later morning against the next day's roster, and plan the night.

    Args:
        out: The folder for the roster, the bundle and the replay's files, which take their places together.
        settings: The simulated fleet's zone, vehicles and duties replace any in these.
        progress: Told how far it has got.
        sinks: Each is given the replay's rows.

    Returns:
        What the report shows, and the contents of `summary.json`.
    """
    results, roster = destination(out, [settings.fleet.weather]), Destination(out, "demo")
    roster.check([_ROSTER])
    scheduling.destination(out, settings.files())
    fleet = Simulation(buses=len(_TOMORROW), days=8, hours=2.75, faults=_FAULTS)
    buses = [f"bus-{number:02}" for number in range(1, fleet.buses + 1)]
    tomorrow = fleet.first_day + timedelta(fleet.days)
    duties = [
        (bus, f"49-{number}", tomorrow, f"05:{15 + 10 * number}", arrival, km, "49")
        for number, (bus, (km, arrival)) in enumerate(zip(buses, _TOMORROW, strict=True), 1)
    ]
    own = {"timezone": ZONE, "vehicles": dict.fromkeys(buses, Vehicle(capacity_kwh=CAPACITY_KWH))}
    settings = settings.model_copy(update={"fleet": settings.fleet.model_copy(update=own)})
    morning = (fleet.bus_day(bus, fleet.days) for bus in range(1, fleet.buses + 1))
    with roster.staged() as new:
        write_csv(new / _ROSTER, ["bus", "block", "date", "departure", "arrival", "distance_km", "route"], duties)
        settings = settings.with_duties(new / _ROSTER, None, None)
        bundle = train_into(out / "model", TRAINING_WEEK, settings, Options(), force=True, progress=progress).bundle
        replayed = replay(morning, bundle, settings, results, "A simulated morning on Route 49", progress, sinks)
    scheduling.schedule(out, settings, out)
    return replayed

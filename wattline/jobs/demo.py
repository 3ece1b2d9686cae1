"""The demo: a simulated week to train on, and a later morning that ends with the night's charging requests."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from wattline.config import Settings, Vehicle
from wattline.engine.outputs import Output
from wattline.errors import WattlineError
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.running import replay, train
from wattline.models.training import Options
from wattline.producers.simulator import CAPACITY_KWH, ZONE, Fault, Simulation
from wattline.report.digest import Digest
from wattline.report.files import check_folder, write_csv

_MARK = ".wattline-demo"
_FAULTS = (
    Fault("stuck_heater", bus=2, day=8, after_s=3600, lasting_s=3600),
    Fault("power_blank", bus=3, day=8, after_s=1500, lasting_s=300),
)
_TOMORROW = ((120, "12:30"), (160, "15:00"), (90, "11:00"), (250, "20:00"))
"""Each bus's kilometres and return. The last is more than a battery holds."""


def demo(
    out: Path, settings: Settings, progress: Progress = QUIET, on_output: Callable[[Output], None] | None = None
) -> tuple[Digest, dict[str, Any]]:
    check_folder(out)
    if not (out / _MARK).exists() and any((out / name).exists() for name in ("roster.csv", "model")):
        raise WattlineError(f"{out}: has a roster.csv or a model that the demo would overwrite. Choose another --out.")
    fleet = Simulation(buses=len(_TOMORROW), days=8, hours=2.75, faults=_FAULTS)
    buses = [f"bus-{number:02}" for number in range(1, fleet.buses + 1)]
    tomorrow = fleet.first_day + timedelta(fleet.days)
    duties = [
        (bus, f"49-{number}", tomorrow, f"05:{15 + 10 * number}", arrival, km, "49")
        for number, (bus, (km, arrival)) in enumerate(zip(buses, _TOMORROW, strict=True), 1)
    ]
    write_csv(out / "roster.csv", ["bus", "block", "date", "departure", "arrival", "distance_km", "route"], duties)
    (out / _MARK).touch()
    own = {"timezone": ZONE, "vehicles": dict.fromkeys(buses, Vehicle(capacity_kwh=CAPACITY_KWH))}
    settings = settings.model_copy(update={"fleet": settings.fleet.model_copy(update=own)})
    settings = settings.with_duties(out / "roster.csv", None, None)

    bundle = train(Simulation(buses=2, days=7, hours=1.5), settings, Options(), progress)
    bundle.save(out / "model")
    morning = (fleet.bus_day(bus, fleet.days) for bus in range(1, fleet.buses + 1))
    return replay(morning, bundle, settings, out, "A simulated morning on Route 49", progress, on_output)

"""False alarms on the simulator and on real recordings, and delay for faults put into real recordings."""

import os

import numpy as np
import pandas as pd

import wattline
from benchmarks import recordings
from wattline.jobs import replaying, training
from wattline.models.training import Options
from wattline.producers.simulator import Simulation

SIZES = (0.1, 0.2, 0.3, 0.5)
ONSETS = 20
TARGET_MIN = 60
BUSES, DAYS, HOURS = 10, 30, 16
SEED = int(os.environ.get("BENCH_DRIFT_SEED", 7))
KINDS = ("load", "gain", "drag")


def false_alarms():
    def at_1_hz(simulation):
        return (records[::5] for records in simulation)

    history = Simulation(buses=2, days=14, hours=HOURS, seed=SEED + 1)
    bundle = training.TrainingData(at_1_hz(history), wattline.Settings()).fit(Options())
    digest, _ = replaying.replay(at_1_hz(Simulation(BUSES, DAYS, HOURS, SEED)), bundle, wattline.Settings())
    raised = [(alarm.scope, alarm.kind) for alarm in digest.drift if alarm.event == "raised"]
    print(f"Simulated, {BUSES} bus-months of {HOURS} h a day: {len(raised)} alarms {raised}", flush=True)


def with_fault(records, kind, size, onset, bundle):
    """From the onset, the fault adds this share of the recording's mean power."""
    faulty, after, speed = records.copy(), records.time >= onset, records.speed_kmh / 3.6
    extra_kw = size * records.power_kw.mean()
    if kind == "drag":
        stage = bundle.manifest.stages[0]
        drag_kn = extra_kw / speed.mean() * (speed > 0.3) * after
        faulty[stage.effort] += 1000 * drag_kn / stage.gearing
        faulty["power_kw"] += drag_kn * speed
    else:
        faulty["power_kw"] += after * (extra_kw if kind == "load" else size * records.power_kw)
    return faulty


def delays(records, bundle, kind, size):
    """Minutes in service from each onset to an alarm of that kind; infinite where none came."""
    seconds = np.unique(records.time.astype(int))
    for onset in seconds[np.linspace(0, len(seconds) - 3600, ONSETS).astype(int)]:
        drift = wattline.replay(with_fault(records, kind, size, onset, bundle), bundle).drift
        times = [time.timestamp() for time in drift.time[(drift.event == "raised") & (drift.kind == kind)]]
        first = min((time for time in times if time >= onset), default=None)
        yield np.inf if first is None else np.diff(np.searchsorted(seconds, [onset, first]))[0] / 60


def main():
    (july, october), (earlier, later) = recordings.missions(), recordings.i3_split()
    # The i3's trips are all one car's, and most are over before any alarm could be sure.
    car = recordings.as_frame(later).assign(vehicle_id="i3")
    car = car.groupby(["vehicle_id", car.time // 1]).mean().droplevel("time").reset_index().round({"time": 0})
    fleets = {
        "ZTBus": (recordings.as_frame(october), wattline.train(july, dem=recordings.dem())),
        "BMW i3": (car, wattline.train(earlier)),
    }
    for name, (records, bundle) in fleets.items():
        untouched = wattline.replay(records, bundle).drift.query("event == 'raised'")
        print(f"{name}, untouched, {len(records) / 3600:.1f} h: {len(untouched)} alarms {list(untouched.kind)}")
        for kind in KINDS:
            found = pd.DataFrame({size: delays(records, bundle, kind, size) for size in SIZES})
            slow = found.quantile(0.9, interpolation="lower")
            cells = (f"{size:.0%}: {(found[size] <= TARGET_MIN).sum()}, {slow[size]:.0f} min" for size in SIZES)
            print(
                f"  {kind}, of {ONSETS} found in {TARGET_MIN} min, and nine in ten by: {'; '.join(cells)}", flush=True
            )
    for name, path in recordings.scut().items():
        summary = wattline.replay(path).summary
        print(f"{name}: {summary['drift_alarms']} alarms; not judged: {summary['drift_not_judged']}")
    false_alarms()

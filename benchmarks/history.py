"""Adding a day of 120 buses to a history, and archiving 10,000 live buses (simulated data).

The old history has a year of the same buses, but only a minute of each day before the last: a full year would be
2.5 billion rows.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import psutil
from cluster import Site, wait_until

import wattline
from benchmarks import workload
from benchmarks.live import Traffic
from benchmarks.timing import WATTLINE, measured

HOURS = float(os.environ.get("BENCH_HISTORY_HOURS", 16))
ARCHIVE_S = int(os.environ.get("BENCH_ARCHIVE_S", 300))
DAY_S = 86_400


def adding(model, folder):
    thirty = pd.read_parquet(workload.recording(f"fleet-{HOURS:g}h", buses=30, hours=HOURS, seed=2))
    day = pd.concat(thirty.assign(vehicle_id=thirty.vehicle_id + depot) for depot in "abcd").sort_values("time")
    day["time"] += 3600 - day.time.min() % DAY_S
    day.to_parquet(today := folder / "today.parquet", index=False)
    minute = day.groupby("vehicle_id").head(60)[lambda rows: rows.time % 10 == 0]
    plain = measured(*WATTLINE, "replay", today, "--model", model, "--out", folder / "out", repeat=2)
    print(f"{f'A plain replay of {len(day):,} rows':40} {plain}")
    for age in (2, 365):
        earlier = pd.concat(minute.assign(time=minute.time - back * DAY_S) for back in range(age, 1, -1))
        earlier = pd.concat([earlier, day.assign(time=day.time - DAY_S)])
        wattline.replay(earlier, model, into=folder / "before")
        costs = []
        for _ in range(2):
            history = shutil.copytree(folder / "before", folder / "history")
            costs.append(measured(*WATTLINE, "replay", today, "--model", model, "--into", history))
            shutil.rmtree(history)
        shutil.rmtree(folder / "before")
        cost = min(costs)
        ratios = f"{cost.seconds / plain.seconds:.2f}x, {cost.cpu_s / plain.cpu_s:.2f}x in CPU time"
        print(f"{f'Into a history of {age} days':40} {cost}  {ratios}", flush=True)


def archiving(model):
    with workload.broker() as (address, folder), Site(address, folder, {}) as site:
        site.worker(model).wait_for(r"(?s)(Serving.*){4}")
        archive, traffic = site.run("archive", folder / "history", "--every", ARCHIVE_S), Traffic(site)
        archive.wait_for("caught up")
        watched, history = psutil.Process(archive.pid), wattline.History(folder / "history")
        before_s = sum(watched.cpu_times()[:2])
        traffic.run(2 * ARCHIVE_S - 10)

        def is_all_held():
            counts = history.sql("select (select count(*) from records), count(*) from power").values[0]
            return counts.min() >= 10_000 * (2 * ARCHIVE_S - 20) and counts.min()

        # By what it has committed, so that one which falls behind does not look cheap.
        seconds = wait_until(is_all_held, "the second commit", 2 * ARCHIVE_S) / 10_000
        share = (sum(watched.cpu_times()[:2]) - before_s) / seconds
        print(
            f"archive, {seconds:.0f} s of 10,000 buses: {share:.0%} of a core, {watched.memory_info().rss / 1e6:.0f} MB"
        )


def main():
    model = workload.model()
    with tempfile.TemporaryDirectory() as folder:
        adding(model, Path(folder))
    archiving(model)

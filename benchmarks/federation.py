"""Local, federated and pooled models, with a process for each client."""

import time

import wattline
from benchmarks import recordings


def main():
    traffic = recordings.folder() / "tables" / "city_traffic.csv"
    tasks = {
        "Power, 3 simulated depots": ((), {}),
        "Power, the i3's trips in 3 groups": (recordings.folder() / "i3", {}),
        "Traffic table, energy, by city": (traffic, {"target": "Energy Consumption", "by": "City"}),
        "Traffic table, density, by city": (traffic, {"target": "Traffic Density", "by": "City"}),
    }
    for task, (data, options) in tasks.items():
        began, scores = time.perf_counter(), wattline.federate(data, **options)
        gap = scores.rmse["average"] / scores.rmse["pooled"] - 1
        print(f"{task}: {gap:+.1%} on pooled, {scores.attrs['rounds']} rounds, {time.perf_counter() - began:.0f} s")
        print(scores.round(5).to_string(), flush=True)

"""The four public tables: the quick comparison as a command, and each paper's own protocol. First, a large one."""

import numpy as np
import pandas as pd

import wattline
from benchmarks import recordings, workload
from benchmarks.timing import WATTLINE, measured

TABLES = {
    "automobile": ("city-mpg", "linear-ridge"),
    "boulder_charging": ("Energy__kWh_", "charging-stacking"),
    "ev_energy": ("Energy_Consumption_kWh", "ft-transformer"),
    "city_traffic": ("Energy Consumption", "federated"),
}
SHOWN = ["r2", "r2_sd", "rmse", "mae", "train_s", "predict_us"]


def trips(rows):
    """A year of made-up trips, in 14 columns, of which three are words."""
    random = np.random.default_rng(0)
    km, temp_c = random.gamma(4, 3, rows), random.normal(10, 9, rows)
    speed_kmh, riders, climb_m = random.uniform(12, 40, rows), random.poisson(25, rows), km * random.gamma(2, 4, rows)
    route, bus = random.integers(0, 30, rows), random.integers(0, 120, rows)
    kwh = km * (0.7 + 0.004 * riders + 0.01 * (route % 7)) + 0.03 * climb_m + km / speed_kmh * 0.9 * abs(temp_c - 18)
    return pd.DataFrame(
        {
            "start": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(0, 365 * 86400, rows)), "s"),
            "route": [f"R{one}" for one in route],
            "bus": [f"bus-{one}" for one in bus],
            "weather": random.choice(["dry", "rain", "snow"], rows),
            "distance_km": km,
            "speed_kmh": speed_kmh,
            "temp_c": temp_c,
            "passengers": riders,
            "climb_m": climb_m,
            "stops": random.poisson(2 * km),
            "wind_ms": random.gamma(2, 2, rows),
            "humidity_pct": random.uniform(20, 100, rows),
            "start_soc_pct": random.uniform(30, 100, rows),
            "energy_kwh": kwh * random.normal(1, 0.08, rows),
        }
    )


def main():
    workload.FOLDER.mkdir(parents=True, exist_ok=True)
    trips(200_000).to_csv(large := workload.FOLDER / "many-trips.csv", index=False, float_format="%.2f")
    print("200,000 rows, the command:", measured(*WATTLINE, "compare", large, "--target", "energy_kwh"), flush=True)
    for name, (target, protocol) in TABLES.items():
        path = recordings.folder() / "tables" / f"{name}.csv"
        print(f"{name}, the command:", measured(*WATTLINE, "compare", path, "--target", target))
        for one in ("default", protocol):
            print(f"{one}\n{wattline.compare(path, target, protocol=one)[SHOWN].round(4).to_string()}", flush=True)

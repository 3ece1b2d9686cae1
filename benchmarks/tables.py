"""The four public tables: the quick comparison as a command, and each paper's own protocol."""

import wattline
from benchmarks import recordings
from benchmarks.timing import WATTLINE, measured

TABLES = {
    "automobile": ("city-mpg", "linear-ridge"),
    "boulder_charging": ("Energy__kWh_", "charging-stacking"),
    "ev_energy": ("Energy_Consumption_kWh", "ft-transformer"),
    "city_traffic": ("Energy Consumption", "federated"),
}
SHOWN = ["r2", "r2_sd", "rmse", "mae", "train_s", "predict_us"]


def main():
    for name, (target, protocol) in TABLES.items():
        path = recordings.folder() / "tables" / f"{name}.csv"
        print(f"{name}, the command:", measured(*WATTLINE, "compare", path, "--target", target))
        for one in ("default", protocol):
            print(f"{one}\n{wattline.compare(path, target, protocol=one)[SHOWN].round(4).to_string()}", flush=True)

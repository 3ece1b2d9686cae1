"""The default recipe and the paper's on later, unseen, real recordings."""

import os
from pathlib import Path

import wattline


def main():
    if not (data := os.environ.get("WATTLINE_TEST_DATA")):
        print("Skipped: WATTLINE_TEST_DATA does not name the folder of reference recordings.")
        return
    july, october = sorted(Path(data, "ztbus").glob("B183_*.csv"))
    trips = sorted(Path(data, "i3").glob("Trip*"))
    earlier = [path for path in trips if path.name[4:7] <= ("A16" if path.name[4] == "A" else "B22")]
    dem, blind = {"dem": Path(data, "dem", "N47E008.hgt")}, {"without": ["traction_force_n"]}
    tasks = {
        "ZTBus": (july, october, dem),
        "ZTBus, no force, elevation tile": (july, october, dem | blind),
        "ZTBus, no force, GNSS altitude": (july, october, blind),
        "i3": (earlier, [path for path in trips if path not in earlier], {}),
    }
    for task, (train, test, options) in tasks.items():
        for recipe in ("default", "paper"):
            scores = wattline.evaluate(wattline.train(train, recipe=recipe, **options), test)
            errors = ", ".join(f"{model} {rmse:.2f}" for model, rmse in scores.rmse_kw.items())
            held, trip_error = scores.attrs["interval_coverage"], scores.attrs["trips"]["predicted_error_pct"]
            print(f"{task}, {recipe}: RMSE {errors} kW; interval {held:.1%}; trips {trip_error:.1f}%")

"""Memory and time of train, evaluate and explain by size, and what sampling costs in accuracy (simulated data)."""

from unittest.mock import patch

import pandas as pd

import wattline
from benchmarks import workload
from benchmarks.timing import WATTLINE, measured
from wattline.models import training_sample

MODEL = workload.FOLDER / "model-timed"
LIMITS = ("MAX_SECONDS", "_MAX_STRETCH_ROWS", "_MAX_TRACK_ROWS")


def main():
    nine_days = pd.read_parquet(workload.recording("nine-days", buses=6, days=9, hours=15.4, seed=4))
    is_last = nine_days.time >= nine_days.time.min() + 8 * 86_400 - 3600
    earlier, last = workload.FOLDER / "eight-days.parquet", nine_days[is_last]
    nine_days[~is_last].to_parquet(earlier, index=False)

    for size, recording in {"1.2": workload.usual(), "2.7": earlier, "12": workload.tenfold()}.items():
        commands = {
            "train": [recording, "--out", MODEL, "--force"],
            "evaluate": [MODEL, recording, "--out", workload.FOLDER / "judged"],
            "explain": [MODEL, recording, "--out", workload.FOLDER / "judged"],
        }
        for name, arguments in commands.items():
            print(f"{size:>3} million rows, {name:9}", measured(*WATTLINE, name, *arguments), flush=True)

    print("RMSE on the next day, after training on 2.7 million rows:")
    for recipe in ("default", "paper"):
        sampled = wattline.train(earlier, recipe=recipe)
        with patch.multiple(training_sample, **dict.fromkeys(LIMITS, len(nine_days))):
            whole = wattline.train(earlier, recipe=recipe)
        for signals, records in {"every signal": last, "no torque": last.drop(columns="motor_torque_nm")}.items():
            ours, theirs = (wattline.evaluate(one, records).rmse_kw["predicted"] for one in (sampled, whole))
            print(
                f"{recipe}, {signals}: {ours:.3f} kW sampled, {theirs:.3f} whole, {ours / theirs - 1:+.2%}", flush=True
            )

"""Whole commands, start-up included, with a warm Numba cache (simulated data unless it says ZTBus)."""

import os
import sys
import time
from pathlib import Path

import pandas as pd

import wattline
from benchmarks import agreement, workload
from benchmarks.timing import WATTLINE, measured


def show(label, cost, note=""):
    print(f"{label:44} {cost}  {note}")


def main():
    model, ours, theirs = workload.model(), workload.FOLDER / "ours", workload.FOLDER / "theirs"
    usual = workload.usual()
    pd.read_parquet(usual).to_csv(usual.with_suffix(".csv"), index=False)

    def replay(recording, model=model, repeat=2):
        return measured(*WATTLINE, "replay", recording, "--model", model, "--out", ours, repeat=repeat)

    show("wattline --help", measured(*WATTLINE, "--help", repeat=5))
    if data := os.environ.get("WATTLINE_TEST_DATA"):
        july, october = sorted(Path(data, "ztbus").glob("B183_*.csv"))
        wattline.train(july, workload.FOLDER / "model-ztbus", dem=Path(data, "dem", "N47E008.hgt"))
        show("One ZTBus mission", replay(october, workload.FOLDER / "model-ztbus", repeat=5))
    tenfold = workload.tenfold()
    for recording, repeat in {usual: 3, usual.with_suffix(".csv"): 3, tenfold: 1}.items():
        own = replay(recording, repeat=repeat)
        peer = measured(sys.executable, "-m", "benchmarks.peers.with_pandas", model, recording, theirs, repeat=repeat)
        rows = agreement.check(*(pd.read_parquet(folder / "power.parquet") for folder in (ours, theirs)), model)
        ratios = f"{peer.seconds / own.seconds:.1f}x, {peer.cpu_s / own.cpu_s:.1f}x in CPU time"
        show(f"{rows:,} rows that agree, {recording.suffix}", own, ratios)
        show("  pandas with native predict", peer)

    frame, bundle = pd.read_parquet(usual), wattline.Bundle.load(model)
    wattline.replay(frame[:1000], bundle)
    began = time.perf_counter()
    wattline.replay(frame, bundle)
    print(f"{'1.2 million rows, DataFrame to DataFrames':44} {time.perf_counter() - began:6.2f} s")
    show("1.2 million rows, the default recipe", replay(usual, workload.model("default")))

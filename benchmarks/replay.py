"""Whole commands, start-up included, with a warm Numba cache (simulated data unless it says ZTBus)."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import wattline
from benchmarks import agreement, workload

WATTLINE = [sys.executable, "-m", "wattline"]


def measured(*command, repeat=1):
    """The best wall time in seconds, and the peak memory in MB."""
    runs = []
    for _ in range(repeat):
        began = time.perf_counter()
        # Through a fresh, small process: a child's peak memory starts at its parent's.
        launcher = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
        launcher += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        peak_kb = int(subprocess.check_output([sys.executable, "-c", launcher, *command]))
        runs.append((time.perf_counter() - began, peak_kb / 1024))
    return min(runs)


def show(label, seconds, megabytes, note=""):
    print(f"{label:44} {seconds:6.2f} s {megabytes:6.0f} MB  {note}")


def main():
    model, ours, theirs = workload.model(), workload.FOLDER / "ours", workload.FOLDER / "theirs"
    usual = workload.recording("usual", buses=7, days=3, hours=15.4, seed=3)
    pd.read_parquet(usual).to_csv(usual.with_suffix(".csv"), index=False)

    def replay(recording, model=model, repeat=2):
        return measured(*WATTLINE, "replay", recording, "--model", model, "--out", ours, repeat=repeat)

    show("wattline --help", *measured(*WATTLINE, "--help", repeat=5))
    if data := os.environ.get("WATTLINE_TEST_DATA"):
        july, october = sorted(Path(data, "ztbus").glob("B183_*.csv"))
        wattline.train(july, workload.FOLDER / "model-ztbus", dem=Path(data, "dem", "N47E008.hgt"))
        show("One ZTBus mission", *replay(october, workload.FOLDER / "model-ztbus", repeat=5))
    for recording in (usual, usual.with_suffix(".csv")):
        seconds, megabytes = replay(recording)
        peer = measured(sys.executable, "-m", "benchmarks.peers.with_pandas", model, recording, theirs, repeat=2)
        rows = agreement.check(*(pd.read_parquet(folder / "power.parquet") for folder in (ours, theirs)))
        show(
            f"1.2 million rows, {recording.suffix}",
            seconds,
            megabytes,
            f"{peer[0] / seconds:.1f}x; {rows:,} rows agree",
        )
        show("  pandas with native predict", *peer)

    frame, bundle = pd.read_parquet(usual), wattline.Bundle.load(model)
    wattline.replay(frame[:1000], bundle)
    began = time.perf_counter()
    wattline.replay(frame, bundle)
    print(f"{'1.2 million rows, DataFrame to DataFrames':44} {time.perf_counter() - began:6.2f} s")
    show("1.2 million rows, the default recipe", *replay(usual, workload.model("default")))
    show(
        "12 million rows",
        *replay(workload.recording("tenfold", buses=30, days=7, hours=15.4, seed=4), repeat=1),
    )
    show(
        "Training on 1.2 million rows",
        *measured(*WATTLINE, "train", usual, "--out", workload.FOLDER / "model-timed"),
    )

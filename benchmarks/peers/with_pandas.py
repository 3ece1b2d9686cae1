"""A replay in pandas: the file in memory, the models on every core, and trips split at five-minute standstills."""

import os
import sys
from pathlib import Path

import pandas as pd

from benchmarks.peers.scoring import INPUTS, NativeModels

bundle, recording, out = map(Path, sys.argv[1:])
frame = pd.read_parquet(recording) if recording.suffix == ".parquet" else pd.read_csv(recording, engine="pyarrow")
frame = frame.sort_values(["vehicle_id", "time"])
rpm_change = frame.groupby("vehicle_id").motor_speed_rpm.diff().fillna(0).to_numpy()
models = NativeModels(bundle, os.cpu_count())
columns = ["physics_kw", "lightgbm_kw", "xgboost_kw"]
power = frame[["vehicle_id", "time"]].assign(
    measured_kw=frame.pack_voltage_v * frame.pack_current_a / 1000,
    **dict(zip(columns, models.score(frame[list(INPUTS)], rpm_change), strict=True)),
)
last_moved = frame.time.where(frame.speed_kmh > 1).groupby(frame.vehicle_id).ffill()
in_trip = frame.time - last_moved <= 300
power["trip"] = (in_trip != in_trip.shift()).cumsum()

out.mkdir(exist_ok=True)
power.to_parquet(out / "power.parquet")
(power[in_trip].groupby(["vehicle_id", "trip"])[["measured_kw", *columns]].sum() / 3600).to_csv(out / "trips.csv")

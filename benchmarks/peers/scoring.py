"""The bundle's models, run by their own libraries."""

import json
import os
from pathlib import Path

import lightgbm
import numpy as np
import xgboost

INPUTS = ("motor_torque_nm", "speed_kmh", "accel_ms2", "motor_speed_rpm", "cabin_temp_c", "ambient_temp_c")
LIGHTGBM_ONLY = "LIGHTGBM_ONLY" in os.environ
"""XGBoost is so slow on single rows that it would hide everything else about a per-record peer."""


class NativeModels:
    def __init__(self, bundle, threads=1):
        self._threads = threads
        bundle = Path(bundle)
        self.lightgbm = lightgbm.Booster(model_file=bundle / "motor_torque_nm.lightgbm.txt")
        self.xgboost = xgboost.Booster(model_file=bundle / "motor_torque_nm.xgboost.json")
        self.xgboost.set_param("nthread", threads)
        self._fitted = json.loads((bundle / "manifest.json").read_text())["stages"][0]["coefficients"]

    def score(self, inputs, rpm_change):
        """Physics, LightGBM and XGBoost, in kW, for rows of `INPUTS`."""
        inputs = np.array(inputs, float)
        inputs[:, 1] /= 3.6
        torque, speed, accel, _, cabin, ambient = inputs.T
        fitted = self._fitted
        style = fitted["a1"] * abs(accel) + fitted["a2"] * accel**2 + fitted["a3"] * np.abs(rpm_change) * np.pi / 30
        physics = style * torque / 1000 * speed + fitted["air_conditioning"] * abs(cabin - ambient) + fitted["base"]
        first = self.lightgbm.predict(inputs, num_threads=self._threads)
        second = first * np.nan if LIGHTGBM_ONLY else self.xgboost.inplace_predict(inputs, validate_features=False)
        return physics, first, second

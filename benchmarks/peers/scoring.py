"""The bundle's models, run by their own libraries."""

import ctypes
import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import xgboost

INPUTS = ("motor_torque_nm", "speed_kmh", "accel_ms2", "motor_speed_rpm", "cabin_temp_c", "ambient_temp_c")
LIGHTGBM_ONLY = "LIGHTGBM_ONLY" in os.environ
"""XGBoost is so slow on single rows that it would hide everything else about a per-record peer."""


class NativeModels:
    def __init__(self, bundle, threads=1):
        bundle = Path(bundle)
        self._lightgbm_file = bundle / "motor_torque_nm.lightgbm.txt"
        self.lightgbm = lightgbm.Booster(model_file=self._lightgbm_file)
        self._first = lambda inputs: self.lightgbm.predict(inputs, num_threads=threads)
        self.xgboost = xgboost.Booster(model_file=bundle / "motor_torque_nm.xgboost.json")
        self.xgboost.set_param("nthread", threads)
        self._fitted = json.loads((bundle / "manifest.json").read_text())["stages"][0]["coefficients"]

    def use_lleaves(self):
        """It cannot be installed beside Numba, so it compiles in its own environment, and is linked as a library."""
        with TemporaryDirectory() as folder:
            script = "import lleaves, sys; lleaves.Model(sys.argv[1]).compile(cache=sys.argv[2])"
            subprocess.run([".venv-lleaves/bin/python", "-c", script, self._lightgbm_file, f"{folder}/a.o"], check=True)
            subprocess.run(["cc", "-shared", "a.o", "-o", "a.so"], cwd=folder, check=True)
            forest = ctypes.CDLL(f"{folder}/a.so").forest_root

        def predict(inputs):
            scores = np.zeros(len(inputs))
            forest(inputs.ctypes, scores.ctypes, 0, len(inputs))
            return scores

        self._first = predict

    def score(self, inputs, rpm_change):
        """Physics, LightGBM and XGBoost, in kW, for rows of `INPUTS`."""
        inputs = np.array(inputs, float)
        inputs[:, 1] /= 3.6
        torque, speed, accel, _, cabin, ambient = inputs.T
        fitted = self._fitted
        style = fitted["a1"] * abs(accel) + fitted["a2"] * accel**2 + fitted["a3"] * np.abs(rpm_change) * np.pi / 30
        physics = style * torque / 1000 * speed + fitted["air_conditioning"] * abs(cabin - ambient) + fitted["base"]
        first = self._first(inputs)
        second = first * np.nan if LIGHTGBM_ONLY else self.xgboost.inplace_predict(inputs, validate_features=False)
        return physics, first, second

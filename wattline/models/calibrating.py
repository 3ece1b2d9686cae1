"""Measuring a stage's errors on held-out rows, for its interval and for drift alarms."""

import numpy as np

from wattline.arrays import Array
from wattline.drift.residual_windows import LOAD, SYMPTOMS, ResidualWindows, as_shares
from wattline.features.frame import Frame
from wattline.features.rows import CHARGING, MODES, STANDING
from wattline.models.online.corrector import bias_lasts
from wattline.models.predictor import Calibration

_MIN_MODE_ROWS = 40
"""The fewest of which 2.5% is one row."""
_MIN_WINDOWS = 5
"""Chosen: with fewer residual windows, a symptom keeps its default noise."""
_LAGS, _MIN_CORRELATED_WINDOWS = 5, 50
"""Chosen: errors of load are alike for up to ten minutes or so, and ten times as long can show it."""


def calibrate(frame: Frame, mode: Array, scored: dict[str, Array]) -> Calibration:
    """Measure a stage's errors on held-out rows.

    Args:
        frame: Those rows, with their measured power.
        mode: Each one's operating mode.
        scored: The columns of `score_stage` and of `forces` for them.

    Returns:
        The interval's margins, and the noise that drift is judged against.
    """
    measured_kw = frame["power_kw"]
    error = measured_kw - scored["predicted"]
    calibration = Calibration()
    for index, name in enumerate(MODES[:CHARGING]):
        in_mode = error[mode == index]
        low, high = np.percentile(in_mode if len(in_mode) >= _MIN_MODE_ROWS else error, [2.5, 97.5]).tolist()
        calibration.margins_kw[name] = (min(low, -0.001), max(high, 0.001))

    keys, minute = np.unique(frame.slot * 10**9 + frame.time.astype(np.int64) // 60, return_inverse=True)
    in_service = np.bincount(minute, mode != STANDING) > 0
    in_service |= not in_service.any()
    by_minute = np.bincount(minute, error) / np.bincount(minute)
    # Never below a tenth of the size of power, which a long descent could bring its mean to.
    service_kw = measured_kw[in_service[minute]]
    calibration.usual_kw = max(float(service_kw.mean()), 0.1 * float(np.abs(service_kw).mean()), 0.01)
    # Never below 2% of the usual load: no meter is better, and simulated data can be.
    calibration.minute_noise_kw = max(_spread(by_minute[in_service]), 0.02 * calibration.usual_kw)
    # Clipped, so that one wild minute does not decide.
    most_kw = 3 * calibration.minute_noise_kw
    calibration.bias_lasts = bias_lasts(by_minute.clip(-most_kw, most_kw), np.diff(keys // 10**9, prepend=-1) != 0)
    calibration.most_auxiliary_kw = float(np.quantile(scored["expected_auxiliary"], 0.95))

    observed = scored | {"measured_kw": measured_kw, "predicted_kw": scored["predicted"], "speed_ms": frame["speed_ms"]}
    windows = ResidualWindows().update(frame, observed)
    # Vehicle by vehicle, since one's errors say nothing of how long another's last.
    sizes = as_shares(windows[np.argsort(frame.slot[windows["row"]], kind="stable")], calibration.usual_kw)
    for symptom, column in zip(SYMPTOMS, sizes.T, strict=True):
        if len(known := column[np.isfinite(column)]) >= _MIN_WINDOWS:
            calibration.symptom_noise[symptom] = _spread(known)
    if len(load := sizes[:, LOAD]) >= _MIN_CORRELATED_WINDOWS and load.std() > 0:
        calibration.load_alike_windows = _correlation_time(load.clip(*np.quantile(load, [0.02, 0.98])))
    return calibration


def _correlation_time(values: Array) -> float:
    """The integrated autocorrelation time, in steps: how many values count as one."""
    centred = values - values.mean()
    shared = sum(centred[lag:] @ centred[:-lag] for lag in range(1, _LAGS + 1))
    return max(1 + 2 * float(shared / max(centred @ centred, 1e-12)), 1)


def _spread(values: Array) -> float:
    """A robust standard deviation about zero. Nine in ten normal errors lie within 1.645 of one."""
    return float(np.quantile(np.abs(values), 0.9)) / 1.645

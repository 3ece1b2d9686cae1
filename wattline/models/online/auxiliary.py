"""Each vehicle's auxiliary load: heating, cooling, compressors and all else that is not the drivetrain.

At a standstill the meter reads it. In motion it is what the physics expects, plus an offset that a Kalman filter takes
from the stops before and from what traction leaves unexplained, each weighted by the model's error in that mode.
"""

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import BY_METER, Frame
from wattline.models.predictor import Prediction
from wattline.state.kernels import kernel
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable

_WANDER_S = 600.0
"""Chosen: in about this long, a thermostat's cycle, the load moves by as much as the error at a standstill."""
_ALIKE_S = 10.0
"""Errors this close together count as one. On the ViriCiti bus, their correlation is down to 0.2 by then."""
_SETTLED_S, _LONGEST_STOP_S = 2.0, 120.0
"""Chosen: by the first the motor has let go, and past the second a bus may be switched off, unlike on its next trip."""
_MAX_VARIANCE = 9.0
"""In square errors at a standstill. Chosen so that a new vehicle's first readings set its offset, but not just one."""
_STATE = RowType(Field("offset_kw"), Field("variance", default=_MAX_VARIANCE), Field("time", default=-np.inf))


class AuxiliaryEstimator:
    """Estimates the auxiliary load of each vehicle, second by second. No prediction depends on it."""

    def __init__(self) -> None:
        self._table = VehicleTable(_STATE)
        self.state: State = {"auxiliary": self._table}

    def restart(self, slots: Array) -> None:
        """Forget the offsets of the vehicles in these `slots`, whose model has been replaced."""
        self._table.reset(slots)

    def estimate(self, frame: Frame, prediction: Prediction) -> Array:
        """The auxiliary load in kW for each row of `frame`, from its measured power and the model's `prediction`."""
        self._table.reserve(frame.slot.max(initial=-1) + 1)
        standing_s = frame["standing_s"]
        measured_kw = np.where((frame["on_charge"] > 0) | (frame["suspect"] != 0), np.nan, frame["power_kw"])
        is_read = (standing_s > _SETTLED_S) & (frame["energy_source"] == BY_METER) & np.isfinite(measured_kw)
        auxiliary_kw = prediction["expected_auxiliary_kw"].copy()
        error_kw = measured_kw - np.where(is_read, 0, prediction["traction_kw"]) - auxiliary_kw
        error_kw[frame.late | (standing_s > _LONGEST_STOP_S)] = np.nan
        _follow(self._table.rows, frame.slot, frame.time, frame.dt, error_kw, prediction["error_ratio"], auxiliary_kw)
        return np.maximum(np.where(is_read, measured_kw, auxiliary_kw), 0)


@kernel
def _follow(
    states: Array, slots: Array, time: Array, dt: Array, error_kw: Array, error_ratio: Array, auxiliary_kw: Array
) -> None:
    for row in range(len(slots)):
        state = states[slots[row]]
        if not np.isnan(error_kw[row]):
            variance = min(state.variance + max(time[row] - state.time, 0) / _WANDER_S, _MAX_VARIANCE)
            gain = variance / (variance + error_ratio[row] ** 2 * max(_ALIKE_S / dt[row], 1))
            state.offset_kw += gain * (error_kw[row] - state.offset_kw)
            state.variance, state.time = variance * (1 - gain), time[row]
        if auxiliary_kw[row]:  # A bus that is taken to be off draws nothing.
            auxiliary_kw[row] += state.offset_kw

"""The prediction's errors over each window of driving, as three symptoms that different faults move.

- `load`: power that the prediction lacks whatever the motor does, as a stuck heater draws.
- `gain`: power that it lacks in proportion, as a meter that reads high shows.
- `drag`: force that speed, acceleration and grade do not call for, as a dragging brake needs.

The first two are the intercept and slope of the error against the prediction. The third is the intercept
of the excess force against the force; passengers add mass, and so move only that line's slope.

The constants are chosen, not fitted.
"""

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import BY_METER, Frame
from wattline.state.kernels import Row, as_input, helper, kernel
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable

SYMPTOMS = ("load", "gain", "drag")
LOAD, GAIN, DRAG = range(len(SYMPTOMS))
FREEZABLE = {"power": "power", "effort": "torque or traction force", "speed": "speed"}
"""The signals that are checked for freezing, in the order of `OBSERVED`, with what an alarm calls each."""

_WINDOW = np.dtype(
    [
        ("row", "i8"),  # the one that ended it
        ("sizes", "f8", len(SYMPTOMS)),  # kW, a share, and kW; NaN where it cannot tell
        ("standing_kw", "f8"),  # the error at stops
        ("frozen", "i8"),  # 1 + the index in FREEZABLE, or 0
    ]
)
OBSERVED = ("measured_kw", "pull", "speed_ms", "predicted_kw", "motor_kn", "excess_kn")
"""The last two are NaN where the friction brakes may be on."""
_MEASURED, _PULL, _SPEED, _PREDICTED, _MOTOR, _EXCESS = range(len(OBSERVED))

_MOVING_S = 80.0
"""The driving in one window: in town, a start and a stop or two, so that the lines have a range to fit."""
_LONGEST_STOP_S = 120.0
"""Longer than a stop or a red light. A parked bus may be switched on or off, and neither is a fault."""
_STALE_S = 900.0
"""A window is dropped after a break this long, since the bus and the weather may have changed."""
LONGEST_STEP_S = 2
"""A driver moves the pedals within seconds, so on a slower feed power and acceleration are of different moments."""
_WEIGHT, _X, _Y, _XX, _XY = range(5)
_FREEZABLE_COUNT = len(FREEZABLE)

_STATE = RowType(
    Field("time", default=-np.inf),
    Field("moving_s distance_m standing_s standing_error"),
    Field("power force", axes=[["weight", "x", "y", "xx", "xy"]]),
    Field("lowest highest", axes=[OBSERVED[:_FREEZABLE_COUNT]]),
)


class ResidualWindows:
    """Sums each vehicle's prediction errors, and gives their symptoms whenever a window is complete."""

    def __init__(self) -> None:
        self._table = VehicleTable(_STATE)
        self.state: State = {"residual_windows": self._table}

    def restart(self, slots: Array) -> None:
        """Drop the unfinished windows of the vehicles in these `slots`."""
        self._table.reset(slots)

    def update(self, frame: Frame, observed: dict[str, Array]) -> Array:
        """Add rows to their vehicles' windows.

        Args:
            frame: The rows, each vehicle's in order of time.
            observed: A column for each name in `OBSERVED`.

        Returns:
            A record for each window that they complete, with its last `row`, `sizes`, `standing_kw` and `frozen`.
        """
        self._table.reserve(frame.slot.max(initial=-1) + 1)
        usable = ~frame.late & (frame["on_charge"] == 0) & (frame["standing_s"] <= _LONGEST_STOP_S)
        usable &= can_judge(frame)
        columns = tuple(as_input(observed[name]) for name in OBSERVED)
        windows = np.empty(len(frame), _WINDOW)
        moving = frame["moving"] > 0
        return windows[
            : _accumulate(self._table.rows, frame.slot, frame.time, frame.dt, usable, moving, columns, windows)
        ]


def can_judge(frame: Frame) -> Array:
    """A mask of the rows of `frame` that can show drift: trusted readings of power and speed, close together."""
    # A reading after a gap has a short step too, but no change in speed.
    is_metered = (frame["energy_source"] == BY_METER) & np.isfinite(frame["power_kw"] + frame["speed_change_ms2"])
    return is_metered & (frame.dt <= LONGEST_STEP_S) & (frame["suspect"] == 0)


def as_shares(windows: Array, usual_kw: Array | float) -> Array:
    """A column for each of `SYMPTOMS`, with the sizes in `windows` as shares of the usual power, `usual_kw`."""
    shares = windows["sizes"].copy()
    shares[:, [LOAD, DRAG]] /= np.reshape(usual_kw, (-1, 1))
    return shares


def frozen_signals(windows: Array) -> Array:
    """For each of the `windows`, the name of the signal that never changed, or None."""
    return np.array([None, *FREEZABLE], object)[windows["frozen"]]


@helper
def _add(sums: Array, weight: float, x: float, y: float) -> None:
    sums[_WEIGHT] += weight
    sums[_X] += weight * x
    sums[_Y] += weight * y
    sums[_XX] += weight * x * x
    sums[_XY] += weight * x * y


@helper
def _line(sums: Array) -> tuple[float, float]:
    """The intercept and slope. Where x hardly varies the slope is NaN, and the intercept is the mean."""
    x, y, xx = sums[_X] / sums[_WEIGHT], sums[_Y] / sums[_WEIGHT], sums[_XX] / sums[_WEIGHT]
    if not xx - x * x > 0.1 * xx:
        return y, np.nan
    slope = (sums[_XY] / sums[_WEIGHT] - x * y) / (xx - x * x)
    return y - slope * x, slope


@helper
def _frozen(state: Row) -> int:
    """A signal that never changed while the others show a bus that stops and starts."""
    low, high = state.lowest, state.highest
    if high[_SPEED] - low[_SPEED] > 3:
        for signal in (_MEASURED, _PULL):
            if low[signal] == high[signal]:
                return 1 + signal
    return 1 + _SPEED if low[_SPEED] == high[_SPEED] and low[_MEASURED] < -0.2 * high[_MEASURED] < 0 else 0


@helper
def _begin(state: Row) -> None:
    state.moving_s = state.distance_m = state.standing_s = state.standing_error = 0.0
    for index in range(5):
        state.power[index] = state.force[index] = 0.0
    for signal in range(_FREEZABLE_COUNT):
        state.lowest[signal], state.highest[signal] = np.inf, -np.inf


@kernel
def _accumulate(
    states: Array,
    slots: Array,
    time: Array,
    dt: Array,
    usable: Array,
    moving: Array,
    observed: tuple[Array, ...],
    windows: Array,
) -> int:
    count = 0
    for row in range(len(slots)):
        state, error = states[slots[row]], observed[_MEASURED][row] - observed[_PREDICTED][row]
        if dt[row] > 2 * LONGEST_STEP_S:
            _begin(state)  # Or a slow feed's odd quick readings would add up to a window.
        if not usable[row] or np.isnan(error):
            continue
        if abs(time[row] - state.time) > _STALE_S:
            _begin(state)
        state.time = time[row]
        _add(state.power, dt[row], observed[_PREDICTED][row], error)
        for signal in range(_FREEZABLE_COUNT):
            value = observed[signal][row]
            if not np.isnan(value):
                state.lowest[signal] = min(state.lowest[signal], value)
                state.highest[signal] = max(state.highest[signal], value)
        if not moving[row]:
            state.standing_s += dt[row]
            state.standing_error += error * dt[row]
            continue
        state.moving_s += dt[row]
        if observed[_SPEED][row] > 0:
            state.distance_m += observed[_SPEED][row] * dt[row]
        if not np.isnan(observed[_EXCESS][row]):
            _add(state.force, dt[row], observed[_MOTOR][row], observed[_EXCESS][row])

        if state.moving_s >= _MOVING_S:
            window = windows[count]
            window.row, window.frozen = row, _frozen(state)
            window.sizes[LOAD], window.sizes[GAIN] = _line(state.power)
            excess_kn, _ = _line(state.force)
            if state.force[_WEIGHT] < state.moving_s / 4:
                excess_kn = np.nan
            window.sizes[DRAG] = excess_kn * state.distance_m / state.power[_WEIGHT]
            window.standing_kw = state.standing_error / state.standing_s
            count += 1
            _begin(state)
    return count

"""The online correction and the interval, from measurements that are at least a minute old.

The correction has three parts: the vehicle's bias, a share of its latest error's deviation from that, and a gain on the
prediction. River learns the share and the gain. The interval's width follows its own misses, as in adaptive conformal
inference. The constants are chosen for the reasons given, and checked on held-out blocks of the real training data.
"""

import math

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import Frame
from wattline.features.rows import MODES
from wattline.models.online.learner import Minute, OnlineLearner, Weights
from wattline.models.predictor import Prediction
from wattline.state.kernels import Row, helper, kernel
from wattline.state.prefetching import FAR, prefetch, upcoming
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable

_BLOCK_S = 10
"""Errors wait in blocks of this length, so that a vehicle keeps a few sums, and not a minute of rows."""
_DELAY_BLOCKS = 7
"""The newest second of a block that is this many back is over a minute old."""
_LATEST_S, _BIAS_S, _FADE_S = 20.0, 250.0, 120.0
"""Time constants: of the latest error, a couple of blocks; of the bias, many stops; of a deviation's decay."""
_PRIOR_S = 100.0
"""The bias starts as if this much driving had shown none, so that the first few blocks cannot set it."""
_OUTLIER_NOISES = 6.0
"""A block's error is clipped to this many minute noises from the bias, so that a glitch moves it little."""
_RESET_NOISES = 1.0
"""The bias is kept within this many minute noises of the span from zero to the latest error."""
_THRESHOLD_NOISES, _THRESHOLD_GAIN = 1.5, 0.03
"""An error or a gain below these is mostly noise, and correcting it would make a good model worse."""
_LASTING_THRESHOLD_NOISES = 0.1
"""The same for the bias, where validation showed that a small one lasts."""
_TRIAL_S, _TRIAL_NOISES = 3600.0, 0.1
"""The bias is applied as far as it has foretold this long of errors. It starts as if one of this size had done so."""
_TRIAL_SLACK = 1.5
"""A bias is applied whole once two thirds of it has proved to last, since sums of energy gain more than seconds do."""
_MISS_RATE, _WIDENING, _MAX_WIDENING = 0.05, 0.015, 0.2
"""That of a 95% interval; and the step in the log of its width for each second of excess misses, and for a minute.

The last keeps a cold start, which is over before its misses are known, from leaving the interval wide for an hour.
"""
_FIRST_HASTE, _FIRST_MINUTES = 8.0, 10.0
"""A new vehicle's width is the fleet's, so its steps start this many times larger again, and fade in these minutes."""
_MIN_SECONDS = 20
"""A minute with less measured than a third of it is not learnt from."""
_SAME_MINUTE, _NOTHING_LEARNT = -1, -2
"""In place of a summary's index: no minute ended, or one ended with too little measured."""
_MODES = 3
"""The first of `MODES`, which are those off the charger."""

_SUMS = ("seconds", "noise", "deviation", "residual", "x", "y", "xx", "xy")
_SECONDS, _NOISE, _DEVIATION, _RESIDUAL, _X, _Y, _XX, _XY = range(len(_SUMS))
_SUM_COUNT, _WEIGHT_COUNT = len(_SUMS), len(Weights._fields)
_STATE = RowType(
    Field("block learnt_s learnt_block bias_kw latest_error_kw mean_predicted_kw minute"),
    Field("blocks", "f4", axes=[list(map(str, range(_DELAY_BLOCKS))), ["seconds", "error", "predicted", "bias"]]),
    Field("bias_by_error bias_squared minutes"),
    Field("sums", axes=[_SUMS]),
    Field("weights", default=Weights(), axes=[Weights._fields]),
    # Each is gathered in one minute, is delayed through the next, and is applied from the one after.
    Field("delayed applied", "f4", Weights()[:2], [Weights._fields[:2]]),
    Field("misses delayed_misses log_width", "f4", axes=[MODES[:_MODES]]),
)
_SUMMARY = np.dtype([("row", "i8"), ("minute", "f8", len(Minute._fields))])
_TERMS = np.dtype(
    [("summary", "i8"), *((name, "f8") for name in ("bias_kw", "deviation", "centred_kw", "lower", "upper"))]
)


class OnlineCorrector:
    """Corrects each vehicle's predictions by its own past errors, and gives them an interval."""

    def __init__(self) -> None:
        self._table = VehicleTable(_STATE)
        self._learner = OnlineLearner()
        self.state: State = {"correction": self._table}

    def restart(self, slots: Array) -> None:
        """Forget the errors of the vehicles in these `slots`, whose model has been replaced."""
        self._table.reset(slots)

    def adapt(self, frame: Frame, phase: Array, predicted_kw: Array, prediction: Prediction) -> dict[str, Array]:
        """Correct a batch, and learn from it.

        Args:
            frame: Aligned seconds, with measured power where there is any.
            phase: For each row, the share of a minute by which its vehicle's minutes are shifted.
            predicted_kw: The model's prediction.
            prediction: Gives each row's mode, noise and margins.

        Returns:
            The columns `adapted`, `lower` and `upper`, in kW.
        """
        self._table.reserve(frame.slot.max(initial=-1) + 1)
        states = self._table.rows
        error_kw = np.where(
            (frame["on_charge"] > 0) | (frame["suspect"] != 0), np.nan, frame["power_kw"] - predicted_kw
        )
        summaries, terms = np.empty(len(frame), _SUMMARY), np.empty(len(frame), _TERMS)
        rows = (frame.slot, frame.time, np.floor(frame.time / 60 + phase), frame.dt, frame.late, prediction["mode"])
        noise = (prediction["noise_kw"], prediction["bias_lasts"], prediction["below_kw"], prediction["above_kw"])
        summaries = summaries[: _track_errors(states, *rows, predicted_kw, error_kw, *noise, summaries, terms)]

        slots = frame.slot[summaries["row"]]
        weights = dict(zip(slots.tolist(), states["weights"][slots].tolist(), strict=True))
        learnt: list[float] = []
        for slot, minute in zip(slots.tolist(), summaries["minute"].tolist(), strict=True):
            weights[slot] = self._learner.learn(weights[slot], minute)
            learnt += weights[slot]

        adapted_kw = predicted_kw.copy()
        _correct(states, frame.slot, terms, np.array(learnt, float).reshape(-1, _WEIGHT_COUNT), adapted_kw)
        return {"adapted": adapted_kw, "lower": predicted_kw + terms["lower"], "upper": predicted_kw + terms["upper"]}


def bias_lasts(minute_errors_kw: Array, is_first: Array) -> bool:
    """Whether following even a small bias pays, for these `minute_errors_kw` in order of vehicle and time.

    `is_first` is a mask of each vehicle's first minute.
    """
    bias_kw, saved, delayed_kw = 0.0, 0.0, 0.0
    for error_kw, restarts in zip(minute_errors_kw.tolist(), is_first.tolist(), strict=True):
        if restarts:
            bias_kw = delayed_kw = 0.0
        saved += error_kw**2 - (error_kw - delayed_kw) ** 2
        delayed_kw, bias_kw = bias_kw, bias_kw + 60 / (_BIAS_S + _PRIOR_S) * (error_kw - bias_kw)
    return saved > 0


@helper
def _soft_threshold(value: float, threshold: float) -> float:
    """Nearly all of a value that is well above the threshold, and nearly none of one that is well below."""
    return value**5 / (value**4 + threshold**4)


@helper
def _learn_from_old_blocks(state: Row, block: float, noise_kw: float) -> None:
    """Learn from the blocks that have become old enough."""
    for age in range(int(min(block - state.block, _DELAY_BLOCKS))):
        oldest = state.block + 1 + age - _DELAY_BLOCKS
        sums = state.blocks[int(oldest % _DELAY_BLOCKS)]
        seconds = float(sums[0])
        if seconds:
            error, most = sums[1] / seconds, _OUTLIER_NOISES * noise_kw
            kept, bias_kw = 1 - seconds / _TRIAL_S, sums[3] / seconds
            state.bias_by_error = kept * state.bias_by_error + (1 - kept) * bias_kw * error
            state.bias_squared = kept * state.bias_squared + (1 - kept) * bias_kw**2
            state.learnt_s = min(state.learnt_s + seconds, _BIAS_S)
            error = min(max(error, state.bias_kw - most), state.bias_kw + most)
            state.bias_kw += seconds / (state.learnt_s + _PRIOR_S) * (error - state.bias_kw)
            state.mean_predicted_kw += seconds / state.learnt_s * (sums[2] / seconds - state.mean_predicted_kw)
            since_s = (oldest - state.learnt_block) * _BLOCK_S
            state.latest_error_kw += (1 - math.exp(-since_s / _LATEST_S)) * (error - state.latest_error_kw)
            # An error that has plainly ended, such as a cold start's, is forgotten at once.
            slack = _RESET_NOISES * noise_kw
            state.bias_kw = min(
                max(state.bias_kw, min(state.latest_error_kw, 0) - slack), max(state.latest_error_kw, 0) + slack
            )
            state.learnt_block = oldest
        sums[0] = sums[1] = sums[2] = sums[3] = 0
    state.block = block
    state.learnt_block = min(state.learnt_block, block - _DELAY_BLOCKS)  # The clock may have gone back.


@helper
def _summarise(sums: Array, minute: Array) -> None:
    seconds, noise = sums[_SECONDS], sums[_NOISE]
    x, y = sums[_X] / seconds, sums[_Y] / seconds
    spread = math.sqrt(max(sums[_XX] / seconds - x * x, 1e-9))
    minute[0], minute[1] = sums[_DEVIATION] / noise, sums[_RESIDUAL] / noise
    minute[2], minute[3] = spread * seconds / noise, (sums[_XY] / seconds - x * y) / spread * seconds / noise


@helper
def _begin_minute(state: Row, minute: float) -> None:
    state.minute, state.minutes = minute, state.minutes + 1
    rate = _WIDENING * (1 + _FIRST_HASTE * math.exp(-state.minutes / _FIRST_MINUTES))
    for index in range(_SUM_COUNT):
        state.sums[index] = 0
    # An interval that misses more than one time in twenty widens, and one that misses less narrows.
    for mode in range(_MODES):
        step = min(rate * state.delayed_misses[mode], _MAX_WIDENING)
        state.log_width[mode] = min(max(state.log_width[mode] + step, -5), 3)
        state.delayed_misses[mode], state.misses[mode] = state.misses[mode], 0


@kernel
def _track_errors(
    states: Array,
    slots: Array,
    time: Array,
    minutes: Array,
    dt: Array,
    late: Array,
    modes: Array,
    predicted_kw: Array,
    error_kw: Array,
    noise_kw: Array,
    bias_lasts: Array,
    below_kw: Array,
    above_kw: Array,
    summaries: Array,
    terms: Array,
) -> int:
    """Fill `terms` for each row, and `summaries` for each minute that ends. Returns how many did.

    A row's `summary` is the index of the minute that ended just before it, `_SAME_MINUTE` or `_NOTHING_LEARNT`.
    """
    count = 0
    for row in range(len(slots)):
        prefetch(states, upcoming(slots, row + FAR))
        state, now = states[slots[row]], terms[row]
        now.summary = _SAME_MINUTE
        if not late[row]:
            _learn_from_old_blocks(state, time[row] // _BLOCK_S, noise_kw[row])
            if minutes[row] != state.minute:
                now.summary = _NOTHING_LEARNT
                if state.sums[_SECONDS] >= _MIN_SECONDS:
                    summaries[count].row, now.summary = row, count
                    _summarise(state.sums, summaries[count].minute)
                    count += 1
                _begin_minute(state, minutes[row])

        stale_s = (state.block - _DELAY_BLOCKS - state.learnt_block) * _BLOCK_S
        threshold = _LASTING_THRESHOLD_NOISES if bias_lasts[row] else _THRESHOLD_NOISES
        bias_kw, prior = _soft_threshold(state.bias_kw, threshold * noise_kw[row]), (_TRIAL_NOISES * noise_kw[row]) ** 2
        now.bias_kw = bias_kw * min(
            max(_TRIAL_SLACK * (state.bias_by_error + prior) / (state.bias_squared + prior), 0), 1
        )
        deviation = _soft_threshold(state.latest_error_kw - state.bias_kw, _THRESHOLD_NOISES * noise_kw[row])
        now.deviation = 0 if late[row] else deviation * math.exp(-stale_s / _FADE_S)
        now.centred_kw = predicted_kw[row] - state.mean_predicted_kw
        width = math.exp(state.log_width[modes[row]])
        now.lower = min(now.bias_kw + width * below_kw[row], 0)
        now.upper = max(now.bias_kw + width * above_kw[row], 0)

        error, x, step = error_kw[row], predicted_kw[row], dt[row]
        if late[row] or np.isnan(error):
            continue
        block, sums = state.blocks[int(state.block % _DELAY_BLOCKS)], state.sums
        for index, value in enumerate((1.0, error, x, bias_kw)):
            block[index] += value * step
        for index, value in enumerate(
            (1.0, noise_kw[row], now.deviation, error - now.bias_kw, x, error, x * x, x * error)
        ):
            sums[index] += value * step
        state.misses[modes[row]] += ((error < now.lower or error > now.upper) - _MISS_RATE) * min(step, 5)
    return count


@kernel
def _correct(states: Array, slots: Array, terms: Array, learnt: Array, adapted_kw: Array) -> None:
    for row in range(len(slots)):
        state, now = states[slots[row]], terms[row]
        if now.summary != _SAME_MINUTE:
            for index in range(2):
                state.applied[index] = state.delayed[index]
        if now.summary >= 0:
            state.delayed[0], state.delayed[1] = learnt[now.summary, 0], learnt[now.summary, 1]
            for index in range(_WEIGHT_COUNT):
                state.weights[index] = learnt[now.summary, index]
        gain = _soft_threshold(state.applied[1], _THRESHOLD_GAIN)
        adapted_kw[row] += now.bias_kw + state.applied[0] * now.deviation + gain * now.centred_kw

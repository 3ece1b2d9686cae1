"""The online correction and the interval, from measurements that are at least a minute old.

The correction has three parts: the vehicle's lasting error, a share of how far its latest error strays
from that, and a gain on the prediction. River learns the share and the gain.
"""

import math

import numpy as np

from wattline.arrays import Array
from wattline.features.frame import Frame
from wattline.features.rows import MODES
from wattline.models.online.learner import Minute, OnlineLearner, Weights
from wattline.models.predictor import Prediction
from wattline.state.kernels import Row, helper, kernel
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable

_BLOCK_S = 10
_RIPE_BLOCKS = 7
"""The newest second of a block that is this many back is over a minute old."""
_LATEST_S, _LASTING_S, _FADE_S = 20.0, 900.0, 120.0
_DOUBT_S = 250.0
"""The lasting error starts as if this much driving had shown none."""
_OUTLIER_NOISES = 6.0
_LET_GO_NOISES = 1.0
_IGNORED_NOISES, _IGNORED_GAIN = 1.0, 0.02
_MISS_RATE, _WIDENING = 0.05, 0.01
_MIN_SECONDS = 20
_SAME_MINUTE, _NOTHING_LEARNT = -1, -2
_MODES = 3

_SUMS = ("seconds", "noise", "swing", "surprise", "x", "y", "xx", "xy")
_SECONDS, _NOISE, _SWING, _SURPRISE, _X, _Y, _XX, _XY = range(len(_SUMS))
_SUM_COUNT = len(_SUMS)
_STATE = RowType(
    Field("block learnt_s learnt_block lasting latest usual minute"),
    Field("blocks", "f4", axes=[list(map(str, range(_RIPE_BLOCKS))), ["seconds", "error", "predicted"]]),
    Field("sums", axes=[_SUMS]),
    Field("weights", default=Weights(), axes=[Weights._fields]),
    # Each is gathered in one minute, is delayed through the next, and is applied from the one after.
    Field("delayed applied", "f4", Weights()[:2], [Weights._fields[:2]]),
    Field("misses delayed_misses log_width", "f4", axes=[MODES[:_MODES]]),
)
_SUMMARY = np.dtype([("row", "i8"), ("minute", "f8", len(Minute._fields))])
_KNOWN = np.dtype([("turn", "i8"), *((name, "f8") for name in ("lasting", "swing", "effort", "lower", "upper"))])


class OnlineCorrector:
    def __init__(self) -> None:
        self._table = VehicleTable(_STATE)
        self._learner = OnlineLearner()
        self.state: State = {"correction": self._table}

    def restart(self, slots: Array) -> None:
        """Forget the errors of a model that has been replaced."""
        self._table.reset(slots)

    def adapt(self, frame: Frame, phase: Array, predicted_kw: Array, prediction: Prediction) -> dict[str, Array]:
        """`adapted`, `lower` and `upper`, in kW."""
        self._table.reserve(frame.slot.max(initial=-1) + 1)
        states = self._table.rows
        error_kw = np.where(frame["on_charge"] > 0, np.nan, frame["power_kw"] - predicted_kw)
        summaries, known = np.empty(len(frame), _SUMMARY), np.empty(len(frame), _KNOWN)
        rows = (frame.slot, frame.time, np.floor(frame.time / 60 + phase), frame.dt, frame.late, prediction["mode"])
        kw = (predicted_kw, error_kw, prediction["noise_kw"], prediction["below_kw"], prediction["above_kw"])
        summaries = summaries[: _follow(states, *rows, *kw, summaries, known)]

        slots = frame.slot[summaries["row"]]
        weights = dict(zip(slots.tolist(), map(Weights._make, states["weights"][slots].tolist()), strict=True))
        learnt = []
        for slot, minute in zip(slots.tolist(), summaries["minute"].tolist(), strict=True):
            weights[slot] = self._learner.learn(weights[slot], Minute._make(minute))
            learnt.append(weights[slot])
        if weights:
            states["weights"][list(weights)] = list(weights.values())

        adapted_kw = predicted_kw.copy()
        _correct(states, frame.slot, known, np.array(learnt, float).reshape(-1, len(Weights._fields)), adapted_kw)
        return {"adapted": adapted_kw, "lower": predicted_kw + known["lower"], "upper": predicted_kw + known["upper"]}


@helper
def _beyond(value: float, ignored: float) -> float:
    """Nearly all of a large value, and nearly none of one that noise could explain."""
    return value**5 / (value**4 + ignored**4)


@helper
def _ripen(state: Row, block: float, noise_kw: float) -> None:
    """Learn from the blocks that have become old enough."""
    for age in range(int(min(block - state.block, _RIPE_BLOCKS))):
        ripe = state.block + 1 + age - _RIPE_BLOCKS
        sums = state.blocks[int(ripe % _RIPE_BLOCKS)]
        seconds = float(sums[0])
        if seconds:
            error, most = sums[1] / seconds, _OUTLIER_NOISES * noise_kw
            state.learnt_s = min(state.learnt_s + seconds, _LASTING_S)
            error = min(max(error, state.lasting - most), state.lasting + most)
            state.lasting += seconds / (state.learnt_s + _DOUBT_S) * (error - state.lasting)
            state.usual += seconds / state.learnt_s * (sums[2] / seconds - state.usual)
            since_s = (ripe - state.learnt_block) * _BLOCK_S
            state.latest += (1 - math.exp(-since_s / _LATEST_S)) * (error - state.latest)
            # An error that has plainly ended, such as a cold start's, is let go at once.
            slack = _LET_GO_NOISES * noise_kw
            state.lasting = min(max(state.lasting, min(state.latest, 0) - slack), max(state.latest, 0) + slack)
            state.learnt_block = ripe
        sums[0] = sums[1] = sums[2] = 0
    state.block = block


@helper
def _summarise(sums: Array, minute: Array) -> None:
    seconds, noise = sums[_SECONDS], sums[_NOISE]
    x, y = sums[_X] / seconds, sums[_Y] / seconds
    spread = math.sqrt(max(sums[_XX] / seconds - x * x, 1e-9))
    minute[0], minute[1] = sums[_SWING] / noise, sums[_SURPRISE] / noise
    minute[2], minute[3] = spread * seconds / noise, (sums[_XY] / seconds - x * y) / spread * seconds / noise


@helper
def _begin_minute(state: Row, minute: float) -> None:
    state.minute = minute
    for index in range(_SUM_COUNT):
        state.sums[index] = 0
    # An interval that misses more than one time in twenty widens, and one that misses less narrows.
    for mode in range(_MODES):
        state.log_width[mode] = min(max(state.log_width[mode] + _WIDENING * state.delayed_misses[mode], -5), 3)
        state.delayed_misses[mode], state.misses[mode] = state.misses[mode], 0


@kernel
def _follow(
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
    below_kw: Array,
    above_kw: Array,
    summaries: Array,
    known: Array,
) -> int:
    """A row's `turn` says whether a minute ended before it, and if so which summary is that minute's."""
    count = 0
    for row in range(len(slots)):
        state, now = states[slots[row]], known[row]
        now.turn = _SAME_MINUTE
        if not late[row]:
            _ripen(state, time[row] // _BLOCK_S, noise_kw[row])
            if minutes[row] != state.minute:
                now.turn = _NOTHING_LEARNT
                if state.sums[_SECONDS] >= _MIN_SECONDS:
                    summaries[count].row, now.turn = row, count
                    _summarise(state.sums, summaries[count].minute)
                    count += 1
                _begin_minute(state, minutes[row])

        stale_s = (state.block - _RIPE_BLOCKS - state.learnt_block) * _BLOCK_S
        now.lasting = _beyond(state.lasting, _IGNORED_NOISES * noise_kw[row])
        swing = _beyond(state.latest - state.lasting, _IGNORED_NOISES * noise_kw[row])
        now.swing = 0 if late[row] else swing * math.exp(-stale_s / _FADE_S)
        now.effort = predicted_kw[row] - state.usual
        width = math.exp(state.log_width[modes[row]])
        now.lower = min(now.lasting + width * below_kw[row], 0)
        now.upper = max(now.lasting + width * above_kw[row], 0)

        error, x, step = error_kw[row], predicted_kw[row], dt[row]
        if late[row] or np.isnan(error):
            continue
        block, sums = state.blocks[int(state.block % _RIPE_BLOCKS)], state.sums
        for index, value in enumerate((1.0, error, x)):
            block[index] += value * step
        for index, value in enumerate((1.0, noise_kw[row], now.swing, error - now.lasting, x, error, x * x, x * error)):
            sums[index] += value * step
        state.misses[modes[row]] += ((error < now.lower or error > now.upper) - _MISS_RATE) * min(step, 5)
    return count


@kernel
def _correct(states: Array, slots: Array, known: Array, learnt: Array, adapted_kw: Array) -> None:
    for row in range(len(slots)):
        state, now = states[slots[row]], known[row]
        if now.turn != _SAME_MINUTE:
            for index in range(2):
                state.applied[index] = state.delayed[index]
                if now.turn != _NOTHING_LEARNT:
                    state.delayed[index] = learnt[now.turn, index]
        gain = _beyond(state.applied[1], _IGNORED_GAIN)
        adapted_kw[row] += now.lasting + state.applied[0] * now.swing + gain * now.effort

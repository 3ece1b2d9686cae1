"""Summing errors into minutes for River, and applying what it learnt once that is a minute old."""

import numpy as np

from wattline.engine.online import Belief, Minute, OnlineLearner
from wattline.engine.outputs import Columns, as_times
from wattline.features.frame import Frame
from wattline.kernels import Array, State, VehicleTable, blank_row, kernel

_MIN_SECONDS = 20
_SAME_MINUTE, _NOTHING_LEARNT = -1, -2

_STATE = blank_row(
    [
        *((name, "f8") for name in ("minute", "seconds", "error", "noise", "standing_s", "standing_error")),
        ("applied", "f8", 2),
        ("ripening", "f8", 2),  # learnt from the minute before this one, so not yet old enough
        ("belief", "f8", len(Belief._fields)),
    ]
)
_STATE["belief"] = Belief()
_SUMMARY = np.dtype([("row", "i8"), ("minute", "f8", len(Minute._fields))])


class Adapter:
    def __init__(self) -> None:
        self._table = VehicleTable(_STATE)
        self._learner = OnlineLearner()
        self.state: State = {"adaptation": self._table}

    def restart(self, slots: Array) -> None:
        """Forget the errors of a model that has been replaced, but not an alarm that is in force."""
        slots = slots[slots < len(self._table.rows)]
        alarm = Belief._fields.index("alarm_kw")
        in_force = self._table.rows["belief"][slots, alarm]
        self._table.reset(slots)
        self._table.rows["belief"][slots, alarm] = in_force

    def adapt(self, frame: Frame, phase: Array, predicted_kw: Array, noise_kw: Array) -> tuple[Array, Columns]:
        """The correction for each second, and any alarms, with the row that raised each."""
        self._table.reserve(frame.slot.max(initial=-1) + 1)
        states, moving = self._table.rows, frame["moving"] > 0
        error_kw = np.where(frame["on_charge"] > 0, np.nan, frame["power_kw"] - predicted_kw)
        summaries, turns = np.empty(len(frame), _SUMMARY), np.empty(len(frame), np.int64)
        minutes = np.floor(frame.time / 60 + phase)
        count = _summarise(
            states, frame.slot, minutes, frame.dt, frame.late, moving, error_kw, noise_kw, summaries, turns
        )

        rows = summaries["row"][:count]
        slots = frame.slot[rows]
        beliefs = dict(zip(slots.tolist(), map(Belief._make, states["belief"][slots].tolist()), strict=True))
        learnt, alarms = [], []
        for row, slot, minute in zip(rows.tolist(), slots.tolist(), summaries["minute"][:count].tolist(), strict=True):
            beliefs[slot], alarm = self._learner.learn(beliefs[slot], Minute._make(minute))
            learnt.append(beliefs[slot][:2])
            if alarm:
                alarms.append((row, *alarm))
        if beliefs:
            states["belief"][list(beliefs)] = list(beliefs.values())

        correction_kw = np.empty(len(frame))
        _apply(states, frame.slot, moving, turns, np.array(learnt, float).reshape(-1, 2), correction_kw)
        table = np.array(alarms, object).reshape(-1, 4)
        raised_at = table[:, 0].astype(np.int64)
        return correction_kw, {
            "row": raised_at,
            "time": as_times(frame.time[raised_at]),
            "kind": table[:, 1],
            "size_kw": table[:, 2].astype(float).round(3),
            "likely_cause": table[:, 3],
        }


@kernel
def _summarise(
    states: Array,
    slots: Array,
    minutes: Array,
    dt: Array,
    late: Array,
    moving: Array,
    error_kw: Array,
    noise_kw: Array,
    summaries: Array,
    turns: Array,
) -> int:
    """`turns` says for each row whether a minute ended before it, and if so which summary is that minute's."""
    count = 0
    for row in range(len(slots)):
        state, turns[row] = states[slots[row]], _SAME_MINUTE
        if late[row]:
            continue
        if minutes[row] != state.minute:
            turns[row] = _NOTHING_LEARNT
            if state.seconds >= _MIN_SECONDS:
                summaries[count].row, minute = row, summaries[count].minute
                minute[0], minute[1] = state.error / state.seconds, state.noise / state.seconds
                minute[2], minute[3] = (
                    1 - state.standing_s / state.seconds,
                    state.standing_error / state.standing_s,
                )
                turns[row] = count
                count += 1
            state.minute = minutes[row]
            state.seconds = state.error = state.noise = state.standing_s = state.standing_error = 0.0
        if not np.isnan(error_kw[row]):
            state.seconds += dt[row]
            state.error += error_kw[row] * dt[row]
            state.noise += noise_kw[row] * dt[row]
            if not moving[row]:
                state.standing_s += dt[row]
                state.standing_error += error_kw[row] * dt[row]
    return count


@kernel
def _apply(states: Array, slots: Array, moving: Array, turns: Array, learnt: Array, correction_kw: Array) -> None:
    for row in range(len(slots)):
        state, turn = states[slots[row]], turns[row]
        if turn != _SAME_MINUTE:
            for index in range(2):
                state.applied[index] = state.ripening[index]
                if turn != _NOTHING_LEARNT:
                    state.ripening[index] = learnt[turn, index]
        correction_kw[row] = state.applied[0] + state.applied[1] * moving[row]

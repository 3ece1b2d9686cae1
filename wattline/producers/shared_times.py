"""Noticing when many records share a time with another, so that only the first of each would be used."""

from collections import Counter

import numpy as np

from wattline.io.times import DAY_S
from wattline.telemetry.records import Records
from wattline.telemetry.signals import ROUTE

_SAMPLED_ROWS = 4096
"""Of each batch. Chosen to cost little beside reading it."""
_MOST_REPEATS = 0.6
"""Chosen above a half, which two sources of one signal give, or a file that is given twice."""
_MOST_MIXED_REPEATS, _CLEAR_MAJORITY = 0.2, 3
"""Two vehicles repeat at most half their times, so less will do where three times as many signals say so as not."""
_ENOUGH_VALUES = 50
"""Chosen so that a handful of records is not judged."""


class SharedTimes:
    """Tells a clock that is too coarse, or vehicles that have one id, from repeats that lose nothing.

    Records that are sent again, or sampled several times in a second, differ less within one time than from one time
    to the next. Those of different vehicles differ more.
    """

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._step_s = DAY_S
        """The greatest common divisor of the steps between times, and a day."""

    def add(self, records: Records) -> None:
        """Take in a sample of the next batch of `records`, in which each vehicle's are in time order."""
        sample = records[:_SAMPLED_ROWS]
        if not len(sample):
            return
        vehicle = np.unique(sample.vehicle.astype(str), return_inverse=True)[1]
        order = np.argsort(vehicle, kind="stable")
        steps_s = np.ceil(np.abs(np.diff(sample.time)) % DAY_S).astype(np.int64)
        self._step_s = int(np.gcd.reduce(steps_s, initial=self._step_s))
        is_known = np.isfinite(sample.values[order])
        for signal in np.flatnonzero(is_known.any(axis=0)):
            rows = order[is_known[:, signal]]
            values, is_same = sample.values[rows, signal], np.diff(vehicle[rows]) == 0
            is_repeat = is_same & (np.diff(sample.time[rows]) == 0)
            self._counts.update(values=len(rows), repeats=int(is_repeat.sum()))
            if is_repeat.any() and signal != ROUTE:
                firsts = np.flatnonzero(np.r_[True, ~is_repeat])
                across = np.abs(np.diff(values[firsts]))[is_same[firsts[1:] - 1]]
                within = np.abs(np.diff(values))[is_repeat].mean()
                excess = within - across.sum() / max(len(across), 1)
                self._counts.update(mixed=len(rows) * int(excess > 0), alike=len(rows) * int(excess < 0))

    def problems(self) -> list[str]:
        """Return what is wrong, with its cure, if many of the values so far would be dropped as duplicates."""
        share = self._counts["repeats"] / max(self._counts["values"], 1)
        mixed, alike = self._counts["mixed"], self._counts["alike"]
        most = _MOST_MIXED_REPEATS if mixed > _CLEAR_MAJORITY * alike else _MOST_REPEATS
        if share <= most or self._counts["values"] < _ENOUGH_VALUES:
            return []
        lost = f"{share:.0%} of the records have the time of an earlier one, and would be dropped as duplicates"
        if self._step_s == DAY_S:
            return [f"{lost}: the times are only dates. Set layout.time to the time of day, and layout.date to them."]
        if self._step_s % 60 == 0:
            return [f"{lost}: the times have no seconds. Export them with seconds, or keep one row in each minute."]
        if mixed > alike:
            return [f"{lost}: they seem to be of several vehicles. Set layout.vehicle_id to the column of ids."]
        return []

"""Finding the rows of a file whose clock leapt away and came back, which sorting by time would hide."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wattline.arrays import Array
from wattline.io.times import DAY_S

_LEAP_S = 900.0
"""A longer step is a leap. It is the distance at which the engine takes a lone record for wild."""
_JUMP_S = 300
"""A step against the file's order counts as a clock jump past this. Chosen well above ordinary disorder."""
_DISORDER_S = 60.0
"""Chosen as more than records overtake one another by on their way from a bus."""
_UNSORTED_SHARE = 0.05
"""A file with more of its steps going each way is in no order. Chosen between a few glitches and a shuffle's third."""
_MOST_LEAPS = 4
"""In one excursion. Chosen to admit a clock that tries a few wrong values, and to bound the search."""


@dataclass
class Run:
    """Consecutive rows of one vehicle with no leap between them: the first and last time and line, and their count."""

    first: float
    last: float
    first_line: int
    last_line: int
    rows: int


class RowOrder:
    """Follows each vehicle's times in the order in which a file has them.

    >>> order = RowOrder()
    >>> order.add(["bus"], np.zeros(5, int), np.array([0, 10, 9e7, 30, 40]), np.arange(2, 7))
    >>> [(vehicle, run.first_line) for vehicle, run in order.excursions()]
    [('bus', 4)]
    """

    def __init__(self) -> None:
        self._runs: dict[str, list[Run]] = defaultdict(list)
        self._rows = 0
        self._steps = np.zeros((3, 2), np.int64)
        """How many steps went forward and back: by any amount, by more than disorder, and by a jump."""

    def add(self, names: list[str], which: Array, time: Array, lines: Array) -> None:
        """Take in the next chunk: its distinct vehicle `names`, and each row's index in them, `time` and line."""
        order = np.argsort(which, kind="stable")
        order = order[np.isfinite(time[order])]
        if not len(order):
            return
        which, time, lines = which[order], time[order], lines[order]
        steps_s, is_same = np.diff(time), np.diff(which) == 0
        own_s = steps_s[is_same]
        self._steps += [[(own_s > least).sum(), (own_s < -least).sum()] for least in (0, _DISORDER_S, _JUMP_S)]
        self._rows += len(order)
        if self._steps[1].min() > _MOST_LEAPS + _UNSORTED_SHARE * self._rows:
            self._runs.clear()
            return
        starts = np.flatnonzero(np.r_[True, ~is_same | (np.abs(steps_s) > _LEAP_S)])
        ends = np.r_[starts[1:], len(order)] - 1
        columns = which[starts], time[starts], time[ends], lines[starts], lines[ends], ends - starts + 1
        for vehicle, *fields in zip(*(column.tolist() for column in columns), strict=True):
            run, runs = Run(*fields), self._runs[names[vehicle]]
            if runs and abs(run.first - runs[-1].last) <= _LEAP_S:
                runs[-1].last, runs[-1].last_line, runs[-1].rows = run.last, run.last_line, runs[-1].rows + run.rows
            else:
                runs.append(run)

    @property
    def clock_jumps(self) -> int:
        """How often a vehicle's time steps against the order of the file by more than a few minutes."""
        forward, backward = self._steps[0]
        return int(self._steps[2, int(forward >= backward)])

    def excursions(self) -> list[tuple[str, Run]]:
        """Return each run whose times are wild, with its vehicle."""
        return [(vehicle, run) for vehicle, runs in self._runs.items() for run in _wild(runs)]


def _wild(runs: list[Run]) -> list[Run]:
    """Those of a vehicle's runs that interrupt its clock, and are neither among its other times nor late data."""
    steady, away, at = [], [], 0
    while at < len(runs):
        steady.append(runs[at])
        ends = range(at + 2, min(at + _MOST_LEAPS + 1, len(runs)))
        back = next((end for end in ends if _resumes(runs[at], runs[at + 1 : end], runs[end])), at + 1)
        away += [(run, runs[at].last) for run in runs[at + 1 : back]]
        at = back
    if not away:
        return []
    low, high = np.sort([(run.first, run.last) for run in steady]).T
    return [
        run
        for run, left_at in away
        if not ((low - _LEAP_S <= run.first) & (run.first <= high + _LEAP_S)).any()
        and not low.min() - DAY_S <= run.first < left_at
    ]


def _resumes(before: Run, between: list[Run], after: Run) -> bool:
    """Whether the clock takes up where it left off, having skipped about as long as the few rows `between` last."""
    skipped_s, lasted_s = abs(after.first - before.last), sum(abs(run.last - run.first) for run in between)
    is_few = lasted_s <= _LEAP_S and sum(run.rows for run in between) < before.rows + after.rows
    return is_few and lasted_s - _DISORDER_S <= skipped_s <= lasted_s + _LEAP_S

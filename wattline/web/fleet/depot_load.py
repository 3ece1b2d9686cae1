"""A depot's planned and measured charging, by the quarter of an hour."""

import math
from collections import defaultdict
from collections.abc import Iterable

from wattline.scheduling.site import STEP_H, STEP_S

SHOWN_PAST_S = 12 * 3600
"""Chosen so that the morning shift sees the whole night."""
_MOST_STEPS = 2 * SHOWN_PAST_S // STEP_S
"""Twice what is shown, which leaves room for steps that a wrong clock has put in the future."""

Periods = Iterable[tuple[float, float, float]]
"""The Unix start and end, and the kW, of spells that each lie within a quarter of an hour."""


class DepotLoad:
    """The grid energy that a depot's buses were to take, and took, in each step.

    >>> load = DepotLoad()
    >>> for minute in range(20):
    ...     load.add_measured(60 * minute, grid_kwh=1)
    >>> load.measured_kw(now=1200)
    {0: 60.0, 900: 60.0}
    """

    def __init__(self) -> None:
        self._planned_kwh: dict[int, float] = defaultdict(float)
        self._measured_kwh: dict[int, float] = defaultdict(float)
        self._since = math.inf

    def add_measured(self, at: float, grid_kwh: float) -> None:
        """Count `grid_kwh`, which may be 0, as drawn at the Unix time `at`."""
        self._since = min(self._since, at)
        _add(self._measured_kwh, at, grid_kwh)

    def add_planned(self, periods: Periods, until: float) -> None:
        """Keep the part of a replaced plan's `periods` that lies before the Unix time `until`."""
        for start, end, kw in periods:
            if start < until:
                _add(self._planned_kwh, start, kw * (min(end, until) - start) / 3600)

    def measured_kw(self, now: float) -> dict[int, float]:
        """The mean power of each recent step in which a bus was heard, over the part of it that was watched."""
        watched_s = {
            start: min(start + STEP_S, now) - max(start, self._since) for start in _recent(self._measured_kwh, now)
        }
        return {start: 3600 * self._measured_kwh[start] / span_s for start, span_s in watched_s.items() if span_s >= 60}

    def planned_kw(self, periods: Periods, now: float) -> dict[int, float]:
        """The mean power of each step from `now` less 12 hours: by past plans, and then by the current `periods`."""
        kwh = defaultdict(float, {start: self._planned_kwh[start] for start in _recent(self._planned_kwh, now)})
        for start, end, kw in periods:
            kwh[_step_start(start)] += kw * (end - start) / 3600
        return {start: kwh[start] / STEP_H for start in range(min(kwh), max(kwh) + 1, STEP_S)} if kwh else {}


def _add(kwh: dict[int, float], at: float, more_kwh: float) -> None:
    kwh[_step_start(at)] += more_kwh
    if len(kwh) > _MOST_STEPS:
        del kwh[min(kwh)]


def _recent(kwh: dict[int, float], now: float) -> list[int]:
    return sorted(start for start in kwh if start >= now - SHOWN_PAST_S)


def _step_start(at: float) -> int:
    return int(at // STEP_S) * STEP_S

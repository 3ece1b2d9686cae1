"""One symptom of one vehicle under River's Page-Hinkley test, with an alarm that is raised once and cleared once.

One detector serves the whole fleet. A watch is a few numbers that are loaded into it for each update.
"""

from typing import Self

import msgspec
from river import drift

_TRUSTED_STRETCHES = 100
"""A fitted model counts as this much evidence that a vehicle's usual error is none."""
_SETTLING_STRETCHES = 30
_MOST_STRETCHES = 5000
_RECENT_WEIGHT = 0.3
_UNEVEN_SHARE = 0.15
"""What the fleet shares reaches its vehicles unevenly: in a cold snap, some cabins are warm and some not yet."""
_EVIDENCE = 6.0
"""In units of the smallest fault: one of twice that size takes this many stretches."""


class DetectorState(msgspec.Struct, array_like=True, gc=False):
    alarm: float
    """The size of the alarm in force, or 0."""
    stretches: float
    usual: float = 0
    recent: float = 0
    rise: float = 0
    fall: float = 0
    calm: float = 0

    @classmethod
    def fresh(cls, alarm: float, *, is_fitted: bool) -> Self:
        return cls(alarm, _TRUSTED_STRETCHES if is_fitted else 0)

    @property
    def shift(self) -> float:
        return self.recent - self.usual

    def note(self, size: float, *, afresh: bool) -> None:
        self.recent += (1 if afresh else _RECENT_WEIGHT) * (size - self.recent)


class Detector:
    def __init__(self) -> None:
        self._detector = drift.PageHinkley(min_instances=_SETTLING_STRETCHES, alpha=1.0)

    def turns(
        self,
        watch: DetectorState,
        size: float,
        shared: float,
        smallest: float,
        noise: float,
        caution: float,
        either_way: bool,
    ) -> bool:
        """Weigh one more size, of which the fleet has `shared`. Did that raise or clear the alarm?"""
        excess, recent = size - shared - watch.usual, watch.shift - shared
        smallest = max(smallest, noise) + _UNEVEN_SHARE * abs(shared)
        threshold = _EVIDENCE * smallest
        if watch.stretches >= _SETTLING_STRETCHES:
            most = 2.5 * smallest  # No few wild minutes can raise an alarm, or clear one.
            excess = min(max(excess, -most), most)
        if watch.alarm:
            remaining = excess if watch.alarm > 0 else -excess
            watch.calm = max(watch.calm + min(0.7 * smallest - remaining, smallest), 0)
            if watch.calm < threshold / 2:
                return False
            watch.alarm = watch.calm = 0
            return True

        if not self._has_drifted(watch, watch.usual + excess, smallest, caution * threshold):
            return False
        # The fleet's shift is known only a little after each vehicle's own, and may have caught up by now.
        is_own = recent > smallest if watch.rise > watch.fall else either_way and recent < -smallest
        if is_own or abs(recent) < smallest / 2 or not either_way:
            watch.alarm, watch.rise, watch.fall = recent if is_own else 0, 0, 0
        return is_own

    def _has_drifted(self, watch: DetectorState, value: float, delta: float, threshold: float) -> bool:
        detector, mean = self._detector, self._detector._x_mean
        detector.delta, detector.threshold, detector._drift_detected = delta, threshold, False
        mean.n, mean._mean = watch.stretches, watch.usual
        detector._sum_increase, detector._sum_decrease = watch.rise, -watch.fall
        detector._min_increase = detector._max_decrease = 0.0
        detector.update(value)
        watch.stretches, watch.usual = min(mean.n, _MOST_STRETCHES), mean._mean
        if watch.stretches >= _SETTLING_STRETCHES:
            watch.rise, watch.fall = max(detector._sum_increase, 0), max(-detector._sum_decrease, 0)
        return detector.drift_detected

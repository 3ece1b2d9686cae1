"""River's Page-Hinkley test on one symptom of one vehicle, with an alarm that is raised once and cleared once.

One River detector serves the whole fleet: a `DetectorState` is a few numbers that are loaded into it for each update.
The constants are chosen, not fitted. docs/accuracy.md gives the false alarms and delays that follow from them.
"""

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any, Self

import msgspec
import river
from river import stats

_TRUSTED_WINDOWS = 100
"""A fitted model counts as this many windows without error, some hours' worth, so that an early fault stands out."""
_SETTLING_WINDOWS = 30
"""River's default for `min_instances`."""
_MAX_WINDOWS = 5000
"""The mean follows about this many windows, a week or two of service, so that it can move with the seasons."""
_RECENT_WEIGHT = 0.3
"""An alarm's size is that of the last three windows or so, since it takes about that many to be raised."""
_UNEVEN_SHARE = 0.15
"""What the fleet shares reaches its vehicles unevenly: in a cold snap, some cabins are warm and some not yet."""
_THRESHOLD = 6.0
"""In units of the smallest fault: one of twice that size takes at least this many windows."""
_MAX_EXCESS = 2.5
"""In the same units. Windows are winsorised to it, so that no few wild minutes can raise an alarm."""
_NOISY_WINDOWS = 12
"""However noisy the symptom, a fault that is plain enough is found in this many windows."""
_RECOVERED = 0.7
"""In the same units. It is below 1, so that a fault of just the smallest size does not come and go."""


class DetectorState(msgspec.Struct, gc=False):
    """The test's state for one symptom of one vehicle. Sizes are shares of the usual power."""

    alarm: float = 0
    """The size of the alarm in force, or 0."""
    windows: float = 0
    mean: float = 0
    """The symptom's usual size, over those windows."""
    recent: float = 0
    sum_increase: float = 0
    """The Page-Hinkley statistic for a rise: the cumulative sum, above its minimum."""
    sum_decrease: float = 0
    sum_recovery: float = 0
    """The like evidence that the alarm's cause has gone."""

    @classmethod
    def fresh(cls, alarm: float, *, is_fitted: bool) -> Self:
        """A state with no past, in which `alarm` is in force. If the model `is_fitted`, a mean of 0 is trusted."""
        return cls(alarm, _TRUSTED_WINDOWS if is_fitted else 0)

    @property
    def shift(self) -> float:
        """How far the symptom has lately been from its mean."""
        return self.recent - self.mean

    def smooth(self, size: float, *, restart: bool) -> None:
        """Move the recent size towards `size`, or with `restart`, set it to that."""
        self.recent += (1 if restart else _RECENT_WEIGHT) * (size - self.recent)


class Detector:
    """Raises and clears alarms by the test of Page's "Continuous Inspection Schemes".

    >>> detector, state = Detector(), DetectorState.fresh(0, is_fitted=True)
    >>> for window, size in enumerate([0.0] * 10 + [0.3] * 10 + [0.0] * 10):
    ...     state.smooth(size, restart=False)
    ...     if detector.update(state, size, smallest=0.08):
    ...         print(window, "raised" if state.alarm else "cleared")
    14 raised
    23 cleared
    """

    def __init__(self) -> None:
        self._test = _page_hinkley()

    def update(
        self,
        state: DetectorState,
        size: float,
        smallest: float,
        *,
        fleet_shift: float = 0,
        noise_threshold: float = 0,
        two_sided: bool = True,
    ) -> bool:
        """Weigh one more window.

        Args:
            state: The vehicle's state for this symptom, which is changed.
            size: The symptom's size in the window.
            smallest: The smallest shift that counts as a fault.
            fleet_shift: The part of the size that the whole fleet shares.
            noise_threshold: The evidence that noise could gather by chance. An alarm needs more.
            two_sided: Whether a fall is a fault too.

        Returns:
            Whether the alarm was raised or cleared. `state.alarm` says which.
        """
        excess, recent = size - fleet_shift - state.mean, state.shift - fleet_shift
        smallest += _UNEVEN_SHARE * abs(fleet_shift)
        threshold = _THRESHOLD * smallest
        if state.windows >= _SETTLING_WINDOWS:
            most = max(_MAX_EXCESS * smallest, smallest + noise_threshold / _NOISY_WINDOWS)
            excess = min(max(excess, -most), most)
        if state.alarm:
            remaining = excess if state.alarm > 0 else -excess
            state.sum_recovery = max(state.sum_recovery + min(_RECOVERED * smallest - remaining, smallest), 0)
            if state.sum_recovery < threshold / 2:
                return False
            state.alarm = state.sum_recovery = 0
            return True

        if not self.has_drifted(state, state.mean + excess, smallest, max(threshold, noise_threshold)):
            return False
        # The fleet's shift is known only a little after each vehicle's own, and may have caught up by now.
        is_own = recent > smallest if state.sum_increase > state.sum_decrease else two_sided and recent < -smallest
        if is_own or abs(recent) < smallest / 2 or not two_sided:
            state.alarm, state.sum_increase, state.sum_decrease = recent if is_own else 0, 0, 0
        return is_own

    def has_drifted(self, state: DetectorState, value: float, delta: float, threshold: float) -> bool:
        """Add `value` to `state`, and return whether River's test, with this `delta` and `threshold`, finds drift."""
        if self._test.drift_detected:
            self._test = _page_hinkley()  # Or it would reset itself, and lose the state that is loaded below.
        test, mean = self._test, stats.Mean()
        test.delta, test.threshold = delta, threshold
        if state.windows:
            mean.update(state.mean, state.windows)
        # River's only public way to save a detector is a pickle, so these five private attributes are used.
        test._x_mean, test._sum_increase, test._sum_decrease = mean, state.sum_increase, -state.sum_decrease
        test._min_increase = test._max_decrease = 0.0
        test.update(value)
        state.windows, state.mean = min(mean.n, _MAX_WINDOWS), mean.get()
        if state.windows >= _SETTLING_WINDOWS:
            state.sum_increase, state.sum_decrease = max(test._sum_increase, 0), max(-test._sum_decrease, 0)
        return test.drift_detected


def _page_hinkley() -> Any:
    return _page_hinkley_type()(min_instances=_SETTLING_WINDOWS, alpha=1.0)


@cache
def _page_hinkley_type() -> Any:
    """`river.drift.PageHinkley`, from its module alone. Its package would import most of SciPy, for other detectors."""
    spec = PathFinder.find_spec("river.drift.page_hinkley", [f"{folder}/drift" for folder in river.__path__])
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module.PageHinkley

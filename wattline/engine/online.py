"""What River learns about one vehicle from each minute's error: a correction, and whether it has drifted.

One set of River objects serves the whole fleet. A vehicle's state is a short list of numbers that is
loaded into them for each update, so it costs little memory and can be saved without pickling.
"""

import math
from typing import NamedTuple

from river import drift, linear_model, optim

_LEARNING_RATE = 0.1
_OUTLIER_NOISES = 5.0
_RECENT_WEIGHT = 0.2
_DETECTOR_SUMS = ("_sum_increase", "_sum_decrease", "_min_increase", "_max_decrease")


class Minute(NamedTuple):
    error_kw: float
    noise_kw: float
    moving_share: float
    standing_error_kw: float
    """NaN if the vehicle never stood."""


class Belief(NamedTuple):
    standing_kw: float = 0
    moving_extra_kw: float = 0
    recent_kw: float = 0
    recent_standing_kw: float = 0
    usual_kw: float = 0
    usual_standing_kw: float = 0
    alarm_kw: float = 0
    """The size of the alarm in force, or 0."""
    minutes: float = 0
    mean: float = 0
    sum_increase: float = 0
    sum_decrease: float = 0
    min_increase: float = math.inf
    max_decrease: float = -math.inf


class Alarm(NamedTuple):
    kind: str
    size_kw: float
    likely_cause: str | None


_FRESH_DETECTOR: tuple[float, ...] = Belief()[-6:]


class OnlineLearner:
    def __init__(self) -> None:
        self._loss = optim.losses.Huber()
        self._regression = linear_model.LinearRegression(
            optimizer=optim.SGD(_LEARNING_RATE), intercept_lr=_LEARNING_RATE, loss=self._loss
        )
        # In units of the minute's noise: a shift of more than one must add up to twenty.
        self._detector = drift.PageHinkley(min_instances=10, delta=1.0, threshold=20.0, alpha=1.0)

    def learn(self, belief: Belief, minute: Minute) -> tuple[Belief, Alarm | None]:
        standing_kw, moving_extra_kw = self._correct(belief, minute)
        recent = _towards(belief.recent_kw, minute.error_kw, _RECENT_WEIGHT)
        recent_standing = _towards(belief.recent_standing_kw, minute.standing_error_kw, _RECENT_WEIGHT)
        usual, usual_standing, alarm_kw = belief.usual_kw, belief.usual_standing_kw, belief.alarm_kw
        size_kw, alarm, detector = recent - usual, None, _FRESH_DETECTOR

        # Drift is judged on the uncorrected error, or the correction would hide the fault that it follows.
        if not minute.moving_share:
            detector = belief[-len(detector) :]  # A parked bus may be switched on or off, and neither is a fault.
        elif not alarm_kw:
            drifted, detector = self._detect(belief, minute)
            if drifted and abs(size_kw) > minute.noise_kw:
                alarm_kw = size_kw
                at_rest_too = (recent_standing - usual_standing) / size_kw > 0.5
                cause = "heating, cooling or another auxiliary load" if at_rest_too else "drivetrain or current sensor"
                alarm = Alarm("power_high" if size_kw > 0 else "power_low", size_kw, cause)
            elif abs(size_kw) < minute.noise_kw or belief.minutes < self._detector.min_instances:
                weight = 1 / min(belief.minutes + 1, 120)
                usual = _towards(usual, minute.error_kw, weight)
                usual_standing = _towards(usual_standing, minute.standing_error_kw, weight)
            if drifted:
                detector = _FRESH_DETECTOR
        elif minute.moving_share > 0.5 and size_kw / alarm_kw < 0.25:
            alarm_kw, alarm = 0, Alarm("cleared", size_kw, None)
        corrections = (standing_kw, moving_extra_kw, recent, recent_standing, usual, usual_standing, alarm_kw)
        return Belief._make((*corrections, *detector)), alarm

    def _correct(self, belief: Belief, minute: Minute) -> tuple[float, float]:
        regression = self._regression
        regression.intercept, regression._weights["moving"] = belief.standing_kw, belief.moving_extra_kw
        self._loss.epsilon = _OUTLIER_NOISES * minute.noise_kw
        regression.learn_one({"moving": minute.moving_share}, minute.error_kw)
        return regression.intercept, regression._weights["moving"]

    def _detect(self, belief: Belief, minute: Minute) -> tuple[bool, tuple[float, ...]]:
        detector, mean = self._detector, self._detector._x_mean
        detector._drift_detected, mean.n, mean._mean = False, belief.minutes, belief.mean
        vars(detector).update(zip(_DETECTOR_SUMS, belief[-4:], strict=True))
        # Clipped, so that no single wild minute can raise an alarm.
        excess = (minute.error_kw - belief.usual_kw) / minute.noise_kw
        clipped = min(max(excess, -_OUTLIER_NOISES), _OUTLIER_NOISES)
        detector.update(clipped + belief.usual_kw / minute.noise_kw)
        return detector.drift_detected, (
            mean.n,
            mean._mean,
            *(getattr(detector, name) for name in _DETECTOR_SUMS),
        )


def _towards(average: float, value: float, weight: float) -> float:
    return average if math.isnan(value) else average + weight * (value - average)

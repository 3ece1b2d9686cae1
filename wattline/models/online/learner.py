"""What River learns about one vehicle from each minute: how far to trust its latest error, and its gain.

One River model serves the whole fleet. A vehicle's weights are loaded into it for each update, so they cost
little memory and can be saved without pickling.
"""

from typing import NamedTuple

from river import linear_model, optim

_TRUST_RATE, _MOST_TRUST = 0.05, 0.5
_SLOWEST_GAIN_RATE = 0.03
_TELLING_EFFORT = 6.0
_OUTLIER_NOISES = 1.5


class Minute(NamedTuple):
    """In units of the model's minute noise."""

    swing: float
    """The latest error less the lasting one, as they were known during this minute."""
    surprise: float
    """This minute's error less the lasting one."""
    effort: float
    """The spread of predicted power within the minute."""
    effort_error: float
    """The error that went with it."""


class Weights(NamedTuple):
    trust: float = 0.2
    gain: float = 0.0
    minutes: float = 0


class OnlineLearner:
    def __init__(self) -> None:
        # Each sample's weight is normalised by its input, so that it is the share of the error that is learnt.
        loss = optim.losses.Huber(_OUTLIER_NOISES)
        self._regression = linear_model.LinearRegression(optimizer=optim.SGD(1.0), loss=loss, intercept_lr=0)

    def learn(self, weights: Weights, minute: Minute) -> Weights:
        regression, learnt = self._regression, self._regression._weights
        learnt["swing"], learnt["effort"] = weights.trust, weights.gain
        regression.learn_one({"swing": minute.swing}, minute.surprise, _TRUST_RATE / (1 + minute.swing**2))
        trust = min(max(learnt["swing"], 0), _MOST_TRUST)
        if minute.effort < _TELLING_EFFORT:
            return Weights(trust, weights.gain, weights.minutes)
        rate = max(1 / (weights.minutes + 6), _SLOWEST_GAIN_RATE)
        regression.learn_one({"effort": minute.effort}, minute.effort_error, rate / minute.effort**2)
        return Weights(trust, min(max(learnt["effort"], -1), 2), weights.minutes + 1)

"""Online regression, a minute at a time, of two weights in one vehicle's correction.

Each is a regression on one input, with River's Huber loss and its stochastic gradient descent. The caller keeps the
weights, so a fleet's cost little memory and can be saved without pickling.
"""

from collections.abc import Sequence
from typing import NamedTuple

from river import optim

# These constants are chosen, each for the reason given.
_PERSISTENCE_RATE, _MAX_PERSISTENCE = 0.05, 0.5
"""The weight follows about 20 minutes. An error that is over a minute old is never applied at more than half."""
_MIN_GAIN_RATE = 0.03
"""The gain starts as a running mean, and then follows about the last 30 minutes that showed it."""
_MIN_POWER_SPREAD = 6.0
"""In minute noises. In a steadier minute, a gain cannot be told from an offset."""
_OUTLIER_NOISES = 1.5
"""Where the Huber loss turns linear, so that one wild minute moves a weight little."""


class Minute(NamedTuple):
    """One vehicle's minute, in units of the model's minute noise."""

    deviation: float
    """The latest error less the bias, as they were known during this minute."""
    residual: float
    """This minute's error less the bias."""
    power_spread: float
    """The standard deviation of predicted power within the minute."""
    proportional_error: float
    """The covariance of the error with predicted power, over that standard deviation."""


class Weights(NamedTuple):
    """What has been learnt about one vehicle."""

    persistence: float = 0.2
    """The share of the latest deviation from the bias that is expected to last."""
    gain: float = 0.0
    """The error for each kW of predicted power."""
    minutes: float = 0
    """How many have gone into the gain."""


class OnlineLearner:
    """Updates any vehicle's weights.

    >>> minute = Minute(deviation=0, residual=0, power_spread=10, proportional_error=0.6)
    >>> round(OnlineLearner().learn(Weights(), minute).gain, 3)
    0.01
    """

    def __init__(self) -> None:
        self._loss, self._optimiser = optim.losses.Huber(_OUTLIER_NOISES), optim.SGD(1.0)

    def learn(self, weights: Sequence[float], minute: Sequence[float]) -> Weights:
        """The `Weights` after one step on a `Minute`. Either may be given as a plain list."""
        (persistence, gain, minutes), (deviation, residual, spread, proportional_error) = weights, minute
        # Each rate is normalised by its input, so that it is the share of the error that is learnt.
        rate = _PERSISTENCE_RATE / (1 + deviation**2)
        gradients = {"persistence": deviation * (self._loss.gradient(residual, persistence * deviation) * rate)}
        if spread >= _MIN_POWER_SPREAD:
            rate, minutes = max(1 / (minutes + 6), _MIN_GAIN_RATE) / spread**2, minutes + 1
            gradients["gain"] = spread * (self._loss.gradient(proportional_error, gain * spread) * rate)
        new = self._optimiser.step({"persistence": persistence, "gain": gain}, gradients)
        return Weights(min(max(new["persistence"], 0), _MAX_PERSISTENCE), min(max(new["gain"], -1), 2), minutes)

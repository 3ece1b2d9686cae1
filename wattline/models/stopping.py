"""When training a network ends. It stands alone so that the commands can show its defaults without loading NumPy."""

from dataclasses import dataclass

PLATEAU_ROUNDS = 150
"""Chosen long, since a round is only a few steps, and its validation error is noisy."""


@dataclass(frozen=True)
class Stopping:
    """The most `rounds` to train for, and the test of convergence."""

    rounds: int = 400
    tolerance: float = 0.001
    """It has converged when `PLATEAU_ROUNDS` lower the validation RMSE by less than this share."""

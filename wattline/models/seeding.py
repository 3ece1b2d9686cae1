"""Repeatable results from libraries that take no seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def seeded_global_generator() -> Iterator[None]:
    """Seed NumPy's global generator, which SHAP and PySwarms draw on, and restore the caller's state afterwards.

    >>> with seeded_global_generator():
    ...     first = np.random.random()
    >>> with seeded_global_generator():
    ...     np.random.random() == first
    True
    """
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)

"""A rate from a running counter, which may be coarse, read seldom, or reset.

Each rise is paid out over the following rows at the rate that it built up at, so the rows sum to the
counter. A counter that is read in every row is paid out at once.
"""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import helper
from wattline.state.rows import Field

_DEFAULTS = {"value": np.nan, "read_at": -np.inf, "changed_at": 0, "rate": 0, "owed": 0}
_VALUE, _READ_AT, _CHANGED_AT, _RATE, _OWED = range(len(_DEFAULTS))
_STALE_S = 100.0
"""A counter that is read once a minute may miss by a little."""
_COARSEST_STEP = 1.0


def counters(names: str) -> Field:
    """Fields with these names, each of which holds the state of one counter."""
    return Field(names, default=list(_DEFAULTS.values()), axes=[list(_DEFAULTS)])


@helper
def counter_rate(counter: Array, reading: float, time: float, dt: float, unbroken: bool, highest: float) -> float:
    """In the counter's unit per second, or NaN. `highest` is the most that is physically possible."""
    stale_s = max(_STALE_S, dt)
    if not unbroken or time - counter[_READ_AT] > stale_s:
        counter[_VALUE] = np.nan
    is_known = not np.isnan(counter[_VALUE])
    if not np.isnan(reading):
        rise, elapsed_s = reading - counter[_VALUE], time - counter[_CHANGED_AT]
        possible = highest * (time - counter[_READ_AT]) + _COARSEST_STEP
        was_reset = rise < -_COARSEST_STEP / 2 and 0 <= reading < counter[_VALUE] / 4
        if was_reset or not abs(rise) <= possible:
            is_known, counter[_CHANGED_AT], counter[_OWED] = False, time, 0.0
        elif rise:
            counter[_OWED] += rise
            counter[_RATE] = min(abs(counter[_OWED]) / min(elapsed_s, stale_s), highest)
            counter[_CHANGED_AT] = time
        counter[_VALUE], counter[_READ_AT] = reading, time
    if not is_known:
        return np.nan
    paid = np.sign(counter[_OWED]) * min(counter[_RATE] * dt, abs(counter[_OWED]))
    counter[_OWED] -= paid
    return paid / dt

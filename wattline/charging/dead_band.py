"""When a new request is worth publishing."""

from wattline.io.times import from_stamp
from wattline.schemas.requests import Request

_TIME_BAND_S = 600
"""Chosen as twice the interval between plans, so that a time which only slips with the clock is not always new."""


def differs(new: Request, old: Request, band_pct: float) -> bool:
    """Whether `new` has left the dead band around the published `old`: `band_pct` points of SOC, or ten minutes."""

    def apart(name: str, band: float) -> bool:
        one, other = getattr(new, name), getattr(old, name)
        if one == other or one is None or other is None:
            return bool(one != other)
        if isinstance(one, str):
            one, other = from_stamp(one), from_stamp(other)
        return bool(abs(one - other) >= band)

    same = ("state", "block_id", "next_block_id", "feasible", "flags", "depot", "max_target_soc_pct", "max_charge_kw")
    return (
        any(getattr(new, name) != getattr(old, name) for name in same)
        or [block.departure for block in new.failing_blocks] != [block.departure for block in old.failing_blocks]
        or any(apart(name, band_pct) for name in ("arrival_soc_lower_pct", "min_target_soc_pct"))
        or any(apart(name, _TIME_BAND_S) for name in ("expected_arrival", "next_departure"))
        or apart("shortfall_kwh", band_pct / 100 * new.capacity_kwh)
    )

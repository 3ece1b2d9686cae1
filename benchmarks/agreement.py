"""No speed counts unless the answers are the same."""

import numpy as np
import pandas as pd

from wattline import Bundle
from wattline.models.predictor import PARKED_S

COMPARED = ["measured_kw", "physics_kw", "lightgbm_kw", "xgboost_kw"]


def check(ours, theirs, model):
    """Compare the seconds that both produced, and return how many those are."""
    ours = ours.assign(time=pd.to_datetime(ours.time, utc=True).dt.as_unit("s").astype("int64"))
    # The peers take a change of motor speed across the night, where Wattline sees a gap.
    ours = ours[~(ours.groupby("vehicle_id").time.diff() > 1)]
    # Nor do they know that a bus is parked, or what its power is limited to.
    moved_at = ours.time.where(ours.speed_kmh > 2).groupby(ours.vehicle_id).ffill()
    ours, limits_kw = ours[ours.time - moved_at < PARKED_S], Bundle.load(model).manifest.stages[0].limits_kw
    both = ours.merge(theirs, on=["vehicle_id", "time"], suffixes=("", "_peer"))
    assert len(both) > 1000, "too few seconds in common"
    for column in theirs.reindex(columns=COMPARED).dropna(axis=1):
        peer_kw = both[f"{column}_peer"]
        peer_kw = peer_kw if column == "measured_kw" else peer_kw.clip(*limits_kw)
        np.testing.assert_allclose(both[column], peer_kw, atol=0.005, rtol=0, err_msg=column)
    return len(both)

"""No speed counts unless the answers are the same."""

import numpy as np
import pandas as pd

COMPARED = ["measured_kw", "physics_kw", "lightgbm_kw", "xgboost_kw"]


def check(ours, theirs):
    """Compare the seconds that both produced, and return how many those are."""
    ours = ours.assign(time=pd.to_datetime(ours.time, utc=True).dt.as_unit("s").astype("int64"))
    # The peers take a change of motor speed across the night, where Wattline sees a gap.
    ours = ours[~(ours.groupby("vehicle_id").time.diff() > 1)]
    both = ours.merge(theirs, on=["vehicle_id", "time"], suffixes=("", "_peer"))
    assert len(both) > 1000, "too few seconds in common"
    for column in theirs.reindex(columns=COMPARED).dropna(axis=1):
        np.testing.assert_allclose(both[column], both[f"{column}_peer"], atol=0.005, rtol=0, err_msg=column)
    return len(both)

"""The detector loads its state into private attributes of River's, so it is checked against an ordinary one."""

import numpy as np
import pytest
from pytest import approx
from river.drift import PageHinkley

from wattline.drift.detector import Detector, DetectorState


@pytest.mark.parametrize("seed", range(3))
def test_vehicles_that_share_a_detector_each_drift_as_under_one_of_their_own(seed):
    random, shared, found = np.random.default_rng(seed), Detector(), []
    running = {
        shift: (DetectorState.fresh(0, is_fitted=True), PageHinkley(delta=0.08, threshold=0.5, alpha=1))
        for shift in (0.2, -0.15, 0)
    }
    for state, ordinary in running.values():
        for _ in range(int(state.windows)):
            ordinary.update(0)

    for step in range(100):
        for shift, (state, ordinary) in list(running.items()):
            value = random.normal(shift * (step >= 40), 0.06)
            ordinary.update(value)
            assert shared.has_drifted(state, value, 0.08, 0.5) == ordinary.drift_detected
            assert (state.windows, state.mean) == approx((ordinary._x_mean.n, ordinary._x_mean.get()))
            assert state.sum_increase == approx(ordinary._sum_increase - ordinary._min_increase)
            assert state.sum_decrease == approx(ordinary._max_decrease - ordinary._sum_decrease)
            if ordinary.drift_detected:
                found.append(shift)
                del running[shift]
    assert sorted(found) == [-0.15, 0.2]

"""The online correction and the interval."""

import numpy as np
import pandas as pd
import pytest
from drives import leg, replay, rmse, run
from pytest import approx


def rows(power_kw, seconds=400, **signals):
    return pd.DataFrame(run(leg(0, seconds, power_kw=power_kw, **signals)).rows("power"))


def test_the_correction_and_the_interval_use_only_measurements_a_minute_old():
    def known(onset):
        power = rows(lambda time: 20 + time % 7 + 90 * (time >= onset), speed_kmh=lambda time: 30 + time % 9)
        return power[["adapted_kw", "lower_kw", "upper_kw"]].to_numpy()

    steady = known(400)
    delays = [np.argmax((steady != known(onset)).any(axis=1)) - onset for onset in range(100, 160)]
    assert (min(delays), max(delays)) == (61, 70)


def test_a_lasting_error_is_followed_and_bridges_a_blank():
    power = rows(lambda time: 30 if time < 3000 else None, 3300)
    assert abs(power.predicted_kw[3000] - 30) > 5
    assert power.adapted_kw[3000:].to_numpy() == approx(30, abs=1)


def test_a_good_model_is_left_alone(unseen, bundle):
    power = replay(unseen, bundle).power
    assert rmse(power, "adapted_kw") < 1.02 * rmse(power)


def test_a_fleet_with_no_bundle_improves_as_it_runs(unseen):
    power = replay(unseen).power[:4500]
    assert rmse(power[-1500:], "adapted_kw") < 0.5 * rmse(power[-1500:])


@pytest.mark.parametrize("spread_kw", [2, 40])
def test_the_interval_finds_its_width_whatever_the_errors_shape(spread_kw):
    skewed = np.random.default_rng(0).exponential(spread_kw, 12_000)
    power = rows(lambda time: 15 + skewed[time], 12_000)[6000:]
    assert power.measured_kw.between(power.lower_kw, power.upper_kw).mean() == approx(0.95, abs=0.01)
    assert power.predicted_kw.between(power.lower_kw, power.upper_kw).all()

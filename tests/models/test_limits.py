"""A model of a bus that has only speed and a meter, whose law is known."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from drives import leg, replay, rmse
from pytest import approx

import wattline
from wattline import WattlineError

METRES = 111_195


def town(seconds, seed=0):
    """15 t, stopping and starting on level road, with 10 kW of auxiliaries and a motor of 120 kW."""
    random, speed, target = np.random.default_rng(seed), [0.0], 0
    for second in range(seconds):
        if second % 25 == 0:
            target = random.uniform(6, 16) * (second % 100 < 75)
        most = min(1.2, 120 / 15 / max(speed[-1] + 0.5, 1) - 0.1)
        speed.append(max(speed[-1] + np.clip(target - speed[-1], -0.8, most), 0))
    change, speed = np.diff(speed), np.array(speed[1:])
    wheel_kw = np.minimum(15 * (change + 0.1) * speed, 120)
    power_kw = np.maximum(wheel_kw, 0.7 * wheel_kw) + 10 + random.normal(0, 1, seconds)
    return pd.DataFrame(leg(0, seconds)).assign(speed_kmh=3.6 * speed, power_kw=power_kw)


@pytest.fixture(scope="module")
def town_model():
    return wattline.train(town(3000))


def test_a_slipping_wheel_asks_no_more_than_the_motor_has(town_model):
    records = town(600, seed=1)
    records.loc[105:109, "speed_kmh"] = [14, 21, 39, 39, 24]
    assert replay(records, town_model).power.predicted_kw.max() == approx(130, abs=10)


def test_a_bus_that_is_switched_off_draws_nothing(town_model):
    parked = pd.DataFrame(leg(0, 2000, speed_kmh=0, power_kw=0))
    predicted_kw = replay(parked, town_model).power.predicted_kw
    assert predicted_kw[:800].to_numpy() == approx(10, abs=1.5) and not predicted_kw[1000:].any()
    predicted_kw = replay(parked.assign(ignition=(parked.index >= 100) * 1), town_model).power.predicted_kw
    assert not predicted_kw[:100].any() and predicted_kw[100:].to_numpy() == approx(10, abs=1.5)


@pytest.mark.parametrize("parked_kw", [2, 10])
def test_what_a_fleet_draws_when_parked_is_learnt(parked_kw):
    parked = pd.DataFrame(leg(1500, 2500, speed_kmh=0, power_kw=lambda time: 10 if time < 2400 else parked_kw))
    records = pd.concat([town(1500), parked])
    assert replay(records, wattline.train(records)).power.predicted_kw[3000:].to_numpy() == approx(parked_kw, abs=1)


def test_with_no_sign_of_motion_the_meter_moves_no_prediction(town_model):
    blind = town(1500).drop(columns="speed_kmh")
    low, high = (replay(blind.assign(power_kw=scale * blind.power_kw), town_model).power for scale in (0.1, 1))
    assert low.predicted_kw.equals(high.predicted_kw)


def test_trees_alone_serve_where_the_physics_is_wrong(town_model):
    records = town(3000)
    records["traction_force_n"] = np.random.default_rng(0).uniform(-9000, 9000, 3000)
    records["power_kw"] += 40 * np.sin(records.traction_force_n / 1000)
    default, paper = (wattline.train(records[:2400], recipe=recipe) for recipe in ("default", "paper"))
    assert town_model.manifest.stages[0].on_physics and not default.manifest.stages[0].on_physics
    assert rmse(replay(records[2400:], default).power) < 1.1 * rmse(replay(records[2400:], paper).power)


def test_a_spare_signal_is_used_when_it_is_named():
    records = town(3000).assign(compressor=np.random.default_rng(0).integers(0, 2, 3000))
    records["power_kw"] += 12 * records.compressor
    config = wattline.Settings(layout={"signals": {"spare_1": {"column": "compressor"}}})
    plain, told = (wattline.train(records, also=also, config=config).manifest.validation for also in ((), "spare_1"))
    assert told["road_load"]["predicted"] < 2.5 and plain["road_load"]["predicted"] > 5.5
    with pytest.raises(WattlineError, match="lack spare_2"):
        wattline.train(records, also="spare_2")
    with pytest.raises(WattlineError, match="meter"):
        wattline.train(records, also="pack_current_a")


def test_validation_has_not_seen_its_block(monkeypatch):
    """Whatever the last block's meter says, it gets the same predictions."""
    from wattline.models import fitting

    predicted, calibrate = [], fitting.calibrate
    monkeypatch.setattr(
        fitting, "calibrate", lambda *given: predicted.append(given[2]["predicted"]) or calibrate(*given)
    )
    records = town(2000)
    for extra_kw in (0, 2):
        wattline.train(records.assign(power_kw=records.power_kw + extra_kw * (records.index >= 1600)))
    assert np.array_equal(predicted[0][1600:], predicted[1][1600:]) and (predicted[0] != predicted[1]).any()


def test_a_tunnel_under_a_hill_is_level(tmp_path):
    def shuttle(seconds, seed):
        records = town(seconds, seed)
        north_m = np.abs((records.speed_kmh / 3.6).cumsum() % 4000 - 2000)
        return records.assign(latitude=47.5 + north_m / METRES, longitude=8.5)

    north_m = (47.53 - 0.0005 * (np.arange(80) + 0.5) - 47.5) * METRES
    shape = {"width": 80, "height": 80, "count": 1, "dtype": "float32", "crs": "EPSG:4326"}
    with rasterio.open(
        tmp_path / "hill.tif", "w", transform=rasterio.Affine(5e-4, 0, 8.48, 0, -5e-4, 47.53), **shape
    ) as file:
        file.write(np.tile(440 - 0.04 * np.abs(north_m - 1000), (80, 1)).T, 1)
    power = replay(shuttle(600, 1), wattline.train(shuttle(3000, 0), dem=tmp_path / "hill.tif")).power
    assert power.grade.abs().median() < 0.002 and rmse(power) < 2.5

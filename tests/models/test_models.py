"""Training, bundles and missing signals."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from drives import Run, as_dicts, leg, replay, rmse
from pytest import approx

import wattline
from wattline import Bundle, WattlineError
from wattline.features.rows import FEATURES
from wattline.producers.simulator import height_m


def test_physics_recovers_a_known_drivetrain():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(leg(0, 2000))
    frame["speed_kmh"], frame["traction_force_n"] = (
        28 + 22 * np.sin(np.arange(2000) / 10),
        random.uniform(-9000, 9000, 2000),
    )
    wheel_kw = frame.traction_force_n * frame.speed_kmh / 3600
    frame["power_kw"] = np.where(wheel_kw > 0, wheel_kw / 0.9, wheel_kw * 0.7) + 5
    fitted = wattline.train(frame).manifest.stages[0].coefficients
    assert (fitted["wheels"], fitted["driving_loss"], fitted["base"]) == approx((0.7, 1 / 0.9 - 0.7, 5), abs=1e-3)


def test_all_three_models_score_every_second_of_an_unseen_bus(unseen, bundle):
    power = replay(unseen, bundle).power
    assert len(power) == len(unseen) / 5
    for model in ("physics", "lightgbm", "xgboost", "predicted"):
        assert power[f"{model}_kw"].notna().all()
        assert rmse(power, f"{model}_kw") < 0.1 * power.measured_kw.std()
    assert set(power["mode"]) == {"driving", "regenerating", "standing", "charging"}


def test_evaluate_agrees_with_the_rows(unseen, bundle):
    scores = wattline.evaluate(bundle, unseen)
    assert scores.rmse_kw["predicted"] == approx(rmse(replay(unseen, bundle).power))
    assert scores.attrs["data"] == "unseen"


def test_predictions_never_use_the_meter(unseen, bundle):
    blind = unseen.drop(columns=["pack_current_a", "pack_voltage_v", "controller_current_a", "soc_pct", "heating_kw"])
    assert replay(blind, bundle).power.predicted_kw.equals(replay(unseen, bundle).power.predicted_kw)


def test_features_look_no_more_than_two_seconds_ahead(unseen, bundle):
    columns = ["predicted_kw", "adapted_kw", "grade", "trip_id"]
    assert replay(unseen[:5000], bundle).power[columns][:998].equals(replay(unseen, bundle).power[columns][:998])


@pytest.mark.parametrize(
    ("signal", "flag"),
    [
        ("motor_torque_nm", "no_torque"),
        ("motor_speed_rpm", "no_motor_speed"),
        ("speed_kmh", None),
        ("accel_ms2", None),
        ("cabin_temp_c", "no_cabin_temp"),
        ("ambient_temp_c", "no_ambient_temp"),
    ],
)
def test_a_bus_that_loses_a_signal_still_gets_a_sensible_prediction(unseen, bundle, signal, flag):
    faulty = unseen[:20_000].copy()
    faulty.loc[faulty.index[5000:], signal] = np.nan
    power = replay(faulty, bundle).power
    assert rmse(power[1700:]) < 0.25 * power.measured_kw.std()
    if flag:
        assert power["flags"][1700:].str.contains(flag).all()
        assert not power["flags"][:1000].str.contains(flag).any()


def test_a_fleet_with_only_speed_and_power_gets_a_model(fleet, unseen):
    columns = ["vehicle_id", "time", "speed_kmh", "pack_voltage_v", "pack_current_a"]
    bundle = wattline.train(fleet.loc[fleet.vehicle_id == "bus-01", columns])
    assert wattline.evaluate(bundle, unseen[columns]).r2["predicted"] > 0.7


def test_a_signal_that_is_left_out_has_no_effect(fleet, unseen):
    bundle = wattline.train(fleet[:15_000], without="motor_torque_nm")
    assert replay(unseen, bundle).power.equals(replay(unseen.drop(columns="motor_torque_nm"), bundle).power)


def test_a_reversed_current_is_refused(fleet):
    with pytest.raises(WattlineError, match="sign"):
        wattline.train(fleet[:15_000].assign(pack_current_a=-fleet.pack_current_a[:15_000]))


def test_a_replay_with_no_model_marks_what_it_trained_on(unseen):
    result = wattline.replay(unseen[:15_000])
    assert list(result.power["flags"].str.contains("seen_in_training")) == [True] * 1800 + [False] * 1200
    assert result.summary["accuracy"]["readings"] == 1200


def test_a_recording_too_short_to_train_on_still_replays():
    result = wattline.replay(pd.DataFrame(leg(0, 50)))
    assert (result.trips.measured_kwh[0], result.summary["model"]) == (approx(0.5), "untrained")


def test_a_saved_bundle_scores_as_it_did(fleet, unseen, tmp_path):
    bundle = wattline.train(fleet[:10_000], tmp_path / "model")
    assert replay(unseen, tmp_path / "model").power.equals(replay(unseen, bundle).power)


def test_a_damaged_or_newer_bundle_is_refused(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / "slope.npz").write_bytes(b"junk")
    with pytest.raises(WattlineError, match="damaged"):
        Bundle.load(copy)
    (copy / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(WattlineError, match="format 99"):
        Bundle.load(copy)


def test_saving_never_destroys_other_files(bundle, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    bundle.save(tmp_path)
    Bundle.untrained().save(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["manifest.json", "notes.txt"]


def test_each_vehicle_type_is_scored_by_its_own_bundle(fleet, bundle, tmp_path):
    Bundle.untrained().save(tmp_path / "other")
    config = wattline.Settings(fleet={"vehicles": {"bus-02": {"type": "old"}}, "models": {"old": tmp_path / "other"}})
    mixed = replay(fleet, bundle, config=config).trips
    for vehicle, alone in {"bus-01": bundle, "bus-02": Bundle.untrained()}.items():
        expected = replay(fleet[fleet.vehicle_id == vehicle], alone).trips
        assert mixed[mixed.vehicle_id == vehicle][["predicted_kwh", "model"]].to_numpy().tolist() == (
            expected[["predicted_kwh", "model"]].to_numpy().tolist()
        )


def test_a_new_bundle_takes_over_in_mid_trip(unseen, bundle):
    records = as_dicts(unseen[:10_000])
    result = Run().feed(records[:5000])
    result.engine.use(Run(bundle).router)
    [trip] = result.feed(records[5000:]).finish().trips
    assert list(dict.fromkeys(row["model"] for row in result.rows("power"))) == ["untrained", bundle.id]
    assert trip["measured_kwh"] == Run().feed(records).finish().trips[0]["measured_kwh"]


@pytest.mark.parametrize("seed", range(3))
def test_beyond_its_training_a_model_stays_physical(bundle, seed):
    """Each column of a sweep is one situation, and each row a step further along one input."""
    random, steps, count = np.random.default_rng(seed), 41, 200
    ranges = {"speed_ms": (0, 35), "accel_ms2": (-3, 3), "ambient_temp_c": (-40, 45), "cabin_temp_c": (-20, 45)}
    situations = {name: random.uniform(*ranges[name], count) for name in ranges}

    def sweep(name, low, high, **fixed):
        rows = dict.fromkeys(FEATURES, np.full(steps * count, np.nan))
        rows |= {column: np.tile(values, steps) for column, values in (situations | fixed).items()}
        rows[name] = np.linspace(low, high, steps).repeat(count)
        return bundle.predictor.predict(rows)["predicted_kw"].reshape(steps, count)

    assert np.diff(sweep("motor_torque_nm", -9000, 9000), axis=0).min() >= -1e-9
    by_grade = sweep("grade", -0.25, 0.25)
    assert np.diff(by_grade, axis=0).min() >= -1e-9
    low_kw, high_kw = bundle.manifest.stages[-1].limits_kw
    assert low_kw <= by_grade.min() and by_grade.max() <= high_kw < 400
    rising = np.diff(by_grade, axis=0, append=by_grade[-1:]) > 0
    assert (by_grade + by_grade[::-1] - 2 * by_grade[steps // 2])[steps // 2 :][rising[steps // 2 :]].min() >= -1e-9
    assert np.diff(sweep("ambient_temp_c", -50, -15, motor_torque_nm=np.full(count, 300.0)), axis=0).max() < 0


def test_power_corrects_the_grade_of_a_fleet_with_no_altitude(fleet, unseen):
    bundle = wattline.train(fleet[fleet.vehicle_id != "bus-03"].drop(columns=["altitude_m", "motor_torque_nm"]))
    power = replay(unseen.drop(columns="altitude_m"), bundle).power[:1800]
    along_m = (power.speed_kmh / 3.6).cumsum()
    error = (power.grade - (height_m(along_m + 0.5) - height_m(along_m - 0.5)))[power.speed_kmh > 10].dropna()
    assert len(error) > 700
    assert error.std() < 0.004 < power.grade.std() / 3


@pytest.mark.parametrize("learner", ["catboost", "gbdt", "adaboost"])
def test_any_learner_can_be_the_bundle(fleet, unseen, learner, tmp_path):
    wattline.train(fleet[:4000], tmp_path / "model", learner=learner, without="motor_torque_nm")
    power = replay(unseen[:5000], tmp_path / "model").power
    assert rmse(power) < 0.3 * power.measured_kw.std()
    assert (power.predicted_kw != power.physics_kw).mean() > 0.9 < (power.predicted_kw != power.lightgbm_kw).mean()


def test_heating_power_is_an_input_only_when_asked_for(fleet, unseen):
    plain, told = (wattline.train(fleet[:20_000], also=also) for also in ((), "heating_kw"))
    assert "heater" not in plain.manifest.stages[0].coefficients
    assert told.manifest.stages[0].coefficients["heater"] == approx(1, abs=0.1)
    assert wattline.evaluate(told, unseen).rmse_kw["physics"] < wattline.evaluate(plain, unseen).rmse_kw["physics"]

"""`evaluate` and `explain`, against the same sums made from a replay's rows."""

import json

import numpy as np
import pandas as pd
import pytest
from drives import leg, replay
from pytest import approx
from scipy import stats
from sklearn import metrics

import wattline
from wattline import Fault, WattlineError
from wattline.study import readings


@pytest.fixture(scope="module")
def days():
    return wattline.simulate(buses=3, days=3, hours=0.25, seed=2)[::5]


def test_scores_and_tests_agree_with_scikit_learn_and_scipy(unseen, bundle):
    study = wattline.evaluate(bundle, unseen).attrs["study"]
    power = replay(unseen, bundle).power.query("mode != 'charging'")
    for row in study["by_mode"]:
        own = power[power["mode"] == row["mode"]]
        assert [row["models"]["physics"][name] for name in ("rmse", "mae", "r2")] == approx(
            [
                score(own.measured_kw, own.physics_kw)
                for score in (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
            ]
        )
    losses = power[["predicted_kw", "physics_kw"]].sub(power.measured_kw, axis=0) ** 2
    [tested] = [row for row in study["t_tests"] if row["against"] == "physics"]
    for unit, table in {"seconds": losses, "blocks": losses.groupby(power.time.dt.floor("10min")).mean()}.items():
        assert tested[unit]["p"] == approx(stats.ttest_rel(table.predicted_kw, table.physics_kw).pvalue)
    assert tested["trips"]["count"] == study["scored_trips"] < power.trip_id.nunique()
    assert study["eq16"]["predicted"]["half_width_kw"] == approx(1.96 * losses.predicted_kw.mean() ** 0.5, rel=0.05)


def test_the_study_splits_by_time_and_judges_each_of_the_papers_models(days, tmp_path):
    scores = wattline.evaluate(wattline.Bundle.untrained(), days, tmp_path, learners=["lightgbm", "adaboost"])
    study = json.loads((tmp_path / "evaluation.json").read_text())["study"]
    assert study["train"]["readings"] == approx(2 * study["test"]["readings"], abs=5)
    assert scores.rmse_kw["paper_lightgbm"] < scores.rmse_kw["paper_adaboost"] < scores.rmse_kw["eq14"]
    assert study["train"]["models"]["paper_lightgbm"]["rmse"] < scores.rmse_kw["paper_lightgbm"]
    assert study["fits"]["paper_lightgbm"]["trees"] == 646
    assert [row["vehicles"] for row in study["by_fleet_size"]] == [1, 2, 3]
    by_size = [row["models"]["paper_lightgbm"]["rmse"] for row in study["by_training_size"]]
    assert by_size[0] > by_size[-1] == scores.rmse_kw["paper_lightgbm"]
    assert sum(row["readings"] for row in study["by_period"]) == study["test"]["readings"]


def test_shap_values_are_those_of_a_model_that_is_a_sum():
    """An untrained bundle adds 0.5 kW for each kelvin below 16, whatever else happens."""
    records = pd.DataFrame(leg(0, 2000, ambient_temp_c=lambda time: time % 2 * 10, traction_force_n=lambda time: time))
    found = wattline.explain(wattline.Bundle.untrained(), records, at="2023-11-14T22:20:00Z").attrs
    assert set(found["importance_kw"]) == {"traction_force_n", "ambient_temp_c"}
    temperature = found["sample"]["ambient_temp_c"]
    assert np.polyfit(temperature["value"], temperature["shap_kw"], 1)[0] == approx(-0.5)
    second = found["second"]
    assert second["time"] == "2023-11-14T22:20:00Z"
    assert found["baseline_kw"] + sum(second["shap_kw"].values()) == approx(second["predicted_kw"], abs=1e-3)


def test_a_trips_reasons_sum_to_its_excess_and_name_the_planted_one(bundle):
    faults = [Fault("dragging_brake", bus=2), Fault("stuck_heater", bus=3)]
    trips = wattline.explain(bundle, wattline.simulate(buses=6, hours=0.7, seed=3, faults=faults)[::5])
    reasons = trips.set_index(trips.trip_id.str[:6]).loc[:, "driving":]
    assert list(reasons.sum(axis=1)) == approx(list(trips.measured_kwh - trips.usual_kwh))
    assert dict(reasons.idxmax(axis=1)[["bus-02", "bus-03"]]) == {"bus-02": "extra_force", "bus-03": "unexplained"}


@pytest.mark.parametrize(
    ("options", "words"),
    [({"trips": "nope"}, "--trip"), ({"vehicle": "bus-9"}, "Did you mean"), ({"at": "1999-01-01"}, "no vehicles")],
)
def test_asking_for_what_is_not_there_gets_a_message(days, bundle, options, words):
    with pytest.raises(WattlineError, match=words):
        wattline.explain(bundle, days[:500], **options)


def test_a_trips_reasons_do_not_depend_on_what_else_was_asked(days, bundle):
    days = days[days.time < days.time.min() + 40_000]
    every = wattline.explain(bundle, days)
    alone = wattline.explain(bundle, days, trips=every.trip_id[2], vehicle="bus-02")
    assert alone.iloc[0].equals(every.iloc[2]) and list(every.reference_trips) == [2] * 3
    others = every.drop(index=2)
    assert alone.reference_kwh_per_km[0] == approx(others.measured_kwh.sum() / others.distance_km.sum())
    assert 0 < alone.hills_uncertainty[0] < alone.measured_kwh[0]


def test_a_trip_with_no_other_to_compare_has_no_reasons(days, bundle):
    [trip] = wattline.explain(bundle, days[days.vehicle_id == "bus-01"][:800]).to_dict("records")
    assert trip["reference_trips"] == trip["hills"] == trip["driving"] == 0


def test_scores_cover_every_reading_when_only_a_sample_is_kept(days, bundle, monkeypatch, caplog, tmp_path):
    whole = wattline.evaluate(bundle, days).attrs["study"]
    monkeypatch.setattr(readings, "MAX_READINGS", 2000)
    sampled = wattline.evaluate(bundle, days, tmp_path).attrs["study"]
    assert "sampled" not in whole and sampled["sampled"]["readings"] <= 4000 < sampled["sampled"]["of"]
    assert "Sampled" in caplog.text and "were sampled" in (tmp_path / "evaluation.html").read_text()
    for section in ("by_mode", "by_period", "by_test_days", "by_fleet_size"):
        for ours, theirs in zip(sampled[section], whole[section], strict=True):
            assert ours["readings"] == theirs["readings"]
            assert all(ours["models"]["physics"][one] == theirs["models"]["physics"][one] for one in ("rmse", "r2"))
    assert sampled["trip_error_pct"] == whole["trip_error_pct"]
    assert sampled["t_tests"][0]["trips"] == whole["t_tests"][0]["trips"]


@pytest.mark.parametrize("options", [{}, {"vehicle": "bus-02", "at": "2023-12-03T21:47:00Z"}])
def test_a_sample_explains_the_same_second_and_trips(days, bundle, monkeypatch, options):
    days = days[days.time < days.time.min() + 40_000]
    whole = wattline.explain(bundle, days, **options)
    monkeypatch.setattr(readings, "MAX_READINGS", 1500)
    sampled = wattline.explain(bundle, days, **options)
    assert sampled.attrs["sampled_readings"] == 1500
    assert sampled.attrs["second"]["values"] == whole.attrs["second"]["values"]
    assert sampled.loc[:, :"reference_kwh_per_km"].equals(whole.loc[:, :"reference_kwh_per_km"])
    assert ((sampled.hills - whole.hills).abs() < whole.hills_uncertainty).all()


def test_compare_names_no_winner_and_no_drivers_on_noise(tmp_path, caplog):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcy"))
    wattline.compare(noise, "y", out=tmp_path, learners=["ridge", "knn"])
    result = json.loads((tmp_path / "comparison.json").read_text())
    assert not result["beats_mean"] and not result["explanation"] and "No learner beats the mean" in caplog.text

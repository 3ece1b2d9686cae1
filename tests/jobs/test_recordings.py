"""Real recordings, against their published totals and sums made with pandas."""

import pandas as pd
import pytest
from pytest import approx

import wattline


def total(result, column):
    return result.trips[column].sum() + result.stops[column].sum()


@pytest.mark.parametrize(("mission", "kwh", "km"), [(0, 59.33, 48.3), (1, 78.02, 63.0)])
def test_ztbus_missions_give_their_published_totals(missions, ztbus_model, mission, kwh, km):
    result = wattline.replay(missions[mission], ztbus_model)
    assert total(result, "measured_kwh") == approx(kwh, abs=0.005)
    assert total(result, "distance_km") == approx(km, abs=0.05)


def test_with_no_fleet_zone_a_replay_keeps_to_that_of_its_recordings(tmp_path):
    (tmp_path / "roster.csv").write_text("bus,block,departure,arrival,distance\nbus,A,09:00,12:00,50\n")
    records = pd.DataFrame({"vehicle_id": "bus", "time": pd.date_range("2024-01-15 06:00", periods=600, freq="s")})
    records, config = records.assign(speed_kmh=0, soc_pct=50), wattline.Settings(layout={"timezone": "Asia/Shanghai"})
    options = {"model": wattline.Bundle.untrained(), "config": config, "roster": tmp_path / "roster.csv"}
    result = wattline.replay(records, until="2024-01-15 06:04:59", **options)
    assert (result.summary["timezone"], len(result.power)) == ("Asia/Shanghai", 300)
    kept = wattline.replay(records, into=tmp_path / "history", **options)
    assert wattline.History(tmp_path / "history").zone == "Asia/Shanghai"
    for requests in (result.charging, kept.charging):
        assert requests.next_departure.iloc[-1] == pd.Timestamp("2024-01-15 01:00Z")


def test_july_predicts_october_better_than_the_papers_recipe(missions, ztbus_model):
    ours = wattline.evaluate(ztbus_model, missions[1]).rmse_kw["predicted"]
    papers = wattline.evaluate(wattline.train(missions[0], recipe="paper"), missions[1]).rmse_kw["predicted"]
    assert ours < papers
    assert papers == approx(5.1, abs=0.2)


def test_october_needs_no_traction_force_once_july_has_mapped_the_grade(missions):
    blind = pd.read_csv(missions[1]).drop(columns="traction_tractionForce")
    blind["vehicle_id"] = "B183"
    assert wattline.evaluate(wattline.train(missions[0], without="traction_force_n"), blind).rmse_kw["predicted"] < 15


def test_the_i3_folder_trains_and_replays(data):
    result = wattline.replay(data / "i3")
    measured = pd.concat([result.trips, result.stops]).groupby("vehicle_id").measured_kwh.sum()
    for path in (data / "i3").glob("*.csv.gz"):
        raw = pd.read_csv(path, sep=";", encoding="cp1252", usecols=["Battery Voltage [V]", "Battery Current [A]"])
        watts = -raw.prod(axis=1)
        # A last second that the file only begins is counted whole.
        slack_kwh = watts[-10:].abs().max() / 3.6e6
        assert measured[path.name.split(".")[0]] == approx(watts.sum() / 3.6e7, abs=slack_kwh)
    assert result.rejected.empty
    assert result.summary["accuracy"]["models"]["predicted"]["r2"] > 0.95


@pytest.mark.parametrize(("power_step", "speed_step"), [(5, 1), (10, 1), (1, 30), (10, 10), (30, 30), (1, 10**6)])
def test_braking_is_not_taken_for_charging_when_signals_are_slow_or_lost(missions, power_step, speed_step):
    raw = pd.read_csv(missions[1])
    records = pd.DataFrame(
        {
            "power_kw": raw.electric_powerDemand[::power_step] / 1000,
            "speed_kmh": raw.odometry_vehicleSpeed[::speed_step] * 3.6,
            "traction_force_n": raw.traction_tractionForce[::power_step],
        }
    )
    result = wattline.replay(records.assign(time=raw.time_unix, vehicle_id="B183"), wattline.Bundle.untrained())
    assert set(result.stops.kind) == {"idle"}
    assert len(result.trips) <= 2

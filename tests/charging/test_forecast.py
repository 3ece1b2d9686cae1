"""The energy forecast, its back-test, and planning with it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import wattline
from wattline.charging.forecast import Forecaster
from wattline.charging.terms import Drive


@pytest.fixture
def trips(tmp_path):
    """1.1 kWh a kilometre and 0.8 kW for each kelvin below 16, with skewed noise, from 250 kWh."""
    random, count = np.random.default_rng(0), 900
    km, temp_c = random.uniform(40, 120, count), random.uniform(-5, 20, count)
    hours = km / random.uniform(15, 25, count)
    start = pd.Timestamp("2023-01-01T00:00Z") + pd.to_timedelta(5 * np.arange(count), "h")
    kwh = (1.1 * km + 0.8 * hours * np.maximum(16 - temp_c, 0)) * (0.97 + random.exponential(0.03, count))
    table = pd.DataFrame({"start": start, "end": (start + pd.to_timedelta(hours, "h")).floor("s"), "distance_km": km})
    table = table.assign(
        energy_kwh=kwh, ambient_temp_c=temp_c, soc_start_pct=100, soc_end_pct=(100 - kwh / 2.5).round()
    )
    table.to_csv(tmp_path / "trips.csv", index=False)
    return tmp_path / "trips.csv"


def test_a_known_law_is_learnt_and_its_bound_holds(trips):
    rows = wattline.backtest(trips, "2023-02-15")
    assert 100 * (rows.forecast_kwh / rows.actual_kwh - 1).abs().mean() == approx(rows.attrs["forecast_error_pct"])
    assert rows.attrs["forecast_error_pct"] < 2.6 < 10 < rows.attrs["baseline_error_pct"]
    assert 93 <= rows.attrs["upper_bound_held_pct"] <= 97
    assert rows.attrs["arrival_soc_error_points"] < 1.5


def test_a_forecast_knows_nothing_of_trips_that_have_not_ended(trips):
    before, table = wattline.backtest(trips, "2023-02-15"), pd.read_csv(trips)
    moment = before.start[100].replace("T", " ").replace("Z", "+00:00")
    table.loc[table.end > moment, "energy_kwh"] *= 2
    table.to_csv(trips, index=False)
    after, columns = (
        wattline.backtest(trips, "2023-02-15"),
        ["forecast_kwh", "upper_kwh", "baseline_kwh", "day_ahead_kwh"],
    )
    assert after[columns][:101].equals(before[columns][:101])
    assert after.forecast_kwh.iloc[-1] > 1.5 * before.forecast_kwh.iloc[-1]


def test_ztbus_beats_a_fixed_rate_without_its_passenger_counts(data, tmp_path):
    table = pd.read_csv(data / "ztbus" / "metaData.csv")
    table.drop(columns=table.filter(like="Passengers")).to_csv(tmp_path / "blind.csv", index=False)
    rows = wattline.backtest(data / "ztbus" / "metaData.csv", "2022-01-01")
    assert list(rows.actual_kwh) == approx(
        list(table[table.startTime_iso > "2022"].sort_values("startTime_iso").energyConsumption / 3.6e6)
    )
    assert rows.attrs["baseline_error_pct"] == approx(12.0, abs=0.1)
    assert (
        rows.attrs["forecast_error_pct"] < rows.attrs["least_squares_error_pct"] < rows.attrs["recent_rate_error_pct"]
    )
    assert rows.attrs["forecast_error_pct"] < 6 and 93 <= rows.attrs["upper_bound_held_pct"] <= 97
    assert list(wattline.backtest(tmp_path / "blind.csv", "2022-01-01").forecast_kwh) == approx(list(rows.forecast_kwh))


def test_cold_and_age_fail_the_block_that_the_law_says(trips, tmp_path):
    (tmp_path / "roster.csv").write_text(
        "bus,block,departure,arrival,distance\n1,long,6:00,11:00,100\n2,short,6:00,9:00,60\n"
    )
    vehicles = {name: {"capacity_kwh": 250} for name in "12"}
    config = wattline.Settings(charging={"roster": tmp_path / "roster.csv"}, fleet={"vehicles": vehicles})
    assert wattline.plan(trips, temp_c=10, config=config).feasible.all()
    long, short = wattline.plan(trips, temp_c=-10, health_pct=80, config=config).itertuples()
    assert (long.block_id, long.feasible, short.feasible, long.extrapolated) == ("long", False, True, True)
    assert long.energy_kwh == approx(110 + 0.8 * 5 * 26, rel=0.03)
    assert long.shortfall_kwh == approx(long.upper_kwh - 180, abs=0.1)


def test_the_consumption_table_follows_the_law_and_marks_what_it_has_not_seen(trips, tmp_path):
    wattline.plan(trips, temp_c=0, consumption=tmp_path / "table.csv")
    keys = ["level_of_loading", "incline", "mean_speed_kmh", "t_amb"]
    table = pd.read_csv(tmp_path / "table.csv")
    assert list(table.columns) == ["vehicle_type", *keys, "consumption_kwh_per_km", "extrapolated"]
    seen = table[~table.extrapolated]
    assert (set(seen.mean_speed_kmh), set(seen.t_amb), set(seen.incline)) == ({15, 20, 25}, set(range(-5, 25, 5)), {0})
    law = 1.1 + 0.8 * (16 - seen.t_amb).clip(lower=0) / seen.mean_speed_kmh
    assert list(seen.consumption_kwh_per_km) == approx(list(law), rel=0.04)
    assert (table.set_index(keys).consumption_kwh_per_km.unstack("incline").diff(axis=1).iloc[:, 1:] > 0).all().all()


@pytest.mark.parametrize("first_kwh", [-20, 0, 1])
def test_a_dead_meters_trip_does_not_set_the_fleets_forecast(first_kwh):
    forecaster, drive = Forecaster(), Drive(20, 1, 15)
    for number, kwh in enumerate([first_kwh, *[24] * 40]):
        forecaster.learn(drive, kwh, 3600 * number)
    assert forecaster.forecast(drive).kwh == approx(24, rel=0.1)

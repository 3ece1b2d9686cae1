"""Planning a timetable with no telemetry."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import wattline
from wattline.charging.duties import Block, Leg
from wattline.charging.fleet_sizing import Pool, most_at_once, split_evenly
from wattline.charging.presets import Preset
from wattline.charging.soc_projection import EnergyEstimator, Temperature


@pytest.fixture
def plan(tmp_path):
    def run(*rows, **options):
        (tmp_path / "roster.csv").write_text("\n".join(["bus,block,departure,arrival,distance", *rows]))
        config = wattline.Settings(charging={"roster": tmp_path / "roster.csv"})
        return wattline.plan(config=config, **{"bus": "12m", "temp_c": 18} | options)

    return run


def test_the_battery_needed_is_the_smallest_that_finishes(plan):
    rows = "1,early,6:00,11:00,100", "1,late,11:30,20:00,150"
    needed_kwh = plan(*rows, health_pct=80).battery_needed_kwh.max()
    assert plan(*rows, health_pct=80, capacity_kwh=needed_kwh).feasible.all()
    assert not plan(*rows, health_pct=80, capacity_kwh=needed_kwh - 1).feasible.all()


def test_a_diesel_heater_spares_the_battery_in_frost(plan):
    electric, pump, diesel = (
        plan("1,A,6:00,16:00,200", temp_c=-10, heater=heater).iloc[0] for heater in ("electric", "heat-pump", "diesel")
    )
    assert electric.energy_kwh == approx(200 * 0.85 + 10 * 4 + 10 * 26 * 0.9, abs=0.1)
    assert electric.battery_needed_kwh > pump.battery_needed_kwh > diesel.battery_needed_kwh
    assert diesel.upper_kwh / diesel.energy_kwh < 1.4


def test_charging_in_a_break_saves_a_block(plan):
    rows = "1,split,6:00,11:00,130", "1,split,15:00,20:00,130"
    without, charging = plan(*rows), plan(*rows, break_charging=True)
    assert (without.feasible[0], charging.feasible[0], charging.distance_km[0]) == (False, True, 270)
    assert charging.attrs["depots"][0]["grid_kwh"] == approx(charging.energy_kwh[0] / 0.93, abs=0.2)


def test_a_block_beyond_one_battery_takes_two_buses_and_blocks_apart_take_one(plan):
    [long] = plan("1,long,6:00,20:00,300").attrs["depots"]
    [apart] = plan("1,A,6:00,10:00,100", "2,B,15:00,19:00,100").attrs["depots"]
    [hopeless] = plan("1,long,6:00,20:00,300", capacity_kwh=10).attrs["depots"]
    assert (long["buses_of_unlimited_range"], long["buses"], apart["buses"]) == (1, 2, 1)
    assert hopeless["impossible_blocks"] == ["long"]


@pytest.mark.parametrize("options", [{"bus": "tram"}, {"heater": "coal"}, {"capacity_kwh": float("nan")}])
def test_a_bad_option_is_refused(plan, options):
    with pytest.raises(wattline.WattlineError, match=r"Choose from|above 0"):
        plan("1,A,6:00,9:00,50", **options)


@given(st.lists(st.tuples(st.integers(4, 12), st.integers(1, 11), st.integers(10, 30)), min_size=1, max_size=8))
def test_every_kwh_is_recharged_and_no_bus_is_in_two_places(timetable):
    blocks = [Block("A", (Leg(3600 * at, 3600 * (at + hours), hours * kmh),)) for at, hours, kmh in timetable]
    estimator = EnergyEstimator(Preset("12m", "diesel").forecaster(), None, "UTC", 1, lambda _: Temperature(18))
    buses, impossible = Pool(estimator, usable_kwh=150, charge_kw=100, run_km=0).cover(blocks)
    assert not impossible and len(buses) >= most_at_once(blocks)
    used_kwh = sum(hours * (0.85 * kmh + 4) for _, hours, kmh in timetable)
    assert sum(stay.battery_kwh for stays in buses for stay in stays) == approx(used_kwh)
    assert all(one.arrival <= one.departure < later.arrival for stays in buses for one, later in pairwise(stays))
    assert [part.legs[-1].end for part in split_evenly(blocks[0], 3, 0)][-1] == approx(blocks[0].arrival)


def test_the_peak_spreads_the_days_energy_over_the_night(plan):
    rows = "1,A,6:00,14:00,100", "2,B,6:00,14:00,100"
    [depot] = plan(*rows).attrs["depots"]
    assert depot["peak_kw"] == approx(2 * (85 + 32) / 0.93 / 16, abs=0.1) and not depot["not_recharged_kwh"]
    [busy] = plan("1,A,1:00,24:00,100").attrs["depots"]
    assert busy["not_recharged_kwh"] == approx((85 + 92) / 0.93 - 100, abs=0.1)

"""Cleaning, resampling and alignment, against sums worked out by hand."""

import random

import numpy as np
import pytest
from drives import T0, Run, leg, run
from pytest import approx


@pytest.mark.parametrize("hertz", [5, 10])
def test_resampling_conserves_energy_when_voltage_sags_with_current(hertz):
    amps = np.random.default_rng(1).uniform(-200, 400, 600 * hertz)
    volts = 600 - 0.3 * amps
    records = leg(0, 600, step=1 / hertz, power_kw=None)
    for record, volt, amp in zip(records, volts, amps, strict=True):
        record.update(pack_voltage_v=volt, pack_current_a=amp)
    result = run(records)
    assert len(result.rows("power")) == 600
    assert result.measured_kwh == approx((volts * amps).sum() / hertz / 3.6e6, rel=1e-7)


def test_signals_in_separate_messages_at_their_own_rates_are_merged():
    records = [
        *leg(0.1, 300, step=0.2, power_kw=None, speed_kmh=None, pack_current_a=60),
        *leg(0, 300, step=10, power_kw=None, speed_kmh=None, pack_voltage_v=600),
        *leg(0.5, 300, power_kw=None),
    ]
    [trip] = run(sorted(records, key=lambda record: record["time"])).trips
    assert (trip["measured_kwh"], trip["distance_km"], trip["coverage"]) == approx((3, 3, 1))


def test_separate_messages_with_one_timestamp_are_not_duplicates():
    halves = zip(leg(0, 100, power_kw=None), leg(0, 100, speed_kmh=None), strict=True)
    result = run([record for pair in halves for record in pair])
    assert result.measured_kwh == approx(1)
    assert (result.engine.quality.used, result.engine.quality.duplicates) == (200, 0)


@pytest.mark.parametrize("step", [10, 20, 30])
def test_slow_feeds_are_integrated_with_their_true_step(step):
    [trip] = run(leg(0, 3600 + step, step=step)).trips
    assert (trip["measured_kwh"], trip["coverage"]) == approx((36.01, 1))


def test_a_slow_power_signal_is_held_between_its_readings():
    records = leg(0, 600, power_kw=lambda time: 36.0 if time % 10 == 0 else None)
    assert run(records).measured_kwh == approx(6)


@pytest.mark.parametrize(("step", "gap"), [(1, 20), (1, 300), (10, 120)])
def test_gaps_are_not_integrated_across(step, gap):
    [trip] = run(leg(0, 600, step=step) + leg(600 + gap, 600, step=step)).trips
    covered_s = 2 * (600 - step + 1)
    assert trip["measured_kwh"] == approx(covered_s / 100)
    assert trip["coverage"] == approx(covered_s / (1200 + gap - step + 1))


def test_a_blank_in_the_power_signal_is_null_and_flagged():
    result = run(leg(0, 600, power_kw=lambda time: None if 200 <= time < 500 else 36.0))
    blank = [row for row in result.rows("power") if row["measured_kw"] is None]
    assert len(blank) == 300
    assert all("no_power" in row["flags"] for row in blank)
    [trip] = result.trips
    assert (trip["measured_kwh"], trip["coverage"]) == approx((3, 0.5))
    assert trip["energy_kwh"] == approx(3 + sum(row["adapted_kw"] for row in blank) / 3600)


def test_an_energy_counter_stands_in_for_power():
    assert run(leg(0, 601, power_kw=None, energy_kwh=lambda time: 5000 + time / 100)).measured_kwh == approx(6)


def test_sentinels_zero_positions_and_impossible_values_are_masked_and_counted():
    records = leg(0, 100, latitude=47.0, longitude=8.0, soc_pct=50)
    records[10]["power_kw"] = 65535
    records[20]["power_kw"] = 9000
    records[30] |= {"latitude": 0, "longitude": 0}
    records[40]["soc_pct"] = 255
    result = run(records)
    counts = result.engine.quality.by_signal()
    assert (counts["power_kw"]["sentinel"], counts["power_kw"]["impossible"], counts["power_kw"]["good"]) == (
        1,
        1,
        98,
    )
    assert (counts["latitude"]["zero_position"], counts["soc_pct"]["sentinel"]) == (1, 1)
    assert result.measured_kwh == approx(0.98)


def test_duplicates_count_once_and_the_first_value_wins():
    records = leg(0, 300)
    result = run([*records[:100], *leg(50, 50, power_kw=999.0), *records[100:], *records])
    assert result.measured_kwh == approx(3)
    assert result.engine.quality.duplicates == 350


@pytest.mark.parametrize("step", [0.2, 1])
def test_disorder_within_the_bound_is_mended(step):
    records = leg(0, 300, step=step, power_kw=lambda time: time % 7 * 10)
    dice = random.Random(3)
    shuffled = sorted(records, key=lambda record: record["time"] + dice.uniform(0, 5))
    assert run(shuffled).rows("power", "trips") == run(records).rows("power", "trips")


@pytest.mark.parametrize("position", [0, 1, 2, 150, 300])
@pytest.mark.parametrize("error_s", [3600, 86_400 * 365, -86_400 * 365])
def test_one_wild_timestamp_harms_no_other_record(position, error_s):
    records = leg(0, 300)
    result = run([*records[:position], {**records[0], "time": T0 + error_s}, *records[position:]])
    assert result.rows("power", "trips") == run(records).rows("power", "trips")
    assert len(result.reasons) == 1


def test_a_burst_of_wild_timestamps_does_not_move_the_clock():
    result = run(leg(0, 100) + leg(86_400 * 400, 5) + leg(100, 100))
    assert (result.measured_kwh, result.reasons, result.engine.quality.late) == (
        approx(2),
        ["wild_time"] * 5,
        0,
    )


def test_a_bus_that_returns_after_weeks_is_believed():
    result = run(leg(0, 100) + leg(86_400 * 30, 100))
    assert (len(result.trips), result.measured_kwh, result.reasons) == (2, approx(2), [])


def test_a_second_is_scored_as_soon_as_the_disorder_bound_has_passed():
    assert len(Run().feed(leg(0, 20)).rows("power")) == 20 - 5 - 2


def test_vehicles_past_the_limit_are_rejected_and_the_others_carry_on():
    result = run([one for name in "abc" for one in leg(0, 10, vehicle=name)], fleet={"max_vehicles": 2})
    assert [trip["vehicle_id"] for trip in result.trips] == ["a", "b"]
    assert result.reasons == ["too_many_vehicles"] * 10


@pytest.mark.parametrize("batch", [7, 10_000])
def test_junk_ids_do_not_lock_out_a_real_bus(batch):
    junk = [one for number in range(250) for one in leg(0, 2, vehicle=f"junk-{number}")]
    records, result = leg(0, 100, vehicle="early") + junk + leg(0, 100), Run(fleet={"max_vehicles": 100})
    for start in range(0, len(records), batch):
        result.feed(records[start : start + batch])
    kwh = {trip["vehicle_id"]: trip["measured_kwh"] for trip in result.finish().trips}
    assert (kwh["early"], kwh["bus"], len(kwh), result.reasons) == (approx(1), approx(1), 252, [])


def test_without_a_speed_signal_distance_comes_from_position():
    [trip] = run(leg(0, 301, speed_kmh=None, longitude=8.0, latitude=lambda time: 47 + time * 10 / 111_195)).trips
    assert trip["distance_km"] == approx(3, rel=1e-3)


@pytest.mark.parametrize(
    "delay", [lambda time: 8, lambda time: 125, lambda time: 300 - time % 300], ids=["8 s", "125 s", "in batches"]
)
@pytest.mark.parametrize("trailing", ["power_kw", "speed_kmh"])
def test_a_source_that_trails_the_others_is_waited_for(delay, trailing):
    other = {"power_kw": "speed_kmh", "speed_kmh": "power_kw"}[trailing]
    arrivals = [(one["time"], one) for one in leg(0, 3600, **{trailing: None})]
    arrivals += [(one["time"] + delay(one["time"] - T0), one) for one in leg(0, 3600, **{other: None})]
    result = run([record for _, record in sorted(arrivals, key=lambda arrival: arrival[0])])
    [trip] = result.trips
    assert (trip["measured_kwh"], trip["distance_km"], result.reasons) == (approx(36), approx(36), [])


def test_a_source_that_falls_behind_is_waited_for_once_that_is_noticed():
    arrivals = [(one["time"], one) for one in leg(0, 3600, power_kw=None)]
    arrivals += [(one["time"] + 20 * (one["time"] > T0 + 600), one) for one in leg(0, 3600, speed_kmh=None)]
    result = run([record for _, record in sorted(arrivals, key=lambda arrival: arrival[0])])
    assert set(result.reasons) == {"behind"} and len(result.reasons) < 20
    assert (result.measured_kwh, result.engine.quality.duplicates) == (approx(36 - len(result.reasons) / 100), 0)


def test_a_slow_feed_may_come_as_a_burst_of_messages():
    signals = {"power_kw": 36, "speed_kmh": 36, "soc_pct": 50, "cabin_temp_c": 20, "altitude_m": 5, "passengers": 3}
    records = [
        {"vehicle_id": "bus", "time": T0 + start + index, name: value}
        for start in range(0, 3601, 30)
        for index, (name, value) in enumerate(signals.items())
    ]
    assert run(records).measured_kwh == approx(36.06)


@pytest.mark.parametrize(
    ("step", "counter"),
    [
        (1, lambda time: 900 + time // 100),
        (1, lambda time: 900 + time / 100 if time % 60 == 0 else None),
        (30, lambda time: time % 900 / 100),
    ],
    ids=["coarse", "seldom", "resetting"],
)
def test_a_real_counter_is_followed_to_within_its_steps(step, counter):
    [trip] = run(leg(0, 3601, step=step, power_kw=None, energy_kwh=counter)).trips
    assert trip["measured_kwh"] == approx(36 * trip["coverage"], abs=1.01)
    assert trip["coverage"] > 0.96
    assert trip["regeneration_kwh"] == 0


def test_a_coarse_odometer_stands_in_for_speed():
    [trip] = run(leg(0, 3601, speed_kmh=None, odometer_km=lambda time: 500 + time // 10 / 10)).trips
    assert trip["distance_km"] == approx(36, abs=0.11)

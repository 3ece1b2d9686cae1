"""Requests through the night, for a bus with no roster that is switched off whenever it is parked."""

from datetime import UTC, datetime

import pandas as pd
import pytest
from drives import T0, leg, replay, stand
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from workdays import DAY, HISTORY, HOUR, SIX, rest, settings, workday

import wattline
from wattline import Settings, WattlineError
from wattline.charging.usual_duty import DutyPattern, usual_duty


def moment(hours_after_six):
    return datetime.fromtimestamp(T0 + SIX + hours_after_six * HOUR, UTC)


def request_at(hours_after_six, records, model=None, vehicle="bus", **options):
    found = replay(records, model, until=moment(hours_after_six), **options).charging
    return found.set_index("vehicle_id").loc[vehicle]


def shifted(records, seconds=0, **fields):
    return [record | {"time": record["time"] + seconds} | fields for record in records]


def test_a_bus_that_stops_and_goes_quiet_is_parked_even_through_its_usual_hours():
    full = stand(SIX - 5 * HOUR, 200, step=20, power_kw=0, soc_pct=98)
    found = request_at(17.5, HISTORY + full)
    assert (found.state, found.soc_pct, found.battery_kwh, found.feasible) == ("at_depot", 98, 0, True)
    assert "parked" in found["flags"] and "stale" not in found["flags"]
    assert found.next_departure.timestamp() == approx(moment(24).timestamp(), abs=60)


def test_a_move_to_the_chargers_after_work_is_not_service():
    found = replay(HISTORY + leg(SIX - 7 * HOUR, 120, step=20, speed_kmh=9.0, power_kw=9.0, soc_pct=46)).charging.iloc[
        0
    ]
    assert (found.state, found.feasible) == ("at_depot", True)


def test_one_that_goes_quiet_at_speed_is_taken_to_finish_its_day():
    found = request_at(2, HISTORY + workday(0, hours=1))
    assert (found.state, found.soc_pct, found.arrival_soc_pct) == ("in_service", 82, approx(46, abs=3))
    assert "stale" in found["flags"]


def test_a_parked_bus_that_is_silent_through_a_rostered_block_may_have_run_it(tmp_path):
    full, config = stand(SIX - HOUR, 200, step=20, soc_pct=100), settings(tmp_path, "bus,A,06:00,09:00,108\n")
    overdue, later = (request_at(hours, HISTORY + full, config=config) for hours in (0.25, 12))
    assert (overdue.state, overdue.battery_kwh) == ("at_depot", 0)
    assert later.arrival_soc_pct == approx(46, abs=2) and "stale" in later["flags"]


def test_a_bus_whose_data_ended_weeks_ago_asks_for_no_more_than_a_battery_holds():
    found = request_at(21 * 24, HISTORY + workday(0, hours=1))
    assert (found.soc_source, found.feasible, found.shortfall_kwh) == ("unknown", True, 0)
    assert found.battery_kwh == approx(0.9 * found.capacity_kwh, abs=0.2)


@pytest.mark.parametrize("ahead_h", [0, 16], ids=["in its zone", "in a zone that is not set"])
def test_it_asks_for_its_early_departure_and_its_heavy_day_and_not_for_a_move_in_the_yard(ahead_h):
    records = []
    for day in range(-9, 0):
        hours, late_s = (4, 0) if day == -7 else (3, 0 if day == -5 else HOUR)
        records += leg(SIX + day * DAY - 4 * HOUR, 120, step=20, speed_kmh=9.0, power_kw=9.0, soc_pct=100)
        records += shifted(workday(day, hours) + rest(day, hours, soc_pct=100 - 18 * hours), late_s)
    found = request_at(ahead_h - 6.5, shifted(records, ahead_h * HOUR))
    assert moment(ahead_h - 1) <= found.next_departure <= moment(ahead_h)
    assert found.next_energy_kwh == approx(108, rel=0.03) and 144 < found.next_energy_upper_kwh < 165


def test_a_new_bus_borrows_the_fleets_days():
    newcomer = stand(SIX - 9 * HOUR, 200, step=20, vehicle="new", soc_pct=30)
    found = request_at(-6, HISTORY + newcomer, vehicle="new")
    assert found.next_departure.timestamp() == approx(moment(0).timestamp(), abs=60)
    assert found.next_energy_kwh == approx(108, rel=0.05) and found.min_target_soc_pct < 70


def test_a_bundle_carries_what_training_learnt_in_whatever_zone(tmp_path):
    wattline.train(pd.DataFrame(HISTORY), tmp_path)
    tonight = stand(SIX - 9 * HOUR, 200, step=20, soc_pct=30, ambient_temp_c=18)
    found = request_at(-6, tonight, tmp_path, config=Settings(fleet={"timezone": "Europe/Zurich"}))
    assert (found.capacity_kwh, found.next_energy_kwh) == approx((200, 108), rel=0.03)
    assert found.next_departure.timestamp() == approx(moment(0).timestamp(), abs=60)
    assert "prior" not in found["flags"]


def test_times_are_in_utc_unless_set_whatever_the_bundle_was_trained_in(tmp_path, caplog):
    bundle, config = wattline.Bundle.untrained(), settings(tmp_path, "bus,A,06:00,09:00,108\n")
    bundle.manifest.timezone = "Asia/Shanghai"
    result = replay(stand(SIX - 3 * HOUR, 60, soc_pct=50), bundle, config=config)
    assert result.charging.next_departure[0].hour == pd.Timestamp(wattline.plan(config=config).departure[0]).hour == 6
    assert result.summary["timezone"] == "UTC" and 'Set timezone = "Asia/Shanghai"' in caplog.text


@pytest.mark.parametrize(("until", "words"), [("soon", "not a date"), ("2001-01-01", "begin after")])
def test_a_bad_end_is_refused(until, words):
    with pytest.raises(WattlineError, match=words):
        replay(leg(0, 60), until=until)


def test_stray_ids_get_no_request():
    strays = [record for number in range(50) for record in leg(0, 2, vehicle=f"junk-{number}")]
    assert list(replay(leg(0, 120) + strays).charging.vehicle_id) == ["bus"]


def test_a_backtest_scores_each_night_from_what_was_known_by_then(tmp_path):
    pd.DataFrame(HISTORY + workday(0, hours=5) + rest(0, hours=16, soc_pct=10)).to_csv(
        tmp_path / "bus.csv", index=False
    )
    rows = wattline.backtest(tmp_path / "bus.csv", "2023-11-10")
    late = rows[rows.check == "23:30"]
    assert list(late.actual_kwh.dropna()) == approx([108] * 4 + [180], abs=2)
    assert rows.attrs["checks"]["23:30"]["within_bound"] == {"right": 4, "of": 5}
    assert rows.attrs["checks"]["23:30"]["ready_in_time"] == {"right": 5, "of": 5}


@given(st.lists(st.tuples(st.floats(4, 14), st.floats(1, 9), st.floats(5, 400)), min_size=1, max_size=28))
def test_the_usual_duty_covers_every_day_that_it_was_learnt_from(days):
    block = usual_duty(
        tuple(DutyPattern(HOUR * start, HOUR * hours, kwh, hours, kwh) for start, hours, kwh in days)
    ).block
    assert 3 * HOUR <= block.departure <= HOUR * min(start for start, _, _ in days) + 1e-6 < block.arrival
    assert block.kwh_per_km * block.legs[0].km * (1 + block.spread) > max(kwh for _, _, kwh in days)


def test_a_real_bus_that_was_plugged_in_without_power_is_found(data):
    shanghai = Settings(fleet={"timezone": "Asia/Shanghai"})
    result = wattline.replay(
        data / "scut" / "vehicle#9.zip", wattline.Bundle.untrained(), until="2000-04-14 01:40", config=shanghai
    )
    last = result.alerts.iloc[-1]
    assert (last.kind, last.event) == ("not_charging", "raised") and last.time < pd.Timestamp("2000-04-14 00:45+08:00")
    assert result.alerts.time.min() > pd.Timestamp("2000-04-13 00:20+08:00")  # It got no power that night either.

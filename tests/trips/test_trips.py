"""Trips, idle spells and charging sessions, and late data that revises them."""

from itertools import pairwise

import pytest
from drives import Run, leg, run, stand
from pytest import approx


def kinds(result):
    return [segment["kind"] for segment in result.segments]


def test_a_short_stop_stays_in_its_trip_and_a_long_one_ends_it():
    result = run(leg(0, 600) + stand(600, 200) + leg(800, 600) + stand(1400, 1000) + leg(2400, 100))
    assert kinds(result) == ["trip", "idle", "trip"]
    first, idle, _ = result.segments
    assert (first["traction_kwh"], first["standstill_kwh"], idle["measured_kwh"]) == approx((12, 0.5, 0.7))
    assert (first["arrived"], first["end"]) == ("2023-11-14T22:37:20Z", "2023-11-14T22:42:20Z")


def test_a_long_gap_ends_a_trip():
    assert kinds(run(leg(0, 100) + leg(700, 100))) == ["trip", "trip"]


def test_a_new_route_ends_a_trip_and_an_unknown_one_does_not():
    result = run(
        leg(0, 100, route_id="49") + leg(100, 900) + leg(1000, 100, route_id=49) + leg(1100, 100, route_id="7")
    )
    assert [(trip["route_id"], trip["distance_km"]) for trip in result.trips] == [
        ("49", approx(11)),
        ("7", approx(1)),
    ]


@pytest.mark.parametrize("flag", [True, None, False])
def test_charging_is_never_regeneration(flag):
    braking, charge = leg(100, 50, power_kw=-36.0), stand(160, 1800, power_kw=-120.0, charging=flag)
    result = run(leg(0, 100) + braking + stand(150, 10) + charge + leg(1960, 100))
    assert kinds(result) == ["trip", "charging", "trip"]
    assert [segment["regeneration_kwh"] for segment in result.segments] == approx([-0.5, 0, 0])
    assert result.segments[1]["charging_kwh"] == approx(-60)
    assert result.stage()[1][-1].energy_used_kwh == approx(1)


def test_running_totals_rise_to_a_final_one():
    rows = run(leg(0, 300)).rows("trips")
    assert [row["revision"] for row in rows] == list(range(1, len(rows) + 1))
    assert [row["closed"] for row in rows] == [False] * (len(rows) - 1) + [True]
    totals = [row["measured_kwh"] for row in rows]
    assert (totals[0], totals[-1]) == approx((0.01, 3))
    assert [later - earlier for earlier, later in pairwise(totals[1:-1])] == approx([0.6] * 4)


def test_silence_closes_a_trip_and_more_data_reopens_it():
    result = Run().feed(leg(0, 100)).tick(1000, 1059)
    assert not result.trips[0]["closed"]
    [closed] = result.tick(1060).trips
    assert (closed["closed"], closed["measured_kwh"]) == (True, approx(1))
    [reopened] = result.feed(leg(100, 100)).trips
    assert (reopened["trip_id"], reopened["closed"]) == (closed["trip_id"], False)
    assert result.finish().trips[0]["measured_kwh"] == approx(2)


def test_a_long_silent_vehicle_is_evicted_and_its_slot_starts_clean():
    result = Run().feed(leg(0, 100, soc_pct=80)).tick(0, 100, 7 * 86_400)
    assert not result.engine.slots.slot_of
    result.feed(leg(0, 50, vehicle="other")).finish()
    assert len(result.engine.slots.ids) == 1
    assert result.trips[1] == run(leg(0, 50, vehicle="other")).trips[0]


def test_data_resent_after_a_tunnel_revises_its_trip_under_the_same_id():
    result = Run().feed(leg(0, 300) + leg(500, 300) + stand(800, 4 * 3600))
    [before] = result.trips
    [after] = result.feed(leg(300, 200)).tick(0, 60).trips
    assert after["trip_id"] == before["trip_id"]
    assert after["revision"] > before["revision"]
    assert (after["measured_kwh"] - before["measured_kwh"], after["coverage"], after["closed"]) == approx((2, 1, True))
    assert "late" in after["flags"]


@pytest.mark.parametrize("order", [1, -1])
def test_late_data_joins_the_two_trips_that_an_outage_made(order):
    result = Run().feed(leg(0, 300) + stand(1500, 20) + leg(1520, 280))
    first, second = result.trips
    result.feed(leg(300, 1200)[::order]).finish()
    [trip] = result.segments
    assert (trip["trip_id"], trip["measured_kwh"], trip["coverage"]) == (
        first["trip_id"],
        approx(17.82),
        approx(1),
    )
    [merged] = [one for one in result.latest("trips") if one["trip_id"] == second["trip_id"]]
    assert merged["superseded_by"] and merged["measured_kwh"] == 0


def test_late_data_can_hold_whole_trips_and_charges():
    missed = leg(100, 200) + stand(300, 900) + leg(1200, 300) + stand(1500, 600, power_kw=-60.0, charging=True)
    late, on_time = run(leg(0, 100) + leg(2100, 100) + missed), run(leg(0, 100) + missed + leg(2100, 100))
    for name in ("trip_id", "end", "measured_kwh"):
        assert [one[name] for one in late.segments] == [one[name] for one in on_time.segments]


def test_late_data_never_overwrites_the_present():
    result = run(leg(0, 100, soc_pct=90) + leg(300, 100, soc_pct=70) + leg(100, 200, soc_pct=80))
    assert (result.stage()[1][-1].soc_pct, result.trips[0]["soc_end_pct"]) == (70, 70)


@pytest.mark.parametrize(
    ("gap_s", "days", "is_used"), [(300, 6.9, True), (300, 7.1, False), (7200, 30, True), (7200, 32, False)]
)
def test_a_short_gap_can_be_filled_for_a_week_and_a_long_one_for_a_month(gap_s, days, is_used):
    result = run(leg(0, 100) + leg(100 + gap_s, 100) + leg(days * 86_400, 100) + leg(100, 10))
    assert (result.reasons, result.measured_kwh) == (["too_late"] * 10 * (not is_used), approx(3 + 0.1 * is_used))


def test_a_fleet_without_a_meter_has_null_measured_energy():
    [trip] = run(leg(0, 100, power_kw=None)).trips
    assert (trip["measured_kwh"], trip["coverage"]) == (None, 0)
    assert trip["energy_kwh"] == trip["predicted_kwh"] > 0


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("live_step", [1, 10])
def test_a_slow_backlog_is_integrated_with_its_own_step(order, live_step):
    live = leg(0, 601, step=1)[::live_step] + leg(1800, 601, step=1)[::live_step]
    assert run(live + leg(610, 1190, step=10)[::order]).measured_kwh == approx(24, abs=0.4)


def test_charging_is_found_when_the_speed_signal_has_gone_blank():
    result = run(leg(0, 600) + leg(600, 3600, speed_kmh=None, power_kw=-100.0))
    assert kinds(result) == ["trip", "charging"]
    assert result.segments[1]["charging_kwh"] == approx(-100, abs=100 / 58)

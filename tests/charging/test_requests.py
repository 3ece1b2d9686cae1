"""Charging requests for a bus that uses exactly 1 kWh a kilometre, from a battery of 200 kWh."""

import json

import jsonschema
import pandas as pd
import pytest
from drives import T0, Run, leg, replay, stand
from pytest import approx
from workdays import DAY, HISTORY, HOUR, SIX, request, rest, settings, workday

import wattline
from wattline.charging import service
from wattline.charging.inputs import PlanningInputs
from wattline.engine.fleet import FleetStage
from wattline.schemas.registry import json_schemas


def test_a_bus_in_the_depot_asks_for_the_reserve_and_its_next_block(tmp_path):
    found = request(tmp_path, HISTORY, "bus,A,06:00,09:00,108\n")
    assert (found.capacity_kwh, found.capacity_source) == (approx(200, rel=0.01), "learnt")
    assert (found.state, found.soc_pct, found.next_departure) == ("at_depot", 46, pd.Timestamp("2023-11-15 06:00Z"))
    assert found.next_energy_kwh == approx(108, rel=0.02)
    assert found.next_energy_kwh < found.next_energy_upper_kwh < 140
    assert found.min_target_soc_pct == approx(10 + found.next_energy_upper_kwh / 2, abs=0.6)
    assert found.battery_kwh == approx(2 * (found.min_target_soc_pct - 46), abs=0.7)
    assert (found.grid_kwh, found.charging_minutes) == approx((found.battery_kwh / 0.93, 0.6 * found.grid_kwh), abs=0.1)
    assert found.feasible and not found.failing_blocks


def test_in_service_the_arrival_soc_follows_the_energy_used_so_far(tmp_path):
    usual, heavy = (
        request(tmp_path, HISTORY + workday(0, hours=1.5, kw=kw), "bus,A,06:00,09:00,108\n") for kw in (36, 66)
    )
    assert (usual.state, usual.block_id, usual.feasible) == ("in_service", "A", True)
    assert usual.arrival_soc_lower_pct < usual.arrival_soc_pct == approx(46, abs=1.5)
    # At this rate it would come back with 1%.
    assert heavy.arrival_soc_pct == approx(1, abs=7)
    assert not heavy.feasible and heavy.failing_blocks[0]["block_id"] == "A"


def test_a_late_bus_has_the_rest_of_its_distance_still_to_drive(tmp_path):
    found = request(tmp_path, HISTORY + workday(0, hours=2, kw=18.0, speed_kmh=18.0), "bus,A,06:00,09:00,108\n")
    assert found.expected_arrival.timestamp() == approx(T0 + SIX + 4 * HOUR, abs=60)


def test_lateness_is_measured_on_each_block_and_outlasts_a_stop(tmp_path):
    second = leg(SIX + 4 * HOUR, 2 * HOUR, step=20, speed_kmh=18.0, power_kw=18.0) + rest(0, hours=6)
    records = HISTORY + workday(0, hours=1) + rest(0, hours=1) + second
    found = request(tmp_path, records, "bus,A,06:00,07:00,36\nbus,B,10:00,12:00,72\n")
    assert (found.state, found.block_id) == ("in_service", "B")
    assert found.expected_arrival.timestamp() == approx(T0 + SIX + 7 * HOUR + 400, abs=60)


def test_a_bus_that_has_not_left_still_asks_for_its_whole_block(tmp_path):
    waiting = stand(SIX - HOUR, 2 * HOUR, step=20, power_kw=0, soc_pct=46)
    found = request(tmp_path, HISTORY + waiting, "bus,A,06:00,09:00,108\n")
    assert (found.state, found.feasible, found.next_energy_kwh) == ("at_depot", False, approx(108, rel=0.02))
    assert found.next_departure.timestamp() == approx(T0 + SIX + HOUR, abs=400)


def test_a_split_shift_is_one_day_to_charge_for(tmp_path):
    def split(day):
        evening = leg(SIX + day * DAY + 9 * HOUR, 2 * HOUR, step=20, ambient_temp_c=18)
        evening = [one | {"soc_pct": round(64 - index / 10)} for index, one in enumerate(evening)]
        return workday(day, hours=2) + rest(day, hours=2) + evening + rest(day, hours=11)

    found = request(tmp_path, [record for day in range(-6, 0) for record in split(day)])
    assert found.next_energy_kwh == approx(144, rel=0.04) and found.min_target_soc_pct > 82


def test_a_stuck_soc_is_not_believed_or_learnt_from(tmp_path):
    stuck = workday(0, soc_pct=100) + rest(0)
    found = request(tmp_path, HISTORY + stuck)
    assert (found.soc_source, found.soc_pct, found.capacity_kwh) == (
        "counted",
        approx(46, abs=2),
        approx(200, rel=0.01),
    )


def test_soc_from_before_a_long_gap_is_unknown(tmp_path):
    found = request(tmp_path, HISTORY + workday(0, hours=0.5) + rest(0), "bus,A,06:00,09:00,108\n")
    assert (found.soc_source, found.min_target_soc_pct) == ("unknown", 100)


def test_every_block_that_cannot_be_finished_is_listed_with_its_shortfall(tmp_path):
    roster = "bus,A,2023-11-15 06:00,2023-11-15 13:00,250\nbus,B,2023-11-15 20:00,2023-11-15 21:00,36\n"
    found = request(tmp_path, HISTORY, roster + "bus,C,2023-11-16 00:00,2023-11-16 08:00,288\n")
    assert [block["block_id"] for block in found.failing_blocks] == ["A", "C"]
    assert found.shortfall_kwh == approx(found.next_energy_upper_kwh - 0.9 * found.capacity_kwh, abs=0.3)
    assert (found.feasible, found.min_target_soc_pct) == (False, 100)


def test_a_short_stay_between_blocks_is_made_up_for_the_night_before(tmp_path):
    alone, followed = (
        request(tmp_path, HISTORY, "bus,A,06:00,08:00,72\n" + more) for more in ("", "bus,B,08:06,10:06,72\n")
    )
    assert followed.min_target_soc_pct - alone.min_target_soc_pct == approx(
        (alone.next_energy_upper_kwh - 9.3) / 2, abs=2
    )


def test_with_no_roster_the_bus_is_taken_to_keep_its_usual_duty(tmp_path):
    found = request(tmp_path, HISTORY)
    assert "inferred" in found["flags"]
    assert found.next_departure.timestamp() == approx(T0 + SIX, abs=60)
    assert found.next_energy_kwh == approx(108, rel=0.03)


def test_a_cold_forecast_asks_for_more(tmp_path):
    (tmp_path / "weather.csv").write_text("date,temp_c\n2023-11-15,-10\n")
    mild, cold = (request(tmp_path, HISTORY, fleet=fleet) for fleet in ({}, {"weather": tmp_path / "weather.csv"}))
    assert cold.next_energy_kwh > 1.2 * mild.next_energy_kwh


def test_missing_soc_is_counted_on_or_unknown_and_never_zero(tmp_path):
    lost = request(tmp_path, HISTORY + workday(0, hours=2, soc_pct=lambda time: 100 if time < SIX else None))
    assert (lost.soc_source, lost.soc_pct) == ("counted", approx(64, abs=3.5))
    never = request(tmp_path, [{name: one[name] for name in one if name != "soc_pct"} for one in HISTORY])
    assert (never.soc_pct, never.arrival_soc_pct, never.min_target_soc_pct) == (None, None, 100)


def test_a_rostered_bus_that_was_never_heard_still_has_a_request(tmp_path, caplog):
    found = replay(HISTORY, config=settings(tmp_path, "ghost,A,06:00,09:00,108\n")).charging.iloc[1]
    assert (found.vehicle_id, found.min_target_soc_pct) == ("ghost", 100)
    assert "no_telemetry" in found["flags"] and "line 2" in caplog.text


def live(tmp_path, records, roster):
    """A fleet stage that has seen these records as a worker would, and the requests that it issued."""
    config = settings(tmp_path, roster)
    stage, issued = Run(charging=config.charging).feed(records).tick(0, 100).stage()
    return stage, config, issued


def test_a_silent_bus_keeps_its_request_and_asks_for_ever_more(tmp_path):
    stage, _, issued = live(tmp_path, HISTORY + workday(0, hours=1), "bus,A,06:00,09:00,108\n")
    later = [request for minute in range(20 * 60) for request in stage.tick(2e9 + 60 * minute).rows("charging")]
    assert [request.revision for request in issued + later] == list(range(1, len(issued + later) + 1))
    assert all(new.issued < old.valid_until for old, new in zip([issued[-1], *later], later, strict=False))
    assert "stale" in later[-1].flags
    assert [request.battery_kwh for request in later] == sorted(request.battery_kwh for request in later)
    assert later[-1].battery_kwh > issued[-1].battery_kwh + 10


def test_a_fleet_too_large_for_the_plans_of_one_tick_has_its_requests_within_five_minutes(monkeypatch):
    monkeypatch.setattr(service, "_PLANS_PER_TICK", 1)
    stage = FleetStage(wattline.Settings(fleet={"vehicles": {f"bus-{bus}": {} for bus in range(180)}}))
    stage.take(PlanningInputs())
    ticks = [stage.tick(2e9 + second).rows("charging") for second in range(0, 300, 5)]
    assert len({request.vehicle_id for tick in ticks for request in tick}) == 180
    assert max(map(len, ticks)) == 3


def test_requests_do_not_churn_and_survive_a_save_and_restore(tmp_path):
    stage, config, issued = live(tmp_path, HISTORY + workday(0), "bus,A,06:00,09:00,108\n")
    assert len([request for request in issued if request.issued > "2023-11-15"]) < 20
    restored = FleetStage(config, stage.save())
    ticks = [[one.tick(2e9 + step).rows("charging") for step in (0, 1000)] for one in (stage, restored)]
    assert ticks[0] == ticks[1] != [[], []]


def test_a_drift_alarm_widens_the_upper_bound(unseen, bundle):
    def margin(gain):
        records = unseen.assign(pack_current_a=gain * unseen.pack_current_a)
        found = replay(records, bundle).charging.iloc[0]
        return found.next_energy_upper_kwh / found.next_energy_kwh, "drift" in found["flags"]

    (calm, flagged), (wide, alarmed) = margin(1), margin(1.25)
    assert (flagged, alarmed) == (False, True) and wide > calm + 0.15


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0", "2.0.0-rc1"])
def test_the_files_fit_their_schemas(tmp_path, data, version):
    wattline.replay(pd.DataFrame(HISTORY), out=tmp_path / "out", config=settings(tmp_path, "ghost,A,06:00,09:00,9\n"))
    for line in (tmp_path / "out" / "charging.jsonl").read_text().splitlines():
        jsonschema.validate(json.loads(line), json_schemas()["charging"])
    message = json.loads((tmp_path / "out" / "vdv463.json").read_text())
    for part, name in ((message, "MessageStructure"), (message[6], "ProvideChargingRequestsRequest")):
        schema = json.loads((data / "vdv463" / f"schema_{version}" / f"{name}.json").read_text(encoding="utf-8-sig"))
        jsonschema.validate(part, schema, format_checker=jsonschema.FormatChecker())
    known, ghost = (entry["chargingRequestData"] for entry in message[6]["chargingRequestList"])
    assert (known["expectedSocAtArrival"], "expectedSocAtArrival" in ghost) == (46, False)


def test_frost_that_it_has_never_seen_widens_the_bound(tmp_path):
    def margin(temp_c):
        (tmp_path / "weather.csv").write_text(f"date,temp_c\n2023-11-15,{temp_c}\n")
        found = request(tmp_path, HISTORY, "bus,A,06:00,08:00,60\n", fleet={"weather": tmp_path / "weather.csv"})
        return found.next_energy_upper_kwh / found.next_energy_kwh

    assert margin(-15) > margin(0) + 0.2

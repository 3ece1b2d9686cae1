"""Alerts and dispatch, for buses that use 1 kWh a kilometre from batteries of 200 kWh."""

import json

import jsonschema
import msgspec
import pytest
from drives import T0, Run, leg, replay, stand
from hypothesis import given
from hypothesis import settings as options
from hypothesis import strategies as st
from workdays import HOUR, SIX

from examples.scheduler import allocate
from wattline import Settings, WattlineError
from wattline.charging.inputs import PlanningInputs
from wattline.engine.fleet import FleetStage
from wattline.io.times import as_stamp
from wattline.schemas.registry import json_schemas
from wattline.schemas.summaries import ChargePlan, ChargerReport, Status

MIDNIGHT = SIX - 6 * HOUR


def configured(folder, roster, availability="", buses="abc"):
    (folder / "roster.csv").write_text("bus,block,departure,arrival,distance,route\n" + roster)
    (folder / "buses.csv").write_text("bus,status\n" + availability)
    return Settings(
        fleet={"vehicles": {bus: {"capacity_kwh": 200, "depot": "north"} for bus in buses}},
        charging={"roster": folder / "roster.csv", "availability": folder / "buses.csv"},
    )


def parked(bus, start_h, hours, soc_pct, kw=None):
    """From `start_h` after midnight. With `kw`, it is plugged in."""
    start = MIDNIGHT + round(start_h * HOUR)
    signals = {"power_kw": -(kw or 0), "charging": int(kw is not None), "ambient_temp_c": 18}
    signals["soc_pct"] = lambda time: min(soc_pct + (kw or 0) * (time - start) / HOUR / 2, 100)
    return stand(start, hours * HOUR, step=20, vehicle=bus, **signals)


def driving(bus, start_h, hours, soc_pct, route=None):
    start = MIDNIGHT + round(start_h * HOUR)
    signals = {"route_id": route, "soc_pct": lambda time: soc_pct - 18 * (time - start) / HOUR, "ambient_temp_c": 18}
    return leg(start, hours * HOUR, step=20, vehicle=bus, **signals)


def hour_of(time):
    return (time.timestamp() - T0 - MIDNIGHT) / HOUR


def events(result):
    return [(one.vehicle_id, one.kind, one.event) for one in result.alerts.itertuples()]


def summaries_of(records, config):
    outputs = Run(fleet=config.fleet).feed(records).finish().outputs
    return sorted((one for output in outputs for one in output.summaries), key=lambda one: one.time)


def new_stage(config):
    stage = FleetStage(config)
    stage.take(PlanningInputs.read(config, "UTC"))
    return stage


def told(batch):
    return [(one.vehicle_id, one.kind, one.event) for one in batch.rows("alerts")]


NIGHT = "".join(f"{bus},{bus.upper()},06:00,09:00,108,1\n" for bus in "abc")


def test_a_dead_charger_and_a_forgotten_plug_are_reported_in_time_and_cleared_once(tmp_path):
    records = parked("a", 0, 5, 25, kw=45) + parked("b", 0, 2, 25, kw=0) + parked("b", 2, 3, 25, kw=90)
    records += parked("c", 0, 4, 25) + parked("c", 4, 1, 25, kw=93)
    result = replay(records, out=tmp_path / "out", config=configured(tmp_path, NIGHT))
    assert events(result) == [
        *(("b", "not_charging", event) for event in ("raised", "cleared")),
        *(("c", "not_plugged_in", event) for event in ("raised", "cleared")),
    ]
    dead, _, forgotten, _ = map(hour_of, result.alerts.time)
    assert dead <= 0.25 and 2 < forgotten < 3.5
    for line in (tmp_path / "out" / "alerts.jsonl").read_text().splitlines():
        jsonschema.validate(json.loads(line), json_schemas()["alerts"])
    assert set(result.alerts.depot) == {"north"} and "Plug it in by 04:" in result.alerts.message[2]


def test_a_full_bus_and_a_short_pause_raise_nothing(tmp_path):
    paused = parked("b", 0, 1, 50, kw=40) + parked("b", 1, 0.1, 70, kw=0) + parked("b", 1.1, 1, 70, kw=40)
    assert events(replay(parked("a", 0, 2, 98, kw=0) + paused, config=configured(tmp_path, NIGHT))) == []


def test_a_slow_charger_is_reported_while_a_fast_one_would_still_do(tmp_path):
    result = replay(parked("a", 0, 5, 20, kw=8), config=configured(tmp_path, NIGHT))
    assert events(result) == [("a", "will_miss_target", "raised")]
    assert hour_of(result.alerts.time[0]) < 4 and "faster charger" in result.alerts.message[0]


def test_a_bus_that_is_known_to_charge_in_silence_is_not_taken_to_be_unplugged(tmp_path):
    config, evening, until = configured(tmp_path, NIGHT), parked("a", -2, 0.1, 25), as_stamp(T0 + MIDNIGHT + 4 * HOUR)
    assert events(replay(evening, config=config, until=until)) == [("a", "not_plugged_in", "raised")]
    earlier = parked("a", -14, 0.1, 15) + parked("a", -12, 0.1, 25)
    assert events(replay(earlier + evening, config=config, until=until)) == []


def test_a_plan_that_says_wait_excuses_a_bus_until_its_turn(tmp_path):
    config, start = configured(tmp_path, NIGHT), T0 + MIDNIGHT
    stage, plan = new_stage(config), ChargePlan("a", start, [(start + HOUR, start + 3 * HOUR)], start + 6 * HOUR)
    [alert] = stage.step([plan, *summaries_of(parked("a", 0, 2, 25, kw=0), config)]).rows("alerts")
    assert alert.kind == "not_charging" and as_stamp(start + HOUR) < alert.time <= as_stamp(start + 1.25 * HOUR + 60)


def test_a_request_is_flagged_from_the_moment_that_not_charging_is_raised_until_it_is_cleared(tmp_path):
    config = configured(tmp_path, NIGHT)
    stage, is_raised, seen = new_stage(config), False, []
    for summary in summaries_of(parked("a", 0, 0.5, 25, kw=0) + parked("a", 0.5, 0.2, 25, kw=90), config):
        batch = stage.step([summary])
        for alert in batch.rows("alerts"):
            is_raised = alert.event == "raised"
            seen.append((alert.kind, alert.event, len(batch.rows("charging"))))
        assert all(request.is_not_charging == is_raised for request in batch.rows("charging"))
    assert seen == [("not_charging", "raised", 1), ("not_charging", "cleared", 1)]


def test_a_planned_shortfall_is_raised_until_a_plan_meets_the_target(tmp_path):
    config, start = configured(tmp_path, NIGHT), T0 + MIDNIGHT
    stage, night = new_stage(config), summaries_of(parked("a", 0, 1.5, 25, kw=0), config)
    short, whole = (
        ChargePlan("a", start, [(start + 2 * HOUR, start + 6 * HOUR)], start + 6 * HOUR, kwh) for kwh in (40, 0)
    )
    [alert] = stage.step([night[0], short, *night[1:40]]).rows("alerts")
    assert alert.kind == "will_miss_target" and "plan leaves it 40 kWh short" in alert.message
    assert told(stage.step([whole, *night[40:]])) == [("a", "will_miss_target", "cleared")]


def test_the_example_serves_an_unplugged_bus_and_a_dead_charger_last():
    urgent = {"next_departure": "2030-01-01T05:00:00Z", "charging_minutes": 60, "grid_kwh": 100, "max_charge_kw": 100}
    unplugged, dead = (
        urgent | {"vehicle_id": "a", "state": "at_depot"},
        urgent | {"vehicle_id": "b", "state": "charging"},
    )
    assert allocate([unplugged, dead, dead | {"vehicle_id": "c", "next_departure": None}], 100, {"b"}) == {"c": 100}


def test_a_charger_speaks_for_a_silent_bus(tmp_path):
    config, later = configured(tmp_path, NIGHT), T0 + MIDNIGHT + HOUR
    stage = new_stage(config)
    stage.step(summaries_of(parked("a", 0, 0.1, 25), config))
    output = stage.step([ChargerReport("a", later, 60, is_charging=True, fault="too hot")] * 2)
    [request] = output.rows("charging")
    assert (request.soc_pct, request.state, told(output)) == (60, "charging", [("a", "charger_fault", "raised")])
    output = stage.step([ChargerReport("a", later + 60, refusal="no such VIN"), ChargerReport("z", later, fault="x")])
    assert told(output) == [("a", "charger_fault", "cleared"), ("a", "request_refused", "raised")]


def test_suspect_signals_are_reported_and_teach_nothing(tmp_path):
    config = configured(tmp_path, NIGHT)
    statuses = [one for one in summaries_of(driving("a", 6, 3, 100), config) if isinstance(one, Status)]
    stage, bad = new_stage(config), [msgspec.structs.replace(one, suspect="reversed") for one in statuses[:-1]]
    assert told(stage.step([*bad, statuses[-1]])) == [("a", "suspect_signal", event) for event in ("raised", "cleared")]
    assert stage.preview("a").capacity_source == "configured"


def test_a_fleet_that_goes_quiet_on_the_road_is_a_broken_feed_and_one_that_parks_is_not():
    def run(ending):
        records = [one for bus in "ab" for one in driving(bus, 6, 1, 90) + ending(bus) + driving(bus, 8, 0.2, 60)]
        return replay(records).alerts

    broken = run(lambda bus: [])
    assert list(zip(broken.kind, broken.event, strict=True)) == [("feed_down", "raised"), ("feed_down", "cleared")]
    assert broken.vehicle_id.isna().all() and hour_of(broken.time[0]) <= 7.25
    assert run(lambda bus: parked(bus, 7, 0.1, 72)).empty


SHORT_AND_LONG = "a,short,06:00,07:00,36,1\nb,long,06:00,10:00,144,2\n"


def test_a_swap_is_noticed_from_the_route_and_the_forecast_follows_it(tmp_path):
    records = driving("a", 6, 2, 70, "2") + driving("b", 6, 1, 100, "1") + parked("b", 7, 1, 82)
    result = replay(records, config=configured(tmp_path, SHORT_AND_LONG, buses="ab"))
    a, b = result.charging.itertuples()
    assert (a.block_id, a.feasible, b.state) == ("long", False, "at_depot")
    assert {("a", "wrong_block", "raised"), ("b", "wrong_block", "cleared")} < set(events(result))
    assert events(result).count(("a", "will_not_finish", "raised")) == 1


def test_a_spare_that_goes_out_for_a_bus_that_never_left_is_noticed_from_motion(tmp_path):
    records = parked("b", 5, 2, 100) + driving("c", 6, 1, 100)
    result = replay(records, config=configured(tmp_path, "b,long,06:00,10:00,144,2\n", "c,spare\n", buses="bc"))
    b, c = result.charging.itertuples()
    assert (events(result), c.block_id, b.state) == ([("c", "wrong_block", "raised")], "long", "at_depot")


def test_a_late_bus_and_a_strange_sign_are_no_swap(tmp_path):
    records = driving("a", 6.5, 1, 100, "1") + driving("b", 6, 1.5, 100, "Depot")
    assert events(replay(records, config=configured(tmp_path, SHORT_AND_LONG, buses="ab"))) == []


@pytest.mark.parametrize(
    ("other", "roster", "status", "advice"),
    [
        (parked("c", 5, 2, 100), "", "spare", "Send c"),
        (parked("c", 5, 2, 100), "", "workshop", "No bus can"),
        (parked("c", 5, 2, 30), "", "spare", "No bus can"),
        (parked("c", 5, 2, 100), "c,C,08:00,09:00,30,3\n", "", "Swap it with c"),
        (parked("c", 5, 2, 100), "c,C,08:00,12:00,130,3\n", "", "No bus can"),
    ],
)
def test_a_bus_that_will_not_finish_comes_with_a_swap_that_works(tmp_path, other, roster, status, advice):
    config = configured(tmp_path, "b,long,06:00,09:00,108,2\n" + roster, f"c,{status}\n", buses="bc")
    alerts = replay(driving("b", 6, 1, 45, "2") + other, config=config).alerts
    assert advice in alerts[alerts.kind == "will_not_finish"].message.item()


def test_a_bus_out_of_service_asks_for_nothing_and_a_retired_one_is_withdrawn_once(tmp_path):
    config = configured(tmp_path, NIGHT + "e,E,06:00,09:00,9,1\n", buses="abcd")
    stage, now = new_stage(config), T0 + MIDNIGHT + HOUR
    night = summaries_of([one for bus in "abcd" for one in parked(bus, 0, 1, 25, kw=0)], config)
    before = stage.step(night).last_rows("charging")
    assert told(stage.tick(now)) == [("e", "unknown_bus", "raised")] and "e" not in before

    roster = "a,A,06:00,09:00,108,1\nb,B,06:00,09:00,108,1\n"
    stage.take(PlanningInputs.read(configured(tmp_path, roster, "a,retired\nb,Workshop\nd,spare\n", "abcd"), "UTC"))
    output = stage.tick(now + 5)
    after = output.last_rows("charging")
    assert (after["a"].is_withdrawn, after["a"].revision) == (True, before["a"].revision + 1)
    assert [after[bus].battery_kwh for bus in "abcd"] == [0, 0, 0, 150]
    assert {("a", "not_charging", "cleared"), ("b", "not_charging", "cleared")} < set(told(output))
    assert allocate(msgspec.to_builtins(list(after.values())), 500).keys() == {"d"}
    jsonschema.validate(msgspec.to_builtins(after["a"]), json_schemas()["charging"])
    assert "a" not in stage.step(night[-8:]).last_rows("charging") | stage.tick(now + HOUR).last_rows("charging")


@pytest.mark.parametrize(("rows", "words"), [("a,broken\n", "line 2: the status"), ("a,spare\na,retired\n", "line 3")])
def test_a_bad_status_is_named(tmp_path, rows, words):
    with pytest.raises(WattlineError, match=words):
        new_stage(configured(tmp_path, NIGHT, rows))


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    config = configured(tmp_path_factory.mktemp("troubled"), SHORT_AND_LONG, "c,spare\n")
    records = parked("a", 4, 2, 40, kw=0) + driving("a", 6, 2, 40, "2") + parked("c", 4, 4, 100)
    return config, summaries_of(records + parked("b", 4, 2, 30) + driving("b", 6, 1, 30, "1"), config)


@given(st.sets(st.integers(0, 500), max_size=4))
@options(max_examples=8, deadline=None)
def test_alerts_alternate_and_are_the_same_wherever_a_worker_is_replaced(troubled, crashes):
    config, summaries = troubled

    def run(crashes):
        stage, alerts = new_stage(config), []
        for index, summary in enumerate(summaries):
            stage = FleetStage(config, stage.save()) if index in crashes else stage
            alerts += stage.step([summary]).rows("alerts") + stage.tick(summary.time).rows("alerts")
        return alerts

    alerts = run(crashes)
    assert alerts == run(()) and len({alert.kind for alert in alerts}) >= 5
    for key in {(alert.vehicle_id, alert.kind) for alert in alerts}:
        own = [alert.event for alert in alerts if (alert.vehicle_id, alert.kind) == key]
        assert own == (["raised", "cleared"] * len(own))[: len(own)]

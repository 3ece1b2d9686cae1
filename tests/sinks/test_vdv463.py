"""The list that a depot is sent, and what is made of its replies."""

import json
import random

import jsonschema
import msgspec
import pytest
from depot import information, point, refusal
from drives import sample_requests
from msgspec.structs import replace

from wattline.config import Settings, Vdv463
from wattline.engine.fleet import FleetStage
from wattline.io.times import as_stamp
from wattline.sinks.vdv463 import request_list
from wattline.sinks.vdv463_information import read_information
from wattline.sinks.vdv463_reports import Reporter

NOW = 1_705_320_000
RULES = Vdv463(vins={"a": "VIN-A", "b": "VIN-B"})


@pytest.fixture(scope="module")
def bus():
    [sample] = sample_requests(1)

    def made(name, leaves_in_s=3600, **changes):
        departure = None if leaves_in_s is None else as_stamp(NOW + leaves_in_s)
        return replace(sample, vehicle_id=name, next_departure=departure, **changes)

    return made


def test_no_request_is_of_a_kind_that_a_depot_refuses(bus):
    rng = random.Random(0)
    requests = [
        bus(
            f"bus-{number}",
            rng.choice([None, rng.randint(-900, 900), rng.randint(-(10**6), 10**6), 7 * 86_400 + rng.randint(-99, 99)]),
            expected_arrival=as_stamp(NOW + rng.randint(-9000, 9000)),
            min_target_soc_pct=rng.uniform(-5, 120),
            max_target_soc_pct=rng.uniform(50, 105),
        )
        for number in range(1000)
    ]
    rules = Vdv463(vins={one.vehicle_id: f"VIN-{one.vehicle_id}" for one in requests})
    entries, vins = request_list(requests, rules, NOW).payload["chargingRequestList"], set(rules.vins.values())
    assert len({entry["chargingRequestId"] for entry in entries}) == 1000
    assert {refusal(entry, vins, NOW + skew_s) for entry in entries for skew_s in (-240, 0, 240)} == {None}


@pytest.mark.parametrize(("leaves_in_s", "is_ad_hoc"), [(None, True), (-1, True), (60, False), (8 * 86_400, True)])
def test_a_bus_with_no_valid_departure_charges_ad_hoc(bus, leaves_in_s, is_ad_hoc):
    today, tomorrow = (request_list([bus("a", leaves_in_s)], RULES, now).entries["a"] for now in (NOW, NOW + 86_400))
    data = today["chargingRequestData"]
    assert (data.get("adHocCharging", False), "requestedTimeForDeparture" not in data) == (is_ad_hoc, is_ad_hoc)
    assert today["chargingRequestId"] != tomorrow["chargingRequestId"]


@pytest.mark.parametrize("name_length", [8, 250])
def test_a_list_that_is_too_long_keeps_known_buses_and_the_first_to_leave(bus, name_length):
    others = [bus(f"{number:0{name_length}}", 9000 - number) for number in range(2500)]
    made = request_list([*others, bus("a", None), bus("b").withdrawn(), bus("x" * 256)], RULES, NOW)
    assert 1700 < len(made.entries) <= 2000 and len(msgspec.json.encode(made.payload)) < 1 << 20
    assert made.entries.keys() == {"a"} | {one.vehicle_id for one in others[1 - len(made.entries) :]}
    assert len(made.entries) + len(made.left_out) == 2502


def test_two_buses_cannot_share_a_vin():
    with pytest.raises(ValueError, match="more than one bus"):
        Vdv463(vins={"a": "X", "b": "X"})


def told(reporter, payload, after_s):
    reports = reporter.take_information(read_information(payload), NOW + after_s)
    return {one.vehicle_id: one for one in reports if one.vehicle_id}


@pytest.fixture
def sent(bus):
    return request_list([bus("a"), bus("b")], RULES, NOW)


@pytest.fixture
def reporter(sent):
    made = Reporter(RULES)
    assert made.take_answer(sent, None, NOW) == []
    return made


def test_a_request_that_the_depot_never_shows_was_refused(reporter, sent, bus):
    only_a = information(point("A/1", scheduled=[sent.entries["a"]]))
    assert {name: one.refusal for name, one in told(reporter, only_a, 30).items()} == {"a": None}
    assert "VIN-B" in told(reporter, only_a, 130)["b"].refusal
    assert told(reporter, information(), 140) == {}, "one that was shown and has ended is no refusal"

    next_day = request_list([bus("a"), bus("b", 90_000)], RULES, NOW)
    reporter.take_answer(next_day, None, NOW + 150)
    assert told(reporter, only_a, 160) == {}, "the refusal stands until the new request's fate is known"
    assert told(reporter, information(point("A/1", scheduled=next_day.entries.values())), 170)["b"].refusal is None


def test_a_depot_may_show_no_requests_and_may_name_those_it_refuses(sent):
    reporter = Reporter(RULES.model_copy(update={"lists_requests": False}))
    reporter.take_answer(sent, None, NOW)
    rejected = [{"chargingRequestId": sent.entries["b"]["chargingRequestId"], "reason": "no\ncapacity"}]
    reports = told(reporter, information() | {"rejectedChargingRequestInfoList": rejected}, 900)
    assert (reports["a"].refusal, reports["b"].refusal) == (None, "no capacity")


def test_a_refused_list_is_reported_once_and_cleared_by_a_withdrawal(reporter, sent, bus):
    assert [one.refusal for one in reporter.take_answer(sent, "busy", NOW)] == ["the list was refused (busy)"] * 2
    assert reporter.take_answer(sent, "busy", NOW + 60) == [] and told(reporter, information(), 70) == {}
    reporter.take_answer(request_list([bus("a")], RULES, NOW), None, NOW + 80)
    assert {name: one.refusal for name, one in told(reporter, information(), 90).items()} == {"b": None}


def test_the_chargers_soc_and_plan_are_reported_for_our_buses_alone(reporter, sent, data):
    payload = information(
        point("A/1", vin="VIN-A", soc=41, request=sent.entries["a"], ready=as_stamp(NOW + 7200)),
        point("A/2", vin="VIN-B", soc=20, status="Queued", request=sent.entries["b"]),
        point("A/3", vin="VISITOR", soc=90),
    )
    schema = data / "vdv463" / "schema_1.1.0" / "ProvideChargingInformationRequest.json"
    jsonschema.validate(payload, json.loads(schema.read_text(encoding="utf-8-sig")))
    reports = told(reporter, payload, 10).values()
    assert [(one.soc_pct, one.is_charging, one.is_queued, one.ready_at) for one in reports] == [
        (41, True, False, NOW + 7200),
        (20, False, True, None),
    ]
    assert told(reporter, payload, 40) == {} and len(told(reporter, payload, 200)) == 2


@pytest.mark.parametrize(
    ("at_point", "at_station", "fault"),
    [
        ({"chargingPointStatus": "Faulted"}, {}, "A/1: Faulted"),
        ({"status": "ChargingRejectedTechnically"}, {}, "A/1: ChargingRejectedTechnically"),
        (
            {"chargingPointFaultInfo": {"chargingPointFaultCode": "UsageFailure", "faultText": "lock"}},
            {},
            "A/1: UsageFailure, lock",
        ),
        ({}, {"chargingStationFaultInfo": {"chargingStationFaultCode": "UsageFailure"}}, "A/1: UsageFailure"),
        ({"chargingPointFaultInfo": {"chargingPointFaultCode": "NoFaultKnown"}}, {}, None),
        ({}, {"chargingStationStatus": "Faulted"}, None),
    ],
)
def test_a_fault_is_laid_to_the_bus_at_that_charger(reporter, at_point, at_station, fault):
    payload = information(point("A/1", vin="VIN-A", soc=30, **at_point), **at_station)
    assert told(reporter, payload, 10)["a"].fault == fault


def test_faulty_chargers_with_no_bus_are_one_alert_until_every_depot_has_mended_them(sent):
    stage, (north, south) = FleetStage(Settings()), (Reporter(RULES, name) for name in ("north", "south"))
    north.take_answer(sent, None, NOW)
    south.take_answer(sent, None, NOW)
    broken = information(point("A/9", chargingPointStatus="Faulted"))
    alerts = [
        stage.step(reporter.take_information(read_information(payload), NOW)).rows("alerts")
        for reporter, payload in ((north, broken), (south, broken), (north, information()), (south, information()))
    ]
    assert [[one.event for one in step] for step in alerts] == [["raised"], [], [], ["cleared"]]
    [raised] = alerts[0]
    assert (raised.vehicle_id, raised.kind, raised.severity) == (None, "charger_fault", "warning")
    assert "north" in raised.message and "A/9: Faulted" in raised.message


def test_an_unreadable_point_does_not_hide_the_rest(reporter, caplog):
    payload = information(point("A/1", vin="VIN-A", soc=255), 7, point("A/2", vin="VIN-B", soc=50))
    assert {name: one.soc_pct for name, one in told(reporter, payload, 10).items()} == {"b": 50}
    assert "2 parts" in caplog.text and read_information("junk") is None

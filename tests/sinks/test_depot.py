"""Downstream of the worker, on Apache Kafka: the roster, the VDV 463 bridge and the example scheduler."""

import base64
import json
import sys
import time

import jsonschema
import msgspec
import pytest
from cluster import wait_until
from depot import Depot, point
from drives import ROOT, leg, sample_requests

ROSTER = "bus,block,departure,arrival,distance\nbus,{},06:00,09:00,100\n"


@pytest.fixture
def depot(site, tmp_path):
    login = {"USERNAME": "wattline", "PASSWORD": "hunter2", "CA_FILE": str(tmp_path / "ca.pem"), "EVERY_S": "0.2"}
    site.environment |= {f"WATTLINE_VDV463__{name}": value for name, value in login.items()}
    made = Depot(tmp_path)
    yield made
    made.call(made.runner.cleanup())


def publish(site, requests):
    site.send([(one.vehicle_id.encode(), msgspec.json.encode(one)) for one in requests], role="charging")


def test_a_changed_roster_is_taken_up_and_a_bad_one_is_not(site, tmp_path):
    def next_block():
        return [request["next_block_id"] for request in site.values("charging")][-1:]

    roster = tmp_path / "roster.csv"
    roster.write_text(ROSTER.format("A"))
    worker = site.run("worker", "--roster", roster)
    site.send(leg(0, 100, soc_pct=50))
    wait_until(lambda: next_block() == ["A"] and site.values("charging")[-1]["soc_pct"] == 50, "a request")
    roster.write_text(ROSTER.format("B") + "bus,C,07:00,08:00,5\n")
    worker.wait_for(r"Keeping the duties in use\. .*line 3")
    assert next_block() == ["A"]
    roster.write_text(ROSTER.format("D"))
    wait_until(lambda: next_block() == ["D"], "the new block")


def test_the_bridge_sends_only_whole_lists_through_restarts(site, depot, data, tmp_path):
    requests = sample_requests(2100)
    publish(site, requests * 4)
    first = site.run("bridge", "vdv463", "--url", f"wss://127.0.0.1:{depot.port}/vdv")
    wait_until(depot.lists, "the first list")
    assert [message[5] for message in depot.received[:2]] == ["BootNotification", "ProvideChargingInformation"]
    assert depot.handshakes == [("v1.463.vdv.de", "Basic " + base64.b64encode(b"wattline:hunter2").decode())]

    publish(site, [msgspec.structs.replace(requests[0], min_target_soc_pct=77)])
    wait_until(lambda: depot.lists()[-1][0]["chargingRequestData"]["minTargetSoc"] == 77, "the change")
    depot.call(depot.sockets[-1].close())
    wait_until(lambda: len(depot.lists()) == 3, "the list on a new connection")
    first.terminate()
    assert first.wait(20) == 0 and "hunter2" not in first.log
    site.run("bridge", "vdv463", "--url", f"wss://127.0.0.1:{depot.port}/vdv")
    wait_until(lambda: len(depot.lists()) == 4, "the list after a restart")
    time.sleep(1)
    assert [len(one) for one in depot.lists()] == [2000] * 4 and not depot.refused
    assert depot.lists()[1] == depot.lists()[3]

    def schema(name):
        return json.loads((data / "vdv463" / "schema_1.1.0" / f"{name}.json").read_text(encoding="utf-8-sig"))

    for message in depot.received[:3]:
        jsonschema.validate(message, schema("MessageStructure"))
        jsonschema.validate(message[6], schema(message[5] + ("Request" if message[0] == 1 else "Response")))


def test_a_depots_replies_reach_the_fleet_stage(site, depot):
    def latest(field):
        return {report["vehicle_id"]: report[field] for report in site.values("summaries") if report["vehicle_id"]}

    known, unknown = sample_requests(2)
    publish(site, [known, unknown])
    depot.vins, depot.error = {"VIN-0"}, "try later"
    rules = {"WATTLINE_VDV463__VINS": '{"bus-0000": "VIN-0"}', "WATTLINE_VDV463__LISTED_WITHIN_S": "0.1"}
    bridge = site.run("bridge", "vdv463", "--url", f"wss://127.0.0.1:{depot.port}/vdv", **rules)
    bridge.wait_for("refused the list: try later")
    wait_until(lambda: list(latest("refusal").values()) == ["the list was refused (try later)"] * 2, "the refusals")

    depot.error, depot.points = None, [point("A/1", vin="VIN-0", soc=33, chargingPointStatus="Faulted")]
    publish(site, [msgspec.structs.replace(known, min_target_soc_pct=77)])
    bridge.wait_for("Sent 2 requests")
    assert depot.refused == {"bus-0001": "unknown vehicle"} and len(depot.sockets) == 1
    time.sleep(0.2)
    depot.call(depot.inform())
    wait_until(
        lambda: latest("fault")["bus-0000"] == "A/1: Faulted" and "vins" in latest("refusal")["bus-0001"], "both"
    )
    assert (latest("soc_pct")["bus-0000"], latest("refusal")["bus-0000"]) == (33, None)

    publish(site, [known.withdrawn(), unknown.withdrawn()])
    wait_until(lambda: depot.lists()[-1] == [], "the withdrawals")


def test_a_chargers_fault_is_an_alert_and_its_soc_updates_a_silent_bus(site, depot):
    def alerts():
        depot.call(depot.inform())
        time.sleep(1.2)  # The depot allows only 60 messages a minute.
        return [(one["vehicle_id"], one["event"]) for one in site.values("alerts") if one["kind"] == "charger_fault"]

    site.run("worker")
    site.run("bridge", "vdv463", "--url", f"wss://127.0.0.1:{depot.port}/vdv")
    site.send(leg(0, 100, soc_pct=50))
    wait_until(lambda: depot.accepted, "a request that the depot accepts")
    depot.points = [point("A/1", vin="bus", soc=71, chargingPointStatus="Faulted")]
    wait_until(alerts, "the alert")
    depot.points = [point("A/1", vin="bus", soc=74)]
    wait_until(lambda: alerts() == [("bus", "raised"), ("bus", "cleared")], "its clearing")
    wait_until(lambda: site.values("charging")[-1]["soc_pct"] == 74, "the charger's SOC")


def test_a_dry_run_shows_one_depots_list_with_its_guards(site):
    one, other = sample_requests(2)
    odd = {"min_target_soc_pct": 100, "max_target_soc_pct": 90, "next_departure": "2000-01-01T00:00:00Z"}
    publish(site, [msgspec.structs.replace(one, depot="north", **odd), other])
    done = site.run("bridge", "vdv463", "--dry-run", "--depot", "north")
    assert done.exit_status() == 0
    [entry] = json.loads(done.log)[6]["chargingRequestList"]
    assert entry["chargingRequestData"]["minTargetSoc"] == 90
    assert entry["chargingRequestData"]["adHocCharging"]


def test_the_example_scheduler_serves_the_most_urgent_within_the_limit(site):
    leaving = ["2030-01-01T07:00:00Z", "2030-01-01T05:00:00Z", "2030-01-01T06:00:00Z"]
    waiting = zip(sample_requests(3), leaving, strict=True)
    publish(site, [msgspec.structs.replace(one, state="at_depot", next_departure=time) for one, time in waiting])
    script = ROOT / "examples" / "scheduler.py"
    scheduler = site.spawn(sys.executable, script, site.kafka.broker, 150, site.kafka.topic("charging"))
    assert json.loads(scheduler.wait_for(r"\{.+\}")[0]) == {"bus-0001": 100, "bus-0002": 50}

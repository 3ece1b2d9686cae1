"""Downstream of the worker, on Apache Kafka: the roster, the VDV 463 bridge and the example scheduler."""

import asyncio
import base64
import json
import ssl
import sys
import threading
import time

import jsonschema
import msgspec
import pytest
import trustme
from aiohttp import web
from cluster import wait_until
from drives import ROOT, leg, sample_requests

from wattline.kafka.broker import free_port

ROSTER = "bus,block,departure,arrival,distance\nbus,{},06:00,09:00,100\n"


class Depot:
    """A charging system that takes its time to say what it has."""

    def __init__(self, folder):
        authority, self.context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self.context)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self.port, self.received, self.handshakes, self.sockets = free_port(), [], [], []
        self.loop = asyncio.new_event_loop()
        self.loop.run_until_complete(self.start())
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def start(self):
        application = web.Application()
        application.router.add_get("/vdv", self.serve)
        self.runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", self.port, ssl_context=self.context).start()

    async def serve(self, request):
        socket = web.WebSocketResponse(protocols=["v1.463.vdv.de"])
        await socket.prepare(request)
        self.handshakes.append((socket.ws_protocol, request.headers["Authorization"]))
        self.sockets.append(socket)
        async for frame in socket:
            self.received.append(message := frame.json())
            if message[0] == 1:
                is_boot = message[5] == "BootNotification"
                await socket.send_json([2, "CMS", *message[2:6], {"status": "Accepted"} if is_boot else {}])
                if is_boot:
                    await asyncio.sleep(0.5)
                    await socket.send_str("junk")
                    await socket.send_json([1, "CMS", *message[2:5], "ProvideChargingInformation", {}])
        return socket

    def call(self, job):
        asyncio.run_coroutine_threadsafe(job, self.loop).result()

    def lists(self):
        return [
            message[6]["chargingRequestList"] for message in self.received if message[5] == "ProvideChargingRequests"
        ]


@pytest.fixture
def depot(tmp_path):
    # In a thread of its own, since a browser test may have left an event loop running in this one.
    made = []
    thread = threading.Thread(target=lambda: made.append(Depot(tmp_path)))
    thread.start()
    thread.join()
    yield made[0]
    made[0].call(made[0].runner.cleanup())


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
    requests = sample_requests(3000)
    publish(site, requests * 4)
    login = {"USERNAME": "wattline", "PASSWORD": "hunter2", "CA_FILE": str(tmp_path / "ca.pem"), "EVERY_S": "0.2"}
    site.environment |= {f"WATTLINE_VDV463__{name}": value for name, value in login.items()}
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
    assert [len(one) for one in depot.lists()] == [3000] * 4
    assert depot.lists()[1] == depot.lists()[3]

    def schema(name):
        return json.loads((data / "vdv463" / "schema_1.1.0" / f"{name}.json").read_text(encoding="utf-8-sig"))

    for message in depot.received[:3]:
        jsonschema.validate(message, schema("MessageStructure"))
        jsonschema.validate(message[6], schema(message[5] + ("Request" if message[0] == 1 else "Response")))


def test_a_dry_run_shows_one_depots_list_with_its_guards(site):
    one, other = sample_requests(2)
    odd = {"min_target_soc_pct": 100, "max_target_soc_pct": 90, "next_departure": "2000-01-01T00:00:00Z"}
    publish(site, [msgspec.structs.replace(one, depot="north", **odd), other])
    done = site.run("bridge", "vdv463", "--dry-run", "--depot", "north")
    assert done.wait(60) == 0
    [entry] = json.loads(done.log)[6]["chargingRequestList"]
    assert entry["chargingRequestData"]["minTargetSoc"] == 90
    assert "expectedArrivalTimeAtChargingPoint" not in entry["chargingRequestData"]


def test_the_example_scheduler_serves_the_most_urgent_within_the_limit(site):
    leaving = ["2030-01-01T07:00:00Z", "2030-01-01T05:00:00Z", "2030-01-01T06:00:00Z"]
    waiting = zip(sample_requests(3), leaving, strict=True)
    publish(site, [msgspec.structs.replace(one, state="at_depot", next_departure=time) for one, time in waiting])
    script = ROOT / "examples" / "scheduler.py"
    scheduler = site.spawn(sys.executable, script, site.kafka.broker, 150, site.kafka.topic("charging"))
    assert json.loads(scheduler.wait_for(r"\{.+\}")[0]) == {"bus-0001": 100, "bus-0002": 50}

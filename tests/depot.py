"""A VDV 463 charging system that refuses what EVtivity's "Bus Depot Systems" says that it refuses."""

import asyncio
import ssl
import threading
import time
from collections import Counter
from datetime import datetime

import trustme
from aiohttp import web

from wattline.kafka.broker import free_port


def refusal(entry, vins, now):
    """Why one request cannot be applied, or None."""
    data = entry["chargingRequestData"]
    departure, arrival = (
        datetime.fromisoformat(data[name]).timestamp() if name in data else None
        for name in ("requestedTimeForDeparture", "expectedArrivalTimeAtChargingPoint")
    )
    if max(len(entry["vehicleId"]), len(entry["chargingRequestId"])) > 255:
        return "long id"
    if vins is not None and entry["vehicleId"] not in vins:
        return "unknown vehicle"
    if not 0 <= data["minTargetSoc"] <= data["maxTargetSoc"] <= 100:
        return "bad targets"
    if departure is None:
        return None if data.get("adHocCharging") else "no departure"
    if not -300 <= departure - now <= 7 * 86_400:
        return "departure out of range"
    return "arrival after departure" if arrival and arrival > departure else None


def point(name, *, vin=None, soc=None, status="Charging", request=None, scheduled=(), ready=None, **more):
    prediction = {"chargingPredictionDataMinSoc": {"requestedMinSoc": 80, "predictedTime": ready}} if ready else {}
    made = {"chargingPointId": name, "chargingPointStatus": "Occupied" if vin else "Available"}
    made["scheduledChargingProcessList"] = [
        {"chargingRequestId": one["chargingRequestId"], "vehicleId": one["vehicleId"], "chargingPredictionData": {}}
        for one in scheduled
    ]
    if vin:
        made["vehicleInfo"] = {
            "vehicleId": vin,
            "tractionBatteryInfo": {"stateOfCharge": soc},
            "vehicleStatusInfo": {},
            "vehicleChargingStatus": "ReadyToCharge",
            "preconditioningInfo": {},
        }
        made["chargingProcessInfo"] = {
            "chargingProcessId": name,
            "processStatus": status,
            "startTime": "2024-01-15T00:00:00Z",
            "chargingPredictionData": prediction,
            "electricData": {"chargingPower": 0},
        } | ({"chargingRequestId": request["chargingRequestId"]} if request else {})
    return made | more


def information(*points, **more):
    station = {"chargingStationId": "A", "chargingStationStatus": "Available", "chargingPointInfoList": list(points)}
    return {"depotInfoList": [{"depotId": "north", "chargingStationInfoList": [station | more]}]}


class Depot:
    """It runs in a thread of its own, since a browser test may have left an event loop running in this one."""

    def __init__(self, folder):
        authority, self.context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self.context)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self.port, self.received, self.handshakes, self.sockets = free_port(), [], [], []
        self.vins, self.error = None, None
        self.accepted, self.refused, self.points = [], {}, []
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.call(self.start())

    async def start(self):
        application = web.Application()
        application.router.add_get("/vdv", self.serve)
        self.runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", self.port, ssl_context=self.context).start()

    async def serve(self, request):
        socket = web.WebSocketResponse(protocols=["v1.463.vdv.de"], max_msg_size=1 << 20)
        await socket.prepare(request)
        self.handshakes.append((socket.ws_protocol, request.headers["Authorization"]))
        self.sockets.append(socket)
        arrivals = []
        async for frame in socket:
            arrivals.append(time.monotonic())
            if len(arrivals) > 60 and arrivals[-1] - arrivals[-61] < 60:
                break
            self.received.append(message := frame.json())
            if message[5] == "BootNotification":
                await socket.send_json([2, "CMS", *message[2:6], {"status": "Accepted"}])
                await asyncio.sleep(0.5)  # It takes its time to say what it has.
                await socket.send_str("junk")
                await self.inform()
            elif message[0] == 1:
                error = self.error or self.apply(message[6]["chargingRequestList"])
                await socket.send_json([3 if error else 2, "CMS", *message[2:6], error or {}])
        return socket

    def apply(self, entries):
        """A request that it refuses is left out of its information, and the list is confirmed all the same."""
        if len(entries) > 2000:
            return {"message": "too many requests"}
        uses = Counter(entry["chargingRequestId"] for entry in entries)
        reasons = [
            "repeated id" if uses[entry["chargingRequestId"]] > 1 else refusal(entry, self.vins, time.time())
            for entry in entries
        ]
        self.refused = {entry["vehicleId"]: why for entry, why in zip(entries, reasons, strict=True) if why}
        self.accepted = [entry for entry in entries if entry["vehicleId"] not in self.refused]
        return None

    async def inform(self):
        payload = information(point("A/0", scheduled=self.accepted), *self.points)
        envelope = ["urn:wattline", "2024-01-15T00:00:00Z", "6f1c0f5e-0000-4000-8000-000000000000"]
        await self.sockets[-1].send_json([1, "CMS", *envelope, "ProvideChargingInformation", payload])

    def call(self, job):
        asyncio.run_coroutine_threadsafe(job, self.loop).result()

    def lists(self):
        return [
            message[6]["chargingRequestList"] for message in self.received if message[5] == "ProvideChargingRequests"
        ]

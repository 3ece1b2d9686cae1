"""The fleet page's data, from a replay's folder."""

import json
import urllib.request

import pandas as pd
from cluster import Site
from drives import ROOT


def test_the_released_versions_results_are_served(tmp_path):
    folder = ROOT / "tests" / "stored" / "format-1" / "results"
    requests, trips = pd.read_json(folder / "charging.jsonl", lines=True), pd.read_csv(folder / "trips.csv")
    with Site("127.0.0.1:1", tmp_path) as site:
        url = site.run("serve", folder, "--port", 0).wait_for(r"http://127\.0\.0\.1:\d+/")[0]
        fleet = json.load(urllib.request.urlopen(f"{url}api/fleet"))
        bus = json.load(urllib.request.urlopen(f"{url}api/bus?id={trips.vehicle_id[0]}"))
    assert {one["vehicle_id"] for one in fleet["buses"]} == set(requests.vehicle_id)
    assert {trip["trip_id"] for trip in bus["trips"]} == set(trips.trip_id[trips.vehicle_id == trips.vehicle_id[0]])
    assert len(bus["trace"]) > 100

"""The fleet page's data, from a replay's folder and from a history."""

import urllib.error
import urllib.request

import pandas as pd
import pytest
from cluster import Site
from drives import ROOT

import wattline


def served(site, *arguments):
    url = site.run("serve", *arguments, "--port", 0).wait_for(r"http://127\.0\.0\.1:\d+/")[0]
    return lambda path: urllib.request.urlopen(url + path).read().decode()


def test_the_released_versions_results_are_served(tmp_path):
    folder = ROOT / "tests" / "stored" / "format-1" / "results"
    requests, trips = pd.read_json(folder / "charging.jsonl", lines=True), pd.read_csv(folder / "trips.csv")
    with Site("127.0.0.1:1", tmp_path) as site:
        get = served(site, folder)
        fleet = get("")
        assert all(f'href="bus?id={vehicle}"' in fleet for vehicle in requests.vehicle_id)
        for trip in trips.itertuples():
            start = pd.Timestamp(trip.start)
            day = start.tz_convert(pd.read_json(folder / "summary.json", typ="series").timezone).date()
            bus = get(f"bus?id={trip.vehicle_id}&day={day}&start={start.timestamp():.0f}")
            assert f"{trip.energy_kwh:.1f}" in bus and 'id="power"' in bus


def test_a_history_opens_any_day_and_any_trips_power(bundle, tmp_path):
    wattline.simulate(buses=1, days=2, hours=0.3).to_parquet(tmp_path / "days.parquet")
    wattline.replay(tmp_path / "days.parquet", bundle, into=tmp_path / "history")
    trip = wattline.History(tmp_path / "history").read("trips").iloc[0]
    with Site("127.0.0.1:1", tmp_path) as site:
        get, day = served(site, tmp_path / "history"), trip.start.date()
        assert f"day={day}" in get("bus?id=bus-01")
        bus = get(f"bus?id=bus-01&day={day}&start={trip.start.timestamp():.0f}")
        assert f"{trip.energy_kwh:.1f}" in bus and 'id="power"' in bus and 'id="soc"' in bus and ">Charge</a>" in bus
        for path, status in (
            ("bus?id=nobody", 404),
            ("bus?id=bus-01&day=soon", 400),
            ("bus?id=bus-01&day=9999-12-31", 400),
        ):
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                get(path)

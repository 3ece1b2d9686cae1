"""The tutorial, run from its own code blocks."""

import json
import re
import shlex
import urllib.request

import pandas as pd
import pytest
from cluster import wait_until
from drives import ROOT, command, example

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
LINES = [line for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) for line in block.splitlines()]
DRAFT, INSPECT, TRAIN, REPLAY, BROKER, WORKER, PRODUCE, SCHEDULE, SERVE = (shlex.split(line)[1:] for line in LINES)


def run(arguments, folder):
    done = command(*arguments, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The reader's folder, after the replay."""
    folder = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(example("tutorial", "python"), {})
    (folder / "fleet.toml").write_text(example("tutorial", "toml"))
    (folder / "roster.csv").write_text(example("tutorial", "csv"))
    run(TRAIN, folder)
    run(REPLAY, folder)
    return folder


def assert_is_the_plan_described(plan):
    """Check that it is in cheap hours, as flat as can be, and ends in time. Return each bus's kWh."""
    start, end = (pd.to_datetime(plan[name]).dt.tz_convert("Asia/Shanghai") for name in ("start", "end"))
    assert start.min().hour >= 10
    last = end.groupby(plan.vehicle_id).max().dt.strftime("%F %H:%M")
    assert last["bus-01"] <= "2023-12-05 13:00" and last["bus-02"] <= "2023-12-05 14:00"
    kwh = plan.kw * (end - start).dt.total_seconds() / 3600
    peak_kw = plan.groupby("start").kw.sum().max()
    assert peak_kw == pytest.approx(kwh.sum() / 3.75, rel=0.01)  # From 10:00 to 15 minutes before the last leaves.
    assert f"about {peak_kw:.0f} kW" in PAGE
    return kwh.groupby(plan.vehicle_id).sum().to_dict()


def test_inspect_says_what_the_page_quotes(folder):
    draft, mapped = run(DRAFT, folder), run(INSPECT, folder)
    for quoted in ("the sign of power is reversed", "several vehicles", '# SIGNAL = { column = "TM_Trq", sign = 1 }'):
        assert quoted in PAGE and quoted in draft
    for quoted in ("2 vehicle(s)", "0 duplicates, none rejected", "The sign of power agrees with SOC"):
        assert quoted in PAGE and quoted in mapped
    assert "PROBLEM" not in mapped


def test_the_replay_adds_up_to_the_export(folder):
    trips, stops = (pd.read_csv(folder / "results" / f"{name}.csv") for name in ("trips", "stops"))
    export = pd.read_csv(folder / "tuesday.csv")
    volts = export["Pack voltage (V)"].where(lambda volts: volts < 1000).ffill()
    used_kwh = -(volts * export["Pack current (A)"]).sum() / 3.6e6
    assert trips.energy_kwh.sum() + stops.energy_kwh.sum() == pytest.approx(used_kwh, rel=0.005)
    assert trips.distance_km.sum() == pytest.approx(export["Speed [mph]"].sum() * 1.609344 / 3600, rel=0.005)
    assert len(trips) == 4
    assert f"four trips, of {trips.distance_km.sum():.0f} km and {trips.energy_kwh.sum():.0f} kWh" in PAGE
    assert 0.8 < trips.predicted_kwh.sum() / trips.measured_kwh.sum() < 1
    assert "bus-02" in (folder / "results" / "report.html").read_text()


def test_the_replay_can_be_scheduled(folder):
    run(shlex.split(re.search(r"`wattline (schedule results.*?)`", PAGE)[1]), folder)
    requests = pd.read_json(folder / "results" / "charging.jsonl", lines=True).set_index("vehicle_id")
    assert requests.feasible.all()
    planned_kwh = assert_is_the_plan_described(pd.read_csv(folder / "results" / "schedule.csv"))
    assert planned_kwh == pytest.approx(requests.grid_kwh.to_dict(), abs=0.5)


def test_live_gives_the_same_trips_and_a_plan(folder, site, monkeypatch):
    monkeypatch.chdir(folder)
    assert BROKER == ["broker"]  # The site's own stands in for it.
    site.run(*WORKER).wait_for("/metrics")
    producer = site.run(*PRODUCE)
    assert producer.exit_status() == 0, producer.log

    def live_kwh():
        return {name: trip["energy_kwh"] for name, trip in site.latest("trips").items() if trip["closed"]}

    replayed_kwh = pd.read_csv("results/trips.csv").set_index("trip_id").energy_kwh.to_dict()
    wait_until(lambda: live_kwh() == pytest.approx(replayed_kwh), "the replay's trips")

    def requested(field, requests):
        return {one["vehicle_id"]: one[field] for one in requests}

    replayed = [json.loads(line) for line in (folder / "results" / "charging.jsonl").read_text().splitlines()]
    last_soc = requested("soc_pct", replayed)
    wait_until(lambda: requested("soc_pct", site.values("charging")) == last_soc, "each bus's last request")
    site.run(*SCHEDULE)
    page = site.run(*SERVE[:-1], 0)  # On any free port.
    wait_until((folder / "plan" / "schedule.csv").exists, "the plan")
    planned_kwh = assert_is_the_plan_described(pd.read_csv("plan/schedule.csv"))
    assert planned_kwh == pytest.approx(requested("grid_kwh", site.values("charging")), abs=0.5)

    address = page.wait_for(r"http://127\.0\.0\.1:\d+/")[0]
    wait_until(lambda: b"bus-02" in urllib.request.urlopen(address, timeout=30).read(), "the page to show the buses")

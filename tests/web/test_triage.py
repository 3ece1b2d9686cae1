"""What the fleet page says of each bus and depot, from rows whose right answers are known."""

import asyncio
import html
import json
import re
from types import SimpleNamespace

import pytest
from drives import Run, leg, sample_requests
from msgspec import convert
from msgspec.structs import replace

from wattline import Settings
from wattline.io.times import DAY_S, as_stamp
from wattline.schemas.power import Power
from wattline.schemas.requests import FailingBlock
from wattline.schemas.schedule import BusSchedule, Period
from wattline.web.fleet.charts import power_chart
from wattline.web.fleet.pages import Pages
from wattline.web.fleet.triage import Triage, counts, matching
from wattline.web.fleet.view import FleetView

NOON = 20_000 * DAY_S + 12 * 3600


@pytest.fixture(scope="module")
def request_at():
    [sample] = sample_requests(1)

    def make(vehicle, at, silent_s=0, **fields):
        times = {"issued": as_stamp(at), "telemetry_as_of": as_stamp(at - silent_s), "valid_until": as_stamp(at + 1800)}
        return replace(sample, **times | {"vehicle_id": vehicle, "state": "in_service", "lowest_soc_pct": 50} | fields)

    return make


def rows_of(*published, is_live=False):
    view = FleetView("test", "UTC", Settings(), is_live=is_live)
    for one in published:
        view.add_request(*one) if is_live else view.add_request(one)
    return {row.vehicle_id: row for row in Triage(view).rows()}


def test_todays_third_block_comes_before_tomorrows_first(request_at):
    today, tomorrow = (
        FailingBlock("C", as_stamp(NOON + 4 * 3600), 298),
        FailingBlock("A", as_stamp(NOON + 18 * 3600), 400),
    )
    rows = rows_of(
        request_at("a", NOON, feasible=False, shortfall_kwh=400, failing_blocks=[tomorrow]),
        request_at("b", NOON, failing_blocks=[today, tomorrow]),
        request_at("c", NOON, lowest_soc_pct=14),
        request_at("d", NOON, telemetry_as_of=None, soc_pct=None, lowest_soc_pct=None),
        request_at("e", NOON, silent_s=36_000, state="at_depot"),
        request_at("f", NOON),
        request_at("gone", NOON).withdrawn(),
    )
    assert [row.status for row in rows.values()] == [
        *("298 kWh short today", "400 kWh short after today", "Tight: may reach 14%", "Never heard", "Silent", "OK")
    ]
    assert counts(list(rows.values())) == {"today": 1, "later": 2, "tight": 1, "unknown": 2, "in_service": 4}


@pytest.fixture
def now(monkeypatch):
    """The page's wall clock, stopped."""
    monkeypatch.setattr("wattline.web.fleet.view.time", SimpleNamespace(time=lambda: NOON + 400 * DAY_S))
    return NOON + 400 * DAY_S


def test_ages_are_true_after_a_restart_and_with_a_clock_that_is_ahead(request_at, now):
    rows = rows_of(
        (request_at("ahead", now + 3600 - 500), now - 500),
        (request_at("old", now - 4000, silent_s=100), now - 4000),
        is_live=True,
    )
    assert (rows["ahead"].age_s, rows["old"].age_s) == (500, 4100)
    assert rows["ahead"].is_old and rows["old"].place == "In service?"


@pytest.mark.parametrize(
    ("delay_s", "silent_s", "age_s", "is_heard"),
    [(6, 70, 76, True), (6, 125, 131, False), (200, 70, 270, True), (9000, 70, 70, True), (9000, 125, 125, False)],
)
def test_the_seconds_that_a_worker_held_back_make_no_bus_younger(request_at, now, delay_s, silent_s, age_s, is_heard):
    view, last = FleetView("test", "UTC", Settings(), is_live=True), now - silent_s - delay_s
    view.add_request(request_at("a", last - 6), last - 6 + delay_s)
    view.add_request(request_at("a", last), last + delay_s + 60)
    [row] = Triage(view).rows()
    assert (row.age_s, not row.is_old, view.is_feed_heard()) == (age_s, is_heard, is_heard)


def test_a_recording_that_is_sent_today_keeps_its_own_clock(request_at, now):
    rows = rows_of(
        (request_at("sent", NOON), now - 20), (request_at("unheard", now, telemetry_as_of=None), now), is_live=True
    )
    assert (rows["sent"].age_s, rows["unheard"].age_s) == (20, None)


def test_an_id_that_never_had_a_request_is_forgotten_with_the_workers(request_at, now):
    view = FleetView("test", "UTC", Settings(), is_live=True)
    [row] = Run().feed(leg(0, 1)).finish().rows("power")
    for vehicle, days in (("stray", 8), ("new", 6), ("known", 8)):
        view.add_power(convert(row | {"vehicle_id": vehicle}, Power), now - days * DAY_S)
    view.add_request(request_at("known", NOON), now - 8 * DAY_S)
    view.forget_strays()
    assert list(view.buses) == ["new", "known"]


def test_a_search_puts_the_exact_name_first(request_at):
    rows = rows_of(request_at("bus-10", NOON, lowest_soc_pct=12), request_at("bus-1", NOON), request_at("tram", NOON))
    assert [row.vehicle_id for row in matching(list(rows.values()), " BUS-1")] == ["bus-1", "bus-10"]


def test_the_depots_load_keeps_what_was_planned_before_the_plan_changed(request_at):
    def plan(issued, kw):
        periods = [Period(as_stamp(max(at, issued)), as_stamp(at + 900), kw) for at in (NOON, NOON + 900)]
        times = {"issued": issued, "start": issued, "end": NOON + 900, "arrival": NOON, "departure": NOON + 7200}
        sizes = {"kw": kw, "needed_kwh": 50, "shortfall_kwh": 7, "site_limit_kw": 240}
        return BusSchedule(
            vehicle_id="a", depot=None, periods=periods, **sizes, **{name: as_stamp(at) for name, at in times.items()}
        )

    view = FleetView("test", "UTC", Settings(charging={"efficiency": 0.9}))
    view.add_request(request_at("a", NOON + 600))
    view.add_schedule(plan(NOON, 90))
    view.add_schedule(plan(NOON + 600, 30))
    for minute in range(10):
        view.add_charge("a", NOON + 60 * minute, battery_kwh=1.2)
    page = asyncio.run(Pages(view, lambda: "saved", None).depot({}))
    load, timeline = (json.loads(html.unescape(text)) for text in re.findall('data-figure="(.*?)"', page))
    assert [trace["y"] for trace in load["data"]] == [[70, 70, 30, 30], [80, 80]]
    assert timeline["layout"]["yaxis"]["ticktext"] == ["a"]
    assert "Site limit, 240 kW" in page and "7 kWh undelivered" in page


def test_no_line_of_power_is_drawn_across_a_gap():
    [measured] = power_chart([0, 10, 20, 200, 210], [1, 2, 3, 4, 5], [None] * 5, "UTC")["data"]
    assert measured["y"] == [1, 2, 3, None, 4, 5]

"""report.html in a real browser."""

import numpy as np
import pytest
from drives import leg, replay
from pages import open_report

import wattline
from wattline.study.report import traces


@pytest.fixture(scope="module")
def many_trips(tmp_path_factory):
    """Sixty trips, each at 1 kW more than the last."""
    folder = tmp_path_factory.mktemp("report")
    records = [one for trip in range(60) for one in leg(3600 * trip, 100, power_kw=30.0 + trip)]
    return folder, replay(records, out=folder).trips


def test_it_draws_offline_and_shows_the_replays_numbers(browser, fleet, bundle, tmp_path):
    result = replay(fleet, bundle, out=tmp_path)
    page = open_report(browser, tmp_path)
    assert page.locator("#map .point").count() > 100
    assert page.locator("#temperature .point").count() >= 3
    text = page.inner_text("main")
    for kwh in result.trips.measured_kwh:
        assert f"{kwh:.2f}" in text
    assert f"{result.summary['accuracy']['models']['xgboost']['rmse_kw']:.2f}" in text
    assert f"{result.sessions.charged_kwh.sum():,.0f} kWh" in page.inner_text(".tiles")


def test_any_trip_can_be_sorted_found_and_opened(browser, many_trips):
    folder, trips = many_trips
    page = open_report(browser, folder)
    assert "15 of 60 rows" in page.inner_text("#trips")
    page.click("#trips th >> text=kWh used")
    assert page.inner_text("#trips td") == trips.trip_id[59]
    page.fill("#trips input", trips.trip_id[20])
    page.click("#trips td button")
    page.wait_for_selector("#trace .scatterlayer path", state="attached")
    assert page.evaluate("document.getElementById('trace').data[0].y") == [50] * 100


def test_with_too_many_trips_the_earlier_say_how_to_see_their_power(browser, many_trips, tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_MOST_SECONDS", 1000)
    wattline.report(many_trips[0], tmp_path)
    page = open_report(browser, tmp_path)
    page.click("#trips td button")
    assert "--from" in page.inner_text("dialog")


def test_it_fits_a_phone_and_prints_whole(browser, many_trips):
    page = open_report(browser, many_trips[0])
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert page.locator("#trips tbody tr").count() == 60
    assert max(page.eval_on_selector_all("main table, main .main-svg", "all => all.map(one => one.clientWidth)")) <= 700

    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("document.getElementById('daily').layout.dragmode") is False
    assert page.locator("#daily .nsewdrag").first.bounding_box()["width"] > 200


def test_with_no_meter_it_says_so(browser, tmp_path):
    replay(leg(0, 600, power_kw=np.nan), out=tmp_path)
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert "No power was measured" in page.inner_text(".notice")
    assert "100% estimated" in page.inner_text(".tile")


def test_a_vehicle_id_stays_text(browser, tmp_path):
    name = '</script><img src=x onerror="document.title=1"><b>7</b>'
    replay(leg(0, 100, vehicle=name), out=tmp_path)
    page = open_report(browser, tmp_path)
    assert name in page.inner_text("table")
    page.click("#trips td button")
    assert name in page.inner_text("dialog h2")
    assert page.locator("img").count() == 0
    assert page.title().startswith("Wattline")

"""The fleet page in a real browser."""

import re
import signal
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import msgspec
import pytest
from cluster import PATIENCE_S, Site, wait_until
from drives import replay, sample_requests
from playwright.sync_api import expect

import wattline
from wattline.io.times import from_stamp

expect.set_options(timeout=1000 * PATIENCE_S)
DESK, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 800}
HOSTILE = '=<img src=x onerror="document.title=1">'


def open_page(browser, server, viewport=DESK):
    url, page, trouble = server.wait_for(r"http://127\.0\.0\.1:\d+/")[0], browser.new_page(viewport=viewport), []
    page.set_default_timeout(1000 * PATIENCE_S)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(url) or trouble.append(request.url))
    page.goto(url)
    return page, trouble


def fits(page):
    return page.evaluate(
        "[...document.querySelectorAll('html, section')].every((one) => one.scrollWidth <= one.clientWidth)"
    )


@pytest.fixture(scope="module")
def results(fleet, bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "roster.csv").write_text("bus,block,departure,arrival,distance\nbus-02,far,21:35,09:00,400\n")
    config = wattline.Settings(charging={"roster": folder / "roster.csv"})
    return folder / "out", replay(fleet.replace({"bus-03": HOSTILE}), bundle, out=folder / "out", config=config)


@pytest.mark.parametrize("viewport", [DESK, PHONE], ids=["desk", "phone"])
def test_a_replay_leads_with_its_alert_and_a_bus_is_a_key_away(browser, results, tmp_path, viewport):
    folder, result = results
    with Site("127.0.0.1:1", tmp_path) as site:
        server = site.run("serve", folder, "--port", 0)
        page, trouble = open_page(browser, server, viewport)
        home = page.url
        expect(page.locator("#alerts li").first).to_contain_text(re.compile(r"Act now\s+bus-02\s+Will not finish"))
        expect(page.locator("#today")).to_contain_text("kWh short on block far")
        assert fits(page)

        page.keyboard.press("/")
        page.keyboard.type("onerr")
        page.keyboard.press("Enter")
        expect(page.locator("#name")).to_have_text(HOSTILE)
        own = result.trips[result.trips.vehicle_id == HOSTILE]
        trip = page.locator("#trips tr", has_text="Trip").first
        expect(trip).to_contain_text(f"{own.energy_kwh.iloc[0]:.1f}")
        trip.locator("a").click()
        expect(page.locator("#power .scatterlayer .trace")).to_have_count(2)
        seconds = (own.end.iloc[0] - own.start.iloc[0]).total_seconds()
        assert page.evaluate("power.data[0].y.length") == pytest.approx(seconds, abs=2) and fits(page)

        page.goto(f"{home}map")
        expect(page.locator("circle")).to_have_count(3)
        assert (trouble, page.locator("img").count()) == ([], 0)
        for options, status in (({"method": "POST"}, 405), ({"headers": {"Host": "example.org"}}, 403)):
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                urllib.request.urlopen(urllib.request.Request(home, **options))

        page.goto(home)
        server.terminate()
        expect(page.locator("#link")).to_have_text("Page server stopped")
        page.locator("#buses a").first.click()
        expect(page.locator("#trouble")).to_be_focused()


@contextmanager
def feeding(site, vehicle):
    producer, stop = site.producer(), threading.Event()

    def feed():
        while not stop.wait(0.5):
            site.send(
                [{"vehicle_id": vehicle, "time": time.time(), "speed_kmh": 36, "power_kw": 36, "soc_pct": 42}], producer
            )

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_it_says_which_of_feed_worker_and_broker_has_stopped(browser, own_broker, tmp_path):
    def shows(badge):
        for one in (page, phone):
            expect(one.locator("#link")).to_have_text(badge)
            expect(one.locator("#link")).to_be_in_viewport()

    def scored():
        return [from_stamp(row["time"]) for row in site.values("power")]

    (tmp_path / "roster.csv").write_text("bus,block,departure,arrival,distance\nlive-one,all,0:00,24:00,50\n")
    with Site(own_broker.address, tmp_path) as site:
        requests = sample_requests(1000)
        site.send([(one.vehicle_id.encode(), msgspec.json.encode(one)) for one in requests], role="charging")
        worker = site.run(
            "worker",
            "--roster",
            tmp_path / "roster.csv",
            WATTLINE_ALIGNMENT__DISORDER_S="0",
            WATTLINE_TRIPS__REPORT_EVERY_S="2",
        )
        server = site.run("serve", "--port", 0)
        (page, trouble), (phone, _) = open_page(browser, server), open_page(browser, server, PHONE)
        page.fill("#filter", "live-")
        with feeding(site, "live-one"):
            shows("Live")
            expect(page.locator("#tiles")).to_contain_text("of 1001")
            expect(page.locator("#buses")).to_contain_text("42%")
            page.locator("#buses a").select_text()
        last_second = site.records()[-1]["time"] // 1
        shows("Feed stopped")
        expect(page.locator("#buses")).to_contain_text("was 42%")
        assert page.evaluate("getSelection().toString()") == "live-one"

        wait_until(lambda: last_second in scored(), "the seconds that the worker held back")
        worker.kill()
        shows("Worker stopped")
        asked_at = time.time()
        page.reload()
        age_s = int(page.locator("#buses [data-age]").get_attribute("data-age"))
        # The age is rounded down, and counts from the start or the end of that second.
        assert asked_at - last_second - 2 < age_s <= time.time() - last_second

        own_broker.send_signal(signal.SIGSTOP)
        try:
            shows("Broker stopped")
        finally:
            own_broker.send_signal(signal.SIGCONT)
        assert trouble == []
